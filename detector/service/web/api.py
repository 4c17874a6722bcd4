"""The routes of `/api/v1` that only read."""

import asyncio
import io
import re
from typing import NamedTuple

import msgspec
from aiohttp import web
from rich.console import Console

from detector.alerting import lookup
from detector.alerting.drills import DrillRun, drill_progress
from detector.alerting.silences import describe_silence
from detector.incidents.search import Search
from detector.service.web.answers import RUNTIME, json
from detector.store.incidents import Cursor, Matches, StoredIncident, count_matches, list_stored
from detector.store.silences import list_silences
from detector.util.errors import UserError
from detector.util.yamlfile import convert

PAGE_SIZE = 100
LARGEST_PAGE = 1000

routes = web.RouteTableDef()


class Page(NamedTuple):
    incidents: list[StoredIncident]
    matches: Matches
    """On all pages."""
    next_cursor: str | None


@routes.get("/api/v1/incidents")
async def incidents(request: web.Request) -> web.Response:
    page = await read_page(request)
    store = request.app[RUNTIME].store
    ways_back = await store.read(lookup.read_ways_back, [each.incident for each in page.incidents])
    # Diagnosing a thousand documents would hold up ingestion.
    found = await asyncio.to_thread(
        lambda: list(map(lookup.describe_stored, page.incidents, ways_back))
    )
    following = page.next_cursor and str(request.rel_url.update_query(cursor=page.next_cursor))
    names = request.app[RUNTIME].config.directory.names
    return json(
        {"incidents": found, "next": following, **page.matches._asdict(), "account_names": names}
    )


@routes.get("/api/v1/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    return json(await asyncio.to_thread(lookup.describe_incident, await read_incident(request)))


@routes.get("/api/v1/incidents/{id}/report")
async def report(request: web.Request) -> web.Response:
    """What `detector incidents show` prints. `url` is where the client has reached the service."""
    runtime, found = request.app[RUNTIME], await read_incident(request)
    option = ["--url", url] if (url := request.query.get("url")) else store_option(request)
    text = io.StringIO()
    console = Console(file=text, force_terminal=False)
    await asyncio.to_thread(
        lookup.print_stored, console, runtime.config, found, option, runtime.now()
    )
    return json({"lines": text.getvalue().splitlines()})


@routes.get("/api/v1/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    runtime, alert_id = request.app[RUNTIME], request.match_info["id"]
    found = await runtime.store.read(lookup.load_whole_alert, runtime.config, alert_id)
    return json(await asyncio.to_thread(lookup.describe_alert, found, store_option(request)))


@routes.get("/api/v1/silences")
async def silences(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    found = await runtime.store.read(list_silences, runtime.now())
    return json({"silences": list(map(describe_silence, found))})


@routes.get("/api/v1/drill")
async def drill(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    run: DrillRun = convert(dict(request.query), DrillRun, "the query")
    progress = await runtime.store.read(drill_progress, runtime.config, run, runtime.now())
    return json(msgspec.to_builtins(progress))


async def read_incident(request: web.Request) -> lookup.Notified:
    runtime = request.app[RUNTIME]
    return await runtime.store.read(lookup.load_incident, runtime.config, request.match_info["id"])


async def read_alert(request: web.Request) -> lookup.Alert:
    runtime = request.app[RUNTIME]
    return await runtime.store.read(lookup.load_alert, runtime.config, request.match_info["id"])


def store_option(request: web.Request) -> list[str]:
    """How a command finds this service, if that is known."""
    url = request.app[RUNTIME].config.external_url
    return ["--url", url.rstrip("/")] if url else []


def read_search(request: web.Request) -> Search:
    given = {key: value for key in Search.__struct_fields__ if (value := request.query.get(key))}
    if given.get("status", "all") not in ("open", "resolved", "all"):
        raise UserError("status: expected open, resolved or all")
    search: Search = convert(given, Search, "the query")
    return search


async def read_page(request: web.Request) -> Page:
    """The incidents that the query string asks for."""
    runtime = request.app[RUNTIME]
    limit = request.query.get("limit") or str(PAGE_SIZE)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", limit):
        raise UserError("limit: expected a whole number above zero")
    size = min(int(limit), LARGEST_PAGE)
    after = None
    if cursor := request.query.get("cursor"):
        if not (match := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]+)", cursor)):
            raise UserError("cursor: expected the value from a `next` link")
        after = Cursor(int(match[1]), match[2])
    wanted = read_search(request).to_filter(runtime.now(), runtime.config.directory.ids)
    found, matches = await runtime.store.read(
        lambda c: (list_stored(c, wanted, size + 1, after), count_matches(c, wanted))
    )
    if len(found) <= size:
        return Page(found, matches, None)
    last = found[size - 1].incident
    return Page(found[:size], matches, f"{last.started_at}-{last.id}")
