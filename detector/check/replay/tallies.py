"""The calls that a change breaks, counted by caller, action and verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from detector.access.grants import ADMITTING
from detector.access.holdings import Holdings
from detector.check.replay.context import Caller, context_of
from detector.check.review.model import PlannedGrant
from detector.check.review.outcome import HolderChange
from detector.check.review.verdicts import BROKEN, DELEGATED, ActionJudge, FrozenContext, Verdict
from detector.cloudtrail.subjects import (
    MUST_ADMIT,
    SubjectKey,
    subject_key,
    subject_name,
    subject_of_arn,
)
from detector.decoding.skims import CallSkim
from detector.policy.catalogue import is_known_action
from detector.policy.evaluation import Request, applies
from detector.policy.operators import Grouper
from detector.policy.patterns import AnyOf
from detector.policy.resources import ResourceFinder
from detector.policy.statements import Statement, principal_pattern, statements_of
from detector.usage.calls import Use
from detector.usage.counter import finder_for

_MOST_EXAMPLES = 3
_MAY_STAY = Verdict("warning", "whether the change removes the grants that it does not list")
_UNKNOWN_NAME = Verdict("warning", "which permission the call needs")
_UNKNOWN_CALLER = Verdict("warning", "who called: the export has only a name, as a session has too")
_DEFAULT_KEY_POLICY = Verdict("warning", "whether the key is deleted, or gets the default policy")


@dataclass(slots=True)
class Tally:
    count: int = 0
    """The number of events. Stored usage adds none."""
    last_at: int = 0
    examples: list[str] = field(default_factory=list)
    """The first few in sorted order, so that the order of the events does not matter."""

    def add(self, last_at: int, examples: Iterable[str | None] = (), count: int = 1) -> None:
        self.count += count
        self.last_at = max(self.last_at, last_at)
        in_order = sorted([*self.examples, *filter(None, examples)])
        self.examples = [name for name, _ in islice(groupby(in_order), _MOST_EXAMPLES)]


class BrokenCall(NamedTuple):
    account: str | None
    subject: str
    action: str
    verdict: Verdict
    admitting: bool = False
    """Whether the call was made to the subject, and not by it."""


class Admission(NamedTuple):
    """An Allow in a resource policy."""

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
        for grant in (grant for grant in grants if grant.kind in ADMITTING):
            for statement in statements_of(grant.document or "") or ():
                for principal in statement.principals.sides()[0] if statement.allows else ():
                    self._by_principal[principal].append(Admission(grant, statement))

    def of(self, caller: str, action: str) -> list[Admission]:
        """The statements that may admit the caller to this action on some resource."""
        named = (*self._by_principal[principal_pattern(caller)], *self._by_principal["*"])
        return [found for found in named if found.may_cover(Request(action, principal=caller))]


class Replayed:
    """Policies that allow less than before, with the calls so far that they would refuse."""

    def __init__(self, before: Holdings, after: Holdings) -> None:
        self.before, self.after = before, after
        self.accounts: set[str | None] = set()
        """The accounts in which a call that the policies concern was seen."""
        self.broken: defaultdict[BrokenCall, Tally] = defaultdict(Tally)
        self.made: set[str] = set()
        """The actions that its callers were seen to use."""
        self.judge = cache(partial(ActionJudge, before, after))


class ReplayedHolder(Replayed):
    """One role, user or resource that may lose access."""

    def __init__(
        self,
        holder: HolderChange,
        admissions: Admissions,
        caller_after: Callable[[SubjectKey, str | None], Holdings],
    ) -> None:
        super().__init__(holder.before, holder.after)
        self.holder, self.admissions, self._caller_after = holder, admissions, caller_after
        self.at_best = holder.at_best and cache(partial(ActionJudge, holder.before, holder.at_best))
        self._admission_judge = cache(self._judge_admissions)
        self.admitted: set[str] = set()
        """The actions of the calls to it."""
        self.unused: set[str] = set()
        """The services that its last-accessed report shows unused."""

    def is_in(self, account: str | None, region: str | None) -> bool:
        """Whether it may be there. An account or a region that is not known may be any."""
        pairs = ((account, self.holder.account), (region, self.holder.key.region))
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def add_admitted(self, account: str | None, use: Use, last_at: int, count: int) -> None:
        """Calls to it, such as those that assumed the role or read the bucket."""
        self.accounts.add(account)
        self.admitted.add(use.action)
        judge = self._admission_judge(account, use.action)
        if not judge.is_unaffected and (verdict := self._admission_verdict(judge, use)):
            key = BrokenCall(account, self.holder.subject, use.action, verdict, admitting=True)
            # A session does not show its role's path, so the ARN that usage has may not be real.
            caller = Caller.of(use.principal)
            example = use.sub or (caller.subject if caller else use.principal)
            self.broken[key].add(last_at, [example], count)

    def _judge_admissions(self, account: str | None, action: str) -> ActionJudge:
        """A policy that names its own account only delegates, and the change may not say which."""
        before, after = (
            Holdings(
                {slot: grant._replace(account=account) for slot, grant in side.grants.items()}, True
            )
            for side in (self.before, self.after)
        )
        return ActionJudge(before, after, action, admitting=True)

    def _admission_verdict(self, judge: ActionJudge, use: Use) -> Verdict | None:
        caller, subject = Caller.of(use.principal), self.holder.key.subject
        context = context_of(judge, caller, use)
        verdict = judge.verdict(use.resource, context, _principal_of(use))
        if verdict not in (BROKEN, DELEGATED):
            return verdict
        if subject.startswith("key/") and not self.after.grants:
            return _DEFAULT_KEY_POLICY
        if use.via:
            return Verdict("warning", f"whether a grant lets {use.via} use the key")
        if caller is None or (verdict == BROKEN and subject.startswith(MUST_ADMIT)):
            return verdict
        key = SubjectKey.of(self.holder.key.account, caller.subject)
        request = Request(use.action, use.resource, dict(context))
        own = self._caller_after(key, caller.account).decide(request, admitting=False)
        return {"allowed": None, "denied": BROKEN, "unknown": DELEGATED}[own.outcome]


def _principal_of(use: Use) -> str | None:
    """The principal as a policy would name it, as far as that is known."""
    if (use.principal or "").isdigit():
        return AnyOf(f"{use.principal}/*")
    # Of a SAML provider, usage has only a digest.
    is_unnamed = use.action == "sts:AssumeRoleWithSAML" and ":saml-" not in (use.principal or "")
    return AnyOf("*") if is_unnamed else use.principal


class CallCounter:
    """Counts the calls that share a caller, a permission and a region. It is on the hot path."""

    def __init__(self, of: Replayed, caller: Caller, use: Use, doubt: str = "") -> None:
        """`use` has no resource. A `doubt` turns every error into a warning."""
        self._of, self._caller, self._use, self._doubt = of, caller, use, doubt
        self._holder = of if isinstance(of, ReplayedHolder) else None
        self._is_deleted = bool(self._holder and self._holder.holder.is_deleted)
        self._judge = of.judge(use.action)
        self.needs_request = self._resource_matters()
        """Whether the verdict can depend on a call's resource."""
        self._tallies: dict[Verdict, Tally] = {}
        of.accounts.add(caller.account)
        of.made.add(use.action)

    def add(self, count: int, last_at: int, parameters: dict[str, Any], listed: Any) -> None:
        """Calls whose records share these `requestParameters` and `resources`."""
        found = self.finder.find(parameters, listed) if self.needs_request else ()
        self.add_on(found, last_at, count)

    def add_on(self, resources: Sequence[str | None], last_at: int, count: int) -> None:
        """Calls that each acted on all these resources, or on none that is known."""
        if not self.needs_request:
            if tally := self._only_tally:
                tally.add(last_at, count=count)
            return
        counted = set()
        for resource in resources or (None,):
            if (verdict := self._verdict(resource)) and verdict not in counted:
                counted.add(verdict)
                self._tally(verdict).add(last_at, [resource], count)

    def add_together(self, calls: list[CallSkim], objects: list[str]) -> None:
        """Adds calls that differ at most in their S3 `objects`.

        The objects that the policies cannot tell apart are judged once.
        """
        if not self.needs_request:
            if self._only_tally:
                self._only_tally.add(last_time(calls), count=len(calls))
            return
        for alike in self._grouper.groups(objects):
            if verdict := self._verdict(objects[alike[0]]):
                last_at = last_time(map(calls.__getitem__, alike))
                self._tally(verdict).add(last_at, map(objects.__getitem__, alike), len(alike))

    def _resource_matters(self) -> bool:
        if self._judge.is_unaffected or self._is_deleted:
            return False
        return bool(self._judge.patterns or self._admitting) and self.finder.reads_record

    @cached_property
    def _only_tally(self) -> Tally | None:
        if self._is_deleted and self._caller.is_certain:
            return self._tally(BROKEN)
        if self._judge.is_unaffected:
            return None
        verdict = self._verdict(self.finder.uncut(None))
        return self._tally(verdict) if verdict else None

    def _tally(self, verdict: Verdict) -> Tally:
        if verdict not in self._tallies:
            subject = self._holder.holder.subject if self._holder else self._caller.subject
            key = BrokenCall(self._caller.account, subject, self._use.action, verdict)
            self._tallies[verdict] = self._of.broken[key]
        return self._tallies[verdict]

    def _verdict(self, resource: str | None) -> Verdict | None:
        verdict, action = self._judge.verdict(resource, self._context), self._use.action
        if verdict is None or verdict.level == "warning":
            return verdict
        at_best = self._holder and self._holder.at_best
        if at_best and at_best(action).verdict(resource, self._context) != verdict:
            return _MAY_STAY
        if self._holder and not verdict.by_deny:
            if self._use.via:
                return Verdict("warning", f"whether the key itself admits use by {self._use.via}")
            for admission in self._admitting:
                if admission.may_cover(Request(action, resource, principal=self._arn)):
                    return Verdict("warning", f"whether {admission.grant} is enough by itself")
        if not self._caller.is_certain:
            return _UNKNOWN_CALLER
        if self._doubt:
            return Verdict("warning", self._doubt)
        return verdict if is_known_action(action) else _UNKNOWN_NAME

    @cached_property
    def _grouper(self) -> Grouper:
        """Groups S3 objects by every pattern that can give two of them different verdicts."""
        found = set(self._judge.patterns)
        for grant, statement in self._admitting:
            found |= {*statement.resources.values, f"arn:*:s3:::{subject_name(grant.subject)}/*"}
        return Grouper(found, dict(self._context))

    @cached_property
    def _arn(self) -> str:
        return self._caller.arn(self._use.region)

    @cached_property
    def finder(self) -> ResourceFinder:
        return finder_for(self._use.action, self._use.region or "", self._caller.account or "")

    @cached_property
    def _context(self) -> FrozenContext:
        return context_of(self._judge, self._caller, self._use)

    @cached_property
    def _admitting(self) -> list[Admission]:
        return self._holder.admissions.of(self._arn, self._use.action) if self._holder else []


def last_time(calls: Iterable[CallSkim]) -> int:
    return int(max([call.event_time for call in calls]).timestamp())
