"""Writing a file in one call, where a failure can simply start over."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from filesystems import errors
from filesystems._core.backend import Backend
from filesystems._core.contract.types import FileStat, WriteOptions
from filesystems._core.runtime.memory import byte_view, is_steady, lend
from filesystems._core.runtime.retry import restarting
from filesystems._core.runtime.widths import MAX_REQUEST
from filesystems._core.telemetry import traces
from filesystems._core.write.writable_file import WritableFile
from filesystems._core.write.writers import open_atomic

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def write_bytes(backend: Backend, url: str, data: ReadableBuffer, options: WriteOptions) -> FileStat:
    with traces.call("write_bytes", url) as call, _uncopied(byte_view(data)) as view_for_attempt:
        stat = store(backend, url, options, lambda file: file.append(view_for_attempt()))
        call.size = stat.length
    return stat


@contextlib.contextmanager
def _uncopied(view: memoryview) -> Iterator[Callable[[], memoryview]]:
    """The caller waits for the whole write, so the parts of a large array can be sent from where they are."""
    if len(view) <= MAX_REQUEST or is_steady(view):
        yield lambda: view
        return
    loan = view

    def lend_again() -> memoryview:
        """An attempt that was given up keeps the array alive, because libcurl may still be reading it."""
        nonlocal loan
        return (loan := lend(view))

    yield lend_again
    # Every part is stored. A thread that is slow to let go of one must not keep a bytearray from growing.
    loan.obj.owner = None  # type: ignore[attr-defined]


def store(
    backend: Backend,
    url: str,
    options: WriteOptions,
    fill: Callable[[WritableFile], object],
    is_copy: bool = False,
) -> FileStat:
    """Publish what `fill` appends. It is called again if the upload has to start over."""

    def attempt() -> WritableFile | errors.ObjectChangedError:
        try:
            with open_atomic(backend, url, options, is_copy) as file:
                fill(file)
        except errors.ObjectChangedError as error:
            if options.if_version is None:
                raise
            return error  # Starting over cannot bring that version back.
        return file

    outcome = restarting(url, attempt)
    if isinstance(outcome, errors.ObjectChangedError):
        raise outcome
    stat = outcome.published_stat()
    assert stat is not None
    return stat
