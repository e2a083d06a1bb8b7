"""The servers and the data, and one run of one client against them."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.clients import S3_KEYS
from benchmarks.data import BUCKET, MIB
from benchmarks.memory import UploadMemory, refresh_free_memory
from benchmarks.rows import LINKS, ROWS
from benchmarks.seeds import SEEDS
from filesystems.testing import Fault
from filesystems.testing._gcs.control import ControlledGCS
from filesystems.testing._server.messages import Body, Request
from filesystems.testing._server.server import Handler

if TYPE_CHECKING:
    from benchmarks.azure import Azurite

Measures = dict[str, float]

#: After a client's name: it runs in the checkout that `--against` names.
EARLIER = " (earlier)"
_RUN_SECONDS = 600


class RunFailedError(Exception):
    pass


class _Fake(ControlledGCS):
    """It runs in the driver, which only waits meanwhile. So seeding takes no requests."""

    def __init__(self, tls: bool, memory: UploadMemory) -> None:
        super().__init__(tls=tls, log_limit=5000)
        self._memory = memory
        #: How much free memory is refreshed when a client's clock starts.
        self.clients_memory = 0

    def _memory_for(self, size: int) -> Body:
        return (size > MIB and self._memory.take(size)) or super()._memory_for(size)

    def _route(self, request: Request) -> Handler:
        if source := request.record.headers.get("x-amz-copy-source"):  # For the survey of S3.
            request.record.headers["x-goog-copy-source"] = source
        return super()._route(request)

    def _run_command(self, command: str, arguments: dict[str, Any], data: bytes) -> Any:
        if command == "clear_log" and self.clients_memory:
            refresh_free_memory(self.clients_memory)
        answer = super()._run_command(command, arguments, data)
        return answer | {"cpu": time.process_time()} if command == "counters" else answer


class Bench(contextlib.ExitStack):
    """Owns the servers and the local files, and creates each when a row first needs it."""

    def __init__(self, s3fs_python: str = "", earlier: Path | None = None) -> None:
        super().__init__()
        self._s3fs_python, self._earlier = s3fs_python, earlier
        self._inputs = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="modfs-bench-")))
        self._servers: dict[bool, _Fake] = {}
        self._seeded: set[tuple[bool, str]] = set()
        self._memory = UploadMemory()

    def fake(self, tls: bool, seed: str = "") -> _Fake:
        if tls not in self._servers:
            self._servers[tls] = self.enter_context(_Fake(tls, self._memory))
            self._servers[tls].create_bucket(BUCKET, role="objectUser")
        for name in ("", seed):
            if (tls, name) not in self._seeded:
                SEEDS[name](self._servers[tls], self._inputs)
                self._seeded.add((tls, name))
                for stored in self._servers[tls].bucket(BUCKET).objects.values.values():
                    stored.md5(self._servers[tls].md5_limit)  # Or the first reader would wait for it.
                if any(self._inputs.iterdir()):
                    os.sync()  # Or the write-back would be charged to the first client that syncs.
                gc.freeze()  # Or the server would stop now and then to look through every stored object.
        return self._servers[tls]

    @functools.cached_property
    def azurite(self) -> Azurite:
        from benchmarks import azure

        return self.enter_context(azure.running())

    def run(self, link: str, row: str, client: str) -> Measures:
        tls = link.endswith("https")
        server = self.azurite if row.startswith("azure") else self.fake(tls, ROWS[row].seed)
        server.link = LINKS[link]
        self._memory.prepare(ROWS[row].uploaded_mib * MIB)
        if isinstance(server, _Fake):
            server.clients_memory = ROWS[row].filled_mib * MIB
        if row == "stragglers":
            server.inject(Fault("delay", op="read", seconds=1, times=None, probability=0.02))
        python, checkout = self._s3fs_python if client == "s3fs" else sys.executable, None
        if self._earlier and client.endswith(EARLIER):
            client, checkout = client.removesuffix(EARLIER), self._earlier
            python = str(checkout.absolute() / ".venv/bin/python")
        with tempfile.TemporaryDirectory(prefix="modfs-bench-") as scratch:
            variables = environment(server)
            variables |= {"BENCH_SCRATCH": scratch, "BENCH_INPUTS": str(self._inputs), "BENCH_CLIENT": client}
            if checkout:  # Today's workloads, and that checkout's library.
                Path(scratch, "benchmarks").symlink_to(Path(__file__).parent)
            command = [python, "-m", "benchmarks.child", ROWS[row].workload, client]
            started = time.monotonic()
            done = subprocess.run(
                command,
                cwd=checkout and scratch,
                env=variables,
                capture_output=True,
                text=True,
                timeout=_RUN_SECONDS,
            )
            wall = time.monotonic() - started
            wrote = any(Path(scratch).iterdir())
        if wrote:
            os.sync()  # Freeing this run's files would otherwise slow the disk during the next.
        server.clear_faults()
        server.delete_all(BUCKET, "out/")
        if done.returncode:
            raise RunFailedError(f"{client} failed in {row} on the {link} link:\n{done.stderr[-3000:]}")
        return dict(json.loads(done.stdout.splitlines()[-1]), wall=wall)


def environment(server: _Fake | Azurite) -> dict[str, str]:
    """A client's variables: default settings, and no way out but to this server."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MODFS_")}
    variables |= {"MODFS_CONFIG": os.devnull, **server.environ(), **S3_KEYS, "AWS_ENDPOINT_URL": server.url}
    return variables | ({"AWS_CA_BUNDLE": server.ca_file} if server.ca_file else {})
