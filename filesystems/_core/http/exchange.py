"""One request and its reply, in libcurl's terms."""

from __future__ import annotations

import _thread
import functools
import logging
import math
import os
import re
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from filesystems import errors
from filesystems._core.contract.options import Options
from filesystems._core.http import curl, environment, resolver, sinks
from filesystems._core.http.messages import Request, Response, malformed_reply, oversized_reply
from filesystems._core.runtime import process
from filesystems._core.runtime.endpoints import LONG_TRANSFER, endpoint_of
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.memory import address
from filesystems._core.runtime.stats import counters
from filesystems._core.telemetry.calls import without_secrets

#: A reply that is not file content is refused beyond this size.
_MAX_REPLY_BYTES = 64 << 20
#: libcurl counts a transfer's speed as zero during its first second, so a limit of one second would end
#: transfers that are moving.
_MIN_IDLE_SECONDS = 2
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_STATUS_LINE = re.compile(r"HTTP/\S+ (\d{3})")
_ORIGIN = re.compile(r"[^/]*(//[^/?#]*)?")

# libcurl's result codes.
_BAD_URL = (1, 3)
_NO_CONNECTION, _WRITE_ERROR, _TIMED_OUT, _TOO_LARGE = 7, 23, 28, 63
_UNTRUSTED = (60, 77)
_SLOW_DOWN = (429, 503)

#: A request with a longer body gets `write_timeout` in place of `metadata_timeout`.
_METADATA_BYTES = 4096

_manner = attrgetter(
    *(field.name for field in fields(Request) if field.name not in ("url", "headers", "body"))
)
_active: set[Exchange] = set()
_inherited: list[Exchange] = []


class _Setup(NamedTuple):
    """What similar requests to one server share."""

    origin: str
    settings: dict[int, Any]
    #: The server, or its proxy.
    host: resolver.Host | None


class Exchange:
    """The caller's thread makes it. Any thread may then carry it out, and any other may cancel it."""

    def __init__(
        self, request: Request, options: Options, into: memoryview | None, previous: Exchange | None = None
    ) -> None:
        """`previous` is the batch's last exchange. Its headers and setup are used again if they fit."""
        self.request = request
        self.options = options
        self.into = into
        self.easy: curl.Easy | None = None
        self.seconds_to_first_byte = 0.0
        reads_content = into is not None or request.save_to is not None
        sends_content = request.repeatable or len(request.body or b"") > _METADATA_BYTES
        #: What the setup depends on, apart from the options and the server.
        self._kind: object = reads_content, sends_content, _manner(request)
        self._setup: _Setup
        self._header_lines: list[str]
        if previous and previous.request.headers == request.headers and request.url.isprintable():
            self._header_lines = previous._header_lines
        else:
            self._header_lines = _header_lines(request)
        if previous and self._is_like(previous):
            self._setup = previous._setup
        else:
            self._setup = _setup(request, options, reads_content, sends_content)
        self.origin, _, host = self._setup
        self._addresses = resolver.rule_for(host, _connect_seconds(options)) if host else None
        self._sink: sinks.AnySink | None = None
        self._lock = _thread.RLock()
        self._cancelled = self._finished = False

    def _is_like(self, other: Exchange) -> bool:
        return (
            self.options is other.options
            and self._kind == other._kind
            and self.request.url.startswith(other.origin + "/")
        )

    def begin(self, easy: curl.Easy) -> None:
        """Set a handle up for the request. `finish` must follow, unless this raises."""
        request = self.request
        easy.update(self._setup.settings)
        if self._addresses:
            easy.resolve(self._addresses)
        easy.set(curl.URL, request.url.encode())
        if request.method != "GET":
            _set_method(easy, request)
        with self._lock:
            if self._cancelled:
                raise errors.CancelledError("cancelled")
            self._sink = (
                sinks.Sink(self.into) if request.save_to is None else sinks.file_sink(request.save_to)
            )
            easy.prepare(self._header_lines, self._sink)
            self.easy = easy
        _active.add(self)
        self._endpoint = endpoint = endpoint_of(self.options)
        self._flow = endpoint.up if len(request.body or b"") >= LONG_TRANSFER else endpoint.down
        self._start = self._flow.begin(self)
        counters.requests += 1

    def has_answer(self) -> bool:
        with self._lock:
            return self._finished or (self.easy is not None and self.easy.has_answer())

    def cancel(self) -> None:
        """Stop the transfer. On return, nothing more is written to the caller's buffer."""
        with self._lock:
            if not self._finished:
                self._cancelled = True
                if self.easy and self._sink:
                    self.easy.stop()
                    self._sink.revoke()

    def finish(self, code: int) -> Response:
        """Turn libcurl's result code into a reply or an error. Afterwards the handle is free."""
        _active.discard(self)
        with self._lock:
            easy, sink = self.easy, self._sink
            if self._finished or not (easy and sink):
                raise errors.CancelledError("cancelled")
            self._finished = True
            received = sink.written()
            body = sink.close()
        if self._cancelled:
            self._measure(None, 0)
            raise errors.CancelledError("cancelled")
        into, header_text = self.into, easy.header_text()
        failure = _transport_error(code, easy.error_text(code)) if code else None
        self.seconds_to_first_byte = easy.seconds_to_first_byte()
        counters.bytes_uploaded += len(self.request.body or b"")
        response = _parse_headers(header_text)
        self._measure(None if failure else response, received)
        if log.isEnabledFor(logging.DEBUG):
            self._log(response, received)
        if response is None:
            if easy.has_too_many_headers():
                raise oversized_reply(f"{curl.MAX_HEADER_BYTES >> 10} KiB of headers")
            if self._setup.host and code in (_NO_CONNECTION, _TIMED_OUT):
                resolver.distrust(self._setup.host)
            raise failure or malformed_reply("no status line")
        if self.request.save_to is not None:
            counters.bytes_downloaded += received
            if code == _WRITE_ERROR:
                raise errors.ResourceExhaustedError("no room for the download; set TMPDIR to a larger disk")
            if code == _TOO_LARGE:
                raise errors.OutOfRangeError(f"the body has more than {self.request.save_limit} bytes")
        if into is None:
            if failure and response.ok:
                raise failure
            response.body = body
        elif response.ok:
            counters.bytes_downloaded += received
            response.received, response.failure = received, failure
        else:
            response.body = bytes(into[:received])
        return response

    def _measure(self, response: Response | None, received: int) -> None:
        endpoint, size = self._endpoint, 0
        if response and response.status in _SLOW_DOWN:
            endpoint.note_refusal(self._start)
        elif response and response.status < 500:
            endpoint.note_success()
            if response.ok:
                size = max(received, len(self.request.body or b""))
            if self._flow is endpoint.down:
                endpoint.note_first_byte(self.origin, self.seconds_to_first_byte)
        self._flow.end(self, self._start, size, endpoint.first_byte)

    def _log(self, response: Response | None, received: int) -> None:
        request = self.request
        log.debug(
            "%s %s%s: %s, %d bytes up, %d down, first byte after %.1f ms",
            request.method,
            without_secrets(request.url),
            f" ({request.headers['Range']})" if "Range" in request.headers else "",
            response.status if response else "no reply",
            len(request.body or b""),
            received,
            self.seconds_to_first_byte * 1000,
        )


def _setup(request: Request, options: Options, reads_content: bool, sends_content: bool) -> _Setup:
    settings = _settings(request, options, reads_content, sends_content)
    origin = _ORIGIN.match(request.url)[0]  # type: ignore[index]  # It matches any text.
    proxy = None if request.bypass_proxy else environment.proxy_for(origin)
    # Only libcurl can choose the proxy for a redirect that it follows.
    leaves_choice = request.follow_redirects and not request.bypass_proxy
    settings[curl.PROXY] = os.fsencode(proxy) if proxy else None if leaves_choice else b""
    return _Setup(origin, settings, resolver.host_to_resolve(proxy or origin, bool(proxy)))


def _set_method(easy: curl.Easy, request: Request) -> None:
    easy.set(curl.HTTPGET, 1)  # This resets the method and body of the handle's last request.
    if request.method == "HEAD":
        easy.set(curl.NOBODY, 1)
    elif request.body is not None or request.method != "DELETE":
        body = request.body or b""
        easy.set(curl.POSTFIELDSIZE_LARGE, len(body))
        easy.set(curl.POSTFIELDS, address(body))


def _connect_seconds(options: Options) -> float:
    return min(options.connect_timeout, options.retry_deadline)


def _header_lines(request: Request) -> list[str]:
    # An empty value removes a header that libcurl would add by itself.
    headers = {"User-Agent": "modular-filesystems", "Expect": "", "Content-Type": "", **request.headers}
    if "content-type" in map(str.lower, request.headers.keys() - {"Content-Type"}):
        del headers["Content-Type"]
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if _CONTROL.search("".join(lines) + request.url):
        name = next((name for name, value in headers.items() if _CONTROL.search(name + value)), "URL")
        raise errors.InvalidArgumentError(f"the request's {name} holds a control character")
    return lines


def _settings(request: Request, options: Options, reads_content: bool, sends_content: bool) -> dict[int, Any]:
    if reads_content:
        total = options.read_timeout
    elif sends_content:
        total = options.write_timeout
    else:
        total = options.metadata_timeout
    total = min(max(total or math.inf, request.patience), request.timeout or math.inf)
    idle = max(min(options.idle_timeout, options.retry_deadline), request.patience)
    reading = request.method in ("GET", "HEAD")
    most_bytes = 0 if reads_content or request.method == "HEAD" else _MAX_REPLY_BYTES
    settings: dict[int, Any] = {
        curl.HTTPGET: int(request.method == "GET"),
        curl.CUSTOMREQUEST: None if reading else request.method.encode(),
        curl.PREREQFUNCTION: None if reading or request.repeatable else curl.refuse_second_send,
        curl.CONNECTTIMEOUT_MS: math.ceil(_connect_seconds(options) * 1000),
        curl.LOW_SPEED_TIME: max(math.ceil(idle), _MIN_IDLE_SECONDS),
        curl.TIMEOUT_MS: 0 if total == math.inf else math.ceil(total * 1000),
        curl.MAXFILESIZE_LARGE: request.save_limit or most_bytes,
        curl.FOLLOWLOCATION: int(request.follow_redirects),
    }
    if request.follow_redirects or request.url.startswith("https"):
        file, settings[curl.CAPATH] = environment.authorities(options.ca_file)
        settings[curl.CAINFO] = settings[curl.PROXY_CAINFO] = file
    return settings


def _parse_headers(text: str) -> Response | None:
    """The final reply, if its headers arrived whole. Redirects and 100s precede it; trailers follow."""
    text = text.replace("\r\n", "\n")
    block, end, _ = text[text.rfind("\n\nHTTP/") + 1 :].lstrip("\n").partition("\n\n")
    if not end:
        return None
    first, *lines = block.split("\n")
    status = _STATUS_LINE.match(first)
    if not status or status[1] < "200":
        return None
    headers = dict(map(_parse_line, lines))
    if len(headers) < len(lines):
        headers = {}
        for name, value in map(_parse_line, lines):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    return Response(int(status[1]), headers)


@functools.lru_cache(maxsize=256)  # Most lines are the same in every reply.
def _parse_line(line: str) -> tuple[str, str]:
    name, _, value = line.partition(":")
    return name.lower(), value.strip(" \t\r")


def _transport_error(code: int, text: str) -> errors.FilesystemError:
    if code == _TIMED_OUT:
        return errors.DeadlineExceededError(f"the connection timed out: {text}")
    if code in _UNTRUSTED:
        places = "the option ca_file, or else REQUESTS_CA_BUNDLE, or else SSL_CERT_FILE"
        return errors.FailedPreconditionError(f"{text}; name the authority to trust in {places}")
    if code in _BAD_URL:
        return errors.InvalidArgumentError(f"{text}; check the endpoint")
    if code == _TOO_LARGE:
        return oversized_reply(f"{_MAX_REPLY_BYTES >> 20} MiB")
    if code == _WRITE_ERROR:
        return malformed_reply("longer than asked for")
    return errors.UnavailableError(f"the connection failed: {text}")


@process.after_fork
def _abandon_transfers() -> None:
    _inherited.extend(_active)  # The C library still points into their buffers.
    _active.clear()


def _stop_transfers(_deadline: float) -> None:
    for exchange in list(_active):
        exchange.cancel()


process.at_exit(30, _stop_transfers)
