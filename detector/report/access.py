"""The JSON of `history` and `can`, as text."""

from collections.abc import Iterator
from typing import Any

import orjson

from detector.access.losses import SNAPSHOT_ACTION
from detector.cloudtrail.subjects import short_name
from detector.cloudtrail.tools import TOOLS
from detector.policy.permissions import action_names
from detector.policy.statements import statements_of
from detector.util.text import listed

Json = dict[str, Any]
_EFFECTS = {"gained": "gained", "lost": "lost", "unknown": "document never seen"}


def history_lines(history: Json) -> Iterator[str]:
    yield f"Changes to {_holder(history)}:"
    for change in history["changes"]:
        yield f"  {change['time']}  {change_sentence(change)}"
        for key, label in _EFFECTS.items():
            if change[key]:
                yield f"{'':24}{label}: {listed(change[key], 12)}"
    yield from ["  None in this period."] * (not history["changes"])
    yield "It holds:" if history["holds"] else "It holds nothing that is known."
    for grant in history["holds"]:
        statements = statements_of(orjson.dumps(grant["document"]).decode())
        allows = (
            f": {listed(action_names(statements), 12) or 'allows nothing'}" if statements else ""
        )
        yield f"  {grant['kind']} {grant['name']}, since {grant['since']}{allows}"
    if not history["complete"]:
        yield "It may hold more: it was not seen created, or in an IAM snapshot."


def answer_lines(answer: Json) -> Iterator[str]:
    on = f" on {answer['resource']}" if answer["resource"] else ""
    yield f"{answer['decision'].upper()}  {answer['action']}{on}, for {_holder(answer)}"
    for each in answer["statements"]:
        doubt = "" if each["certain"] else ", depending on the resource or a condition"
        yield f"  {each['effect']} in {each['policy']}, statement {each['index']}{doubt}:"
        yield f"    {orjson.dumps(each['statement']).decode()}"
    if not any(each["effect"] == "Allow" for each in answer["statements"]):
        yield "  No known statement allows it."
    elif answer["decision"] == "denied" and all(
        e["effect"] == "Allow" for e in answer["statements"]
    ):
        yield "  Both a policy and the permissions boundary must allow it."
    if answer["lost_by"]:
        yield f"  {lost_by_sentence(answer['lost_by'])}"
    if answer["unknown"]:
        yield f"  Never seen, and may allow or deny it: {listed(answer['unknown'])}."
    if not answer["complete"] and answer["decision"] == "unknown":
        yield "  It may have other grants: it was not seen created, or in an IAM snapshot."
    yield answer["note"]


def lost_by_sentence(change: Json) -> str:
    return f"It was taken away at {change['time']}: {change_sentence(change)}."


def _holder(described: Json) -> str:
    places = [described["account"] and f"account {described['account']}", described["region"]]
    return " in ".join(filter(None, [described["subject"], ", ".join(filter(None, places))]))


def change_sentence(change: Json) -> str:
    if change["action"].startswith("detector:"):
        return (
            "found by an IAM snapshot"
            if change["action"] == SNAPSHOT_ACTION
            else "known before the upgrade"
        )
    what = listed(list(map(short_name, change["names"]))) or change["subject"]
    tool = TOOLS.get(change["tool"] or "")
    by = f" by {change['caller']}" if change["caller"] else ""
    return f"{change['action']} {what}{by}{f' with {tool.name}' if tool else ''}"
