"""Planning `cp` and `mv`: where each source goes, by the rules of Unix."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Literal, NamedTuple

from filesystems import errors
from filesystems._core import platform
from filesystems._core.contract import urls
from filesystems._core.contract.options import MIB
from filesystems._core.contract.types import Entry, FileStat
from filesystems._core.contract.versions import chosen_version, versioned_url
from filesystems._core.filesystem.basic_operations import stat_or_none
from filesystems._core.filesystem.operations import Operations
from filesystems._core.runtime.task_windows import parallel_map
from filesystems.transfer import _places, _sources
from filesystems.transfer._aliases import is_same_folder, looks_alike, may_be_aliases, same_place_error
from filesystems.transfer._destination import Blocked, Destination
from filesystems.transfer._filters import Filter
from filesystems.transfer._histories import history_of
from filesystems.transfer._move_plan import MovedTree
from filesystems.transfer._outages import Outages
from filesystems.transfer._report import Event, Report, failure
from filesystems.transfer._rerun_notes import Note
from filesystems.transfer._runner import Plan
from filesystems.transfer._safeguard import Safeguard
from filesystems.transfer._sources import lookups_at_once
from filesystems.transfer._steps import Rules, Step, look_at
from filesystems.transfer._tree_plan import Tree

#: A remote name takes a request to tell what it is, so a list of them is looked up in groups.
_LOOKUP_GROUP = 512


class _Source(NamedTuple):
    ops: Operations
    url: str
    stat: FileStat
    #: A wildcard found it.
    matched: bool


class Layout:
    def __init__(
        self,
        kind: Literal["copy", "move"],
        recursive: bool,
        rules: Rules,
        report: Report,
        selection: Filter,
        brackets: bool,
        cleanup: ExitStack,
    ) -> None:
        self._brackets = brackets
        self._cleanup = cleanup
        #: Pairs of folders, and whether they are one.
        self._aliases: dict[tuple[str, str], bool] = {}
        self._safeguards: dict[str, Safeguard] = {}
        self._kind = kind
        self._selection = selection
        self._recursive = recursive
        self._rules = rules
        self._report = report
        #: Directories that moved whole. Their files claimed no names, so nothing may be merged into them.
        self._renamed: set[str] = set()

    def plan(self, arguments: Iterable[str], target: str, into: bool | None) -> Plan:
        """`into` says whether the sources go inside `target`. None leaves that to the rules."""
        ops = self._rules.ends.destination(target)
        remaining = iter(arguments)
        given = list(itertools.islice(remaining, 2))
        found = self._find(itertools.chain(given, remaining))
        first = list(itertools.islice(found, 2))
        several = len(given) > 1 or len(first) > 1
        several |= any(isinstance(source, _Source) and source.matched for source in first)
        if into is False and len(first) > 1:
            raise errors.InvalidArgumentError("there are several sources for this one name", url=target)
        if not several and not any(isinstance(source, _Source) for source in first):
            yield from (event for event in first if isinstance(event, Event))
            return
        _sources.refuse_version(ops, target)
        try:
            existing, visible = stat_or_none(ops, target), True
        except errors.PermissionDeniedError:  # The right to write does not bring the right to look.
            existing, visible = None, False
        if not existing and ops.plugin.implicit_directories and "/" not in urls.split_scheme(target)[1]:
            raise errors.NotFoundError("no such bucket; `modfs mb` creates one", url=target)
        note = None if several or not visible else self._note(first[0], ops, target, into, existing)
        if note:
            into = False
        elif into is None:
            into = several or target.endswith("/") or bool(existing and existing.is_directory)
        if into and existing and not existing.is_directory:
            raise errors.NotDirectoryError("not a directory", url=target)
        destination = Destination(ops, target, self._rules.dry_run, self._kind == "move")
        destination.is_new = visible and not (existing or several)
        self._cleanup.callback(destination.close)
        for source in itertools.chain(first, found):
            if isinstance(source, Event):
                yield source
                continue
            try:
                name = self._name(source, destination) if into else ""
                if source.stat.is_directory:
                    plan = self._directory(source, destination, name, several)
                    yield from note.around(plan, self._report) if note and not destination.dry_run else plan
                else:
                    step = self._file(source, destination, name, existing)
                    if several:
                        destination.expect_files()
                    yield step
            except Blocked as error:
                yield failure(errors.FailedPreconditionError(error.message), source.url)
            except errors.FilesystemError as error:
                yield failure(error, versioned_url(source.url, source.stat))

    def _note(
        self, source: _Source | Event, ops: Operations, target: str, into: bool | None, found: FileStat | None
    ) -> Note | None:
        """The rerun note of a directory that is copied as `target` itself, and not into it.

        That happens only if `target` is new, or is an unfinished copy.
        """
        if into or isinstance(source, Event) or not (source.stat.is_directory and self._recursive):
            return None
        if into is None and target.endswith("/"):
            return None
        note = Note(source.ops, source.url, ops, target)
        if found:
            return note if found.is_directory and note.look() else None
        return note if into is None else None

    def _find(self, arguments: Iterable[str]) -> Iterator[_Source | Event]:
        def begin(argument: str) -> Iterator[_Source | Event]:
            if refusal := outages.refusal(argument):
                return iter([failure(refusal, argument)])
            found = self._expand(argument)
            for item in (first := list(itertools.islice(found, 1))):
                outages.note(item.error if isinstance(item, Event) else None)
            return itertools.chain(first, found)

        outages = Outages()
        remaining = iter(arguments)
        while group := list(itertools.islice(remaining, _LOOKUP_GROUP)):
            for found in parallel_map(begin, group, lookups_at_once(group, self._rules.ends.source)):
                yield from found

    def _expand(self, argument: str) -> Iterator[_Source | Event]:
        try:
            ops = self._rules.ends.source(argument)
            found: Iterable[Entry | errors.FilesystemError] = _sources.find(
                ops, argument, brackets=self._brackets, versions="named" if self._kind == "copy" else "none"
            )
            if self._kind == "move" and ("**" in argument or "{" in argument):
                found = list(found)  # What is in a directory moves with it.
                entries = _sources.outermost(item for item in found if isinstance(item, Entry))
                found = [*entries, *(item for item in found if not isinstance(item, Entry))]
            for item in found:
                if not isinstance(item, Entry):
                    yield failure(item, item.url if "{" in argument else argument)
                elif self._selects(item, matched := argument not in (item.name, _sources.shown(item))):
                    yield _Source(ops, item.name, item.stat, matched)
        except errors.FilesystemError as error:
            yield failure(error, argument)

    def _selects(self, source: Entry, matched: bool) -> bool:
        """Patterns apply below a directory that was named, and to the last name of any other source."""
        name = urls.basename(source.name)
        if source.stat.is_directory:
            return not (matched and self._selection.excludes(name, True))
        return self._selection.admits(name)

    @staticmethod
    def _name(source: _Source, destination: Destination) -> str:
        name = urls.basename(source.url)
        if name in (".", "..") and not source.ops.plugin.implicit_directories:
            return ""  # `dir/.` stands for the content.
        return destination.place(name)

    def _directory(self, source: _Source, destination: Destination, name: str, shared: bool) -> Plan:
        ops, url, rules = source.ops, source.url, self._rules
        if not self._recursive:
            if not source.matched:
                raise errors.IsDirectoryError(
                    "is a directory; copy it recursively, with -r or recursive=True"
                )
            yield Event("omit", url, reason="a directory, and the copy is not recursive")
        elif self._kind == "copy":
            yield from Tree(ops, url, destination, name, shared=shared, selection=self._selection).plan()
        else:
            # An unset variable, as in "file://$DIR", must not stand for the root.
            if _places.on_disk(ops) and platform.is_root(ops.translate_name(url)):
                raise errors.InvalidArgumentError(f"refusing to move {ops.translate_name(url)}")
            tree = MovedTree(
                ops, url, destination, name, shared=shared, overwrite=rules.overwrite, report=self._report
            )
            if name in self._renamed:
                raise destination.clash(name)
            if shared and tree.nested_at:  # As in `mv d/* .` where there is a `d/d`.
                raise errors.InvalidArgumentError("not moved, because it could replace the other sources")
            if not rules.dry_run and tree.renamed():
                self._renamed.add(name)
                yield Event("move", url, destination.url(name), reason="a whole directory")
            elif source.stat.is_symlink:
                raise errors.FailedPreconditionError("a link to a directory; move the directory itself")
            else:
                yield from tree.plan()

    def _file(self, source: _Source, destination: Destination, name: str, found: FileStat | None) -> Step:
        """`found` is what is at the destination's root."""
        ops, url, stat, _ = source
        target, look = destination.url(name), False
        if _places.path_below(ops, url, destination.ops, target) == "":
            if not chosen_version(stat):
                raise errors.FailedPreconditionError("the source and the destination are the same file")
            destination.claim(name, True)
            return self._restoring(destination.ops, target, stat)
        special = _places.is_special(ops, url, stat)
        if special and (self._kind == "move" or source.matched):
            raise errors.FailedPreconditionError("not a regular file")
        if name:
            found = destination.prepare(name)
            destination.claim(name, True)
            look = destination.ops.plugin.remote and (not self._rules.overwrite or stat.length > 8 * MIB)
        elif not found and not destination.flat:
            Destination(
                destination.ops, urls.parent(target), destination.dry_run, self._kind == "move"
            ).folder("")
        if found and found.is_directory:
            raise Blocked(f"a file cannot replace the directory {target}")
        if (
            self._kind == "move"
            and not destination.dry_run
            and self._is_alias(source, destination.ops, target)
        ):
            raise same_place_error()
        return Step("pipe" if special else self._kind, url, target, stat, found, look)

    def _restoring(self, ops: Operations, url: str, stat: FileStat) -> Step:
        """The step that makes a version the live one again."""
        history = history_of(ops, url) or []
        if not (version := next((each for each in history if each.id == chosen_version(stat)), None)):
            raise errors.NotFoundError("the bucket no longer keeps this version")
        if (folder := urls.parent(url)) not in self._safeguards:
            self._safeguards[folder] = Safeguard(ops, folder, self._rules.dry_run)
        return self._safeguards[folder].step(version, history)

    def _is_alias(self, source: _Source, ops: Operations, target: str) -> bool:
        """Whether the file would be moved onto itself. One look answers for its whole folder."""
        if urls.basename(source.url) != urls.basename(target):
            return False
        src, dst = folders = urls.parent(source.url), urls.parent(target)
        if folders not in self._aliases:
            self._aliases[folders] = (
                may_be_aliases(source.ops, source.url, ops, target)
                and looks_alike(source.stat, look_at(ops, target))
                and is_same_folder(source.ops, src or ".", ops, dst or ".")
            )
        return self._aliases[folders]


def plan_pairs(pairs: Iterable[tuple[str, str]], rules: Rules) -> Plan:
    """Each source to exactly the name given, asking a remote filesystem nothing first."""
    folders: set[str] = set()
    for src, dst in pairs:
        try:
            source, target = rules.ends.source(src), rules.ends.destination(dst)
            stat = None if source.plugin.remote else source.stat(src)
            if stat and stat.is_directory:
                raise errors.IsDirectoryError("is a directory")
            if not target.plugin.implicit_directories and (folder := urls.parent(dst)) not in folders:
                if not rules.dry_run:
                    target.recursively_create_dir(folder)
                folders.add(folder)
        except errors.FilesystemError as error:
            yield failure(error, src, dst)
        else:
            yield Step("plain", src, dst, stat, look=not (target.plugin.remote and rules.overwrite))


def plan_standard_input(target: str, rules: Rules) -> Plan:
    ops = rules.ends.destination(target)
    found = look_at(ops, target)
    if found and found.is_directory:
        raise errors.IsDirectoryError("is a directory; standard input needs the name of a file", url=target)
    if not found and not ops.plugin.implicit_directories:
        ops.recursively_create_dir(urls.parent(target))
    yield Step("input", "-", target, None, found)
