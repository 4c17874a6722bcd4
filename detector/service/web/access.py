"""Who may see incidents, and who may act on them. Probes and metrics hold no names, and are open.

| The request has      | May see                          | May resolve and silence |
|----------------------|----------------------------------|-------------------------|
| nothing              | on loopback, if `token` is unset | no                      |
| `token`              | yes                              | no                      |
| `write_token`        | yes                              | yes                     |

A script sends its token as a bearer. A browser exchanges it for a session.
"""

import hmac
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from detector.config import Config, is_loopback
from detector.service.web import answers
from detector.service.web.answers import RUNTIME, VISITOR, Visitor, is_for_scripts, refuse
from detector.store.sessions import find_session
from detector.util.text import printable

COOKIE = "detector_session"

_SIGNING_PATHS = ("/login", "/logout")
_NEEDS_TOKEN = "send the config's `token` or `write_token` as `Authorization: Bearer`"
_NEEDS_WRITE_TOKEN = "this needs the config's `write_token`; `token` can only read"
_NEEDS_BEARER = "send the config's `write_token` as `Authorization: Bearer`"
_NO_TOKEN_SET = "the service listens beyond loopback, so set `token` in its config to see incidents"
_NO_WRITE_TOKEN_SET = "the service is read-only until `write_token` is set in its config"
_STRANGE_HOST = "this host name is not the service's own; put it in `external_url`, or set `token`"
_SIGNED_OUT = "You are signed out, so nothing was changed. Sign in, and do it again."
_STRANGE_ORIGIN = "the request came from another site; if that is this one, set `external_url`"


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path in answers.OPEN_PATHS:
        return await handler(request)
    config = request.app[RUNTIME].config
    request[VISITOR] = visitor = await _identify(request, config)
    return await _refusal(request, config, visitor) or await handler(request)


def tokens_of(config: Config) -> list[str]:
    return [token for token in (config.write_token, config.token) if token]


def matching_token(offered: str, config: Config) -> str | None:
    return next((token for token in tokens_of(config) if is_same(offered, token)), None)


def session_digest(token: str, cookie: str) -> bytes:
    """What the store keeps of a session. It is no use as a cookie, and a new token voids it."""
    return hmac.digest(token.encode(), f"session {cookie}".encode(errors="replace"), "sha256")


def is_same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))


def host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


async def sign_in_form(request: web.Request, destination: str, notice: str = "") -> web.Response:
    config = request.app[RUNTIME].config
    keys = [key for key in ("token", "write_token") if getattr(config, key)]
    form = await answers.html(
        request, "sign_in.html", 401, next=destination, notice=notice, keys=keys
    )
    return _challenging(form)


async def _identify(request: web.Request, config: Config) -> Visitor:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    token = matching_token(offered, config) if scheme.lower() == "bearer" else None
    session = ""
    # A browser sends its cookie unasked, so that never authorises a change through the API.
    may_use_cookie = request.method in answers.SAFE_METHODS or not is_for_scripts(request)
    if may_use_cookie and not token and (cookie := request.cookies.get(COOKIE)):
        by_digest = {session_digest(known, cookie): known for known in tokens_of(config)}
        runtime = request.app[RUNTIME]
        if found := await runtime.store.read(find_session, by_digest.keys(), runtime.now()):
            token, session = by_digest[found], cookie
    user = request.headers.get(config.user_header, "") if config.user_header else ""
    form_token = None
    if token and token == config.write_token:
        form_token = session_digest(token, f"form {session} {user}").hex()
    return Visitor(token is not None, bool(session), form_token, printable(user.strip()))


async def _refusal(request: web.Request, config: Config, visitor: Visitor) -> web.Response | None:
    is_signing = request.path in _SIGNING_PATHS
    only_reads = answers.is_read(request)
    if not visitor.has_token:
        if config.token is None and config.is_on_loopback:
            if not _is_own_host(request.host, config.external_url):
                return await refuse(request, 403, _STRANGE_HOST)
        elif not tokens_of(config):
            return _challenging(await refuse(request, 401, _NO_TOKEN_SET))
        elif is_for_scripts(request):
            message = _NEEDS_TOKEN if only_reads else _NEEDS_BEARER
            return _challenging(await refuse(request, 401, message))
        elif not is_signing:
            if only_reads:
                return await sign_in_form(request, request.raw_path[1:])
            page_of_form = (await answers.read_form(request)).get("next", "")
            return await sign_in_form(request, page_of_form, _SIGNED_OUT)
    if only_reads:
        return None
    if _is_cross_origin(request, config.external_url):
        return await refuse(request, 403, _STRANGE_ORIGIN)
    is_unknown_route = request.match_info.http_exception is not None
    if visitor.may_act or is_signing or is_unknown_route:
        return None
    return await refuse(
        request, 403, _NEEDS_WRITE_TOKEN if config.write_token else _NO_WRITE_TOKEN_SET
    )


def _is_own_host(header: str, external_url: str | None) -> bool:
    """Whether the Host header is ours, which guards against DNS rebinding."""
    name = host_name(f"//{header}")
    return bool(name) and (is_loopback(name) or name == host_name(external_url or ""))


def _is_cross_origin(request: web.Request, external_url: str | None) -> bool:
    """Whether a browser says that a page of another origin made the request."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Over plain HTTP, browsers send only the origin. Behind a proxy that rewrites `Host`, even our
    # own looks foreign, and that must not keep anyone from signing in or out.
    if (origin := request.headers.get("Origin")) is None or request.path in _SIGNING_PATHS:
        return False
    external = (external_url or "").partition("//")[2].partition("/")[0]
    own = filter(None, [request.host, request.headers.get("X-Forwarded-Host"), external])
    return origin.partition("//")[2].lower() not in {host.lower() for host in own}


def _challenging(response: web.Response) -> web.Response:
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
