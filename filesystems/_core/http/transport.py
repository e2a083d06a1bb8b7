"""Sending one request."""

from __future__ import annotations

from filesystems._core.contract.options import Options
from filesystems._core.http.messages import Request, Response, malformed_reply
from filesystems._core.runtime import interrupts
from filesystems._core.runtime.memory import allocate

#: An error's text arrives where the content would, so even a tiny read gets this much room.
ERROR_ROOM = 2048


def send(request: Request, options: Options, into: memoryview | None = None) -> Response:
    """Make one attempt at `request`. Any status is returned; only a failed connection raises.

    With `into`, a successful body is written there without the GIL. If it breaks off, the reply says how
    much was `received` and holds the `failure`, so that the caller can resume.
    """
    from filesystems._core.http.batch import SMALL_TRANSFER, Job, send_all  # Loads libcurl.

    if into is not None and len(into) < ERROR_ROOM:
        spare = allocate(ERROR_ROOM)[1]
        response = send(request, options, spare)
        if response.received > len(into):
            response.received, response.failure = len(into), malformed_reply("longer than asked for")
        into[: response.received] = spare[: response.received]
        return response
    size = max(len(into or b""), len(request.body or b""))
    if request.save_to is not None:
        size = SMALL_TRANSFER + 1
    with interrupts.held():
        [(_, outcome)] = send_all([Job(None, request, options, into)], size, 1)
    if isinstance(outcome, Response):
        return outcome
    try:
        raise outcome
    finally:
        del outcome  # It forms a cycle with its traceback, which would keep the callers' files open.
