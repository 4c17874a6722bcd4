"""The routes of silences: their pages, their forms and their API."""

from contextlib import suppress
from typing import Any

import structlog
from aiohttp import web

from detector.alerting import lookup, silence_request
from detector.alerting.silence_request import (
    Extension,
    SilenceRequest,
    draft_silence,
    place_silence,
)
from detector.alerting.silences import describe_silence, reach_of
from detector.service.web.actions import Action, read_fields
from detector.service.web.answers import (
    RUNTIME,
    given_in,
    is_for_scripts,
    json,
    parsed,
    read_form,
    see_other,
)
from detector.service.web.api import LARGEST_PAGE, PAGE_SIZE, read_flag, read_number
from detector.service.web.page import live_page, mistakes, page_links
from detector.store.silences import MATCHERS, Silence, list_silences, require_silence
from detector.util.errors import ConflictError, UserError

_SCOPE = (*MATCHERS, "incident")
_FIELDS = SilenceRequest.__struct_encode_fields__
# What a silence matches depends on neither, so a preview need not give them.
_PREVIEW_DEFAULTS = {"for": "2h", "reason": ""}

log = structlog.get_logger()
routes = web.RouteTableDef()


@routes.get("/api/v1/silences")
async def listed(request: web.Request) -> web.Response:
    found, has_more = await _read_page(request, LARGEST_PAGE)
    now, page = request.app[RUNTIME].now(), read_number(request, "page", 1)
    following = str(request.rel_url.update_query(page=page + 1)) if has_more else None
    return json(
        {"silences": [describe_silence(silence, now) for silence in found], "next": following}
    )


@routes.get("/api/v1/silences/preview")
async def preview(request: web.Request) -> web.Response:
    draft = await _draft(request, dict(request.query))
    return json(await _described(request, draft) | {"id": None})


@routes.get("/api/v1/silences/{id}")
async def described(request: web.Request) -> web.Response:
    return json(await _described(request, await _read(request)))


@routes.get("/silences")
async def list_page(request: web.Request) -> web.Response:
    """The list and the form. The query can fill that in, as the link `Add it again` does."""
    return await _list_with_form(request, given_in(request, _FIELDS))


@routes.get("/silences/{id}")
async def own_page(request: web.Request) -> web.Response:
    silence = await _read(request)
    return await live_page(
        request, "silence.html", silence=silence, **await _reach(request, silence)
    )


@routes.post("/api/v1/silences")
async def add(request: web.Request) -> web.Response:
    placed = await _add(request, await read_fields(request))
    return json(describe_silence(placed, request.app[RUNTIME].now()), 201)


@routes.post("/silences")
async def add_by_form(request: web.Request) -> web.Response:
    fields, typed = await read_fields(request), await read_form(request)
    with mistakes() as made:
        if fields.pop("preview", None) is None:
            return await _result(request, await _add(request, fields))
    asked = {key: typed[key] for key in _FIELDS if typed.get(key)}
    return await _list_with_form(request, asked, *made)


@routes.post("/api/v1/silences/{id}/extend")
@routes.post("/silences/{id}/extend")
async def extend(request: web.Request) -> web.Response:
    runtime, which = request.app[RUNTIME], request.match_info["id"]
    asked = parsed(await read_fields(request), Extension)
    # To a form, a silence that lasts longer or has ended is the result to show.
    with suppress(*(() if is_for_scripts(request) else (ConflictError,))):
        await runtime.store.write(silence_request.extend_silence, which, asked, runtime.now())
        log.info("silence extended", silence=which, by=asked.by)
    return await _result(request, await _read(request))


@routes.delete("/api/v1/silences/{id}")
@routes.post("/silences/{id}")
async def end(request: web.Request) -> web.Response:
    runtime, which = request.app[RUNTIME], request.match_info["id"]
    by = (await read_fields(request))["by"]
    ended = await runtime.store.write(silence_request.end_silence, which, by, runtime.now())
    log.info("silence ended", silence=ended.id, by=ended.ended_by)
    return await _result(request, ended)


async def _add(request: web.Request, fields: dict[str, Any]) -> Silence:
    runtime, asked = request.app[RUNTIME], _request_of(fields)
    parsed({"reason": asked.reason, "by": asked.by}, Action)
    placed = await runtime.store.write(
        place_silence, runtime.config, asked, runtime.now(), once=not is_for_scripts(request)
    )
    log.info("silence added", silence=placed.id, by=placed.created_by)
    return placed


async def _draft(request: web.Request, fields: dict[str, Any]) -> Silence:
    runtime, asked = request.app[RUNTIME], _request_of(_PREVIEW_DEFAULTS | fields)
    return await runtime.store.read(draft_silence, runtime.config, asked, runtime.now())


def _request_of(fields: dict[str, Any]) -> SilenceRequest:
    if "duration" in fields:  # As on the command line, it has two names.
        fields.setdefault("for", fields.pop("duration"))
    return parsed(fields, SilenceRequest)


async def _list_with_form(
    request: web.Request, asked: dict[str, str], mistake: UserError | None = None
) -> web.Response:
    """The list, below the form as it was filled in, with its mistake or with what it matches."""
    values: dict[str, Any] = {"reach": None}
    if not mistake and (request.method == "POST" or asked.keys() & _SCOPE):
        with mistakes() as made:
            draft = await _draft(request, asked)
            values = {"draft": draft, **await _reach(request, draft)}
        mistake = next(iter(made), None)
    found, has_more = await _read_page(request, PAGE_SIZE)
    return await live_page(
        request,
        "silences.html",
        mistake,
        silences=found,
        expired=read_flag(request, "expired"),
        text=request.query.get("text", ""),
        pages=page_links(request, has_more),
        asked=asked,
        refreshes=request.method != "POST",
        **values,
    )


async def _read(request: web.Request) -> Silence:
    return await request.app[RUNTIME].store.read(require_silence, request.match_info["id"])


async def _read_page(request: web.Request, size: int) -> tuple[list[Silence], bool]:
    """The silences that the query string asks for, and whether more follow."""
    runtime = request.app[RUNTIME]
    found = await runtime.store.read(
        list_silences,
        runtime.now(),
        expired=read_flag(request, "expired"),
        text=request.query.get("text", "").strip(),
        limit=size + 1,
        offset=size * (read_number(request, "page", 1) - 1),
    )
    return found[:size], len(found) > size


async def _reach(request: web.Request, silence: Silence) -> dict[str, Any]:
    """The values from which a template shows what the silence matches."""
    runtime = request.app[RUNTIME]
    reach = await runtime.store.read(reach_of, runtime.config, silence)
    return {"reach": reach, "rows": await runtime.store.read(lookup.rows_of, reach.incidents)}


async def _described(request: web.Request, silence: Silence) -> dict[str, Any]:
    runtime = request.app[RUNTIME]
    return await runtime.store.read(
        lookup.describe_with_matches, runtime.config, silence, runtime.now()
    )


async def _result(request: web.Request, silence: Silence) -> web.Response:
    """The silence; or for a form on an incident's or an alert's page, that page."""
    if is_for_scripts(request):
        return json(describe_silence(silence, request.app[RUNTIME].now()))
    origin = (await read_form(request)).get("next", "")
    is_elsewhere = origin.startswith(("incidents/", "alerts/"))
    return see_other(request, origin if is_elsewhere else f"silences/{silence.id}")
