"""Reporting each call to whoever observes them. What a call does inside counts as part of it."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, sub
from typing import Any, ParamSpec, TypeVar

from filesystems._core.runtime import tasks
from filesystems._core.runtime.process import after_fork
from filesystems._core.runtime.stats import counters
from filesystems._core.telemetry.calls import Call

P = ParamSpec("P")
R = TypeVar("R")

#: The folders of the profiles that are running, for the processes that start meanwhile.
PROFILE_VARIABLE = "_MODFS_PROFILES"
COUNTERS = ("requests", "retries", "cache_hits", "cache_misses", "evictions")
_read_counters = attrgetter(*COUNTERS, "bytes_downloaded")

observers: list[Callable[[Call], None]] = []
_counted: tuple[int, ...] = _read_counters(counters)


def observe(observer: Callable[[Call], None]) -> None:
    global _counted
    if not observers:
        _counted = _read_counters(counters)
    observers.append(observer)


class _ThisThread(threading.local):
    in_background = False


_this_thread = _ThisThread()


@contextlib.contextmanager
def background() -> Iterator[None]:
    """Mark work that runs behind the program, so that its calls keep no caller waiting."""
    outer, _this_thread.in_background = _this_thread.in_background, True
    try:
        yield
    finally:
        _this_thread.in_background = outer


def _is_caller() -> bool:
    return not (tasks.on_worker() or _this_thread.in_background)


class call:
    """Report the block as one call. It may set `size`, and `urls` if those were not known before."""

    __slots__ = ("_op", "_start", "length", "size", "urls")

    def __init__(self, op: str, *urls: str) -> None:
        self._op = op
        self.urls: Sequence[str] = urls
        self.size = self.length = 0
        self._start = 0.0

    def __enter__(self) -> call:
        if observers and not tasks.running.in_call:
            tasks.running.in_call, self._start = True, time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if self._start:
            try:
                report(self._op, self.urls, self._start, self.size, _is_caller(), kind, self.length)
            finally:
                tasks.running.in_call = False


class awaited(call):
    """`call` for a coroutine, which shares its thread with other calls and blocks none."""

    __slots__ = ()

    def __enter__(self) -> call:
        self._start = time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if observers:
            report(self._op, self.urls, self._start, self.size, False, kind)


def report(
    op: str,
    urls: Sequence[str],
    start: float,
    size: int,
    blocking: bool,
    error: type[BaseException] | None,
    length: int = 0,
) -> None:
    """`start` is a reading of `time.perf_counter`."""
    global _counted
    seconds, now = time.perf_counter() - start, _read_counters(counters)
    before, _counted = _counted, now
    *counts, downloaded = map(sub, now, before)
    finished = Call(
        op, urls, time.time() - seconds, seconds, size, blocking, error, tuple(counts), downloaded, length
    )
    for observer in observers[:]:
        observer(finished)


def traced(op: str, url_of: Callable[..., str]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`call` for a function that returns bytes or their number. `url_of` gets its positional arguments."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            if not observers:
                return function(*args, **kwargs)
            with call(op, url_of(*args)) as current:
                result = function(*args, **kwargs)
                current.size, current.length = size_of(result), getattr(result, "size", 0)
            return result

        return wrapper

    return decorate


def each(op: str, url: str, items: Iterable[R]) -> Iterator[R]:
    """Report a whole iteration as one call, without the time that its consumer takes."""
    waiting, seconds, blocking = iter(items), 0.0, _is_caller()
    try:
        while True:
            outer, tasks.running.in_call, start = tasks.running.in_call, True, time.perf_counter()
            try:
                item = next(waiting)
            except StopIteration:
                return
            finally:
                tasks.running.in_call, seconds = outer, seconds + time.perf_counter() - start
            yield item
    finally:
        report(op, [url], time.perf_counter() - seconds, 0, blocking, None)


def size_of(result: Any) -> int:
    if isinstance(result, list):
        return sum([len(item) for item in result if isinstance(item, bytes)])
    return len(result) if isinstance(result, bytes) else result if isinstance(result, int) else 0


@after_fork
def _count_from_zero() -> None:
    global _counted
    _counted = _read_counters(counters)


if _folders := os.environ.get(PROFILE_VARIABLE):
    from filesystems._core.telemetry.recorder import Recorder

    observers.extend(Recorder(folder).record for folder in _folders.split(os.pathsep))
