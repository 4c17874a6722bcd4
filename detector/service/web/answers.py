"""Answers in the form that the client reads: HTML for the page, and JSON for everything else."""

import asyncio
from http import HTTPStatus
from typing import Any

from aiohttp import web

from detector.report.page.render import CONTENT_SECURITY_POLICY, render
from detector.service.runtime import Runtime

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")

SECURITY_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_for_scripts(request: web.Request) -> bool:
    return request.path.startswith("/api/") or request.path in OPEN_PATHS


async def html(
    request: web.Request, template: str, status: int = 200, **values: Any
) -> web.Response:
    # Links are relative, so that the page also works under a proxy's path prefix.
    root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
    text = await asyncio.to_thread(render, template, root=root, **values)
    return web.Response(text=text, status=status, content_type="text/html")


async def refuse(request: web.Request, status: int, message: str) -> web.Response:
    if is_for_scripts(request):
        return web.json_response({"error": message}, status=status)
    return await html(
        request, "error.html", status, reason=HTTPStatus(status).phrase, message=message
    )


RUNTIME = web.AppKey("runtime", Runtime)
