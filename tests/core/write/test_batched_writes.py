"""Small writes from asyncio share a thread, and behave as `write_bytes` does."""

import asyncio

import fsspec
import pytest
from support.gcs import eventually

import filesystems
from filesystems import aio, errors
from filesystems.testing import FakeGCS, Fault


@pytest.fixture(params=["aio", "fsspec"])
def write(request):
    if request.param == "aio":
        return aio.write_bytes
    return lambda url, data: fsspec.filesystem("modfs+gs", asynchronous=True)._pipe_file(url, data)


def gathered(write, values):
    async def main():
        writes = (write(f"gs://bucket/{name}", data) for name, data in values.items())
        return await asyncio.gather(*writes, return_exceptions=True)

    return asyncio.run(main())


def test_each_write_gives_the_stat_of_its_own_file(gcs):
    values = {f"{index}.txt": b"x" * index for index in range(150)}
    stats = gathered(aio.write_bytes, values)
    assert gcs.counters().ops == {"upload": 150}
    assert stats[::10] == [filesystems.stat(f"gs://bucket/{name}") for name in list(values)[::10]]
    assert [stat.length for stat in stats] == [*range(150)]


@pytest.mark.parametrize("kind", [503, "reset", "lost_reply", "corrupt_upload"])
def test_a_write_that_meets_a_fault_lands_once(gcs, write, kind):
    values = {str(index): b"%d" % index for index in range(20)}
    fault = gcs.inject(Fault(kind, "upload", skip=3))
    assert not any(isinstance(result, BaseException) for result in gathered(write, values))
    assert {name: gcs.get("bucket", name) for name in gcs.names("bucket")} == values
    assert (fault.fired, gcs.counters().ops["upload"]) == (1, 20 + (kind != "lost_reply"))


def test_an_error_concerns_only_its_own_file(gcs, write):
    gcs.inject(Fault(403, "upload", "denied"))
    _, denied, refused, _ = gathered(write, dict.fromkeys(["a", "denied", "line\nbreak", "b"], b"x"))
    assert isinstance(denied, PermissionError) and denied.url == "gs://bucket/denied"
    assert isinstance(refused, errors.InvalidArgumentError)
    assert gcs.names("bucket") == ["a", "b"]


def test_a_silent_host_holds_up_no_other_and_its_cancelled_writes_never_land(gcs, write):
    async def main():
        stuck = [asyncio.ensure_future(write(f"gs://silent/{index}", b"x")) for index in range(200)]
        await asyncio.to_thread(eventually, lambda: fault.fired == 128)
        await write("gs://bucket/f", b"soon")
        for task in stuck:
            task.cancel()
        await asyncio.wait(stuck)
        await write("gs://silent/after", b"x")

    with FakeGCS() as silent:
        silent.create_bucket("silent")
        filesystems.configure("gs://silent", endpoint=silent.url, anonymous=True)
        fault = silent.inject(Fault("stall", "upload", times=128))
        asyncio.run(main())
        assert (silent.names("silent"), silent.counters().requests) == (["after"], 129)
    assert gcs.get("bucket", "f") == b"soon"


def test_a_write_outdates_cached_stats(gcs, write):
    filesystems.configure(stat_cache_age=60)
    gcs.put("bucket", "f", b"old")
    assert filesystems.read_bytes("gs://bucket/f") == b"old"
    gathered(write, {"f": b"newer"})
    assert filesystems.read_bytes("gs://bucket/f") == b"newer"
