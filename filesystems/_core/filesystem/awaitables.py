"""Awaiting the engine's tasks from asyncio. Nothing here outlives a call, so any event loop will do."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from filesystems._core.contract import urls
from filesystems._core.contract.offsets import slice_bounds
from filesystems._core.contract.types import FileStat, WriteOptions
from filesystems._core.filesystem.filesystem import FileSystem
from filesystems._core.read.batch_reads import LargeFile, start_reads
from filesystems._core.read.batch_slices import is_short, start_slices
from filesystems._core.runtime.budget import host_of
from filesystems._core.runtime.deadlines import check_may_await
from filesystems._core.runtime.tasks import Priority, Task, check_cancelled, on_cancel
from filesystems._core.telemetry import traces
from filesystems._core.write.batch_writes import start_writes

R = TypeVar("R")

#: For each loop, the futures whose tasks have ended. One wake-up serves all that end together.
_ended: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Ended] = weakref.WeakKeyDictionary()


class _Ended:
    def __init__(self) -> None:
        self._futures: deque[asyncio.Future[None]] = deque()
        self._scheduled = False

    def add(self, future: asyncio.Future[None]) -> None:
        self._futures.append(future)
        if not self._scheduled:
            self._scheduled = True
            try:
                future.get_loop().call_soon_threadsafe(self._resolve)
            except RuntimeError:  # The loop is closed.
                self._futures.clear()
                self._scheduled = False

    def _resolve(self) -> None:
        self._scheduled = False
        while self._futures:
            if not (future := self._futures.popleft()).done():
                future.set_result(None)


def _end_of(task: Task[Any]) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    ended, future = _ended.get(loop) or _ended.setdefault(loop, _Ended()), loop.create_future()
    task.when_done(lambda _: ended.add(future))
    return future


async def _settle(task: Task[R], discard: Callable[[R], object] | None = None) -> R:
    """Run a task on a worker. A cancellation waits until it has stopped, so that its buffers are free."""
    check_may_await()
    try:
        with on_cancel(task.cancel):  # A deadline may surround the whole event loop.
            await _end_of(task.submit())
    except asyncio.CancelledError:
        task.cancel()
        if not task.take_over():
            if discard:
                task.when_done(lambda _: task.error or Task(discard, task.result()).start())
            await _end_of(task)
        raise
    return task.result()


async def run(call: Callable[[], R], discard: Callable[[R], object] | None = None, about: object = None) -> R:
    """Await a blocking call. `discard` releases a result that came too late.

    `about` is the URL that it works on, or a list that begins with one.
    """
    return await _settle(_task(call, about), discard)


def _task(call: Callable[[], R], about: object) -> Task[R]:
    task = Task(call)
    url = about[0] if isinstance(about, list | tuple) and about else about
    if urls.is_path(url):
        task.host = host_of(str(url))
    return task


async def read_bytes(filesystem: FileSystem, url: str, start: int | None, end: int | None) -> bytes:
    """A small remote file, or a short slice, takes no thread of its own."""
    is_whole = start is None and end is None
    if not is_whole:
        start, end = slice_bounds(start, end, url)
    if not (filesystem.plugin.remote and (is_whole or is_short(start, end))):
        return await run(lambda: filesystem.read_bytes(url, start, end), about=url)
    check_may_await()
    ops, name = filesystem.ops, filesystem._url(url)
    with traces.awaited("read_bytes", url) as call:
        started: Sequence[Task[Any]]
        started = (
            start_reads(ops, [name], whole=True) if is_whole else start_slices(ops, [(name, start, end)])
        )
        found: bytes | LargeFile = await _queued(*started)
        if isinstance(found, LargeFile):
            rest = _task(found.read, url)
            rest.in_call = True
            found = await _settle(rest)
        call.size = len(found)
    return found


async def write_small(filesystem: FileSystem, url: str, data: bytes, options: WriteOptions) -> FileStat:
    """`write_bytes` with no thread of its own, for what `can_be_batched`."""
    check_may_await()
    with traces.awaited("write_bytes", url) as call:
        stat = await _queued(
            *start_writes(filesystem.ops, {filesystem._url(url): data}, options, Priority.DEMAND)
        )
        call.size = len(data)
    return stat or await run(lambda: filesystem.stat(url), about=url)


async def _queued(task: Task[R]) -> R:
    """Await work in a batch. It uses none of the caller's memory, so a cancellation need not wait."""
    try:
        with on_cancel(task.cancel):
            await _end_of(task)
    except BaseException:
        task.cancel()
        raise
    return task.result()


async def iterate(make: Callable[[], Iterable[R]], batch: int, about: object = None) -> AsyncGenerator[R]:
    """The items of a blocking iterator, fetched `batch` at a time."""
    items: Iterator[R] | None = None
    ready: list[R] = []

    def advance() -> None:
        nonlocal items
        check_cancelled()
        items = items or iter(make())
        ready.extend(itertools.islice(items, batch))

    # Background work that the iterator starts hangs on the first task, so cancelling that one stops it.
    first = task = _task(advance, about)
    try:
        while True:
            check_may_await()
            with contextlib.suppress(Exception):  # It is raised after the items that came before it.
                await _settle(task)
            for item in ready:
                yield item
            task.result()
            if len(ready) < batch:
                return
            ready.clear()
            task = _task(advance, about)
    finally:
        first.cancel()
        if close := getattr(items, "close", None):
            task.when_done(lambda _: Task(close).start())
