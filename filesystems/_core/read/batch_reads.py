"""Reading whole files in the background, through `batch_queue`."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

from filesystems import errors
from filesystems._core import batch_queue
from filesystems._core.backend import Backend
from filesystems._core.batch_queue import Queue
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.encodings import is_decoded
from filesystems._core.contract.types import FileStat
from filesystems._core.read import whole_reads
from filesystems._core.read.first_bytes import START, STAT_ONLY, WHOLE, accept, first_request, start_of_whole
from filesystems._core.read.openers import content_of, open_reader
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.queued_reads import QueuedRead, ask_for_starts, ask_for_stats, result_or_error
from filesystems._core.read.reader import Reader
from filesystems._core.read.source import Source
from filesystems._core.read.verifier import Verifier
from filesystems._core.runtime import tasks
from filesystems._core.runtime.checksum import crc32c
from filesystems._core.runtime.lockstep import Steps
from filesystems._core.runtime.retry import restarting
from filesystems._core.runtime.stats import counters
from filesystems._core.runtime.task_windows import Window, parallel_map
from filesystems._core.runtime.tasks import Priority, Task
from filesystems._core.runtime.widths import Work, width
from filesystems._core.telemetry import traces


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class LargeFile:
    """A file that its first request did not finish, or that has yet to be decoded.

    It holds nothing open, so it may be dropped.
    """

    backend: Backend
    url: str
    stat: FileStat
    head: bytes = b""
    keep: bool = True

    def read(self) -> bytes:
        """The whole file: the version that was opened, or the current one if that is gone."""
        tasks.check_cancelled()
        heads, self.head = [self.head], b""

        def attempt() -> bytes:
            if not heads or not self.backend.plugin.remote:
                return _read_all(self.backend, self.url)
            head = heads.pop()
            with closing(Tiers(Source(self.backend, self.url, pinned=self.stat), self.keep)) as tiers:
                same = self.stat.version is not None and tiers.source.stat().version == self.stat.version
                with closing(content_of(Reader(tiers, WHOLE, head if same else b""))) as reader:
                    return reader.read(0, sys.maxsize, alone=True)

        return restarting(self.url, attempt)


def start_reads(
    backend: Backend,
    urls: Iterable[str],
    priority: Priority = Priority.DEMAND,
    listed: FileStat | None = None,
    keep: bool = True,
    owner: object = None,
    whole: bool = False,
) -> list[Task[bytes | LargeFile]]:
    """A task for each file, which gives its verified content unless it is large or encoded. It never blocks.

    `listed` is a file's stat from a listing. Without `keep`, nothing is stored in the RAM cache.
    A caller whose callbacks may block names itself as `owner`, and then holds up only its own reads.
    With `whole`, the caller would read a `LargeFile` at once, so it may get that file's content instead.
    """
    reads = [
        _WholeRead(backend, url, Task.pending(priority), owner or backend, listed, keep, whole)
        for url in urls
    ]
    return batch_queue.start(reads, ask_for_starts, priority)


def read_many(backend: Backend, urls: Sequence[str], return_errors: bool, keep: bool = True) -> list[Any]:
    with traces.call("read_many", *urls) as call:
        contents = _read_many(backend, urls, return_errors, keep)
        call.size = traces.size_of(contents)
    return contents


def _read_many(backend: Backend, urls: Sequence[str], return_errors: bool, keep: bool) -> list[Any]:
    outcome = functools.partial(result_or_error, return_errors)
    if not urls or not backend.plugin.remote:
        return [outcome(_read_all, backend, url) for url in urls]
    unique = list(dict.fromkeys(urls))
    started = start_reads(backend, unique, tasks.current_priority(), keep=keep, whole=keep)
    with Window(started) as window:
        found = {url: outcome(window.take_oldest(patiently=True).result) for url in unique}
    if large := [file for file in found.values() if isinstance(file, LargeFile)]:
        # Each is fetched in parallel by itself, so the larger they are, the fewer run at once.
        options = backend.options(urls[0])
        requests = min(sum(file.stat.length for file in large) // len(large) // MIN_REQUEST, width(options))
        at_once = width(options, Work.SMALL_FILES) // max(requests, 1)
        contents = parallel_map(lambda file: outcome(file.read), large, at_once)
        found.update(zip((file.url for file in large), contents, strict=True))
    return [found[url] for url in urls]


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _WholeRead(QueuedRead):
    listed: FileStat | None
    keep: bool
    whole: bool

    def open(self) -> Tiers[Source]:
        return Tiers(Source(self.backend, self.url, listed=self.listed), self.keep)

    def needs_request(self, queue: Queue, tiers: Tiers[Source]) -> Steps[bool]:
        source = tiers.source
        # Only a few at a time: more would fill the link anyway, and a wrong guess costs each a thread.
        if self.whole and start_of_whole(tiers) != START and len(queue.long) < width(source.options):
            queue.long.add(self.task)
            self.task.when_done(queue.long.discard)
            queue.hand_over(self, functools.partial(_read_all, self.backend, self.url))
        elif first_request(tiers, START) != STAT_ONLY:
            return True
        elif not source.stat_is_known:
            batch_queue.start([self], ask_for_stats, queue.priority)
        elif not (yield from self._settle_from_caches(queue, tiers)):
            if tiers.claim_first(START):
                return True
            queue.hand_over(self)  # Another process is fetching it.
        return False

    def received(self, queue: Queue, tiers: Tiers[Source], data: bytes) -> Steps[None]:
        if queue.sender is ask_for_starts:
            counters.cache_misses += 1
            yield from self._settle(queue, tiers, data)
        elif not (yield from self._settle_from_caches(queue, tiers)):
            batch_queue.start([self], ask_for_starts, queue.priority)

    def _settle_from_caches(self, queue: Queue, tiers: Tiers[Source]) -> Steps[bool]:
        stat = tiers.source.stat()
        if whole_file := tiers.whole(self, MIN_REQUEST):
            counters.cache_hits += 1
            if whole_file.verified and not stat.content_encoding:
                yield from self.resolve(whole_file.data)
            else:
                yield from self._settle(queue, tiers, whole_file.data, whole_file.crc32c)
        elif 0 < stat.length <= MIN_REQUEST:
            return False
        else:
            yield from self._settle(queue, tiers, b"")
        return True

    def _settle(self, queue: Queue, tiers: Tiers[Source], data: bytes, crc: int | None = None) -> Steps[None]:
        stat = tiers.source.stat()
        yield
        verifier = Verifier(tiers)
        is_unfinished = len(data) < stat.length or verifier.needs_request
        needs_decoding = is_decoded(self.url, stat, tiers.source.options)
        if not (is_unfinished or needs_decoding):
            if crc is None and verifier.takes_crc32c:
                yield
                crc = crc32c(data)
            yield
            accept(tiers, verifier, 0, data, object(), crc)
            yield from self.resolve(data)
            return
        tiers.share_first(0, data)
        rest = LargeFile(self.backend, self.url, stat, data, self.keep)
        if needs_decoding or stat.length > MIN_REQUEST:
            yield from self.resolve(rest)
        else:
            queue.hand_over(self, rest.read)

    def alone(self) -> bytes | LargeFile:
        backend, url = self.backend, self.url

        def attempt() -> bytes | LargeFile:
            if not backend.plugin.remote:
                file = LargeFile(backend, url, backend.call("stat", url))
                return file if file.stat.length > MIN_REQUEST else file.read()
            with closing(open_reader(backend, url, first=START)) as reader:
                if reader.size > MIN_REQUEST or is_decoded(url, reader.stat, reader.options):
                    return LargeFile(backend, url, reader.stat, reader.head())
                return reader.read(0, reader.size, alone=True)

        tasks.check_cancelled()
        return restarting(url, attempt)

    def past_the_end(self, queue: Queue) -> None:
        queue.hand_over(self, self._empty)

    def _empty(self) -> bytes | LargeFile:
        """A stat confirms that the file is empty, as it does for a single file."""
        tasks.check_cancelled()
        with suppress(errors.FilesystemError):
            stat = self.backend.call("stat", self.url)
            if not (stat.length or stat.is_directory):
                return b""
        return self.alone()


def _read_all(backend: Backend, url: str) -> bytes:
    tasks.check_cancelled()
    return whole_reads.read_bytes(backend, url, None, None, None)
