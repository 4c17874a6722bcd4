"""`/api/v1`: incidents, and questions to the ledger."""

import asyncio
import json
import re
import time
from typing import Any, NamedTuple, cast

import orjson
from aiohttp import web

from detector.access.questions import UnknownHolderError
from detector.correlation.incident import Incident
from detector.incidents.questions import Question, answer
from detector.report.view import describe
from detector.service.web.answers import RUNTIME
from detector.store.database import StoreError
from detector.store.deliveries import sent_for
from detector.store.incidents import Cursor, Filter, Status, get_incident, list_incidents
from detector.store.ledger import StoredLedger
from detector.util.durations import format_time
from detector.util.errors import UserError
from detector.util.yamlfile import convert

PAGE_SIZE = 100
LARGEST_PAGE = 1000

routes = web.RouteTableDef()


class Page(NamedTuple):
    wanted: Filter
    incidents: list[Incident]
    next_cursor: str | None


@routes.get("/api/v1/incidents")
async def incidents(request: web.Request) -> web.Response:
    page = await read_page(request)
    # Diagnosing a thousand documents would hold up ingestion.
    found = await asyncio.to_thread(lambda: [describe(each) for each in page.incidents])
    following = page.next_cursor and str(request.rel_url.update_query(cursor=page.next_cursor))
    return _json({"incidents": found, "next": following})


@routes.get("/api/v1/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    store, incident_id = request.app[RUNTIME].store, request.match_info["id"]
    found = await store.read(get_incident, incident_id)
    if found is None:
        return _json({"error": "no incident has this id"}, status=404)
    notifications = [
        {"receiver": receiver, "kind": sent.kind, "at": format_time(sent.at)}
        for receiver, sent in await store.read(sent_for, incident_id)
    ]
    return _json(describe(found) | {"notifications": notifications})


@routes.get("/api/v1/history")
@routes.get("/api/v1/can")
async def ask_ledger(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    query = {**request.query, "context": request.query.getall("context", [])}
    try:
        question: Question = convert(query, Question, "the query")
        if request.path.endswith("/can") != bool(question.action):
            raise UserError("action: expected for `can`, and not for `history`")
        described = await runtime.store.read(
            lambda c: answer(StoredLedger(c), question, time.time(), runtime.config.account_ids)
        )
    except StoreError:
        raise
    except UserError as error:
        return _json({"error": str(error)}, 404 if isinstance(error, UnknownHolderError) else 400)
    return _json(described)


async def read_page(request: web.Request) -> Page:
    """The incidents that the query string asks for."""
    query = {key: value for key, value in request.query.items() if value}
    status = query.get("status", "all")
    if status not in ("open", "resolved", "all"):
        raise _bad_request("status: expected open, resolved or all")
    limit = query.get("limit", str(PAGE_SIZE))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", limit):
        raise _bad_request("limit: expected a whole number above zero")
    size = min(int(limit), LARGEST_PAGE)
    after = None
    if "cursor" in query:
        if not (match := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]+)", query["cursor"])):
            raise _bad_request("cursor: expected the value from a `next` link")
        after = Cursor(int(match[1]), match[2])
    wanted = Filter(
        None if status == "all" else cast(Status, status),
        *(query.get(key) for key in ("rule", "severity", "account", "subject")),
    )
    found = await request.app[RUNTIME].store.read(list_incidents, wanted, size + 1, after)
    if len(found) <= size:
        return Page(wanted, found, None)
    found.pop()
    return Page(wanted, found, f"{found[-1].started_at}-{found[-1].id}")


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _bad_request(error: str) -> web.HTTPBadRequest:
    return web.HTTPBadRequest(text=json.dumps({"error": error}), content_type="application/json")
