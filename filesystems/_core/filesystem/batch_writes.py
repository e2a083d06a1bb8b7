"""Storing many small files from memory, with one thread for all their requests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile

from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import check_write_options
from filesystems._core.contract.options import KIB
from filesystems._core.contract.types import WriteOptions
from filesystems._core.filesystem.basic_operations import BasicOperations
from filesystems._core.runtime import drafts, interrupts
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work
from filesystems._core.telemetry import traces

#: It bounds a batch's memory, since a request's body may be a copy of its file.
LARGEST_IN_A_BATCH = 256 * KIB


def is_small(value: object) -> bool:
    return isinstance(value, bytes) and len(value) <= LARGEST_IN_A_BATCH


def write_many(ops: BasicOperations, files: Mapping[str, bytes], options: WriteOptions) -> set[str]:
    """Returns the URLs that it stored. It sends no more after a failure, and leaves those to the caller."""
    write_files = ops.table.write_files
    if not (files and ops.plugin.remote and write_files) or options.content_encoding:
        return set()
    urls, stored = list(files), set[str]()
    check_write_options(ops.plugin, options, urls[0])
    new_files = [(ops.translate_name(url), files[url], options) for url in urls]
    unfinished: dict[str, Callable[[], object]] = {}

    def finish(url: str) -> None:
        if rest := unfinished.get(url):
            with error_context("write", url):
                rest()
        drafts.note_stored(ops.cache_name(url))
        stored.add(url)

    def send() -> None:
        until_a_failure = takewhile(lambda _: not unfinished, new_files)
        for number, rest in write_files(ops.state, until_a_failure, ops.width(urls[0], Work.SMALL_FILES)):
            if rest:
                unfinished[urls[number]] = rest
            else:
                finish(urls[number])

    with traces.call("write_bytes", *urls) as call, ops.changing(*urls):
        with interrupts.held():
            send()
        parallel_map(finish, unfinished, ops.width(urls[0], Work.FILES))
        call.size = sum(len(files[url]) for url in stored)
    return stored
