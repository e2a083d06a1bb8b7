"""Cases for the optional slots that handle many requests at once, and for their defaults."""

from __future__ import annotations

import contextlib
import random

from filesystems import errors
from filesystems._core.contract.types import WriteOptions
from filesystems._core.read.batch_slices import read_slices
from filesystems._core.read.source import Source

from ._suite import Place, Suite, needs

_START = 5000
_CONTENTS = [random.Random(size).randbytes(size) for size in (0, 1, _START - 1, _START, _START + 1, 70_000)]


class BatchCases(Suite):
    def test_read_parallel_fills_the_buffer_as_read_does(self, place: Place) -> None:
        data = _CONTENTS[-1]
        with contextlib.closing(Source(place.ops, place.put("f", data))) as source:
            source.stat()
            for offset, length, width in [(0, len(data), 4), (7, 30_001, 3), (len(data) - 1, 1, 1)]:
                view = memoryview(bytearray(length))
                if source.reads_in_parallel:
                    count = source.read_parallel(offset, view, width)
                else:
                    count = source.read_into(offset, view)
                assert view[:count] == data[offset : offset + length]

    def test_read_starts_gives_each_file_its_own_start_at_most_once(self, place: Place) -> None:
        urls = [place.put(str(number), data) for number, data in enumerate(_CONTENTS)]
        reading = place.ops.plugin.random_access_file_ops
        if reading and reading.read_starts:
            with contextlib.ExitStack() as stack:
                sources = [stack.enter_context(contextlib.closing(Source(place.ops, url))) for url in urls]
                expected = {id(source.handle): data for source, data in zip(sources, _CONTENTS, strict=True)}
                for handle, start in reading.read_starts((source.handle for source in sources), _START, 2):
                    data = expected.pop(id(handle))
                    is_empty = not data and isinstance(start, errors.OutOfRangeError)
                    assert is_empty or start in (data[:_START], None)
        *found, missing = place.filesystem.read_many([*urls, place.url("missing")], return_errors=True)
        assert found == _CONTENTS
        assert isinstance(missing, errors.NotFoundError)

    def test_a_slice_of_each_of_many_files_is_that_of_its_bytes(self, place: Place) -> None:
        urls = [place.put(str(number), data) for number, data in enumerate(_CONTENTS)]
        for start, end in [(0, 1), (1, _START), (_START, _START + 9), (-_START, None)]:
            slices = [(url, start, end) for url in [*urls, place.url("missing")]]
            *found, missing = read_slices(place.ops, slices, return_errors=True)
            assert found == [data[start:end] for data in _CONTENTS]
            assert isinstance(missing, errors.NotFoundError)
            place.ops.flush_caches()

    @needs("write")
    def test_write_files_stores_what_it_reports_and_nothing_else(self, place: Place) -> None:
        ops, urls = place.ops, [place.url(str(number)) for number in range(len(_CONTENTS))]
        left = dict(enumerate(_CONTENTS))
        if ops.table.write_files:
            files = [
                (ops.translate_name(urls[number]), data, WriteOptions()) for number, data in left.items()
            ]
            for number, rest in ops.table.write_files(ops.state, iter(files), 2):
                del left[number]
                if callable(rest):
                    rest()
        for number, data in left.items():
            assert place.content(str(number)) is None
            place.filesystem.write_bytes(urls[number], data)
        assert place.filesystem.read_many(urls) == _CONTENTS

    @needs("write", "exclusive")
    def test_write_files_keeps_an_existing_file_from_an_exclusive_write(self, place: Place) -> None:
        ops, url = place.ops, place.put("f", b"old")
        files = [(ops.translate_name(url), b"new", WriteOptions(exclusive=True))]
        for _, rest in ops.table.write_files(ops.state, iter(files), 2) if ops.table.write_files else ():
            assert callable(rest), "a write that cannot have worked was reported as done"
            with contextlib.suppress(errors.AlreadyExistsError):
                rest()
        assert place.content("f") == b"old"
