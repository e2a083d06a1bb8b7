"""Which clients run which workload, on which link and data, and against which targets."""

from __future__ import annotations

from typing import NamedTuple

from filesystems.testing import Link

MAIN_LINK = "20ms"
LINKS = {
    "20ms": Link(0.02),
    "20ms-https": Link(0.02),
    "wide": Link(0.1, 10e6, 1e9),
    "narrow": Link(0.03, 5e6, 5e6),
    "2ms": Link(0.002),
    "100ms": Link(0.1),
    "unshaped": None,
}

_FSSPEC = "ours via fsspec"
_ALL = ("ours", _FSSPEC, "gcsfs", "SDK", "obstore")
_COPIERS = ("ours", _FSSPEC, "gcsfs", "SDK", "obstore", "rclone")
_S3 = ("ours on S3", "s3fs")
#: Not rivals: what a row's time is compared with.
YARDSTICKS = ("local disk", "built-in", "cold", "no profile", "plain upload", "read_many")


class Target(NamedTuple):
    """Our `measure` may be at most `limit` times that of `client`, or at most `limit` if there is none."""

    client: str | None
    limit: float
    measure: str = "seconds"


class Row(NamedTuple):
    workload: str
    #: What it reads; see `seeds.SEEDS`.
    seed: str
    #: The targets are those of the first.
    clients: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    #: What a run uploads in large requests, for which the server has memory ready.
    uploaded_mib: int = 0
    #: The most memory and page cache that a client fills, which is refreshed before its clock starts.
    filled_mib: int = 256


def _of(limits: dict[str, float]) -> tuple[Target, ...]:
    return tuple(Target(*item) for item in limits.items())


_COLUMN_READERS = (_FSSPEC, "gcsfs")
_SAME_BYTES = Target("gcsfs", 1.2, "mib")

#: As they run on the main link.
ROWS = {
    "stream": Row("stream", "big", _ALL, _of({"gcsfs": 0.4})),
    "busy": Row("busy", "shards", _ALL, _of({"obstore": 1.0})),
    "epochs": Row("epochs", "shards", _ALL, _of({"SDK": 0.3})),
    "seeks": Row("seeks", "big", _ALL, _of({"gcsfs": 1.1})),
    "small": Row("small", "small", _ALL, _of({"obstore": 0.6})),
    "samples": Row("samples", "small", _ALL, _of({"SDK": 1.0})),
    "checkpoint": Row("checkpoint", "", _ALL, _of({"obstore": 0.85}), 512),
    "glob": Row("glob", "tree", _ALL[:-1], _of({"gcsfs": 0.2})),
    "start": Row("start", "", _ALL, _of({"SDK": 1.0})),
    "stream-5GiB": Row("stream_tenfold", "big", ("ours",)),
    "checkpoint-5GiB": Row("checkpoint_tenfold", "", ("ours",), uploaded_mib=5120),
    "one-read": Row("one_read", "big", ("ours", "gcsfs", "obstore"), _of({"gcsfs": 1.0}), filled_mib=1024),
    "stragglers": Row("stragglers", "small", ("ours", "ours, no hedging"), _of({"ours, no hedging": 1 / 3})),
    "listing": Row("listing", "listed", ("ours", "obstore"), _of({"obstore": 0.4})),
    "small-warm": Row("small_again", "small", ("ours", "ours, immutable", "cold"), _of({"cold": 1 / 3})),
    "small-profiled": Row("small_profiled", "small", ("ours", "no profile"), _of({"no profile": 1.1})),
    "cache-hit": Row("cache_hit", "shards", ("ours",)),
    "local": Row("local", "local large", ("ours", "built-in"), _of({"built-in": 1.1})),
    "s3-stream": Row("stream", "big", _S3, _of({"s3fs": 1.0})),
    "s3-small": Row("small", "small", _S3, _of({"s3fs": 1.0})),
    "s3-checkpoint": Row("checkpoint", "", (*_S3, "ours"), _of({"s3fs": 1.0, "ours": 1.3}), 512),
    "azure-stream": Row("azure_stream", "", ("ours on Azure", "adlfs"), _of({"adlfs": 1.0})),
    "azure-upload": Row("azure_upload", "", ("ours on Azure", "adlfs"), _of({"adlfs": 1.0})),
    "upload-large": Row(
        "upload_large", "local large", _COPIERS, _of({"gcsfs": 0.5, "rclone": 1.0, _FSSPEC: 1.1}), 2048
    ),
    "download-large": Row(
        "download_large", "big", _COPIERS, _of({"gcsfs": 0.5, "rclone": 1.0}), filled_mib=3072
    ),
    "upload-tree": Row(
        "upload_tree", "local files", _COPIERS, _of({"gcsfs": 1.0, "rclone": 1.0, _FSSPEC: 1.1})
    ),
    "download-tree": Row("download_tree", "files", _COPIERS, _of({"gcsfs": 1.0, "rclone": 1.0})),
    "tfrecords": Row(
        "records", "big", ("ours in TensorFlow", "ours"), _of({"ours": 1 / 0.7}), filled_mib=1024
    ),
    "data-loader": Row("data_loader", "samples", ("ours, shared cache", "ours", "gcsfs", "gcsfs, filecache")),
    "file-stream": Row("training.file_stream", "images", ("ours", "local disk"), _of({"local disk": 1.3})),
    "s3-file-stream": Row(
        "training.file_stream",
        "images",
        ("ours on S3", "local disk", "s3torchconnector"),
        _of({"local disk": 1.3}),
    ),
    "file-dataset": Row(
        "training.file_dataset", "images", ("ours", "gcsfs, batched"), _of({"gcsfs, batched": 0.7})
    ),
    "s3-file-dataset": Row(
        "training.file_dataset",
        "images",
        ("ours on S3", "gcsfs, batched", "s3torchconnector"),
        _of({"gcsfs, batched": 0.7}),
    ),
    "tar-shards": Row(
        "training.tar_shards", "tars", ("ours", "ours on S3", "local disk"), _of({"local disk": 1.15})
    ),
    "stream-resume": Row("training.resume", "tars", ("ours",)),
    "safetensors": Row(
        "training.safetensors",
        "weights",
        ("ours", "ours on S3", "runai-model-streamer"),
        _of({"runai-model-streamer": 0.4}),
        filled_mib=1024,
    ),
    "save-stall": Row(
        "saves.stall", "", ("ours", "dcp.async_save", "dcp, kept stager"), _of({"dcp.async_save": 0.25}), 1024
    ),
    "save-durable": Row("saves.durable", "", ("ours", "plain upload"), _of({"plain upload": 1.5}), 1024),
    "save-sigterm": Row("saves.sigterm", "", ("ours",), (Target(None, 2),), 1024),
    "gather": Row(
        "awaited.gather", "small", ("ours", "read_many", "gcsfs"), _of({"read_many": 1.2, "gcsfs": 1.0})
    ),
    "zarr": Row(
        "awaited.zarr_array", "zarr", (_FSSPEC, "gcsfs", "obstore"), _of({"obstore": 1.0}), filled_mib=1024
    ),
    "zarr-128": Row(
        "awaited.zarr_array_widely",
        "zarr",
        (_FSSPEC, "gcsfs", "obstore"),
        _of({"obstore": 1.0}),
        filled_mib=1024,
    ),
    "parquet-pyarrow": Row(
        "tables.by_pyarrow", "table", _COLUMN_READERS, (Target("gcsfs", 1.7), _SAME_BYTES)
    ),
    "parquet-duckdb": Row("tables.by_duckdb", "table", _COLUMN_READERS, _of({"gcsfs": 1.7})),
    "parquet-polars": Row("tables.by_polars", "table", _COLUMN_READERS),
    "warm-shared-cache": Row(
        "warm_shared_cache",
        "big",
        ("ours, shared cache", "built-in"),
        _of({"built-in": 2.0}),
        filled_mib=1024,
    ),
}


def _against(row: str, clients: tuple[str, ...], *targets: Target) -> tuple[str, Row]:
    return row, ROWS[row]._replace(clients=clients, targets=targets)


_THREE = ("ours", "gcsfs", "obstore")

#: What a whole pass runs, by link and row.
PLAN = {
    MAIN_LINK: {name: row for name, row in ROWS.items() if name != "busy"},
    "20ms-https": dict(
        [
            _against("stream", _THREE, Target("gcsfs", 0.3)),
            ("busy", ROWS["busy"]),
            _against("epochs", _THREE),
            _against("seeks", _THREE),
            _against("small", _THREE, Target("obstore", 0.65)),
            _against("samples", _THREE),
            _against("checkpoint", _THREE, Target("obstore", 0.85)),
            _against("glob", ("ours", "gcsfs")),
            _against("start", _THREE),
        ]
    ),
    "wide": dict(
        [
            _against("stream", _THREE, Target("gcsfs", 0.13)),
            _against("small", _THREE),
            _against("checkpoint", ("ours", "obstore"), Target("obstore", 0.4)),
            _against(
                "safetensors",
                ("ours", "runai-model-streamer"),
                Target("runai-model-streamer", 0.6),
                Target(None, 850, "peak_mib"),
            ),
        ]
    ),
    "narrow": dict(
        [
            _against("seeks", _THREE),
            _against("parquet-pyarrow", _COLUMN_READERS, Target("gcsfs", 1.3), _SAME_BYTES),
            _against("parquet-duckdb", _COLUMN_READERS, Target("gcsfs", 1.3)),
        ]
    ),
    **{
        link: dict(_against(row, ("ours", "gcsfs"), Target("gcsfs", 1.0)) for row in ("stream", "small"))
        for link in ("2ms", "100ms", "unshaped")
    },
}


def on_link(link: str, row: str) -> Row:
    """A row that the plan lacks on this link runs with its usual clients and no target."""
    return PLAN.get(link, {}).get(row) or ROWS[row]._replace(targets=())
