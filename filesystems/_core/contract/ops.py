"""The ops tables that a plugin fills. docs/ops.md gives the contract of each slot."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self, TypeVar

from filesystems._core.contract.options import Options
from filesystems._core.contract.types import DECLARED_WRITE_OPTIONS, Entry, FileStat, Version, WriteOptions
from filesystems._core.contract.versions import Versioning
from filesystems.errors import FilesystemError, UnimplementedError

if TYPE_CHECKING:
    from filesystems._core.contract.patterns import Glob

R = TypeVar("R")

#: Rises with any change that breaks existing plugins; they are then refused.
ABI_VERSION = 0
#: Rises when a slot is added or a contract tightens; a difference is only a warning.
API_VERSION = 0

#: What `init` returned, and what a `new_*` op returned. The core only passes them back.
State = Any
Handle = Any
#: For `read_starts`: a handle with its first bytes, the last word on it, or None for an ordinary read.
Start = tuple[Handle, bytes | FilesystemError | None]
#: For `write_files`: a path with its content, and a file's number with its stat or what is left to do.
NewFile = tuple[str, bytes, WriteOptions]
Written = tuple[int, Callable[[], object] | FileStat | None]


def _method(name: str) -> Callable[..., Any]:
    """Looked up on each call, so that one table serves a class and its subclasses."""
    return lambda target, *args: getattr(target, name)(*args)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Table:
    """Slots hold functions, so a table has no `==` or `repr` of its own. Those are slow to generate."""

    required: ClassVar[tuple[str, ...]] = ("cleanup",)

    abi_version: int = ABI_VERSION
    api_version: int = API_VERSION
    cleanup: Callable[[Any], None] | None = None

    @classmethod
    def slots(cls) -> list[str]:
        """The names of the table's slots."""
        names = (field.name for field in dataclasses.fields(cls))
        return [name for name in names if name not in ("abi_version", "api_version")]

    @classmethod
    def of(cls, implementation: type) -> Self:
        """Fill a table with the methods of a class that are named like slots. `init` is the class itself."""
        found: dict[str, Any] = {name: _method(name) for name in cls.slots() if hasattr(implementation, name)}
        if "init" in cls.slots():
            found["init"] = implementation
        return cls(**found)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RandomAccessFileOps(_Table):
    """The ops of a read handle. Many threads may call them at once.

    `read` fills the buffer and returns the count, which is short only at the end.
    """

    read: Callable[[Handle, int, memoryview], int] | None = None

    # Beyond TensorFlow's table.
    stat: Callable[[Handle], FileStat] | None = None
    read_tail: Callable[[Handle, memoryview], int] | None = None
    read_parallel: Callable[[Handle, int, memoryview, int], int] | None = None
    read_starts: Callable[[Iterable[Handle], int, int], Iterable[Start]] | None = None
    read_spans: (
        Callable[[Iterable[Handle], int, int, Callable[[Handle], tuple[int | None, int]]], Iterable[Start]]
        | None
    ) = None
    part_length: Callable[[Handle, int], int | None] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WritableFileOps(_Table):
    """The ops of a write handle. One thread calls them at a time.

    `append` must not keep a mutable buffer after it returns.
    """

    append: Callable[[Handle, memoryview], None] | None = None
    tell: Callable[[Handle], int] | None = None
    flush: Callable[[Handle], None] | None = None
    sync: Callable[[Handle], None] | None = None
    close: Callable[[Handle], None] | None = None

    # Beyond TensorFlow's table.
    abort: Callable[[Handle], None] | None = None
    published_stat: Callable[[Handle], FileStat | None] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReadOnlyMemoryRegionOps(_Table):
    """The ops of a whole file held as memory, which stays valid until `cleanup`."""

    required = ("cleanup", "data", "length")

    data: Callable[[Handle], memoryview] | None = None
    length: Callable[[Handle], int] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FilesystemOps(_Table):
    """The ops that work on names, such as opening, listing and deleting.

    Paths arrive as `translate_name` made them. Failures are raised, as any `OSError`.
    """

    required = ("init", "cleanup")

    init: Callable[[Any], State] | None = None
    new_random_access_file: Callable[[State, str], Handle] | None = None
    new_writable_file: Callable[[State, str], Handle] | None = None
    new_appendable_file: Callable[[State, str], Handle] | None = None
    new_read_only_memory_region_from_file: Callable[[State, str], Handle] | None = None
    create_dir: Callable[[State, str], None] | None = None
    recursively_create_dir: Callable[[State, str], None] | None = None
    delete_file: Callable[[State, str], None] | None = None
    delete_dir: Callable[[State, str], None] | None = None
    delete_recursively: Callable[[State, str], None] | None = None
    rename_file: Callable[[State, str, str], None] | None = None
    copy_file: Callable[[State, str, str], None] | None = None
    path_exists: Callable[[State, str], None] | None = None
    paths_exist: Callable[[State, Sequence[str]], list[FilesystemError | None]] | None = None
    stat: Callable[[State, str], FileStat] | None = None
    is_directory: Callable[[State, str], bool] | None = None
    get_file_size: Callable[[State, str], int] | None = None
    translate_name: Callable[[State, str], str] | None = None
    get_children: Callable[[State, str], Iterable[str]] | None = None
    get_matching_paths: Callable[[State, str], Iterable[str]] | None = None
    flush_caches: Callable[[State], None] | None = None
    get_filesystem_configuration: Callable[[State], Mapping[str, object]] | None = None
    set_filesystem_configuration: Callable[[State, Mapping[str, object]], None] | None = None
    get_filesystem_configuration_option: Callable[[State, str], object] | None = None
    set_filesystem_configuration_option: Callable[[State, str, object], None] | None = None
    get_filesystem_configuration_keys: Callable[[State], Iterable[str]] | None = None

    # Beyond TensorFlow's table.
    endpoint: Callable[[State, str], str] | None = None
    canonical_name: Callable[[State, str], str] | None = None
    new_pinned_file: Callable[[State, str, str | None], Handle] | None = None
    new_native_file: Callable[[State, str], BinaryIO] | None = None
    new_atomic_file: Callable[[State, str, WriteOptions], Handle] | None = None
    write_files: Callable[[State, Iterable[NewFile | None], int], Iterable[Written]] | None = None
    has_children: Callable[[State, str], bool] | None = None
    list_entries: Callable[[State, str, bool, str], Iterable[Entry]] | None = None
    match_entries: Callable[[State, str, Glob], Iterable[Entry] | None] | None = None
    list_versions: Callable[[State, str], Iterable[Version]] | None = None
    list_histories: Callable[[State, str, bool, str], Iterable[list[Version] | str]] | None = None
    stat_version: Callable[[State, str, str], FileStat | None] | None = None
    versioning: Callable[[State, str, bool], Versioning] | None = None
    clone_file: Callable[[State, str, str, WriteOptions, FileStat | None], FileStat | None] | None = None
    move_file: Callable[[State, str, str, bool], None] | None = None
    replace_file: Callable[[State, str, str, WriteOptions], None] | None = None
    copy_rights: Callable[[State, str, str], None] | None = None
    rename_dir: Callable[[State, str, str], None] | None = None
    delete_version: Callable[[State, str, str], None] | None = None
    delete_files: Callable[[State, Sequence[str]], Mapping[str, FilesystemError]] | None = None
    clean_uploads: Callable[[State, str, float, bool], Iterable[str]] | None = None
    create_bucket: Callable[[State, str, str | None], None] | None = None
    list_buckets: Callable[[State], Iterable[Entry]] | None = None
    delete_bucket: Callable[[State, str], None] | None = None
    sign_url: Callable[[State, str, int, str], str] | None = None
    call_service: Callable[[State, str, str, Mapping[str, Any]], Any] | None = None
    diagnose: Callable[[State, str], Mapping[str, str]] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plugin:
    """The schemes, ops tables and options of one storage backend.

    An entry point in the group `filesystems.plugins` names one, and `filesystems.register` takes one.
    """

    #: The URL schemes that it serves. The first is the name in settings, and the others are aliases.
    schemes: tuple[str, ...]
    #: The ops on names. The other tables hold the ops of the handles that these return.
    filesystem_ops: FilesystemOps
    random_access_file_ops: RandomAccessFileOps | None = None
    writable_file_ops: WritableFileOps | None = None
    read_only_memory_region_ops: ReadOnlyMemoryRegionOps | None = None
    #: Turns on the block cache, retries and parallel calls.
    remote: bool = False
    #: Directories are only prefixes of names, so a file can be written without creating its parents.
    implicit_directories: bool = False
    #: A subclass of `Options` that adds the plugin's own options.
    options: type[Options] = Options
    #: Which of "cache_control", "storage_class" and "if_version" its ops take in a `WriteOptions`. The core
    #: refuses the others.
    write_options: tuple[str, ...] = ()


def takes_write_option(plugin: Plugin, name: str) -> bool:
    return name in plugin.write_options and plugin.filesystem_ops.new_atomic_file is not None


def check_write_options(plugin: Plugin, options: WriteOptions, url: str) -> None:
    """Refuse an option that the plugin would drop."""
    for name in DECLARED_WRITE_OPTIONS:
        if getattr(options, name) is not None and not takes_write_option(plugin, name):
            raise UnimplementedError(f"this filesystem does not support {name}", op="write", url=url)


def edit_options(plugin: Plugin, options: WriteOptions, stat: FileStat) -> WriteOptions:
    """The options that store a file as it was, and only over the version that `stat` describes in full."""
    kept = {
        "cache_control": options.cache_control or stat.cache_control,
        "storage_class": options.storage_class or stat.storage_class,
        "if_version": stat.version,
    }
    taken: dict[str, Any] = {name: value for name, value in kept.items() if takes_write_option(plugin, name)}
    return dataclasses.replace(options.inheriting(stat), original=stat, **taken)


def require(op: R | None, name: str) -> R:
    if op is None:
        raise UnimplementedError(f"this filesystem does not support {name}")
    return op
