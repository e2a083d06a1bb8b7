"""Touching memory before a clock runs.

A virtual machine hands pages that have been free for a few seconds back to its host, and then takes over a
second a GB to get them again. That is no cost of a client or a link, and falls on the runs by chance.
"""

from __future__ import annotations

import mmap
import threading


def _touched(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))
    return memory


def refresh_free_memory(size: int) -> None:
    """The system hands out next what was freed last."""
    _touched(size).close()


class UploadMemory:
    """Where the fake receives large bodies. It is handed out in order, and all taken back for each run."""

    def __init__(self) -> None:
        self._memory, self._used, self._lock = memoryview(b""), 0, threading.Lock()

    def prepare(self, size: int) -> None:
        """Begin a run that uploads about `size` bytes."""
        self._used = 0
        if size > len(self._memory):
            self._memory = memoryview(b"")  # So that both are never held at once.
            self._memory = memoryview(_touched(size + size // 16))

    def take(self, size: int) -> memoryview | None:
        with self._lock:
            if self._used + size > len(self._memory):
                return None
            self._used += size
            return self._memory[self._used - size : self._used]
