"""The routes that resolve, from a script or from a form, and the fields that every change has.

The guard lets only `write_token` reach a route that changes something.
"""

from collections.abc import Callable
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from detector.alerting import lookup
from detector.incidents.resolve import Resolved, require_ended, resolve_alert, resolve_incident
from detector.policy.documents import parse_document
from detector.service.web import answers, api
from detector.service.web.access import is_same
from detector.service.web.answers import RUNTIME, VISITOR, is_for_scripts, json, parsed, read_form
from detector.util.errors import ConflictError, UserError

_UNNAMED = "a holder of the write token"
# The resolve itself has used most of what one request may cost.
_INCIDENTS_IN_AN_ANSWER = 10

routes = web.RouteTableDef()


class Author(Struct, frozen=True):
    by: Annotated[str, Meta(max_length=200)]


class Action(Author, frozen=True, forbid_unknown_fields=True):
    """What every change states."""

    reason: Annotated[str, Meta(max_length=1000)]

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("reason: Expected a few words on why")


class Resolve(Action, frozen=True):
    shown: dict[str, str] | None = None


@routes.post("/api/v1/incidents/{id}/resolve")
async def resolve_one(request: web.Request) -> web.Response:
    require_ended(resolved := await _resolve(request, resolve_incident, await _read(request)))
    return json(await api.described_incident(request) | lookup.describe_resolved(resolved))


@routes.post("/api/v1/alerts/{id}/resolve")
async def resolve_all(request: web.Request) -> web.Response:
    require_ended(resolved := await _resolve(request, resolve_alert, await _read(request)))
    described = await api.described_alert(request, _INCIDENTS_IN_AN_ANSWER)
    return json(described | lookup.describe_resolved(resolved))


@routes.post("/incidents/{id}/resolve")
@routes.post("/alerts/{id}/resolve")
async def resolve_by_form(request: web.Request) -> web.Response:
    """Resolves, and goes back to the page. A second tap gets the same answer as the first."""
    is_alert, asked = request.path.startswith("/alerts/"), await _read(request)
    own_page = request.path[1:].removesuffix("/resolve")
    back = answers.see_other(request, (await read_form(request)).get("next") or own_page)
    try:
        resolved = await _resolve(request, resolve_alert if is_alert else resolve_incident, asked)
    except ConflictError:
        return back
    if not resolved.left_open:
        return back
    ended = len((asked.shown or {}).keys() - resolved.left_open.keys()) or len(resolved.ended)
    status = 200 if ended else 409
    return await answers.html(
        request, "left_open.html", status, resolved=resolved, ended=ended, own_page=own_page
    )


async def read_fields(request: web.Request) -> dict[str, Any]:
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
    author = parsed({"by": visitor.user or fields.get("by") or _UNNAMED}, Author)
    return {**fields, "by": author.by}


async def _read(request: web.Request) -> Resolve:
    fields = await read_fields(request)
    if not is_for_scripts(request) and "shown" in fields:  # A form has words ID:FINGERPRINT.
        fields["shown"] = dict(word.partition(":")[::2] for word in fields["shown"].split())
    return parsed(fields, Resolve)


async def _resolve(
    request: web.Request, resolve: Callable[..., Resolved], asked: Resolve
) -> Resolved:
    runtime, which = request.app[RUNTIME], request.match_info["id"]
    resolved = await runtime.store.write(
        resolve, which, asked.by, asked.reason, runtime.rulebook, runtime.now(), asked.shown
    )
    runtime.committed(resolved.changes)
    return resolved
