import time
from enum import StrEnum
from typing import Annotated

import typer

from detector.cli.options import ConfigOption, FormatOption
from detector.cli.output import Format, print_json, print_table
from detector.cli.stored import current_user, opened
from detector.incidents.lookup import describe_stored, load_incident
from detector.incidents.resolve import resolve_incident
from detector.incidents.rulebook import Rulebook
from detector.report.links import restore_command
from detector.report.text import print_incident
from detector.store.incidents import Filter, list_stored
from detector.util.durations import format_time
from detector.util.terminal import console
from detector.util.text import printable

app = typer.Typer(no_args_is_help=True, help="Read and resolve the incidents in the store.")

IncidentId = Annotated[str, typer.Argument(metavar="ID", help="From `detector incidents list`.")]


class Status(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    ALL = "all"


@app.command("list")
def list_command(
    config_file: ConfigOption,
    status: Annotated[Status, typer.Option(help="Which incidents to list.")] = Status.ALL,
    output: FormatOption = Format.TEXT,
) -> None:
    """List incidents, newest first."""

    wanted = {Status.OPEN: Filter("open"), Status.RESOLVED: Filter("resolved")}.get(
        status, Filter()
    )
    with opened(config_file) as (config, store), store.transaction(writes=False) as connection:
        found = list_stored(connection, wanted)
    if output is Format.JSON:
        print_json({"incidents": list(map(describe_stored, found))})
        return
    rows = [
        (
            incident.id,
            incident.resolution or "OPEN",
            incident.severity,
            format_time(incident.started_at),
            config.account(incident.account).name or incident.account or "unknown",
            incident.title + (f" in {incident.region}" if incident.region else ""),
        )
        for incident, *_ in found
    ]
    print_table(("ID", "STATUS", "SEVERITY", "SINCE", "ACCOUNT", "WHAT"), rows, "No incidents.")


@app.command()
def show(
    incident_id: IncidentId, config_file: ConfigOption, output: FormatOption = Format.TEXT
) -> None:
    """Show one incident: what happened, why, and the way back."""

    with opened(config_file) as (config, store), store.transaction(writes=False) as connection:
        stored, told = load_incident(connection, incident_id)
    incident = stored.incident
    if output is Format.JSON:
        print_json(describe_stored(stored))
        return
    account_name = config.account(incident.account).name
    restore = restore_command([incident], ["--config", str(config_file)])
    print_incident(
        console(), incident, account_name, time.time(), run_links=config.run_links, restore=restore
    )
    for receiver, sent in told:
        print(f"  {format_time(sent.at)}  {sent.kind} sent to {receiver}")


@app.command()
def resolve(
    incident_id: IncidentId,
    config_file: ConfigOption,
    reason: Annotated[str, typer.Option(help="Why; it is kept with the incident.")] = "",
    by: Annotated[str | None, typer.Option(help="Who; by default, the user's login.")] = None,
) -> None:
    """End an incident whose policy was given up or moved elsewhere."""

    who = printable(by or current_user())
    with opened(config_file) as (config, store), store.transaction() as connection:
        rulebook = Rulebook(config.load_rules())
        rulebook.register(connection)
        resolve_incident(connection, incident_id, who, reason, rulebook, time.time())
    print(f"Resolved {incident_id} as {who}.")
