"""What the sources of a command stand for."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from filesystems import errors
from filesystems._core import platform
from filesystems._core.contract import urls
from filesystems._core.contract.braces import alternatives
from filesystems._core.contract.patterns import escape, has_magic
from filesystems._core.contract.types import Entry, FileStat
from filesystems._core.contract.versions import versioned_url
from filesystems._core.contract.walks import is_tree
from filesystems._core.filesystem.basic_operations import ABSENT, stat_or_none
from filesystems._core.filesystem.globs import shell_match
from filesystems._core.filesystem.operations import Operations
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.runtime.widths import Work
from filesystems.transfer import _histories, _places

#: Whether a command refuses `NAME#ID`, takes it, or also wants every version of each file that it finds.
Versions = Literal["none", "named", "all"]

#: How many of the names in braces are looked up at once.
_LOOKUPS = 16
BRACKETS_ARE_TEXT = "nothing has this name; for its brackets to be a wildcard, add --glob or glob=True"
_ONLY_COPIED = (
    "this names one version of a file, which modfs never moves, removes or changes; `modfs cp` copies it, "
    "`modfs cat` reads it, and a lifecycle rule of the bucket can remove it"
)
_NO_MATCH = "nothing has this name or matches it as a wildcard"


def find(
    ops: Operations, argument: str, ordered: bool = False, brackets: bool = True, versions: Versions = "none"
) -> Iterator[Entry | errors.FilesystemError]:
    """The file or directory of that name, or else what it matches as a pattern, named in full.

    An error stands for each name that is missing. `ordered` sorts the matches of a wildcard, which otherwise
    come in bounded memory. A command that deletes passes `brackets=False`, so that its rerun cannot take a
    deleted file's name for a pattern. Brackets alone are then text, and a name that exists is refused if it
    also matches others.
    """
    try:
        try:
            yield from _named(ops, argument, ordered, brackets, versions)
        except ABSENT:
            name, query = urls.split_query(argument)
            if (choices := [choice + query for choice in alternatives(name)]) == [argument]:
                raise
            yield from _in_braces(ops, argument, choices, brackets, versions)
    except errors.FilesystemError as error:
        yield error


def _is_pattern(ops: Operations, argument: str) -> bool:
    """Where nothing can be listed, as on the web, there are no wildcards."""
    return has_magic(argument) and ops.support("get_children") != "absent"


def has_only_brackets(text: str) -> bool:
    """Whether it has brackets as its only wildcard. Many files are named so, as `report[1].csv` is."""
    plain = text if platform.WINDOWS and not urls.split_scheme(text)[0] else re.sub(r"\\.", "", text)
    return "[" in plain and "*" not in plain and "?" not in plain


def _stat(ops: Operations, argument: str) -> FileStat:
    if platform.WINDOWS and _places.on_disk(ops) and ("*" in argument or "?" in argument):
        raise errors.NotFoundError(_NO_MATCH, url=argument)  # No file there can have such a name.
    return ops.stat(argument)


def _named(
    ops: Operations, argument: str, ordered: bool, brackets: bool, versions: Versions
) -> Iterator[Entry]:
    version = _named_version(ops, argument, versions != "none")
    if versions == "all":
        yield from _with_all_versions(ops, argument, version)
    elif version:
        yield version
    else:
        yield from _live(ops, argument, ordered, brackets)


def _named_version(ops: Operations, argument: str, allowed: bool) -> Entry | None:
    """The version that `NAME#ID` stands for, if any. It is refused if a file has that very name too."""

    def is_taken() -> bool:
        with contextlib.suppress(errors.PermissionDeniedError):  # It takes the right to list to be sure.
            return stat_or_none(ops, argument) is not None
        return False

    try:
        version = _histories.by_id(ops, argument)
    except (errors.PermissionDeniedError, errors.InvalidArgumentError):
        if is_taken():
            return None
        raise
    if version and is_taken():
        raise errors.FailedPreconditionError(
            f"this is both a file's name and a version of {version.name}; for the file, write "
            f"{escape(argument)}, and for the version, use `modfs restore --at` with a time when it was live",
            url=argument,
        )
    if version and not allowed:
        raise errors.UnimplementedError(_ONLY_COPIED, url=argument)
    return version


def refuse_version(ops: Operations, url: str) -> None:
    """For a name that is taken literally, such as a destination."""
    with contextlib.suppress(errors.PermissionDeniedError, errors.InvalidArgumentError):
        if _histories.by_id(ops, url) and not stat_or_none(ops, url):
            raise errors.UnimplementedError(_ONLY_COPIED, url=url)


def _with_all_versions(ops: Operations, argument: str, version: Entry | None) -> Iterator[Entry]:
    if version:
        found = (entry for entry in _histories.named(ops, version.name) if shown(entry) == argument)
        yield next(found, version)
    elif (entries := list(_histories.named(ops, argument))) or (
        has_magic(argument) and (entries := list(_histories.matching(ops, argument)))
    ):
        yield from entries
    else:
        raise errors.NotFoundError("no file has this name, and no old version of one is kept", url=argument)


def _live(ops: Operations, argument: str, ordered: bool, brackets: bool) -> Iterator[Entry]:
    try:
        stat = _stat(ops, argument)
    except ABSENT as error:
        if link := _broken_link(ops, argument):
            yield Entry(argument, link)
            return
        if (trimmed := argument.strip()) not in (argument, "") and stat_or_none(ops, trimmed):
            where = "trailing" if argument[-1].isspace() else "leading"
            message = f"not found only because of its {where} spaces: {trimmed!r} exists"
            raise errors.NotFoundError(message, url=argument) from error
        if not _is_pattern(ops, argument):
            if ops.table.stat_version and "#" in urls.basename(argument):
                error.message += "; if what follows the # is a version, the bucket does not keep it"
            raise
        if not brackets and has_only_brackets(argument):
            raise errors.NotFoundError(BRACKETS_ARE_TEXT, url=argument) from error
        found = _matches(ops, argument)
        yield from sorted(found, key=lambda entry: entry.name) if ordered else found
    else:
        if argument.endswith("/") and not (stat.is_directory or ops.plugin.implicit_directories):
            raise errors.NotDirectoryError("not a directory", url=argument)
        if not brackets and _stands_for_others(ops, argument):
            # On a disk of Windows only brackets escape, and this command takes those for text.
            can_escape = not (platform.WINDOWS and _places.on_disk(ops))
            raise ambiguous(argument, escape(argument) if can_escape else None)
        yield Entry(argument, stat)


def _stands_for_others(ops: Operations, name: str) -> bool:
    """Whether a command that deletes would find something else by this name, once its file is gone."""
    # A pattern that cannot be expanded now will delete nothing then.
    with contextlib.suppress(errors.InvalidArgumentError, errors.PermissionDeniedError):
        for choice in alternatives(name):
            if choice != name and stat_or_none(ops, choice):
                return True
            is_wild = _is_pattern(ops, choice) and not has_only_brackets(choice)
            if is_wild and any(
                entry.name.rstrip("/") != name.rstrip("/") for entry in shell_match(ops, choice)
            ):
                return True
    return False


def ambiguous(url: str, escaped: str | None) -> errors.FailedPreconditionError:
    remedy = f"write {escaped}" if escaped else "call filesystems.remove or filesystems.rename"
    return errors.FailedPreconditionError(
        f"this name exists, but as a pattern it matches others too; for this one alone, {remedy}",
        url=url,
    )


def _in_braces(
    ops: Operations, argument: str, choices: list[str], brackets: bool, versions: Versions
) -> Iterator[Entry | errors.FilesystemError]:
    """Every plain name must exist, so that no shard is missed unseen. One wildcard that matches will do."""

    def look_up(choice: str) -> Sequence[Entry | errors.FilesystemError]:
        try:
            return list(_named(ops, choice, True, brackets, versions))
        except errors.FilesystemError as error:
            is_pattern = _is_pattern(ops, choice) and error.message != BRACKETS_ARE_TEXT
            return [] if isinstance(error, ABSENT) and is_pattern else [error]

    seen: set[str | None] = set()
    for start in range(0, len(choices), 16 * _LOOKUPS):
        group = choices[start : start + 16 * _LOOKUPS]
        for found in itertools.chain(*parallel_map(look_up, group, _LOOKUPS if ops.plugin.remote else 1)):
            if (name := shown(found) if isinstance(found, Entry) else found.url) not in seen:
                seen.add(name)
                yield found
    if not seen:
        raise errors.NotFoundError(_NO_MATCH, url=argument)


def check_double_stars(pattern: str) -> None:
    """To gsutil `**.json` means any depth. Matching more than we did could make `rm` delete more."""
    for name in pattern.split("/"):
        if "**" in name and name != "**":
            head, _, tail = name.partition("**")
            spelling = "/".join([f"{head}*"] * bool(head) + ["**"] + [f"*{tail.lstrip('*')}"] * bool(tail))
            message = (
                f"** must stand alone between slashes; for any depth write {spelling} in place of {name}"
            )
            raise errors.InvalidArgumentError(message, url=pattern)


def outermost(entries: Iterable[Entry]) -> list[Entry]:
    """The entries without repeats, and without those that lie in a directory among them."""
    by_name = {shown(entry): entry for entry in entries}
    trees = {name for name, entry in by_name.items() if is_tree(entry)}

    def is_covered(name: str) -> bool:
        above = [name[: index + 1] for index, char in enumerate(name[:-1]) if char == "/"]
        return not trees.isdisjoint(above) and ".." not in name.split("/")

    return [entry for name, entry in by_name.items() if not (trees and is_covered(name))]


def shown(entry: Entry) -> str:
    """Its URL, which for a directory ends in a slash, and for a chosen version in its id."""
    return urls.join(entry.name, "") if entry.stat.is_directory else versioned_url(*entry)


def _matches(ops: Operations, pattern: str) -> Iterator[Entry]:
    check_double_stars(pattern)
    found = False
    for entry in shell_match(ops, pattern):
        found = True
        yield entry
    if not found:
        raise errors.NotFoundError(_NO_MATCH, url=pattern)


def _broken_link(ops: Operations, url: str) -> FileStat | None:
    """A stat follows links, so only a listing shows one that leads nowhere."""
    if ops.plugin.remote or not (name := urls.basename(url)):
        return None
    try:
        return next(
            (stat for found, stat in ops.list_entries(urls.parent(url), False, name) if found == name), None
        )
    except errors.FilesystemError:
        return None


def lookups_at_once(arguments: Iterable[str], ops_for: Callable[[str], Operations]) -> int:
    """How many of the arguments to `find` at once."""
    for argument in arguments:
        with errors.ignoring(errors.FilesystemError):  # Its own look-up reports that.
            if (ops := ops_for(argument)).plugin.remote:
                return ops.width(argument, Work.FILES)
    return 1
