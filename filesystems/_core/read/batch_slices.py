"""Reading one slice from each of many files in the background, through `batch_queue`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import cast

from filesystems import errors
from filesystems._core import batch_queue
from filesystems._core.backend import Backend
from filesystems._core.batch_queue import Queue
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.encodings import is_decoded
from filesystems._core.read import whole_reads
from filesystems._core.read.first_bytes import accept, first_request
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.queued_reads import QueuedRead, ask_for_wanted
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
    found: list[bytes | Exception] = []
    with traces.call("read_bytes", *(url for url, _, _ in slices)) as call:
        with Window(start_slices(backend, slices)) as window:
            while window:
                task = window.take_oldest(patiently=True)
                if return_errors and isinstance(task.error, errors.FilesystemError):
                    tasks.check_cancelled()  # A deadline is no failure of the file.
                    found.append(task.error)
                else:
                    found.append(task.result())
        call.size = traces.size_of(found)
    return found


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _SliceRead(QueuedRead):
    start: int | None
    end: int | None

    def begin(self, queue: Queue) -> Steps[object | None]:
        tiers = self.tiers = Tiers(Source(self.backend, self.url))
        yield
        self.wanted = first_request(tiers, whole_reads.first_fetch(self.start, self.end))
        if 0 < self.wanted[1] <= MIN_REQUEST:
            return cast(object, tiers.source.handle)
        queue.hand_over(self)  # A cache may have it.
        return None

    def received(self, queue: Queue, tiers: Tiers[Source], data: bytes) -> Steps[None]:
        stat = tiers.source.stat()
        yield
        verifier = Verifier(tiers)
        must_ask_for_sums = len(data) == stat.length and verifier.needs_request
        if not data or must_ask_for_sums or is_decoded(self.url, stat, tiers.source.options):
            queue.hand_over(self)
            return
        counters.cache_misses += 1
        offset = accept(tiers, verifier, self.wanted[0], data, object()).start
        first, last, _ = slice(self.start, self.end).indices(stat.length)
        yield from self.resolve(data[first - offset : last - offset])

    def alone(self) -> bytes:
        tasks.check_cancelled()
        return whole_reads.read_bytes(self.backend, self.url, self.start, self.end, None)
