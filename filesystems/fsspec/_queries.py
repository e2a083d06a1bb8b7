"""Paths, and the calls that only look. fsspec's defaults for them would report an outage as absence."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import os
import sys
from collections.abc import Iterator
from glob import has_magic
from typing import Any

from filesystems import errors
from filesystems._core.contract import urls, walks
from filesystems._core.contract.encodings import is_decoded
from filesystems._core.contract.types import DIRECTORY, Entry, FileStat
from filesystems._core.filesystem.basic_operations import ABSENT
from filesystems._core.filesystem.globs import literal_match
from filesystems._core.read.openers import content_length
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work
from filesystems._library_repairs import repair_loaded_libraries
from filesystems.fsspec._duckdb import just_opened
from filesystems.fsspec._names import Names, trim
from filesystems.fsspec._pyarrow import serve_pyarrow
from filesystems.fsspec._timeouts import timed
from filesystems.transfer._places import on_disk

Info = dict[str, Any]
Found = dict[str, FileStat]
Level = tuple[str, Any, Any]


def check_depth(maxdepth: int | None) -> None:
    if isinstance(maxdepth, bool):  # The second argument of gcsfs's `find` is `withdirs`.
        raise errors.InvalidArgumentError("maxdepth must be a number; give withdirs and detail by keyword")
    if maxdepth is not None and maxdepth < 1:
        raise errors.InvalidArgumentError("maxdepth must be at least 1")


def _time(stat: FileStat) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(stat.mtime_nsec / 1e9, datetime.UTC)


class _NameWithInfo(str):
    """A name that also answers `name["type"]`."""

    info: Info

    def __getitem__(self, key: Any) -> Any:
        return self.info[key] if isinstance(key, str) else super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Browsing(Names):
    def _is_bucket(self, name: str) -> bool:
        return False

    def _describe(self, name: str, stat: FileStat) -> Info:
        if stat.is_directory:
            return {"name": name, "size": 0, "type": "directory"}
        info = {**stat.extra, "name": name, "size": stat.length, "type": "file", "mtime": _time(stat)}
        if stat.version is not None:
            info["etag"] = stat.version
        if stat.metadata:
            info["metadata"] = dict(stat.metadata)
        return info

    def _present(self, found: Found, detail: bool) -> list[str] | dict[str, Info]:
        names = sorted(found)
        return {name: self._describe(name, found[name]) for name in names} if detail else names

    @timed
    def info(self, path: Any, **kwargs: Any) -> Info:
        serve_pyarrow()
        url, version = self._locate(path, kwargs, "info")
        info = self._info_of(url, stat := self._stat_of(url, version))
        if is_decoded(url, stat, self.core.ops.options(url)):
            # Clients read up to the size. Where it cannot be found, their read fails in the same way.
            with contextlib.suppress(errors.DataLossError, errors.UnimplementedError):
                info["size"] = self._content_length(url, version, stat)
        return info

    def _stored_info(self, path: Any, **kwargs: Any) -> Info:
        """`info` with the stored size, so that it never reads the file."""
        url, version = self._locate(path, kwargs, "info")
        return self._info_of(url, self._stat_of(url, version))

    def _info_of(self, url: str, stat: FileStat) -> Info:
        name = url.partition("://")[2]
        return self._describe(trim(name) if stat.is_directory else name, stat)

    def _content_length(self, url: str, version: str | None, stat: FileStat) -> int:
        if version is None:
            return content_length(self.core.ops, url, stat)
        with self.core.open(url, "rb", version=version) as file:
            return file.seek(0, os.SEEK_END)

    @timed
    def exists(self, path: Any, **kwargs: Any) -> bool:
        repair_loaded_libraries()  # Keras asks this just before it saves.
        if kwargs or not self._is_plain(path):
            return self._stat(path, "exists", **kwargs) is not None
        return self.core.exists(self._url_of(path))

    def lexists(self, path: Any, **kwargs: Any) -> bool:
        return self.exists(path, **kwargs)

    def isdir(self, path: Any) -> bool:
        if self._is_plain(path):
            return self.core.isdir(self._url_of(path))
        return bool((stat := self._stat(path)) and stat.is_directory)

    def isfile(self, path: Any) -> bool:
        serve_pyarrow()
        return bool((stat := self._stat(path)) and not stat.is_directory)

    def _is_plain(self, path: Any) -> bool:
        """Neither a version nor the root, which only `_stat_of` knows about."""
        return bool(self._path(path)) and not self._names_version(path)

    @timed
    def modified(self, path: Any, **kwargs: Any) -> datetime.datetime:
        url, version = self._locate(path, kwargs, "modified")
        if version is None and (file := just_opened(self, path, "modified")) is not None:
            return _time(file.stat)
        if (stat := self._stat_of(url, version)).is_directory and not stat.mtime_nsec:
            raise errors.IsDirectoryError("this directory has no time", op="modified", url=url)
        return _time(stat)

    def size(self, path: Any) -> int:
        file = just_opened(self, path, "size")
        return int(super().size(path) if file is None else file.size)

    def sizes(self, paths: list[Any], batch_size: int | None = None) -> list[int]:
        return parallel_map(self.size, paths, self._width(paths[0], Work.FILES)) if paths else []

    def _entries(self, path: str, recursive: bool = False, prefix: str = "") -> list[tuple[str, FileStat]]:
        above = urls.join(path, "")
        entries = self.core.ops.list_entries(self._url_of(path), recursive, prefix)
        return [(above + name, stat) for name, stat in entries]

    @timed
    def ls(self, path: Any, detail: bool | None = None, **kwargs: Any) -> list[Any]:
        """Names by default, as in gcsfs and s3fs."""
        if detail is not None or "duckdb" not in sys.modules:
            return self._list(path, bool(detail), **kwargs)
        # DuckDB expects details by default, as fsspec's base class declares. These names serve both.
        names = []
        for info in self._list(path, True, **kwargs):
            names.append(name := _NameWithInfo(info["name"]))
            name.info = info
        return names

    def _list(self, path: Any, detail: bool, **kwargs: Any) -> list[Any]:
        name, prefix = self._path(path), kwargs.pop("prefix", None) or ""
        self._use_hints(kwargs, "ls")
        if self._names_version(name):
            info = self._stored_info(name)
            return [info if detail else name]
        try:
            entries = sorted(self._entries(name, prefix=prefix), key=lambda entry: entry[0])
        except errors.NotDirectoryError:
            entries = [(name, self.core.stat(self._url_of(name)))]
        return [self._describe(*entry) if detail else entry[0] for entry in entries]

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = "omit",
        **kwargs: Any,
    ) -> Iterator[Level]:
        """`on_error="omit"` omits only what is not there."""
        check_depth(maxdepth)
        detail = kwargs.pop("detail", False)

        def look(place: tuple[str, int]) -> tuple[Level, Iterator[tuple[str, int]]] | None:
            top, depth = place
            try:
                listing = self.ls(top, detail=True, **kwargs)
            except (errors.InvalidArgumentError, errors.CancelledError):
                raise
            except OSError as error:
                if callable(on_error):
                    on_error(error)
                elif on_error == "raise" or not isinstance(error, ABSENT):
                    raise
                return None
            skip = len(urls.join(top, ""))
            directories, files = (
                {info["name"][skip:]: info for info in listing if info["type"] == kind}
                for kind in ("directory", "file")
            )
            level = (top, directories, files) if detail else (top, list(directories), list(files))
            return level, below(level, depth)

        def below(level: Level, depth: int) -> Iterator[tuple[str, int]]:
            top, directories, _ = level
            for name in list(directories) if depth != maxdepth else ():
                # A slash is part of a directory's name, but not of a bucket's.
                yield urls.join(top, name) if top else trim(name), depth + 1

        yield from walks.walk((trim(self._path(path)), 1), look, topdown)

    def _below(self, path: str, maxdepth: int | None, prefix: str = "", follow_links: bool = False) -> Found:
        """The path itself and all below it, in one flat listing unless the depth is limited."""
        check_depth(maxdepth)
        if self._names_version(path):
            return self._matching(path, None)
        try:
            entries = self._entries(path, maxdepth is None, prefix)
        except errors.NotFoundError:
            return {}
        except errors.NotDirectoryError:
            stat = self._stat(path)
            return {path: stat} if stat else {}
        level = entries
        for _ in range((maxdepth or 1) - 1):
            directories = [
                name for name, stat in level if stat.is_directory and (follow_links or not stat.is_symlink)
            ]
            if not directories:
                break
            listings = parallel_map(self._entries_if_any, directories, self._width(path))
            level = [entry for listing in listings for entry in listing]
            entries += level
        found = {trim(path): DIRECTORY} if path else {}
        # Where an object shares its name with a directory, the object is what must not be overlooked.
        found.update(entry for entry in entries if entry[1].is_directory)
        found.update(entry for entry in entries if not entry[1].is_directory)
        return found

    def _entries_if_any(self, path: str) -> list[tuple[str, FileStat]]:
        try:
            return self._entries(path)
        except ABSENT:
            return []

    @timed
    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **kwargs: Any,
    ) -> Any:
        prefix = kwargs.pop("prefix", None) or ""
        self._use_hints(kwargs, "find")
        found, top = self._below(self._path(path), maxdepth, prefix), trim(self._path(path))
        # As in gcsfs and s3fs, the directory itself is left out of these.
        if found.get(top) is DIRECTORY and (
            self._is_bucket(top) or (prefix and (maxdepth or len(found) == 1))
        ):
            del found[top]
        return self._present(found if withdirs else _files(found), detail)

    @timed
    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> int | dict[str, int]:
        found = self.find(path, maxdepth, withdirs, True, **kwargs)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes

    def _matching(self, pattern: str, maxdepth: int | None) -> Found:
        check_depth(maxdepth)
        if not self._is_plain(pattern) or not has_magic(pattern):
            plain = self._is_plain(pattern)
            stat = literal_match(self.core.ops, self._url_of(pattern)) if plain else self._stat(pattern)
            return {trim(pattern): stat} if stat else {}
        segments = pattern.rstrip("/").split("/")
        if any("**" in segment and segment != "**" for segment in segments):
            raise errors.InvalidArgumentError("** must be a whole component", op="glob", url=pattern)
        # To fsspec, a backslash and a leading caret are ordinary characters.
        url = self._url_of("/".join(segments).replace("\\", "\\\\").replace("[^", "[\\^"))
        skip = len(self._url_of(""))
        found: Found = {}
        for name, stat in self.core.glob_entries(url):
            if not stat.is_directory or name[skip:] not in found:
                found[name[skip:]] = stat
        if "**" in segments and maxdepth is not None:
            deepest = segments.index("**") + maxdepth
            found = {name: stat for name, stat in found.items() if name.count("/") < deepest}
        if segments[-1] == "**" and (above := "/".join(segments[:-1])):
            # `a/**` also matches the directory `a`.
            tops = {above: DIRECTORY} if found and not has_magic(above) else self._matching(above, maxdepth)
            found = {name: stat for name, stat in tops.items() if stat.is_directory} | found
        if pattern.endswith("/"):
            found = {name: stat for name, stat in found.items() if stat.is_directory}
        return found

    @timed
    def glob(self, path: Any, maxdepth: int | None = None, **kwargs: Any) -> Any:
        withdirs, detail = kwargs.pop("withdirs", True), kwargs.pop("detail", False)
        self._use_hints(kwargs, "glob")
        found = self._matching(self._path(path), maxdepth)
        if has_magic(self._path(path)):
            found = {name: stat for name, stat in found.items() if not self._is_bucket(name)}
        return self._present(found if withdirs else _files(found), detail)

    @timed
    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._use_hints(kwargs, "expand_path")
        literal = {"assume_literal": True} if assume_literal else {}  # Older versions of fsspec lack it.
        return super().expand_path(path, recursive, maxdepth, **literal)

    def _is_pattern(self, path: str) -> bool:
        """A name that exists is literal, so that `rm("a[1]")` does not delete `a1` instead."""
        return has_magic(path) and not self._names_version(path) and self._stat(path) is None

    def _expand(
        self, path: str, is_pattern: bool, recursive: bool, maxdepth: int | None, follow_links: bool = True
    ) -> Found:
        """What a bulk call means by one path. Finding nothing is an error."""
        check_depth(maxdepth)
        described = dict if follow_links else _links_as_files
        if is_pattern:
            found = described(self._matching(path, maxdepth))
            if recursive and maxdepth != 1 and not (maxdepth is None and path.endswith("/**")):
                depth = maxdepth and maxdepth - 1
                directories = [name for name, stat in found.items() if stat.is_directory]
                for below in parallel_map(
                    lambda name: self._below(name, depth, "", follow_links), directories, self._width(path)
                ):
                    found.update({name: stat for name, stat in below.items() if name not in found})
        elif not follow_links and (link := self._link(path)):
            found = {trim(path): link}
        elif recursive:
            found = self._below(path, maxdepth, "", follow_links)
        else:
            stat = self._stat_of(*self._locate(path, {}))
            found = {trim(path) if stat.is_directory else path: stat}
        if not found:
            raise errors.NotFoundError(
                "nothing matches" if is_pattern else "not found", url=f"{self.scheme}://{path}"
            )
        if follow_links and recursive and maxdepth is None:
            # A link to a directory is copied as its content, as a link to a file is.
            entries = map(Entry._make, found.items())
            return dict(walks.through_links(entries, functools.partial(self._behind, listed=found)))
        return described(found)

    def _behind(self, link: Entry, listed: Found) -> list[Entry]:
        """What a link to a directory leads to, apart from what is `listed` already."""
        ops, url = self.core.ops, self._url_of(link.name)
        if not on_disk(ops):
            message = "is a link to a directory, and may lead in a circle; name it as a source of its own"
            raise errors.FailedPreconditionError(message, url=url)
        walks.refuse_circle(ops.translate_name(url), url)
        below = self._below(link.name, None).items()
        return [Entry(name, stat) for name, stat in below if name != link.name and name not in listed]

    def _link(self, path: str) -> FileStat | None:
        stat = None if self.core.plugin.implicit_directories else self._stat(path)
        return stat if stat and stat.is_symlink else None


def _links_as_files(found: Found) -> Found:
    """To a move or a removal, a link is one file, wherever it leads."""
    return {
        name: dataclasses.replace(stat, is_directory=False) if stat.is_symlink else stat
        for name, stat in found.items()
    }


def _files(found: Found) -> Found:
    return {name: stat for name, stat in found.items() if not stat.is_directory}
