"""How DuckDB uses an open file. We know its own threads because no line of the program runs on them."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import IO, Any

from filesystems._core.runtime.process import fork_safe_lock
from filesystems.fsspec._names import Names

#: By thread and question, the file that the thread has opened last. Python gives a native thread a new state
#: for each call, so `threading.local` would not last.
_just_opened: weakref.WeakValueDictionary[tuple[int, str], Any] = weakref.WeakValueDictionary()


def _calling_module() -> str | None:
    """The module of the nearest Python code above this package's, if there is any."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else None


def _native_thread() -> int | None:
    """The thread's id, if DuckDB is loaded and no Python code is above this package's."""
    return threading.get_ident() if "duckdb" in sys.modules and _calling_module() is None else None


def _duckdbs_thread() -> int | None:
    """`_native_thread`, or a thread of the program's while DuckDB does a share of a query on it."""
    if "duckdb" in sys.modules and (_calling_module() or "duckdb").partition(".")[0] == "duckdb":
        return threading.get_ident()
    return None


def note_open(reader: object) -> None:
    """DuckDB asks the filesystem for the size and the time of each file that it has just opened."""
    if thread := _duckdbs_thread():
        _just_opened[thread, "size"] = _just_opened[thread, "modified"] = reader


def just_opened(fs: Names, path: Any, question: str) -> Any:
    """The open file that a question of DuckDB's is about, or None. It answers each question once.

    A call by the program never gets this answer, because the program may have heard of a new version since.
    """
    if (thread := _duckdbs_thread()) and (reader := _just_opened.pop((thread, question), None)):
        if reader.fs is fs and reader.path == fs._path(path) and not reader.closed:
            return reader
    return None


def methods_for_threads(file: IO[bytes]) -> dict[str, Callable[..., Any]]:
    """The methods to use in place of a file's own, once DuckDB is loaded."""
    if "duckdb" not in sys.modules:
        return {}
    seeks = _SeeksByThread(file)
    names = [name for name in ("read1", "readinto", "readline", "peek") if hasattr(file, name)]
    others = {name: functools.partial(seeks.call, getattr(file, name)) for name in names}
    return {**others, "seek": seeks.seek, "tell": seeks.tell, "read": seeks.read}


class _SeeksByThread:
    """DuckDB's threads share a file, and each calls `seek` and then `read` without holding a lock.

    So a read begins where its own thread has just sought, whatever the others did in between. All of the
    program's threads count as one, and therefore see an ordinary file. So does any reader that seeks from
    the end or by a distance, as pyarrow's threads do and DuckDB's never.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, fork_safe_lock()
        self._read_at: Callable[[int, int], bytes] | None = getattr(file, "read_at", None)
        #: The seeks that no read has followed yet, by native thread. The program's is under None.
        self._sought: dict[int | None, int] = {}
        self._is_ordinary = False

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._lock:
            if whence:
                self._is_ordinary = True
                self._sought.clear()
            position = self._file.seek(offset, whence)
            if not self._is_ordinary:
                self._sought.pop(threading.get_ident(), None)
                self._sought[_native_thread()] = position
            return position

    def _seeker(self) -> int | None:
        """A native thread may seek directly, and then read through a library's wrapper in Python."""
        return thread if (thread := threading.get_ident()) in self._sought else _native_thread()

    def tell(self) -> int:
        return self._sought.get(self._seeker(), self._file.tell())

    def read(self, size: int | None = -1) -> bytes:
        thread = self._seeker()
        if thread and self._read_at and size and size > 0:
            if (start := self._sought.pop(thread, None)) is not None:
                data = self._read_at(start, size)  # Without the lock, so that the threads wait together.
                with self._lock:
                    self._file.seek(start + len(data))
                return data
        return self.call(self._file.read, size)  # type: ignore[no-any-return]

    def call(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if (start := self._sought.pop(self._seeker(), None)) is None:
                self._sought.clear()  # The file is being read in order, by one thread after another.
            else:
                self._file.seek(start)
            return read(*args, **kwargs)
