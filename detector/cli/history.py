"""The arguments by which `scan` and `backfill` are told what to read."""

from typing import TYPE_CHECKING, Annotated

import typer

from detector.util.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Collection

    from detector.history.inputs import History, Input, Period
    from detector.rules.schema import Rule

_WHEN = "a time, a date, or a duration ago such as 24h"

InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT...", help="Files, folders, s3://bucket/prefix, or - for standard input."
    ),
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help=f"Leave out events before {_WHEN}.")
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help=f"Leave out events after {_WHEN}.")
]
LookupOption = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help=f"Ask the CloudTrail API for the events since {_WHEN}."),
]


def read_history(
    names: list[str] | None,
    rules: "Collection[Rule]",
    *,
    since: str | None,
    until: str | None,
    lookup: str | None,
) -> "History":
    import time
    from itertools import chain

    from detector.history.inputs import Period, read_inputs
    from detector.rules.selector import Selector

    clock, selector = time.time(), Selector(rules)
    if lookup is None:
        if not names:
            raise UserError("name an INPUT, such as a file, a folder or -, or use --lookup 24h")
        period = Period.parse(since, until, clock)
        return read_inputs(_find(names, period), selector, period, clock)

    from detector.history.lookup import KEPT_SECONDS, plan_for
    from detector.history.remote import lookup_inputs

    if since is not None:
        raise UserError("--lookup already says since when; leave out --since")
    asked = Period.parse(lookup, until or "now", clock, since_option="--lookup")
    start, end = asked.since or 0, min(asked.until or 0, int(clock))
    if start < int(clock) - KEPT_SECONDS:
        raise UserError(f"--lookup {lookup}: CloudTrail keeps 90 days; scan the trail's bucket")
    plan = plan_for(rules)
    # The period bounds the lookup alone: older files beside it may hold the last good documents.
    period = Period(None, end)
    inputs = chain(_find(names or [], period), lookup_inputs(plan.queries, start, end))
    history = read_inputs(inputs, selector, period, clock)
    history.unserved = {} if names else plan.unserved
    return history


def _find(names: list[str], period: "Period") -> "list[Input]":
    from detector.history.inputs import find_inputs

    urls = [name for name in dict.fromkeys(names) if name.startswith("s3://")]
    inputs = find_inputs(name for name in names if name not in urls)
    for url in urls:
        from detector.history.remote import bucket_inputs

        inputs += bucket_inputs(url, period)
    return inputs
