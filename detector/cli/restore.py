"""`detector restore`: plan a way back, ask, and make its calls."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from detector.cli.options import FormatOption
from detector.cli.output import print_json
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.client import Client
from detector.incidents.search import Search
from detector.report.access import Json
from detector.restore import text
from detector.restore.account import Access
from detector.restore.choice import Options, check_skipped, confirmed, only
from detector.restore.incidents import ReportedIncident, from_file, from_json, less_resolved_by_hand
from detector.restore.script import script_lines
from detector.restore.steps import carry_out, plan
from detector.util.errors import UserError
from detector.util.terminal import complain
from detector.util.text import printable
from detector.util.textfile import STANDARD_INPUT


def restore(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Incidents.")] = None,
    alert: Annotated[
        str | None, typer.Option(metavar="ID", help="Every incident of this alert.")
    ] = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    report: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="The JSON of a scan, or -. With no ID, all that is open."
        ),
    ] = None,
    role: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Assumed in each account. Or an ARN with {account}."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Make every step that is not risky, without asking.")
    ] = False,
    allow_risky: Annotated[
        bool, typer.Option("--allow-risky", help="With --yes or --script, the risky steps too.")
    ] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave out the steps on this item or subject."),
    ] = None,
    script: Annotated[bool, typer.Option("--script", help="Print it as a shell script.")] = False,
    output: FormatOption = "text",
) -> None:
    """Undo losses, with your own AWS credentials. Shows the plan first, and asks."""
    if script and (yes or output == "json"):
        raise UserError("--script only prints the plan; leave out --yes and --format")
    incidents = _chosen(ids or [], alert, config_file, url, report)
    access = Access(role, current_user())
    options = Options(skip or [], allows_risky=allow_risky or not (yes or script))
    steps = plan(incidents, access, options.objection)
    check_skipped(options, steps)
    if script:
        print(*script_lines(incidents, steps, access), sep="\n")
        raise typer.Exit(any(step.is_unrestored and step.status != "planned" for step in steps))

    # With --format json, standard output holds the JSON alone.
    show = complain if output == "json" else lambda line: print(printable(line), flush=True)
    for line in text.plan_lines(incidents, steps, asks=not yes):
        show(line)
    agreed = [step for step in steps if step.status == "planned"]
    if not yes and report == STANDARD_INPUT:
        complain("It cannot ask, since standard input held the incidents. Give --from a file.")
        agreed = []
    if agreed := agreed if yes else confirmed(agreed):
        objection = only(agreed, options)
        steps = carry_out(incidents, access, objection, lambda step: show(text.progress_line(step)))
    for line in text.closing_lines(steps):
        show(line)
    if output == "json":
        print_json({"steps": [step.to_json() for step in steps]})
    raise typer.Exit(any(step.is_unrestored for step in steps))


def _chosen(
    ids: list[str], alert: str | None, config: Path | None, url: str | None, report: Path | None
) -> list[ReportedIncident]:
    if report:
        if alert:
            raise UserError("--from takes no --alert")
        scanned = from_file(report, ids)
        has_store = config or url or os.environ.get("DETECTOR_CONFIG")
        return _as_the_store_has_them(scanned, config, url) if has_store else scanned
    if not (ids or alert):
        raise UserError("say what to restore: an incident's ID, --alert ID or --from FILE")
    with connected(config, url) as client:
        members = client.alert(alert)["incidents"] if alert else []
        described = [_with_plan(client, found) for found in (*map(client.incident, ids), *members)]
        given = {found["id"] for found in described}
        from_json(described, url or "the store")  # It refuses those of an earlier release.
        sequels = {new: old["id"] for old in described for new in old["open_now"]}
        for new in sorted(sequels.keys() - given):
            complain(f"Incident {sequels[new]} has ended, and goes on as {new}: that is taken too.")
            described.append(_with_plan(client, client.incident(new)))
        chosen = from_json(described, url or "the store")
        alerts = {incident.alert_id for incident in chosen if incident.alert_id}
        for other in sorted(alerts - {alert}):
            members = client.incidents(Search(status="open", alert=other), brief=True)["incidents"]
            if rest := {member["id"] for member in members} - {member.id for member in chosen}:
                complain(f"Its alert has {len(rest):,} more open: --alert {other} takes them all.")
        return chosen


def _with_plan(client: Client, described: Json) -> Json:
    """The incident's JSON, which comes without its plan if that has very many holders."""
    if described.get("restore", {}) is not None:
        return described
    return described | {"restore": msgspec.to_builtins(client.plan(described["id"]))}


def _as_the_store_has_them(
    incidents: list[ReportedIncident], config: Path | None, url: str | None
) -> list[ReportedIncident]:
    """A scan's incidents, less what was resolved by hand, which only a store knows."""
    with connected(config, url) as client:

        def resolved_like(incident: ReportedIncident) -> list[Json]:
            account = incident.account or ""
            search = Search(status="resolved", account=account, subject=incident.subject)
            return list(client.incidents(search)["incidents"])

        return [less_resolved_by_hand(incident, resolved_like(incident)) for incident in incidents]
