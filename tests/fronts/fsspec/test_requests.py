"""What the adapter asks of the server, and what it makes of a bad answer."""

import collections
import contextlib
import random
import urllib.parse

import fsspec
import pytest

import filesystems
from filesystems.testing import Fault

NAMES = [f"d/{folder}/{index}" for folder in "abcde" for index in range(10)]
PATHS = [f"bucket/{name}" for name in NAMES]


@pytest.fixture
def seeded(gs, gcs):
    gcs.put_many("bucket", NAMES, b"0123456789")
    filesystems.configure(hedge=False)
    return gs


def through_fsspec_open(mode, use):
    with fsspec.open("modfs+gs://bucket/d/a/0", mode) as file:
        use(file)


CALLS = {
    "cat_file": (lambda fs: fs.cat_file(PATHS[0]), {"read": 1}),
    "cat_file tail": (lambda fs: fs.cat_file(PATHS[0], -4), {"read": 1}),
    "open": (lambda fs: through_fsspec_open("rb", lambda file: file.read()), {"read": 1}),
    "cat list": (lambda fs: fs.cat(PATHS), {"read": 50}),
    "cat_ranges": (lambda fs: fs.cat_ranges(PATHS[:3], 2, 5), {"read": 3}),
    "info": (lambda fs: fs.info(PATHS[0]), {"stat": 1}),
    "ls": (lambda fs: fs.ls("bucket/d/a", detail=True), {"list": 1}),
    "find": (lambda fs: fs.find("bucket/d", withdirs=True, detail=True), {"list": 1}),
    "du": (lambda fs: fs.du("bucket/d"), {"list": 1}),
    "glob": (lambda fs: fs.glob("bucket/d/**/3", detail=True), {"list": 1}),
    "pipe_file": (lambda fs: fs.pipe_file("bucket/new/x", b"x", mode="create"), {"upload": 1}),
    "write": (lambda fs: through_fsspec_open("wb", lambda file: file.write(b"x")), {"upload": 1}),
    "mapper": (lambda fs: fs.get_mapper("bucket/m").update({"a/b": b"x"}), {"upload": 1}),
    "mv": (lambda fs: fs.mv(PATHS[0], "bucket/moved"), {"list": 1, "stat": 1, "move": 1}),
    "rm list": (lambda fs: fs.rm(PATHS), {"batch": 1, "list": 1}),
}


@pytest.mark.parametrize("name", CALLS)
def test_request_counts(seeded, gcs, name):
    call, expected = CALLS[name]
    call(seeded)
    counts = collections.Counter(request.op for request in gcs.requests)
    assert counts.pop("layout", 0) <= 1  # Once for each bucket and process.
    assert dict(counts) == expected


def test_near_ranges_share_a_request(seeded, gcs):
    assert seeded.cat_ranges([PATHS[0]] * 10, list(range(10)), list(range(1, 11))) == [
        b"%d" % i for i in range(10)
    ]
    assert len(gcs.requests) <= 2


def test_a_tree_costs_one_request_a_file_and_leaves_no_markers(seeded, gcs, tmp_path):
    seeded.get("bucket/d", str(tmp_path / "out"), recursive=True)
    assert len(gcs.requests) <= len(NAMES) + 2  # The listing, and the bucket's layout.
    gcs.clear_log()
    seeded.put(str(tmp_path / "out"), "bucket/up", recursive=True)
    assert len(gcs.requests) <= len(NAMES) + 4
    assert gcs.names("bucket") == NAMES + [name.replace("d/", "up/", 1) for name in NAMES]


@pytest.mark.parametrize("failure", [503, 403, "reset"])
def test_an_outage_is_never_absence(seeded, gcs, failure):
    filesystems.configure(max_retries=1)
    gcs.inject(Fault(failure, times=None))
    fs, mapper = seeded, seeded.get_mapper("bucket/d")
    for call in (
        lambda: fs.exists(PATHS[0]),
        lambda: fs.lexists(PATHS[0]),
        lambda: fs.isfile(PATHS[0]),
        lambda: fs.isdir("bucket/d"),
        lambda: fs.ls("bucket/d"),
        lambda: fs.find("bucket/d"),
        lambda: fs.glob("bucket/d/*/*"),
        lambda: fs.glob(PATHS[0]),
        lambda: list(fs.walk("bucket/d")),
        lambda: fs.cat(PATHS[:2], on_error="omit"),
        lambda: fs.rm(PATHS[:2], recursive=True),
        lambda: "a/0" in mapper,
    ):
        with pytest.raises(filesystems.FilesystemError) as caught:
            call()
        assert not isinstance(caught.value, FileNotFoundError)


def test_walk_raises_an_outage_below_the_top(seeded, gcs):
    gcs.inject(Fault(403, op="list", skip=2, times=None))
    with pytest.raises(PermissionError):
        list(seeded.walk("bucket/d"))


def test_listings_and_reads_are_fresh(gs, gcs):
    assert gs.ls("bucket") == []
    for content in (b"one", b"two"):
        gcs.put("bucket", "f", content)
        assert gs.ls("bucket") == ["bucket/f"]
        assert gs.cat("bucket/f") == content


def test_no_bucket_is_created(gs):
    for call in (gs.mkdir, gs.makedirs, gs.touch):
        with pytest.raises(FileNotFoundError):
            call("typo/x")
    assert not gs.exists("typo")


def test_token_and_requester_pays(gcs):
    gcs.require_auth = gcs.bucket("bucket").requester_pays = True
    gcs.put("bucket", "f", b"data")
    for token in (gcs.issue_token(), gcs.service_account_info()):
        fs = fsspec.filesystem("gs", token=token, project="payer", requester_pays=True, endpoint_url=gcs.url)
        assert fs.cat("bucket/f") == b"data"
    with pytest.raises(PermissionError):
        fsspec.filesystem("gs", token=gcs.issue_token(), anon=True, requester_pays="payer").cat("bucket/f")


def test_sign(gcs):
    signed = fsspec.filesystem("gs", token=gcs.service_account_info()).sign("bucket/a b", expiration=60)
    parts = urllib.parse.urlsplit(signed)
    assert parts.path.endswith("/bucket/a%20b")
    assert urllib.parse.parse_qs(parts.query)["X-Goog-Expires"] == ["60"]


@pytest.mark.parametrize("options", [{}, {"metadata": {"a": "b"}, "mode": "create"}])
def test_put_of_a_folder_takes_a_request_a_file(gs, gcs, tmp_path, options):
    for number in range(40):
        (tmp_path / f"{number}.txt").write_text("x")
    gs.put(str(tmp_path), "bucket/up", recursive=True, **options)
    assert len(gcs.requests) <= 44
    assert gs.info("bucket/up/7.txt").get("metadata") == options.get("metadata")


def test_an_interrupted_move_is_finished_by_the_same_call(seeded, gcs):
    gcs.inject(Fault(403, op=("move", "rewrite"), skip=20, times=None))
    with pytest.raises(PermissionError):
        seeded.mv("bucket/d", "bucket/new", recursive=True)
    gcs.stop()  # Or a request that the call gave up could be served in the middle of the next one.
    gcs.start()
    gcs.clear_faults()
    seeded.mv("bucket/d", "bucket/new", recursive=True)
    assert gcs.names("bucket") == [name.replace("d/", "new/", 1) for name in NAMES]


def test_a_move_keeps_what_a_rival_has_written(seeded, gcs):
    gcs.create_bucket("other")
    rival = lambda: gcs.put("bucket", "d/a/0", b"rival")  # noqa: E731
    gcs.inject(Fault("delay", op="rewrite", seconds=0, then=rival))
    with contextlib.suppress(filesystems.FilesystemError):
        seeded.mv([PATHS[0]], ["other/0"])
    assert b"rival" in seeded.cat([PATHS[0], "other/0"], on_error="omit").values()


def test_put_file_goes_on_from_the_parts_that_arrived(gs, gcs, tmp_path):
    content = random.Random(1).randbytes(2**20 + 1) * 32
    (tmp_path / "big").write_bytes(content)
    filesystems.configure(max_retries=0, concurrency=1)
    gcs.inject(Fault(503, op="upload_chunk", skip=3, times=None))
    with pytest.raises(ConnectionError):
        gs.put_file(tmp_path / "big", "bucket/big")
    gcs.clear_faults()
    gcs.clear_log()
    gs.put_file(tmp_path / "big", "bucket/big")
    assert gcs.counters().bytes_in < len(content) / 2
    assert gs.cat_file("bucket/big") == content


def test_pipe_stores_each_value_of_a_mapping_once(gs, gcs):
    values = {f"d/{index}.json": bytes([index]) * index for index in range(40)}
    values |= {"d/long": bytes(300_000), "d/array": bytearray(b"abc")}
    gs.pipe({f"bucket/{name}": value for name, value in values.items()})
    assert {name: gcs.get("bucket", name) for name in gcs.names("bucket")} == values
    assert gcs.counters().ops == {"upload": len(values)}
    assert gs.info("bucket/d/1.json")["contentType"] == "application/json"


@pytest.mark.parametrize("kind", [503, "reset", "lost_reply", "corrupt_upload"])
def test_pipe_stores_the_rest_of_a_mapping_after_a_fault(gs, gcs, kind):
    values = {str(index): b"%d" % index for index in range(200)}
    fault = gcs.inject(Fault(kind, "upload", skip=2))
    gs.pipe({f"bucket/{name}": value for name, value in values.items()})
    assert {name: gcs.get("bucket", name) for name in gcs.names("bucket")} == values
    assert (fault.fired, gcs.counters().ops["upload"]) == (1, 200 + (kind != "lost_reply"))


def test_pipe_of_a_mapping_names_a_denied_file_and_soon_stops(gs, gcs):
    gcs.inject(Fault(403, "upload", times=None))
    with pytest.raises(PermissionError, match="gs://bucket/f"):
        gs.pipe({f"bucket/f{index}": b"x" for index in range(1000)})
    assert gcs.counters().requests < 200


def test_pipe_of_a_mapping_outdates_cached_stats(gs, gcs):
    filesystems.configure(stat_cache_age=60)
    gcs.put("bucket", "f", b"old")
    assert gs.cat_file("bucket/f") == b"old"
    gs.pipe({"bucket/f": b"newer"})
    assert gs.cat_file("bucket/f") == b"newer"
