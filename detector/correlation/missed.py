"""Finds the losses that explain a denial."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from detector.access.denials import Denial, DeniedCall
from detector.access.grants import GrantKind
from detector.access.holdings import BOUNDARY, holdings_at
from detector.access.losses import AccessLoss, change_times, only_adds
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.evidence import Sign
from detector.correlation.signs import SignFinder
from detector.policy.evaluation import Request, applies
from detector.policy.operators import holds
from detector.policy.patterns import Patterns
from detector.policy.permissions import lacking
from detector.policy.statements import Statement, principal_pattern
from detector.rules.schema import RemovalRule, Rule
from detector.util.durations import DAY, MINUTE

_USUAL_WITHIN = DAY
_PROPAGATION = MINUTE
# A role with grants that come and go all day has any number of losses that fit.
_MOST_BLAMED = 10


class MissedAccess:
    """The signs that denials give on one subject."""

    def __init__(self, finder: SignFinder) -> None:
        self._finder, self._ledger, self._key = finder, finder.ledger, finder.key
        rules = [rule for rule in finder.rules if isinstance(rule, RemovalRule)]
        self._rules = [rule for rule in rules if rule.evidence in ("denied", "suspected")]
        self.window = denial_window(rules)
        self._losses: list[AccessLoss] = []
        self._scanned_to: int | None = None
        self._fitting: dict[Denial, tuple[int, list[AccessLoss]]] = {}
        self._usual: dict[tuple[SubjectKey, Denial, int, str], bool] = {}

    def signs(self, denied: DeniedCall, open_losses: Iterable[AccessLoss]) -> Iterator[Sign]:
        """Denials must come in time order."""
        event, denial = denied.event, denied.denial
        if not self._rules or (denial.blames_guardrail and not denial.blames_boundary):
            return
        ongoing = {(e.time, e.slot): e for e in open_losses if _may_explain(e, denial)}
        recent = {(e.time, e.slot): e for e in self._recent(denial, event.time)}
        for identity, loss in sorted((recent | ongoing).items()):
            age = 0 if identity in ongoing else event.time - loss.time
            for rule in self._rules:
                if self._counts(rule, denied, loss, age):
                    yield Sign(rule.id, loss, denial=event, is_open=identity in ongoing)

    def loss_times(self, start: int, end: int) -> list[int]:
        """The seconds in the period that may have a loss which a denial can be blamed on."""
        changes = change_times(self._ledger, self._key, max(start, 0), end)
        return [
            at for at, rows in changes.items() if not only_adds(self._ledger, self._key, at, rows)
        ]

    def _recent(self, denial: Denial, time: int) -> list[AccessLoss]:
        """The newest losses in the window that may explain the denial."""
        start = time - self.window if self._scanned_to is None else self._scanned_to + 1
        for at in self.loss_times(max(start, time - self.window), time) if start <= time else ():
            # What a member loses through a group is judged on the group.
            losses = self._finder.losses_at(at)
            self._losses += [e for e in losses if not (e.via and e.kind is GrantKind.MEMBERSHIP)]
        self._scanned_to = time
        checked, fitting = self._fitting.get(denial, (0, []))
        fitting += [each for each in self._losses[checked:] if _may_explain(each, denial)]
        self._fitting[denial] = len(self._losses), fitting
        return [each for each in fitting[-_MOST_BLAMED:] if time - each.time <= self.window]

    def _counts(self, rule: RemovalRule, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        denial, time = denied.denial, denied.event.time
        left = self._finder.remaining(loss, time, rule)
        is_lost = _matches(left, denial) or (left.unknown and denial.blames_boundary)
        if is_lost:
            is_due = denial.by_person == (rule.evidence == "suspected")
            is_due &= age <= (rule.person_within if denial.by_person else rule.within)
        else:
            is_due = left.unknown and rule.evidence == "suspected" and age <= rule.unknown_within
        if not is_due or self._is_allowed(denied.key, denial, time):
            return False
        return not self._is_usual(denied, loss, if_allowed=is_lost and not left.unknown)

    def _is_allowed(self, key: SubjectKey, denial: Denial, time: int) -> bool:
        """Whether a known grant allows it, on any resource if the denial names none."""
        request, holdings = denial.request, holdings_at(self._ledger, key, time)
        has = holdings.permissions(admitting=denial.principal is not None)
        if denial.blames_boundary and BOUNDARY in holdings.grants:
            denies = (each for each in has.boundary or () if not each.allows)
            if has.boundary is None or any(applies(e, request) is not False for e in denies):
                return False
        groups = [has.statements] if has.boundary is None else [has.statements, has.boundary]
        return all(any(_allows(each, request) for each in group) for group in groups)

    def _is_usual(self, denied: DeniedCall, loss: AccessLoss, *, if_allowed: bool) -> bool:
        """Whether the caller was getting this denial before the loss, with the access in place."""
        key, denial = denied.key, denied.denial
        identity = (key, denial, loss.time, loss.name)
        if identity not in self._usual:
            earlier = self._ledger.denials(key, loss.time - _USUAL_WITHIN, loss.time - 1)
            times = [each.event.time for each in earlier if _is_same(each.denial, denial)]
            # If it lacked the access at the last of them, it was given it since. Nor does
            # one count that came before IAM had applied the grant.
            self._usual[identity] = bool(times) and (
                not if_allowed
                or all(self._had(key, loss, denial, times[-1] - ago) for ago in (0, _PROPAGATION))
            )
        return self._usual[identity]

    def _had(self, key: SubjectKey, loss: AccessLoss, denial: Denial, time: int) -> bool:
        has = holdings_at(self._ledger, key, time).permissions(admitting=loss.admitting)
        return not _matches(replace(loss, statements=lacking(has, loss.statements)), denial)


def denial_window(rules: Iterable[Rule]) -> int:
    """For how long after a loss a denial can be a sign under these rules."""
    windows = [0]
    for rule in rules:
        if isinstance(rule, RemovalRule) and rule.grants and rule.evidence == "denied":
            windows.append(rule.within)
        elif isinstance(rule, RemovalRule) and rule.evidence == "suspected":
            windows += [rule.person_within, rule.unknown_within]
    return max(windows)


def _allows(statement: Statement, request: Request) -> bool:
    """Whether the statement may allow the request, with every condition known to hold."""
    tests = (holds(each, request.context, variables=True) for each in statement.conditions)
    return statement.allows and all(tests) and applies(statement, request) is not False


def _may_explain(loss: AccessLoss, denial: Denial) -> bool:
    if loss.admitting != (denial.principal is not None):
        return False
    if loss.kind is GrantKind.BOUNDARY:
        return _matches(loss, denial) or (loss.unknown and denial.blames_boundary)
    return not (denial.blames_guardrail or loss.added) and (loss.unknown or _matches(loss, denial))


def _matches(loss: AccessLoss, denial: Denial) -> bool:
    request, statements = denial.request, loss.statements
    if (denial.principal or "").isdigit():  # The owner's copy of a record names only the account.
        anyone = Patterns((principal_pattern(denial.principal or ""),))
        of_account = (each for each in statements if each.principals.overlaps(anyone))
        statements = tuple(replace(each, principals=Patterns()) for each in of_account)
    return any(applies(each, request) is not False for each in statements)


def _is_same(one: Denial, other: Denial) -> bool:
    same_resource = one.resource == other.resource or None in (one.resource, other.resource)
    principals = {principal_pattern(each.principal or "") for each in (one, other)}
    # One provider stands for many web identities. A claim that only one record has tells nothing.
    claims = dict(one.claims)
    same_identity = all(claims.get(key, value) == value for key, value in other.claims)
    return one.action == other.action and len(principals) == 1 and same_resource and same_identity
