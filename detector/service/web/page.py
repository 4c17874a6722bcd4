"""`/` and `/incidents/{id}`."""

import asyncio
import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from aiohttp import web

from detector.alerting.silences import silence_of, silences_in_force
from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.lookup import load_alert, load_incident
from detector.report.page.chart import SentNotification
from detector.report.page.render import IncidentView
from detector.report.story import build_story
from detector.service.web.access import COOKIE
from detector.service.web.answers import RUNTIME, html
from detector.service.web.api import read_page
from detector.store.incidents import count_open
from detector.store.silences import Silence
from detector.util.durations import format_time

routes = web.RouteTableDef()


@routes.get("/")
async def incidents(request: web.Request) -> web.Response:
    runtime, now = request.app[RUNTIME], time.time()
    page = await read_page(request)
    silences = await runtime.store.read(silences_in_force, runtime.config, now)
    counts = await runtime.store.read(count_open)
    # Diagnosing a page of documents would hold up ingestion.
    shown = await asyncio.to_thread(
        lambda: [_show(each.incident, runtime.config, silences, now) for each in page.incidents]
    )
    accounts = sorted({each.account for each in counts if each.account})
    url, cursor = request.rel_url, page.next_cursor
    return await html(
        request,
        "incidents.html",
        incidents=shown,
        open=sum(each.open for each in counts),
        sources_down=[name for name, up in runtime.sources_up.items() if not up],
        chosen=asdict(page.wanted),
        rules={rule: rule for rule in sorted({each.rule for each in counts})},
        accounts={account: _account_label(runtime.config, account) for account in accounts},
        newest=url.without_query_params("cursor").raw_query_string
        if "cursor" in url.query
        else None,
        older=cursor and url.update_query(cursor=cursor).raw_query_string,
        **_frame(request, now),
    )


@routes.get("/incidents/{id}")
async def incident(request: web.Request) -> web.Response:
    runtime, now, incident_id = request.app[RUNTIME], time.time(), request.match_info["id"]
    found, sent = await runtime.store.read(load_incident, incident_id)
    silences = await runtime.store.read(silences_in_force, runtime.config, now)
    notices = [SentNotification(each.at, receiver, each.kind) for receiver, each in sent]
    shown = _show(found.incident, runtime.config, silences, now, notices)
    return await html(request, "incident.html", shown=shown, **_frame(request, now))


@routes.get("/alerts/{id}")
async def alert(request: web.Request) -> web.Response:
    runtime, now = request.app[RUNTIME], time.time()
    found = await runtime.store.read(load_alert, request.match_info["id"])
    silences = await runtime.store.read(silences_in_force, runtime.config, now)
    shown = await asyncio.to_thread(
        lambda: [_show(each.incident, runtime.config, silences, now) for each in found.members]
    )
    url = runtime.config.external_url
    restore = f"detector restore --alert {found.id}" + (f" --url {shlex.quote(url)}" if url else "")
    return await html(
        request,
        "alert.html",
        id=found.id,
        incidents=sorted(shown, key=lambda each: not each.incident.is_open),
        open=sum(each.incident.is_open for each in shown),
        restore=restore if any(each.incident.missing for each in shown) else None,
        **_frame(request, now),
    )


def _show(
    incident: Incident,
    config: Config,
    silences: Sequence[Silence],
    now: float,
    notices: Sequence[SentNotification] = (),
) -> IncidentView:
    story = build_story(
        incident, config.account(incident.account).name, now, run_links=config.run_links
    )
    note = None
    if incident.is_open and (last := silence_of(incident, silences)):
        note = f"Silenced by {last.created_by} until {format_time(last.expires_at)}: {last.reason}"
    return IncidentView(incident, story, now, notices, note)


def _account_label(config: Config, account: str) -> str:
    name = config.account(account).name
    return f"{name} ({account})" if name else account


def _frame(request: web.Request, now: float) -> dict[str, Any]:
    has_token = request.app[RUNTIME].config.token is not None
    return {"now": now, "signed_in": has_token and COOKIE in request.cookies}
