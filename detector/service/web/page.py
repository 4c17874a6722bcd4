"""The pages: the list, an incident and an alert. And what every page has."""

import asyncio
from collections.abc import Iterator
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
from detector.report.usage_note import USAGE_IS_OFF, UsageNote, recently_seen, usage_note
from detector.service.web import api
from detector.service.web.answers import RUNTIME, given_in, html
from detector.service.web.api import read_number, store_option
from detector.store.database import StoreError
from detector.store.incidents import Filter, count_open
from detector.store.listing import SORTS, count_rows, list_rows, order_by
from detector.store.positions import source_lags
from detector.store.usage import load_coverage
from detector.util.durations import HOUR, MINUTE, format_duration, format_time
from detector.util.errors import NotFoundError, UserError
from detector.util.text import listed

_WORRYING_LAG = 5 * MINUTE
_LIST_PARAMETERS = (*Search.__struct_fields__, "sort", "page", "limit")
_MOST_ROWS = 500

routes = web.RouteTableDef()


@routes.get("/")
async def incidents(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    sort = request.query.get("sort") or "age"
    found: dict[str, Any] = {}
    with mistakes() as made:
        found = await _read_list(request, sort)
    counts = await runtime.store.read(count_open)
    return await live_page(
        request,
        "incidents.html",
        *made,
        **found,
        sort=sort,
        is_sortable=True,
        rules=sorted({count.rule for count in counts}),
        accounts=sorted({count.account for count in counts if count.account}),
        usage=await _usage_note(request, request.query.get("account")),
    )


@routes.get("/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    runtime, found = request.app[RUNTIME], await api.read_incident(request)
    store, config, now = runtime.store, runtime.config, runtime.now()
    stored, option = found.stored, store_option(request)
    return await live_page(
        request,
        "incident.html",
        shown=await asyncio.to_thread(lookup.view_of, config, found, now, option),
        earlier=(await store.read(lookup.rows_of, [stored]))[0].earlier,
        silence=(await store.read(silenced_among, config, [stored], now)).get(stored.incident.id),
        open_now=found.open_now,
        restore=restore_command([stored.incident], option),
        alert_id=stored.alert,
        alert=stored.alert and await store.read(count_rows, Filter(alert=stored.alert)),
        picture=await _picture(request, stored.incident),
    )


@routes.get("/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    store, config, now = runtime.store, runtime.config, runtime.now()
    found = await store.read(lookup.load_alert, request.match_info["id"])
    sequels = await store.read(open_sequels, found.worst)
    own = {stored.incident.id for stored in found.worst}
    elsewhere = {
        sequel.id: sequel for later in sequels.values() for sequel in later if sequel.id not in own
    }
    return await live_page(
        request,
        "alert.html",
        alert=await store.read(lookup.alert_view, config, found, now, store_option(request)),
        silenced=await store.read(silenced_among, config, found.worst, now),
        open_now=elsewhere.values(),
    )


@routes.get("/incidents/{id}/post-mortem")
@routes.get("/alerts/{id}/post-mortem")
async def post_mortem(request: web.Request) -> web.Response:
    text = await api.read_post_mortem(request)
    saved_as = f'attachment; filename="post-mortem-{request.match_info["id"]}.html"'
    return web.Response(
        text=text, content_type="text/html", headers={"Content-Disposition": saved_as}
    )


@contextmanager
def mistakes() -> Iterator[list[UserError]]:
    """Catches a user's mistake, for a page that shows it beside the form where it can be mended."""
    made: list[UserError] = []
    try:
        yield made
    except StoreError:
        raise
    except UserError as error:
        made.append(error)


def page_links(request: web.Request, has_more: bool) -> dict[str, str]:
    """The queries of the pages before and after this one, under `prev` and `next`."""
    page, url = read_number(request, "page", 1), request.rel_url
    numbers = {"prev": page - 1, "next": page + 1 if has_more else 0}
    return {key: f"?{url.update_query(page=n).raw_query_string}" for key, n in numbers.items() if n}


async def _read_list(request: web.Request, sort: str) -> dict[str, Any]:
    runtime, search = request.app[RUNTIME], api.read_search(request)
    directory = runtime.config.directory
    if sort.removeprefix("-") not in SORTS:
        raise UserError(f"sort: expected {listed(list(SORTS), joiner='or')}")
    wanted, order = search.to_filter(runtime.now(), directory.ids), order_by(sort, directory.names)
    size = min(read_number(request, "limit", api.PAGE_SIZE), _MOST_ROWS)
    offset = size * (read_number(request, "page", 1) - 1)
    found = await runtime.store.read(list_rows, wanted, order, size, offset)
    matches = await runtime.store.read(count_rows, wanted)
    return {
        "rows": await runtime.store.read(lookup.rows_of, found),
        "silenced": await runtime.store.read(silenced_among, runtime.config, found, runtime.now()),
        "matches": matches,
        "is_filtered": search != Search(),
        "pages": page_links(request, offset + size < matches.total),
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
        return ActivityPicture(await api.ask(request, asked), [incident])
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


def _query_with(request: web.Request, **changes: str) -> str:
    """The page's query with some values changed, back at its first page."""
    url = request.rel_url.without_query_params("page", "cursor", "holders")
    return f"?{url.update_query(changes).raw_query_string}"


async def live_page(
    request: web.Request, template: str, mistake: UserError | None = None, /, **values: Any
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
    # Links carry the list's filter along, so that the way back keeps it.
    kept = urlencode(given_in(request, _LIST_PARAMETERS))
    return await html(
        request,
        template,
        404 if isinstance(mistake, NotFoundError) else 400 if mistake else 200,
        mistake=mistake and str(mistake),
        now=now,
        source_troubles=troubles,
        here=request.raw_path[1:],
        list_query=kept and f"?{kept}",
        query_with=partial(_query_with, request),
        run_links=config.run_links,
        account_names=config.directory.names,
        has_write_token=config.write_token is not None,
        **{"asked": request.query} | values,
    )
