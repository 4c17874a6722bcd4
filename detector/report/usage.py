"""The JSON of `usage`, as text."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from detector.access.service_accounts import service_account_of
from detector.cloudtrail.subjects import CALLER_KINDS, short_name
from detector.report.access import MOST_ACTIONS, Json, holder_name, service_account_lines
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_MOST_HOLDERS = 20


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


def usage_lines(answer: Json) -> Iterator[str]:
    coverage = answer["coverage"]
    yield from service_account_lines(answer)
    since = f", since {coverage['since']}" if coverage["since"] else ""
    yield f"Usage of {holder_name(answer)}{since}:"
    if "holder_count" in answer:
        yield from _holder_lines(answer)
    elif answer["subject"].startswith(CALLER_KINDS):
        made = _section("Last made", _call_lines(answer, "calls"))
        yield from made or ["No successful call of its own was seen."]
    elif not answer["used_by"]:
        yield "No one was seen to use it."
    yield from _section("Last denied", _call_lines(answer, "denied"))
    yield from _section("Last used by", _user_lines(answer["used_by"]))
    tried = [f"{tried['last_at']}  {tried['service']}" for tried in answer["services"]]
    yield from _section("Last tried, by IAM's last-accessed report", tried)
    yield from _section(
        "Grants", [line for grant in answer["grants"] for line in _grant_lines(grant)]
    )
    if answer["grants"] and not answer["complete"]:
        more = "other holders" if "holder_count" in answer else "other grants"
        yield f"It may have {more}: it was not seen created, or in an IAM snapshot."
    yield from basis_sentences(answer)


def basis_sentences(answer: Json) -> Iterator[str]:
    """The holders, period and kinds of event on which the answer rests."""
    coverage = answer["coverage"]
    if "holder_count" in answer:
        yield "Only the calls of those who have it now count."
    yield coverage["sentence"]
    if read_at := coverage["last_accessed_at"]:
        yield f"IAM's last-accessed report, as read at {read_at}, is counted too."


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return [f"{title}:", *indented] if indented else []


def call_rows(usage: Json, lists: tuple[str, ...] = ("calls", "denied")) -> list[CallRow]:
    """A row for each action and caller: those last denied first, and then the most recent."""
    alike = grouped(
        ((call["action"], call["principal"], call["sub"]), call | {"list": key})
        for key in lists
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


def _call_lines(answer: Json, outcome: str) -> Iterator[str]:
    for row in call_rows(answer, (outcome,)):
        where = f" in {listed(row.regions)}" if row.regions else ""
        on = f" on {listed(row.resources, 3)}" if row.resources else where
        by = f" by {_user_name(row.caller)}" if row.caller["principal"] else ""
        yield f"{row.succeeded_at or row.denied_at}  {row.action}{on}{by}"


def _user_lines(users: list[Json]) -> Iterator[str]:
    for user in sorted(users, key=itemgetter("last_at"), reverse=True):
        yield f"{user['last_at']}  {_user_name(user)}: {listed(user['actions'], MOST_ACTIONS)}"


def _user_name(call: Json) -> str:
    names = filter(None, [call["sub"], call["principal"]])
    name = service_account_of(call["sub"]) or " from ".join(names)
    return f"account {name}" if name.isdigit() else name


def _holder_lines(answer: Json) -> Iterator[str]:
    using = [holder for holder in answer["holders"] if holder["calls"]]
    idle = [holder["subject"] for holder in answer["holders"] if not holder["calls"]]
    if not answer["holders"]:
        yield "No role or user is known to have it."
    lines = [
        f"{holder['last_at']}  {holder['subject']}, for {counted(holder['calls'], 'call')}"
        + (" that its other policies allow too" if holder["has_other_grants"] else "")
        for holder in sorted(using, key=itemgetter("last_at"), reverse=True)
    ]
    more = [f"and {len(lines) - _MOST_HOLDERS:,} more"] * (len(lines) > _MOST_HOLDERS)
    yield from _section("Last used by", lines[:_MOST_HOLDERS] + more)
    if idle and answer["grants"]:
        yield f"No call that it allows was seen from {listed(idle, _MOST_HOLDERS, 'or')}."
    elif idle:
        yield f"Held by {listed(idle, _MOST_HOLDERS)}. What it allows was never seen."


def _grant_lines(grant: Json) -> Iterator[str]:
    name = f"{grant['kind']} {short_name(grant['name'])}"
    yield f"{grant['verdict'].upper():8} {name}, since {grant['since']}"
    for key, label in (("used", "used"), ("unused", "not seen used")):
        if grant[key]:
            yield f"{'':9}{label}: {listed(grant[key], MOST_ACTIONS)}"
    for doubt in grant["unknown"]:
        actions = f": {listed(doubt['actions'], MOST_ACTIONS)}" if doubt["actions"] else ""
        yield f"{'':9}cannot tell, as {doubt['why']}{actions}"
