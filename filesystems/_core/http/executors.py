"""The two ways to carry out exchanges. In both, one thread starts them and collects their outcomes."""

from __future__ import annotations

import contextlib
import errno
import queue
from typing import cast

from filesystems import errors
from filesystems._core.http import curl
from filesystems._core.http.connections import Connections
from filesystems._core.http.exchange import Exchange
from filesystems._core.http.messages import Response
from filesystems._core.runtime.workers import OutOfThreadsError, spawn

Outcome = Response | errors.FilesystemError


class Loop:
    """Small transfers, all on the calling thread. With a thread each, they would queue for the GIL."""

    def __init__(self, wide: bool) -> None:
        self._connections = Connections.take(multi=True, wide=wide)
        self._multi = cast(curl.Multi, self._connections.multi)
        self._running: dict[curl.Easy, Exchange] = {}

    def connections_for(self, wanted: int) -> int:
        """For how many of `wanted` more transfers there are connections. One can always run."""
        return max(self._connections.obtainable(wanted), not self._running)

    def start(self, exchange: Exchange) -> None:
        easy = self._connections.easy()
        self._running[easy] = exchange
        exchange.begin(easy)
        self._multi.add(easy)

    def collect(self, seconds: float) -> list[tuple[Exchange, Outcome]]:
        return [self._finish(easy, code) for easy, code in self._multi.advance(seconds)]

    def _stop(self, easy: curl.Easy) -> None:
        self._multi.remove(easy)
        self._finish(easy, 0)

    def _finish(self, easy: curl.Easy, code: int) -> tuple[Exchange, Outcome]:
        exchange = self._running.pop(easy)
        self._connections.spare.append(easy)
        try:
            return exchange, exchange.finish(code)
        except errors.FilesystemError as error:
            return exchange, error

    def abandon(self, exchange: Exchange) -> None:
        exchange.cancel()
        if exchange.easy and self._running.get(exchange.easy) is exchange:
            self._stop(exchange.easy)

    def wake(self) -> None:
        self._multi.wake()

    def close(self) -> None:
        for easy, exchange in list(self._running.items()):
            exchange.cancel()
            self._stop(easy)
        self._connections.give_back()


class Threads:
    """Large transfers, each as one C call on a thread of its own. A loop would put all TLS on one core."""

    def __init__(self) -> None:
        self._finished: queue.SimpleQueue[tuple[Exchange, Outcome] | None] = queue.SimpleQueue()

    def connections_for(self, wanted: int) -> int:
        return wanted

    def start(self, exchange: Exchange) -> None:
        def transfer() -> None:
            self._finished.put((exchange, _perform(exchange)))

        try:
            spawn(transfer)
        except OutOfThreadsError:
            transfer()

    def collect(self, seconds: float) -> list[tuple[Exchange, Outcome]]:
        found = []
        with contextlib.suppress(queue.Empty):
            found.append(self._finished.get(timeout=seconds))
            while not self._finished.empty():
                found.append(self._finished.get())
        return list(filter(None, found))

    def abandon(self, exchange: Exchange) -> None:
        """The transfer's thread notices within a second, and cleans up."""
        exchange.cancel()

    def wake(self) -> None:
        self._finished.put(None)

    def close(self) -> None:
        """Each transfer gives its own connection back."""


def _perform(exchange: Exchange) -> Outcome:
    connections = Connections.take(multi=False)
    try:
        easy = connections.easy()
        exchange.begin(easy)
        return exchange.finish(easy.perform())
    except errors.FilesystemError as error:
        return error
    except MemoryError:
        return errors.from_os_error(OSError(errno.ENOMEM, "out of memory"))
    except Exception as error:  # The caller waits for an outcome, whatever happens.
        return errors.InternalError(f"the transfer could not start: {error}")
    finally:
        connections.give_back()
