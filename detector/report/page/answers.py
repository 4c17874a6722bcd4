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


def alike_principals(principals: list[Json]) -> list[list[Json]]:
    """The principals of `who-can` in groups that have the same answer, the allowed ones first."""
    alike = grouped(
        (repr([principal[key] for key in ("decision", "account", "via", "only", "why")]), principal)
        for principal in principals
    )
    return sorted(alike.values(), key=lambda group: group[0]["decision"])
