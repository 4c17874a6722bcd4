"""`detector silence`: add, list, extend and end silences."""

from typing import Annotated

import typer

from detector.alerting.silence_request import Extension, SilenceRequest
from detector.cli.incidents import print_incidents
from detector.cli.options import FormatOption
from detector.cli.output import print_json, print_table
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.report.access import Json
from detector.store.silences import MATCHERS
from detector.util.terminal import complain
from detector.util.text import printable

app = typer.Typer(no_args_is_help=True, help="Mute alerts for a while. No restart is needed.")

Name = Annotated[str | None, typer.Option(metavar="GLOB", help="Only this name or ARN.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="From `detector silence list`.")]
By = Annotated[str | None, typer.Option(help="Who; by default, the user's login.")]
_AHEAD = "a time, or a duration from now such as 8h"


@app.command()
def add(
    duration: Annotated[str, typer.Option("--for", "--duration", help="How long, such as 2h.")],
    reason: Annotated[str, typer.Option(help="Why.")],
    account: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Only accounts with this id or name.")
    ] = None,
    subject: Name = None,
    caller: Name = None,
    rule: Annotated[str | None, typer.Option(metavar="GLOB", help="Only this rule.")] = None,
    incident: Annotated[
        str | None, typer.Option(metavar="ID", help="Only its account, subject and rule.")
    ] = None,
    alert: Annotated[str | None, typer.Option(metavar="ID", help="Only this alert.")] = None,
    start: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Begin later, at {_AHEAD}.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Add nothing, and show what it would match.")
    ] = False,
    by: By = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
) -> None:
    """Add a silence, and print its id. An incident still open at its expiry alerts then."""
    request = SilenceRequest(
        duration=duration,
        reason=reason,
        by=by or current_user(),
        start=start,
        account=account,
        subject=subject,
        caller=caller,
        rule=rule,
        incident=incident,
        alert=alert,
    )
    with connected(config_file, url, create=not dry_run) as client:
        if dry_run:
            draft = client.preview_silence(request)
            print(f"It would last {_period(draft)}. Nothing was added.")
            _print_matches(draft)
            return
        silence = client.add_silence(request)
        print(printable(silence["id"]), flush=True)
        matches = client.silence(silence["id"])["matches"]
    complain(f"Silenced {_period(silence)}. {matches['summary']}")


@app.command("list")
def list_command(
    text: Annotated[str, typer.Argument(help="Part of a matcher, a reason or a name.")] = "",
    expired: Annotated[
        bool, typer.Option("--expired", help="Those of the last 90 days, with who ended them.")
    ] = False,
    config_file: StoreOption = None,
    url: UrlOption = None,
    output: FormatOption = "text",
) -> None:
    """List the silences that are active or pending."""
    with connected(config_file, url) as client:
        silences = client.silences(expired=expired, text=text)
    if output == "json":
        print_json({"silences": silences})
    else:
        _print_silences(silences)


@app.command()
def show(
    silence_id: Id,
    config_file: StoreOption = None,
    url: UrlOption = None,
    output: FormatOption = "text",
) -> None:
    """Show one silence, and the incidents that it matches."""
    with connected(config_file, url) as client:
        silence = client.silence(silence_id)
    if output == "json":
        print_json(silence)
    else:
        _print_silences([silence])
        print()
        _print_matches(silence)


@app.command()
def extend(
    silence_id: Id,
    duration: Annotated[
        str | None, typer.Option("--for", "--duration", help="How much longer, such as 2h.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"The new end: {_AHEAD}.")
    ] = None,
    by: By = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
) -> None:
    """Make a silence last longer."""
    asked = Extension(duration=duration, until=until, by=by or current_user())
    with connected(config_file, url) as client:
        silence = client.extend_silence(silence_id, asked)
    print(printable(f"Silence {silence_id} lasts {_period(silence)}."))


@app.command()
def expire(
    silence_id: Id, by: By = None, config_file: StoreOption = None, url: UrlOption = None
) -> None:
    """End a silence now."""
    with connected(config_file, url) as client:
        client.expire_silence(silence_id, by or current_user())
    print(f"Expired {silence_id}.")


def _period(silence: Json) -> str:
    start = f"from {silence['starts_at']} " if silence["status"] == "pending" else ""
    return f"{start}until {silence['expires_at']}"


def _print_silences(silences: list[Json]) -> None:
    rows = [
        (
            silence["id"],
            f"ended by {silence['ended_by']}" if silence["ended_by"] else silence["status"],
            silence["starts_at"],
            silence["expires_at"],
            " ".join(f"{name}={silence[name]}" for name in MATCHERS if silence[name]),
            silence["created_by"],
            silence["reason"],
        )
        for silence in silences
    ]
    print_table(("ID", "STATUS", "FROM", "UNTIL", "MATCHES", "BY", "REASON"), rows, "No silences.")


def _print_matches(silence: Json) -> None:
    matches = silence["matches"]
    print(printable(matches["summary"]))
    if matches["incidents"]:
        print_incidents(matches["incidents"], silence["account_names"], "")
