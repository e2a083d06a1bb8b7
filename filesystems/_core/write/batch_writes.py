"""Storing small files from memory in the background, through `batch_queue`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

from filesystems._core import batch_queue
from filesystems._core.backend import Backend, refuse_trailing_slash
from filesystems._core.batch_queue import Queue, Queued
from filesystems._core.cache import stat_cache
from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import NewFile, check_write_options
from filesystems._core.contract.options import KIB
from filesystems._core.contract.types import FileStat, WriteOptions
from filesystems._core.runtime import drafts, tasks
from filesystems._core.runtime.lockstep import Steps
from filesystems._core.runtime.task_windows import Window
from filesystems._core.runtime.tasks import Priority, Task
from filesystems._core.runtime.workers import OutOfThreadsError
from filesystems._core.telemetry import traces
from filesystems._core.write.whole_writes import store, write_bytes
from filesystems.errors import ignoring

#: It bounds a batch's memory, since a request's body may be a copy of its file.
LARGEST_IN_A_BATCH = 256 * KIB


def can_be_batched(backend: Backend, data: object, options: WriteOptions) -> bool:
    """Only a write handle checks that the bytes fit their `content_encoding`."""
    is_small = isinstance(data, bytes) and len(data) <= LARGEST_IN_A_BATCH
    return (
        is_small
        and backend.plugin.remote
        and bool(backend.table.write_files)
        and not options.content_encoding
    )


def start_writes(
    backend: Backend,
    files: Mapping[str, bytes],
    options: WriteOptions,
    priority: Priority,
    owner: object = None,
) -> list[Task[FileStat | None]]:
    """A task for each URL, which gives the new file's stat if the plugin tells it. It never blocks.

    A caller whose callbacks may block names itself as `owner`, and then holds up only its own writes.
    """
    writes = [
        _Write(backend, url, Task.pending(priority), owner or backend, data, options)
        for url, data in files.items()
    ]
    return batch_queue.start(writes, _send, priority)


def write_many(backend: Backend, files: Mapping[str, bytes], options: WriteOptions) -> None:
    """A failure cancels the writes that come after it."""
    with traces.call("write_bytes", *files) as call:
        try:
            started = start_writes(backend, files, options, tasks.current_priority())
        except OutOfThreadsError:  # As at exit.
            for url, data in files.items():
                write_bytes(backend, url, data, options)
        else:
            with Window(started) as window:
                while window:
                    window.take_oldest(patiently=True).result()
        call.size = sum(map(len, files.values()))


def _send(backend: Backend, queue: Queue, width: int) -> Iterator[tuple[NewFile, object]]:
    """The op names a file by its place among those that it took."""
    numbers, taken, take = itertools.count(), dict[int, NewFile](), queue.feed.take

    def take_and_number(most: int) -> list[NewFile]:
        files = take(most)
        taken.update((next(numbers), file) for file in files)
        return files

    queue.feed.take = take_and_number
    if write_files := backend.table.write_files:
        for number, outcome in write_files(backend.state, queue.feed, width):
            yield taken.pop(number), outcome


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class _Write(Queued):
    data: bytes
    options: WriteOptions

    def begin(self, queue: Queue) -> Steps[NewFile]:
        check_write_options(self.backend.plugin, self.options, self.url)
        refuse_trailing_slash("open", self.url)
        yield
        return self.backend.translate_name(self.url), self.data, self.options

    def arrived(self, queue: Queue, outcome: Callable[[], object] | FileStat | None) -> Steps[None]:
        if callable(outcome):
            queue.hand_over(self, functools.partial(self._finish, outcome))
        else:
            drafts.note_stored(self.backend.cache_name(self.url))
            yield from self.resolve(outcome)

    def _finish(self, rest: Callable[[], object]) -> FileStat | None:
        try:
            with error_context("write", self.url):
                tasks.check_cancelled()
                stat = rest()
        finally:
            self.close()
        drafts.note_stored(self.backend.cache_name(self.url))
        return stat if isinstance(stat, FileStat) else None

    def alone(self) -> FileStat:
        tasks.check_cancelled()
        return store(self.backend, self.url, self.options, lambda file: file.append(self.data), is_copy=True)

    def after_crash(self, error: Exception) -> NoReturn:
        """It may have been stored, and a second write could then fail for that very reason."""
        raise error

    def close(self) -> None:
        with ignoring(OSError):  # Nothing was sent for a URL that is refused here.
            if stat_cache.in_use(options := self.backend.options(self.url)):
                stat_cache.forget(self.backend.cache_name(self.url), options)
