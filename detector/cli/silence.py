from typing import Annotated

import typer

from detector.alerting.silence_request import SilenceRequest
from detector.cli.options import FormatOption
from detector.cli.output import print_json, print_table
from detector.cli.stored import StoreOption, UrlOption, connected, current_user
from detector.store.silences import MATCHERS
from detector.util.terminal import complain
from detector.util.text import printable

app = typer.Typer(no_args_is_help=True, help="Mute alerts for a while. No restart is needed.")

Name = Annotated[str | None, typer.Option(metavar="GLOB", help="Only this name or ARN.")]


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
    config_file: StoreOption = None,
    url: UrlOption = None,
) -> None:
    """Add a silence, and print its id. An incident still open at its expiry alerts then."""

    request = SilenceRequest(
        duration=duration,
        reason=reason,
        by=current_user(),
        account=account,
        subject=subject,
        caller=caller,
        rule=rule,
        incident=incident,
        alert=alert,
    )
    with connected(config_file, url, create=True) as client:
        silence = client.add_silence(request)
    print(printable(silence["id"]))
    complain(f"Silenced until {silence['expires_at']}.")


@app.command("list")
def list_command(
    config_file: StoreOption = None, url: UrlOption = None, output: FormatOption = "text"
) -> None:
    """List the silences in force."""

    with connected(config_file, url) as client:
        silences = client.silences()
    if output == "json":
        print_json({"silences": silences})
        return
    rows = [
        (
            each["id"],
            each["expires_at"],
            " ".join(f"{name}={each[name]}" for name in MATCHERS if each[name]),
            each["created_by"],
            each["reason"],
        )
        for each in silences
    ]
    print_table(("ID", "UNTIL", "MATCHES", "BY", "REASON"), rows, "No silences.")


@app.command()
def expire(
    silence_id: Annotated[str, typer.Argument(metavar="ID")],
    config_file: StoreOption = None,
    url: UrlOption = None,
) -> None:
    """End a silence now."""

    with connected(config_file, url) as client:
        client.expire_silence(silence_id)
    print(f"Expired {silence_id}.")
