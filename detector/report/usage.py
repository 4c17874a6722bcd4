"""The JSON of `usage`, as text."""

from collections.abc import Iterator

from detector.cloudtrail.subjects import short_name
from detector.report.access import MOST_ACTIONS, Json, holder_name, service_account_lines
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_MOST_HOLDERS = 20


def usage_lines(answer: Json) -> Iterator[str]:
    coverage = answer["coverage"]
    yield from service_account_lines(answer)
    since = f", since {coverage['since']}" if coverage["since"] else ""
    yield f"Usage of {holder_name(answer)}{since}:"
    if "holder_count" in answer:
        yield from _holder_lines(answer)
    elif answer["subject"].startswith(("role/", "user/")):
        yield from _section(
            "Last made", _call_lines(answer["calls"]), "No successful call of its own was seen."
        )
    elif not answer["used_by"]:
        yield "No one was seen to use it."
    yield from _section("Last denied", _call_lines(answer["denied"]))
    yield from _section("Last used by", list(map(_user_line, answer["used_by"])))
    tried = [f"{one['last_at']}  {one['service']}" for one in answer["services"]]
    yield from _section("Last tried, by IAM's last-accessed report", tried)
    yield from _section("Grants", [line for one in answer["grants"] for line in _grant_lines(one)])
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


def _section(title: str, lines: list[str], if_empty: str | None = None) -> list[str]:
    if not lines:
        return [if_empty] if if_empty else []
    return [f"{title}:", *(f"  {line}" for line in lines)]


def _call_lines(calls: list[Json]) -> list[str]:
    """One line for each action and principal, the last used first."""
    lines = []
    alike = grouped(((call["action"], call["sub"] or call["principal"]), call) for call in calls)
    for (action, principal), own in alike.items():
        resources = sorted({call["resource"] for call in own if call["resource"]})
        regions = sorted({call["region"] for call in own if call["region"]})
        on = (
            f" on {listed(resources, 3)}" if resources else f" in {listed(regions)}" * bool(regions)
        )
        by = f" by {principal}" if principal else ""
        lines.append((max(call["last_at"] for call in own), f"{action}{on}{by}"))
    return [
        f"{time}  {words}" for time, words in sorted(lines, key=lambda line: line[0], reverse=True)
    ]


def _user_line(user: Json) -> str:
    name = user["service_account"] or " from ".join(filter(None, [user["sub"], user["principal"]]))
    name = f"account {name}" if name.isdigit() else name
    return f"{user['last_at']}  {name}: {listed(user['actions'], MOST_ACTIONS)}"


def _holder_lines(answer: Json) -> Iterator[str]:
    using = [holder for holder in answer["holders"] if holder["calls"]]
    idle = [holder["subject"] for holder in answer["holders"] if not holder["calls"]]
    if not answer["holders"]:
        yield "No role or user is known to have it."
    lines = [
        f"{holder['last_at']}  {holder['subject']}, for {counted(holder['calls'], 'call')}"
        + (" that its other policies allow too" if holder["has_other_grants"] else "")
        for holder in sorted(using, key=lambda holder: holder["last_at"], reverse=True)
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
