"""The pages that answer questions: the search, a subject's page, changes, `can` and `who-can`."""

import asyncio
from collections import Counter
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlencode

from aiohttp import web

from detector.cloudtrail.subjects import subject_key
from detector.queries import questions
from detector.queries.paste import LONGEST_PASTE, Paste, explain_findings
from detector.queries.questions import LONGEST_SEARCH, Asked, SearchQuestion
from detector.queries.subject import SubjectQuestion, load_subject
from detector.report.page.activity import ActivityPicture
from detector.report.page.views import Row
from detector.service.web.answers import (
    RUNTIME,
    SEARCH_PATH,
    given_in,
    parsed,
    read_form,
    see_other,
)
from detector.service.web.api import ask
from detector.service.web.page import live_page, mistakes
from detector.util.errors import UserError

_CHANGES_ON_A_PAGE, _MOST_EXPLAINED, _LONGEST_NAME = 40, 3, 500

Q = TypeVar("Q", bound=Asked)
routes = web.RouteTableDef()


@routes.get(SEARCH_PATH)
@routes.post(SEARCH_PATH)
async def search(request: web.Request) -> web.Response:
    """The search. Its box posts, to keep a pasted log out of the URL; a name is redirected."""
    is_posted = request.method == "POST"
    text = (await read_form(request) if is_posted else request.query).get("q", "").strip()
    is_name = len(text.split()) < 2 and len(text) <= _LONGEST_NAME
    if is_posted and is_name:
        return see_other(request, f"search?{urlencode({'q': text}, errors='replace')}")
    values: dict[str, Any] = {"found": None, "explained": [], "more_errors": 0}
    with mistakes() as made:
        named = text
        if not is_name:
            values |= await _explain(request, text)
            denials = (error.denied for error, _ in values["explained"] if error.denied)
            named = next((denied.message() for denied in denials), text)
        if named:
            values["found"] = await ask(request, SearchQuestion(q=named[:LONGEST_SEARCH]))
    return await live_page(request, "search.html", *made, searched=text[:LONGEST_PASTE], **values)


@routes.get("/usage")
@routes.get("/history")
@routes.get("/history/{subject:.*}")
async def subject(request: web.Request) -> web.StreamResponse:
    runtime = request.app[RUNTIME]
    if not (name := request.match_info.get("subject") or request.query.get("subject", "").strip()):
        return await search(request)
    with mistakes() as made:
        asked, ids = _read(request, SubjectQuestion, subject=name), runtime.config.directory.ids
        found = await runtime.store.read(load_subject, asked, runtime.now(), ids)
    if made:
        meant = await ask(request, SearchQuestion(q=name[:LONGEST_SEARCH]))
        return await live_page(request, "no_subject.html", *made, name=name, found=meant)
    incidents = [stored.incident for stored in found.incidents]
    stored_name = found.history["subject"]  # IAM's names are kept in lower case.
    return await live_page(
        request,
        "subject_page.html",
        name=name if subject_key(name) == stored_name else stored_name,
        history=found.history,
        usage=found.usage,
        last=found.last,
        picture=found.activity and ActivityPicture(found.activity, incidents),
        incidents=list(map(Row, incidents)),
    )


@routes.get("/changes")
async def changes(request: web.Request) -> web.Response:
    return await _answer(
        request, "changes.html", questions.ChangesQuestion, limit=_CHANGES_ON_A_PAGE
    )


@routes.get("/can")
async def can(request: web.Request) -> web.Response:
    return await _answer(request, "can.html", questions.CanQuestion, "subject", "action")


@routes.get("/who-can")
async def who_can(request: web.Request) -> web.Response:
    return await _answer(request, "who_can.html", questions.WhoCanQuestion, "action", "resource")


async def _explain(request: web.Request, text: str) -> dict[str, Any]:
    """The first errors in the text, each with what the store knows of it."""
    if len(text) > LONGEST_PASTE:
        raise UserError(f"the text has over {LONGEST_PASTE:,} characters; paste only the error")
    runtime, errors = request.app[RUNTIME], await asyncio.to_thread(Paste(text).findings)
    first = Counter(dict(islice(errors.items(), _MOST_EXPLAINED)))
    known = await runtime.store.read(explain_findings, first, int(runtime.now()))
    explained = list(zip(first, known["findings"], strict=True))
    return {"explained": explained, "more_errors": len(errors) - len(first)}


async def _answer(
    request: web.Request, template: str, kind: type[Asked], *required: str, **fixed: object
) -> web.Response:
    """A form, and once it has the `required` fields, its answer."""
    answer = None
    with mistakes() as made:
        if len(given_in(request, required)) == len(required):
            answer = await ask(request, _read(request, kind, **fixed))
    return await live_page(request, template, *made, answer=answer)


def _read(request: web.Request, kind: type[Q], **fixed: object) -> Q:
    """The question in a form's fields. Its one field for `context` takes several pairs."""
    given = given_in(request, kind.__struct_fields__)
    if "context" in given:
        given["context"] = given["context"].split()
    return parsed(given | fixed, kind)
