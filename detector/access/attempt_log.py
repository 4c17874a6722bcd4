"""Attempts in time order, and the topics under which the ledger files them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from detector.access.attempts import Attempt
from detector.access.grants import GrantKind
from detector.access.names import SimilarNames
from detector.cloudtrail.error_codes import DENIAL_CODES
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey

_TIME = attrgetter("event.time")
_ORDER = attrgetter("event.time", "event.id")


class AttemptedCall(NamedTuple):
    event: Event
    attempt: Attempt

    @property
    def creates(self) -> bool:
        return self.attempt.kind is GrantKind.EXISTENCE

    @property
    def document(self) -> str | None:
        return self.attempt.document or self.event.document

    def holder_key(self, account: str | None) -> SubjectKey | None:
        holder = self.attempt.holder
        return SubjectKey.of(account, holder, self.event.service_region) if holder else None

    def filings(self, account: str | None) -> Iterator[tuple[str, "AttemptedCall"]]:
        """Each topic under which the call is filed, with as much of it as is read there."""
        event, attempt = self
        key = self.holder_key(account)
        if event.error_code and key:
            yield aimed_topic(key), self
        elif event.error_code and attempt.kind:
            yield unaimed_topic(account, event.caller, event.action), self
        if attempt.is_drill:  # Its refusal is meant, and says nothing of its caller's other work.
            return
        brief = AttemptedCall(event.brief(), replace(attempt, document=None))
        if event.error_code:
            topic = refused_grants_topic if attempt.kind else other_refusals_topic
            yield topic(account, event.caller), brief
        if key and self.creates:
            yield creations_topic(account, event.caller, key.subject), brief


class AttemptLog:
    """The attempts of one topic, searchable by time and by the name of their holder."""

    def __init__(self, calls: Iterable[AttemptedCall]) -> None:
        self.calls = sorted(calls, key=_ORDER)
        self._alike: dict[str, AttemptLog] = {}

    def between(self, start: int, end: int) -> Iterator[AttemptedCall]:
        first = bisect_left(self.calls, start, key=_TIME)
        return map(self.calls.__getitem__, range(first, bisect_right(self.calls, end, key=_TIME)))

    def like(self, stem: str) -> "AttemptLog":
        """The attempts whose holder has a similar name, as `role/api-v2` is to the stem `api`."""
        if stem not in self._alike:
            holders = {holder.lower() for holder in self._names.like(stem)}
            self._alike[stem] = AttemptLog(
                call for holder in holders for call in self._by_holder[holder]
            )
        return self._alike[stem]

    @cached_property
    def denied(self) -> "AttemptLog":
        return AttemptLog(call for call in self.calls if call.event.error_code in DENIAL_CODES)

    @cached_property
    def _by_holder(self) -> dict[str, list[AttemptedCall]]:
        by_holder = defaultdict(list)
        for call in self.calls:
            by_holder[(call.attempt.holder or "").lower()].append(call)
        return by_holder

    @cached_property
    def _names(self) -> SimilarNames:
        return SimilarNames(call.attempt.holder or "" for call in self.calls)


def aimed_topic(key: SubjectKey) -> str:
    return f"aimed {key}"


def unaimed_topic(account: str | None, caller: str | None, action: str) -> str:
    return f"unaimed {account} {caller} {action}"


def other_refusals_topic(account: str | None, caller: str | None) -> str:
    return f"other refusals {account} {caller}"


def refused_grants_topic(account: str | None, caller: str | None) -> str:
    return f"refused grants {account} {caller}"


def creations_topic(account: str | None, caller: str | None, subject: str) -> str:
    return f"creations {account} {caller} {subject.partition('/')[0]}"
