"""Pairs of a source and a target: forming them by fsspec's rules, and checking them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fsspec.implementations.local import make_path_posix
from fsspec.utils import other_paths

from filesystems import errors
from filesystems._core import platform
from filesystems._core.contract import urls
from filesystems._core.contract.context import error_context
from filesystems._core.contract.types import FileStat
from filesystems._core.filesystem.filesystem import FileSystem, get_filesystem
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work
from filesystems.fsspec._names import is_list, trim
from filesystems.fsspec._queries import Browsing, Found
from filesystems.fsspec._removal import allowing_absence


class Pair(NamedTuple):
    source: str
    target: str
    stat: FileStat


class Pairing(Browsing):
    def _pairs(
        self,
        sources: Any,
        targets: str | list[str],
        recursive: bool,
        maxdepth: int | None,
        isdir: Callable[[str], bool],
        follow_links: bool = True,
        version: str | None = None,
        missing_ok: bool = False,
    ) -> list[Pair]:
        """What a bulk call with these sources does. `isdir` looks at a target."""
        if version:
            source, stat = self._path(sources), self._stat_of(*self._locate(sources, {"version": version}))
            return _pair_up({source: stat}, source, False, targets, False, isdir)

        def expand(path: str, is_pattern: bool) -> Found:
            with allowing_absence(missing_ok):
                return self._expand(path, is_pattern, recursive, maxdepth, follow_links)
            return {}

        def look(path: str) -> FileStat | None:
            with allowing_absence(missing_ok):
                return self._stat_of(*self._locate(path, {}))
            return None

        if not is_list(sources):
            source = self._path(sources)
            is_pattern = self._is_pattern(source)
            whole_trees = recursive and maxdepth is None
            return _pair_up(expand(source, is_pattern), source, is_pattern, targets, whole_trees, isdir)
        paths = [self._path(path) for path in sources]
        width = self._width(paths[0], Work.FILES) if paths else 1
        if not isinstance(targets, str):
            looks = zip(paths, targets, parallel_map(look, paths, width), strict=True)
            pairs = [Pair(path, target, stat) for path, target, stat in looks if stat]
            return self._with_content(pairs, recursive, maxdepth, follow_links)
        each = parallel_map(lambda path: expand(path, self._is_pattern(path)), paths, width)
        found = {name: stat for part in each for name, stat in part.items()}
        return _pair_up(found, None, False, targets, recursive, isdir)

    def _with_content(
        self, pairs: list[Pair], recursive: bool, maxdepth: int | None, follow_links: bool
    ) -> list[Pair]:
        """The pairs, and what their directories hold. The nearest pair decides where a file goes."""
        below: dict[str, dict[str, list[Pair]]] = {}
        named = {trim(pair.source) for pair in pairs}
        for source, target, stat in pairs:
            if stat.is_directory:
                top = trim(source)
                for name, found in self._expand(top, False, recursive, maxdepth, follow_links).items():
                    if name == top or name not in named:
                        pair = Pair(name, trim(target) + name[len(top) :], found)
                        below.setdefault(name, {}).setdefault(top, []).append(pair)
        nearest = (pair for by_top in below.values() for pair in by_top[max(by_top)])
        return [*nearest, *(pair for pair in pairs if not pair.stat.is_directory)]


class Disk(Pairing):
    """The local end of `get` and `put`."""

    scheme, protocol, cachable = "file", ("file",), False

    @property
    def core(self) -> FileSystem:  # type: ignore[override]
        return get_filesystem("")

    @classmethod
    def _path(cls, path: Any) -> str:
        """Absolute, with any trailing slash."""
        url = urls.as_url(path)
        scheme, text = urls.split_scheme(url)
        if scheme not in ("", "file", "local"):
            raise errors.InvalidArgumentError("expected a local path; see filesystems.transfer", url=url)
        return str(make_path_posix(text)).rstrip("/") + "/" * text.endswith("/")

    def _url_of(self, path: Any) -> str:
        return str(path)


def _pair_up(
    found: Found,
    source: str | None,
    is_pattern: bool,
    target: str | list[str],
    whole_trees: bool,
    isdir: Callable[[str], bool],
) -> list[Pair]:
    """Where each of `found` goes. `source` is the path that was expanded, or None for a list."""
    names = sorted(name for name, stat in found.items() if whole_trees or not stat.is_directory)
    if not names:
        return []
    if source is None or not isinstance(target, str):
        inside = False
    elif is_pattern:
        inside = len(names) == 1
    else:
        inside = not source.endswith("/") and (target.endswith("/") or isdir(target))
    targets = other_paths(names, target, exists=inside, flatten=source is None)
    return [Pair(name, goal, found[name]) for name, goal in zip(names, targets, strict=True)]


def check_targets(pairs: Iterable[Pair], normalise: Callable[[str], str], root: str | None = None) -> None:
    """Refuse, before anything is written, names that would overwrite each other or leave `root`."""
    taken: dict[str, Pair] = {}
    inside = None if root is None else os.path.join(normalise(root), "")
    for pair in pairs:
        target = normalise(pair.target)
        if inside and not (target + os.sep).startswith(inside):
            raise errors.InvalidArgumentError(f"it would be written outside {root}", url=pair.source)
        first = taken.setdefault(target, pair)
        if first.source != pair.source and not (first.stat.is_directory and pair.stat.is_directory):
            message = f"it and {first.source} would both be written to {target}"
            raise errors.InvalidArgumentError(message, url=pair.source)


def check_downloads(pairs: list[Pair], roots: str | list[str]) -> None:
    """`check_targets` for this machine's disk. Below the roots, the names are the service's."""

    def normalise(path: str) -> str:
        return platform.folded(os.path.realpath(path))

    if not isinstance(roots, str):
        check_targets(pairs, normalise)
        named = set(map(trim, roots))
        if found := [pair for pair in pairs if trim(pair.target) not in named]:
            for root in named.intersection(pair.target for pair in pairs if pair.stat.is_directory):
                check_downloads([pair for pair in found if pair.target.startswith(root + "/")], root)
        return
    for pair in pairs:
        with error_context("get", pair.source):
            platform.check_stored_name(pair.target.removeprefix(trim(roots)))
    check_targets(pairs, normalise, roots)


def check_copies(pairs: list[Pair], op: str) -> None:
    """Refuse what would depend on the order in which the files are done."""
    files = [pair for pair in pairs if not pair.stat.is_directory and pair.source != pair.target]
    if overlap := {pair.source for pair in files} & {pair.target for pair in files}:
        raise errors.InvalidArgumentError("it is both a source and a target", op=op, url=min(overlap))


def check_moves(pairs: list[Pair]) -> None:
    for source, target, stat in pairs:
        if stat.is_directory and target.startswith(trim(source) + "/"):
            raise errors.InvalidArgumentError("cannot move a directory into itself", op="mv", url=source)
    check_copies(pairs, "mv")


def make_directories(filesystem: FileSystem, targets: list[tuple[str, bool]]) -> None:
    """Prepare for `(URL, is a directory)`. An object store needs only the directories that stay empty."""
    directories = {url.rstrip("/") for url, is_directory in targets if is_directory}
    parents = {urls.parent(url) for url, _ in targets}
    needed = directories - parents if filesystem.plugin.implicit_directories else directories | parents
    if needed:
        parallel_map(filesystem.makedirs, sorted(needed), filesystem.ops.width(targets[0][0]))
