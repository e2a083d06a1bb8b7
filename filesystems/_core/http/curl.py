"""libcurl, as curl_cffi ships it: its option numbers, and its two kinds of handle.

The calls go through ctypes, because cffi gives up the GIL around each one, and taking it back from a busy
thread costs 5 ms. Here only the calls that wait give it up.
"""

from __future__ import annotations

import ctypes
import errno
import importlib.machinery
import importlib.util
import math
import os
import sys
import time
from ctypes import byref, c_char_p, c_int, c_int64, c_long, c_void_p
from typing import Any

from filesystems._core import platform
from filesystems._core.http import sinks

# Option numbers from curl.h. The ten-thousands give the type of the value.
WRITEDATA, URL, POSTFIELDS, HTTPHEADER, HEADERDATA = 10001, 10002, 10015, 10023, 10029
ERRORBUFFER, CUSTOMREQUEST, XFERINFODATA, CAINFO, CAPATH = 10010, 10036, 10057, 10065, 10097
PROXY, RESOLVE, PROXY_CAINFO, PREREQDATA, PROTOCOLS_STR = 10004, 10203, 10246, 10313, 10318
WRITEFUNCTION, HEADERFUNCTION, XFERINFOFUNCTION, PREREQFUNCTION = 20011, 20079, 20219, 20312
MAXFILESIZE_LARGE, POSTFIELDSIZE_LARGE = 30117, 30120
LOW_SPEED_LIMIT, LOW_SPEED_TIME, NOPROGRESS, NOBODY, FOLLOWLOCATION, MAXREDIRS = 19, 20, 43, 44, 52, 68
HTTPGET, HTTP_VERSION, BUFFERSIZE, NOSIGNAL, TIMEOUT_MS, CONNECTTIMEOUT_MS = 80, 84, 98, 99, 155, 156
HTTP_CONTENT_DECODING, TCP_KEEPALIVE, PATH_AS_IS = 158, 213, 234
SUPPRESS_CONNECT_HEADERS, DNS_SHUFFLE_ADDRESSES, UPLOAD_BUFFERSIZE = 265, 275, 280
_HTTP_1_1 = 2
_MULTI_MAXCONNECTS = 6
_PRETRANSFER_TIME_T, _STARTTRANSFER_TIME_T = 0x600000 + 53, 0x600000 + 54
MAX_HEADER_BYTES = 64 << 10


class _Message(ctypes.Structure):
    _fields_ = (("kind", c_int), ("easy", c_void_p), ("result", c_int))


def _load_wrapper() -> Any:
    """curl_cffi's compiled module alone: importing the package also loads asyncio and an HTTP client."""
    name = "curl_cffi._wrapper"
    if name in sys.modules:
        return sys.modules[name]
    package = importlib.util.find_spec("curl_cffi")
    spec = package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    if not spec:
        raise ModuleNotFoundError("No module named 'curl_cffi'", name="curl_cffi")
    platform.find_bundled_libraries(os.path.dirname(str(spec.origin)))
    return importlib.util.module_from_spec(spec)


_wrapper = _load_wrapper()


def _curl(name: str, result: Any, *args: Any, kind: Any = ctypes.PYFUNCTYPE) -> Any:
    pointer = _wrapper.ffi.cast("uintptr_t", _wrapper.ffi.addressof(_wrapper.lib, name))
    return kind(result, *args)(int(pointer))


_init = _curl("curl_easy_init", c_void_p)
_cleanup = _curl("curl_easy_cleanup", None, c_void_p)
_setopt = _curl("_curl_easy_setopt", c_int, c_void_p, c_int, c_void_p)
_getinfo = _curl("curl_easy_getinfo", c_int, c_void_p, c_int, c_void_p)
_strerror = _curl("curl_easy_strerror", c_char_p, c_int)
_slist_append = _curl("curl_slist_append", c_void_p, c_void_p, c_char_p)
_slist_free = _curl("curl_slist_free_all", None, c_void_p)
_perform = _curl("curl_easy_perform", c_int, c_void_p, kind=ctypes.CFUNCTYPE)
_multi_init = _curl("curl_multi_init", c_void_p)
_multi_add = _curl("curl_multi_add_handle", c_int, c_void_p, c_void_p)
_multi_remove = _curl("curl_multi_remove_handle", c_int, c_void_p, c_void_p)
_multi_message = _curl("curl_multi_info_read", ctypes.POINTER(_Message), c_void_p, c_void_p)
_multi_setopt = _curl("_curl_multi_setopt", c_int, c_void_p, c_int, c_void_p)
_multi_wakeup = _curl("curl_multi_wakeup", c_int, c_void_p)
_multi_cleanup = _curl("curl_multi_cleanup", c_int, c_void_p)
# Of each pair, the first keeps the GIL and the second gives it up.
_KINDS = (ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE)
_multi_perform = [_curl("curl_multi_perform", c_int, c_void_p, c_void_p, kind=kind) for kind in _KINDS]
_multi_poll = [
    _curl("curl_multi_poll", c_int, c_void_p, c_void_p, c_int, c_int, c_void_p, kind=kind) for kind in _KINDS
]
_STRLEN = ctypes.cast(ctypes.CDLL(platform.C_LIBRARY).strlen, c_void_p).value


def _count_send(sends: Any, *_connection: object) -> int:
    sends[0] += 1
    return int(sends[0] > 1)


#: A `PREREQFUNCTION` that keeps libcurl from silently sending a request again when a reused connection dies.
refuse_second_send = ctypes.CFUNCTYPE(c_int, ctypes.POINTER(c_int), c_void_p, c_void_p, c_int, c_int)(
    _count_send
)


class Easy:
    """A libcurl handle with its keep-alive connections. Only `stop` may be called during `perform`."""

    def __init__(self) -> None:
        self._handle = _init()
        if not self._handle:
            raise MemoryError("cannot create a libcurl handle")
        self._values: dict[int, object] = {}
        self._applied: object = None
        self._headers: list[str] = []
        self._header_list = None
        self._rule: bytes | None = None
        self._rule_list = None
        self._header_bytes = bytearray(MAX_HEADER_BYTES)
        self._header_sink = sinks.Sink(memoryview(self._header_bytes))
        self._error = ctypes.create_string_buffer(256)
        self._stop = ctypes.create_string_buffer(2)
        self._sends = c_int()
        self._time = c_int64()
        self._time_pointer = byref(self._time)
        for option, value in (
            (ERRORBUFFER, self._error),
            (HEADERDATA, self._header_sink.pointer),
            (HEADERFUNCTION, self._header_sink.function),
            # A progress callback aborts by returning non-zero. `strlen` of our flag does so without the GIL.
            (XFERINFOFUNCTION, _STRLEN),
            (XFERINFODATA, self._stop),
            (NOPROGRESS, 0),
            (PREREQDATA, ctypes.addressof(self._sends)),
            (PROTOCOLS_STR, b"http,https"),
            (HTTP_VERSION, _HTTP_1_1),  # HTTP/2 would put parallel ranges on one connection.
            (NOSIGNAL, 1),
            (PATH_AS_IS, 1),
            (TCP_KEEPALIVE, 1),
            (DNS_SHUFFLE_ADDRESSES, 1),  # It spreads the connections over a service's addresses.
            (HTTP_CONTENT_DECODING, 0),
            (SUPPRESS_CONNECT_HEADERS, 1),
            (LOW_SPEED_LIMIT, 1),
            (MAXREDIRS, 10),
            (BUFFERSIZE, 256 << 10),
            (UPLOAD_BUFFERSIZE, 256 << 10),
        ):
            self.set(option, value)

    def set(self, option: int, value: Any) -> None:
        if option < 10000:
            value = byref(c_long(value))
        elif option >= 30000:
            value = byref(c_int64(value))
        if code := _setopt(self._handle, option, value):
            raise ValueError(f"libcurl refused option {option}: {_strerror(code).decode()}")

    def update(self, values: dict[int, Any]) -> None:
        """Set the options that differ from the last request's."""
        if values is not self._applied:
            self._applied = values
            for option, value in values.items():
                if self._values.get(option) != value:
                    self.set(option, value)
            self._values = {**self._values, **values}

    def resolve(self, rule: bytes) -> None:
        """Put a host's addresses in the DNS cache, where they stay until the next rule for that host."""
        if rule is not self._rule:
            rule_list = _slist_append(None, rule)
            self.set(RESOLVE, rule_list)
            self._rule_list, self._rule, outdated = rule_list, rule, self._rule_list
            _slist_free(outdated)

    def prepare(self, headers: list[str], sink: sinks.AnySink) -> None:
        if headers != self._headers:
            header_list = None
            for header in headers:
                header_list = _slist_append(header_list, header.encode(errors="surrogateescape"))
            self.set(HTTPHEADER, header_list)
            self._header_list, self._headers, outdated = header_list, headers, self._header_list
            _slist_free(outdated)
        self.set(WRITEDATA, sink.pointer)
        if sink.function:
            self.set(WRITEFUNCTION, sink.function)
        self._header_sink.rewind()
        self._stop.value = b""
        self._sends.value = 0

    def perform(self) -> int:
        return int(_perform(self._handle))

    def stop(self) -> None:
        """End `perform`: at once if bytes are moving, within a second if not."""
        self._stop.value = b"x"

    def has_answer(self) -> bool:
        return self._header_sink.written() > 0

    def has_too_many_headers(self) -> bool:
        return self._header_sink.written() >= MAX_HEADER_BYTES - 1

    def header_text(self) -> str:
        return self._header_bytes[: self._header_sink.written()].decode(errors="surrogateescape")

    def error_text(self, code: int) -> str:
        if self._sends.value > 1:
            return "the connection closed before any reply"
        return str((self._error.value or _strerror(code)).decode(errors="replace"))

    def seconds_to_first_byte(self) -> float:
        """From when the connection was ready."""
        _getinfo(self._handle, _PRETRANSFER_TIME_T, self._time_pointer)
        ready = self._time.value
        _getinfo(self._handle, _STARTTRANSFER_TIME_T, self._time_pointer)
        return max(self._time.value - ready, 0) / 1e6

    def close(self) -> None:
        _cleanup(self._handle)
        _slist_free(self._header_list)
        _slist_free(self._rule_list)
        self._header_sink.close()


#: Each round of libcurl visits every transfer. From this many on, a short pause lets replies gather first.
_CROWD, _LONGEST_PAUSE = 32, 0.003
#: When a busy thread was slow to give the GIL back, we keep it for this long, unless there is a crowd.
_BUSY_SECONDS = 0.25


class Multi:
    """Many transfers on the calling thread, sharing connections. Only `wake` may come from another thread."""

    _keep_gil_until = 0.0

    def __init__(self) -> None:
        self._handle = _multi_init()
        if not self._handle:
            raise OSError(errno.EMFILE, "libcurl has no file descriptor or memory left")
        self.added: dict[int, Easy] = {}
        self._next_round = 0.0
        self._count = c_int()
        self._count_pointer = byref(self._count)

    def keep_connections(self, count: int) -> None:
        _multi_setopt(self._handle, _MULTI_MAXCONNECTS, byref(c_long(count)))

    def add(self, easy: Easy) -> None:
        self.added[easy._handle] = easy
        _multi_add(self._handle, easy._handle)

    def remove(self, easy: Easy) -> None:
        _multi_remove(self._handle, easy._handle)
        self.added.pop(easy._handle, None)

    def advance(self, seconds: float) -> list[tuple[Easy, int]]:
        """Wait at most `seconds` for progress, and take out the finished handles with their result codes."""
        count = self._count_pointer
        crowded = len(self.added) >= _CROWD
        if seconds and crowded and (pause := min(self._next_round - time.monotonic(), seconds)) > 0:
            time.sleep(pause)
        if seconds:
            _multi_poll[False](self._handle, None, 0, 0, count)
            if not self._count.value:
                _multi_poll[True](self._handle, None, 0, math.ceil(seconds * 1000), None)
        started, before = time.monotonic(), time.thread_time()
        perform = _multi_perform[crowded or started >= Multi._keep_gil_until]
        perform(self._handle, count)
        now, worked = time.monotonic(), time.thread_time() - before
        self._next_round = now + min(2 * worked, _LONGEST_PAUSE)
        if now - started - worked >= sys.getswitchinterval():
            Multi._keep_gil_until = now + _BUSY_SECONDS
        finished = []
        while message := _multi_message(self._handle, count):
            content = message.contents
            finished.append((easy := self.added[content.easy], content.result))
            self.remove(easy)
        return finished

    def wake(self) -> None:
        if self._handle:
            _multi_wakeup(self._handle)

    def close(self) -> None:
        handle, self._handle = self._handle, None
        _multi_cleanup(handle)
