"""The pages: the list, an incident, an alert, the silences, and a subject's history."""

import asyncio
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from msgspec.structs import asdict

from detector.alerting.lookup import Notifications
from detector.alerting.silences import silence_of, silences_in_force
from detector.incidents.search import Search
from detector.queries.questions import Question
from detector.queries.subject_history import is_in_ledger, load_history
from detector.recovery.way_back import WayBack
from detector.report.links import restore_command
from detector.report.page.views import AlertView, IncidentView, SilenceNote
from detector.report.story import build_story
from detector.report.usage_note import USAGE_IS_OFF, UsageNote, recently_seen, usage_note
from detector.service.web.answers import RUNTIME, html
from detector.service.web.api import read_alert, read_incident, read_page, read_search, store_option
from detector.store.database import StoreError
from detector.store.incidents import Filter, StoredIncident, count_matches, count_open
from detector.store.positions import source_lags
from detector.store.silences import MATCHERS, Silence, list_silences
from detector.store.usage import load_coverage
from detector.util.durations import MINUTE, format_duration
from detector.util.errors import NotFoundError, UserError

_WORRYING_LAG = 5 * MINUTE
_LIST_PARAMETERS = (*Search.__struct_fields__, "cursor", "limit")

routes = web.RouteTableDef()


@routes.get("/")
async def incidents(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    page, search = await read_page(request), read_search(request)
    counts = await runtime.store.read(count_open)
    url, cursor = request.rel_url, page.next_cursor
    return await _live_page(
        request,
        "incidents.html",
        incidents=await _views(request, page.incidents),
        matches=page.matches,
        list_query=_list_query(request),
        is_filtered=search != Search(),
        chosen=asdict(search),
        rules=sorted({each.rule for each in counts}),
        accounts=sorted({each.account for each in counts if each.account}),
        only_open=url.without_query_params("cursor").update_query(status="open").raw_query_string,
        newest=url.without_query_params("cursor").raw_query_string
        if "cursor" in url.query
        else None,
        older=cursor and url.update_query(cursor=cursor).raw_query_string,
        usage=await _usage_note(request, search.account),
    )


@routes.get("/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    store = request.app[RUNTIME].store
    stored, notifications, _, open_now, way_back = await read_incident(request)
    (shown,) = await _views(request, [stored], notifications, way_back)
    return await _live_page(
        request,
        "incident.html",
        shown=shown,
        open_now=open_now,
        list_query=_list_query(request),
        restore=restore_command([stored.incident], store_option(request)),
        alert=stored.alert and await store.read(count_matches, Filter(alert=stored.alert)),
        has_history=await store.read(is_in_ledger, stored.incident.timeline),
    )


@routes.get("/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    found = await read_alert(request)
    members = await _views(request, [each.stored for each in found.members])
    shown = AlertView(found.id, members, found.notifications, store_option(request))
    own = {each.stored.incident.id for each in found.members}
    elsewhere = {e.id: e for each in found.members for e in each.open_now if e.id not in own}
    return await _live_page(
        request,
        "alert.html",
        alert=shown,
        open_now=elsewhere.values(),
        list_query=_list_query(request),
    )


@routes.get("/silences")
async def silences(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    found = await runtime.store.read(list_silences, runtime.now())
    return await _live_page(request, "silences.html", silences=list(map(_note, found)))


@routes.get("/history")
@routes.get("/history/{subject:.*}")
async def history(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    asked = {key: request.query.get(key, "").strip() for key in Question.__struct_fields__}
    asked["subject"] = request.match_info.get("subject") or asked["subject"]
    values: dict[str, Any] = {"asked": asked, "history": None, "mistake": None}
    if not asked["subject"]:
        return await _live_page(request, "history.html", **values)
    given: dict[str, Any] = {
        key: asked[key] or None for key in ("account", "region", "since", "at")
    }
    question = Question(subject=asked["subject"], **given, context=[])
    try:
        found = await runtime.store.ask(
            load_history, question, runtime.now(), runtime.config.directory.ids
        )
    except StoreError:
        raise
    except UserError as error:  # It is shown beside the form, where it can be mended.
        status = 404 if isinstance(error, NotFoundError) else 400
        return await _live_page(request, "history.html", status, **values | {"mistake": str(error)})
    values |= {"history": found, "incidents": await _views(request, found.incidents)}
    return await _live_page(request, "history.html", **values)


async def _views(
    request: web.Request,
    found: Iterable[StoredIncident],
    notifications: Notifications = (),
    way_back: WayBack | None = None,
) -> list[IncidentView]:
    runtime = request.app[RUNTIME]
    config, now = runtime.config, runtime.now()
    in_force = await runtime.store.read(silences_in_force, config, now)
    store = store_option(request)

    def view(stored: StoredIncident) -> IncidentView:
        incident = stored.incident
        name = config.directory.get(incident.account).name
        story = build_story(
            incident, name, now, way_back=way_back, run_links=config.run_links, store=store
        )
        note = None
        if incident.is_open and (silence := silence_of(incident, in_force)):
            # The one that matched may be a copy for one account. The first is as it was given.
            note = _note(next(each for each in in_force if each.id == silence.id))
        return IncidentView(incident, story, now, notifications, note, stored.alert)

    # Diagnosing a page of documents would hold up ingestion.
    return await asyncio.to_thread(lambda: list(map(view, found)))


async def _usage_note(request: web.Request, chosen: str | None) -> UsageNote:
    """The note on every account, or on the one by which the list is filtered."""
    runtime = request.app[RUNTIME]
    directory, now = runtime.config.directory, runtime.now()
    if not runtime.config.usage:
        return USAGE_IS_OFF
    if not chosen:
        coverage = await runtime.store.read(load_coverage)
        accounts = directory.active_with(recently_seen(coverage, now))
        return usage_note(coverage, accounts, directory.names, now)
    account = directory.ids.get(chosen, chosen)
    coverage = await runtime.store.read(load_coverage, [account])
    note = usage_note(coverage, [account], directory.names, now)
    return note._replace(sentences=[*note.sentences, coverage[account].sentence()])


def _list_query(request: web.Request) -> str:
    """The list's filter, which links carry along so that the way back keeps it."""
    kept = {key: value for key in _LIST_PARAMETERS if (value := request.query.get(key))}
    return f"?{urlencode(kept)}" if kept else ""


def _note(silence: Silence) -> SilenceNote:
    matchers = {name: value for name in MATCHERS if (value := getattr(silence, name))}
    return SilenceNote(silence.id, matchers, silence.created_by, silence.reason, silence.expires_at)


async def _live_page(
    request: web.Request, template: str, status: int = 200, **values: Any
) -> web.Response:
    """A page that keeps itself current, and warns of sources that are not being read."""
    runtime = request.app[RUNTIME]
    now = runtime.now()
    config, lags = runtime.config, await runtime.store.read(source_lags, now)
    troubles = {
        name: f"is {format_duration(lag)} behind"
        for name in (source.name for source in config.sources)
        if (lag := lags.get(name, 0)) > _WORRYING_LAG
    } | {name: "is down" for name, up in runtime.sources_up.items() if not up}
    return await html(
        request,
        template,
        status,
        now=now,
        source_troubles=troubles,
        here=request.raw_path[1:],
        account_names=config.directory.names,
        has_write_token=config.write_token is not None,
        **values,
    )
