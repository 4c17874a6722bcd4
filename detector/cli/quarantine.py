"""`detector quarantine`: list the records that could not be read."""

from typing import Annotated

import typer

from detector.cli.options import ConfigOption, FormatOption
from detector.cli.output import print_json, print_table
from detector.cli.stored import opened
from detector.store.quarantine import list_rejected
from detector.util.durations import format_time


def quarantine(
    config_file: ConfigOption,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 20,
    output: FormatOption = "text",
) -> None:
    """List the newest records that the service could not read; JSON has their content too."""
    with opened(config_file) as (_, store):
        rows = store.query(list_rejected, limit)
    records = [
        {
            "at": format_time(row.stored_at),
            "source": row.source,
            "place": row.place,
            "reason": row.reason,
            "detail": row.detail,
            "excerpt": row.excerpt.decode(errors="replace"),
        }
        for row in rows
    ]
    if output == "json":
        print_json({"records": records})
    else:
        columns = ("at", "source", "place", "detail")
        table = [[record[column] for column in columns] for record in records]
        print_table([column.upper() for column in columns], table, "Nothing was rejected.")
