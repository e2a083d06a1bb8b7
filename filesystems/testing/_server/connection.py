"""HTTP/1.1 framing on one socket, with as few copies and system calls as Python allows."""

from __future__ import annotations

import contextlib
import mmap
import selectors
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable, Sequence

from filesystems._core import platform

from .link import Pacer
from .messages import Body, Piece, Request

_SMALL = 1 << 16
_HUGE_PAGE = 2 << 20
_LONGEST_HEAD = 1 << 16
_LONGEST_BODY = 5 << 30
_PREVIEW = 1 << 14
_TLS_HANDSHAKE = b"\x16"
_STALL_POLL_SECONDS = 0.01


def fresh_memory(size: int) -> Body:
    if size < _HUGE_PAGE or sys.platform != "linux":
        return bytearray(size)
    # Touching fresh memory is the largest cost of an upload. A mapping moves that cost out of the GIL,
    # and huge pages remove most of it.
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):  # a kernel without huge pages
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def _checked_length(length: int) -> int:
    if not 0 <= length <= _LONGEST_BODY:
        raise ValueError(f"a request body must be 0 to {_LONGEST_BODY} bytes long, not {length}")
    return length


class Connection:
    """Raises OSError when the client is gone, and ValueError when it does not speak HTTP."""

    def __init__(self, sock: socket.socket, number: int) -> None:
        self.number = number
        self.accepted = time.monotonic()
        self.scheme = "http"
        self.sent = 0  # body bytes of the current reply
        self._socket = sock
        self._buffer = b""

    def negotiate(self, context: ssl.SSLContext | None) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context and self._socket.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
            secure = context.wrap_socket(self._socket, server_side=True, do_handshake_on_connect=False)
            self._socket, self.scheme = secure, "https"
            secure.do_handshake()

    def read_head(self) -> Request:
        request = Request(self._read_until(b"\r\n\r\n").decode("latin-1"), self.scheme)
        request.record.connection = self.number
        if request.record.headers.get("expect", "").lower() == "100-continue":
            self._socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        return request

    def preview_body(self, request: Request) -> int:
        """Put the start of the body in the request, and return how many bytes `read_body` must take.

        The start is enough to tell what a request is about. A chunked body is taken whole.
        """
        headers = request.record.headers
        if "chunked" in headers.get("transfer-encoding", ""):
            request.body = self._read_chunked()
            return 0
        length = _checked_length(int(headers.get("content-length", 0)))
        wanted = min(length, _PREVIEW)
        while len(self._buffer) < wanted:
            self._fill()
        request.body = self._buffer[:wanted]
        return length

    def read_body(
        self, length: int, pacer: Pacer | None, memory_for: Callable[[int], Body] = fresh_memory
    ) -> Body:
        start, self._buffer = self._buffer[:length], self._buffer[length:]
        done = len(start)
        if pacer:
            pacer.wait(done)
        if done == length:
            return start
        body = memory_for(length)
        view = memoryview(body)
        view[:done] = start
        flags = socket.MSG_WAITALL if self.scheme == "http" else 0
        while done < length:
            end = min(length, done + pacer.slice) if pacer else length
            size = end - done
            while done < end:
                received = self._socket.recv_into(view[done:end], 0, flags)
                if not received:
                    raise ConnectionResetError("the client hung up in mid-body")
                done += received
            if pacer:
                pacer.wait(size)
        return body

    def send(self, head: bytes, pieces: Sequence[Piece], pacer: Pacer | None) -> None:
        length = sum(map(len, pieces))
        if length <= (min(_SMALL, pacer.slice) if pacer else _SMALL):
            if pacer:
                pacer.wait(length)
            self._socket.sendall(b"".join([head, *pieces]))
            self.sent += length
            return
        if pacer:
            pacer.wait(0)
        self._socket.sendall(head)
        step = pacer.slice if pacer else _HUGE_PAGE
        for piece in pieces:
            view = memoryview(piece)
            for start in range(0, len(view), step):
                part = view[start : start + step]
                if pacer:
                    pacer.wait(len(part))
                self._socket.sendall(part)
                self.sent += len(part)

    def stall(self, until: threading.Event) -> None:
        """Stay silent until the event is set. Raises if the client has hung up by then."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            while not selector.select(0 if until.is_set() else _STALL_POLL_SECONDS):
                if until.is_set():
                    return
        raise ConnectionResetError("the client gave up")

    def reset_on_close(self) -> None:
        layout = "hh" if sys.platform == "win32" else "ii"
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack(layout, 1, 0))

    def interrupt(self) -> None:
        """End the stream, which also wakes the thread that is blocked on it."""
        with contextlib.suppress(OSError):
            # SSLSocket.shutdown would take the TLS state away from under that thread.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        platform.wake_receiver(self._socket.fileno())

    def close(self) -> None:
        self._socket.close()

    def _fill(self) -> None:
        data = self._socket.recv(_SMALL)
        if not data:
            raise ConnectionResetError("the client hung up")
        self._buffer += data

    def _read_until(self, mark: bytes) -> bytes:
        while (end := self._buffer.find(mark)) < 0:
            if len(self._buffer) > _LONGEST_HEAD:
                raise ValueError(f"the request head is longer than {_LONGEST_HEAD} bytes")
            self._fill()
        text, self._buffer = self._buffer[:end], self._buffer[end + len(mark) :]
        return text

    def _read_chunked(self) -> bytes:
        chunks = []
        while size := int(self._read_until(b"\r\n").partition(b";")[0], 16):
            chunks.append(self.read_body(_checked_length(size), None))
            self._read_until(b"\r\n")
        while self._read_until(b"\r\n"):  # trailers
            pass
        return b"".join(chunks)
