import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.options import FormatOption
from detector.cli.output import Format, print_json
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.restore import text
from detector.restore.account import Access
from detector.restore.incidents import ReportedIncident, from_file, from_json
from detector.restore.steps import RestoreStep, carry_out, plan
from detector.util.errors import UserError
from detector.util.terminal import complain
from detector.util.text import counted, printable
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
    yes: Annotated[bool, typer.Option("--yes", help="Carry out the whole plan.")] = False,
    script: Annotated[bool, typer.Option("--script", help="Print it as a shell script.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Undo losses, with your own AWS credentials. Shows the plan first, and asks."""
    if script and (yes or output is Format.JSON):
        raise UserError("--script only prints the plan; leave out --yes and --format")
    incidents = _chosen(ids or [], alert, config_file, url, report)
    access = Access(role, current_user())
    steps = plan(incidents, access)
    if script:
        print(*text.script_lines(incidents, steps, access), sep="\n")
    else:
        # With --format json, standard output holds the JSON alone.
        show = (
            complain if output is Format.JSON else lambda line: print(printable(line), flush=True)
        )
        for line in text.plan_lines(incidents, steps):
            show(line)
        planned = [step for step in steps if step.status == "planned"]
        if agreed := planned if yes else _confirmed(planned, report):
            steps = carry_out(incidents, access, agreed, lambda e: show(text.progress_line(e)))
        for line in text.closing_lines(steps):
            show(line)
        if output is Format.JSON:
            print_json({"steps": [step.to_json() for step in steps]})
    if any(step.is_unrestored for step in steps):
        raise typer.Exit(1)


def _chosen(
    ids: list[str], alert: str | None, config: Path | None, url: str | None, report: Path | None
) -> list[ReportedIncident]:
    if report:
        if alert or config or url:
            raise UserError("--from takes no --alert, --config or --url")
        return from_file(report, ids)
    if not (ids or alert):
        raise UserError("say what to restore: an incident's ID, --alert ID or --from FILE")
    with connected(config, url) as client:
        described = [
            *map(client.incident, ids),
            *(client.alert(alert)["incidents"] if alert else ()),
        ]
        given = {each["id"] for each in described}
        # A service of an earlier release gives no `open_now`.
        sequels = {new: old["id"] for old in described for new in old.get("open_now", ())}
        for new in sorted(sequels.keys() - given):
            complain(f"Incident {sequels[new]} has ended, and goes on as {new}: that is taken too.")
            described.append(client.incident(new))
        chosen = from_json(described, url or "the store")
        for other in sorted({each.alert_id for each in chosen if each.alert_id} - {alert}):
            members = client.alert(other)["incidents"]
            if rest := {e["id"] for e in members if e["status"] == "open"} - {e.id for e in chosen}:
                complain(f"Its alert has {len(rest):,} more open: --alert {other} takes them all.")
        return chosen


def _confirmed(planned: Sequence[RestoreStep], report: Path | None) -> Sequence[RestoreStep]:
    """Removals are agreed to apart from the rest."""
    if report == STANDARD_INPUT:
        complain("It cannot ask, since standard input held the incidents. Give --from a file.")
        return []
    removals = sum(step.call.removes for step in planned)
    accounts = counted(len({step.incident.account for step in planned}), "account")
    if not (planned and _ask(f"Make {counted(len(planned), 'call')} in {accounts}?")):
        return []
    if removals and not _ask(f"Also the {counted(removals, 'removal')} marked REMOVES?"):
        return [step for step in planned if not step.call.removes]
    return planned


def _ask(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
