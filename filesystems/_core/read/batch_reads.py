"""Reading whole files in the background. One thread drives the first requests of them all."""

from __future__ import annotations

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NoReturn, TypeVar

from filesystems import errors
from filesystems._core.backend import Backend
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.context import error_context
from filesystems._core.contract.encodings import is_decoded
from filesystems._core.contract.types import FileStat
from filesystems._core.read import whole_reads
from filesystems._core.read.first_bytes import START, STAT_ONLY, WHOLE, accept, first_request, start_of_whole
from filesystems._core.read.openers import content_of, open_reader
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.reader import Reader
from filesystems._core.read.source import Source
from filesystems._core.read.verifier import Verifier
from filesystems._core.runtime import interrupts, process, tasks
from filesystems._core.runtime.budget import Line, host_of, total_width
from filesystems._core.runtime.checksum import crc32c
from filesystems._core.runtime.feed import Feed
from filesystems._core.runtime.lockstep import Steps, in_lockstep
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.retry import restarting
from filesystems._core.runtime.stats import counters
from filesystems._core.runtime.task_windows import Window, parallel_map
from filesystems._core.runtime.tasks import Priority, Task
from filesystems._core.runtime.widths import Work, width
from filesystems._core.runtime.workers import OutOfThreadsError
from filesystems._core.telemetry import traces

R = TypeVar("R")

#: A file that is cached needs only its stat, so none of its bytes are asked for.
_REVALIDATE = 0

_lock = process.fork_safe_lock()
#: By owner, which is the backend unless a caller wants threads of its own.
_queues: weakref.WeakKeyDictionary[object, dict[tuple[int, Priority], _Queue]] = weakref.WeakKeyDictionary()
process.after_fork(_queues.clear)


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


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _Read:
    """One file on its way through the queues."""

    backend: Backend
    url: str
    task: Task[bytes | LargeFile]
    listed: FileStat | None
    keep: bool
    owner: object
    whole: bool
    tiers: Tiers[Source] | None = None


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
        _Read(backend, url, Task.pending(priority), listed, keep, owner or backend, whole) for url in urls
    ]
    for read in reads:
        read.task.host = host_of(read.url)
    if reads:
        _queue_for(reads[0].owner, MIN_REQUEST, priority).put(reads)
    return [read.task for read in reads]


def read_many(backend: Backend, urls: Sequence[str], return_errors: bool, keep: bool = True) -> list[Any]:
    with traces.call("read_many", *urls) as call:
        contents = _read_many(backend, urls, return_errors, keep)
        call.size = traces.size_of(contents)
    return contents


def _read_many(backend: Backend, urls: Sequence[str], return_errors: bool, keep: bool) -> list[Any]:
    def outcome(read: Any, *args: object) -> Any:
        try:
            return read(*args)
        except errors.FilesystemError as error:
            if not return_errors:
                raise
            tasks.check_cancelled()  # A deadline is no failure of the file.
            return error

    if not urls or not backend.plugin.remote:
        return [outcome(whole_reads.read_bytes, backend, url, None, None, None) for url in urls]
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


def _queue_for(owner: object, size: int, priority: Priority) -> _Queue:
    with _lock:
        queues = _queues.setdefault(owner, {})
        return queues.get((size, priority)) or queues.setdefault((size, priority), _Queue(size, priority))


class _Queue:
    """Reads that begin with a request for the first `size` bytes, through the plugin's `read_starts`.

    It makes one attempt at each. Retries, waits and plugins without that op are left to workers.
    """

    def __init__(self, size: int, priority: Priority) -> None:
        self._size = size
        self._priority = priority
        self._waiting: Line[_Read] = Line()
        #: Taken from the line to start a batch, and not yet asked for by the plugin.
        self._first: _Read | None = None
        self._sent: dict[int, _Read] = {}
        self._feed: Feed[object] = Feed(self._next_handles)
        self._serving = False
        self._width = 1
        self._for_workers: Line[Task[Any]] = Line()
        #: The reads that were left to workers because they are likely to be too long for `size`.
        self._long: set[Task[Any]] = set()

    def put(self, reads: Sequence[_Read]) -> None:
        with _lock:
            is_news = not self._waiting.has_arrivals
            for read in reads:
                self._waiting.put(read, read.task.host)
            if not self._serving:
                server = Task(self._serve)
                server.priority, server.in_call = self._priority, True
                with interrupts.held():
                    server.start()
                    self._serving = True
            elif is_news:
                self._feed.wake()

    def _serve(self) -> None:
        while True:
            with _lock:
                self._first = self._take()
                if not self._first:
                    self._serving = False
                    return
            try:
                self._send_all(self._first.backend, self._first.url)
            except Exception as error:  # The workers will meet it too, and can tell whose it is.
                log.debug("reading many files at once failed: %s", type(error).__name__)
            self._feed.withdrawn.clear()
            self._feed.results_at_hand = 0
            while self._sent:
                self._hand_over(self._leave(self._sent.popitem()[1]))
            if self._first:
                self._hand_over(self._leave(self._first))

    def _take(self) -> _Read | None:
        found = self._waiting.take(self._width)
        return found[0] if found else None

    def _leave(self, read: _Read) -> _Read:
        """Make room for the next of its host."""
        self._waiting.done(read.task.host)
        return read

    def _send_all(self, backend: Backend, url: str) -> None:
        ops, remote = backend.plugin.random_access_file_ops, backend.plugin.remote
        self._width = width(backend.options(url), Work.SMALL_FILES if remote else Work.REQUESTS)
        if remote and ops and ops.read_starts:
            group = []
            for handle, data in ops.read_starts(self._feed, self._size, total_width(self._width)):
                group.append(self._receive(handle, data))
                if not self._feed.results_at_hand:
                    in_lockstep(group)
                    group.clear()

    def _next_handles(self, most: int) -> list[object]:
        handles: list[object] = []
        while not handles:
            reads, self._first = [self._first] if self._first else [], None
            reads += islice(iter(self._take, None), most - len(reads))
            if not reads:
                break
            in_lockstep([self._send(read, handles) for read in reads])
        return handles

    def _send(self, read: _Read, handles: list[object]) -> Steps[None]:
        if (source := (yield from self._guarded(read, self._begin(read)))) is None:
            self._leave(read)
            return
        handles.append(handle := source.handle)
        self._sent[id(handle)] = read
        read.task.when_cancelled(functools.partial(self._withdraw, handle))

    def _withdraw(self, handle: object) -> None:
        if id(handle) in self._sent:
            self._feed.withdraw(handle)

    def _receive(self, handle: object, data: bytes | errors.FilesystemError | None) -> Steps[None]:
        read = self._leave(self._sent.pop(id(handle)))
        if isinstance(data, errors.OutOfRangeError):
            self._hand_over(read, functools.partial(_read_empty, read.backend, read.url))
        elif isinstance(data, errors.FilesystemError):
            self._hand_over(read, functools.partial(_raise, read.url, data))
        elif data is None:
            self._hand_over(read)
        else:
            yield from self._guarded(read, self._arrived(read, data))

    def _guarded(self, read: _Read, steps: Steps[R]) -> Steps[R | None]:
        """A read that fails or was cancelled is left to a worker."""
        try:
            if not read.task.cancelled:
                return (yield from steps)
        except Exception as error:
            counters.retries += isinstance(error, errors.ChecksumError)
        self._hand_over(read)
        return None

    def _begin(self, read: _Read) -> Steps[Source | None]:
        """The source to send a request for, or None if the read was settled or passed on."""
        if not (tiers := read.tiers):
            tiers = read.tiers = Tiers(Source(read.backend, read.url, listed=read.listed), read.keep)
            yield
        source = tiers.source
        if read.whole and self._is_better_alone(tiers):
            self._long.add(read.task)
            read.task.when_done(self._long.discard)
            self._hand_over(read, functools.partial(_read_all, read.backend, read.url))
            return None
        if self._size == _REVALIDATE or first_request(tiers, START) != STAT_ONLY:
            return source
        if not source.stat_is_known:
            _queue_for(read.owner, _REVALIDATE, self._priority).put([read])
        elif not (yield from self._settle_from_caches(read, tiers)):
            if tiers.claim_first(START):
                return source
            self._hand_over(read)  # Another process is fetching it.
        return None

    def _is_better_alone(self, tiers: Tiers[Source]) -> bool:
        """Only a few at a time: more would fill the link anyway, and a wrong guess costs each a thread."""
        is_long = self._size != _REVALIDATE and start_of_whole(tiers) != START
        return is_long and len(self._long) < width(tiers.source.options)

    def _arrived(self, read: _Read, data: bytes) -> Steps[None]:
        tiers = read.tiers
        assert tiers
        tiers.source.note_reply()
        if self._size != _REVALIDATE:
            counters.cache_misses += 1
            yield from self._settle(read, tiers, data)
        elif not (yield from self._settle_from_caches(read, tiers)):
            _queue_for(read.owner, MIN_REQUEST, self._priority).put([read])

    def _settle_from_caches(self, read: _Read, tiers: Tiers[Source]) -> Steps[bool]:
        stat = tiers.source.stat()
        if whole_file := tiers.whole(read, MIN_REQUEST):
            counters.cache_hits += 1
            if whole_file.verified and not stat.content_encoding:
                yield from _resolve(read, whole_file.data)
            else:
                yield from self._settle(read, tiers, whole_file.data, whole_file.crc32c)
        elif 0 < stat.length <= MIN_REQUEST:
            return False
        else:
            yield from self._settle(read, tiers, b"")
        return True

    def _settle(self, read: _Read, tiers: Tiers[Source], data: bytes, crc: int | None = None) -> Steps[None]:
        stat = tiers.source.stat()
        yield
        verifier = Verifier(tiers)
        is_unfinished = len(data) < stat.length or verifier.needs_request
        needs_decoding = is_decoded(read.url, stat, tiers.source.options)
        if not (is_unfinished or needs_decoding):
            if crc is None and verifier.takes_crc32c:
                yield
                crc = crc32c(data)
            yield
            accept(tiers, verifier, 0, data, object(), crc)
            yield from _resolve(read, data)
            return
        tiers.share_first(0, data)
        rest = LargeFile(read.backend, read.url, stat, data, read.keep)
        if needs_decoding or stat.length > MIN_REQUEST:
            yield from _resolve(read, rest)
        else:
            self._hand_over(read, rest.read)

    def _hand_over(self, read: _Read, rest: Callable[[], bytes | LargeFile] | None = None) -> None:
        """Leave the rest of a read, or else all of it, to a worker."""
        _close(read)
        read.task.set_call(rest or functools.partial(_read_alone, read.backend, read.url))
        if read.task.cancelled:
            read.task.run()
            return
        self._for_workers.put(read.task, read.task.host)
        self._submit_waiting()

    def _submit_waiting(self, finished: Task[Any] | None = None) -> None:
        if finished:
            self._for_workers.done(finished.host)
        while found := self._for_workers.take(self._width):
            task, host = found
            if not task.done:
                try:
                    task.submit()
                except OutOfThreadsError:
                    task.run()
            if task.done:  # It would call back at once, and nest without limit.
                self._for_workers.done(host)
            else:
                task.when_done(self._submit_waiting)


def _read_alone(backend: Backend, url: str) -> bytes | LargeFile:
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


def _read_all(backend: Backend, url: str) -> bytes:
    tasks.check_cancelled()
    return whole_reads.read_bytes(backend, url, None, None, None)


def _read_empty(backend: Backend, url: str) -> bytes | LargeFile:
    """The server has no first byte to give. A stat confirms that, as it does for a single file."""
    tasks.check_cancelled()
    with suppress(errors.FilesystemError):
        stat = backend.call("stat", url)
        if not (stat.length or stat.is_directory):
            return b""
    return _read_alone(backend, url)


def _raise(url: str, error: errors.FilesystemError) -> NoReturn:
    with error_context("read", url):
        raise error


def _close(read: _Read) -> None:
    tiers, read.tiers = read.tiers, None
    if tiers:
        try:
            tiers.close()
        except Exception as error:  # A plugin's failing `cleanup` must not end the thread that serves all.
            log.debug("a plugin's cleanup failed: %s", type(error).__name__)


def _resolve(read: _Read, value: bytes | LargeFile) -> Steps[None]:
    yield
    _close(read)
    yield
    read.task.resolve(value)
