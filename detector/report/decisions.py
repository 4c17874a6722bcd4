"""The JSON of `can` and `who-can`, as text."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson

from detector.cloudtrail.subjects import short_name
from detector.report.access import Json, holder_name, lost_by_sentence, service_account_lines
from detector.util.grouping import grouped
from detector.util.text import listed

_MOST_ALIKE = 10
_PROVISOS = {
    "identity": ", if the caller's own policies allow it too",
    "resource": ", if the resource's policy admits it too",
}


class Ground(NamedTuple):
    """A sentence on why a request is allowed or not, and the statement that it introduces."""

    text: str
    statement: Json | None = None


def decision_lines(answer: Json) -> Iterator[str]:
    on = f" on {answer['resource']}" if answer["resource"] else ""
    by = f" by {answer['principal']}" if answer.get("principal") else ""
    request = f"{answer['action']}{on}{by}, for {holder_name(answer)}"
    yield f"{answer['decision'].upper()}  {request}{proviso_of(answer)}"
    for text, statement in grounds_of(answer):
        yield f"  {text}"
        if statement is not None:
            yield f"    {orjson.dumps(statement).decode()}"
    if answer["lost_by"]:
        yield f"  {lost_by_sentence(answer['lost_by'], answer['decision'])}"
    yield answer["note"]


def proviso_of(answer: Json) -> str:
    """The end of the first line, where one side allows a request that needs both."""
    return _PROVISOS.get(answer.get("unseen_side") or "", "")


def grounds_of(answer: Json) -> Iterator[Ground]:
    yield from map(Ground, service_account_lines(answer))
    sides = answer["sides"]
    if answer["service_account"] and len(sides) > 1 and sides[-1]["decision"] == "allowed":
        sides = sides[:-1]  # That its role trusts it is no news.
    for side in sides:
        yield from _grounds_on(answer, side)
    yield from map(Ground, answer["reasons"])
    if answer["unknown"]:
        yield Ground(f"Never seen, and may allow or deny it: {listed(answer['unknown'])}.")
    for side in answer["sides"] if answer["decision"] == "unknown" else ():
        if not side["complete"]:
            name = "It" if side["subject"] == answer["subject"] else side["subject"]
            why = "it was not seen created, or in an IAM snapshot"
            yield Ground(f"{name} may have other grants: {why}.")


def _grounds_on(answer: Json, side: Json) -> Iterator[Ground]:
    def is_own(described: Json) -> bool:
        return all(described[key] == side[key] for key in ("side", "subject"))

    def place(described: Json) -> str:
        policy, subject = described["policy"], side["subject"]
        if side["side"] == "resource" and not subject.startswith("cluster/"):
            policy = f"the {'trust ' * subject.startswith('role/')}policy of {subject}"
        elif subject != answer["subject"]:
            policy = f"{policy} of {subject}"
        return f"{described['effect']} in {policy}, statement {described['index']}"

    statements = list(filter(is_own, answer["statements"]))
    for statement in statements:
        doubt = "" if statement["certain"] else ", depending on the resource or a condition"
        yield Ground(f"{place(statement)}{doubt}:", statement["statement"])
    effects = {statement["effect"] for statement in statements}
    if "Allow" not in effects:
        whose = f" of {side['subject']}" if len(answer["sides"]) > 1 else ""
        is_trust = side["side"] == "resource" and side["subject"].startswith("role/")
        verdict = "lets the caller assume it" if is_trust and whose else "allows it"
        yield Ground(f"No known statement{whose} {verdict}.")
    elif side["decision"] == "denied" and effects == {"Allow"}:
        yield Ground("Both a policy and the permissions boundary must allow it.")
    for condition in filter(is_own, answer["conditions"]):
        yield Ground(f"{place(condition)}: {_condition_words(condition)}")


def _condition_words(condition: Json) -> str:
    test = f"{condition['operator']} {condition['key']} {listed(condition['values'], joiner='or')}"
    if condition["given"] is None:
        return f"it depends on {test}. Give --context {condition['key']}=VALUE."
    result = "cannot be judged" if condition["result"] == "unknown" else condition["result"]
    return (
        f"the condition {test} {result}, as the request has {listed(condition['given']) or 'none'}."
    )


def principals_lines(answer: Json) -> Iterator[str]:
    where = f" in account {answer['account']}" if answer["account"] else ""
    yield f"Who can {answer['action']} on {answer['resource']}{where}:"
    alike = grouped(
        (
            (principal["decision"], _via_words(principal), *principal["why"]),
            _principal_name(principal, answer["account"]),
        )
        for principal in answer["principals"]
    )
    for (decision, grounds, *why), names in sorted(alike.items(), key=lambda group: group[0][0]):
        if decision == "unknown":  # One unseen policy can have thousands of holders.
            names = [listed(names, _MOST_ALIKE)]
        yield from (f"  {decision.upper()}  {name}{grounds}" for name in names)
        yield from (f"{'':11}{sentence}" for sentence in why)
    yield from ["  No one who is known."] * (not alike)
    yield from answer["unseen"]


def _principal_name(principal: Json, account: str | None) -> str:
    subject = principal["subject"]
    if subject == "*":
        return "anyone"
    is_plain = principal["account"] in (None, account) or subject.startswith("account/")
    return subject if is_plain else holder_name(principal)


def _via_words(principal: Json) -> str:
    via = [name if " " in name else short_name(name) for name in principal["via"]]
    only = f", only on {listed(principal['only'], 3)}" if principal["only"] else ""
    by = "by" if principal["decision"] == "allowed" else "perhaps by"
    return (f", {by} {listed(via)}" if via else "") + only
