"""`/login` and `/logout`: a browser exchanges a token for a session, and ends it."""

import secrets

from aiohttp import web

from detector.service.web import access
from detector.service.web.answers import RUNTIME, read_form, see_other
from detector.store.sessions import begin_session, end_sessions
from detector.util.durations import DAY

SESSION_SECONDS = 7 * DAY

routes = web.RouteTableDef()


@routes.get("/login")
async def form(request: web.Request) -> web.Response:
    """The form, for a visitor who may already read and wants to act."""
    destination = request.query.get("next", "")
    if request.app[RUNTIME].config.write_token is None:
        return see_other(request, destination)
    return await access.sign_in_form(request, destination)


@routes.post("/login")
async def sign_in(request: web.Request) -> web.Response:
    runtime, fields = request.app[RUNTIME], await read_form(request)
    config = runtime.config
    response = see_other(request, fields.get("next", ""))
    if not access.tokens_of(config):
        return response
    if (token := access.matching_token(fields.get("token", ""), config)) is None:
        return await access.sign_in_form(request, fields.get("next", ""), "That is not the token.")
    await _end_session(request)
    cookie = secrets.token_urlsafe(32)
    digest = access.session_digest(token, cookie)
    await runtime.store.write(begin_session, digest, runtime.now(), SESSION_SECONDS)
    response.set_cookie(
        access.COOKIE,
        cookie,
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Lax",  # Strict would withhold it from a link in Slack.
        secure=_is_over_tls(request, config.external_url),
    )
    return response


@routes.post("/logout")
async def sign_out(request: web.Request) -> web.Response:
    await _end_session(request)
    response = see_other(request, "")
    response.del_cookie(access.COOKIE)
    return response


async def _end_session(request: web.Request) -> None:
    runtime = request.app[RUNTIME]
    if cookie := request.cookies.get(access.COOKIE):
        digests = [
            access.session_digest(token, cookie) for token in access.tokens_of(runtime.config)
        ]
        await runtime.store.write(end_sessions, digests)


def _is_over_tls(request: web.Request, external_url: str | None) -> bool:
    """Whether the request came over TLS, which ends at a proxy if anywhere."""
    return request.headers.get("X-Forwarded-Proto") == "https" or (
        (external_url or "").startswith("https:")
        and access.host_name(f"//{request.host}") == access.host_name(external_url or "")
    )
