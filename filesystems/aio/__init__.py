"""The calls of `filesystems`, for asyncio. Cancelling one stops its requests and its retries."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

from filesystems._core.contract import urls
from filesystems._core.contract.types import FileStat, WriteOptions
from filesystems._core.contract.urls import PathLike
from filesystems._core.filesystem import awaitables, functions
from filesystems._core.filesystem.filesystem import FileSystem, lookup
from filesystems._core.filesystem.prefetch import prefetch as _prefetch
from filesystems._core.write.batch_writes import can_be_batched
from filesystems.aio._files import AsyncFile, Opening

__all__ = [
    "AsyncFile",
    "clean_leftovers",
    "copy",
    "create_bucket",
    "exists",
    "glob",
    "isdir",
    "isfile",
    "list_buckets",
    "list_versions",
    "listdir",
    "makedirs",
    "mkdir",
    "open",
    "prefetch",
    "read_bytes",
    "read_many",
    "read_ranges",
    "remove",
    "remove_bucket",
    "rename",
    "rmdir",
    "rmtree",
    "scandir",
    "sign_url",
    "stat",
    "walk",
    "write_bytes",
]

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

#: The schemes whose plugins are loaded, which is too slow to do on the event loop.
_loaded: set[str] = set()
_loading: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


def _named_as(function: Callable[..., Any], wrapper: F) -> F:
    functools.update_wrapper(wrapper, function)
    wrapper.__module__ = __name__
    return wrapper


def _subject(args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Each function's first argument is the URL that it works on."""
    return args[0] if args else next(iter(kwargs.values()), None)


def _awaitable(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return await awaitables.run(lambda: function(*args, **kwargs), about=_subject(args, kwargs))

    return _named_as(function, wrapper)


def _iterable(function: Callable[P, Iterable[R]], batch: int) -> Callable[P, AsyncGenerator[R]]:
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[R]:
        return awaitables.iterate(lambda: function(*args, **kwargs), batch, _subject(args, kwargs))

    return _named_as(function, wrapper)


def _opening(function: Callable[P, Any]) -> Callable[P, Opening]:
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Opening:
        return Opening(lambda: function(*args, **kwargs), _subject(args, kwargs))

    return _named_as(function, wrapper)


async def read_bytes(
    url: PathLike, start: int | None = None, end: int | None = None, *, version: str | None = None
) -> bytes:
    """A file's content, or its slice `[start:end]`. A whole read is verified and restarts by itself."""
    if version is not None or urls.has_own_options(url):
        return await awaitables.run(lambda: functions.read_bytes(url, start, end, version=version), about=url)
    text = urls.as_url(url)
    return await awaitables.read_bytes(await _filesystem_of(text), text, start, end)


def _batching_small(
    write: Callable[P, Coroutine[Any, Any, FileStat]],
) -> Callable[P, Coroutine[Any, Any, FileStat]]:
    @functools.wraps(write)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> FileStat:
        given: tuple[Any, ...] = args
        if len(given) == 2 and isinstance(given[0], str) and not kwargs:
            filesystem = await _filesystem_of(url := urls.as_url(given[0]))
            if can_be_batched(filesystem.ops, data := given[1], options := WriteOptions()):
                return await awaitables.write_small(filesystem, url, data, options)
        return await write(*args, **kwargs)

    return wrapper


write_bytes = _batching_small(_awaitable(functions.write_bytes))


open = _opening(functions.open)
scandir = _iterable(functions.scandir, 500)
walk = _iterable(functions.walk, 1)
prefetch = _iterable(_prefetch, 1)


async def _filesystem_of(url: str) -> FileSystem:
    """It loads one plugin at a time. Otherwise each of the first calls would take a thread for the import."""
    if (scheme := urls.split_scheme(url)[0]) not in _loaded:
        async with _loading.setdefault((asyncio.get_running_loop(), scheme), asyncio.Lock()):
            if scheme not in _loaded:
                await awaitables.run(lambda: lookup(scheme))
                _loaded.add(scheme)
    return lookup(scheme)


clean_leftovers = _awaitable(functions.clean_leftovers)
copy = _awaitable(functions.copy)
create_bucket = _awaitable(functions.create_bucket)
exists = _awaitable(functions.exists)
glob = _awaitable(functions.glob)
isdir = _awaitable(functions.isdir)
isfile = _awaitable(functions.isfile)
list_buckets = _awaitable(functions.list_buckets)
list_versions = _awaitable(functions.list_versions)
listdir = _awaitable(functions.listdir)
makedirs = _awaitable(functions.makedirs)
mkdir = _awaitable(functions.mkdir)
read_many = _awaitable(functions.read_many)
read_ranges = _awaitable(functions.read_ranges)
remove = _awaitable(functions.remove)
remove_bucket = _awaitable(functions.remove_bucket)
rename = _awaitable(functions.rename)
rmdir = _awaitable(functions.rmdir)
rmtree = _awaitable(functions.rmtree)
sign_url = _awaitable(functions.sign_url)
stat = _awaitable(functions.stat)
