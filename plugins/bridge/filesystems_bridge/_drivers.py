"""Finding fsspec's driver for a scheme, and lending its instances to one thread at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import ftplib
import functools
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec
from fsspec.archive import AbstractArchiveFileSystem

from filesystems import errors
from filesystems.plugin import Options, check_cancelled, option, parse_count

Driver = Any

#: The packages that are not named like the module that a driver misses.
_PACKAGES = {"libarchive": "libarchive-c", "smbclient": "smbprotocol", "morefs": '"morefs[asynclocalfs]"'}
#: Servers hang up on idle clients, which some drivers then report as a missing file.
_IDLE_SECONDS = 30


def _parse_table(value: Any) -> dict[str, Any]:
    """a table or JSON object of the driver's arguments"""
    return dict(json.loads(value) if isinstance(value, str) else value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BridgeOptions(Options):
    storage_options: Mapping[str, Any] | None = option(None, _parse_table, secret=True)
    #: Servers for SSH and FTP often turn a client away at about ten.
    connections: int = option(4, parse_count, minimum=1)


def driver_class(scheme: str) -> Any:
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise _missing(error) from error
    if any(base.__module__.startswith("filesystems.fsspec") for base in kind.__mro__):
        raise errors.UnimplementedError(
            "no plugin serves this scheme, and fsspec would only hand it back to us"
        )
    if kind.__module__ == "fsspec.implementations.sftp":
        from filesystems_bridge._sftp import Sftp

        return Sftp
    if kind.__module__ == "fsspec.implementations.ftp":
        from filesystems_bridge._ftp import Ftp

        return Ftp
    if kind.__module__.startswith("sshfs."):  # It turns AsyncSSH's check of the host's key off.
        return type(
            kind.__name__, (kind,), {"__init__": functools.partialmethod(kind.__init__, known_hosts=())}
        )
    return kind


def _missing(error: ImportError) -> errors.FilesystemError:
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    if not isinstance(cause, ModuleNotFoundError) or not cause.name:
        return errors.UnimplementedError(f"fsspec's driver cannot be loaded: {cause} ({error})")
    module = cause.name.partition(".")[0]
    package = _PACKAGES.get(module, module.replace("_", "-"))
    return errors.UnimplementedError(
        f"fsspec's driver needs {module}; install it with: pip install {package}"
    )


class Pool:
    """The instances for one server, in one process. Drivers survive neither threads nor `fork`."""

    def __init__(self, kind: Any, arguments: Mapping[str, Any], size: int) -> None:
        if issubclass(kind, AbstractArchiveFileSystem) and arguments.get("mode", "r") != "r":
            raise errors.UnimplementedError(
                "an archive can only be read, because nothing in it is stored until all of it is closed; "
                "write it with zipfile or tarfile"
            )
        self.kind, self.arguments, self.size, self.pid = kind, arguments, size, os.getpid()
        self._slots = threading.Semaphore(size)
        self._idle: list[tuple[Driver, float]] = []

    @contextlib.contextmanager
    def lend(self) -> Iterator[Driver]:
        """Whatever the driver raises becomes an `OSError`."""
        while not self._slots.acquire(timeout=0.2):
            check_cancelled()
        driver = used = None
        try:
            driver = used = self._take()
            driver = driver or self.kind(**self.arguments, skip_instance_cache=True)
            driver.invalidate_cache()  # Its old listings would hide what others did since.
            yield driver
        except BaseException as cause:
            error = _translated(cause)
            if (
                not isinstance(error, errors.FilesystemError)
                or error.retryable
                or type(error) is errors.UnknownError
            ):
                # The connection may be broken or in mid-reply, and the idle ones as dead as this one.
                _disconnect(driver)
                driver = None
                self.close()
                if used and isinstance(error, errors.FilesystemError):
                    error.retryable = True
            if error is cause:
                raise
            raise error from cause
        finally:
            if driver:
                self._idle.append((driver, time.monotonic()))
            self._slots.release()

    def _take(self) -> Driver | None:
        with contextlib.suppress(IndexError):
            while True:
                driver, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS:
                    return driver
                _disconnect(driver)
        return None

    def close(self) -> None:
        """A forked child leaves its parent's connections alone."""
        while self.pid == os.getpid() and (driver := self._take()):
            _disconnect(driver)


def _disconnect(driver: Driver | None) -> None:
    """fsspec has no call for this. Most drivers close when they are dropped, but SSH's thread holds on."""
    if hang_up := getattr(driver, "hang_up", None):
        hang_up()


def _translated(cause: BaseException) -> BaseException:
    if isinstance(cause, OSError):
        # paramiko has an error of its own for each address that refused.
        refusals = getattr(cause, "errors", None)
        return errors.from_os_error(
            next(iter(refusals.values())) if isinstance(refusals, dict) and refusals else cause
        )
    if not isinstance(cause, Exception) or isinstance(cause, MemoryError):
        return cause
    if isinstance(cause, ImportError):
        return _missing(cause)
    message = f"{type(cause).__name__}: {cause}"
    if isinstance(cause, NotImplementedError):
        return errors.UnimplementedError(f"fsspec's driver does not support this ({message})")
    if isinstance(cause, EOFError | ftplib.error_temp):
        return errors.UnavailableError(message)
    if isinstance(cause, ftplib.error_perm) or "Authentication" in type(cause).__name__:
        return errors.PermissionDeniedError(message)
    return errors.UnknownError(f"fsspec's driver failed with {message}")
