"""Requests take turns, so that no number of them can delay a page.

A request waits in one of a few lines. A line serves one request at a time, and then rests for as
long as that kept the process busy. So each line holds at most one of the store's reading threads,
of which the service always has one left, and takes at most half of the interpreter's time.
"""

import asyncio
import time
from collections import defaultdict

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from detector.service.web.answers import OPEN_PATHS, is_for_scripts, is_read, read_form

_LONGEST_REST = 1


def taking_turns() -> Middleware:
    lines: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @web.middleware
    async def take_turn(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":  # It reads nothing, and a late answer means a restart.
            return await handler(request)
        if request.can_read_body:  # A slow upload must not hold up its line.
            await (request.read() if is_for_scripts(request) else read_form(request))
        line = lines[_line_of(request)]
        await line.acquire()
        began = time.process_time()
        try:
            if request.transport is None and is_read(request):
                return web.Response(status=503)  # Its reader has given up waiting.
            return await handler(request)
        finally:
            rest = min(time.process_time() - began, _LONGEST_REST)
            asyncio.get_running_loop().call_later(rest, line.release)

    return take_turn


def _line_of(request: web.Request) -> str:
    """The request's line. A crowd of readers keeps no probe, resolve or silence waiting."""
    if request.path in OPEN_PATHS:
        return request.path
    return "read" if is_read(request) else "change"
