import time
from typing import Annotated

import typer

from detector.alerting.silences import add_silence, describe_silence, expire_silence
from detector.cli.options import ConfigOption, FormatOption
from detector.cli.output import Format, print_json, print_table
from detector.cli.stored import current_user, opened
from detector.store.silences import list_silences
from detector.util.durations import format_time, parse_duration
from detector.util.errors import UserError
from detector.util.terminal import complain

app = typer.Typer(no_args_is_help=True, help="Mute alerts for a while. No restart is needed.")

Glob = Annotated[str | None, typer.Option(metavar="GLOB", help="Only incidents that match.")]


@app.command()
def add(
    config_file: ConfigOption,
    duration: Annotated[str, typer.Option("--for", "--duration", help="How long, such as 2h.")],
    reason: Annotated[str, typer.Option(help="Why.")],
    account: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Only accounts with this id or name.")
    ] = None,
    subject: Glob = None,
    caller: Glob = None,
    rule: Glob = None,
) -> None:
    """Add a silence, and print its id. An incident still open at its expiry alerts then."""

    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None
    with opened(config_file, create=True) as (config, store), store.transaction() as connection:
        silence = add_silence(
            connection,
            config,
            account=account,
            subject=subject,
            caller=caller,
            rule=rule,
            seconds=seconds,
            reason=reason,
            by=current_user(),
            clock=time.time(),
        )
    print(silence.id)
    complain(f"Silenced until {format_time(silence.expires_at)}.")


@app.command("list")
def list_command(config_file: ConfigOption, output: FormatOption = Format.TEXT) -> None:
    """List the silences in force."""

    with opened(config_file) as (_, store), store.transaction(writes=False) as connection:
        silences = list_silences(connection, time.time())
    if output is Format.JSON:
        print_json({"silences": list(map(describe_silence, silences))})
        return
    rows = [
        (
            each.id,
            format_time(each.expires_at),
            " ".join(f"{name}={glob}" for name, glob in each.globs.items()),
            each.created_by,
            each.reason,
        )
        for each in silences
    ]
    print_table(("ID", "UNTIL", "MATCHES", "BY", "REASON"), rows, "No silences.")


@app.command()
def expire(
    silence_id: Annotated[str, typer.Argument(metavar="ID")], config_file: ConfigOption
) -> None:
    """End a silence now."""

    with opened(config_file) as (_, store), store.transaction() as connection:
        expire_silence(connection, silence_id, time.time())
    print(f"Expired {silence_id}.")
