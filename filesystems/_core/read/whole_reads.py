"""Reading in one call, where nothing was handed out yet and a failure can simply start over."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing

from filesystems._core.backend import Backend
from filesystems._core.cache.origin import Wanted
from filesystems._core.contract.context import error_context
from filesystems._core.read import plan
from filesystems._core.read.first_bytes import STAT_ONLY, WHOLE
from filesystems._core.read.openers import content_of, open_reader
from filesystems._core.read.plan import MAX_REQUEST, MIN_REQUEST
from filesystems._core.read.reader import Reader
from filesystems._core.runtime.retry import restarting
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work, width
from filesystems._core.telemetry.traces import traced


@traced("read_bytes", lambda backend, url, *rest: url)
def read_bytes(backend: Backend, url: str, start: int | None, end: int | None, version: str | None) -> bytes:
    if backend.table.new_native_file and version is None and start is None and end is None:
        with error_context("read", url), backend.call("new_native_file", url) as file:
            return bytes(file.read())

    def attempt() -> bytes:
        with closing(content_of(open_reader(backend, url, version, first_fetch(start, end)))) as reader:
            first, last = reader.bounds(start, end)
            return reader.read(first, last - first, alone=True)

    return restarting(url, attempt) if version is None else attempt()


def first_fetch(start: int | None, end: int | None) -> Wanted:
    """What to ask for before the file's length is known."""
    if not start and end is None:
        return WHOLE
    if start is not None and start < 0:
        return None, -start if -start <= MAX_REQUEST else 0
    if end is None or end < 0:
        return start or 0, MIN_REQUEST
    length = max(end - (start or 0), 0)
    return start or 0, length if length <= MAX_REQUEST else MIN_REQUEST


@traced("read_ranges", lambda backend, url, *rest: url)
def read_ranges(backend: Backend, url: str, ranges: Sequence[tuple[int | None, int | None]]) -> list[bytes]:
    def attempt() -> list[bytes]:
        with closing(content_of(open_reader(backend, url, first=STAT_ONLY))) as reader:
            wanted = [reader.bounds(start, end) for start, end in ranges]
            spans = plan.merge((start, end) for start, end in wanted if start < end)
            in_parallel = backend.plugin.remote and isinstance(reader, Reader)
            most = width(backend.options(url), Work.SMALL_REQUESTS) if in_parallel else 1
            fetched = parallel_map(lambda span: reader.read(span[0], span[1] - span[0], True), spans, most)
        starts = [start for start, _ in spans]

        def cut(start: int, end: int) -> bytes:
            index = bisect_right(starts, start) - 1
            return fetched[index][start - starts[index] : end - starts[index]]

        return [cut(start, end) if start < end else b"" for start, end in wanted]

    return restarting(url, attempt) if ranges else []
