"""The runner for this process."""

from __future__ import annotations

import contextlib
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable

from filesystems._core.contract.urls import split_scheme
from filesystems._core.runtime import tasks, widths
from filesystems._core.runtime.tasks import Task
from filesystems._core.runtime.widths import MAX_REQUEST, MIN_REQUEST
from filesystems._core.runtime.workers import OutOfThreadsError, spawn
from filesystems.transfer._batches import Batch, Route, batch_type
from filesystems.transfer._report import Event
from filesystems.transfer._runner import Totals
from filesystems.transfer._steps import Rules, Step, perform

#: Between local disks more threads only fight for the GIL.
_LOCAL_JOBS = 4
_CLEANUP_SECONDS = 0.7
#: A thread whose lane has been empty for so long is given back.
_IDLE_SECONDS = 0.2


class _Lane:
    def __init__(self) -> None:
        #: How many threads suit its latest file, and how many the system has to give.
        self.wanted, self.most = 1, sys.maxsize
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.workers = 0

    @property
    def width(self) -> int:
        return min(self.wanted, self.most)


class Threads:
    """Each size of file has a queue, so large ones hold up no small ones."""

    def __init__(self, totals: Totals, rules: Rules, jobs: int | None) -> None:
        self._totals = totals
        self._rules = rules
        self._jobs = jobs
        self._small, self._medium, self._large, self._local = self._lanes = [_Lane() for _ in range(4)]
        self._local.wanted = jobs or _LOCAL_JOBS
        # An explicit `jobs` limits all lanes together. Batches would exceed it, so it turns them off.
        self._turns = threading.Semaphore(jobs) if jobs else contextlib.nullcontext()
        self._batching = not jobs and not rules.dry_run
        self._routes: dict[tuple[str, str], Route] = {}
        self._batches: dict[Route, Batch] = {}
        self._tasks: set[Task[None]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, step: Step) -> None:
        route = self._route(step)
        if self._batching and not self._closed and (kind := batch_type(step, route)):
            if route not in self._batches:
                self._batches[route] = kind(route, self._rules, self)
            self._batches[route].put(step)
        else:
            self.enqueue(step)

    def _route(self, step: Step) -> Route:
        schemes = split_scheme(step.source)[0], split_scheme(step.destination)[0]
        if schemes not in self._routes:
            ends = self._rules.ends
            self._routes[schemes] = ends.source(step.source), ends.destination(step.destination)
        return self._routes[schemes]

    def enqueue(self, step: Step) -> None:
        self._put(self._lane(step), functools.partial(self._perform, step))

    def on_disk_thread(self, job: Callable[[], None]) -> None:
        self._put(self._local, job)

    def _put(self, lane: _Lane, job: Callable[[], None]) -> None:
        lane.jobs.put(job)
        with self._lock:
            if lane.workers >= min(lane.width, max(self._totals.pending, 1)) or self._closed:
                return
            if lane.workers:
                self._widen(lane)
                return
            lane.workers = 1
        self._start(lambda: self._serve(lane))

    def _widen(self, lane: _Lane) -> None:
        self._tasks.add(task := Task(self._guarded, lambda: self._serve(lane)))
        task.when_done(self._tasks.discard)
        try:
            spawn(task.run)
            lane.workers += 1
        except OutOfThreadsError:
            self._tasks.discard(task)
            lane.most = max(lane.workers // 2, 1)  # The others leave, for work that has no thread at all.

    def _lane(self, step: Step) -> _Lane:
        source, target = self._route(step)
        if not (source.plugin.remote or target.plugin.remote):
            return self._local
        options = target.options(step.destination) if target.plugin.remote else source.options(step.source)
        if step.size <= MIN_REQUEST:
            self._small.wanted = self._jobs or widths.width(options, widths.Work.FILES)
            return self._small
        lane = self._medium if step.size <= MAX_REQUEST else self._large
        lane.wanted = min(
            widths.files_at_once(options, step.size, target.plugin.remote), self._jobs or sys.maxsize
        )
        return lane

    def _start(self, serve: Callable[[], None]) -> None:
        self._tasks.add(task := Task(self._guarded, serve))
        task.when_done(self._tasks.discard)
        task.start()

    def on_this_thread(self, job: Callable[[], None]) -> None:
        self._tasks.add(task := Task(self._guarded, job))
        if not self._closed:
            task.run()
        self._tasks.discard(task)

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self._totals.crashed(error)

    def _serve(self, lane: _Lane) -> None:
        while not self._closed:
            try:
                job = lane.jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                job = None
            if job and not self._closed:
                job()
            if not job or lane.workers > lane.width:
                with self._lock:
                    if lane.jobs.empty() or lane.workers > lane.width:
                        lane.workers -= 1
                        return

    def _perform(self, step: Step) -> None:
        partial, key = self._totals.partial, object()
        with self._turns:
            tasks.check_cancelled()
            event = self.refusal(step) or perform(
                step, self._rules, functools.partial(partial.__setitem__, key)
            )
        partial.pop(key, None)
        self.finished(step, event)

    def refusal(self, step: Step) -> Event | None:
        return self._totals.refusal(step)

    def finished(self, step: Step, event: Event) -> None:
        if not (self._closed and event.error):
            self._totals.finished(step, event)

    def flush(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        self._closed = True
        for batch in list(self._batches.values()):
            batch.close()
        started = list(self._tasks)
        for lane in self._lanes:
            for _ in started:
                lane.jobs.put(None)
        for task in started:
            task.cancel()
        if self._totals.pending:  # Give them time to remove their temporary files.
            deadline = time.monotonic() + _CLEANUP_SECONDS
            for task in started:
                task.wait(deadline - time.monotonic())
        if self._rules.matches:
            self._rules.matches.close()
