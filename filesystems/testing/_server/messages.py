"""Requests, replies, and what the log keeps of them."""

from __future__ import annotations

import json
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from http.client import responses
from typing import Any
from urllib.parse import unquote_plus

from .faults import Fault

Piece = bytes | memoryview
Body = bytes | bytearray | memoryview | mmap.mmap
Headers = list[tuple[str, str]]

_ENCODER = json.JSONEncoder(check_circular=False)


@dataclass(slots=True)
class RequestRecord:
    """One request in the log. It is complete before the client can see the reply.

    Header names are in lower case, and byte counts cover bodies only. `status` is None while the request
    runs, and if it was dropped before it was handled. `fault` is the kind of the fault that hit it.
    `items` holds the calls inside a batch.
    """

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    op: str = "unknown"
    bucket: str | None = None
    name: str | None = None
    status: int | None = None
    bytes_in: int = 0
    bytes_out: int = 0
    connection: int = 0
    fault: int | str | None = None
    time: float = 0.0
    items: Sequence[RequestRecord] = ()


class Request:
    """A parsed request head. The connection fills in the body, and the service what it is about."""

    __slots__ = ("body", "extra_faults", "fault", "header_lines", "record", "scheme", "target", "version")

    def __init__(self, head: str, scheme: str) -> None:
        first, *self.header_lines = head.split("\r\n")
        method, target, self.version = first.split(" ")
        # A server must also accept a whole URL here (RFC 9112, section 3.2.2).
        self.target = "/" + target.split("/", 3)[-1] if target.startswith(("http://", "https://")) else target
        headers = {}
        for line in self.header_lines:
            name, value = line.split(":", 1)
            headers[name.lower()] = value.strip()
        path, _, query = self.target.partition("?")
        self.record = RequestRecord(method, path, parse_query(query), headers)
        self.scheme = scheme
        self.body: Body = b""
        self.fault: Fault | None = None
        self.extra_faults: frozenset[str] = frozenset()  # kinds that make sense only for some requests

    def suffers(self, *kinds: str) -> bool:
        return self.record.fault in kinds


@dataclass(slots=True)
class Reply:
    status: int
    headers: Headers = field(default_factory=list)
    body: Sequence[Piece] = ()
    chunked: bool = False
    declared_length: int | None = None  # for a reply to HEAD whose body is not at hand

    @property
    def length(self) -> int:
        return sum(map(len, self.body))

    def copy(self) -> Reply:
        return Reply(self.status, list(self.headers), self.body)

    def head(self) -> bytes:
        lines = [f"HTTP/1.1 {self.status} {responses.get(self.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in self.headers]
        if self.chunked:
            lines.append("Transfer-Encoding: chunked")
        elif self.status not in (204, 304):
            length = self.length if self.declared_length is None else self.declared_length
            lines.append(f"Content-Length: {length}")
        return "\r\n".join([*lines, "\r\n"]).encode("latin-1")


def json_reply(value: Any, status: int = 200) -> Reply:
    return Reply(
        status, [("Content-Type", "application/json; charset=UTF-8")], [_ENCODER.encode(value).encode()]
    )


def text_reply(text: str, status: int = 200) -> Reply:
    return Reply(status, [("Content-Type", "text/plain; charset=utf-8")], [text.encode()])


def parse_query(query: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if "%" not in query and "+" not in query:
        return {key: value for key, _, value in pairs}
    return {unquote_plus(key): unquote_plus(value, errors="strict") for key, _, value in pairs}


def split_pieces(pieces: Iterable[Piece], offset: int) -> tuple[list[Piece], list[Piece]]:
    """The bytes before and from `offset`, without copying them."""
    before: list[Piece] = []
    after: list[Piece] = []
    for piece in pieces:
        if offset >= len(piece):
            before.append(piece)
        elif offset <= 0:
            after.append(piece)
        else:
            before.append(memoryview(piece)[:offset])
            after.append(memoryview(piece)[offset:])
        offset -= len(piece)
    return before, after


def flip_one_bit(pieces: Sequence[Piece], offset: int | None) -> list[Piece]:
    """Damage the byte at `offset`, or the middle one. The pieces themselves stay as they are."""
    length = sum(map(len, pieces))
    before, after = split_pieces(pieces, length // 2 if offset is None else min(offset, length - 1))
    (victim, *_), rest = split_pieces([piece for piece in after if piece], 1)
    return [*before, bytes([victim[0] ^ 1]), *rest]
