"""Plays the demo's story into the running service, and narrates what the service makes of it."""

import asyncio
import contextlib
import json
import textwrap
import time
from pathlib import Path

from rich.text import Text
from sqlalchemy import Connection

from detector.alerting.lookup import read_ways_back
from detector.demo import story
from detector.receivers.base import AlertIncident, Notification, NotificationKind
from detector.receivers.content import AlertContent
from detector.report.text import print_field
from detector.service.runtime import Runtime
from detector.store.deliveries import sent_for
from detector.store.incidents import Filter, list_stored
from detector.util.terminal import console

_SECONDS_TO_READ = 0.9
_SECONDS_BETWEEN_RETRIES = 30
_WIDEST_PROSE = 100


async def tour(runtime: Runtime, url: str, *, trail: Path, once: bool) -> None:
    # Rich exits when its reader has gone, as with `| head`. Returning stops the service in order.
    with contextlib.suppress(SystemExit):
        await _tell(runtime, runtime.config.external_url or url, trail, once)


async def _tell(runtime: Runtime, url: str, trail: Path, once: bool) -> None:
    narrator = _Narrator(runtime, trail, pause=0 if once else _SECONDS_TO_READ)
    narrator.say("This is the real service, reading made-up CloudTrail events from a file.", "dim")
    await narrator.play(
        "1. In the last two weeks, some roles were given policies. The detector keeps each "
        "document that IAM accepts, and notes which calls succeed.",
        story.the_last_two_weeks(time.time())
        + story.good_policies(time.time())
        + story.calls_that_work(time.time()),
    )
    await narrator.play(
        "2. Four minutes ago, a change to checkout-api's policy was merged. Crossplane deleted "
        "the old policy, IAM keeps refusing the new one, and the workload is being denied. "
        "On call gets one alert:",
        story.crossplane_loses_a_policy(time.time()),
    )
    alert = await narrator.alert("trigger", "checkout-api")
    narrator.show(alert, in_full=True)
    await narrator.play(
        "3. In staging, a Terraform apply does the same to invoice-worker:",
        story.terraform_loses_a_policy(time.time()),
    )
    narrator.show(await narrator.alert("trigger", "invoice-worker"))
    await narrator.play(
        "4. The mended change is applied, and that alert resolves itself:",
        story.terraform_repairs_it(time.time()),
    )
    narrator.show(await narrator.alert("resolve", "invoice-worker"))
    await narrator.play(
        "5. A clean-up trims receipt-mailer's policy. No write fails, but the detector knows what "
        "the edit took away, and the role is denied just that:",
        story.an_edit_takes_too_much(time.time()),
    )
    narrator.show(await narrator.alert("trigger", "receipt-mailer"), in_full=True)
    await narrator.play(
        "6. The management account attaches an SCP. None of orders-api's own policies has changed, "
        "but a call that worked every hour is denied, and the alert names the suspect:",
        story.an_scp_stops_a_working_call(time.time()),
    )
    narrator.show(await narrator.alert("trigger", "orders-api"), in_full=True)
    await narrator.play(
        "7. The SCP is detached, and that alert resolves too:",
        story.the_scp_is_detached(time.time()),
    )
    narrator.show(await narrator.alert("resolve", "orders-api"))
    await narrator.play(
        "8. Six minutes ago, a policy of nightly-report was deleted. Nothing is denied yet, but "
        "the job needs it every night, so there is a warning while there is time:",
        story.a_policy_in_use_is_deleted(time.time()),
    )
    narrator.show(await narrator.alert("trigger", "nightly-report"), in_full=True)

    narrator.say("checkout-api is still without its policy. See it here:")
    for label, path in (
        ("Page", "/"),
        ("Incident", f"/incidents/{alert.lead.incident.id}"),
        ("Role", "/history/role/checkout-api"),
        ("Changes", "/changes"),
        ("Who can", "/who-can?action=s3:GetObject&resource=bucket/checkout-receipts"),
        ("API", "/api/v1/incidents"),
        ("Metrics", "/metrics"),
    ):
        print_field(narrator.terminal, label, url + path)
    if once:
        narrator.say("These stop now. Run it without --once to keep them up.", "dim")
        return
    narrator.say(
        "Try it on their pages: silence checkout-api, or resolve receipt-mailer as meant. "
        "That takes the write token of this run:"
    )
    print_field(narrator.terminal, "Sign in", f"{url}/login")
    print_field(narrator.terminal, "Token", runtime.config.write_token or "")
    given = "The token that you gave only reads. " if runtime.config.token else ""
    narrator.say(f"{given}Crossplane goes on retrying, with no second page. Ctrl-C stops.", "dim")
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_RETRIES)
        narrator.append([story.crossplane_retries(time.time())])


class _Narrator:
    def __init__(self, runtime: Runtime, trail: Path, pause: float) -> None:
        self.terminal = console()
        self._runtime, self._trail, self._pause = runtime, trail, pause

    def say(self, text: str, style: str = "bold") -> None:
        width = min(self.terminal.width, _WIDEST_PROSE)
        self.terminal.print(Text(f"\n{textwrap.fill(text, width, break_on_hyphens=False)}", style))

    async def play(self, narration: str, records: list[story.Record]) -> None:
        self.say(narration)
        self.append(records)
        await asyncio.sleep(self._pause)

    def append(self, records: list[story.Record]) -> None:
        with self._trail.open("a") as trail:
            trail.write("".join(f"{json.dumps(record)}\n" for record in records))

    async def alert(self, kind: NotificationKind, role: str) -> AlertContent:
        """The role's notification of that kind, once the service has sent it."""
        while not (sent := await self._runtime.store.read(_sent, kind, role)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return AlertContent(sent, documents=True)

    def show(self, alert: AlertContent, in_full: bool = False) -> None:
        is_page = alert.lead.incident.severity == "critical"
        badge = ("ALERT", "bold red") if is_page else ("WARNING", "bold yellow")
        badge = badge if alert.open else ("RESOLVED", "bold green")
        self.terminal.print(Text.assemble("\n  ", badge, "  ", alert.opening(1024)))
        for label, text in alert.facts().items():
            if in_full or label == ("Cause" if alert.open else "Ended"):
                print_field(self.terminal, label, text)
        if in_full:
            for number, step in enumerate(alert.story.steps, 1):
                print_field(self.terminal, f"Step {number}", step.text)
                if step.command:
                    self.terminal.print(Text(f"{'':11}{step.command}", "cyan"))


def _sent(connection: Connection, kind: NotificationKind, role: str) -> Notification | None:
    for stored in list_stored(connection, Filter()):
        incident = stored.incident
        for sent in sent_for(connection, stored.alert):
            if sent.kind == kind and incident.subject == f"role/{role}":
                [way_back] = read_ways_back(connection, [incident])
                listed = AlertIncident(
                    incident, story.ACCOUNTS[incident.account or ""], {}, None, way_back
                )
                return Notification(kind, incident.id, [listed], sent.time, {})
    return None
