"""The process's open connections: how many there are, which are idle, and when those are closed."""

from __future__ import annotations

import contextlib
import time
from collections import deque

from filesystems._core.http import curl
from filesystems._core.runtime import process, scheduler
from filesystems._core.runtime.workers import OutOfThreadsError, spawn

IDLE_SECONDS = 30.0
#: Kept open beyond one for each transfer, so that a token refresh or a second host closes no other.
_SPARE_CONNECTIONS = 2
#: While connections are being opened, the free descriptors are counted this often.
_RECOUNT_SECONDS = 1.0

#: How many transfers each `Connections`, in use or idle, has had at once.
_widths: dict[Connections, int] = {}
#: The first deque has lone easy handles, and the second has multi handles. In each, those with several
#: connections are at the left end, where a batch takes them, and the others are at the right.
_idle: tuple[deque[Connections], ...] = (deque(), deque())
_reapers: set[object] = set()
_inherited: list[Connections] = []
_next_count = 0.0


class Connections:
    """Handles that one thread uses at a time: a multi handle with its easy handles, or one easy handle."""

    def __init__(self, multi: bool) -> None:
        self.multi = curl.Multi() if multi else None
        self._easies: list[curl.Easy] = []
        self.spare: list[curl.Easy] = []
        self._idle_since = 0.0
        _widths[self] = 0

    @classmethod
    def take(cls, multi: bool, wide: bool = False) -> Connections:
        try:
            return _idle[multi].popleft() if wide else _idle[multi].pop()
        except IndexError:
            return cls(multi)

    def obtainable(self, wanted: int) -> int:
        """How many of `wanted` handles `easy` can give within the limit on connections."""
        if wanted <= len(self.spare):
            return wanted
        _count_descriptors()
        in_use = sum(_widths.values()) - sum(len(each._easies) for each in [*_idle[0], *_idle[1]])
        return min(len(self.spare) + max(scheduler.limits().requests - in_use, 0), wanted)

    def easy(self) -> curl.Easy:
        """A free handle. Idle connections are closed to stay within the limit."""
        if self.spare:
            return self.spare.pop()
        _count_descriptors()
        while sum(_widths.values()) >= scheduler.limits().requests and _close_oldest():
            pass
        self._easies.append(easy := curl.Easy())
        _widths[self] = len(self._easies)
        if self.multi:
            self.multi.keep_connections(len(self._easies) + _SPARE_CONNECTIONS)
        return easy

    def give_back(self) -> None:
        self.spare = self._easies[:]
        self._idle_since = time.monotonic()
        idle = _idle[self.multi is not None]
        (idle.appendleft if len(self._easies) > 1 else idle.append)(self)
        if not _reapers:
            _reapers.add(reaper := object())
            try:
                spawn(lambda: _close_when_idle(reaper))
            except OutOfThreadsError:  # The next call tries again.
                _reapers.discard(reaper)

    def close(self) -> None:
        _widths.pop(self, None)
        if self.multi:
            self.multi.close()
        while self._easies:
            self._easies.pop().close()


def _count_descriptors() -> None:
    global _next_count
    if (now := time.monotonic()) >= _next_count and (sockets := sum(_widths.values())):
        _next_count = now + _RECOUNT_SECONDS
        scheduler.count_descriptors(ours=sockets + 2 * len(_widths))  # libcurl keeps a pair to wake itself.


def _close_oldest(before: float = float("inf")) -> bool:
    """Close the connections that have been idle longest, unless they became idle after `before`."""
    oldest = min([*_idle[0], *_idle[1]], key=lambda each: each._idle_since, default=None)
    if oldest is None or oldest._idle_since > before:
        return False
    with contextlib.suppress(ValueError, IndexError):  # Another thread took it.
        _idle[oldest.multi is not None].remove(oldest)
        oldest.close()
    return True


def _close_when_idle(reaper: object) -> None:
    while any(_idle):
        _reapers.add(reaper)
        time.sleep(IDLE_SECONDS / 4)
        while _close_oldest(time.monotonic() - IDLE_SECONDS):
            pass
        _reapers.discard(reaper)
    _reapers.discard(reaper)


@process.after_fork
def _abandon_handles() -> None:
    # Closing one would send a TLS goodbye on the parent's connection. They stay referenced because
    # the C library still points into their buffers.
    _inherited.extend(_widths)
    _widths.clear()
    _reapers.clear()
    for idle in _idle:
        idle.clear()
