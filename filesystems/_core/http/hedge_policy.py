"""When a read has waited long enough to be worth a second request."""

from __future__ import annotations

import functools
from collections import deque

_MIN_SAMPLES = 8
_MIN_DELAY = 0.05
#: The share of requests that may be hedged, so that a slow service gets little extra load.
_SHARE = 0.04
#: How many unused hedges can be saved up.
_MAX_SAVED = 8.0


class HedgePolicy:
    """Learns one server's time to first byte. Races between threads only blur the estimate."""

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=64)
        self._seen = 0
        self._credit = 2.0
        #: Seconds of silence after which to ask again, or None while too little is known.
        self.delay: float | None = None

    def record(self, seconds_to_first_byte: float) -> None:
        self._samples.append(seconds_to_first_byte)
        self._credit = min(self._credit + _SHARE, _MAX_SAVED)
        self._seen += 1
        if self._seen % _MIN_SAMPLES == 0:
            ordered = sorted(self._samples)
            self.delay = max(3 * ordered[len(ordered) * 3 // 4], _MIN_DELAY)

    def spend(self) -> bool:
        if self._credit < 1:
            return False
        self._credit -= 1
        return True


@functools.lru_cache(maxsize=256)
def policy_of_server(_server: str) -> HedgePolicy:
    return HedgePolicy()
