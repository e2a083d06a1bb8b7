"""What the reads in a `batch_queue` share: their source, and the three requests that one can begin with."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, cast

from filesystems import errors
from filesystems._core.backend import Backend
from filesystems._core.batch_queue import Queue, Queued
from filesystems._core.cache.origin import Wanted
from filesystems._core.cache.tiers import Tiers
from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import Start
from filesystems._core.read.first_bytes import START
from filesystems._core.read.plan import MIN_REQUEST
from filesystems._core.read.source import Source
from filesystems._core.runtime.lockstep import Steps
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.tasks import check_cancelled


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class QueuedRead(Queued):
    """Its item is its source's handle."""

    tiers: Tiers[Source] | None = dataclasses.field(default=None, init=False)
    wanted: Wanted = dataclasses.field(default=START, init=False)

    @abc.abstractmethod
    def open(self) -> Tiers[Source]:
        """It makes no request."""

    @abc.abstractmethod
    def needs_request(self, queue: Queue, tiers: Tiers[Source]) -> Steps[bool]:
        """Whether to ask for bytes. If not, it has resolved the read or passed it on."""

    @abc.abstractmethod
    def received(self, queue: Queue, tiers: Tiers[Source], data: bytes) -> Steps[None]:
        """Resolve the read or pass it on."""

    @abc.abstractmethod
    def past_the_end(self, queue: Queue) -> None:
        """Pass the read on. The server has said that the file ends before the wanted bytes."""

    def begin(self, queue: Queue) -> Steps[object | None]:
        if not (tiers := self.tiers):
            tiers = self.tiers = self.open()
            yield
        is_sent = queue.sender is ask_for_stats or (yield from self.needs_request(queue, tiers))
        return tiers.source.handle if is_sent else None

    def arrived(self, queue: Queue, outcome: bytes | errors.FilesystemError | None) -> Steps[None]:
        if isinstance(outcome, errors.OutOfRangeError):
            self.past_the_end(queue)
        elif isinstance(outcome, errors.FilesystemError):
            queue.hand_over(self, functools.partial(_raise, self.url, outcome))
        elif outcome is None or not self.tiers:
            queue.hand_over(self)
        else:
            self.tiers.source.note_reply()
            yield from self.received(queue, self.tiers, outcome)

    def close(self) -> None:
        tiers, self.tiers = self.tiers, None
        if tiers:
            # A plugin's failing `cleanup` must not end the thread that serves all.
            try:
                tiers.close()
            except Exception as error:
                log.debug("a plugin's cleanup failed: %s", type(error).__name__)


def result_or_error(return_errors: bool, read: Callable[..., Any], *args: object) -> Any:
    try:
        return read(*args)
    except errors.FilesystemError as error:
        if not return_errors:
            raise
        check_cancelled()  # A deadline is no failure of the file.
        return error


def _raise(url: str, error: errors.FilesystemError) -> NoReturn:
    with error_context("read", url):
        raise error


def ask_for_starts(backend: Backend, queue: Queue, width: int, size: int = MIN_REQUEST) -> Iterable[Start]:
    ops = backend.plugin.random_access_file_ops
    return (
        ops.read_starts(queue.feed, size, width) if backend.plugin.remote and ops and ops.read_starts else ()
    )


def ask_for_stats(backend: Backend, queue: Queue, width: int) -> Iterable[Start]:
    """For files that a cache may have."""
    return ask_for_starts(backend, queue, width, 0)


def ask_for_wanted(backend: Backend, queue: Queue, width: int) -> Iterable[Start]:
    def span_of(handle: object) -> Wanted:
        return cast(QueuedRead, queue.sent[id(handle)]).wanted

    ops = backend.plugin.random_access_file_ops
    if backend.plugin.remote and ops and ops.read_starts and ops.read_spans:
        return ops.read_spans(queue.feed, MIN_REQUEST, width, span_of)
    return ()
