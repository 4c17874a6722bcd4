import secrets
import time
from dataclasses import asdict
from typing import Annotated

import typer

from detector.cli.options import ConfigOption, FormatOption, current_user, opened
from detector.cli.output import Format, print_json, print_table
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
    account: Glob = None,
    subject: Glob = None,
    caller: Glob = None,
    rule: Glob = None,
) -> None:
    """Add a silence, and print its id. An incident still open at its expiry alerts then."""
    from detector.store.silences import Silence, add_silence

    if not (account or subject or caller or rule):
        raise UserError("give --account, --subject, --caller or --rule; `--rule '*'` mutes all")
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None
    with opened(config_file, create=True) as (_, store), store.transaction() as connection:
        clock, silence_id = time.time(), secrets.token_hex(4)
        globs = (account, subject, caller, rule)
        add_silence(
            connection, Silence(silence_id, *globs, reason, current_user(), clock, clock + seconds)
        )
    print(silence_id)
    complain(f"Silenced until {format_time(clock + seconds)}.")


@app.command("list")
def list_command(config_file: ConfigOption, output: FormatOption = Format.TEXT) -> None:
    """List the silences in force."""
    from detector.store.silences import list_silences

    with opened(config_file) as (_, store), store.transaction(writes=False) as connection:
        silences = list_silences(connection, time.time())
    if output is Format.JSON:
        dated = [
            asdict(each)
            | {
                "created_at": format_time(each.created_at),
                "expires_at": format_time(each.expires_at),
            }
            for each in silences
        ]
        print_json({"silences": dated})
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
    from detector.store.silences import expire_silence

    with opened(config_file) as (_, store), store.transaction() as connection:
        if not expire_silence(connection, silence_id, time.time()):
            raise UserError(f"no silence in force has the id {silence_id}")
    print(f"Expired {silence_id}.")
