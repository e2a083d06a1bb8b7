"""fsspec's `cat_ranges`: which of the core's reads serves each file."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from filesystems import errors
from filesystems._core.contract.offsets import slice_bounds
from filesystems._core.read.batch_slices import Slice, is_short, read_slices
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work

#: By a file's path, the start and end of each range, or what was read of each.
ByFile = dict[str, list[Any]]


def read_by_file(fs: Any, ranges: ByFile, version: str | None, return_errors: bool) -> ByFile:
    """Files that need only one short range share a batch. Each other file takes a thread."""

    def read_one(name: str) -> ByFile:
        try:
            if len(ranges[name]) == 1 or version or fs._names_version(name):
                return {name: [fs.cat_file(name, *each, version=version) for each in ranges[name]]}
            return {name: fs.core.read_ranges(fs._url_of(name), ranges[name])}
        except errors.FilesystemError as error:
            if not return_errors or isinstance(error, errors.CancelledError):
                raise
            return {name: [error] * len(ranges[name])}

    def read_batch() -> ByFile:
        contents = read_slices(fs.core.ops, [*slices.values()], return_errors)
        return {name: [content] for name, content in zip(slices, contents, strict=True)}

    slices = {} if version else {name: s for name in ranges if (s := _short_slice(fs, name, ranges[name]))}
    jobs: list[Callable[[], ByFile]] = [read_batch] if slices else []
    jobs += [functools.partial(read_one, name) for name in ranges if name not in slices]
    width = fs._width(next(iter(ranges)), Work.SMALL_REQUESTS) if ranges else 1
    found = parallel_map(operator.call, jobs, width)
    return {name: contents for by_file in found for name, contents in by_file.items()}


def _short_slice(fs: Any, name: str, ranges: list[Any]) -> Slice | None:
    if len(ranges) == 1 and fs.core.plugin.remote and fs._is_read_directly(name):
        with suppress(errors.InvalidArgumentError):  # `cat_file` reports it, as that file's error.
            [(start, end)] = ranges
            if is_short(*(bounds := slice_bounds(start, end, name))):
                return fs.core._url(fs._url_of(name)), *bounds
    return None
