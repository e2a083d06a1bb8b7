"""Uploads in one request, and taking the data out of any upload."""

from __future__ import annotations

import re

from .._server.messages import Body, Piece, Reply, flip_one_bit
from .call import Call, check_creatable, check_hashes, hashes_in, parse_json, writable_attributes
from .content import Content
from .errors import ApiError
from .resources import object_reply
from .store import Json

_BOUNDARY = re.compile(r"""boundary=["']?([^"';]+)""", re.IGNORECASE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_CONTENT_TYPE = re.compile(rb"^content-type:(.*)$", re.IGNORECASE | re.MULTILINE)


def boundary_of(call: Call) -> bytes:
    content_type = call.headers.get("content-type", "")
    match = _BOUNDARY.search(content_type)
    if not match or not content_type.lower().startswith("multipart/"):
        raise ApiError(400, "The Content-Type must be multipart and name a boundary.", "badContent")
    return b"--" + match[1].encode("latin-1")


def split_multipart(body: Body, boundary: bytes, limit: int | None = None) -> list[tuple[bytes, memoryview]]:
    """The head and data of each part, or of the first `limit` parts. Lines may end in LF or CRLF."""
    malformed = ApiError(400, "Malformed multipart body.", "badContent")
    body = bytes(body) if isinstance(body, memoryview) else body  # A view has no `find`.
    position = body.find(boundary, 0)
    if position < 0:
        raise malformed
    position += len(boundary)
    separator = (b"\r\n" if body[position : position + 1] == b"\r" else b"\n") + boundary
    parts: list[tuple[bytes, memoryview]] = []
    while body[position : position + 2] != b"--" and len(parts) != limit:
        end = body.find(separator, position)
        blank = _BLANK_LINE.search(body, position, end + len(separator))
        if end < 0 or not blank:
            raise malformed
        parts.append((bytes(body[position : blank.start()]), memoryview(body)[blank.end() : end]))
        position = end + len(separator)
    return parts


def peek_name(call: Call) -> str | None:
    """The name in an upload's metadata, for the log and for faults."""
    try:
        if call.query.get("uploadType") != "multipart":
            name = call.json().get("name")
        else:
            name = parse_json(split_multipart(call.request.body, boundary_of(call), limit=1)[0][1]).get(
                "name"
            )
    except (ApiError, IndexError):
        return None
    return name if isinstance(name, str) else None


def take_body(call: Call) -> None:
    _take(call, memoryview(call.request.body))


def take_multipart(call: Call) -> None:
    parts = split_multipart(call.request.body, boundary_of(call))
    if len(parts) != 2:
        raise ApiError(400, f"A multipart upload has two parts, not {len(parts)}.", "badContent")
    (_, description), (head, data) = parts
    call.description = parse_json(description)
    if (content_type := _CONTENT_TYPE.search(head)) and not call.description.get("contentType"):
        call.description["contentType"] = content_type[1].strip().decode("latin-1")
    _take(call, data)


def take_media(call: Call) -> None:
    call.description = {"contentType": call.headers.get("content-type")}
    take_body(call)


def _take(call: Call, data: memoryview) -> None:
    pieces: list[Piece] = [data]
    if data and call.request.fault and call.request.suffers("corrupt_upload"):
        pieces = flip_one_bit(pieces, call.request.fault.after_bytes)
    call.data = Content.of(pieces)


def name_and_attributes(call: Call, description: Json) -> tuple[str, Json]:
    name = call.query.get("name") or description.get("name") or ""
    if not isinstance(name, str):
        raise ApiError(400, f"Invalid value for name: {name!r}.")
    check_creatable(call.bucket(), name)
    description = {"contentEncoding": call.query.get("contentEncoding"), **description}
    return name, writable_attributes(description, call.query.get("kmsKeyName"))


def upload(call: Call) -> Reply:
    name, attributes = name_and_attributes(call, call.description)
    check_hashes(call.data, call.description)
    check_hashes(call.data, hashes_in(call.headers))
    return object_reply(call, call.publish(call.bucket(), name, call.data, attributes))
