"""The JSON of `history` and `changes`, as text."""

from collections.abc import Iterator
from typing import Any

import orjson

from detector.access.grants import ADMITTING, CLUSTER_ACCESS, GrantKind
from detector.access.losses import SNAPSHOT_ACTION
from detector.cloudtrail.subjects import resource_name, short_name
from detector.policy.permissions import action_names
from detector.policy.statements import statements_of
from detector.util.text import counted, listed

Json = dict[str, Any]
EFFECTS = {
    "gave": "gained",
    "took": "lost",
    "new_denies": "now denied",
    "lifted_denies": "no longer denied",
}
"""The lists of statements that a change has, each with its label."""
MOST_ACTIONS = 12
TAKEN_AWAY = {"denied": "It was taken away", "unknown": "It may have been taken away"}
_MOST_STATEMENTS = 5
_WHOLE_POLICIES = {kind.value for kind in ADMITTING - CLUSTER_ACCESS - {GrantKind.TRUST}}
_UNDER_THE_TIME = " " * 24
_VIA = {
    "web-identity": "which it last assumed or tried to",
    "trust-policy": "whose trust policy names it",
    "pod-identity": "by a pod identity association",
}


def history_lines(history: Json) -> Iterator[str]:
    yield from service_account_lines(history)
    yield f"Changes to {holder_name(history)}:"
    for change in history["changes"]:
        yield f"  {change['time']}  {change_sentence(change, history['subject'])}"
        yield from _effect_lines(change)
    yield from ["  None in this period."] * (not history["changes"])
    yield "It holds:" if history["holds"] else "It holds nothing that is known."
    for grant in history["holds"]:
        statements = statements_of(orjson.dumps(grant["document"]).decode())
        actions = listed(action_names(statements or ()), MOST_ACTIONS) or "allows nothing"
        allows = f": {actions}" if statements else ""
        name = grant["name"].removeprefix(f"{grant['kind']} ")  # Not "trust trust policy".
        yield f"  {grant['kind']} {name}, since {grant['since']}{allows}"
    kinds = {grant["kind"] for grant in history["holds"]}
    if history["held_by"]:
        yield f"Held by {listed(history['held_by'], 30)}."
    # A bucket or a key has one policy at most.
    if not (history["complete"] or kinds & _WHOLE_POLICIES):
        yield "It may hold more: it was not seen created, or in an IAM snapshot."


def changes_lines(answer: Json) -> Iterator[str]:
    for change in answer["changes"]:
        yield f"{change['time']}  {change['account'] or '-'}  {change_sentence(change)}"
        yield from _effect_lines(change)
    yield from ["No change in access was seen."] * (not answer["changes"])
    if older_at := answer["older_at"]:
        yield f"Changes up to {older_at} are left out. Give --since, or --until {older_at}."


def _effect_lines(change: Json) -> Iterator[str]:
    for key, label in EFFECTS.items():
        statements = change[key]
        for statement in statements[:_MOST_STATEMENTS]:
            yield f"{_UNDER_THE_TIME}{label}: {_statement_words(statement)}"
        if more := len(statements[_MOST_STATEMENTS:]):
            yield f"{_UNDER_THE_TIME}{label}: what is in {counted(more, 'more statement')}"
    if change["unknown"]:
        yield f"{_UNDER_THE_TIME}document never seen: {listed(change['unknown'], MOST_ACTIONS)}"
    if any(grant["verb"] == "put" and not grant["link"] for grant in change["grants"]):
        yield f"{_UNDER_THE_TIME}it may have replaced a document that was never seen"
    if change["what"]:
        yield f"{_UNDER_THE_TIME}may affect {listed(change['names'])}; how is not known"


def _statement_words(statement: Json) -> str:
    """A statement in words: `s3:GetObject on arn:aws:s3:::a/* if Bool aws:viaawsservice true`."""
    words = listed(statement["actions"], MOST_ACTIONS)
    for key, joiner in (("resources", "on"), ("principals", "for"), ("conditions", "if")):
        if statement[key] not in ([], ["*"]):
            words += f" {joiner} {listed(statement[key], 3)}"
    return words


def service_account_lines(answer: Json) -> Iterator[str]:
    """For a question about a service account, which role it is answered for."""
    if account := answer["service_account"]:
        yield f"{account['subject']} is taken to be {answer['subject']}, {_VIA[account['via']]}."
        if others := [holder_name(other) for other in account["others"]]:
            yield f"It is or was also tied to {listed(others)}."


def lost_by_sentence(change: Json, decision: str = "denied") -> str:
    return f"{TAKEN_AWAY[decision]} at {change['time']}: {change_sentence(change)}."


def holder_name(described: Json) -> str:
    places = [described["account"] and f"account {described['account']}", described.get("region")]
    return " in ".join(filter(None, [described["subject"], ", ".join(filter(None, places))]))


def change_sentence(change: Json, about: str = "") -> str:
    """A change in words: `iam:PutRolePolicy app on role/api by ...`. It leaves `about` unsaid."""
    if change["action"].startswith("detector:"):
        is_snapshot = change["action"] == SNAPSHOT_ACTION
        on = "" if change["subject"].lower() == about.lower() else f" on {change['subject']}"
        return ("found by an IAM snapshot" if is_snapshot else "known before the upgrade") + on
    subject, by = change["subject"], f" by {change['who']}" if change["who"] else ""
    if change["what"]:
        return f"{change['action']} ({change['what']}){by}"
    implied = (resource_name(subject), "trust policy")
    names = [short_name(name) for name in change["names"] if name not in implied]
    on = subject if subject.lower() != about.lower() or not names else ""
    return f"{change['action']} {' on '.join(filter(None, [listed(names), on]))}{by}"
