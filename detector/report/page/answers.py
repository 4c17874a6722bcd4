"""The JSON of the questions' answers, arranged as their pages show it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from detector.cloudtrail.event import Event
from detector.report.access import Json
from detector.report.analysis import diff_documents
from detector.report.page.listing import laid_out
from detector.report.run_links import RunLink, run_url
from detector.report.who import tool_name
from detector.util.grouping import grouped


class Maker(NamedTuple):
    """What a change's JSON only implies of who made it."""

    tool: str | None
    run_url: str | None


class CallRow(NamedTuple):
    """The calls of one action by one caller."""

    action: str
    caller: Json
    """Any one of the calls, for its `principal` and `sub`."""
    resources: list[str]
    regions: list[str]
    succeeded_at: str
    denied_at: str
    """The last time of each outcome, or empty."""


def as_written(document: object) -> str:
    """The text of a document that an answer gives parsed, or as text if that was not possible."""
    return document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)


def maker_of(change: Json, links: Sequence[RunLink]) -> Maker:
    names = {key: change[key] for key in ("action", "caller", "session", "source_identity", "tool")}
    event = Event(change["event_id"], 0, **names)
    return Maker(tool_name(event), run_url(links, event, change["account"]))


def diff_of(edit: Json) -> Sequence[str]:
    """The lines that show a change to one grant. Two that cannot be compared are given whole."""
    before, after = (edit[side] and as_written(edit[side]) for side in ("before", "after"))
    return diff_documents(before, after, "before", "after") or [
        sign + line
        for sign, document in (("-", before), ("+", after))
        if document
        for line in laid_out(document).split("\n")
    ]


def call_rows(usage: Json) -> list[CallRow]:
    """Those that were last denied come first, and then the most recent."""
    alike = grouped(
        ((call["action"], call["principal"], call["sub"]), call | {"list": key})
        for key in ("calls", "denied")
        for call in usage[key]
    )

    def row(calls: list[Json]) -> CallRow:
        def distinct(field: str) -> list[str]:
            return sorted({call[field] for call in calls if call[field]})

        def last_in(key: str) -> str:
            return max((call["last_at"] for call in calls if call["list"] == key), default="")

        places = distinct("resource"), distinct("region")
        return CallRow(calls[0]["action"], calls[0], *places, last_in("calls"), last_in("denied"))

    def urgency(row: CallRow) -> tuple[bool, str]:
        return row.denied_at >= row.succeeded_at, max(row.denied_at, row.succeeded_at)

    return sorted(map(row, alike.values()), key=urgency, reverse=True)


def alike_principals(principals: list[Json]) -> list[list[Json]]:
    """The principals of `who-can` in groups that have the same answer, the allowed ones first."""
    alike = grouped(
        (repr([one[key] for key in ("decision", "account", "via", "only", "why")]), one)
        for one in principals
    )
    return sorted(alike.values(), key=lambda group: group[0]["decision"])
