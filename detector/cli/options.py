"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="DETECTOR_CONFIG", help="The config file.")
]
RulesOption = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="DIR", help="A folder of your own rules. Can be repeated."),
]
RulesConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="Use this config's rules and overrides.")
]
Format = Literal["text", "json"]
FormatOption = Annotated[Format, typer.Option("--format", help="The form of the output.")]


WHEN = "a time, a date, or a duration ago such as 24h"
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT...", help="Files, folders, s3://bucket/prefix, or - for standard input."
    ),
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help=f"Leave out events before {WHEN}.")
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help=f"Leave out events after {WHEN}.")
]
LookupOption = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help=f"Ask the CloudTrail API for the events since {WHEN}."),
]
