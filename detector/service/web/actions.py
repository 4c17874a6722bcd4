"""The routes that change something: resolving and silencing, from a script or from a form.

The guard lets only `write_token` reach them.
"""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

import structlog
from aiohttp import web
from msgspec import Meta, Struct

from detector.alerting import lookup
from detector.alerting.silence_request import SilenceRequest, place_silence
from detector.alerting.silences import describe_silence
from detector.incidents.resolve import Resolved, require_ended, resolve_alert, resolve_incident
from detector.policy.documents import parse_document
from detector.service.web import api
from detector.service.web.access import is_same
from detector.service.web.answers import RUNTIME, html, is_for_scripts, json, read_form, see_other
from detector.service.web.visitor import VISITOR
from detector.store.silences import expire_silence
from detector.util.errors import UserError
from detector.util.yamlfile import convert

_UNNAMED = "a holder of the write token"

log = structlog.get_logger()
routes = web.RouteTableDef()


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    """What every change states."""

    reason: Annotated[str, Meta(max_length=1000)]
    by: Annotated[str, Meta(max_length=200)]

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("reason: Expected a few words on why")


class Resolve(Action, frozen=True):
    shown: dict[str, str] | None = None


@routes.post("/api/v1/incidents/{id}/resolve")
async def resolve_one(request: web.Request) -> web.Response:
    require_ended(resolved := await _resolve(request, resolve_incident))
    described = await asyncio.to_thread(lookup.describe_incident, await api.read_incident(request))
    return json(described | lookup.describe_resolved(resolved))


@routes.post("/api/v1/alerts/{id}/resolve")
async def resolve_all(request: web.Request) -> web.Response:
    require_ended(resolved := await _resolve(request, resolve_alert))
    found, store = await api.read_alert(request), api.store_option(request)
    described = await asyncio.to_thread(lookup.describe_alert, found, store)
    return json(described | lookup.describe_resolved(resolved))


@routes.post("/incidents/{id}/resolve")
@routes.post("/alerts/{id}/resolve")
async def resolve_by_form(request: web.Request) -> web.Response:
    is_alert = request.path.startswith("/alerts/")
    resolved = await _resolve(request, resolve_alert if is_alert else resolve_incident)
    if not resolved.left_open:
        return await _back(request)
    return await html(request, "left_open.html", 200 if resolved.ended else 409, resolved=resolved)


@routes.post("/api/v1/silences")
@routes.post("/silences")
async def silence(request: web.Request) -> web.Response:
    runtime, fields = request.app[RUNTIME], await _fields(request)
    if "duration" in fields:  # As on the command line, it has two names.
        fields.setdefault("for", fields.pop("duration"))
    asked: SilenceRequest = convert(fields, SilenceRequest, "the request")
    convert({"reason": asked.reason, "by": asked.by}, Action, "the request")
    placed = await runtime.store.write(place_silence, runtime.config, asked, runtime.now())
    log.info("silence added", silence=placed.id, by=placed.created_by)
    return json(describe_silence(placed), 201) if is_for_scripts(request) else await _back(request)


@routes.delete("/api/v1/silences/{id}")
@routes.post("/silences/{id}")
async def end_silence(request: web.Request) -> web.Response:
    silence_id, fields = request.match_info["id"], await _fields(request)
    runtime = request.app[RUNTIME]
    await runtime.store.write(expire_silence, silence_id, runtime.now())
    log.info("silence ended", silence=silence_id, by=fields["by"])
    return json({"id": silence_id}) if is_for_scripts(request) else await _back(request)


async def _resolve(request: web.Request, resolve: Callable[..., Resolved]) -> Resolved:
    runtime, fields = request.app[RUNTIME], await _fields(request)
    if not is_for_scripts(request) and "shown" in fields:  # A form has words ID:FINGERPRINT.
        fields["shown"] = dict(each.partition(":")[::2] for each in fields["shown"].split())
    asked: Resolve = convert(fields, Resolve, "the request")
    which, now = request.match_info["id"], runtime.now()
    resolved = await runtime.store.write(
        resolve, which, asked.by, asked.reason, runtime.rulebook, now, asked.shown
    )
    runtime.committed(resolved.changes)
    return resolved


async def _fields(request: web.Request) -> dict[str, Any]:
    """What the JSON or the form says. The name that a sign-on proxy gives overrules `by`."""
    visitor = request[VISITOR]
    if is_for_scripts(request):
        fields = parse_document(await request.read() or b"{}")
        if not isinstance(fields, dict):
            raise UserError('the request: Expected a JSON object, such as {"reason": "why"}')
    else:
        fields = await read_form(request)
        if not is_same(fields.pop("form_token", ""), visitor.form_token or ""):
            raise web.HTTPForbidden(text="this form is not from your session; reload its page")
        fields.pop("next", None)
    return {**fields, "by": visitor.user or fields.get("by") or _UNNAMED}


async def _back(request: web.Request) -> web.Response:
    """Leads to the page that the form was on."""
    return see_other(request, (await read_form(request)).get("next", ""))
