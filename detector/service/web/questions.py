"""The routes of `/api/v1` that put a question to the ledger or to usage."""

import asyncio
from base64 import b64encode

import msgspec
import orjson
from aiohttp import web

from detector.check.replay.gathering import gather
from detector.check.replay.stored import Wanted
from detector.policy.documents import parse_document
from detector.queries.answers import answer
from detector.queries.ledger_parts import PartWanted, read_part
from detector.queries.paste import Paste, explain_findings
from detector.queries.questions import (
    ActivityQuestion,
    Asked,
    ChangesQuestion,
    Question,
    SearchQuestion,
    UsageQuestion,
    WhoCanQuestion,
    route_of,
)
from detector.report.access import Json
from detector.service.web.answers import CHECK_PATH, EXPLAIN_PATH, LEDGER_PATH, RUNTIME, json
from detector.store.ledger import StoredLedger
from detector.util.errors import UserError
from detector.util.yamlfile import convert

_QUESTIONS: dict[str, type[Asked]] = {"history": Question, "can": Question} | {
    kind.route: kind
    for kind in (ActivityQuestion, ChangesQuestion, SearchQuestion, UsageQuestion, WhoCanQuestion)
}


async def ask(request: web.Request, question: Asked) -> Json:
    """One page of the answer."""
    runtime = request.app[RUNTIME]
    now, account_ids = runtime.now(), runtime.config.directory.ids
    return await runtime.store.read(lambda c: answer(StoredLedger(c), question, now, account_ids))


async def _respond(request: web.Request) -> web.Response:
    route = request.path.rpartition("/")[2]
    query: Json = {key: value for key, value in request.query.items() if value}
    if "context" in query:
        query["context"] = request.query.getall("context")
    question: Asked = convert(query, _QUESTIONS[route], "the query")
    if route_of(question) != route:
        raise UserError("action: expected for `can`, and not for `history`")
    return json(await ask(request, question))


async def _respond_to_paste(request: web.Request) -> web.Response:
    paste: Paste = convert(parse_document(await request.read()), Paste, "the request")
    runtime, found = request.app[RUNTIME], await asyncio.to_thread(paste.findings)
    return json(await runtime.store.read(explain_findings, found, int(runtime.now())))


async def _respond_to_check(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    wanted: Wanted = convert(parse_document(await request.read()), Wanted, "the request")
    facts = await runtime.store.read(gather, runtime.config.directory, wanted)
    return json(orjson.Fragment(msgspec.json.encode(facts)))


async def _respond_with_part(request: web.Request) -> web.Response:
    wanted: PartWanted = convert(parse_document(await request.read()), PartWanted, "the request")
    part = await request.app[RUNTIME].store.read(read_part, wanted)
    return json({"part": b64encode(part).decode()})


routes = [
    *(web.get(f"/api/v1/{route}", _respond) for route in _QUESTIONS),
    web.post(EXPLAIN_PATH, _respond_to_paste),
    web.post(CHECK_PATH, _respond_to_check),
    web.post(LEDGER_PATH, _respond_with_part),
]
