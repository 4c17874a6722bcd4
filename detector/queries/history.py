"""`history` and `changes`: what changed, on one subject or anywhere."""

import heapq
import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from detector.access.directory import changed_by
from detector.access.grants import GrantKind
from detector.access.holdings import Holdings, grant_name
from detector.cloudtrail.subjects import SubjectKey
from detector.queries.changes import Change, changes_at
from detector.queries.ledger import end_time, held_at, start_time
from detector.queries.paging import fill_page, start_place, what_is_older
from detector.queries.questions import ChangesQuestion, Question
from detector.queries.targets import Target, find_target
from detector.report.access import Json
from detector.report.fallback import json_document
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import (
    Moment,
    Place,
    holders_of,
    moments_of,
    moments_of_changes,
    moments_of_holders,
)
from detector.util.durations import format_time
from detector.util.errors import UserError

SHARED_KINDS = ("policy/", "aws-policy/", "group/")
"""The subjects that others hold."""


def describe_history(
    ledger: StoredLedger, question: Question, clock: float, most_holders: int | None = None
) -> Json:
    since = start_time(question.since, clock)
    ledger.as_of = at = end_time("--at", question.at, clock)
    target = find_target(ledger, question.subject, question.account, question.region, at)
    key, connection = target.key, ledger.connection
    holdings = held_at(ledger, key, at)
    is_shared = key.subject.startswith(SHARED_KINDS)
    holders = holders_of(connection, [key], at, most_holders) if is_shared else {}

    def describe(moment: Moment) -> list[Json]:
        return [change.as_json() for change in changes_to(ledger, key, moment)]

    moments = target_moments(ledger, target, since, start_place(question.cursor, at))
    page = fill_page(moments, describe, question.limit)
    return target.as_json() | {
        "changes": page.items[::-1],
        **what_is_older(page),
        "holds": list(_describe_grants(holdings)),
        "held_by": sorted(holders.values()),
        "complete": holdings.is_complete,
    }


def target_moments(
    ledger: StoredLedger, target: Target, since: int, before: Place, *others: SubjectKey
) -> Iterator[Moment]:
    """The moments of a subject, of its attaches and detaches, and of some `others`."""
    keys = dict.fromkeys((target.key, *target.associations, *others))
    walks = [moments_of(ledger.connection, key, since, before) for key in keys]
    if target.key.subject.startswith(SHARED_KINDS):
        walks.append(moments_of_holders(ledger.connection, target.key, since, before))
    merged = heapq.merge(*walks, key=attrgetter("place"), reverse=True)
    return (moment for moment, _ in groupby(merged))


def changes_to(ledger: StoredLedger, key: SubjectKey, moment: Moment) -> list[Change]:
    """A moment's changes, the last first. Of a policy's holder, only its attach or detach."""
    changes = changes_at(ledger, moment)[::-1]
    if moment.key != key and key.subject.startswith(SHARED_KINDS):
        return [change for change in changes if change.what or change.names_link(key)]
    return changes


def _describe_grants(holdings: Holdings) -> Iterator[Json]:
    for (kind, _), held in sorted(holdings.grants.items()):
        subject, _, grant = held.row
        yield {
            "kind": kind.value,
            "name": grant.name if kind is GrantKind.BOUNDARY else grant_name(subject, grant),
            "link": grant.link,
            "document": held.document and json_document(held.document),
            "since": format_time(held.row.time),
        }


def describe_changes(ledger: StoredLedger, question: ChangesQuestion, clock: float) -> Json:
    since, until = start_time(question.since, clock), end_time("--until", question.until, clock)
    account, caller = question.account, _as_recorded(question.caller or "")
    if account and not (account.isdigit() and len(account) == 12):
        raise UserError(f"--account: Expected 12 digits or a name from the config, got {account!r}")

    def is_wanted(change: Change) -> bool:
        by = (changed_by(change.key, row) for row in change.rows)
        is_by_caller = any(names is not None and caller in names for names in by)
        return is_by_caller and (account is None or change.may_reach(account))

    def describe(moment: Moment) -> list[Json]:
        changes = reversed(changes_at(ledger, moment))
        return [change.as_json() for change in changes if is_wanted(change)]

    before = start_place(question.cursor, until)
    moments = moments_of_changes(ledger.connection, account, caller, since, before)
    page = fill_page((moment for moment, _ in groupby(moments)), describe, question.limit)
    return {"changes": page.items, **what_is_older(page)}


def _as_recorded(caller: str) -> str:
    """The text to look for in `changed_by`. A whole ARN matches no longer name."""
    caller = caller.strip().lower()
    if session := re.search(r"assumed-role(/[^/]+)/?(.*)", caller):
        return f"{session[1]} {session[2]} " if session[2] else f"{session[1]} "
    return f"{caller} " if caller.startswith("arn:") else caller
