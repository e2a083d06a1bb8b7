"""Turning arguments, which may hold wildcards, into the files and directories they stand for."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import click

import filesystems
from filesystems import Entry, errors
from filesystems._cli import output
from filesystems._cli.output import Failures, describe
from filesystems._core import platform
from filesystems._core.contract.braces import alternatives
from filesystems._core.contract.options import parse_seconds, parse_size
from filesystems._core.contract.urls import as_url, split_query
from filesystems._core.runtime.task_windows import parallel_map
from filesystems.transfer import _histories
from filesystems.transfer._listed_tree import survey
from filesystems.transfer._sources import (
    BRACKETS_ARE_TEXT,
    Versions,
    check_double_stars,
    find,
    lookups_at_once,
    shown,
)


class _Url(click.Path):
    """Checks nothing, and makes the shell complete local names."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # The shells of Windows leave `~` to the program.
        return as_url(os.path.expanduser(value) if platform.WINDOWS else value)


URL = _Url(readable=False)
#: How many files are read at once.
JOBS = 16

urls_argument = click.argument("arguments", metavar="URL...", nargs=-1, required=True, type=URL)
urls_or_here = click.argument("arguments", metavar="[URL]...", nargs=-1, type=URL)

glob_option = click.option("--glob", is_flag=True, help="Take brackets for a wildcard even without a * or ?.")
all_versions_option = click.option(
    "-a", "--all-versions", is_flag=True, help="Take in the old versions that a bucket keeps, as NAME#ID."
)

F = TypeVar("F", bound=Callable[..., Any])


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several of click's options as one."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parsed(parse: Callable[[str], float], wanted: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text)
        except (ValueError, OverflowError):
            raise click.BadParameter(f"{text!r} is not {wanted}") from None

    return convert


def _parse_age(text: str) -> float:
    # A bare number is refused: taking days for seconds would delete the parts of running uploads.
    if text != "0" and not re.search("[a-z]$", text):
        raise ValueError
    return parse_seconds(text)


#: Types for click's options.
SIZE = _parsed(parse_size, "a size such as 512, 64MiB or 1GB")
TIME = _parsed(parse_seconds, "a time such as 90s, 30m, 12h or 7d")
AGE = _parsed(_parse_age, "an age such as 90s, 30m, 12h or 7d")


def matches(
    arguments: Sequence[str],
    failures: Failures,
    missing_ok: bool = False,
    brackets: bool = True,
    versions: Versions = "none",
) -> Iterator[Entry]:
    """What the arguments stand for, in their order, with the matches of a wildcard sorted."""

    def look_up(argument: str) -> list[Entry | errors.FilesystemError]:
        try:
            return list(find(filesystems.get_filesystem(argument).ops, argument, True, brackets, versions))
        except errors.FilesystemError as error:
            return [error]

    check_patterns(arguments)
    width = lookups_at_once(arguments, lambda argument: filesystems.get_filesystem(argument).ops)
    for found in itertools.chain(*parallel_map(look_up, arguments, width)):
        if isinstance(found, Entry):
            yield found
        elif not (missing_ok and isinstance(found, errors.NotFoundError)):
            failures.add(found)
        elif found.message == BRACKETS_ARE_TEXT and _would_match(str(found.url)):
            output.error(found)


def _would_match(pattern: str) -> bool:
    return isinstance(next(find(filesystems.get_filesystem(pattern).ops, pattern), None), Entry)


def named_files(arguments: Sequence[str], failures: Failures) -> Iterator[Entry]:
    """`matches`, for a command that has no use for a directory."""
    for entry in matches(arguments, failures):
        if entry.stat.is_directory:
            failures.add(f"{entry.name}: is a directory")
        else:
            yield entry


def check_patterns(arguments: Iterable[str]) -> None:
    """Refuse a pattern that means something else to gsutil, before anything is done."""
    for argument in arguments:
        try:
            for choice in alternatives(argument) if "**" in split_query(argument)[0] else ():
                check_double_stars(choice)
        except errors.InvalidArgumentError as error:
            with contextlib.suppress(errors.InvalidArgumentError):  # An invalid name cannot be a file's.
                if filesystems.exists(argument):
                    continue
            raise click.UsageError(describe(error)) from None


def contents(
    directory: Entry,
    recursive: bool,
    failures: Failures,
    temporaries: bool = False,
    all_versions: bool = False,
) -> Iterator[Entry]:
    """What is in a directory, named in full, as it is listed."""
    base = shown(directory)
    with failures.caught():
        ops = filesystems.get_filesystem(base).ops
        if all_versions:
            yield from _histories.contents(ops, base, recursive, temporaries)
            return
        for found in survey(ops, base, recursive=recursive, ordered=True, temporaries=temporaries):
            if isinstance(found, Entry):
                yield Entry(base + found.name, found.stat)
            elif found.error:
                failures.add(found.error)
