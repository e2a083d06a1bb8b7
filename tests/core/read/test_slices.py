"""Short slices of many files share a thread, and give what `read_bytes` gives."""

import asyncio
import gzip
import random

import fsspec
import pytest
from support.gcs import KIB, MIB, fetched, noise, ops

import filesystems
from filesystems import aio, errors
from filesystems.testing import Fault


def by_aio(names, starts, ends):
    async def main():
        reads = map(aio.read_bytes, (f"gs://bucket/{name}" for name in names), starts, ends)
        return await asyncio.gather(*reads, return_exceptions=True)

    return asyncio.run(main())


def by_cat_ranges(names, starts, ends):
    return fsspec.filesystem("modfs+gs").cat_ranges([f"bucket/{name}" for name in names], starts, ends)


@pytest.fixture(params=[by_aio, by_cat_ranges], ids=["aio", "cat_ranges"])
def read(request):
    return request.param


@pytest.mark.parametrize("setting", ["default", "shared cache", "immutable", "no cache"])
def test_any_slice_is_that_of_the_files_bytes(gcs, read, tmp_path, setting):
    options = {
        "shared cache": {"cache_dir": tmp_path},
        "immutable": {"immutable": True},
        "no cache": {"cache_size": 0},
    }
    filesystems.configure(**options.get(setting, {}))
    rng, edges = random.Random(0), [0, 1, 100, 2047, 2049, 64 * KIB, 70_000, MIB, MIB + 1]
    contents = {str(index): noise(size) for index, size in enumerate(edges * 2)}
    for name, data in contents.items():
        gcs.put("bucket", name, data)
    bounds = [None, *edges, *(-edge for edge in edges)]
    for _ in range(6):  # The later rounds meet what the earlier ones have cached.
        starts = rng.choices(bounds, k=len(contents))
        ends = [None if (start or 0) < 0 else (start or 0) + rng.choice(edges) for start in starts]
        expected = [data[start:end] for data, start, end in zip(contents.values(), starts, ends, strict=True)]
        assert read(contents, starts, ends) == expected


def test_a_slice_takes_one_request_for_just_its_bytes(gcs, read):
    names = [str(index) for index in range(40)]
    gcs.put_many("bucket", names, data := noise(200 * KIB))
    assert read(names, [5000, -300] * 20, [9000, None] * 20) == [data[5000:9000], data[-300:]] * 20
    assert (ops(gcs), fetched(gcs)) == (["read"] * 40, 20 * 4300)


def test_a_cached_slice_is_not_fetched_again_and_follows_an_overwrite(gcs, read):
    gcs.put("bucket", "f", b"0123456789")
    assert read(["f"], [2], [6]) == read(["f"], [2], [6]) == [b"2345"]
    assert fetched(gcs) == 4
    gcs.put("bucket", "f", b"abcdefghij")
    assert read(["f"], [2], [6]) == [b"cdef"]


def test_a_slice_of_an_encoded_file_is_one_of_its_content(gcs, read):
    gcs.put("bucket", "f", gzip.compress(data := b"text " * 1000), content_encoding="gzip")
    for start, end in [(2, 9), (3000, 3010), (-7, None)]:
        filesystems.get_filesystem("gs://bucket").ops.flush_caches()
        assert read(["f"], [start], [end]) == [data[start:end]]


@pytest.mark.parametrize("kind", [503, "reset", "cut", "corrupt_download"])
def test_a_fault_costs_a_retry(gcs, read, kind):
    gcs.put_many("bucket", "abc", data := noise(5000))
    fault = gcs.inject(Fault(kind, "read"))
    assert read("abc", [0] * 3, [6000] * 3) == [data] * 3
    assert fault.fired == 1


def test_an_error_concerns_only_its_own_file(gcs, read):
    gcs.put_many("bucket", "ac", b"content")
    first, missing, refused = read("abc", [1, 1, 1.5], [3, 3, 3])
    assert first == b"on"
    assert isinstance(missing, FileNotFoundError) and missing.url == "gs://bucket/b"
    assert isinstance(refused, errors.InvalidArgumentError)


def test_a_slice_past_the_end_takes_two_requests(gcs, read):
    gcs.put("bucket", "f", b"short")
    assert (read(["f"], [100], [200]), len(gcs.requests)) == ([b""], 2)


def test_a_known_file_needs_a_request_only_for_slices_that_are_not_cached(gcs, read):
    filesystems.configure(stat_cache_age=60)
    gcs.put("bucket", "f", b"0123456789")
    for start, end in [(0, 4), (1, 3), (-3, None), (8, 20), (20, 30)]:
        assert read(["f"], [start], [end]) == [b"0123456789"[start:end]]
    assert (len(gcs.requests), fetched(gcs)) == (2, 7)
    gcs.put("bucket", "f", b"abcdefghijk")
    assert read(["f"], [4], [6]) == [b"ef"]


def test_a_slice_in_the_shared_folder_takes_one_request_and_no_bytes(gcs, read, tmp_path):
    filesystems.configure(cache_dir=tmp_path, cache_size=0)
    gcs.put("bucket", "f", data := noise(MIB))
    assert read(["f"], [100_000], [200_000]) == [data[100_000:200_000]]
    gcs.clear_log()
    assert read(["f"], [110_000], [190_000]) == [data[110_000:190_000]]
    assert (len(gcs.requests), fetched(gcs)) == (1, 0)
