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
from filesystems._core.runtime.feed import Feed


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

    feed, numbers, is_refused = Feed.of(files), itertools.count(), False
    #: By the id of each job's tag.
    sent: dict[int, _Sent] = {}

    def next_jobs(most: int) -> list[Job[NewFile]]:
        nonlocal is_refused
        taken = [] if is_refused else feed.take(most)
        crcs = [crc32c(data) for _, data, _ in taken]
        writes = [Write.creating(options.for_name(path)) for path, _, options in taken]
        jobs = []
        try:
            for file, crc, write in zip(taken, crcs, writes, strict=True):
                check(path := file[0])
                request, result = service.prepare_put(path, data := memoryview(file[1]), crc, write)
                sent[id(file)] = _Sent(next(numbers), path, data, write, result)
                jobs.append(Job(file, request, service.settings.at(path)))
        except errors.FilesystemError:  # Such as a failed token refresh, which would repeat.
            is_refused = True
        return jobs

    def outcome(put: _Sent, reply: Response | errors.FilesystemError) -> Written:
        try:
            if isinstance(reply, errors.FilesystemError):
                raise reply
            return put.number, put.result(reply)
        except errors.FilesystemError as error:
            # The same write goes on, so that it recognises its own object if only the reply was lost.
            return put.number, functools.partial(service.put, put.path, put.data, put.write, error)

    for group in send_many(next_jobs, 0, width, feed):
        yield from feed.hand_out([outcome(sent.pop(id(job.tag)), reply) for job, reply in group])
