"""One thread that sends the first requests of many reads, and leaves whatever else they need to workers."""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NoReturn, TypeVar

from filesystems import errors
from filesystems._core.backend import Backend
from filesystems._core.cache.origin import Wanted
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import Start
from filesystems._core.read.first_bytes import START
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.source import Source
from filesystems._core.runtime import interrupts, process
from filesystems._core.runtime.budget import Line, host_of, total_width
from filesystems._core.runtime.feed import Feed
from filesystems._core.runtime.lockstep import Steps, in_lockstep
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.stats import counters
from filesystems._core.runtime.tasks import Priority, Task
from filesystems._core.runtime.widths import Work, width
from filesystems._core.runtime.workers import OutOfThreadsError

R = TypeVar("R")


class Asking(enum.Enum):
    """What the requests of one queue ask for."""

    #: No bytes, because a cache may have them.
    STAT = enum.auto()
    START = enum.auto()
    #: Each read's own `wanted`.
    RANGE = enum.auto()


_lock = process.fork_safe_lock()
_queues: weakref.WeakKeyDictionary[object, dict[tuple[Asking, Priority], Queue]] = weakref.WeakKeyDictionary()
process.after_fork(_queues.clear)


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class QueuedRead(abc.ABC):
    """Its steps run on a queue's thread, so they must not wait. If one raises, a worker runs `alone`."""

    backend: Backend
    url: str
    task: Task[Any]
    #: Whose queues it goes through: the backend's, unless a caller wants threads of its own.
    owner: object
    tiers: Tiers[Source] | None = dataclasses.field(default=None, init=False)
    wanted: Wanted = dataclasses.field(default=START, init=False)

    @abc.abstractmethod
    def begin(self, queue: Queue) -> Steps[Source | None]:
        """The source to send a request for, or None if the read was resolved or passed on."""

    @abc.abstractmethod
    def arrived(self, queue: Queue, data: bytes) -> Steps[None]:
        """Resolve the read or pass it on."""

    @abc.abstractmethod
    def alone(self) -> object:
        """All of the read, on a worker."""

    def past_the_end(self) -> object:
        """`alone`, after the server has said that the file ends before the wanted bytes."""
        return self.alone()

    def resolve(self, value: object) -> Steps[None]:
        yield
        self.close()
        yield
        self.task.resolve(value)

    def close(self) -> None:
        tiers, self.tiers = self.tiers, None
        if tiers:
            try:
                tiers.close()
            except (
                Exception
            ) as error:  # A plugin's failing `cleanup` must not end the thread that serves all.
                log.debug("a plugin's cleanup failed: %s", type(error).__name__)


def start(reads: Sequence[QueuedRead], asking: Asking, priority: Priority) -> list[Task[Any]]:
    """Queue reads of one owner, and return their tasks. It never blocks."""
    if reads:
        for read in reads:
            read.task.host = host_of(read.url)
        with _lock:
            queues, key = _queues.setdefault(reads[0].owner, {}), (asking, priority)
            queue = queues.get(key) or queues.setdefault(key, Queue(asking, priority))
        queue.put(reads)
    return [read.task for read in reads]


class Queue:
    """It makes one attempt at each read. Retries, waits and plugins without the ops are left to workers."""

    def __init__(self, asking: Asking, priority: Priority) -> None:
        self.asking, self.priority = asking, priority
        self._waiting: Line[QueuedRead] = Line()
        #: Taken from the line to start a batch, and not yet asked for by the plugin.
        self._first: QueuedRead | None = None
        self._sent: dict[int, QueuedRead] = {}
        self._feed: Feed[object] = Feed(self._next_handles)
        self._serving = False
        self._width = 1
        self._for_workers: Line[Task[Any]] = Line()
        #: The reads that were left to workers because they are likely to be too long for one request here.
        self.long: set[Task[Any]] = set()

    def put(self, reads: Sequence[QueuedRead]) -> None:
        with _lock:
            is_news = not self._waiting.has_arrivals
            for read in reads:
                self._waiting.put(read, read.task.host)
            if not self._serving:
                server = Task(self._serve)
                server.priority, server.in_call = self.priority, True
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
                self.hand_over(self._leave(self._sent.popitem()[1]))
            if self._first:
                self.hand_over(self._leave(self._first))

    def _take(self) -> QueuedRead | None:
        found = self._waiting.take(self._width)
        return found[0] if found else None

    def _leave(self, read: QueuedRead) -> QueuedRead:
        """Make room for the next of its host."""
        self._waiting.done(read.task.host)
        return read

    def _send_all(self, backend: Backend, url: str) -> None:
        self._width = width(
            backend.options(url), Work.SMALL_FILES if backend.plugin.remote else Work.REQUESTS
        )
        group = []
        for handle, data in self._replies(backend):
            group.append(self._receive(handle, data))
            if not self._feed.results_at_hand:
                in_lockstep(group)
                group.clear()

    def _replies(self, backend: Backend) -> Iterable[Start]:
        ops, at_once = backend.plugin.random_access_file_ops, total_width(self._width)
        if not (backend.plugin.remote and ops and ops.read_starts):
            return ()
        if self.asking is not Asking.RANGE:
            return ops.read_starts(self._feed, MIN_REQUEST if self.asking is Asking.START else 0, at_once)
        if not ops.read_spans:
            return ()
        return ops.read_spans(self._feed, MIN_REQUEST, at_once, lambda handle: self._sent[id(handle)].wanted)

    def _next_handles(self, most: int) -> list[object]:
        handles: list[object] = []
        while not handles:
            reads, self._first = [self._first] if self._first else [], None
            reads += islice(iter(self._take, None), most - len(reads))
            if not reads:
                break
            in_lockstep([self._send(read, handles) for read in reads])
        return handles

    def _send(self, read: QueuedRead, handles: list[object]) -> Steps[None]:
        if (source := (yield from self._guarded(read, read.begin(self)))) is None:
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
            self.hand_over(read, read.past_the_end)
        elif isinstance(data, errors.FilesystemError):
            self.hand_over(read, functools.partial(_raise, read.url, data))
        elif data is None:
            self.hand_over(read)
        else:
            yield from self._guarded(read, read.arrived(self, data))

    def _guarded(self, read: QueuedRead, steps: Steps[R]) -> Steps[R | None]:
        """A read that fails or was cancelled is left to a worker."""
        try:
            if not read.task.cancelled:
                return (yield from steps)
        except Exception as error:
            counters.retries += isinstance(error, errors.ChecksumError)
        self.hand_over(read)
        return None

    def hand_over(self, read: QueuedRead, rest: Callable[[], object] | None = None) -> None:
        """Leave the rest of a read, or else all of it, to a worker."""
        read.close()
        read.task.set_call(rest or read.alone)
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


def _raise(url: str, error: errors.FilesystemError) -> NoReturn:
    with error_context("read", url):
        raise error
