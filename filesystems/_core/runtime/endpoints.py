"""What requests have shown about the way to each bucket: its delay, its speeds, and whether it is overloaded.

`widths.py` turns that into decisions. There is no lock, because a race between threads only blurs a figure.
"""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from filesystems._core.contract.options import KIB, Options
from filesystems._core.runtime.process import after_fork

#: A shorter transfer says more about the delay than about the speed.
LONG_TRANSFER = 256 * KIB
#: A verdict rests on so many transfers, or on as many as were under way together.
_ROUND = 8
#: Totals that differ by less than this factor count as equal.
_NOISE = 1.2
#: A transfer is slow if it risks a timeout. So is one that others slow down so much, unless it is quick.
_SLOW_SECONDS, _SLOWDOWN, _QUICK_SECONDS = 5.0, 4, 1.0
#: With fewer transfers, one that straggles would leave the link idle.
LEAST_TRANSFERS = 4
#: The best total is forgotten once enough transfers at once have fallen short of it for so long.
_SHORTFALL_SECONDS = 10.0
#: The shortest time to first byte stands for so long.
_DELAY_SECONDS = 60.0
#: After a refusal, so many replies allow one more request at once, and so many seconds twice as many.
_REPLIES_PER_STEP, _DOUBLING_SECONDS = 4, 2.0
#: Refusals are chance, or concern single objects, unless they are this share of about so many last replies.
_OVERLOAD_SHARE, _RECENT_REPLIES = 1 / 5, 32
#: The first cut leaves at least half so many requests at once.
_LEAST_CROWD = 32
#: When none has followed for so long, there is no limit.
_FORGIVEN_SECONDS = 20.0
_MAX_ENDPOINTS = 1024


class Start(NamedTuple):
    """A flow's clocks as a request began."""

    time: float
    request_seconds: float
    #: It made the crowd larger than ever, so it pays for a handshake and for TCP's slow start.
    connects: bool
    #: How many were under way, with this one.
    crowd: int


class Flow:
    """One direction. It looks for the fewest transfers at once that reach the highest total speed.

    A transfer's crowd is how many requests were under way during it, on average. Their total speed is taken
    to be its own speed times its crowd, so the first few of a wave to end already give a verdict.
    """

    def __init__(self) -> None:
        self.under_way: set[object] = set()
        #: The most requests that were under way at once.
        self.connections = 0
        #: The time that all requests have spent under way, up to `_counted_until`.
        self._request_seconds = self._counted_until = 0.0
        #: The size, seconds and crowd of the transfers since the last verdict.
        self._round: list[tuple[int, float, float]] = []
        self._start_over()

    def _start_over(self) -> None:
        #: The most bytes a second, of one connection and of all together. Zero until measured.
        self.connection = self.total = 0.0
        #: The fewest transfers at once that reached the total.
        self._enough = 0.0
        #: How many to try next, and whether more were tried in vain.
        self.wanted, self.is_full = 0.0, False
        #: The highest total that any one transfer has suggested. It is known before the first verdict.
        self.hint = 0.0
        self._short_since = math.inf

    def begin(self, request: object) -> Start:
        now = self._count()
        self.under_way.add(request)
        if connects := len(self.under_way) > self.connections:
            self.connections += 1
        return Start(now, self._request_seconds, connects, len(self.under_way))

    def end(self, request: object, start: Start, size: int, first_byte: float) -> None:
        """`size` is how many bytes it moved, or 0 if it failed."""
        now = self._count()
        self.under_way.discard(request)
        if size < LONG_TRANSFER or (seconds := now - start.time) <= 0:
            return
        moving = max(seconds - first_byte, seconds / 10)  # The delay may have fallen since it was measured.
        self.connection = connection = max(self.connection, size / moving)
        crowd = max((self._request_seconds - start.request_seconds) / seconds, 1)
        # Those that came later may have moved nothing yet.
        self.hint = max(self.hint, min(crowd, start.crowd) * size / seconds, connection)
        if start.connects and not _is_slow(seconds, first_byte + size / connection):
            return
        self._round.append((size, seconds, crowd))
        if len(transfers := self._round) >= min(round(crowd), _ROUND):
            self._round = []
            moved, seconds, crowd = (sum(column) / len(column) for column in zip(*transfers, strict=True))
            self._judge(crowd * moved / seconds, crowd, _is_slow(seconds, first_byte + moved / connection))

    def _count(self) -> float:
        now = time.monotonic()
        self._request_seconds += len(self.under_way) * (now - self._counted_until)
        self._counted_until = now
        return now

    def _judge(self, total: float, crowd: float, is_slow: bool) -> None:
        """`crowd` transfers at once reached `total`.

        From each new best, try twice as many if the total grew nearly as the crowd did. Otherwise try a few
        more, or fewer if they were slow. Without a new best, stay, which shows when the link gets faster.
        """
        has_risen = total > self.total * _NOISE
        has_fallen, were_enough = total * _NOISE <= self.total, crowd * _NOISE > self._enough
        now = self._counted_until
        self._short_since = min(self._short_since, now) if has_fallen and were_enough else math.inf
        if has_risen or (crowd < self._enough and not has_fallen):
            widening = crowd / (self._enough or crowd)
            has_paid = widening > _NOISE and total > self.total * math.sqrt(widening)
            self.total, self._enough = max(total, self.total), crowd
            tries_fewer = is_slow and crowd > LEAST_TRANSFERS * _NOISE
            self.wanted = crowd * (2 if has_paid else 0.5 if tries_fewer else 1.5)
            self.is_full = is_slow or (self.is_full and not has_risen)
        elif were_enough and (total * _SLOWDOWN < self.total or now > self._short_since + _SHORTFALL_SECONDS):
            self._start_over()  # It is no longer the link that was measured.
        elif is_slow:  # Where fewer were slow too and moved less, it is each connection that is slow.
            self.wanted = min(self.wanted, self._enough) if were_enough else self._enough * 1.5
            self.is_full = True
        elif crowd > self._enough * _NOISE:
            self.wanted, self.is_full = min(self.wanted, self._enough * 1.5), True


def _is_slow(seconds: float, seconds_alone: float) -> bool:
    return seconds > min(max(seconds_alone * _SLOWDOWN, _QUICK_SECONDS), _SLOW_SECONDS)


class Endpoint:
    """One bucket at one server. Buckets of one service can be in different regions, and throttle apart."""

    def __init__(self) -> None:
        self.down, self.up = Flow(), Flow()
        #: The shortest recent time to first byte, without connecting. Zero until measured.
        self.first_byte = 0.0
        self._first_byte_until, self._server = 0.0, ""
        #: How many requests at once were allowed at the last refusal, and when that was.
        self._allowed, self._refused_at = math.inf, 0.0
        self._refused_share = 0.0

    def note_first_byte(self, server: str, seconds: float) -> None:
        """The `server` differs for a login, whose delay must not stand for the bucket's."""
        now = time.monotonic()
        if seconds < self.first_byte or now > self._first_byte_until or server != self._server:
            self.first_byte, self._first_byte_until, self._server = seconds, now + _DELAY_SECONDS, server

    def note_refusal(self, start: Start) -> None:
        """The service asked us to slow down. Requests that were sent before the last cut cause no other."""
        self._refused_share += (1 - self._refused_share) / _RECENT_REPLIES
        if self._refused_share > _OVERLOAD_SHARE and start.time >= self._refused_at:
            crowd = max(len(self.down.under_way) + len(self.up.under_way), _LEAST_CROWD)
            self._allowed, self._refused_at = max(min(self.allowed(), crowd) / 2, 1), time.monotonic()

    def note_success(self) -> None:
        self._refused_share -= self._refused_share / _RECENT_REPLIES
        self._allowed += 1 / _REPLIES_PER_STEP

    def allowed(self) -> float:
        """How many requests may be under way. It is infinite unless the service refused some of late."""
        if self._allowed == math.inf:
            return math.inf
        seconds = time.monotonic() - self._refused_at
        return self._allowed * 2 ** (seconds / _DOUBLING_SECONDS) if seconds < _FORGIVEN_SECONDS else math.inf


_endpoints: dict[str, Endpoint] = {}


def endpoint_of(options: Options) -> Endpoint:
    if (endpoint := _endpoints.get(options._place)) is None:
        if len(_endpoints) >= _MAX_ENDPOINTS:
            forget()
        endpoint = _endpoints.setdefault(options._place, Endpoint())
    return endpoint


def forget() -> None:
    _endpoints.clear()


@after_fork
def _keep_only_what_was_learnt() -> None:
    for endpoint in _endpoints.values():
        for flow in (endpoint.down, endpoint.up):
            flow.under_way.clear()
            flow.connections = 0
