"""Sending requests, one or many at once, within the process's limits. Only an SDK's own calls bypass it."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice
from typing import Any, Generic, TypeVar

from filesystems._core.contract.options import MIB, Options
from filesystems._core.http.exchange import Exchange
from filesystems._core.http.executors import Loop, Outcome, Threads
from filesystems._core.http.hedge_policy import HedgePolicy, policy_of_server
from filesystems._core.http.messages import Request, Response
from filesystems._core.runtime import tasks
from filesystems._core.runtime.budget import host_of
from filesystems._core.runtime.endpoints import endpoint_of
from filesystems._core.runtime.feed import Feed
from filesystems._core.runtime.lockstep import Steps, in_lockstep
from filesystems._core.runtime.memory import allocate
from filesystems._core.runtime.scheduler import Priority, Slots
from filesystems._core.runtime.stats import counters
from filesystems.errors import CancelledError, FilesystemError

T = TypeVar("T")

#: A transfer of up to this size spends more time waiting for the server than moving bytes.
SMALL_TRANSFER = MIB
_LONGEST_WAIT = 0.2
#: Requests start and end in groups of up to this many, so that the server works while this thread does.
_GROUP = 32
#: A group that ends is at most this part of the requests. Its members wait for each other, and would go on
#: doing so in every later round.
_GROUP_SHARE = 1 / 4


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Job(Generic[T]):
    """A request of a batch. The caller knows it again by its `tag`."""

    tag: T
    request: Request
    options: Options
    #: Where a successful body goes. Such a request is a read, and may be hedged.
    into: memoryview | None = None
    #: The exchanges under way. There are two once the request is hedged.
    exchanges: list[Exchange] = dataclasses.field(default_factory=list)
    started: float = 0.0
    policy: HedgePolicy | None = None


def send_many(
    take: Callable[[int], list[Job[T]]], size: int, width: int, feed: Feed[Any] | None = None
) -> Generator[list[tuple[Job[T], Outcome]]]:
    """Make one attempt at each job, `width` at a time. `size` is the most bytes that any job moves.

    Yields groups of jobs as they end, each with its reply or with the error. `take` gives up to a number of
    jobs. If it has none for now, it is asked again while any request is under way. A `feed` behind it wakes
    this thread when it has more, and names the tags of the jobs to cancel.

    Once this generator has ended, for any reason, nothing writes to a job's buffer. On the main thread, run
    it to its end or close it inside `interrupts.held`.
    """
    if not (first := take(1)):
        return
    slots = _slots_for(first[0], size)
    batch: _Batch[T] | None = None
    try:
        slots.take_first(tasks.check_cancelled)
        # Readahead varies in size around the limit, and each executor has connections of its own.
        is_readahead = size == SMALL_TRANSFER and feed is None and tasks.current_priority() is Priority.AHEAD
        batch = _Batch(Threads() if size > SMALL_TRANSFER or is_readahead else Loop(wide=width > 1))
        if feed is not None:
            feed.wake = batch.executor.wake
        jobs, ended = batch.jobs, batch.ended
        with tasks.on_cancel(batch.cancel):
            tasks.check_cancelled()
            batch.start(first)
            while jobs or ended:
                started: list[Job[T]] = []
                if width > 1 or not jobs:
                    room = slots.resize(len(jobs), min(len(jobs) + _GROUP, width)) - len(jobs)
                    if room > 0 and (room := batch.executor.connections_for(room)):
                        batch.start(started := take(room))
                    slots.resize(len(jobs), 0)
                while feed is not None and feed.withdrawn:
                    batch.withdraw(feed.withdrawn.popleft())
                batch.advance(wait=not started and not ended)
                tasks.check_cancelled()
                if ended:
                    most = min(math.ceil((len(jobs) + len(ended)) * _GROUP_SHARE), _GROUP)
                    group, ended[:most] = ended[:most], []
                    yield group
                if not jobs and not ended and (first := take(1)):
                    slots.release()
                    slots = _slots_for(first[0], size)
                    slots.take_first(tasks.check_cancelled)
                    batch.start(first)
    finally:
        try:
            if batch:
                batch.cancel()
                batch.executor.close()
        finally:
            slots.release()


def send_all(jobs: Iterable[Job[T]], size: int, width: int) -> Generator[tuple[Job[T], Outcome]]:
    """`send_many` for jobs that are all known, and whose outcomes are wanted one by one."""
    waiting = iter(jobs)
    with closing(send_many(lambda most: list(islice(waiting, most)), size, width)) as groups:
        for group in groups:
            yield from group


def _slots_for(job: Job[T], size: int) -> Slots:
    """A body is in memory whether or not it is sent, so it does not count as bytes in flight."""
    size = 0 if job.request.body else size
    return tasks.request_slots(size, host_of(job.request.url), endpoint_of(job.options))


class _Batch(Generic[T]):
    """The jobs under way on one thread. A read whose server stays silent gets a second request."""

    def __init__(self, executor: Loop | Threads) -> None:
        self.executor = executor
        self.jobs: dict[Job[T], None] = {}
        #: The reads that have had neither an answer nor a second request, oldest first.
        self._silent: dict[Job[T], None] = {}
        self._owners: dict[Exchange, Job[T]] = {}
        self._latest: Exchange | None = None
        self.ended: list[tuple[Job[T], Outcome]] = []

    def start(self, jobs: list[Job[T]]) -> None:
        in_lockstep(map(self._start, jobs))

    def _start(self, job: Job[T]) -> Steps[None]:
        try:
            exchange = self._exchange_for(job, job.into)
            yield
            self.executor.start(exchange)
        except FilesystemError as error:
            self.ended.append((job, error))
            return
        self.jobs[job] = None
        if job.into is not None and job.options.hedge:
            job.started, job.policy = time.monotonic(), policy_of_server(exchange.origin)
            self._silent[job] = None

    def _exchange_for(self, job: Job[T], into: memoryview | None) -> Exchange:
        exchange = self._latest = Exchange(job.request, job.options, into, self._latest)
        self._owners[exchange] = job
        job.exchanges.append(exchange)
        return exchange

    def advance(self, wait: bool) -> None:
        seconds = self._hedge_stragglers()
        for exchange, outcome in self.executor.collect(seconds if wait and self.jobs else 0):
            if job := self._owners.pop(exchange, None):
                job.exchanges.remove(exchange)
                if isinstance(outcome, Response) and outcome.ok:
                    self._win(job, exchange, outcome)
                elif job.exchanges:
                    continue
                self._drop(job)
                self.ended.append((job, outcome))

    def _hedge_stragglers(self) -> float:
        """Send the second requests that are due, and return the seconds until the next one is."""
        while job := next(iter(self._silent), None):
            if not (job.policy and job.policy.delay and job.into) or job.exchanges[0].has_answer():
                del self._silent[job]
            elif (left := job.started + job.policy.delay - time.monotonic()) > 0:
                return min(left, _LONGEST_WAIT)
            elif job.policy.spend():
                del self._silent[job]
                counters.hedges += 1
                self.executor.start(self._exchange_for(job, allocate(len(job.into))[1]))
            else:
                break
        return _LONGEST_WAIT

    def _win(self, job: Job[T], exchange: Exchange, response: Response) -> None:
        if job.policy:
            job.policy.record(exchange.seconds_to_first_byte)
        if job.into and exchange.into and exchange.into is not job.into:
            self._drop(job)  # The first request must stop writing before its buffer is filled.
            tasks.check_cancelled()
            job.into[: response.received] = exchange.into[: response.received]

    def _drop(self, job: Job[T]) -> None:
        self.jobs.pop(job, None)
        self._silent.pop(job, None)
        while job.exchanges:
            self.executor.abandon(exchange := job.exchanges.pop())
            self._owners.pop(exchange, None)

    def withdraw(self, tag: T) -> None:
        for job in [job for job in self.jobs if job.tag is tag]:
            self._drop(job)
            self.ended.append((job, CancelledError("cancelled")))

    def cancel(self) -> None:
        """Any thread may call it."""
        for exchange in list(self._owners):
            exchange.cancel()
        self.executor.wake()
