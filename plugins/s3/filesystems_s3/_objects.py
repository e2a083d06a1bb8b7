"""One object: its attributes as headers, and the calls that take one request."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import hashlib
import re
import time
from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl, quote, urlencode

from filesystems import errors
from filesystems.plugin import (
    CONTENT_MD5,
    FileStat,
    Request,
    Response,
    Write,
    chosen_version,
    compute_sum,
    decode_crc32c,
    decode_header_value,
    encode_crc32c,
    encode_header_value,
    malformed_reply,
    object_stat,
    parse_http_date,
    parsing_reply,
    sums_of,
    xml_text,
)
from filesystems_s3 import _acls, _api, _conditions
from filesystems_s3._conditions import etag
from filesystems_s3._options import S3Options
from filesystems_s3._sums import sums_in

CRC32C = "x-amz-checksum-crc32c"
STORAGE_CLASS = "x-amz-storage-class"
VERSION_ID = "x-amz-version-id"
TAGS, TAG_COUNT = "x-amz-tagging", "x-amz-tagging-count"
#: Marks a version id. Some servers' ids look like an ETag that has lost its quotes.
ID_PREFIX = "versionId="

_CHECKSUM_TYPE = "x-amz-checksum-type"
_META = "x-amz-meta-"
#: Where a store cannot sum what it copies, we note the sum in the metadata: "CRC32C LENGTH".
NOTED_CRC32C = f"{_META}modfs-crc32c"
_ENCRYPTION = "x-amz-server-side-encryption"
_KMS_KEY = "x-amz-server-side-encryption-aws-kms-key-id"
#: Attributes that a copy carries over, beyond those that every backend has.
_CARRIED = (
    "cache-control",
    "content-disposition",
    "content-language",
    "expires",
    "x-amz-website-redirect-location",
)
#: An edit or a rename keeps these too, which a copy takes from its new place.
_KEPT = (*_CARRIED, STORAGE_CLASS, _ENCRYPTION, _KMS_KEY, f"{_ENCRYPTION}-bucket-key-enabled")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def asking_for_checksum(options: S3Options) -> dict[str, str]:
    """A sum that is not to be trusted is not fetched, so that appends and copies do without it too."""
    return {"x-amz-checksum-mode": "ENABLED"} if options.verify_checksums else {}


def verify(stat: FileStat, content: memoryview) -> None:
    kind, stored = next(iter(sums_of(stat).items()), (None, None))
    if kind and compute_sum(kind, [content]) != stored:
        raise errors.ChecksumError(
            "the bytes to append to do not match their checksum. "
            "If the stored sum is the wrong one, set verify_checksums=False"
        )


def full_crc32c(value: str | None, kind: str | None = None) -> int | None:
    """None for a checksum of part checksums, which says nothing that a reader can check."""
    return decode_crc32c(value) if value and "-" not in value and kind != "COMPOSITE" else None


def noted_checksum(options: S3Options, crc32c: int | None, length: int) -> dict[str, str]:
    """The header that keeps the sum of an object that the server makes from another."""
    if crc32c is None or options.server.provider.sums_copied_parts:
        return {}
    return {NOTED_CRC32C: f"{crc32c:08x} {length}"}


def _noted_crc32c(headers: Mapping[str, str], length: int) -> int | None:
    """Another client may carry the metadata over to new content, so a checksum that it sent goes first."""
    if any(name.startswith("x-amz-checksum-") for name in headers):
        return None
    found = re.fullmatch(f"([0-9a-f]{{8}}) {length}", headers.get(NOTED_CRC32C, ""))
    return int(found[1], 16) if found else None


def describe(headers: Mapping[str, str], length: int, **extra: str) -> FileStat:
    """Call it inside `parsing_reply`."""
    if length < 0:
        raise malformed_reply("a negative size")
    # `aws-chunked` is how an SDK framed its upload, and some servers store it by mistake.
    encoding = headers.get("content-encoding", "").replace("aws-chunked", "").strip(", ")
    # GCS may decode an object on its way out, and then says here how it is stored.
    encoding = encoding or headers.get("x-goog-stored-content-encoding", "").replace("identity", "")
    # Some stores do not mark a checksum of part checksums as one.
    kind = headers.get(_CHECKSUM_TYPE, "COMPOSITE" if "-" in headers["etag"] else None)
    return object_stat(
        length=length,
        mtime_nsec=parse_http_date(headers.get("last-modified", "")) * 10**9,
        version=etag(headers["etag"]),
        crc32c=full_crc32c(headers.get(CRC32C), kind),
        content_type=headers.get("content-type", "application/octet-stream"),
        content_encoding=encoding or None,
        cache_control=headers.get("cache-control"),
        storage_class=headers.get(STORAGE_CLASS, "STANDARD"),
        metadata={
            name[len(_META) :]: decode_header_value(value)
            for name, value in headers.items()
            if name.startswith(_META) and name != NOTED_CRC32C
        },
        extra={
            **{name: headers[name] for name in filter(headers.get, (*_KEPT, VERSION_ID, TAG_COUNT, TAGS))},
            **extra,
        },
    )


def _inherited(options: S3Options, write: Write, like: FileStat | None) -> dict[str, str]:
    """What a new object takes from `write_headers`, and from the object that it follows or copies."""
    configured, earlier = options.write_headers or {}, (write.predecessor or like or FileStat()).extra
    if write.predecessor:
        kept = {name: earlier[name] for name in _KEPT if name in earlier}
        # Every object on Amazon says AES256, so that is no choice to hold against a setting or a new bucket.
        if kept.get(_ENCRYPTION) == "AES256" and (like or _ENCRYPTION in configured):
            del kept[_ENCRYPTION]
        headers = {**configured, **kept}
    else:
        headers = {**{name: earlier[name] for name in _CARRIED if name in earlier}, **configured}
    if TAGS in earlier:
        both = f"{configured.get(TAGS, '')}&{earlier[TAGS]}"
        headers[TAGS] = urlencode(dict(parse_qsl(both, keep_blank_values=True)), quote_via=quote)
    return headers


def version_query(stat: FileStat) -> dict[str, str]:
    """What asks for the version that a stat has chosen, if it has."""
    chosen = chosen_version(stat)
    return {"versionId": chosen.removeprefix(ID_PREFIX)} if chosen else {}


def tags(options: S3Options, path: str, stat: FileStat) -> str:
    """One attempt at an object's tags, as the header of a write takes them."""
    request = _api.build(options, "GET", path, {"tagging": "", **version_query(stat)})
    found = _api.document(options, request, "Tagging").iter("Tag")
    return urlencode({xml_text(tag, "Key"): tag.findtext("Value", "") for tag in found}, quote_via=quote)


def attributes(options: S3Options, write: Write, like: FileStat | None = None) -> dict[str, str]:
    """The headers that describe a new object. `like` is the object that it copies."""
    if write.if_version and write.if_version.startswith(ID_PREFIX):
        raise errors.InvalidArgumentError("on S3, if_version takes an ETag, not a version id")
    headers = _acls.with_kept_acl(_inherited(options, write, like), write)
    headers["content-type"] = write.options.content_type or "application/octet-stream"
    if write.options.content_encoding:
        headers["content-encoding"] = write.options.content_encoding
    if write.options.cache_control:
        headers["cache-control"] = write.options.cache_control
    if write.options.storage_class:
        headers[STORAGE_CLASS] = write.options.storage_class
    if key := write.options.kms_key or (_KMS_KEY not in headers and options.kms_key):
        headers[_ENCRYPTION], headers[_KMS_KEY] = "aws:kms", key
    headers.update(write.options.extra or {})
    if headers.get(_ENCRYPTION) == "AES256" and not write.options.kms_key:
        headers.pop(_KMS_KEY, None)
    for name, value in write.metadata().items():
        if not _HEADER_NAME.fullmatch(name) or _META + name.lower() in headers:
            raise errors.InvalidArgumentError(
                f"S3 cannot store the metadata name {name!r}: names must be valid in an HTTP header, "
                "and differ in more than case"
            )
        headers[_META + name.lower()] = encode_header_value(value)
    return headers


def content_md5(data: bytes | memoryview) -> dict[str, str]:
    return {"content-md5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def checksums(options: S3Options, data: memoryview, crc32c: int | None) -> dict[str, str]:
    """The headers by which the server checks uploaded bytes. Without `crc32c`, an MD5 alone."""
    if crc32c is None:
        return content_md5(data)
    headers = {"x-amz-sdk-checksum-algorithm": "CRC32C", CRC32C: encode_crc32c(crc32c)}
    return headers | content_md5(data) if options.server.provider.sends_md5 else headers


def note_upload(options: S3Options, response: Response) -> None:
    """A store that answers with the CRC32C has checked it, so the slower MD5 can be spared."""
    options.server.observe(response.headers)
    provider = options.server.provider
    if provider.sends_md5 and provider.sends_crc32c and CRC32C in response.headers:
        options.server.learn(sends_md5=False)


def copy_source(theirs: S3Options, src: str, source: FileStat, pinned: bool = True) -> dict[str, str]:
    version = urlencode(version_query(source))
    headers = {"x-amz-copy-source": quote(src) + (version and f"?{version}")}
    if pinned:
        headers["x-amz-copy-source-if-match"] = str(source.version)
    return {**headers, "x-amz-request-payer": "requester"} if theirs.requester_pays else headers


def version_id(response: Response) -> dict[str, str]:
    return {VERSION_ID: response.headers[VERSION_ID]} if VERSION_ID in response.headers else {}


def stored(sent: Mapping[str, str], tag: str, length: int, ours: int | None, theirs: str | None) -> FileStat:
    """The stat of a write that landed. The server should have refused a wrong checksum, but may not have."""
    reported = full_crc32c(theirs)
    if None not in (ours, reported) and ours != reported:
        raise errors.DataLossError(
            "the server's checksum is not that of the bytes that were sent; write the file again. "
            'If this store works out wrong sums, set checksum="md5"'
        )
    crc32c = reported if ours is None else ours
    checksum = {} if crc32c is None else {CRC32C: encode_crc32c(crc32c), _CHECKSUM_TYPE: "FULL_OBJECT"}
    stat = describe({**sent, "etag": tag, **checksum}, length)
    return dataclasses.replace(stat, mtime_nsec=int(time.time()) * 10**9)


def stored_checksum(options: S3Options, path: str, tag: str) -> str | None:
    """One attempt at the CRC32C that the store keeps for this version."""
    request = _api.build(options, "HEAD", path, None, asking_for_checksum(options))
    with contextlib.suppress(errors.PermissionDeniedError, errors.NotFoundError):
        reply = _api.perform(options, request).headers
        return reply.get(CRC32C) if etag(reply.get("etag", "")) == etag(tag) else None
    return None


def head(
    options: S3Options, path: str, version: str | None = None, query: _api.Query | None = None
) -> FileStat:
    headers = asking_for_checksum(options) | ({"if-match": version} if version else {})
    reply = _api.perform(options, _api.build(options, "HEAD", path, query, headers)).headers
    with parsing_reply():
        length = int(reply.get("x-goog-stored-content-length") or reply["content-length"])
        stat = describe(reply, length, **sums_in(options, path, reply))
    if NOTED_CRC32C in reply and options.verify_checksums and stat.crc32c is None:
        return dataclasses.replace(stat, crc32c=_noted_crc32c(reply, stat.length))
    return stat


def prepare_put(
    options: S3Options, path: str, data: memoryview, crc32c: int, write: Write
) -> tuple[Request, Callable[[Response], FileStat]]:
    """The server checks the checksum before it publishes."""
    described = attributes(options, write)
    if write.if_version is not None and not options.server.provider.applies_put_condition:
        _conditions.look_first(options, path, write.if_version)
    sums = checksums(options, data, crc32c if options.server.provider.sends_crc32c else None)
    request = _api.build(
        options, "PUT", path, None, described | sums | _conditions.headers(options, write), data
    )

    def result(response: Response) -> FileStat:
        if not response.ok:
            raise _conditions.reconsider(options, request, path, _api.error_for(options, request, response))
        note_upload(options, response)
        with parsing_reply():
            reply = response.headers
            return stored(
                described | version_id(response), reply["etag"], len(data), crc32c, reply.get(CRC32C)
            )

    return request, result


def copy(options: S3Options, origin: Mapping[str, str], source: FileStat, dst: str, write: Write) -> FileStat:
    """`origin` is from `copy_source`. The attributes are stated anew, to include the write's id."""
    described = attributes(options, write, source)
    if CONTENT_MD5 not in source.extra:  # Otherwise the copy's ETag is its MD5 too.
        described |= noted_checksum(options, source.crc32c, source.length)
    _conditions.look_first(options, dst, write.if_version)
    directives = {"x-amz-metadata-directive": "REPLACE", **_conditions.headers(options, write, is_copy=True)}
    if options.server.provider.sums_objects:
        directives["x-amz-checksum-algorithm"] = "CRC32C"
    if TAGS in described:
        directives["x-amz-tagging-directive"] = "REPLACE"
    request = _api.build(options, "PUT", dst, None, {**described, **origin, **directives})
    try:
        reply = _api.document(options, request, "CopyObjectResult", source.length)
    except errors.FilesystemError as error:
        raise _conditions.reconsider(options, request, dst, error, is_copy=True) from None
    with parsing_reply():
        tag = xml_text(reply, "ETag")
        return stored(described, tag, source.length, source.crc32c, reply.findtext("ChecksumCRC32C"))


def delete(options: S3Options, path: str, query: _api.Query | None, version: str | None = None) -> None:
    request = _api.build(options, "DELETE", path, query, {"if-match": version} if version else None)
    if _api.perform(options, request).body.strip():
        raise malformed_reply("a delete has no answer")
