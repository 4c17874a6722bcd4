"""`detector incidents`: list, show and resolve stored incidents."""

import sys
from typing import Annotated, Literal

import typer

from detector.cli.options import WHEN, FormatOption
from detector.cli.output import print_json, print_table
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.incidents.search import Search
from detector.report.access import Json
from detector.rules.schema import Severity
from detector.util.errors import UserError
from detector.util.terminal import complain
from detector.util.text import counted, printable

app = typer.Typer(no_args_is_help=True, help="Read and resolve the incidents in the store.")

_ID_HELP = "From `detector incidents list`."
Status = Literal["open", "resolved", "all"]
Name = Annotated[str, typer.Option(metavar="NAME", help="Part of a name, or a whole ARN.")]
IdOrAlert = Annotated[str | None, typer.Argument(metavar="[ID]", help=_ID_HELP)]
AlertOption = Annotated[str | None, typer.Option(metavar="ID", help="All of this alert.")]


@app.command("list")
def list_command(
    config_file: StoreOption = None,
    url: UrlOption = None,
    status: Annotated[Status, typer.Option(help="Which incidents to list.")] = "all",
    severity: Annotated[Severity | None, typer.Option(help="Only of this severity.")] = None,
    rule: Annotated[str, typer.Option(metavar="ID", help="Only of this rule.")] = "",
    alert: Annotated[str, typer.Option(metavar="ID", help="Only in this alert.")] = "",
    account: Annotated[str, typer.Option(help="An id or a name.")] = "",
    subject: Name = "",
    caller: Name = "",
    since: Annotated[str, typer.Option(metavar="WHEN", help=f"Begun since {WHEN}.")] = "",
    until: Annotated[str, typer.Option(metavar="WHEN", help=f"Begun by {WHEN}.")] = "",
    output: FormatOption = "text",
) -> None:
    """List incidents, newest first."""
    search = Search(
        status=status,
        severity=severity or "",
        rule=rule,
        alert=alert,
        account=account,
        subject=subject,
        caller=caller,
        since=since,
        until=until,
    )
    with connected(config_file, url) as client:
        found = client.incidents(search, brief=output == "text")
    incidents = found["incidents"]
    if output == "json":
        print_json({"incidents": incidents})
        return
    if_empty = "No incidents." if search == Search() else "No incidents match."
    print_incidents(incidents, found["account_names"], if_empty)
    if incidents:
        still_open = sum(not incident["resolution"] for incident in incidents)
        complain(f"{counted(len(incidents), 'incident')}, {still_open:,} open.")


@app.command()
def show(
    incident_id: Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)],
    config_file: StoreOption = None,
    url: UrlOption = None,
    output: FormatOption = "text",
) -> None:
    """Show one incident: what happened, why, and the way back."""
    with connected(config_file, url) as client:
        if output == "json":
            print_json(client.incident(incident_id))
        else:
            client.print_incident(incident_id)


@app.command("post-mortem")
def post_mortem(
    incident_id: IdOrAlert = None,
    alert: AlertOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
) -> None:
    """Print an incident or an alert as one HTML file, with who was told and who resolved it."""
    which = _either(incident_id, alert)
    with connected(config_file, url) as client:
        page = client.post_mortem("alerts" if alert else "incidents", which)
    sys.stdout.buffer.write(page.encode())


@app.command()
def resolve(
    incident_id: IdOrAlert = None,
    alert: AlertOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    reason: Annotated[str, typer.Option(help="Why; it is kept with the incident.")] = "",
    by: Annotated[str | None, typer.Option(help="Who; by default, the user's login.")] = None,
    shown: Annotated[
        str | None,
        typer.Option(metavar="FINGERPRINT", help="End it only if it has lost nothing since then."),
    ] = None,
) -> None:
    """End an incident, or a whole alert, whose access was given up or moved elsewhere."""
    who = printable(by or current_user())
    if alert and shown:
        raise UserError("--shown is about one incident; give its ID instead of --alert")
    which = _either(incident_id, alert)
    with connected(config_file, url) as client:
        if alert:
            answer = client.resolve_alert(alert, who, reason)
            print(f"Resolved the open incidents of alert {alert}.")
        else:
            seen = None if shown is None else {which: shown}
            answer = client.resolve_incident(which, who, reason, seen)
            print(printable(f"Resolved {which} as {answer['resolved_by']}."))
        _print_resolved(answer)
        while answer.get("remaining"):  # A large alert is resolved a part at a time.
            _print_resolved(answer := client.resolve_alert(which, who, reason))
    for incident in answer.get("left_open", ()):
        complain(f"Still open: {incident['why']}.")
    if answer.get("left_open"):
        raise typer.Exit(1)


def print_incidents(incidents: list[Json], account_names: dict[str, str], if_empty: str) -> None:
    header = ("ID", "STATUS", "SEVERITY", "SINCE", "ACCOUNT", "ALERT", "WHAT")
    print_table(header, [_row(incident, account_names) for incident in incidents], if_empty)


def _either(incident_id: str | None, alert: str | None) -> str:
    if bool(incident_id) == bool(alert):
        raise UserError("give either an incident's ID or --alert ID")
    return incident_id or alert or ""


def _print_resolved(answer: Json) -> None:
    for incident in answer.get("resolved", ()):  # A service of an earlier release gives none.
        print(printable(f"  {incident['id']}  {incident['title']}"))


def _row(incident: Json, account_names: dict[str, str]) -> tuple[str, ...]:
    account, region = incident["account"], incident["region"]
    return (
        incident["id"],
        incident["resolution"] or "OPEN",
        incident["severity"],
        incident["started_at"],
        account_names.get(account) or account or "unknown",
        incident["alert_id"] or "-",
        incident["title"] + (f" in {region}" if region else ""),
    )
