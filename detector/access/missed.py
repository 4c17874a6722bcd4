"""Whether a denial misses what a loss took, and whether it was a usual one before the loss."""

from collections import defaultdict

from msgspec.structs import replace

from detector.access.denials import Denial, DeniedCall
from detector.access.grants import GrantKind
from detector.access.holdings import BOUNDARY, holdings_at
from detector.access.ledger import Ledger
from detector.access.losses import AccessLoss
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.evaluation import Request, applies
from detector.policy.operators import holds
from detector.policy.patterns import Patterns
from detector.policy.permissions import lacking
from detector.policy.statements import Statement, principal_pattern
from detector.util.durations import DAY, MINUTE

USUAL_WITHIN = DAY
_PROPAGATION = MINUTE
# An action that was denied on more resources than this was denied on any.
_MOST_RESOURCES = 100

EarlierDenials = dict[str, list[tuple[int, Denial]]]
"""By action, each distinct denial of the day before a loss, with the last time that it came."""


def may_explain(loss: AccessLoss, denial: Denial) -> bool:
    if loss.admitting != (denial.principal is not None) or loss.kind is GrantKind.NAMED_BY:
        return False
    if loss.kind is GrantKind.BOUNDARY:
        return is_lost(loss, denial)
    return not (denial.blames_guardrail or loss.added) and (loss.unknown or _matches(loss, denial))


def is_lost(loss: AccessLoss, denial: Denial) -> bool:
    """Whether the loss is known to include the denied call."""
    return _matches(loss, denial) or (loss.unknown and denial.blames_boundary)


def is_allowed(ledger: Ledger, denied: DeniedCall, time: int) -> bool:
    """Whether a known grant allows the denied call, on any resource if the denial names none."""
    denial = denied.denial
    request, holdings = denial.request, holdings_at(ledger, denied.key, time)
    has = holdings.permissions(admitting=denial.principal is not None)
    if denial.blames_boundary and BOUNDARY in holdings.grants:
        denies = (statement for statement in has.boundary or () if not statement.allows)
        if has.boundary is None or any(applies(deny, request) is not False for deny in denies):
            return False
    groups = [has.statements] if has.boundary is None else [has.statements, has.boundary]
    return all(any(_allows(statement, request) for statement in group) for group in groups)


def may_apply(statement: Statement, denial: Denial) -> bool:
    """Whether the statement may apply to a call of which little may be known.

    Its resource may be a pattern, such as `bucket/*`, and its principal only an account.
    """
    if applies(statement, denial.request) is not False:
        return True
    anywhere = replace(denial, resource=None, principal=None).request
    principal = principal_pattern(denial.principal) if denial.principal else "*"
    return (
        applies(statement, anywhere) is not False
        and statement.resources.overlaps(Patterns((denial.resource or "*",)))
        and statement.principals.overlaps(Patterns((principal,)))
    )


def denials_before(ledger: Ledger, key: SubjectKey, loss: AccessLoss) -> EarlierDenials:
    """The subject's denials in the day before the loss that the loss would have explained."""
    earlier = ledger.denials(key, loss.time - USUAL_WITHIN, loss.time - 1)
    last_at = {denied.denial: denied.event.time for denied in earlier}
    by_action = defaultdict(list)
    for denial, time in last_at.items():
        if may_explain(loss, replace(denial, blames_guardrail=False)):
            by_action[denial.action].append((time, denial))
    for action, found in by_action.items():
        if len(found) > _MOST_RESOURCES:
            in_order = sorted(found, key=lambda pair: pair[0])
            cut = {replace(denial, resource=None): time for time, denial in in_order}
            by_action[action] = [(time, denial) for denial, time in cut.items()]
    return dict(by_action)


def last_denied_at(earlier: EarlierDenials, denial: Denial) -> int | None:
    found = earlier.get(denial.action, ())
    return max((time for time, other in found if _is_same(other, denial)), default=None)


def had_access(ledger: Ledger, denied: DeniedCall, loss: AccessLoss, time: int) -> bool:
    """Whether the lost access to the denied call was in place at `time`, and IAM had applied it."""
    for moment in (time, time - _PROPAGATION):
        has = holdings_at(ledger, denied.key, moment).permissions(admitting=loss.admitting)
        if _matches(replace(loss, statements=lacking(has, loss.statements)), denied.denial):
            return False
    return True


def _allows(statement: Statement, request: Request) -> bool:
    """Whether the statement may allow the request, with every condition known to hold."""
    tests = (holds(test, request.context) for test in statement.conditions)
    return statement.allows and all(tests) and applies(statement, request) is not False


def _matches(loss: AccessLoss, denial: Denial) -> bool:
    request, statements = denial.request, loss.statements
    if (denial.principal or "").isdigit():  # The owner's copy of a record names only the account.
        anyone = Patterns((principal_pattern(denial.principal or ""),))
        of_account = (lost for lost in statements if lost.principals.overlaps(anyone))
        statements = tuple(replace(statement, principals=Patterns()) for statement in of_account)
    return any(applies(statement, request) is not False for statement in statements)


def _is_same(one: Denial, other: Denial) -> bool:
    if one.resource != other.resource and None not in (one.resource, other.resource):
        return False
    principals = {principal_pattern(denial.principal or "") for denial in (one, other)}
    # One provider stands for many web identities. A claim that only one record has tells nothing.
    claims = dict(one.claims)
    same_identity = all(claims.get(key, value) == value for key, value in other.claims)
    return len(principals) == 1 and same_identity
