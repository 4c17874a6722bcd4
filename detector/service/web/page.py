"""The pages: the list, an incident and an alert. And what every page has."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from detector.alerting import lookup
from detector.alerting.silences import silenced_among
from detector.correlation.incident import Incident
from detector.incidents.search import Search
from detector.incidents.sequels import open_sequels
from detector.queries.history import SHARED_KINDS
from detector.queries.questions import ActivityQuestion
from detector.report.denials import main_call
from detector.report.fallback import note_failure
from detector.report.links import restore_command
from detector.report.page.activity import ActivityPicture
from detector.report.page.views import AlertView
from detector.report.usage_note import USAGE_IS_OFF, UsageNote, recently_seen, usage_note
from detector.service.web.answers import RUNTIME, html
from detector.service.web.api import (
    PAGE_SIZE,
    read_incident,
    read_number,
    read_post_mortem,
    read_search,
    store_option,
)
from detector.service.web.questions import ask
from detector.store.database import StoreError
from detector.store.incidents import Filter, StoredIncident, count_open
from detector.store.listing import SORTS, count_rows, list_rows, order_by
from detector.store.positions import source_lags
from detector.store.usage import load_coverage
from detector.util.durations import HOUR, MINUTE, format_duration, format_time
from detector.util.errors import UserError
from detector.util.text import listed

_WORRYING_LAG = 5 * MINUTE
_LIST_PARAMETERS = (*Search.__struct_fields__, "sort", "page", "limit")
_MOST_ROWS = 500

routes = web.RouteTableDef()


@routes.get("/")
async def incidents(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    chosen = {key: request.query.get(key, "") for key in Search.__struct_fields__}
    sort = request.query.get("sort") or "age"
    found: dict[str, Any] = {}
    with mistakes() as made:
        found = await _read_list(request, sort)
    counts = await runtime.store.read(count_open)
    return await live_page(
        request,
        "incidents.html",
        400 if made else 200,
        **found,
        mistake=next(iter(made), None),
        chosen=chosen,
        sort=sort,
        is_sortable=True,
        rules=sorted({count.rule for count in counts}),
        accounts=sorted({count.account for count in counts if count.account}),
        usage=await _usage_note(request, chosen["account"]),
    )


@routes.get("/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    runtime, found = request.app[RUNTIME], await read_incident(request)
    store, stored, option = runtime.store, found.stored, store_option(request)
    table = await _table(request, [stored])
    return await live_page(
        request,
        "incident.html",
        shown=await asyncio.to_thread(lookup.view_of, runtime.config, found, runtime.now(), option),
        earlier=table["rows"][0].earlier,
        silence=table["silenced"].get(stored.incident.id),
        open_now=found.open_now,
        restore=restore_command([stored.incident], option),
        alert_id=stored.alert,
        alert=stored.alert and await store.read(count_rows, Filter(alert=stored.alert)),
        picture=await _picture(request, stored.incident),
    )


@routes.get("/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    runtime, option = request.app[RUNTIME], store_option(request)
    alert_id, totals, worst, sent = await runtime.store.read(
        lookup.load_alert, request.match_info["id"]
    )
    table = await _table(request, worst)
    sequels = await runtime.store.read(open_sequels, worst)
    own = {stored.incident.id for stored in worst}
    elsewhere = {one.id: one for found in sequels.values() for one in found if one.id not in own}

    def view() -> AlertView:
        lead = lookup.view_of(runtime.config, lookup.Notified(worst[0]), runtime.now(), option)
        return AlertView(alert_id, lead, table["rows"], totals, sent, option)

    return await live_page(
        request,
        "alert.html",
        alert=await asyncio.to_thread(view),
        silenced=table["silenced"],
        open_now=elsewhere.values(),
    )


@routes.get("/incidents/{id}/post-mortem")
@routes.get("/alerts/{id}/post-mortem")
async def post_mortem(request: web.Request) -> web.Response:
    text = await read_post_mortem(request)
    saved_as = f'attachment; filename="post-mortem-{request.match_info["id"]}.html"'
    return web.Response(
        text=text, content_type="text/html", headers={"Content-Disposition": saved_as}
    )


@contextmanager
def mistakes() -> Iterator[list[str]]:
    """Catches a user's mistake, for a page that shows it beside the form where it can be mended."""
    made: list[str] = []
    try:
        yield made
    except StoreError:
        raise
    except UserError as error:
        made.append(str(error))


def page_links(request: web.Request, has_more: bool) -> dict[str, str]:
    """The queries of the pages before and after this one, under `prev` and `next`."""
    page, url = read_number(request, "page", 1), request.rel_url
    numbers = {"prev": page - 1, "next": page + 1 if has_more else 0}
    return {key: f"?{url.update_query(page=n).raw_query_string}" for key, n in numbers.items() if n}


async def _read_list(request: web.Request, sort: str) -> dict[str, Any]:
    runtime, search = request.app[RUNTIME], read_search(request)
    directory = runtime.config.directory
    if sort.removeprefix("-") not in SORTS:
        raise UserError(f"sort: expected {listed(list(SORTS), joiner='or')}")
    wanted, order = search.to_filter(runtime.now(), directory.ids), order_by(sort, directory.names)
    size = min(read_number(request, "limit", PAGE_SIZE), _MOST_ROWS)
    offset = size * (read_number(request, "page", 1) - 1)
    found = await runtime.store.read(list_rows, wanted, order, size, offset)
    matches = await runtime.store.read(count_rows, wanted)
    return await _table(request, found) | {
        "matches": matches,
        "is_filtered": search != Search(),
        "pages": page_links(request, offset + size < matches.total),
    }


async def _table(request: web.Request, found: Sequence[StoredIncident]) -> dict[str, Any]:
    """The values from which a template makes a table of incidents."""
    runtime, incidents = request.app[RUNTIME], [stored.incident for stored in found]
    return {
        "rows": await runtime.store.read(lookup.rows_of, found),
        "silenced": await runtime.store.read(
            silenced_among, runtime.config, incidents, runtime.now()
        ),
    }


async def _picture(request: web.Request, incident: Incident) -> ActivityPicture | None:
    """The subject's calls around the incident's start, and back to the last that worked."""
    if incident.subject.startswith(SHARED_KINDS):  # A policy or a group makes no calls.
        return None
    call, start = main_call(incident), incident.started_at
    worked_at = (call and call.last_succeeded_at) or start
    after = min(max(request.app[RUNTIME].now() - start, 0), HOUR)
    # A new incident is not to be a sliver at the end of a whole hour.
    before = max(min(3 * after, HOUR), 15 * MINUTE, 1.25 * (start - worked_at))
    since, until = max(start - before, 0), start + after
    asked = ActivityQuestion(
        incident=incident.id, since=format_time(since), until=format_time(until)
    )
    try:
        return ActivityPicture(await ask(request, asked), [incident])
    except Exception as error:  # The way back matters more than the picture.
        note_failure(f"incident {incident.id}", error, "is shown without its calls")
        return None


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


def _query_with(request: web.Request, **changes: str) -> str:
    """The page's query with some values changed, back at its first page."""
    url = request.rel_url.without_query_params("page", "cursor", "holders")
    return f"?{url.update_query(changes).raw_query_string}"


async def live_page(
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
        list_query=_list_query(request),
        query_with=partial(_query_with, request),
        run_links=config.run_links,
        account_names=config.directory.names,
        has_write_token=config.write_token is not None,
        **values,
    )
