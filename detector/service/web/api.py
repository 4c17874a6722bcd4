"""The routes of `/api/v1` that only read. Each answer is bounded, and links to what follows it."""

import asyncio
import io
import re
from base64 import b64encode
from itertools import accumulate
from typing import Any

import msgspec
from aiohttp import web
from rich.console import Console
from sqlalchemy import Connection

from detector.alerting import lookup
from detector.alerting.drills import DrillRun, drill_progress
from detector.alerting.post_mortem import post_mortem
from detector.check.replay.gathering import gather
from detector.check.replay.stored import Wanted
from detector.correlation.incident import Incident
from detector.incidents.search import Search
from detector.queries.answers import ANSWERS, answer
from detector.queries.ledger_parts import PartWanted, read_part
from detector.queries.paste import Paste, explain_findings
from detector.queries.questions import Asked
from detector.service.web import answers
from detector.service.web.answers import RUNTIME, given_in, json, parsed, read_json
from detector.store.incidents import Cursor, Filter, StoredIncident, count_matches, list_stored
from detector.store.ledger import StoredLedger
from detector.util.errors import UserError

PAGE_SIZE = 100
LARGEST_PAGE = 1000
# To describe an incident in full takes about 2 ms, and longer the larger its documents are.
_MOST_IN_FULL, _MOST_BYTES_IN_FULL = 200, 750_000
_MOST_OF_AN_ALERT = 25  # To diagnose one and work out its way back takes some 7 ms.
_QUESTIONS = {f"/api/v1/{kind.route}": kind for kind in ANSWERS}

routes = web.RouteTableDef()


@routes.get("/api/v1/incidents")
async def incidents(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    store, directory = runtime.store, runtime.config.directory
    wanted = read_search(request).to_filter(runtime.now(), directory.ids)
    brief = read_flag(request, "brief")
    size = min(read_number(request, "limit", PAGE_SIZE), LARGEST_PAGE if brief else _MOST_IN_FULL)
    found, cursor = await store.read(_page, wanted, size, _read_cursor(request), brief=brief)
    return json(
        {
            "incidents": await store.read(lookup.describe_listed, found, brief=brief),
            "next": cursor and str(request.rel_url.update_query(cursor=cursor)),
            **(await store.read(count_matches, wanted))._asdict(),
            "account_names": directory.names,
        }
    )


@routes.get("/api/v1/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    return json(await described_incident(request))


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
    return json(await described_alert(request, _MOST_OF_AN_ALERT))


@routes.get("/api/v1/incidents/{id}/post-mortem")
@routes.get("/api/v1/alerts/{id}/post-mortem")
async def post_mortem_as_json(request: web.Request) -> web.Response:
    return json({"html": await read_post_mortem(request)})


@routes.get("/api/v1/drill")
async def drill(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    run = parsed(dict(request.query), DrillRun, "the query")
    progress = await runtime.store.read(drill_progress, runtime.config, run, runtime.now())
    return json(msgspec.to_builtins(progress))


async def question(request: web.Request) -> web.Response:
    query = given_in(request, request.query)
    if "context" in query:
        query["context"] = request.query.getall("context")
    return json(await ask(request, parsed(query, _QUESTIONS[request.path], "the query")))


for path in _QUESTIONS:
    routes.get(path)(question)


@routes.post(answers.EXPLAIN_PATH)
async def explain(request: web.Request) -> web.Response:
    runtime, paste = request.app[RUNTIME], await read_json(request, Paste)
    found = await asyncio.to_thread(paste.findings)
    return json(await runtime.store.read(explain_findings, found, int(runtime.now())))


@routes.post(answers.CHECK_PATH)
async def check(request: web.Request) -> web.Response:
    runtime, wanted = request.app[RUNTIME], await read_json(request, Wanted)
    facts = await runtime.store.read(gather, runtime.config.directory, wanted)
    return web.Response(body=msgspec.json.encode(facts), content_type="application/json")


@routes.post(answers.LEDGER_PATH)
async def ledger_part(request: web.Request) -> web.Response:
    part = await request.app[RUNTIME].store.read(read_part, await read_json(request, PartWanted))
    return json({"part": b64encode(part).decode()})


async def ask(request: web.Request, question: Asked) -> dict[str, Any]:
    """One page of the answer."""
    runtime = request.app[RUNTIME]
    now, account_ids = runtime.now(), runtime.config.directory.ids
    return await runtime.store.read(lambda c: answer(StoredLedger(c), question, now, account_ids))


async def read_incident(request: web.Request) -> lookup.Notified:
    runtime, which = request.app[RUNTIME], request.match_info["id"]
    return await runtime.store.read(lookup.load_incident, runtime.config, which)


async def described_incident(request: web.Request) -> dict[str, Any]:
    config, found = request.app[RUNTIME].config, await read_incident(request)
    return await asyncio.to_thread(lookup.describe_incident, config, found)


async def described_alert(request: web.Request, size: int) -> dict[str, Any]:
    """The alert, with a page of its incidents.

    Pages go by age: by how bad they are, an incident could move between two reads, and be missed.
    """
    runtime, alert_id = request.app[RUNTIME], request.match_info["id"]
    found, cursor = await runtime.store.read(
        _page, Filter(alert=alert_id), size, _read_cursor(request)
    )
    described = await runtime.store.read(
        lookup.describe_alert, runtime.config, alert_id, found, store_option(request)
    )
    return described | {"next": cursor and f"/api/v1/alerts/{alert_id}?cursor={cursor}"}


async def read_post_mortem(request: web.Request) -> str:
    runtime, which = request.app[RUNTIME], request.match_info["id"]
    kind: lookup.Kind = "alerts" if "/alerts/" in request.path else "incidents"
    return await runtime.store.read(post_mortem, runtime.config, kind, which, runtime.now())


def store_option(request: web.Request) -> list[str]:
    """How a command finds this service, if that is known."""
    url = request.app[RUNTIME].config.external_url
    return ["--url", url.rstrip("/")] if url else []


def read_search(request: web.Request) -> Search:
    given = given_in(request, Search.__struct_fields__)
    if given.get("status", "all") not in ("open", "resolved", "all"):
        raise UserError("status: expected open, resolved or all")
    return parsed(given, Search, "the query")


def read_flag(request: web.Request, name: str) -> bool:
    return parsed(request.query.get(name) or False, bool, name)


def read_number(request: web.Request, name: str, default: int) -> int:
    text = request.query.get(name) or str(default)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise UserError(f"{name}: expected a whole number above zero")
    return int(text)


def _read_cursor(request: web.Request) -> Cursor | None:
    if not (cursor := request.query.get("cursor")):
        return None
    if not (match := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]+)", cursor)):
        raise UserError("cursor: expected the value from a `next` link")
    return Cursor(int(match[1]), match[2])


def _weight(incident: Incident) -> int:
    """An incident's size in bytes, plus a share of a page for each further holder of its loss."""
    share = _MOST_BYTES_IN_FULL // lookup.MOST_HOLDERS
    return len(msgspec.msgpack.encode(incident)) + share * len(incident.holders[1:])


def _page(
    connection: Connection, wanted: Filter, size: int, after: Cursor | None, *, brief: bool = False
) -> tuple[list[StoredIncident], str | None]:
    """Up to `size` incidents, newest first, and the next cursor. Large ones in full are fewer."""
    found = list_stored(connection, wanted, size + 1, after)
    if not brief:
        weights = accumulate(_weight(stored.incident) for stored in found)
        size = min(size, 1 + sum(weight < _MOST_BYTES_IN_FULL for weight in weights))
    if len(found) <= size:
        return found, None
    last = found[size - 1].incident
    return found[:size], f"{last.started_at}-{last.id}"
