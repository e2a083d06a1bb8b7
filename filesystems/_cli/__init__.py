"""The `modfs` command. A subcommand's module is imported only when that subcommand runs."""

from __future__ import annotations

import gc
import importlib
import io
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from filesystems._cli import output
from filesystems._core import platform

EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141
#: Collecting garbage at Python's usual rate while modules load takes 7% of a short command's time.
_OBJECTS_PER_COLLECTION = 20_000
#: The key of `Context.meta` for the arguments as they were typed.
TYPED = "modfs.typed"

#: By heading of the help: each command's `module:attribute`, and its summary.
_SECTIONS = {
    "Copy": {
        "cp": ("cp_mv_sync:cp", "Copy files and directories between any two places."),
        "mv": ("cp_mv_sync:mv", "Move files and directories."),
        "sync": ("cp_mv_sync:sync", "Make one directory match another."),
        "restore": ("cp_mv_sync:restore", "Bring back deleted or replaced files as they were at a time."),
    },
    "Look": {
        "ls": ("ls_find:ls", "List files and directories."),
        "du": ("du:du", "Add up sizes."),
        "find": ("ls_find:find", "Find files by name, size and age."),
        "diff": ("diff:diff", "Compare two files or directories."),
        "stat": ("cat_stat_hash:stat", "Show all that is known about a file."),
        "cat": ("cat_stat_hash:cat", "Write files, or a range of bytes, to standard output."),
        "tail": ("tail:tail", "Show the end of a file, and follow it as it grows."),
        "hash": ("cat_stat_hash:hash_files", "Print checksums."),
        "sign": ("sign:sign", "Print a link that works without credentials."),
    },
    "Change": {
        "rm": ("rm_mkdir_clean:rm", "Delete files and directories."),
        "mkdir": ("rm_mkdir_clean:mkdir", "Create directories."),
        "mb": ("rm_mkdir_clean:mb", "Create a bucket."),
        "rb": ("rm_mkdir_clean:rb", "Delete an empty bucket."),
        "clean": ("rm_mkdir_clean:clean", "Delete what killed writers left behind."),
        "steps": ("steps:steps", "List, verify, copy or remove the checkpoints of a run."),
    },
    "Set up and try": {
        "demo": ("demo:demo", "See it work in ten seconds, with no account."),
        "doctor": ("doctor:doctor", "Check credentials, settings and access."),
        "profile": ("profile:profile", "Run a program, and show why it waits for storage."),
        "plugins": ("plugins:plugins", "Show the installed schemes and their ops."),
        "cache": ("cache:cache", "Inspect and manage the disk cache."),
        "emulator": ("emulator:emulator", "Run a fake GCS server on this machine."),
        "completion": ("completion:completion", "Print a script for tab completion."),
    },
}
_COMMANDS = {name: target for section in _SECTIONS.values() for name, (target, _) in section.items()}
_ALIASES = {"rsync": "sync"}
#: As with aws, these may also follow the command.
_ANYWHERE = ("--config", "--profile", "--endpoint-url")


def _hoist(args: list[str]) -> tuple[list[str], list[str]]:
    """The options of `_ANYWHERE` with their values, and all other arguments."""
    hoisted: list[str] = []
    others: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        if arg.partition("=")[0] in _ANYWHERE:
            flag, equals, value = arg.partition("=")
            if not (value := value if equals else next(remaining, "")):
                raise click.UsageError(f"{flag} needs a value")
            hoisted += [flag, value]
            continue
        # What follows `profile` is another program's command line.
        is_last = arg == "--" or (arg == "profile" and all(other.startswith("-") for other in others))
        others += [arg, *remaining] if is_last else [arg]
    return hoisted, others


class _LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            hoisted, others = _hoist(args)
            flags = list(itertools.takewhile(lambda arg: arg.startswith("-"), others))
            first_word = "".join(others[len(flags) : len(flags) + 1])
            if ":" in first_word and any(not flag.startswith("--") and "h" in flag for flag in flags):
                from filesystems._cli import habits

                raise habits.refuse_header(first_word)
            args, ctx.meta[TYPED] = hoisted + others, others
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = _COMMANDS.get(_ALIASES.get(cmd_name, cmd_name))
        if target is None:
            if not ctx.resilient_parsing:
                from filesystems._cli import habits

                habits.refuse_command(cmd_name)
            return None
        module, _, attribute = target.partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # Here and not in `main`, because click would turn several of these into "Aborted!" and status 1.
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except OSError as error:
            if not (closed := platform.is_closed_pipe(error)):
                output.error(error)
            _discard_output()
            ctx.exit(EXIT_CLOSED_PIPE if closed else 1)


def _discard_output() -> None:
    """Discard pending output, so that the flush at exit does not fail again and print an error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    "modfs",
    cls=_LazyGroup,
    epilog="""\b
Examples:
  modfs cp -r data gs://bucket/
  modfs ls -lh 'gs://bucket/data/*.tfrecord'
  modfs sync gs://bucket/run s3://backup/run
  modfs cp --help

Exit status: 0 done, 1 something failed, 2 wrong usage, 130 Ctrl-C, 141 the output pipe was closed.""",
)
@click.option("--config", metavar="FILE", type=click.Path(), help="Read options from this TOML file.")
@click.option("--profile", metavar="NAME", help="Use this AWS profile for s3://.")
@click.option("--endpoint-url", metavar="URL", help="Send the requests to this server.")
@click.option("-q", "--quiet", is_flag=True, help="The same as -q after the command.")
@click.option("-m", is_flag=True, expose_value=False, help="Ignored: work is always parallel.")
@click.option("-v", "--verbose", is_flag=True, help="Log each retry to standard error.")
@click.version_option(package_name="modular-filesystems", message="modfs %(version)s")
@click.help_option("-h", "--help")
@click.pass_context
def modfs(
    ctx: click.Context,
    config: str | None,
    profile: str | None,
    endpoint_url: str | None,
    quiet: bool,
    verbose: bool,
) -> None:
    """Work with files on local disk, gs://, s3:// and any installed plugin."""
    if verbose:
        output.log_retries()
    if quiet:
        ctx.default_map = {name: {"quiet": True} for name in (*_COMMANDS, *_ALIASES)}
        ctx.default_map["cache"] = {name: {"quiet": True} for name in ("warm", "clear")}
    if config or profile or endpoint_url:
        from filesystems._cli import connection

        connection.apply(ctx, ctx.meta[TYPED], config, profile, endpoint_url)


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit with its status."""
    if args is None:  # It is the whole program.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if platform.WINDOWS and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="\n")  # The same output everywhere, also between a file's own lines.
    try:
        # On Windows, click would expand `%` and `$` in object names, and the wildcards of --include.
        status = modfs.main(args, prog_name="modfs", standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        from filesystems._cli import habits

        message = (
            habits.explain_flag(error) if isinstance(error, click.NoSuchOption) else error.format_message()
        )
        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        output.error(message.rstrip(".") + hint)
        status = error.exit_code
    except click.Abort:
        status = EXIT_INTERRUPTED
    sys.exit(status or 0)
