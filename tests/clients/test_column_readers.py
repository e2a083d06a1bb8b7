"""What a parquet scan by pyarrow or DuckDB costs, and that their short cuts give no stale answer."""

import functools
import io
from concurrent.futures import ThreadPoolExecutor

import duckdb
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from support.gcs import KIB, MIB, fetched, no_hedging, ops  # noqa: F401

from filesystems.fsspec._filesystem import class_for
from filesystems.testing import Link

FILES, ROWS = 12, 10_000
COLUMN_BYTES = 8 * ROWS + KIB


@functools.cache
def parquet(value, rows=ROWS):
    file, table = io.BytesIO(), pa.table({f"c{n}": np.full(rows, value) for n in range(20)})
    pq.write_table(table, file, compression="none", use_dictionary=False)
    return file.getvalue()


def store(gcs, value, rows=ROWS):
    gcs.put_many("bucket", [f"t/{n}.parquet" for n in range(FILES)], parquet(value, rows))
    gcs.clear_log()


@pytest.fixture
def fs(gcs):
    return fsspec.filesystem("modfs+gs")


def test_pyarrow_opens_a_file_by_one_request_and_sees_each_overwrite(gcs, fs):
    store(gcs, 1)
    dataset = ds.dataset("bucket/t", filesystem=fs)
    assert dataset.to_table(["c15"])["c15"].to_numpy().sum() == FILES * ROWS
    # The footer comes with the open, unless the link seems slow.
    assert ops(gcs).count("stat") <= 2 and ops(gcs).count("read") <= 3 * FILES + 2
    assert fetched(gcs) <= MIB + FILES * (64 * KIB + COLUMN_BYTES)
    store(gcs, 2, ROWS + 5)
    assert pq.read_table("bucket/t", filesystem=fs)["c15"].to_numpy().sum() == 2 * FILES * (ROWS + 5)


@pytest.mark.parametrize("method", ["open_input_file", "open_input_stream"])
def test_pyarrow_opens_only_files(gcs, fs, method):
    for name, content in {"file": b"x", "empty": b"", "marked": b"", "marked/a": b"", "dir/a": b""}.items():
        gcs.put("bucket", name, content)
    open_input = getattr(pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fs)), method)
    assert [open_input(f"bucket/{name}").read() for name in ("file", "file", "empty")] == [b"x", b"x", b""]
    for name in ("/missing", "/marked", "/dir", "/dir/", ""):
        with pytest.raises(FileNotFoundError):
            open_input(f"bucket{name}")


def connect(fs):
    # Its own extension for buckets would be fetched from the internet.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "threads": 4})
    database.register_filesystem(fs)
    return database


@pytest.mark.parametrize("place", ["bucket", "disk"])
def test_duckdbs_threads_share_a_file_and_each_gets_its_own_bytes(gcs, tmp_path, place):
    rng, file = np.random.default_rng(0), io.BytesIO()
    table = pa.table({f"c{n}": rng.integers(1 << 40, size=200_000) for n in range(6)})
    pq.write_table(table, file, row_group_size=5000, compression="none", use_dictionary=False)
    url = "modfs+gs://bucket/t" if place == "bucket" else f"modfs+file://{tmp_path.as_posix()}/t"
    fs = fsspec.filesystem("modfs+gs") if place == "bucket" else class_for("file")()
    fs.pipe_file(url, file.getvalue())
    gcs.link = Link(latency=0.002)
    with connect(fs) as database:
        found = database.sql(f"SELECT sum(c1), sum(c4) FROM read_parquet('{url}')").fetchall()
    assert found == [(table["c1"].to_numpy().sum(), table["c4"].to_numpy().sum())]
    assert fetched(gcs) <= MIB + len(file.getvalue()) * 0.4


def test_duckdbs_threads_read_a_text_file_in_turns(gcs, fs):
    gcs.put("bucket", "t.csv", b"".join(b"%d\n" % n for n in range(300_000)))
    with connect(fs) as database:
        query = "SELECT sum(column0) FROM read_csv('modfs+gs://bucket/t.csv', buffer_size=100000)"
        assert database.sql(query).fetchall() == [(sum(range(300_000)),)]


def test_pyarrows_threads_get_their_bytes_through_a_wrapped_read(gcs, fs):
    """Hugging Face datasets wraps `read` alone, so only a seek comes straight from a native thread."""
    gcs.put("bucket", "t", parquet(3))
    with fs.open("bucket/t") as file:
        read = file.read
        file.read = lambda *size: read(*size)
        fragment = ds.ParquetFileFormat().make_fragment(file)
        assert fragment.to_table(columns=["c2"])["c2"].to_numpy().sum() == 3 * ROWS


def test_the_programs_threads_share_one_position(gcs, fs):
    gcs.put("bucket", "f", b"ab\ncdef")
    with fs.open("bucket/f") as file, ThreadPoolExecutor(1) as pool:
        assert file.seek(-1, 2) == 6 and pool.submit(file.seek, 1).result() == 1
        assert (file.readline(), file.read(1), file.seek(1, 1), file.read()) == (b"b\n", b"c", 5, b"ef")


def test_duckdb_asks_its_open_files_and_sees_each_overwrite(gcs, fs):
    with connect(fs) as database:
        for value, rows in ((1, ROWS), (2, ROWS), (3, ROWS + 5)):
            store(gcs, value, rows)
            total = database.sql("SELECT sum(c15) FROM 'modfs+gs://bucket/t/*.parquet'").fetchall()
            assert total == [(value * FILES * rows,)]
            assert "stat" not in ops(gcs)
            assert fetched(gcs) <= MIB + FILES * (64 * KIB + COLUMN_BYTES)


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_no_answer_is_kept_for_the_programs_next_call(gcs, fs, on_a_thread):
    with ThreadPoolExecutor(1) as pool:

        def call(method):
            return pool.submit(method, "bucket/f").result() if on_a_thread else method("bucket/f")

        gcs.put("bucket", "f", b"1")
        assert call(fs.isfile)
        gcs.put("bucket", "f", b"22")
        with call(fs.open) as file:
            assert file.size == 2
            gcs.put("bucket", "f", b"333")
            assert call(fs.size) == 3
            gcs.delete("bucket", "f")
            with pytest.raises(FileNotFoundError):
                call(fs.modified)
