"""The calls of one principal that a change breaks, counted by action and verdict."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from detector.access.grants import ADMITTING
from detector.check.review.model import PlannedGrant
from detector.check.review.outcome import HolderChange
from detector.check.review.verdicts import BROKEN, ActionJudge, FrozenContext, Verdict
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import subject_key, subject_name, subject_of_arn
from detector.decoding.skims import CallSkim
from detector.policy.catalogue import is_known_action
from detector.policy.evaluation import Request, applies
from detector.policy.operators import Grouper
from detector.policy.resources import ResourceFinder
from detector.policy.statements import Statement, principal_pattern, statements_of

_MOST_EXAMPLES = 3
_MAY_STAY = Verdict("warning", "whether the change removes the grants that it does not list")
_UNKNOWN_NAME = Verdict("warning", "which permission the call needs")
_UNKNOWN_CALLER = Verdict("warning", "who called: the export has only a name, as a session has too")


class Caller(NamedTuple):
    arn: str
    """Of the role or user, not of the session."""
    is_certain: bool = True

    @property
    def account(self) -> str | None:
        return Arn.parse(self.arn).account or None


@dataclass(slots=True)
class Tally:
    count: int = 0
    last_at: int = 0
    examples: list[str] = field(default_factory=list)
    """The first few in sorted order, so that the order of the events does not matter."""

    def add(self, last_at: int, examples: Iterable[str | None] = (), count: int = 1) -> None:
        self.count += count
        self.last_at = max(self.last_at, last_at)
        in_order = sorted([*self.examples, *filter(None, examples)])
        self.examples = [each for each, _ in islice(groupby(in_order), _MOST_EXAMPLES)]


class BrokenCall(NamedTuple):
    account: str | None
    action: str
    verdict: Verdict
    admitting: bool = False
    """It is a call to assume the role, and not one that the role made."""


class Admission(NamedTuple):
    grant: PlannedGrant
    statement: Statement

    def may_cover(self, request: Request) -> bool:
        # A trust policy or a key policy says `*` for its own resource.
        target = subject_of_arn(request.resource or "")
        is_own = target is None or subject_key(target) == self.grant.holder.subject
        return is_own and applies(self.statement, request) is not False


class Admissions:
    """The resource policies in a change that admit a caller by name, which is enough by itself."""

    def __init__(self, grants: Iterable[PlannedGrant]) -> None:
        self._by_principal: defaultdict[str, list[Admission]] = defaultdict(list)
        for grant in (each for each in grants if each.kind in ADMITTING):
            for statement in statements_of(grant.document or "") or ():
                for principal in statement.principals.sides()[0] if statement.allows else ():
                    self._by_principal[principal].append(Admission(grant, statement))

    def of(self, caller: str, action: str) -> list[Admission]:
        """Those that may admit the caller to this action on some resource."""
        named = (*self._by_principal[principal_pattern(caller)], *self._by_principal["*"])
        return [each for each in named if each.may_cover(Request(action, principal=caller))]


class Replayed:
    """One role or user that may lose access, with the calls seen so far."""

    def __init__(self, holder: HolderChange, admissions: Admissions) -> None:
        self.holder = holder
        self.admissions = admissions
        self.seen: defaultdict[str | None, Tally] = defaultdict(Tally)
        """By account, all its calls that succeeded."""
        self.broken: defaultdict[BrokenCall, Tally] = defaultdict(Tally)
        self.unmapped: set[str] = set()
        """The calls that it made whose permissions are not known."""
        self.judge = cache(partial(ActionJudge, holder.before, holder.after))

    def is_in(self, account: str | None) -> bool:
        return None in (account, self.holder.account) or account == self.holder.account

    def add_assumption(self, action: str, role: Caller, principal: str | None, time: int) -> None:
        """A call that assumed it."""
        judge = self.judge(action, admitting=True)
        if not judge.is_unaffected and (verdict := judge.verdict(role.arn, (), principal)):
            self.broken[BrokenCall(role.account, action, verdict, True)].add(time, [principal])


class CallCounter:
    """Counts the calls that share a caller, a permission and a region. It is on the hot path."""

    def __init__(
        self, of: Replayed, caller: Caller, permission: str, region: str | None, *, is_implied: bool
    ) -> None:
        """`is_implied` if another counter has the same calls, under their main permission."""
        self._of, self._caller, self._permission, self._region = of, caller, permission, region
        self._judge = of.judge(permission)
        self._needs_request = self._resource_matters()
        self._tallies: dict[Verdict, Tally] = {}
        self._seen = Tally() if is_implied else of.seen[caller.account]
        if not is_known_action(permission):
            of.unmapped.add(permission)

    def add(self, count: int, last_at: int, parameters: dict[str, Any], listed: Any) -> None:
        """Calls whose records share these `requestParameters` and `resources`."""
        if not self._needs_request:
            self._add_any(count, last_at)
            return
        self._seen.count += count
        worst = None
        for resource in self._resources.find(parameters, listed) or (None,):
            verdict = self._verdict(resource)
            if verdict and (worst is None or verdict < worst[0]):
                worst = verdict, resource
        if worst:
            self._tally(worst[0]).add(last_at, [worst[1]], count)

    def add_together(self, calls: list[CallSkim]) -> bool:
        """Adds all, if their requests do not matter or each names an S3 object. Otherwise none.

        The objects that the policies cannot tell apart are judged once.
        """
        if not self._needs_request:
            self._add_any(len(calls), last_time(calls))
            return True
        requests, listed = [e.request_parameters for e in calls], [e.resources for e in calls]
        if (objects := self._resources.find_objects(requests, listed)) is None:
            return False
        self._seen.count += len(calls)
        for alike in self._grouper.groups(objects):
            if verdict := self._verdict(objects[alike[0]]):
                last_at = last_time(map(calls.__getitem__, alike))
                self._tally(verdict).add(last_at, map(objects.__getitem__, alike), len(alike))
        return True

    def _add_any(self, count: int, last_at: int) -> None:
        self._seen.count += count
        if tally := self._only_tally:
            tally.add(last_at, count=count)

    def _resource_matters(self) -> bool:
        if self._judge.is_unaffected or self._of.holder.is_deleted:
            return False
        return bool(self._judge.patterns or self._admitting) and self._resources.reads_record

    @cached_property
    def _only_tally(self) -> Tally | None:
        if self._of.holder.is_deleted and self._caller.is_certain:
            return self._tally(BROKEN)
        if self._judge.is_unaffected:
            return None
        verdict = self._verdict(next(iter(self._resources.find({}, None)), None))
        return self._tally(verdict) if verdict else None

    def _tally(self, verdict: Verdict) -> Tally:
        if verdict not in self._tallies:
            key = BrokenCall(self._caller.account, self._permission, verdict)
            self._tallies[verdict] = self._of.broken[key]
        return self._tallies[verdict]

    def _verdict(self, resource: str | None) -> Verdict | None:
        verdict = self._judge.verdict(resource, self._context)
        if verdict is None or verdict.level == "warning":
            return verdict
        if self._at_best and self._at_best.verdict(resource, self._context) != verdict:
            return _MAY_STAY
        for each in self._admitting:
            if each.may_cover(Request(self._permission, resource, principal=self._caller.arn)):
                return Verdict("warning", f"whether {each.grant} is enough by itself")
        return self._doubt or verdict

    @cached_property
    def _grouper(self) -> Grouper:
        """With every pattern that can give two S3 objects different verdicts."""
        found = set(self._judge.patterns)
        for grant, statement in self._admitting:
            found |= {*statement.resources.values, f"arn:*:s3:::{subject_name(grant.subject)}/*"}
        return Grouper(found, dict(self._context))

    @cached_property
    def _at_best(self) -> ActionJudge | None:
        before, best = self._of.holder.before, self._of.holder.at_best
        return ActionJudge(before, best, self._permission) if best else None

    @cached_property
    def _doubt(self) -> Verdict | None:
        if not self._caller.is_certain:
            return _UNKNOWN_CALLER
        return None if is_known_action(self._permission) else _UNKNOWN_NAME

    @cached_property
    def _resources(self) -> ResourceFinder:
        return ResourceFinder(self._permission, self._caller.arn, self._region)

    @cached_property
    def _context(self) -> FrozenContext:
        """The condition keys that a record settles, if a statement may ask for them."""
        arn, asked = self._caller.arn, self._judge.text
        known = {"aws:requestedregion": self._region, "aws:principalaccount": self._caller.account}
        context: dict[str, tuple[str, ...]] = {key: (e,) for key, e in known.items() if e}
        context["aws:username"] = (arn.rpartition("/")[2],) if ":user/" in arn else ()
        return tuple((key, values) for key, values in context.items() if key in asked)

    @cached_property
    def _admitting(self) -> list[Admission]:
        return self._of.admissions.of(self._caller.arn, self._permission)


def last_time(calls: Iterable[CallSkim]) -> int:
    return int(max([each.event_time for each in calls]).timestamp())
