"""Checking a file's checksum whenever one handle returns all of it, from start to end."""

from __future__ import annotations

from typing import Any

from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.types import PART_SUMS, FileStat
from filesystems._core.read.part_sums import PartSums
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.source import Source, lacks_sums
from filesystems._core.runtime.checksum import combine_crc32c, crc32c
from filesystems._core.runtime.sums import Sum, new_sum, sums_of
from filesystems.errors import ChecksumError

#: In place of a kind of sum: it takes a request to learn which sums the file has, or where its parts end.
_UNKNOWN = "unknown"


class Verifier:
    """It sums the very bytes that are returned, since a cached block can be evicted and fetched again.

    Its progress is replaced whole, so threads that share a handle need no lock.
    """

    __slots__ = ("_kind", "_last_wrong", "_length", "_parts", "_progress", "_stored", "_tiers", "active")

    def __init__(self, tiers: Tiers[Source]) -> None:
        self._tiers = tiers
        source = tiers.source
        stat = source.stat()
        self._parts: PartSums | None = None
        self._length = stat.length
        self._kind, self._stored = (_UNKNOWN, "") if lacks_sums(stat) else _cheapest(stat)
        if not self._kind and PART_SUMS in stat.extra:
            self._kind = _UNKNOWN
        self.active = bool(self._kind) and source.options.verify_checksums
        #: How many bytes are summed, and their sum. While the kind is unknown, the bytes themselves.
        self._progress: tuple[int, Any] = (0, None)
        self._last_wrong = ""

    @property
    def needs_request(self) -> bool:
        """Whether the stored sums have yet to be asked for."""
        return self.active and self._kind == _UNKNOWN

    @property
    def takes_crc32c(self) -> bool:
        return self.active and self._kind == "crc32c"

    def note(self, start: int, data: bytes | memoryview, crc: int | None = None) -> None:
        """Sum bytes that are about to be returned. Raises before the last ones if the whole is wrong.

        `crc` is their CRC32C, where the caller has it.
        """
        total: Any
        done, total = self._progress if start else (0, None)
        end = start + len(data)
        if not (start <= done < end and self.active):
            return
        if start < done:
            data, crc = memoryview(data)[done - start :], None
        if self._kind == _UNKNOWN:
            # A reader that only looks at a file's header should not pay for the request.
            if end <= MIN_REQUEST and end < self._length:
                total = total or bytearray()
                total[done:end] = data
                self._progress = (end, total)
                return
            self._ask_for_sums()
        if not self._kind:
            self._progress = (0, None)
            return
        if type(total) is bytearray:
            total = self._extend(None, bytes(total[:done]), None)
        total = self._extend(total, data, crc)
        if end < self._length:
            self._progress = (end, total)
        else:
            self._compare(f"{total:08x}" if self._kind == "crc32c" else total.hexdigest())

    def _ask_for_sums(self) -> None:
        source = self._tiers.source
        kind, stored = _cheapest(source.stat_with_sums())
        if not kind and (parts := PartSums.of(source)):
            self._parts, kind, stored = parts, f"{parts.kind} of parts", parts.stored
        self._stored, self._kind, self.active = stored, kind, bool(kind)

    def _extend(self, total: Any, data: bytes | memoryview, crc: int | None) -> Any:
        if self._kind == "crc32c":
            return crc32c(data, total or 0) if crc is None else combine_crc32c(total or 0, crc, len(data))
        total = total.copy() if total else self._new_sum()
        total.update(data)
        return total

    def _new_sum(self) -> Sum:
        return self._parts.new_sum() if self._parts else new_sum(self._kind)

    def _compare(self, found: str) -> None:
        self._progress = (0, None)
        if found != self._stored and not (self._parts and self._parts.explains(found)):
            error = ChecksumError(
                f"the bytes read have {self._kind.upper()} {found}, not the stored {self._stored}; discard "
                "what was read and read the file again. If the stored sum is the wrong one, set "
                "verify_checksums=False"
            )
            # Damage in transit hardly strikes the same bits twice, so a third download would be wasted.
            error.retryable, self._last_wrong = found != self._last_wrong, found
            self._tiers.discard()
            try:
                raise error
            finally:
                del error


def _cheapest(stat: FileStat) -> tuple[str, str]:
    """The kind of a stored sum, and its value. Both are empty if there is none."""
    return next(iter(sums_of(stat).items()), ("", ""))
