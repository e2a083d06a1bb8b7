"""The filesystem ops of an object store, built on the few calls that its plugin supplies."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from filesystems import errors
from filesystems._core.contract.content_types import changes_type
from filesystems._core.contract.ops import (
    FilesystemOps,
    NewFile,
    Plugin,
    RandomAccessFileOps,
    WritableFileOps,
    Written,
)
from filesystems._core.contract.patterns import Glob
from filesystems._core.contract.settings import AnyOptions
from filesystems._core.contract.types import DIRECTORY, Entry, FileStat, Version, WriteOptions
from filesystems._core.contract.urls import check_tree_move
from filesystems._core.contract.versions import chosen_version
from filesystems._core.http.http_file import HttpFile, read_spans, read_starts
from filesystems._core.object_store import directories, histories, key_ranges, server_copies
from filesystems._core.object_store.appender import Appender
from filesystems._core.object_store.bulk_deletes import Keys, delete_keys, raise_leftovers
from filesystems._core.object_store.bulk_puts import put_many
from filesystems._core.object_store.folder_objects import without_folder_objects
from filesystems._core.object_store.model import ListQuery, Write
from filesystems._core.object_store.service import ObjectService, as_prefix, split_path
from filesystems._core.object_store.writer import ObjectWriter
from filesystems._core.runtime import widths
from filesystems._core.runtime.retry import restarting
from filesystems._core.runtime.task_windows import parallel

_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ObjectStore(ObjectService[AnyOptions]):
    """Subclass this and supply the abstract calls; `Subclass.plugin(...)` fills all the ops tables.

    A directory is a prefix that some key has, or an empty marker object `name/`. Where `name` is both a
    file and a directory, it means the file, and `name/` the directory.
    """

    @classmethod
    def plugin(cls, schemes: tuple[str, ...], options: type[AnyOptions]) -> Plugin:
        """The `Plugin` that serves `schemes` with this class, with all its ops tables filled."""
        table = FilesystemOps.of(cls)
        # The batch would go around a subclass's own way of writing.
        batches = all(
            getattr(cls, op) is getattr(ObjectStore, op) for op in ("put_object", "new_atomic_file")
        )
        conditional = ("if_version",) if cls.new_atomic_file is ObjectStore.new_atomic_file else ()
        return Plugin(
            schemes=schemes,
            filesystem_ops=table if batches else dataclasses.replace(table, write_files=None),
            random_access_file_ops=dataclasses.replace(
                RandomAccessFileOps.of(HttpFile), read_starts=read_starts, read_spans=read_spans
            ),
            writable_file_ops=dataclasses.replace(
                WritableFileOps.of(ObjectWriter), published_stat=lambda file: getattr(file, "published", None)
            ),
            remote=True,
            implicit_directories=True,
            options=options,
            write_options=(*conditional, *cls.stored_options),
        )

    def cleanup(self) -> None:
        """Connections belong to the process, so nothing is held."""

    def check_bucket(self, bucket: str) -> None:
        """Refuse what cannot stand between a URL's scheme and its key."""
        if not _BUCKET.fullmatch(bucket):
            raise errors.InvalidArgumentError(f"expected a bucket's name, as in {self.url('bucket/name')}")

    def translate_name(self, url: str) -> str:
        path = url.partition("://")[2]
        self.check_bucket(path.partition("/")[0])
        if not path.isascii() and _SURROGATE.search(path):
            raise errors.InvalidArgumentError("an object's name must be valid UTF-8")
        return path

    # Files

    def new_pinned_file(self, path: str, version: str | None) -> HttpFile:
        if not split_path(path)[1]:
            raise errors.IsDirectoryError("is a bucket")
        return self.open_object(path, version)

    def new_atomic_file(self, path: str, options: WriteOptions) -> ObjectWriter:
        if options.original:
            options = dataclasses.replace(options, original=self.describe_fully(path, options.original))
        return ObjectWriter(self, self._new_file(path), options)

    def new_appendable_file(self, path: str) -> Appender:
        return Appender(self, self._new_file(path))

    def write_files(self, files: Iterable[NewFile | None], width: int) -> Iterator[Written]:
        return put_many(self, self._new_file, files, width)

    def _new_file(self, path: str) -> str:
        if _names_directory(path):
            raise errors.IsDirectoryError("a file needs a name that does not end in a slash")
        self.check_key(path)
        return path

    def _file(self, path: str) -> FileStat:
        """The stat of an object that has to be a file."""
        stat = self.head(path) if split_path(path)[1] else None
        if stat and (stat.length or not path.endswith("/")):
            return stat
        with contextlib.suppress(errors.PermissionDeniedError):
            if stat or self._directory_exists(path):
                raise errors.IsDirectoryError("is a directory")
        raise _not_found()

    def _source(self, path: str) -> FileStat:
        """The stat of a file to copy or move. An empty object that has children is their folder."""
        stat = self._file(path)
        with contextlib.suppress(errors.PermissionDeniedError):
            if not stat.length and self.has_children(path):
                raise errors.IsDirectoryError("is a directory")
        return stat

    # Looking

    def stat(self, path: str) -> FileStat:
        denied, may_be_folder = None, True
        if not _names_directory(path):
            try:
                if stat := self.head(path):
                    return stat
                may_be_folder = not self.head_finds_folders
            except errors.IsDirectoryError:
                return DIRECTORY
            except errors.PermissionDeniedError as error:
                denied = error  # Rights on `name/` do not cover the object `name`.
        if self.has_children(path) or (may_be_folder and self._is_empty_directory(path)):
            return DIRECTORY
        raise denied or _not_found()

    def is_directory(self, path: str) -> bool:
        if self._directory_exists(path):
            return True
        if _names_directory(path) or self.head(path) is None:
            raise _not_found()
        return False

    def has_children(self, path: str) -> bool:
        return bool(self._first_names(path, 1))

    def _first_names(self, path: str, count: int) -> list[str]:
        """Up to `count` keys or prefixes in a directory, its own marker included."""
        bucket, key = split_path(path)
        names: list[str] = []
        for page in self.pages(bucket, ListQuery(as_prefix(key), delimited=True, limit=count)):
            names += [name for name, _ in page.objects] + page.prefixes
            if len(names) >= count:
                break
        return names

    def _directory_exists(self, path: str) -> bool:
        return self.has_children(path) or self._is_empty_directory(path)

    def _is_empty_directory(self, path: str) -> bool:
        """Whether a directory exists although its listing was empty.

        That listing proved that the bucket exists.
        """
        return not split_path(path)[1] or self.folder_exists(as_prefix(path))

    def _require_empty_directory(self, path: str) -> None:
        if not self._is_empty_directory(path):
            if not _names_directory(path) and self.head(path):
                raise errors.NotDirectoryError("not a directory")
            raise _not_found()

    def list_entries(self, path: str, recursive: bool, prefix: str) -> Iterator[Entry]:
        bucket, key = split_path(path)
        directory = as_prefix(key)
        view = directories.Descendants(directory) if recursive else directories.Children(directory)
        found = False
        query = ListQuery(directory + prefix, delimited=not recursive)
        pages = without_folder_objects(key_ranges.pages(self, bucket, query))
        if recursive:
            pages = directories.with_unlisted_folders(self, bucket, directory, query.prefix, pages)
        for page in pages:
            found = found or not page.is_empty
            yield from view.entries(page)
        if not found and not prefix:
            self._require_empty_directory(path)

    def match_entries(self, path: str, glob: Glob) -> Iterator[Entry] | None:
        if not self.narrows_globs or (len(glob.segments) == 1 and not glob.recursive):
            return None
        bucket, key = split_path(path)
        return directories.match(self, bucket, as_prefix(key), glob)

    def list_versions(self, path: str) -> list[Version]:
        return list(histories.versions(self, *split_path(path)))

    def list_histories(self, path: str, recursive: bool, prefix: str) -> Iterator[list[Version] | str]:
        bucket, key = split_path(path)
        query, skip = ListQuery(as_prefix(key) + prefix, not recursive, versions=True), len(as_prefix(key))
        for found in histories.histories(self, bucket, query):
            yield found[skip:] if isinstance(found, str) else [v._replace(name=v.name[skip:]) for v in found]

    # Directories

    def create_dir(self, path: str) -> None:
        if not self._create_marker(path):
            raise errors.AlreadyExistsError("already exists")

    def recursively_create_dir(self, path: str) -> None:
        if not self._create_marker(path) and not self.is_directory(path):
            raise errors.NotDirectoryError("a file is in the way")

    def _create_marker(self, path: str) -> bool:
        """False if the name is taken. A caller who may only create objects gets a marker unchecked."""
        bucket, key = split_path(path)
        try:
            if self._directory_exists(path) or (not _names_directory(path) and self.head(path)):
                return False
        except errors.IsDirectoryError:
            return False
        except errors.PermissionDeniedError:
            pass
        if not key:
            return False
        marker = f"{bucket}/{as_prefix(key)}"
        self.check_key(marker)
        try:
            self.put(marker, memoryview(b""), Write.creating(WriteOptions(exclusive=True)))
        except errors.AlreadyExistsError:
            return False
        except errors.UnimplementedError:  # Without the condition, a race can only replace another marker.
            self.put(marker, memoryview(b""), Write.creating(WriteOptions()))
        except errors.AbortedError as error:
            if error.status != 412:  # Otherwise there is a marker, and it does not matter whose.
                raise
        return True

    def delete_dir(self, path: str) -> None:
        self._delete_empty_directory(path)

    def _delete_empty_directory(self, path: str) -> None:
        key = split_path(path)[1]
        if not key:
            raise errors.FailedPreconditionError("a bucket is never deleted")
        names = self._first_names(path, 2)
        marker = self.head(as_prefix(path)) if names == [as_prefix(key)] else None
        if set(names) - {as_prefix(key)} or (marker and marker.length):
            raise errors.FailedPreconditionError("the directory is not empty")
        if marker:
            server_copies.delete_version(self, as_prefix(path), marker.version)
        elif not names:
            self._require_empty_directory(path)
        self.delete_folders(as_prefix(path))

    def _objects_below(self, path: str) -> Iterator[tuple[str, FileStat]]:
        bucket, key = split_path(path)
        for page in key_ranges.pages(self, bucket, ListQuery(as_prefix(key))):
            yield from page.objects

    # Deleting, copying and moving

    def delete_file(self, path: str) -> None:
        try:
            version = self._file(path).version
        except errors.PermissionDeniedError:  # Deleting does not need the right to read.
            self.retrying(path, lambda: self.delete_object(path, None))
        else:
            server_copies.delete_version(self, path, version)

    def delete_version(self, path: str, version: str) -> None:
        if not split_path(path)[1]:
            raise errors.IsDirectoryError("is a bucket")
        if not server_copies.delete_unchanged(self, path, version):
            raise errors.ObjectChangedError("another writer has replaced the file, so it was not deleted")

    def delete_files(self, paths: Sequence[str]) -> dict[str, errors.FilesystemError]:
        by_bucket: dict[str, list[tuple[str, str | None]]] = {}
        failures: dict[str, errors.FilesystemError] = {}
        for path in paths:
            bucket, key = split_path(path)
            if key:
                by_bucket.setdefault(bucket, []).append((key, None))
            else:
                failures[path] = errors.IsDirectoryError("is a bucket")
        for bucket, keys in by_bucket.items():
            failures.update(delete_keys(self, bucket, keys))
        return failures

    def delete_recursively(self, path: str) -> None:
        bucket, found = split_path(path)[0], False
        markers: Keys = []

        def keys() -> Iterator[tuple[str, str | None]]:
            nonlocal found
            for key, stat in self._objects_below(path):
                found = True
                if key.endswith("/"):
                    markers.append((key, stat.version))
                else:
                    yield key, stat.version

        raise_leftovers(self, delete_keys(self, bucket, keys()) | self._delete_markers(bucket, markers))
        if found or self._is_empty_directory(path):
            self.delete_folders(as_prefix(path))
        else:
            self.delete_file(path)

    def _delete_markers(self, bucket: str, markers: Keys) -> dict[str, errors.FilesystemError]:
        """Delete the markers after the files, deepest first.

        Some stores keep the marker of a directory that is not empty.
        """
        return delete_keys(self, bucket, reversed(markers)) if markers else {}

    def clone_file(self, src: str, dst: str, options: WriteOptions, known: FileStat | None) -> FileStat:
        self._new_file(dst)
        if known and chosen_version(known):
            return server_copies.copy_version(self, src, known, dst, options)
        stats = [known] if known and known.version else []
        if changes_type(src, dst):
            stats.clear()  # A listing may leave out the type that the source has.

        def attempt() -> FileStat:
            source = stats.pop() if stats else self._source(src)
            return server_copies.copy(self, src, source, dst, options.for_copy(source, src, dst))

        return restarting(self.url(src), attempt)

    def move_file(self, src: str, dst: str, exclusive: bool) -> None:
        def attempt() -> None:
            server_copies.move(self, src, self._source(src), self._new_file(dst), exclusive)

        restarting(self.url(src), attempt)

    def rename_dir(self, src: str, dst: str) -> None:
        if self.endpoint(src) == self.endpoint(dst):
            check_tree_move(self.canonical_name(src), self.canonical_name(dst))
        if not self.is_directory(src):
            raise errors.NotDirectoryError("not a directory")
        bucket, key = split_path(src)
        source, target = as_prefix(src), as_prefix(dst)
        with contextlib.suppress(errors.NotFoundError):
            if split_path(dst)[1]:
                self._delete_empty_directory(dst)
        if self.rename_folder(source, target):
            return

        def move(item: tuple[str, FileStat]) -> None:
            name = item[0][len(as_prefix(key)) :]
            if not _is_marker(*item):
                server_copies.move(self, source + name, item[1], target + name, exclusive=True)
            elif split_path(target + name)[1]:  # A bucket has no marker. Some stores cannot copy one.
                self.put(target + name, memoryview(b""), Write.creating(WriteOptions()))

        def objects() -> Iterator[tuple[str, FileStat]]:
            for page in self.pages(bucket, ListQuery(as_prefix(key))):
                for folder in page.folders:
                    self._create_marker(target + folder[len(as_prefix(key)) :])
                markers.extend((name, stat.version) for name, stat in page.objects if _is_marker(name, stat))
                yield from page.objects

        markers: Keys = []
        if self.head_finds_folders and not self.has_children(src):
            self._create_marker(target)
        deque(
            parallel(move, objects(), widths.width(self.settings.at(bucket), widths.Work.SMALL_REQUESTS)),
            maxlen=0,
        )
        for folder in self.unlisted_folders(source):
            self._create_marker(target + folder[len(as_prefix(key)) :])
        raise_leftovers(self, self._delete_markers(bucket, markers))
        self.delete_folders(source)


def _names_directory(path: str) -> bool:
    return path.endswith("/") or "/" not in path


def _is_marker(key: str, stat: FileStat) -> bool:
    return key.endswith("/") and not stat.length


def _not_found() -> errors.NotFoundError:
    return errors.NotFoundError("no such file or directory")
