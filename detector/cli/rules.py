from pathlib import Path
from typing import Annotated

import typer

from detector.cli.output import complain
from detector.rules.loading import load_rules

app = typer.Typer(no_args_is_help=True, help="List and test rules, and print what they need.")

Folders = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="DIR", help="A folder of your own rules. Can be repeated."),
]


@app.command()
def pattern(folders: Folders = None) -> None:
    """Print the EventBridge pattern that forwards what the rules need."""
    from detector.rules.pattern import compact, forwarding_for

    forwarding = forwarding_for(load_rules(folders or ()).values())
    print(compact(forwarding.pattern))
    if forwarding.caution:
        complain(f"warning: {forwarding.caution}")
