"""Reading one slice from each of many files in the background, through `batch_queue`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from filesystems import errors
from filesystems._core import batch_queue
from filesystems._core.backend import Backend
from filesystems._core.batch_queue import Queue
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.encodings import is_decoded
from filesystems._core.contract.spans import Span
from filesystems._core.contract.types import FileStat
from filesystems._core.read import whole_reads
from filesystems._core.read.first_bytes import STAT_ONLY, accept, first_request
from filesystems._core.read.openers import content_of
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.queued_reads import QueuedRead, ask_for_stats, ask_for_wanted, result_or_error
from filesystems._core.read.reader import Reader
from filesystems._core.read.source import Source
from filesystems._core.read.verifier import Verifier
from filesystems._core.runtime import tasks
from filesystems._core.runtime.lockstep import Steps
from filesystems._core.runtime.stats import counters
from filesystems._core.runtime.task_windows import Window
from filesystems._core.runtime.tasks import Task
from filesystems._core.telemetry import traces

#: A URL, and the `start` and `end` of a slice of its file.
Slice = tuple[str, int | None, int | None]


def is_short(start: int | None, end: int | None) -> bool:
    """Whether one small request brings all of a slice, however long the file is."""
    if start is not None and start < 0:
        return end is None and -start <= MIN_REQUEST
    return end is not None and 0 < end - (start or 0) <= MIN_REQUEST


def start_slices(backend: Backend, slices: Iterable[Slice]) -> list[Task[bytes]]:
    """A task for each slice, all of which are short. It never blocks."""
    priority = tasks.current_priority()
    reads = [_SliceRead(backend, url, Task.pending(priority), backend, *bounds) for url, *bounds in slices]
    return batch_queue.start(reads, ask_for_wanted, priority)


def read_slices(backend: Backend, slices: Sequence[Slice], return_errors: bool) -> list[bytes | Exception]:
    """With `return_errors`, a file's error takes its slice's place."""
    with traces.call("read_ranges", *(url for url, _, _ in slices)) as call:
        with Window(start_slices(backend, slices)) as window:
            found = [
                result_or_error(return_errors, window.take_oldest(patiently=True).result) for _ in slices
            ]
        call.size = traces.size_of(found)
    return found


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _SliceRead(QueuedRead):
    start: int | None
    end: int | None

    def open(self) -> Tiers[Source]:
        return Tiers(Source(self.backend, self.url))

    def needs_request(self, queue: Queue, tiers: Tiers[Source]) -> Steps[bool]:
        if not tiers.source.stat_is_known:
            self.wanted = first_request(tiers, whole_reads.first_fetch(self.start, self.end))
            if self.wanted == STAT_ONLY:
                batch_queue.start([self], ask_for_stats, queue.priority)
                return False
        elif (yield from self._settle_by_stat(queue, tiers)):
            return False
        else:
            first, last = self._bounds(tiers)
            self.wanted = tiers.claim_first((first, last - first)) or STAT_ONLY
        if 0 < self.wanted[1] <= MIN_REQUEST:
            return True
        self._leave_to_a_reader(queue, tiers)
        return False

    def received(self, queue: Queue, tiers: Tiers[Source], data: bytes) -> Steps[None]:
        stat = tiers.source.stat()
        if queue.sender is ask_for_stats:
            if not (yield from self._settle_by_stat(queue, tiers)):
                batch_queue.start([self], ask_for_wanted, queue.priority)
            return
        yield
        verifier = Verifier(tiers)
        must_ask_for_sums = len(data) == stat.length and verifier.needs_request
        if not data or must_ask_for_sums or is_decoded(self.url, stat, tiers.source.options):
            queue.hand_over(self)
            return
        counters.cache_misses += 1
        offset = accept(tiers, verifier, self.wanted[0], data, object()).start
        first, last = self._bounds(tiers)
        yield from self.resolve(data[first - offset : last - offset])

    def _settle_by_stat(self, queue: Queue, tiers: Tiers[Source]) -> Steps[bool]:
        """Resolve the read or pass it on, unless it simply needs its bytes fetched."""
        source, (first, last) = tiers.source, self._bounds(tiers)
        if is_decoded(self.url, source.stat(), source.options):
            self._leave_to_a_reader(queue, tiers)
        elif first >= last:
            yield from self.resolve(b"")
        elif not tiers.ram.overlapping(source.key(), first, last):
            return False
        elif data := _cached(tiers, first, last):
            counters.cache_hits += 1
            yield from self.resolve(data)
        else:
            self._leave_to_a_reader(queue, tiers)
        return True

    def _leave_to_a_reader(self, queue: Queue, tiers: Tiers[Source]) -> None:
        """A reader decodes, uses the shared folder, and fetches only what RAM lacks."""
        source = tiers.source
        queue.hand_over(self, functools.partial(self._read, source.stat()) if source.stat_is_known else None)

    def _read(self, stat: FileStat) -> bytes:
        """From that version, or from the current one if it is gone."""
        tasks.check_cancelled()
        tiers = Tiers(Source(self.backend, self.url, pinned=stat))
        with suppress(errors.ObjectChangedError), closing(content_of(Reader(tiers, STAT_ONLY))) as reader:
            first, last = reader.bounds(self.start, self.end)
            return reader.read(first, last - first, alone=True)
        return self.alone()

    def _bounds(self, tiers: Tiers[Source]) -> Span:
        return slice(self.start, self.end).indices(tiers.source.stat().length)[:2]

    def past_the_end(self, queue: Queue) -> None:
        """The stat tells whether that holds for the content too, since the file may be encoded."""
        tiers = self.tiers
        if tiers and self.wanted[0] and queue.sender is ask_for_wanted and not tiers.source.stat_is_known:
            tiers.share_first(0, b"")  # It ends the claim on the range.
            batch_queue.start([self], ask_for_stats, queue.priority)
        else:
            queue.hand_over(self)

    def alone(self) -> bytes:
        tasks.check_cancelled()
        return whole_reads.read_bytes(self.backend, self.url, self.start, self.end, None)


def _cached(tiers: Tiers[Source], first: int, last: int) -> bytes | None:
    """A range that RAM has in one piece. All of a file counts only once it is verified."""
    source = tiers.source
    extent = tiers.ram.use(source.key(), first, object(), source.options.max_staleness)
    if not (extent and (data := extent.data) and last <= extent.end):
        return None
    is_whole = last - first == source.stat().length
    return None if is_whole and not extent.verified else data[first - extent.start : last - extent.start]
