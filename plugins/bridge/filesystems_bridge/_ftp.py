"""fsspec's driver for FTP, whose listings show neither links nor rights. `LIST` shows both."""

from __future__ import annotations

import contextlib
import ftplib
import posixpath
from collections.abc import Collection

from fsspec.implementations.ftp import FTPFileSystem

from filesystems_bridge._rights import Rights


class Ftp(FTPFileSystem):  # type: ignore[misc]
    def __del__(self) -> None:
        try:  # noqa: SIM105, since `contextlib` may be gone too.
            super().__del__()
        except AttributeError:  # At exit, the modules that closing needs can be gone already.
            pass

    def links_among(self, folder: str, directories: Collection[str]) -> set[str]:
        """Whatever the server does not plainly show as a directory counts as a link."""
        real, links = set(), []
        for line in self._long_listing(folder):
            words = line.split(maxsplit=8)
            if words[2:3] == ["<DIR>"]:  # This is how FTP servers on Windows format a listing.
                real.add(line.split(maxsplit=3)[-1])
            elif line.startswith("d"):
                real.add(words[-1])
            elif line.startswith("l"):
                links.append(words[-1])
        return {
            name
            for name in directories
            if name.lstrip() not in real or any(link.startswith(f"{name.lstrip()} -> ") for link in links)
        }

    def rights(self, path: str) -> Rights | None:
        folder, name = posixpath.split(path)
        for words in (line.split(maxsplit=8) for line in self._long_listing(folder)):
            if words[8:] == [name.lstrip()] and words[0].startswith("-"):
                mode = sum(0o400 >> bit for bit, letter in enumerate(words[0][1:10]) if letter in "rwxst")
                return Rights(mode, words[2], words[3])
        return None

    def set_rights(self, path: str, rights: Rights) -> None:
        with contextlib.suppress(ftplib.error_perm):
            self.ftp.sendcmd(f"SITE CHMOD {rights.mode:03o} {path}")

    def _long_listing(self, folder: str) -> list[str]:
        """From inside the folder, because servers disagree on a path after `-a`, and expand wildcards."""
        lines: list[str] = []
        before = self.ftp.pwd()
        self.ftp.cwd(folder)
        self.ftp.retrlines("LIST -a", lines.append)
        self.ftp.cwd(before)
        return lines
