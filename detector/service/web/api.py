"""`/api/v1`: incidents, and questions to the ledger."""

import asyncio
import re
import time
from typing import Any, NamedTuple, cast

import orjson
from aiohttp import web

from detector.incidents import lookup
from detector.incidents.questions import Question, answer
from detector.service.web.answers import RUNTIME
from detector.store.incidents import Cursor, Filter, Status, StoredIncident, list_stored
from detector.store.ledger import StoredLedger
from detector.util.errors import UserError
from detector.util.yamlfile import convert

PAGE_SIZE = 100
LARGEST_PAGE = 1000

routes = web.RouteTableDef()


class Page(NamedTuple):
    wanted: Filter
    incidents: list[StoredIncident]
    next_cursor: str | None


@routes.get("/api/v1/incidents")
async def incidents(request: web.Request) -> web.Response:
    page = await read_page(request)
    # Diagnosing a thousand documents would hold up ingestion.
    found = await asyncio.to_thread(lambda: list(map(lookup.describe_stored, page.incidents)))
    following = page.next_cursor and str(request.rel_url.update_query(cursor=page.next_cursor))
    return _json({"incidents": found, "next": following})


@routes.get("/api/v1/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    found = await request.app[RUNTIME].store.read(lookup.load_incident, request.match_info["id"])
    return _json(lookup.describe_incident(*found))


@routes.get("/api/v1/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    found = await request.app[RUNTIME].store.read(lookup.load_alert, request.match_info["id"])
    return _json(await asyncio.to_thread(lookup.describe_alert, found))


@routes.get("/api/v1/history")
@routes.get("/api/v1/can")
async def ask_ledger(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    query = {**request.query, "context": request.query.getall("context", [])}
    question: Question = convert(query, Question, "the query")
    if request.path.endswith("/can") != bool(question.action):
        raise UserError("action: expected for `can`, and not for `history`")
    described = await runtime.store.read(
        lambda c: answer(StoredLedger(c), question, time.time(), runtime.config.account_ids)
    )
    return _json(described)


async def read_page(request: web.Request) -> Page:
    """The incidents that the query string asks for."""
    query = {key: value for key, value in request.query.items() if value}
    status = query.get("status", "all")
    if status not in ("open", "resolved", "all"):
        raise UserError("status: expected open, resolved or all")
    limit = query.get("limit", str(PAGE_SIZE))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", limit):
        raise UserError("limit: expected a whole number above zero")
    size = min(int(limit), LARGEST_PAGE)
    after = None
    if "cursor" in query:
        if not (match := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]+)", query["cursor"])):
            raise UserError("cursor: expected the value from a `next` link")
        after = Cursor(int(match[1]), match[2])
    wanted = Filter(
        None if status == "all" else cast(Status, status),
        *(query.get(key) for key in ("rule", "severity", "account", "subject")),
    )
    found = await request.app[RUNTIME].store.read(list_stored, wanted, size + 1, after)
    if len(found) <= size:
        return Page(wanted, found, None)
    found.pop()
    last = found[-1].incident
    return Page(wanted, found, f"{last.started_at}-{last.id}")


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")
