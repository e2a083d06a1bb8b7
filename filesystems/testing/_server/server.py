"""The server: a thread for each connection, and the course of one request through faults and the link."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection
from typing import ClassVar, Self

from .connection import Connection, fresh_memory
from .fault_plan import FaultPlan
from .faults import Fault
from .link import Link, Pacer, Wire
from .log import Counters, RequestLog
from .messages import Body, Piece, Reply, Request, RequestRecord, flip_one_bit, split_pieces, text_reply

Handler = Callable[[], Reply]

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
CONTROL = "control"  # the op of requests that steer the server; they skip the log, faults and link

_BACKLOG = 4096
_STOP_SECONDS = 2.0
_GARBAGE = b'<html>\xff\xfe{"kind": "not what was asked for'

logger = logging.getLogger("filesystems.testing")


class _Reset(ConnectionError):
    """Ends a connection with a TCP reset."""


class Server:
    """Subclasses provide the service by overriding `_route`."""

    OPS: ClassVar[Collection[str]]

    def __init__(
        self, host: str, port: int, tls: bool, link: Link | None, seed: int, log_limit: int | None
    ) -> None:
        if host not in LOOPBACK_HOSTS:
            raise ValueError(f"a fake server listens only on {' or '.join(LOOPBACK_HOSTS)}, not on {host!r}")
        self.host, self.port, self.tls, self.link = host, port, tls, link
        self.ca_file: str | None = None
        self._context: ssl.SSLContext | None = None
        self._faults = FaultPlan(seed)
        self._log = RequestLog(log_limit)
        self._uplink, self._downlink = Wire(), Wire()
        self._stopping = threading.Event()
        self._acceptor: threading.Thread | None = None
        self._connections: dict[Connection, threading.Thread] = {}
        self._callback_errors: list[Exception] = []
        self._pid = 0

    @property
    def url(self) -> str:
        """The address to give clients as their endpoint."""
        if not self.port:
            raise RuntimeError("the server has no URL until it is started")
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    @property
    def requests(self) -> list[RequestRecord]:
        """A `RequestRecord` for each request in the log, in order of arrival."""
        return self._log.records()

    def counters(self) -> Counters:
        """The totals of the requests since the log was last cleared."""
        return self._log.counters()

    def clear_log(self) -> None:
        """Empty the log and the counters."""
        self._log.clear()

    def inject(self, fault: Fault) -> Fault:
        """Arm a fault, and return it."""
        if unknown := set(fault.ops) - set(self.OPS):
            raise ValueError(f"no request has the op {min(unknown)!r}; the ops are {sorted(self.OPS)}")
        self._faults.add(fault)
        return fault

    def clear_faults(self) -> None:
        """Disarm all faults, and release the requests that they hold."""
        self._faults.clear()

    def drop_connections(self) -> None:
        """Close every open connection, as a service does with idle ones."""
        for connection in self._connections.copy():
            connection.interrupt()

    def start(self) -> Self:
        """Listen. A stopped server starts again on the same port, with its data."""
        if self._acceptor:
            return self
        if self.tls:
            from .tls import identity

            self._context, self.ca_file = identity()
        listener = socket.create_server(("127.0.0.1", self.port), backlog=_BACKLOG)
        self.port, self._pid = listener.getsockname()[1], os.getpid()
        self._stopping.clear()
        self._acceptor = threading.Thread(target=self._accept, args=[listener], name="fake", daemon=True)
        self._acceptor.start()
        return self

    def stop(self) -> None:
        """Close everything. Raises what a fault's `then` raised, which nobody else could see."""
        if not self._acceptor or os.getpid() != self._pid:  # a forked child shares the parent's sockets
            return
        self._stopping.set()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            pass  # the one portable way to wake accept()
        self._acceptor.join()
        self._acceptor = None
        self.drop_connections()
        self.clear_faults()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._connections.copy().values():
            thread.join(max(0, deadline - time.monotonic()))
        if self._callback_errors:
            first, self._callback_errors = self._callback_errors[0], []
            raise first

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _route(self, request: Request) -> Handler:
        """Say in the record what the request is about. Only the start of its body is there yet."""
        raise NotImplementedError

    def _error_reply(self, request: Request, status: int, message: str) -> Reply:
        return text_reply(message, status)

    def _memory_for(self, size: int) -> Body:
        """Where a request's body is received."""
        return fresh_memory(size)

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            for number in itertools.count(1):
                try:
                    connection = Connection(listener.accept()[0], number)
                except OSError as error:  # out of file descriptors, or the client left already
                    logger.warning("the fake server could not accept a connection: %s", error)
                    if self._stopping.wait(0.05):
                        return
                    continue
                if self._stopping.is_set():
                    connection.close()
                    with contextlib.suppress(OSError):  # a forked child may hold the port open too
                        listener.shutdown(socket.SHUT_RDWR)
                    return
                thread = threading.Thread(target=self._serve, args=[connection], name="fake", daemon=True)
                self._connections[connection] = thread
                thread.start()

    def _serve(self, connection: Connection) -> None:
        try:
            connection.negotiate(self._context)
            first = True
            while not self._stopping.is_set() and self._exchange(connection, first):
                first = False
            connection.interrupt()
        except _Reset:
            with contextlib.suppress(OSError):
                connection.reset_on_close()
        except OSError:
            pass  # the client is gone
        except ValueError as error:
            reply = text_reply(f"Malformed HTTP request: {error}", 400)
            reply.headers.append(("Connection", "close"))
            with contextlib.suppress(OSError):
                connection.send(reply.head(), reply.body, None)
        finally:
            connection.close()
            del self._connections[connection]

    def _exchange(self, connection: Connection, first: bool) -> bool:
        """Serve one request, and return whether the connection stays open."""
        request = connection.read_head()
        record = request.record
        record.time = time.monotonic()
        length = connection.preview_body(request)
        handler = self._route(request)
        if record.op == CONTROL:
            request.body = connection.read_body(length, None)
            reply = self._run(request, handler)
            connection.send(reply.head(), reply.body, None)
            return False

        if first:
            self._await_handshakes(connection)
            record.time = time.monotonic()
        if request.body:
            request.extra_faults |= {"stall_upload"}
        self._faults.assign(request, record.op)
        totals = self._log.add(record)
        if first:
            self._log.count_connection()
        try:
            self._receive(connection, request, length)
            due = time.monotonic() + (self.link.latency if self.link else 0)
            reply = self._answer(connection, request, handler)
        finally:
            self._log.count(totals, bytes_in=record.bytes_in, faults=request.fault is not None)
        whole = self._deliver(connection, request, reply, due, totals)
        return whole and request.version == "HTTP/1.1" and record.headers.get("connection") != "close"

    def _await_handshakes(self, connection: Connection) -> None:
        """Hold a first request until it could have been sent: TCP and TLS 1.3 take a round trip each."""
        if link := self.link:
            round_trips = 2 if connection.scheme == "https" else 1
            self._stopping.wait(connection.accepted + round_trips * link.latency - time.monotonic())

    def _pacer(self, request: Request, wire: Wire, start: float) -> Pacer | None:
        if request.fault and request.suffers("trickle"):
            return Pacer(Link(0, request.fault.rate, None), wire, start, request.fault.cleared)
        link = self.link
        return Pacer(link, wire, start, self._stopping) if link else None

    def _receive(self, connection: Connection, request: Request, length: int) -> None:
        if request.fault and request.suffers("stall_upload"):
            request.fault.cleared.wait()
            raise _Reset
        if request.body:
            pacer = self._pacer(request, self._uplink, request.record.time)
            if length:
                request.body = connection.read_body(length, pacer, self._memory_for)
            elif pacer:  # it came chunked, and is here already
                pacer.wait(len(request.body))
        request.record.bytes_in = len(request.body)

    def _answer(self, connection: Connection, request: Request, handler: Handler) -> Reply:
        fault = request.fault
        if fault is None:
            return self._run(request, handler)
        if fault.kind == "reset":
            self._call_back(fault)
            raise _Reset
        if fault.kind == "stall":
            connection.stall(fault.cleared)
        elif fault.kind == "delay":
            fault.cleared.wait(fault.seconds)
        if self._stopping.is_set():
            raise _Reset

        if isinstance(fault.kind, int):
            reply = self._status_fault(request, fault, fault.kind)
        elif fault.kind == "malformed":
            reply = Reply(200, body=[_GARBAGE if fault.body is None else fault.body.encode()])
        else:
            reply = self._run(request, handler)

        if fault.kind == "corrupt_download":
            if reply.status in (200, 206) and reply.length:
                reply.body = flip_one_bit(reply.body, fault.after_bytes)
            else:
                self._faults.take_back(request)
        elif fault.kind in ("cut", "stall_body") and 0 < reply.length <= (fault.after_bytes or 0):
            self._faults.take_back(request)
        if request.fault:
            self._call_back(fault)
        return reply

    def _status_fault(self, request: Request, fault: Fault, status: int) -> Reply:
        reply = self._error_reply(request, status, f"Injected fault: HTTP {status}.")
        if fault.body is not None:
            reply.body = [fault.body.encode()]
        if fault.retry_after is not None:
            reply.headers.append(("Retry-After", str(fault.retry_after).removesuffix(".0")))
        return reply

    def _run(self, request: Request, handler: Handler) -> Reply:
        try:
            return handler()
        except Exception as error:
            logger.exception("the fake server failed on %s %s", request.record.method, request.record.path)
            return self._error_reply(request, 500, f"The fake server failed: {error!r}")

    def _call_back(self, fault: Fault) -> None:
        try:
            if fault.then:
                fault.then()
        except Exception as error:
            self._callback_errors.append(error)

    def _deliver(
        self, connection: Connection, request: Request, reply: Reply, due: float, totals: Counters
    ) -> bool:
        """Send the reply, and return whether all of it went out."""
        record, fault = request.record, request.fault
        record.status = reply.status
        head = reply.head()
        if record.method == "HEAD" or reply.status in (204, 304):
            reply.body, reply.chunked = (), False
        length = reply.length
        pacer = self._pacer(request, self._downlink, due)
        if request.suffers("lost_reply") or (request.suffers("cut") and not length):
            raise _Reset

        now: list[Piece] = list(reply.body)
        later: list[Piece] = []
        if fault and request.suffers("cut", "stall_body"):
            now, later = split_pieces(now, length // 2 if fault.after_bytes is None else fault.after_bytes)
            if not length:
                connection.stall(fault.cleared)
        planned = sum(map(len, now))
        if reply.chunked:
            if length:
                head += b"%x\r\n" % length
            (later or now).append(b"\r\n0\r\n\r\n" if length else b"0\r\n\r\n")

        # Counted before sending, so that no client sees bytes that the log does not; put right afterwards.
        record.bytes_out, connection.sent = planned, 0
        self._log.count(totals, bytes_out=planned)
        try:
            connection.send(head, now, pacer)
            if fault and later and fault.kind == "stall_body":
                connection.stall(fault.cleared)
                self._log.count(totals, bytes_out=length - planned)
                record.bytes_out = length
                connection.send(b"", later, pacer)
        except OSError:
            sent = min(connection.sent, record.bytes_out)
            self._log.count(totals, bytes_out=sent - record.bytes_out)
            record.bytes_out = sent
            raise
        return not request.suffers("cut")
