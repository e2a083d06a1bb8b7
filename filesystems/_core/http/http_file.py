"""Ranged reads of one version of a file over HTTP."""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import cast

from filesystems import errors
from filesystems._core.contract.options import Options
from filesystems._core.contract.types import FileStat
from filesystems._core.http.messages import Request, Response, http_error, malformed_reply, parsing_reply
from filesystems._core.http.transport import ERROR_ROOM, send
from filesystems._core.runtime import interrupts
from filesystems._core.runtime.feed import Feed
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.memory import allocate
from filesystems._core.runtime.retry import Backoff, retry
from filesystems._core.runtime.stats import counters
from filesystems._core.runtime.task_windows import parallel_map

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(-?\d+)/(\d+)")

#: Errors that are final, because a read outside the batch would meet them too.
_LAST_WORDS = (errors.NotFoundError, errors.PermissionDeniedError, errors.OutOfRangeError)

_Attempt = tuple[Request, Response | errors.FilesystemError]


class HttpFile(abc.ABC):
    """A read handle over HTTP. The first reply pins the version, and broken bodies are resumed.

    A subclass supplies `request`, `describe` and `head`, and `RandomAccessFileOps.of(ItsSubclass)` is its
    table. A subclass that overrides `read` is refused, because parallel reads go around that method.
    """

    #: The server understands `Range: bytes=-N`. Otherwise the length is asked for first.
    suffix_ranges = True

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        if cls.read is not HttpFile.read:
            raise TypeError(
                f"{cls.__name__} overrides HttpFile.read, which parallel reads go around; to change or watch "
                "the bytes, write a handle of your own that holds an HttpFile"
            )

    def __init__(self, name: str, options: Options, version: str | None = None) -> None:
        self.name = name
        self.options = options
        #: Once known, every request must ask for this version.
        self.version = version
        self._stat: FileStat | None = None

    @abc.abstractmethod
    def request(self, headers: dict[str, str]) -> Request:
        """Build and sign a GET with these headers, for `self.version` if that is set.

        It is called for every attempt. Quote names yourself.
        """

    @abc.abstractmethod
    def describe(self, response: Response, length: int) -> FileStat:
        """The stat of the whole file, which has `length` bytes, from the headers of a successful GET."""

    @abc.abstractmethod
    def head(self) -> FileStat:
        """One attempt at the stat of `self.version`, or of the live version, without fetching content."""

    def head_request(self) -> Request:
        """What a batch sends in place of `head`: a request whose reply `describe` understands."""
        return self._ask(0, 1)

    def trusts_head(self) -> bool:
        """False if `head` may disagree with a download. A GET of one byte then gives the stat."""
        return True

    def part_length(self, number: int) -> int | None:
        """One attempt at the length of a part, counted from 1, of a file whose stat has `PART_SUMS`."""
        return None

    def error(self, request: Request, response: Response) -> errors.FilesystemError:
        """The error for a reply that is not a success. Override it to give the service's own message."""
        return http_error(response)

    def exchange(self, request: Request, into: memoryview) -> Response:
        """One attempt at a request for a range.

        Override it to replace `send`. Then empty the slot `read_parallel`, which goes around it.
        """
        return send(request, self.options, into)

    def cleanup(self) -> None:  # noqa: B027
        """Nothing is held between requests."""

    def stat(self) -> FileStat:
        if self._stat is None and not self.trusts_head():
            self._fill(0, allocate(1)[1])
        return self._stat or self._stat_by_head()

    def _stat_by_head(self) -> FileStat:
        return self._pin(retry(self.options, self.name, self.head))

    def read(self, offset: int, buffer: memoryview) -> int:
        if self._stat is not None:
            buffer = buffer[: max(self._stat.length - offset, 0)]
        return self._fill(offset, buffer)

    def read_tail(self, buffer: memoryview) -> int:
        if not self.suffix_ranges:
            return self.read(max(self.stat().length - len(buffer), 0), buffer)
        return self._fill(None, buffer)

    def read_parallel(self, offset: int, buffer: memoryview, width: int) -> int:
        from filesystems._core.http.batch import Job, send_all  # Loads libcurl.

        if self._stat is not None:
            buffer = buffer[: max(self._stat.length - offset, 0)]
        step = -(-len(buffer) // width)
        pinned = self._stat is not None or self.version is not None
        if width == 1 or step < ERROR_ROOM or not pinned:
            return self.read(offset, buffer)
        views = {offset + start: buffer[start : start + step] for start in range(0, len(buffer), step)}
        jobs = [Job(start, self._ask(start, len(view)), self.options, view) for start, view in views.items()]
        done, unfinished = 0, []
        with interrupts.held(), closing(send_all(jobs, step, width)) as outcomes:
            for job, reply in outcomes:
                attempt = job.tag, views[job.tag], (job.request, reply)
                if isinstance(reply, Response) and reply.ok and reply.received == len(views[job.tag]):
                    done += self._fill(*attempt)
                else:
                    if isinstance(reply, Response) and not reply.ok and reply.status != 416:
                        if not (error := self._refusal(job.request, reply)).retryable:
                            raise error
                        attempt = job.tag, views[job.tag], (job.request, error)
                    unfinished.append(attempt)
        return done + sum(parallel_map(lambda attempt: self._fill(*attempt), unfinished, width, join=True))

    def _ask_span(self, offset: int | None, size: int) -> Request:
        return self.head_request() if not size and self.trusts_head() else self._ask(offset, size or 1)

    def _accept_span(
        self, request: Request, response: Response | errors.FilesystemError, offset: int | None, size: int
    ) -> int | errors.FilesystemError | None:
        """How many bytes the reply to `_ask_span` brought, or a final error, or None for another try."""
        try:
            if isinstance(response, errors.FilesystemError):
                raise response
            if response.status == 416:
                raise errors.OutOfRangeError("the file has no such bytes")
            start, length = self.accept(request, response, size or 1)
            wanted = min(size, length - start)
            if start != (max(length - size, 0) if offset is None else offset) or response.received < wanted:
                raise response.failure or malformed_reply("another range than was asked for")
            return wanted
        except errors.FilesystemError as error:
            if error.retryable:
                counters.retries += 1
                log.info("retry of %r on its own: %s", self.name, error)
            elif isinstance(error, _LAST_WORDS):
                return error.with_traceback(None)
            return None

    def _ask(self, offset: int | None, length: int) -> Request:
        wanted = f"-{length}" if offset is None else f"{offset}-{offset + length - 1}"
        return self.request({"Range": f"bytes={wanted}"})

    def _fill(self, offset: int | None, buffer: memoryview, first: _Attempt | None = None) -> int:
        """Fill `buffer` from `offset`, or with the end of the file if that is None.

        `first` is a request for those bytes that was already sent, with its outcome.
        """
        backoff = Backoff(self.options, self.name)
        done = 0
        while done < len(buffer):
            try:
                if first:
                    (request, response), first = first, None
                    if isinstance(response, errors.FilesystemError):
                        raise response
                else:
                    request = self._ask(None if offset is None else offset + done, len(buffer) - done)
                    response = self.exchange(request, buffer[done:])
                if response.status == 416:
                    return self._past_the_end(offset, done)
                start, length = self.accept(request, response, len(buffer) - done)
                if offset is None:
                    offset = max(length - len(buffer), 0)
                if start != offset + done:
                    raise malformed_reply("another range than was asked for")
                buffer = buffer[: max(length - offset, 0)]
                done += response.received
                if done > len(buffer):
                    done = 0
                    raise malformed_reply("more bytes than the file has")
                if response.received:
                    backoff.reset()
                if done < len(buffer):
                    raise response.failure or errors.UnavailableError("the reply ended early")
            except errors.FilesystemError as error:
                backoff.wait(error)
        return done

    def accept(self, request: Request, response: Response, room: int) -> tuple[int, int]:
        """Check a reply and pin its version. Returns where its body starts and the file's length."""
        if not response.ok:
            raise self._refusal(request, response)
        self.check_status(response)
        with parsing_reply():
            # Some servers answer a range with 200, and only the header shows that it is one.
            if sent := _CONTENT_RANGE.match(response.headers.get("content-range", "")):
                response.status = 206
                start, last, length = int(sent[1]), int(sent[2]), int(sent[3])
                if last - start >= room or response.received > last - start + 1:
                    raise malformed_reply("longer than asked for")
            elif response.status == 206:
                raise malformed_reply("no valid Content-Range")
            else:
                start = 0
                if "content-length" not in response.headers and (
                    response.failure or request.method == "HEAD"
                ):
                    raise response.failure or malformed_reply("no length")
                length = int(response.headers.get("content-length", response.received))
                if length > room and not request.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
                    raise errors.UnimplementedError("the server ignores range requests for this file")
                if length < 0:
                    raise malformed_reply("a negative length")
            self._pin(self.describe(response, length))
        return start, length

    def check_status(self, response: Response) -> None:
        """Refuse a success that is not the file, such as a bot check's 202 or a login page's 203."""
        if response.status not in (200, 206) and response.ok:
            error = errors.FailedPreconditionError(
                f"the server answered HTTP {response.status}, not the file"
            )
            error.status = response.status
            raise error

    def _refusal(self, request: Request, response: Response) -> errors.FilesystemError:
        if self.version is not None and response.status in (404, 412):
            if self._stat is None:
                return errors.ObjectChangedError("the file no longer has the version that was asked for")
            return errors.changed_error()
        return self.error(request, response)

    def _past_the_end(self, offset: int | None, done: int) -> int:
        # A file without a first byte can only be described by a stat.
        stat = self.stat() if offset else self._stat or self._stat_by_head()
        if (offset or 0) + done < stat.length:
            raise errors.changed_error()
        return done

    def _pin(self, stat: FileStat) -> FileStat:
        known = self._stat
        if self.version not in (None, stat.version) or (known and known.length != stat.length):
            raise errors.changed_error()
        self.version, self._stat = stat.version, known or stat
        return self._stat


def read_starts(
    files: Iterable[HttpFile], size: int, width: int
) -> Iterator[tuple[HttpFile, bytes | errors.FilesystemError | None]]:
    """Yield each file with its first `size` bytes, with a final error, or with None if it needs another try.

    A `size` of 0 only learns the stat. `OutOfRangeError` means that a file is empty.
    """
    return read_spans(files, size, width, lambda _: (0, size))


def read_spans(
    files: Iterable[HttpFile], size: int, width: int, span_of: Callable[[HttpFile], tuple[int | None, int]]
) -> Iterator[tuple[HttpFile, bytes | errors.FilesystemError | None]]:
    """`read_starts` for an offset and a length of up to `size` in each file. No offset means its end."""
    from filesystems._core.http.batch import Job, send_many  # Loads libcurl.

    feed, room = Feed.of(files), max(size, ERROR_ROOM)
    buffers: list[memoryview] = []
    refused: list[HttpFile] = []

    def next_jobs(most: int) -> list[Job[HttpFile]]:
        jobs, taken = [], [] if refused else feed.take(most)
        try:
            for file in taken:
                request = file._ask_span(*span_of(file))
                jobs.append(Job(file, request, file.options, buffers.pop() if buffers else allocate(room)[1]))
        except errors.FilesystemError:  # Such as a failed token refresh. The next file would fail too.
            refused.extend(taken[len(jobs) :])
        return jobs

    with closing(send_many(next_jobs, room, width, feed)) as groups:
        for group in groups:
            lengths = [job.tag._accept_span(job.request, reply, *span_of(job.tag)) for job, reply in group]
            starts = []
            for (job, _), length in zip(group, lengths, strict=True):
                buffers.append(buffer := cast(memoryview, job.into))
                starts.append((job.tag, bytes(buffer[:length]) if isinstance(length, int) else length))
            yield from feed.hand_out(starts)
    yield from ((file, None) for file in refused)
