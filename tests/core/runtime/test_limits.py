"""A process stays within its limits, and one host or disk that stalls holds up no other."""

import asyncio
import os
import sys
import threading

import pytest
from support import scripts

import filesystems
from filesystems import aio, transfer
from filesystems.testing import FakeGCS, Fault
from filesystems_local._system import opener

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and signals")


@pytest.fixture
def silent(gcs):
    """A second server, which holds gs://silent/f and answers no read."""
    with FakeGCS() as server:
        server.create_bucket("silent")
        server.put("silent", "f", b"late")
        filesystems.configure("gs://silent", endpoint=server.url, anonymous=True, hedge=False)
        server.fault = server.inject(Fault("stall", times=None))
        yield server
        server.clear_faults()


@pytest.mark.parametrize(
    ("span", "at_once"), [((), 128), ((0, 4), 128), ((0, 1 << 21), 112)], ids=["whole", "short", "long"]
)
def test_a_silent_host_holds_up_no_other(gcs, silent, span, at_once):
    gcs.put("bucket", "f", b"soon")

    async def main():
        stuck = [asyncio.create_task(aio.read_bytes("gs://silent/f", *span)) for _ in range(400)]
        await asyncio.to_thread(scripts.wait_until, lambda: silent.fault.fired >= at_once)
        assert (
            await asyncio.gather(*(aio.read_bytes("gs://bucket/f", *span) for _ in range(50)))
            == [b"soon"] * 50
        )
        assert silent.fault.fired == at_once
        for task in stuck:
            task.cancel()
        await asyncio.wait(stuck)

    asyncio.run(main())


def test_a_silent_hosts_parts_hold_up_no_other_upload(gcs, silent):
    filesystems.configure(part_size="1MiB", write_buffer_size="1MiB")
    stuck = filesystems.open("gs://silent/new", "wb")
    stuck.write(bytes((1 << 20) + 1))
    filesystems.write_bytes("gs://bucket/new", bytes(3 << 20))
    assert len(gcs.get("bucket", "new")) == 3 << 20
    silent.clear_faults()
    stuck.abort()


def test_a_stalled_disk_holds_up_no_other(gcs, tmp_path, monkeypatch):
    gcs.put_many("bucket", (f"tree/{index}" for index in range(8)), b"x")
    stalled, recovered = threading.Event(), threading.Event()

    def slow_open(path, flags, *args, **kwargs):
        if flags & os.O_CREAT and str(path).startswith(str(tmp_path / "stalled")):
            stalled.set()
            recovered.wait(scripts.PATIENCE)
        return opener(path, flags, *args, **kwargs)

    def download(name):
        transfer.copy("gs://bucket/tree", str(tmp_path / name), recursive=True)

    monkeypatch.setattr("filesystems_local._writers.opener", slow_open)
    other = threading.Thread(target=download, args=["stalled"])
    other.start()
    try:
        assert stalled.wait(scripts.PATIENCE)
        download("healthy")
        assert other.is_alive()
    finally:
        recovered.set()
        other.join()
    assert len(os.listdir(tmp_path / "healthy")) == len(os.listdir(tmp_path / "stalled")) == 8


@on_linux
@pytest.mark.parametrize(
    "call",
    [
        "read_bytes(URL)",
        "read_many([URL] * 2)",
        "stat(URL)",
        "read_ranges(URL, [(0, 1)])",
        "copy(URL, 'ram://f')",
    ],
)
def test_what_a_signal_handler_raises_is_passed_on_and_not_retried(gcs, call):
    gcs.put("bucket", "f", b"x")
    fault = gcs.inject(Fault("stall"))
    child = scripts.start(
        f"""
        import signal
        URL, late = "gs://bucket/f", TimeoutError("the program's own")
        def ring(number, frame):
            del number, frame
            raise late
        signal.signal(signal.SIGALRM, ring)
        try:
            filesystems.{call}
        except TimeoutError as error:
            print(error is late, filesystems.stats().retries, signal.getsignal(signal.SIGALRM) is ring)
        """,
        gcs,
    )
    scripts.wait_until(lambda: fault.fired)
    child.send_signal(14)
    assert scripts.finish(child) == "True 0 True\n"


@on_linux
def test_many_small_async_reads_take_few_threads(gcs):
    gcs.put("bucket", "f", b"x")
    program = """
        import asyncio
        from filesystems import aio
        async def main():
            await asyncio.gather(*(aio.read_bytes("gs://bucket/f") for _ in range(500)))
        asyncio.run(main())
        print(len(sys._current_frames()))
    """
    assert int(scripts.run(program, gcs)) <= 8


@on_linux
def test_work_goes_on_with_few_threads_and_descriptors(gcs, tmp_path):
    for index in range(100):
        (tmp_path / str(index)).write_bytes(bytes(300_000 if index % 2 else 10))
    (tmp_path / "large").write_bytes(bytes(20 << 20))
    scripts.run(
        f"""
        import _thread, resource
        from filesystems import transfer
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        taken = [open(os.devnull) for _ in range(824)]

        # `ulimit -u` counts the user's other processes too, and does not bind root.
        start, allowed = _thread.start_new_thread, iter(range(24))
        def limited(*args):
            if next(allowed, None) is None:
                raise RuntimeError("can't start new thread")
            return start(*args)
        _thread.start_new_thread = limited

        transfer.copy({str(tmp_path)!r}, "gs://bucket/tree", recursive=True)
        urls = [f"gs://bucket/tree/{{name}}" for name in os.listdir({str(tmp_path)!r})]
        assert sum(map(len, filesystems.read_many(urls))) == 50 * 300_010 + (20 << 20)
        assert filesystems.stats().retries == 0
        """,
        gcs,
    )


def test_a_deadline_ends_the_wait_for_a_save(gcs):
    saves = filesystems.Checkpoints("gs://bucket/run")
    with saves.stage(1) as folder:
        (folder / "weights").write_bytes(b"x")
        gcs.inject(Fault("stall", "upload", times=None))
    with pytest.raises(filesystems.errors.DeadlineExceededError), filesystems.deadline(0.05):
        saves.wait()
    gcs.clear_faults()
    saves.wait()
    assert saves.latest() == 1
