"""Memory for what the fake receives, touched before any clock runs.

A virtual machine can take over a second to find a GB of fresh pages. That is no cost of a client or a link,
and it would make the server the limit of every large upload.
"""

from __future__ import annotations

import mmap
import threading


class UploadMemory:
    """It is handed out in order, and all taken back once a run's objects are deleted."""

    def __init__(self) -> None:
        self._memory, self._used, self._lock = memoryview(b""), 0, threading.Lock()

    def prepare(self, size: int) -> None:
        """Begin a run that uploads about `size` bytes."""
        self._used = 0
        if size > len(self._memory):
            self._memory = memoryview(b"")  # So that both are never held at once.
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
            self._memory = memoryview(mmap.mmap(-1, size + size // 16, flags=flags))

    def take(self, size: int) -> memoryview | None:
        with self._lock:
            if self._used + size > len(self._memory):
                return None
            self._used += size
            return self._memory[self._used - size : self._used]
