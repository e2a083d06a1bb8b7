"""fsspec's paths as the core's URLs, and the versions that a path or an argument names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from filesystems import errors
from filesystems._core.contract import urls
from filesystems._core.contract.context import error_context
from filesystems._core.contract.ops import require
from filesystems._core.contract.types import FileStat
from filesystems._core.filesystem.basic_operations import ABSENT
from filesystems._core.filesystem.filesystem import FileSystem
from filesystems._core.runtime.widths import Work
from filesystems._library_repairs import repair_loaded_libraries
from filesystems.fsspec._arguments import VERSION_NAMES, given, only_hints
from filesystems.fsspec._transactions import PerThreadTransactions
from filesystems.plugin import HttpFile


def trim(path: str) -> str:
    """Without trailing slashes, unless it is the root."""
    return path.rstrip("/") or path[:1]


def is_list(paths: Any) -> bool:
    return isinstance(paths, list | tuple)


class Parent(str):
    """A file's directory, as `_parent` gives it. fsspec calls `makedirs` on it before each write."""

    __slots__ = ()


class Names(PerThreadTransactions, AbstractFileSystem):  # type: ignore[misc]
    protocol: ClassVar[tuple[str, ...]]
    #: The scheme of the plugin behind it.
    scheme: ClassVar[str]
    #: The filesystem that does the work. It takes full URLs.
    core: FileSystem
    #: Whether the end of a path can name a version.
    version_aware = False

    @classmethod
    def _path(cls, path: Any) -> str:
        """Without the protocol. A trailing slash stays, since it can be part of an object's name."""
        text = urls.spelled(path if isinstance(path, str) else stringify_path(path))
        protocol, separator, rest = text.partition("://")
        if separator and (protocol in cls.protocol or protocol == cls.scheme):
            return rest
        return text

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return trim(cls._path(path))

    @classmethod
    def _get_kwargs_from_urls(cls, path: str) -> dict[str, Any]:
        """fsspec asks this whenever a library hands it a URL of ours."""
        repair_loaded_libraries()
        return cls._options_in_url(path)

    @staticmethod
    def _options_in_url(path: str) -> dict[str, Any]:
        return {}

    @classmethod
    def _parent(cls, path: Any) -> str:
        return Parent(super()._parent(path))

    def _split_version(self, name: str) -> tuple[str, str | None]:
        """The name without a version, and the version as the plugin spells it."""
        return name, None

    def _names_version(self, path: Any) -> bool:
        return self._split_version(self._path(path))[1] is not None

    def _is_lasting(self, version: str) -> bool:
        """Whether the service keeps such a version when the file is replaced."""
        return False

    def _url_of(self, path: Any) -> str:
        """For the calls that act on the live file."""
        name, version = self._split_version(self._path(path))
        if version is not None:
            message = "the path names a version, which can only be read, copied or removed"
            raise errors.InvalidArgumentError(message, url=self._path(path))
        return f"{self.scheme}://{name}"

    def _take_version(self, arguments: dict[str, Any]) -> str | None:
        """Remove the arguments that name a version, and return it."""
        named = given({name: arguments.pop(name, None) for name in VERSION_NAMES})
        versions = set(map(str, named.values()))
        if len(versions) > 1:
            raise errors.InvalidArgumentError(f"{' and '.join(named)} name different versions")
        return versions.pop() if versions else None

    def _one_version(self, path: Any, arguments: dict[str, Any]) -> str | None:
        version = self._take_version(arguments)
        if version and is_list(path):
            raise errors.InvalidArgumentError("a version belongs to one file, not to a list")
        return version

    def _locate(self, path: Any, arguments: dict[str, Any], call: str = "a read") -> tuple[str, str | None]:
        """The URL and version to read. `arguments` may hold a version and hints, and are used up."""
        name, version = self._split_version(self._path(path))
        url = f"{self.scheme}://{name}"
        if arguments:
            named = self._take_version(arguments)
            if None not in (version, named) and version != named:
                raise errors.InvalidArgumentError("the path and an argument name different versions", url=url)
            version = version or named
            self._use_hints(arguments, call)
        return url, version

    def _use_hints(self, arguments: dict[str, Any], call: str) -> None:
        only_hints(arguments, call)
        if arguments.get("refresh"):
            self.invalidate_cache()

    def invalidate_cache(self, path: Any = None) -> None:
        self.core.ops.forget_stats()

    def _width(self, path: str, work: Work = Work.REQUESTS) -> int:
        return self.core.ops.width(self._locate(path, {})[0], work)

    @contextlib.contextmanager
    def _finding(self, url: str, version: str | None) -> Iterator[None]:
        """Report a version that the user asked for, and that is gone, as not found.

        The core would call it a changed file.
        """
        try:
            yield
        except errors.ObjectChangedError as error:
            if version and self._is_lasting(version):
                raise errors.NotFoundError(f"there is no version {version}", url=url) from error
            raise

    def _stat_of(self, url: str, version: str | None) -> FileStat:
        if version is None:
            return self.core.stat(url)
        ops = require(self.core.plugin.random_access_file_ops, "reading")
        handle = self.core.ops.call("new_pinned_file", url, version)
        try:
            with self._finding(url, version), error_context("stat", url):
                if isinstance(handle, HttpFile):  # Its `stat` may come from a download, which lacks fields.
                    return self.core.ops.retrying(url, handle.head)
                return require(ops.stat, "stat")(handle)
        finally:
            require(ops.cleanup, "cleanup")(handle)

    def _stat(self, path: Any, call: str = "a read", **arguments: Any) -> FileStat | None:
        try:
            return self._stat_of(*self._locate(path, arguments, call))
        except ABSENT:
            return None
