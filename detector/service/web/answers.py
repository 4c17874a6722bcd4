"""Reading requests, and answering as the client reads: HTML for the page, and JSON otherwise."""

import asyncio
import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar, cast

import orjson
from aiohttp import web

from detector.policy.documents import parse_document
from detector.report.page.render import CONTENT_SECURITY_POLICY, render
from detector.service.runtime import Runtime
from detector.util.errors import UserError
from detector.util.yamlfile import convert

T = TypeVar("T")
RUNTIME = web.AppKey("runtime", Runtime)
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
CHECK_PATH, EXPLAIN_PATH, LEDGER_PATH = "/api/v1/check", "/api/v1/explain", "/api/v1/ledger"
SEARCH_PATH = "/search"
_READ_BY_POST = (CHECK_PATH, EXPLAIN_PATH, LEDGER_PATH, SEARCH_PATH)
"""Reads that are posted: a list of holders is too long for a URL, and a pasted log too private."""

SECURITY_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, a browser would not name the origin of our own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# All that a redirect can lead to: one of our own pages, relative to the root.
_DESTINATION = re.compile(
    r"((incidents|alerts|silences)/[0-9a-z]+(/post-mortem)?|silences"
    r"|search|changes|usage|can|who-can"
    r"|history(/(?!\.|%2[eE])[\w%+=,.@:~-]+)*)?(\?[!-~]*)?",
    re.ASCII,
)


class Visitor(NamedTuple):
    """Who made a request, as far as the guard could tell."""

    has_token: bool = False
    has_session: bool = False
    form_token: str | None = None
    """The secret in this visitor's forms, which another site cannot know. Needs `write_token`."""
    user: str = ""
    """The name that the sign-on proxy gave."""

    @property
    def may_act(self) -> bool:
        return self.form_token is not None


VISITOR = web.RequestKey("visitor", Visitor)


def is_for_scripts(request: web.Request) -> bool:
    return request.path.startswith("/api/") or request.path in OPEN_PATHS


def is_read(request: web.Request) -> bool:
    """Whether the request changes nothing."""
    return request.method in SAFE_METHODS or request.path in _READ_BY_POST


def parsed(fields: object, kind: type[T], origin: str = "the request") -> T:
    return cast(T, convert(fields, kind, origin))


async def read_json(request: web.Request, kind: type[T]) -> T:
    return parsed(parse_document(await request.read()), kind)


def given_in(request: web.Request, names: Iterable[str]) -> dict[str, Any]:
    """The values of these query parameters, less the empty ones."""
    return {name: value for name in names if (value := request.query.get(name, "").strip())}


async def read_form(request: web.Request) -> dict[str, str]:
    try:
        form = await request.post()
    except (ValueError, LookupError):
        raise UserError("the form cannot be read") from None
    return {name: value.strip() for name, value in form.items() if isinstance(value, str)}


async def html(
    request: web.Request, template: str, status: int = 200, **values: Any
) -> web.Response:
    values |= {"root": _root(request), "visitor": request.get(VISITOR, Visitor())}
    text = await asyncio.to_thread(render, template, **values)
    return web.Response(text=text, status=status, content_type="text/html")


def json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def see_other(request: web.Request, destination: str) -> web.Response:
    own = destination if _DESTINATION.fullmatch(destination) else ""
    return web.Response(status=303, headers={"Location": _root(request) + own})


async def refuse(request: web.Request, status: int, message: str) -> web.Response:
    if is_for_scripts(request):
        return web.json_response({"error": message}, status=status)
    return await html(
        request, "error.html", status, reason=HTTPStatus(status).phrase, message=message
    )


def _root(request: web.Request) -> str:
    """The way up to `/`. Links are relative, so the page works under a proxy's path prefix."""
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
