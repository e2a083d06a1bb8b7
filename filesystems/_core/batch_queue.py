"""One thread that sends a request for each of many small files, and leaves all else to workers."""

from __future__ import annotations

import abc
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from filesystems import errors
from filesystems._core.backend import Backend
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

#: Has a plugin work on a queue's feed, so many items at once. Yields each item with its outcome.
Sender = Callable[[Backend, "Queue", int], Iterable[tuple[object, Any]]]

_lock = process.fork_safe_lock()
_queues: weakref.WeakKeyDictionary[object, dict[tuple[Sender, Priority], Queue]] = weakref.WeakKeyDictionary()
process.after_fork(_queues.clear)


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Queued(abc.ABC):
    """The work on one file. Its steps run on a queue's thread, so they must not wait."""

    backend: Backend
    url: str
    task: Task[Any]
    #: Whose queues it goes through: the backend's, unless a caller wants threads of its own.
    owner: object

    @abc.abstractmethod
    def begin(self, queue: Queue) -> Steps[object | None]:
        """The item to give to the plugin, or None if the work was resolved or passed on."""

    @abc.abstractmethod
    def arrived(self, queue: Queue, outcome: Any) -> Steps[None]:
        """Resolve the work or pass it on."""

    @abc.abstractmethod
    def alone(self) -> object:
        """All of the work, on a worker. It follows if a step raises, or the plugin leaves the item out."""

    def after_crash(self, error: Exception) -> object:
        """In place of `alone`, if the plugin raised while it had the item."""
        return self.alone()

    @abc.abstractmethod
    def close(self) -> None:
        """Called as the work leaves the queue. It must not raise."""

    def resolve(self, value: object) -> Steps[None]:
        yield
        self.close()
        yield
        self.task.resolve(value)


def start(works: Sequence[Queued], sender: Sender, priority: Priority) -> list[Task[Any]]:
    """Queue work of one owner, and return its tasks. It never blocks."""
    if works:
        for work in works:
            work.task.host = host_of(work.url)
        with _lock:
            queues, key = _queues.setdefault(works[0].owner, {}), (sender, priority)
            queue = queues.get(key) or queues.setdefault(key, Queue(sender, priority))
        queue.put(works)
    return [work.task for work in works]


class Queue:
    """It makes one attempt at each file. Retries, waits and plugins without the ops are left to workers."""

    def __init__(self, sender: Sender, priority: Priority) -> None:
        self.sender, self.priority = sender, priority
        #: Each batch has its own.
        self.feed: Feed[Any] = Feed(self._next_items)
        #: The work whose items the plugin has, by the ids of those.
        self.sent: dict[int, Queued] = {}
        #: What was left to workers because it is likely to be too long for one request here.
        self.long: set[Task[Any]] = set()
        self._waiting: Line[Queued] = Line()
        #: Taken from the line to start a batch, and not yet asked for by the plugin.
        self._first: Queued | None = None
        self._serving = False
        self._width = 1
        self._for_workers: Line[Task[Any]] = Line()

    def put(self, works: Sequence[Queued]) -> None:
        """If it raises, none of them will be sent."""
        with _lock:
            if not self._serving:
                server = Task(self._serve)
                server.priority, server.in_call = self.priority, True
                with interrupts.held():
                    server.start()
                    self._serving = True
            try:
                is_news = not self._waiting.has_arrivals
                for work in works:
                    self._waiting.put(work, work.task.host)
                if is_news:
                    self.feed.wake()
            except BaseException:
                for work in works:
                    work.task.cancel()
                raise

    def _serve(self) -> None:
        while True:
            with _lock:
                self._first = self._take()
                if not self._first:
                    self._serving = False
                    return
                self.feed = Feed(self._next_items)
            crash = None
            try:
                self._send_all(self._first.backend, self._first.url)
            except Exception as error:  # The workers will meet it too, and can tell whose it is.
                log.debug("a batch of requests failed: %s", type(error).__name__)
                crash = error
            while self.sent:
                work = self._leave(self.sent.popitem()[1])
                self.hand_over(work, functools.partial(work.after_crash, crash) if crash else None)
            if self._first:
                self.hand_over(self._leave(self._first))

    def _take(self) -> Queued | None:
        found = self._waiting.take(self._width)
        return found[0] if found else None

    def _leave(self, work: Queued) -> Queued:
        """Make room for the next of its host."""
        self._waiting.done(work.task.host)
        return work

    def _send_all(self, backend: Backend, url: str) -> None:
        kind = Work.SMALL_FILES if backend.plugin.remote else Work.REQUESTS
        self._width, group = width(backend.options(url), kind), []
        for item, outcome in self.sender(backend, self, total_width(self._width)):
            group.append(self._receive(item, outcome))
            if not self.feed.results_at_hand:
                in_lockstep(group)
                group.clear()

    def _next_items(self, most: int) -> list[object]:
        items: list[object] = []
        while not items:
            works, self._first = [self._first] if self._first else [], None
            works += islice(iter(self._take, None), most - len(works))
            if not works:
                break
            in_lockstep([self._begin(work, items) for work in works])
        return items

    def _begin(self, work: Queued, items: list[object]) -> Steps[None]:
        if (item := (yield from self._guarded(work, work.begin(self)))) is None:
            self._leave(work)
            return
        items.append(item)
        self.sent[id(item)] = work
        work.task.when_cancelled(functools.partial(self._withdraw, item))

    def _withdraw(self, item: object) -> None:
        if id(item) in self.sent:
            self.feed.withdraw(item)

    def _receive(self, item: object, outcome: Any) -> Steps[None]:
        work = self._leave(self.sent.pop(id(item)))
        yield from self._guarded(work, work.arrived(self, outcome))

    def _guarded(self, work: Queued, steps: Steps[R]) -> Steps[R | None]:
        """Work that fails or was cancelled is left to a worker."""
        try:
            if not work.task.cancelled:
                return (yield from steps)
        except Exception as error:
            counters.retries += isinstance(error, errors.ChecksumError)
        self.hand_over(work)
        return None

    def hand_over(self, work: Queued, rest: Callable[[], object] | None = None) -> None:
        """Leave the rest of the work, or else all of it, to a worker."""
        work.close()
        work.task.set_call(rest or work.alone)
        if work.task.cancelled:
            work.task.run()
            return
        self._for_workers.put(work.task, work.task.host)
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
