"""Who may see incidents. Probes and metrics hold no names, and are open."""

import hmac
import re
import time
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from detector.config import is_loopback
from detector.service.web.answers import OPEN_PATHS, RUNTIME, html, is_for_scripts, refuse
from detector.util.durations import DAY

COOKIE = "detector_session"
SESSION_SECONDS = 7 * DAY

# All that signing in can lead to: one of our own pages, relative to the root.
_DESTINATION = re.compile(r"((incidents|alerts)/[0-9a-z]+)?(\?[!-~]*)?")
_NEEDS_TOKEN = "send the config's `token` as `Authorization: Bearer`"
_NO_TOKEN_SET = "the service listens beyond loopback, so set `token` in its config to see incidents"
_STRANGE_HOST = "this host name is not the service's own; put it in `external_url`, or set `token`"

routes = web.RouteTableDef()


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    config = request.app[RUNTIME].config
    if request.path in OPEN_PATHS:
        return await handler(request)
    if config.token is None:
        if not config.is_on_loopback:
            return _challenging(await refuse(request, 401, _NO_TOKEN_SET))
        if not _is_own_host(request.host, config.external_url):
            return await refuse(request, 403, _STRANGE_HOST)
    elif request.path not in ("/login", "/logout") and not _is_admitted(request, config.token):
        if is_for_scripts(request):
            return _challenging(await refuse(request, 401, _NEEDS_TOKEN))
        return await _sign_in_form(request, request.raw_path[1:])
    return await handler(request)


@routes.get("/login")
async def back_to_start(request: web.Request) -> web.Response:
    return _see_other("")


@routes.post("/login")
async def sign_in(request: web.Request) -> web.Response:
    config = request.app[RUNTIME].config
    try:
        form = await request.post()
    except (ValueError, LookupError):
        return await refuse(request, 400, "the form cannot be read")
    destination = str(form.get("next", ""))
    if config.token and not _same(str(form.get("token", "")).strip(), config.token):
        return await _sign_in_form(request, destination, mistaken=True)
    response = _see_other(destination)
    if config.token:
        response.set_cookie(
            COOKIE,
            _session(config.token, str(int(time.time()) + SESSION_SECONDS)),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",  # Strict would withhold it from a link in Slack.
            secure=_is_over_tls(request, config.external_url),
        )
    return response


@routes.post("/logout")
async def sign_out(request: web.Request) -> web.Response:
    response = _see_other("")
    response.del_cookie(COOKIE)
    return response


def _is_admitted(request: web.Request, token: str) -> bool:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _same(offered, token):
        return True
    cookie = request.cookies.get(COOKIE, "")
    expiry = cookie.partition(".")[0]
    return _same(cookie, _session(token, expiry)) and time.time() < int(expiry)


def _session(token: str, expiry: str) -> str:
    """A signed cookie value. Any replica can check it, and a new token ends every session."""
    signed = f"session until {expiry}".encode(errors="replace")
    return f"{expiry}.{hmac.new(token.encode(), signed, 'sha256').hexdigest()}"


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))


def _is_own_host(header: str, external_url: str | None) -> bool:
    """Whether the Host header is ours, which guards against DNS rebinding."""
    name = _host_name(f"//{header}")
    return bool(name) and (is_loopback(name) or name == _host_name(external_url or ""))


def _is_over_tls(request: web.Request, external_url: str | None) -> bool:
    """Whether the request came over TLS, which ends at a proxy if anywhere."""
    return request.headers.get("X-Forwarded-Proto") == "https" or (
        (external_url or "").startswith("https:")
        and _host_name(f"//{request.host}") == _host_name(external_url or "")
    )


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


async def _sign_in_form(
    request: web.Request, destination: str, mistaken: bool = False
) -> web.Response:
    form = await html(request, "sign_in.html", 401, next=_own(destination), mistaken=mistaken)
    return _challenging(form)


def _challenging(response: web.Response) -> web.Response:
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _see_other(destination: str) -> web.Response:
    return web.Response(status=303, headers={"Location": f"./{_own(destination)}"})


def _own(destination: str) -> str:
    return destination if _DESTINATION.fullmatch(destination) else ""
