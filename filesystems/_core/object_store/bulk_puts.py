"""Storing many small objects from one thread."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from filesystems import errors
from filesystems._core.contract.ops import NewFile, Written
from filesystems._core.contract.types import FileStat
from filesystems._core.http.messages import Response
from filesystems._core.object_store.model import Write
from filesystems._core.object_store.service import ObjectService
from filesystems._core.runtime.checksum import crc32c


class _Sent(NamedTuple):
    number: int
    path: str
    data: memoryview
    write: Write
    result: Callable[[Response], FileStat]


def put_many(
    service: ObjectService[Any], check: Callable[[str], object], files: Iterable[NewFile | None], width: int
) -> Iterator[Written]:
    """The `write_files` op. `check` refuses a path that cannot name a new file."""
    from filesystems._core.http.batch import Job, send_many  # Loads libcurl.

    waiting, numbers, is_refused = iter(files), itertools.count(), False

    def next_jobs(most: int) -> list[Job[_Sent]]:
        nonlocal is_refused
        taken = [] if is_refused else list(itertools.takewhile(bool, itertools.islice(waiting, most)))
        contents = [
            (path, memoryview(data), crc32c(data), options) for path, data, options in filter(None, taken)
        ]
        writes = [Write.creating(options.for_name(path)) for path, _, _, options in contents]
        jobs = []
        try:
            for (path, data, crc, _), write in zip(contents, writes, strict=True):
                check(path)
                request, result = service.prepare_put(path, data, crc, write)
                sent = _Sent(next(numbers), path, data, write, result)
                jobs.append(Job(sent, request, service.settings.at(path)))
        except errors.FilesystemError:  # Such as a failed token refresh, which would repeat.
            is_refused = True
        return jobs

    def outcome(sent: _Sent, reply: Response | errors.FilesystemError) -> Written:
        try:
            if isinstance(reply, errors.FilesystemError):
                raise reply
            sent.result(reply)
        except errors.FilesystemError as error:
            # The same write goes on, so that it recognises its own object if only the reply was lost.
            return sent.number, functools.partial(service.put, sent.path, sent.data, sent.write, error)
        return sent.number, None

    for group in send_many(next_jobs, 0, width):
        yield from [outcome(job.tag, reply) for job, reply in group]
