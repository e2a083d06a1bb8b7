"""The JSON API's conventions: URLs, errors and the object resource."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from filesystems import errors
from filesystems.plugin import (
    FileStat,
    Request,
    Response,
    Write,
    bulk_patience,
    decode_crc32c,
    encode_crc32c,
    http_error,
    listed_stat,
    malformed_reply,
    object_stat,
    parsing_reply,
    send,
    split_path,
)
from filesystems_gcs._freshness import version_query
from filesystems_gcs._options import GcsOptions

Query = Mapping[str, object]

#: Attributes that an append or a copy carries over, beyond those that every backend has.
_CARRIED = ("cacheControl", "contentDisposition", "contentLanguage", "customTime")
_EXTRA = (*_CARRIED, "storageClass", "kmsKeyName", "md5Hash", "timeCreated", "metageneration")
OBJECT_FIELDS = ",".join(
    ("name", "size", "generation", "updated", "crc32c", "contentType", "contentEncoding", "metadata", *_EXTRA)
)
_UPLOAD_QUERY = f"uploadType=multipart&prettyPrint=false&fields={quote(OBJECT_FIELDS)}"
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
#: A name takes one write a second, so an earlier retry is wasted.
_RATE_LIMIT_WAIT = 0.35
#: While it copies or joins objects, the server may stay silent for so many times the usual timeout.
WORKING = 4
#: How a server answers a call that it lacks.
UNSUPPORTED = (errors.InvalidArgumentError, errors.NotFoundError, errors.UnimplementedError)
_PLAIN = re.compile(r"[A-Za-z0-9_./-]*")
_CRC32C = re.compile(r"crc32c=([^,\s]+)")
_XML_ERROR_TEXT = re.compile(r"<(?:Code|Message|Details)>([^<]*)</")
_MAX_DIGITS = 19


def escape(name: str) -> str:
    return name.replace("/", "%2F") if _PLAIN.fullmatch(name) else quote(name, safe="")


def object_route(path: str) -> str:
    bucket, key = split_path(path)
    # A proxy would resolve these two as path segments.
    return f"b/{bucket}/o/{key.replace('.', '%2E') if key in ('.', '..') else escape(key)}"


def with_query(route: str, query: Query) -> str:
    pairs = "&".join([f"{name}={escape(str(value))}" for name, value in query.items() if value is not None])
    return route + ("&" if "?" in route else "?") + pairs if pairs else route


def check_writable(options: GcsOptions, method: str) -> None:
    if options.read_only and method not in ("GET", "HEAD"):
        raise errors.PermissionDeniedError("this filesystem is set to read_only")


def build(
    options: GcsOptions,
    method: str,
    route: str,
    query: Query | None = None,
    headers: Mapping[str, str] | None = None,
    body: bytes | memoryview | None = None,
    root: str = "storage/v1/",
) -> Request:
    """An authorised request, billed to the bucket's project if it has one."""
    check_writable(options, method)
    target = with_query(route, {"userProject": options.billing_project(), **(query or {})})
    sent = {**options.authorizer.headers(options), **(headers or {})}
    return Request(method, f"{options.server}/{root}{target}", sent, body)


def patient(options: GcsOptions, request: Request, factor: int) -> Request:
    request.patience = factor * min(options.idle_timeout, options.metadata_timeout or options.idle_timeout)
    return request


def perform(options: GcsOptions, request: Request) -> Response:
    return accepted(options, request, send(request, options))


def accepted(options: GcsOptions, request: Request, response: Response) -> Response:
    if not response.ok:
        raise error_for(options, request, response)
    options.authorizer.accepted()
    return response


def call(
    options: GcsOptions,
    method: str,
    route: str,
    query: Query | None = None,
    content: Mapping[str, object] | None = None,
    root: str = "storage/v1/",
    patience: int = 0,
) -> Response:
    """One attempt at a call whose body, if any, is JSON."""
    headers = {} if content is None else {"Content-Type": "application/json"}
    body = None if content is None else json.dumps(content).encode()
    request = build(options, method, route, query, headers, body, root)
    response = perform(options, patient(options, request, patience))
    # A proxy's own page can come with a 200, and must not pass for a delete that happened.
    if method != "GET" and response.body.strip():
        with parsing_reply():
            json.loads(response.body)
    return response


def list_page(options: GcsOptions, route: str, query: Query) -> dict[str, Any]:
    """One attempt at a page of any listing."""
    request = build(options, "GET", route, query)
    request.patience = bulk_patience(options)
    return perform(options, request).json()


def next_token(page: Mapping[str, Any]) -> str | None:
    return as_text(page.get("nextPageToken") or "") or None


def _detail(body: bytes) -> str:
    """The service's own words, from either API."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(body)["error"]["message"])[:500]
    import html

    text = body[:2000].decode(errors="replace")
    return html.unescape(": ".join(_XML_ERROR_TEXT.findall(text)))[:500] or text[:300].strip()


def error_for(options: GcsOptions, request: Request, response: Response) -> errors.FilesystemError:
    detail = _detail(response.body)
    # Some replies quote the request, and its token and session id are secrets.
    for secret in (request.headers.get("Authorization", "")[7:], request.url.partition("upload_id=")[2][:20]):
        if secret and secret.encode() in response.body:
            detail = "(the reply is withheld, because it quotes a credential)"
    error = http_error(response, detail)
    words = detail.lower()
    if response.status == 401:
        error.retryable = options.authorizer.rejected(request.headers)
        error.message += (
            "; the credentials are missing, expired or revoked (`modfs doctor` shows which are used)"
        )
    elif response.status == 400 and ("crc32c" in words or words.startswith("baddigest")):
        error = errors.ChecksumError(f"the upload was damaged on its way ({error.message})")
        error.status = 400
    elif response.status == 400 and "requester pays" in words:
        error.message += '; set configure("gs://BUCKET", requester_pays="PROJECT")'
    elif response.status == 403 and "objects.setiampolicy" in words:
        error.message += (
            "; keeping an object's own ACL needs that right, or use `copy` and `remove` to drop it"
        )
    elif response.status == 404 and "bucket does not exist" in words:
        error = errors.MissingBucketError(error.message)
        error.status = 404
    elif response.status == 412 and (
        b"orgpolicyconstraintfailed" in response.body.lower() or "violates constraint" in words
    ):
        error.status = None  # To the core, a 412 means that another writer came first.
    elif response.status == 429 and "mutation" in words:
        error.retry_after = error.retry_after or _RATE_LIMIT_WAIT
    return error


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise malformed_reply(f"{type(value).__name__} where text belongs")
    return value


def as_digits(value: object) -> str:
    text = str(value)
    if not (text.isdigit() and text.isascii() and len(text) <= _MAX_DIGITS):
        raise malformed_reply("a size or generation that is not a whole number")
    return text


def crc32c_in(response: Response) -> int | None:
    found = _CRC32C.search(response.headers.get("x-goog-hash", ""))
    return decode_crc32c(found[1]) if found else None


def describe(resource: Mapping[str, Any]) -> FileStat:
    """Call it inside `parsing_reply`."""
    get = resource.get
    updated = datetime.datetime.fromisoformat(resource["updated"]) if "updated" in resource else _EPOCH
    elapsed = updated - _EPOCH
    crc32c, content_type, encoding = get("crc32c"), get("contentType"), get("contentEncoding")
    metadata, extra = get("metadata") or {}, {}
    for name in _EXTRA:
        if name in resource and (value := resource[name]):
            extra[name] = str(value)
    if crc32c and extra.get("storageClass") == "RAPID" and "timeFinalized" not in resource:
        crc32c = None  # A zonal object may still be growing, and its size and sum lag behind.
    for text in (content_type, encoding, *metadata.values()):
        if text is not None and type(text) is not str:
            as_text(text)
    return object_stat(
        length=int(as_digits(get("size", 0))),
        mtime_nsec=(elapsed.days * 86400 + elapsed.seconds) * 10**9 + elapsed.microseconds * 1000,
        version=as_digits(resource["generation"]),
        crc32c=decode_crc32c(crc32c) if crc32c else None,
        content_type=content_type,
        content_encoding=encoding or None,
        metadata=metadata,
        cache_control=extra.get("cacheControl"),
        storage_class=extra.get("storageClass"),
        extra=extra,
    )


def listed(items: Sequence[Mapping[str, Any]]) -> list[tuple[str, FileStat]]:
    """The names and stats of a page. Call it inside `parsing_reply`."""
    if not all("generation" in item for item in items):
        raise malformed_reply("a listed object has no generation")
    later = parsing_reply()(describe)
    return [(item["name"], listed_stat(int(as_digits(item.get("size", 0))), later, item)) for item in items]


def stat_in(response: Response) -> FileStat:
    with parsing_reply():
        return describe(response.json())


def head(options: GcsOptions, path: str, version: str | None = None) -> FileStat:
    return stat_in(call(options, "GET", object_route(path), version_query(version)))


def resource_for(write: Write, crc32c: int | None = None, like: FileStat | None = None) -> dict[str, object]:
    """The attributes of a new object. `like` is the object that it copies."""
    earlier = like or write.predecessor or FileStat()
    if not (write.options.content_type or "").isprintable():  # It also goes into a header of the body.
        raise errors.InvalidArgumentError("content_type holds a control character")
    resource = {
        **{name: earlier.extra.get(name) for name in _CARRIED},
        "contentType": write.options.content_type or "application/octet-stream",
        "contentEncoding": write.options.content_encoding,
        "cacheControl": write.options.cache_control or earlier.extra.get("cacheControl"),
        "storageClass": storage_class(write),
        "acl": write.acl and json.loads(write.acl),
        **(write.options.extra or {}),
        "metadata": write.metadata(),
        "crc32c": None if crc32c is None else encode_crc32c(crc32c),
    }
    return {name: value for name, value in resource.items() if value is not None}


def storage_class(write: Write) -> str | None:
    kept = write.predecessor.extra.get("storageClass") if write.predecessor else None
    # These older names are refused in a bucket of the other kind of location, where a rename may lead.
    if kept in ("REGIONAL", "MULTI_REGIONAL") and not write.base:
        kept = "STANDARD"
    return write.options.storage_class or kept


def kms_key(options: GcsOptions, write: Write) -> str | None:
    # A stored object names a version of its key, and a write names the key.
    stored = write.predecessor.extra.get("kmsKeyName", "") if write.predecessor else ""
    return write.options.kms_key or stored.partition("/cryptoKeyVersions/")[0] or options.kms_key


def precondition(write: Write) -> dict[str, object]:
    earlier = write.predecessor
    # The attributes that the write keeps must not have changed either, or it would set them back.
    kept = earlier.extra.get("metageneration") if earlier and earlier.version == write.if_version else None
    return {
        "ifGenerationMatch": None if write.if_version is None else write.if_version or 0,
        "ifMetagenerationMatch": kept,
    }


def prepare_upload(
    options: GcsOptions, path: str, data: memoryview, crc32c: int, write: Write
) -> tuple[Request, Callable[[Response], FileStat]]:
    """An object and its attributes in one request. The server checks the CRC32C before it publishes."""
    bucket, key = split_path(path)
    boundary = f"modfs-{write.id}-{crc32c:08x}"
    resource = {"name": key, **resource_for(write, crc32c)}
    opening = (
        f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{json.dumps(resource)}\r\n"
        f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
    )
    body = b"".join((opening.encode(), data, f"\r\n--{boundary}--".encode()))
    query = {"kmsKeyName": kms_key(options, write), **precondition(write)}
    headers = {"Content-Type": f"multipart/related; boundary={boundary}"}
    request = build(
        options, "POST", f"b/{bucket}/o?{_UPLOAD_QUERY}", query, headers, body, "upload/storage/v1/"
    )
    return request, lambda reply: checked(stat_in(accepted(options, request, reply)), len(data), crc32c)


def checked(stat: FileStat, length: int, crc32c: int | None) -> FileStat:
    """The server should have refused a mismatch. If it did not, the caller must still hear of it."""
    if stat.length != length or (None not in (stat.crc32c, crc32c) and stat.crc32c != crc32c):
        raise errors.DataLossError("the server stored other bytes than were sent; write the file again")
    return stat
