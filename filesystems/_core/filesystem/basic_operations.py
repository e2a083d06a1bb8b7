"""The ops that take one call or one listing. Copies, globs and whole trees are built from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from filesystems import errors
from filesystems._core.backend import Backend
from filesystems._core.cache import stat_cache
from filesystems._core.contract import urls
from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import require
from filesystems._core.contract.types import DIRECTORY, Entry, FileStat
from filesystems._core.contract.versions import choose, chosen_version
from filesystems._core.contract.walks import descend
from filesystems._core.runtime import widths
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work

#: The answers that mean "nothing is there". An outage or a denial is not one of them.
ABSENT = (errors.NotFoundError, errors.NotDirectoryError)

_TENSORFLOW_OPS_WITH_DEFAULTS = {
    "new_read_only_memory_region_from_file": ("new_random_access_file",),
    "recursively_create_dir": ("create_dir", "stat"),
    "delete_recursively": ("delete_file", "delete_dir", "get_children", "stat"),
    "rename_file": ("new_random_access_file", "new_writable_file", "delete_file"),
    "copy_file": ("new_random_access_file", "new_writable_file"),
    "path_exists": ("stat",),
    "paths_exist": ("stat",),
    "is_directory": ("stat",),
    "get_file_size": ("stat",),
    "get_matching_paths": ("get_children", "stat"),
}
_EXTRA_OPS_WITH_DEFAULTS = {
    "new_atomic_file": ("new_writable_file",),
    "write_files": ("new_writable_file",),
    "list_entries": ("get_children", "stat"),
    "match_entries": ("get_children", "stat"),
    "clone_file": _TENSORFLOW_OPS_WITH_DEFAULTS["copy_file"],
    "move_file": _TENSORFLOW_OPS_WITH_DEFAULTS["rename_file"],
    "rename_dir": ("create_dir", "delete_dir", "get_children", *_TENSORFLOW_OPS_WITH_DEFAULTS["rename_file"]),
    "delete_version": ("delete_file", "stat"),
    "delete_files": ("delete_file",),
}
#: What each default needs. An op that is not listed, and is no configuration op, has none.
_DEFAULT_NEEDS = {
    **_TENSORFLOW_OPS_WITH_DEFAULTS,
    **_EXTRA_OPS_WITH_DEFAULTS,
    "translate_name": (),
    "flush_caches": (),
    "endpoint": (),
}
#: Slots that serve as one of TensorFlow's when it is empty.
_STAND_INS = {
    "get_children": "list_entries",
    "new_random_access_file": "new_pinned_file",
    "new_writable_file": "new_atomic_file",
    "rename_file": "move_file",
}


class BasicOperations(Backend):
    def support(self, op: str) -> str:
        """Whether a slot of the filesystem table is "native", "default" or "absent"."""
        if getattr(self.table, op):
            return "native"
        if "configuration" in op or (op in _STAND_INS and getattr(self.table, _STAND_INS[op])):
            return "default"
        needs = _DEFAULT_NEEDS.get(op)
        return (
            "absent" if needs is None or any(self.support(need) == "absent" for need in needs) else "default"
        )

    # Looking

    def stat(self, url: str) -> FileStat:
        if not self.plugin.remote:
            return self.fresh_stat(url)
        return stat_cache.get_or_fetch(self.cache_name(url), self.options(url), lambda: self.fresh_stat(url))

    def fresh_stat(self, url: str) -> FileStat:
        """`stat`, past the stat cache."""
        stat: FileStat = self.call("stat", url)
        # An empty object that has children is their folder.
        return DIRECTORY if is_empty_file(stat) and self._has_children(url) else stat

    def stat_again(self, url: str, known: FileStat) -> FileStat:
        """`fresh_stat`, but of the same version if `known` has chosen one."""
        if not (version_id := chosen_version(known)):
            return self.fresh_stat(url)
        if not (stat := self.call("stat_version", url, version_id)):
            raise errors.changed_error()
        return choose(stat, version_id)

    def _has_children(self, url: str) -> bool:
        with suppress(errors.PermissionDeniedError):  # The right to read does not bring the right to list.
            return bool(self.table.has_children and self.call("has_children", url))
        return False

    def path_exists(self, url: str) -> None:
        """Returns if there is a file or directory, and raises if not."""
        if self.table.path_exists:
            self.call("path_exists", url)
        else:
            self.stat(url)

    def paths_exist(self, paths: Sequence[str]) -> list[errors.FilesystemError | None]:
        """For each path, None or the error of `path_exists`."""
        if self.table.paths_exist:
            return self.table.paths_exist(self.state, [self.translate_name(url) for url in paths])
        return self._each(self.path_exists, paths)

    def is_directory(self, url: str) -> None:
        """Returns for a directory. A file raises `FailedPreconditionError`."""
        if not (self.call("is_directory", url) if self.table.is_directory else self.stat(url).is_directory):
            raise errors.NotDirectoryError("not a directory", op="is_directory", url=url)

    def get_file_size(self, url: str) -> int:
        if self.table.get_file_size:
            return int(self.call("get_file_size", url))
        stat = self.stat(url)
        if stat.is_directory:
            raise errors.IsDirectoryError("is a directory", op="get_file_size", url=url)
        return stat.length

    def get_children(self, url: str) -> list[str]:
        return [name for name in self.all_children(url) if not urls.is_temporary(name)]

    def all_children(self, url: str) -> list[str]:
        """`get_children`, with the temporary files of unfinished writes."""
        if self.table.list_entries and not self.table.get_children:
            return list(dict.fromkeys(entry.name for entry in self.list_entries(url, temporaries=True)))
        with error_context("get_children", url):
            op = require(self.table.get_children, "get_children")
            return self.retrying(url, lambda: list(op(self.state, self.translate_name(url))))

    def list_entries(
        self, url: str, recursive: bool = False, prefix: str = "", *, temporaries: bool = False
    ) -> Iterator[Entry]:
        """The entries whose relative names start with `prefix`, lazily, each directory before its content."""
        if self.table.list_entries:
            changes = stat_cache.changes()
            entries = self.iterate("list_entries", url, self.call("list_entries", url, recursive, prefix))
            entries = self.remembering(url, entries, changes)
        else:
            entries = self._entries_by_stat(url, recursive, prefix)
        return entries if temporaries else (entry for entry in entries if not urls.is_temporary(entry.name))

    def _entries_by_stat(self, url: str, recursive: bool, prefix: str) -> Iterator[Entry]:
        def children(above: str) -> Iterator[Entry]:
            found = self.all_children(urls.join(url, above[:-1]) if above else url)
            names = sorted(above + name for name in found if (above + name).startswith(prefix))
            stats = parallel_map(
                lambda name: stat_or_none(self, urls.join(url, name)), names, self.width(url, Work.FILES)
            )
            yield from (Entry(name, stat) for name, stat in zip(names, stats, strict=True) if stat)

        return descend(children) if recursive else children("")

    def remembering(self, folder: str, entries: Iterator[Entry], changes: int) -> Iterator[Entry]:
        """Let a listing seed the stat cache, where that is on."""

        def remember(entry: Entry) -> Entry:
            url = urls.join(folder, entry.name)
            stat_cache.put_listed(self.cache_name(url), self.options(url), entry.stat, changes)
            return entry

        if self.plugin.remote and stat_cache.enabled(self.options(urls.join(folder, ""))):
            return (entry if entry.stat.is_directory else remember(entry) for entry in entries)
        return entries

    # Changing

    def create_dir(self, url: str) -> None:
        self.call("create_dir", url, landed=errors.AlreadyExistsError)

    def delete_file(self, url: str) -> None:
        with self.changing(url):
            self.call("delete_file", url, landed=errors.NotFoundError)

    def delete_version(self, url: str, known: FileStat) -> None:
        """Delete a file if it is still what `known` describes, and otherwise raise `ObjectChangedError`."""
        if self.table.delete_version and known.version:
            with self.changing(url):
                self.call("delete_version", url, known.version)
            return
        with suppress(errors.NotFoundError):
            if not same_version(known, self.fresh_stat(url)):
                message = "another writer has replaced the file, so it was not deleted"
                raise errors.ObjectChangedError(message, op="delete_version", url=url)
            self.delete_file(url)

    def delete_folder_object(self, url: str) -> None:
        """Once a directory has gone, an empty object that stood for it would turn into a file."""
        name = url.removesuffix("/")
        with suppress(errors.NotFoundError, errors.PermissionDeniedError, errors.ObjectChangedError):
            if self.table.has_children and is_empty_file(stat := self.call("stat", name)):
                self.delete_version(name, stat)

    def delete_files(self, paths: Sequence[str]) -> dict[str, errors.FilesystemError]:
        """Delete many files, and return the failures by URL. A missing file is no failure."""
        if not self.table.delete_files:
            outcomes = zip(paths, self._each(self.delete_file, paths), strict=True)
            return {url: e for url, e in outcomes if e and not isinstance(e, errors.NotFoundError)}
        by_path = {self.translate_name(url): url for url in paths}
        with self.changing(*paths):
            failures = {
                by_path[path]: e for path, e in self.table.delete_files(self.state, list(by_path)).items()
            }
        for url, error in failures.items():
            error.op, error.url = "delete_file", url
        return failures

    def delete_dir(self, url: str) -> None:
        self.call("delete_dir", url, landed=errors.NotFoundError)

    @contextmanager
    def changing(self, *paths: str) -> Iterator[None]:
        """Forget the cached stats of files that the block may change, even if it fails."""
        try:
            yield
        finally:
            for url in paths if self.plugin.remote else ():
                if stat_cache.in_use(options := self.options(url)):
                    stat_cache.forget(self.cache_name(url), options)

    def _each(self, op: Any, paths: Sequence[str]) -> list[errors.FilesystemError | None]:
        def outcome(url: str) -> errors.FilesystemError | None:
            try:
                op(url)
            except errors.FilesystemError as error:
                return error
            return None

        return parallel_map(outcome, paths, self.width(paths[0], Work.FILES) if paths else 1)

    def width(self, url: str, work: Work = Work.REQUESTS) -> int:
        """How many calls are worth making at once."""
        return widths.width(self.options(url), work) if self.plugin.remote else 1


def stat_or_none(ops: BasicOperations, url: str) -> FileStat | None:
    try:
        return ops.stat(url)
    except ABSENT:
        return None


def same_version(before: FileStat, after: FileStat) -> bool:
    """Whether two stats of one name show the same content."""
    if before.version is not None and after.version is not None:
        return before.version == after.version
    return (before.length, before.mtime_nsec) == (after.length, after.mtime_nsec)


def is_empty_file(stat: FileStat) -> bool:
    return not (stat.length or stat.is_directory)
