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
    rows = [_row(each, found["account_names"]) for each in incidents]
    header = ("ID", "STATUS", "SEVERITY", "SINCE", "ACCOUNT", "ALERT", "WHAT")
    print_table(header, rows, "No incidents." if search == Search() else "No incidents match.")
    if incidents:
        still_open = sum(not each["resolution"] for each in incidents)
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


@app.command()
def resolve(
    incident_id: Annotated[str | None, typer.Argument(metavar="[ID]", help=_ID_HELP)] = None,
    alert: Annotated[str | None, typer.Option(metavar="ID", help="All of this alert.")] = None,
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
    with connected(config_file, url) as client:
        if incident_id and not alert:
            seen = None if shown is None else {incident_id: shown}
            answer = client.resolve_incident(incident_id, who, reason, seen)
            print(printable(f"Resolved {incident_id} as {answer['resolved_by']}."))
        elif alert and not incident_id:
            answer = client.resolve_alert(alert, who, reason)
            print(f"Resolved the open incidents of alert {alert}.")
        else:
            raise UserError("give either an incident's ID or --alert ID")
    # A service of an earlier release gives neither key.
    for each in answer.get("resolved", ()):
        print(printable(f"  {each['id']}  {each['title']}"))
    for each in answer.get("left_open", ()):
        complain(f"Still open: {each['why']}.")
    if answer.get("left_open"):
        raise typer.Exit(1)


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
