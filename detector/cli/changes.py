from typing import Annotated

import typer

from detector.cli.asking import FromOption, asker, print_answer
from detector.cli.options import FormatOption, SinceOption, UntilOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import ChangesQuestion
from detector.report.access import changes_lines

_NEWEST = {"text": 50, "json": 1000}
"""How many are given without --since."""


def changes(
    account: Annotated[str | None, typer.Option(help="Only this account's, by id or name.")] = None,
    caller: Annotated[
        str | None, typer.Option(help="Only by this role, user, session or person; a part will do.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """List what changed in access, newest first, and what each change gave and took."""
    question = ChangesQuestion(
        account=account, caller=caller, since=since, until=until, limit=_NEWEST[output]
    )
    print_answer(asker(config_file, url, inputs)(question), changes_lines, output)
