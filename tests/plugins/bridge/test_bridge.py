"""Schemes that only fsspec knows. tests/clients has the ones that need a server."""

import dataclasses
import uuid
import zipfile

import fsspec
import pytest
from fsspec.registry import _registry, known_implementations
from support.bridge import EXEMPT, cases
from support.command import modfs, modfs_process

import filesystems
from filesystems import errors
from filesystems.fsspec import RamFileSystem
from filesystems.testing.conformance import Conformance

pytestmark = pytest.mark.usefixtures("private_registry")


@pytest.fixture
def root():
    url = f"memory://{uuid.uuid4().hex}"
    filesystems.mkdir(url)
    yield url
    if (driver := fsspec.filesystem("memory")).exists(url):
        driver.rm(url, recursive=True)


class TestMemory(Conformance):
    abilities = frozenset({"list", "write", "delete", "mkdir", "exclusive"})
    exempt = {  # noqa: RUF012
        **EXEMPT,
        **dict.fromkeys(cases(3, 23, 55), "a file needs no parent"),
        "test_dot_segments": "names are literal",
    }


def test_it_shares_files_with_fsspec_and_gets_the_cache(root, tmp_path):
    driver = fsspec.filesystem("memory")
    for data in (b"first", b"again"):
        driver.pipe_file(f"{root}/a[1]", data)
        assert filesystems.read_bytes(f"{root}/a[1]") == data
    before = filesystems.stats()
    assert filesystems.read_bytes(f"{root}/a[1]") == b"again"
    assert (filesystems.stats() - before).cache_hits == 1
    modfs("cp", "-r", root, tmp_path / "copy")
    modfs("cp", "-r", tmp_path / "copy", f"{root}/back")
    assert driver.cat_file(f"{root}/back/a[1]") == b"again"


def test_storage_options_choose_the_server(tmp_path):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("d/f", name * 100)
        files = filesystems.FileSystem("zip", storage_options={"fo": str(tmp_path / name)}, immutable=True)
        assert files.read_bytes("zip://d/f") == name.encode() * 100
        assert files.listdir("zip://d") == ["f"]


def test_the_config_file_takes_a_bridged_scheme(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("f", "data")
    config = tmp_path / "config.toml"
    config.write_text(f"[zip]\nstorage_options = {{ fo = '{tmp_path / 'a.zip'}' }}\n")
    assert modfs_process("cat", "zip://f", env={"MODFS_CONFIG": str(config)}).data == b"data"


def test_mode_x_is_refused_where_it_cannot_be_enforced(tmp_path):
    url = f"local://{tmp_path}/f"
    with pytest.raises(errors.UnimplementedError, match="mode x"):
        filesystems.open(url, "x")
    filesystems.write_bytes(url, b"data")
    with pytest.raises(errors.UnimplementedError, match="overwrite=False"):
        filesystems.rename(url, url + "2", overwrite=False)
    assert [path.name for path in tmp_path.iterdir()] == ["f"]


def test_a_missing_driver_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(known_implementations, "absent", {"class": "absent_fs.Driver", "err": "no driver"})
    assert modfs("ls", "absent://host/", status=1).err.endswith("pip install absent-fs\n")


def test_an_unknown_scheme_is_still_refused():
    with pytest.raises(errors.UnimplementedError, match="no plugin serves unheard-of://"):
        filesystems.stat("unheard-of://host/f")


@pytest.mark.parametrize("url", ["ours://f", "modfs+ours://f", "modfs+modfs+ram://f"])
def test_our_own_fsspec_classes_are_no_driver(monkeypatch, url):
    monkeypatch.setitem(_registry, "ours", type("Ours", (RamFileSystem,), {"protocol": "ours"}))
    with pytest.raises(errors.UnimplementedError, match="hand it back"):
        filesystems.get_filesystem(url)


def test_fsspec_reaches_a_bridged_scheme_through_us(root):
    filesystems.write_bytes(f"{root}/f", b"data")
    driver = filesystems.fsspec.class_for("memory")()
    assert driver.cat_file(f"modfs+{root}/f") == b"data"


def test_a_chained_url_is_refused():
    with pytest.raises(errors.InvalidArgumentError, match="chained"):
        filesystems.stat("zip://f::memory://a.zip")


def test_a_registered_plugin_wins(root):
    plugin = filesystems.get_filesystem("ram://").plugin
    filesystems.register(dataclasses.replace(plugin, schemes=("memory",)))
    assert not filesystems.exists(root)


def test_an_attribute_that_would_be_dropped_is_refused_but_a_copy_is_not(root, gcs):
    for name, value in {"kms_key": "key", "metadata": {"a": "b"}, "content_encoding": "gzip"}.items():
        with pytest.raises(errors.UnimplementedError, match=name):
            filesystems.write_bytes(f"{root}/f", b"", **{name: value})
    assert not filesystems.exists(f"{root}/f")
    filesystems.write_bytes("gs://bucket/f", b"data", metadata={"a": "b"})
    filesystems.copy("gs://bucket/f", f"{root}/f")
    assert filesystems.read_bytes(f"{root}/f") == b"data"


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_move_into_an_archive_is_refused_and_loses_nothing(tmp_path, mode):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("old", "kept")
    (source := tmp_path / "f").write_text("data")
    (config := tmp_path / "config.toml").write_text(
        f"[zip]\nstorage_options = {{ fo = '{path}', mode = '{mode}' }}\n"
    )
    result = modfs_process("mv", str(source), "zip://f", status=1, env={"MODFS_CONFIG": str(config)})
    assert "an archive can only be read" in result.err
    with zipfile.ZipFile(path) as archive:
        assert (source.read_text(), archive.read("old")) == ("data", b"kept")
