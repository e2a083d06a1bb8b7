"""Copying small files between a disk and a service, with one thread for all their requests.

With a thread for each file, most of the time would go into queueing for the GIL.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from filesystems._core.contract.context import error_context
from filesystems._core.contract.versions import chosen_version
from filesystems._core.filesystem.basic_operations import same_version
from filesystems._core.filesystem.file_copies import write_pieces
from filesystems._core.filesystem.operations import Operations
from filesystems._core.read.batch_reads import LargeFile, start_reads
from filesystems._core.read.fetch import fill
from filesystems._core.read.source import Source
from filesystems._core.runtime import drafts
from filesystems._core.runtime.memory import allocate
from filesystems._core.runtime.tasks import Priority, Task
from filesystems._core.write.batch_writes import LARGEST_IN_A_BATCH, start_writes
from filesystems.errors import ignoring
from filesystems.transfer import _places
from filesystems.transfer._report import Event
from filesystems.transfer._steps import Rules, Step, look_at, perform

#: It bounds the memory for files that are between the disk and the service.
_MOST_HELD = 256
#: The time that a file takes beyond these is lag. Reads get less, since only a cached file is read quickly.
_SECONDS_PER_WRITE, _SECONDS_PER_READ = 0.002, 0.0003
#: A disk whose lag passes so many seconds is slow.
_MOST_LAG = 0.25

#: The source and the target.
Route = tuple[Operations, Operations]


class Workers(Protocol):
    def on_disk_thread(self, job: Callable[[], None]) -> None: ...

    def on_this_thread(self, job: Callable[[], None]) -> None:
        """Run it now, as a part of the transfer. This never raises."""

    def enqueue(self, step: Step) -> None:
        """Leave a step to a thread of its own."""

    def refusal(self, step: Step) -> Event | None:
        """The failure of a step that is no longer worth starting."""

    def finished(self, step: Step, event: Event) -> None: ...


def batch_type(step: Step, route: Route) -> type[Batch] | None:
    """None unless the step is a small, new file on a route that has the ops for many at once."""
    source, target = route
    if step.kind not in ("copy", "plain") or step.existing or not 0 < step.size <= LARGEST_IN_A_BATCH:
        return None
    if chosen_version(step.stat):  # A batch reads live files.
        return None
    if _places.on_disk(source):
        # Between disks, the kernel copies a file, and it keeps its rights.
        return Uploads if target.table.write_files and not (step.look or _places.on_disk(target)) else None
    reading = source.plugin.random_access_file_ops
    return Downloads if _places.on_disk(target) and reading and reading.read_starts else None


class Batch(abc.ABC):
    """The small files of one route. Each step ends in one call of `finished` or of `enqueue`."""

    def __init__(self, route: Route, rules: Rules, workers: Workers) -> None:
        self._source, self._target = route
        self._rules = rules
        self._workers = workers
        self._lock = threading.Lock()
        self._waiting: deque[Step] = deque()
        self._held = 0
        self._under_way: set[Task[Any]] = set()
        self._is_closed = False
        self._lag = 0.0
        #: For how long the disk was last left to other threads, and until when.
        self._relief = self._relieved_until = 0.0

    def put(self, step: Step) -> None:
        self._waiting.append(step)
        self._admit(0)

    def _admit(self, left: int) -> None:
        while True:
            with self._lock:
                self._held -= left
                room = min(_MOST_HELD - self._held, len(self._waiting))
                steps = [self._waiting.popleft() for _ in range(room)]
                self._held += room
            left = 0
            for step in steps:
                if refusal := self._workers.refusal(step):
                    self._workers.finished(step, refusal)
                    left += 1
                else:
                    self._begin(step)
            if not left:
                return

    @abc.abstractmethod
    def _begin(self, step: Step) -> None:
        """Start the step, and call `_admit(1)` once the file's bytes are no longer held."""

    def _use_disk(self, job: Callable[[], None], usual_seconds: float) -> None:
        """On this thread, unless the disk is slow. Other threads would take the GIL for each system call."""
        started = time.monotonic()
        if started < self._relieved_until:
            self._workers.on_disk_thread(job)
            return
        self._workers.on_this_thread(job)
        ended = time.monotonic()
        self._lag = max(self._lag + ended - started - usual_seconds, 0)
        if self._lag > _MOST_LAG:
            # The cause may pass, as when the listing competes for the GIL. So try again, ever more rarely.
            self._relief = 2 * max(self._relief, self._lag)
            self._lag, self._relieved_until = 0.0, ended + self._relief

    def _follow(self, task: Task[Any], when_done: Callable[[Task[Any]], None]) -> None:
        self._under_way.add(task)
        if self._is_closed:
            task.cancel()
        task.when_done(when_done)
        task.when_done(self._under_way.discard)

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            self._is_closed = True
        for task in list(self._under_way):
            task.cancel()


class Downloads(Batch):
    """The thread that fetches the files also writes them, unless the disk is slow."""

    def __init__(self, route: Route, rules: Rules, workers: Workers) -> None:
        super().__init__(route, rules, workers)
        self._writer = rules.writer(self._target, replacing=False)

    def put(self, step: Step) -> None:
        with ignoring(OSError):
            if not (step.look and look_at(self._target, step.destination)):
                return super().put(step)
        self._workers.enqueue(step)

    def _begin(self, step: Step) -> None:
        # `_arrived` may wait for the disk, so these reads get a thread that serves no other transfer.
        [read] = start_reads(self._source, [step.source], Priority.AHEAD, step.stat, keep=False, owner=self)
        self._follow(read, functools.partial(self._arrived, step))

    def _arrived(self, step: Step, read: Task[bytes | LargeFile]) -> None:
        store = functools.partial(self._store, step, read)
        if read.error:
            self._workers.on_disk_thread(store)
        else:
            self._use_disk(store, _SECONDS_PER_WRITE)

    def _store(self, step: Step, read: Task[bytes | LargeFile]) -> None:
        def rest() -> Event:
            data = read.result()
            assert isinstance(data, bytes)
            if not self._write_at_once(step.destination, data):
                write_pieces(self._writer, step.destination, self._rules.write_options, [data])
            return Event("copy", step.source, step.destination, len(data))

        if read.error is None and isinstance(read.result(), LargeFile):  # It grew, or has to be decoded.
            self._workers.enqueue(step)
        else:
            self._workers.finished(step, perform(step, self._rules, lambda done: None, rest))
        self._admit(1)

    def _write_at_once(self, url: str, data: bytes) -> bool:
        """Whether the plugin took the file whole, which costs less than a handle."""
        writer = self._writer
        if not writer.table.write_files or url.endswith("/"):
            return False
        path, stored = writer.translate_name(url), False
        file = path, data, self._rules.write_options
        with error_context("write", url):
            for _, rest in writer.table.write_files(writer.state, [file], 1):
                if callable(rest):
                    rest()
                drafts.note_stored(writer.cache_name(url, path))
                stored = True
        return stored


class Uploads(Batch):
    """The thread that sends the files also reads them, unless the disk is slow."""

    def _begin(self, step: Step) -> None:
        self._use_disk(functools.partial(self._read, step), _SECONDS_PER_READ)

    def _read(self, step: Step) -> None:
        data, view = allocate(step.size)
        with ignoring(OSError), contextlib.closing(Source(self._source, step.source)) as source:
            fill(source, 0, view)
            if step.stat and same_version(step.stat, source.stat()):  # So it did not change during the read.
                options = self._rules.write_options
                [write] = start_writes(self._target, {step.destination: data}, options, Priority.DEMAND, self)
                self._follow(write, functools.partial(self._stored, step))
                return
        # Giving up admits the next file. On this thread, a run of failures would nest without limit.
        self._workers.on_disk_thread(functools.partial(self._give_up, step))

    def _stored(self, step: Step, write: Task[object]) -> None:
        def rest() -> Event:
            write.result()
            return Event("copy", step.source, step.destination, step.size)

        def finish() -> None:
            self._workers.finished(step, perform(step, self._rules, lambda done: None, rest))
            self._admit(1)

        (self._workers.on_disk_thread if write.error else self._workers.on_this_thread)(finish)

    def _give_up(self, step: Step) -> None:
        self._workers.enqueue(step)
        self._admit(1)
