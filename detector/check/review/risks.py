"""Changes that lose access though AWS accepts every call in them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from detector.access.grants import ADMITTING, ALWAYS_IN_PLACE, BOOKKEEPING, GrantKind
from detector.check.review.model import (
    Action,
    Grants,
    Place,
    PlannedGrant,
    PlannedResource,
    principal_in,
    stand_in,
)
from detector.check.review.outcome import Outcome, undone_by_destroy
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.documents import same_document
from detector.policy.finding import Cause, Diagnosis
from detector.policy.permissions import Permissions, Statements, lacking, overlap
from detector.policy.statements import Statement, statements_of
from detector.util.grouping import grouped
from detector.util.text import listed

# The default quota of attachments, and the highest that it can be raised to.
_ATTACHMENT_QUOTAS = {"role": (20, 25), "user": (10, 20), "group": (10,)}
# A second role or permission of one name is refused.
_NOT_OVERWRITTEN = (GrantKind.TRUST, GrantKind.FUNCTION_PERMISSION)

_Owners = dict[Place, list[PlannedResource]]


class Risk(NamedTuple):
    """A warning about one resource of a change."""

    resource: PlannedResource
    subject: str
    cause: Cause
    detail: str
    fix: str
    snippet: str | None = None


def find_risks(outcome: Outcome) -> Iterator[Risk]:
    declared = grouped(
        (place, resource) for resource in outcome.resources for place in resource.after
    )
    for resource in outcome.resources:
        yield from _removed_under_another(resource, declared, outcome)
        yield from _same_name(resource)
        yield from _replaced_bare(resource, declared, outcome)
        yield from _gap(resource, outcome)
    yield from _overwritten(declared)
    yield from _stripped(outcome, declared)
    yield from _still_named(outcome, declared)
    yield from _past_quota(outcome)


def _removed_under_another(
    resource: PlannedResource, declared: _Owners, outcome: Outcome
) -> Iterator[Risk]:
    """One resource removes a grant that another creates, or believes to be in place."""
    reported = set()
    for place, grant in resource.removals.items():
        others = [owner for owner in declared.get(place, ()) if owner is not resource]
        is_list = any(owned.subject == place.holder for owned in resource.exclusive)
        if place.kind in ALWAYS_IN_PLACE or place in resource.after or is_list or not others:
            continue
        if (other := others[0]).address in reported:
            continue
        reported.add(other.address)
        if not resource.type:
            yield from _deleted_under_another(resource, other, grant)
        elif place in other.puts:
            yield _moved(resource, other, place)
        elif place not in outcome.after and place not in resource.drifted:
            detail = (
                f"{resource.address} removes {grant}, which {other.address} declares too. AWS "
                "keeps one such grant, so it will be gone until the next apply."
            )
            snippet = _removed_block(resource) if resource.action is Action.DELETE else None
            fix = "Take this one out of the state without destroying it, or apply twice."
            yield Risk(resource, grant.subject, Cause.DECLARED_TWICE, detail, fix, snippet)


def _deleted_under_another(
    old: PlannedResource, new: PlannedResource, grant: PlannedGrant
) -> Iterator[Risk]:
    """`_removed_under_another` for a manifest or a template, where a rename is a deletion."""
    if old.action is Action.DELETE:
        detail = (
            f"Deleting {old.address} removes {grant}, which {new.address} declares too. If the "
            "deletion lands last, as it does in CloudFormation, the grant is gone."
        )
        fix = "First deploy the old resource with a deletion policy that keeps it in AWS."
        cause = Cause.DECLARED_TWICE if new.action is Action.KEEP else Cause.ADDRESS_CHANGED
        yield Risk(new, grant.subject, cause, detail, fix)


def _overwritten(declared: _Owners) -> Iterator[Risk]:
    """Two resources give one bucket, queue or the like different policies, and it keeps one."""
    for place, owners in declared.items():
        if place.kind not in ADMITTING or place.kind in _NOT_OVERWRITTEN or not owners[0].type:
            continue
        for new, other in permutations(owners, 2):
            grant, rival = new.after[place], other.after[place]
            is_rival = new.type == other.type and not same_document(grant.document, rival.document)
            if is_rival and place in new.puts:
                detail = (
                    f"{new.address} writes {grant}, which {other.address} declares too, with "
                    "another document. AWS keeps only the one that is written last."
                )
                fix = "Put the statements of both into one resource."
                yield Risk(new, grant.subject, Cause.DECLARED_TWICE, detail, fix)
                break


def _moved(old: PlannedResource, new: PlannedResource, place: Place) -> Risk:
    grant = old.before[place]
    what = grant.subject if place.kind is GrantKind.EXISTENCE else str(grant)
    danger = (
        "If the creation comes first it fails, and then the old one is deleted."
        if place.kind is GrantKind.EXISTENCE
        else "If the removal lands last, the grant is gone and the apply still succeeds."
    )
    detail = (
        f"{old.address} removes {what}, and {new.address} creates it. Terraform does not order "
        f"the two. {danger}"
    )
    fix, snippet = "Apply the removal by itself first, or apply twice.", None
    if (old.type, old.action, new.action) == (new.type, Action.DELETE, Action.CREATE):
        fix = "Tell Terraform that only the address changes, with a moved block."
        snippet = f"moved {{\n  from = {old.address}\n  to   = {new.address}\n}}"
    elif old.action is Action.DELETE and place.kind is not GrantKind.EXISTENCE:
        fix = "Take the old resource out of the state without destroying it."
        snippet = _removed_block(old)
    return Risk(new, grant.subject, Cause.ADDRESS_CHANGED, detail, fix, snippet)


def _removed_block(resource: PlannedResource) -> str | None:
    """Terraform's `removed` block, or None for one instance of several, which it cannot name."""
    if "[" in resource.address:
        return None
    return f"removed {{\n  from = {resource.address}\n  lifecycle {{\n    destroy = false\n  }}\n}}"


def _same_name(resource: PlannedResource) -> Iterator[Risk]:
    same = [place for place in resource.after if place in resource.before]
    places = same or _perhaps_same(resource)
    if resource.action is not Action.CREATE_BEFORE_DESTROY or not places:
        return
    grant = resource.before[places[0]]
    if not same:
        detail = (
            f"With create_before_destroy, Terraform attaches a policy whose ARN is not known yet, "
            f"and then destroys {grant}. If the ARN turns out the same, the apply succeeds and "
            "leaves the policy detached."
        )
    elif undone_by_destroy(resource):
        detail = (
            f"With create_before_destroy, Terraform writes {grant} again and then destroys the "
            "old one, which is the same grant. The apply succeeds and leaves it gone."
        )
    else:
        detail = (
            f"With create_before_destroy, Terraform creates {grant.subject} while the old one "
            "still has that name. AWS refuses, and the apply stops part of the way."
        )
    fix = (
        "Give the new one another name, as name_prefix does, or drop create_before_destroy. It "
        "may be inherited from a resource that depends on this one."
    )
    yield Risk(resource, grant.subject, Cause.SAME_NAME, detail, fix)


def _perhaps_same(resource: PlannedResource) -> list[Place]:
    """The attachments that the resource may write again, since its new ARN is unknown."""
    unknown = stand_in(resource.address)
    holders = {grant.holder for grant in resource.after.values() if grant.name == unknown}
    return [p for p in resource.before if p.kind is GrantKind.ATTACHMENT and p.holder in holders]


def _gap(resource: PlannedResource, outcome: Outcome) -> Iterator[Risk]:
    """A replacement takes access away from a holder, and then gives it back."""
    if resource.action is not Action.REPLACE:
        return
    for place, grant in resource.before.items():
        if _leaves_gap(resource, place, outcome):
            is_holder = place.kind is GrantKind.EXISTENCE
            what = f"{grant.subject} with its policies" if is_holder else str(grant)
            gap = access_gap(resource.address, what)
            yield Risk(resource, grant.subject, gap.cause, gap.detail, gap.fix)
            return


def _leaves_gap(resource: PlannedResource, place: Place, outcome: Outcome) -> bool:
    """Whether calls need the grant, both before it is destroyed and after it is made again."""
    places, lasting = outcome.places[place.holder], ALWAYS_IN_PLACE | BOOKKEEPING
    if place.kind is GrantKind.EXISTENCE:
        again = (own for own in places if own.kind not in lasting and own in outcome.after)
        return place in resource.after and any(again)
    if place.kind in lasting or Place(place.holder, GrantKind.EXISTENCE) in outcome.removed:
        return False  # A holder that is replaced speaks for all its grants.
    staying = (outcome.before[own] for own in places if own not in outcome.removed)
    had = _statements([outcome.before[place]], outcome.before)
    missed = lacking(Permissions(_statements(staying, outcome.before)), had)
    new = (made for made in resource.after.values() if made.holder == place.holder)
    is_same = place in resource.after or place in _perhaps_same(resource)
    return overlap(missed, _statements(new, outcome.after)) or (is_same and bool(missed or not had))


def _statements(grants: Iterable[PlannedGrant], state: Grants) -> Statements:
    """The known statements of the grants, and of the policies that they attach."""
    found: list[Statement] = []
    for grant in (grant for grant in grants if grant.kind is not GrantKind.BOUNDARY):
        policy = state.get(Place(link, GrantKind.POLICY), grant) if (link := grant.link) else grant
        found += statements_of(policy.document or "") or ()
    return tuple(found)


def access_gap(address: str, grant: str) -> Diagnosis:
    detail = (
        f"{address} is replaced: Terraform destroys {grant}, and only then creates the new one. "
        "Calls are denied in between, and for longer if the apply stops there."
    )
    fix = (
        "Add the new one under another name first, and remove the old one in a later apply. Or "
        "avoid the replacement."
    )
    return Diagnosis(Cause.ACCESS_GAP, detail, fix, level="warning")


def _still_named(outcome: Outcome, declared: _Owners) -> Iterator[Risk]:
    """A role is replaced, and something in the change or the ledger goes on naming the old one."""
    managed = {p.holder.subject for p in (*declared, *outcome.removed) if p.kind in ADMITTING}
    for resource in outcome.resources:
        if not (role := principal_in(resource.removals, "role/")):
            continue
        successor = outcome.successors.get(role.holder, role.holder)
        makers = declared.get(Place(successor, GrantKind.EXISTENCE))
        own, functions, clusters = resource.dependents
        held = outcome.held.get(role.holder)
        elsewhere = set(held.named_by if held else ()).difference(managed, clusters)
        stale = [*own, *(f"{subject} (managed elsewhere)" for subject in sorted(elsewhere))]
        if not (makers and (stale or functions)):
            continue
        detail = f"{role.subject} is replaced, and to AWS the new role is another principal."
        fix = ""
        if stale:
            detail += f" These may go on naming the old one: {listed(stale, 10)}."
            fix += "Once the new role exists, save each of them again with its ARN. "
        if functions:
            detail += (
                " These functions may be unable to decrypt their environment variables, as their "
                f"KMS grants are for the old role: {listed(list(functions), 10)}."
            )
            fix += "Give each function another role and then this one again, or replace it."
        yield Risk(makers[0], role.subject, Cause.STILL_NAMED, detail, fix.strip())


def _replaced_bare(
    resource: PlannedResource, declared: _Owners, outcome: Outcome
) -> Iterator[Risk]:
    old, new = principal_in(resource.before), principal_in(resource.after)
    is_replaced = resource.action in (Action.REPLACE, Action.CREATE_BEFORE_DESTROY)
    if not (old and new and is_replaced):
        return
    # What only the deletion removes, no other resource meant to.
    left = [
        place
        for place in outcome.places[old.holder]
        if outcome.removed.get(place) is resource
        if place.kind not in BOOKKEEPING and place not in resource.before
        if place._replace(holder=new.holder) not in outcome.after
    ]
    if left:
        detail = (
            f"{resource.address} is replaced, which removes all that {old.subject} has. The plan "
            f"does not put back {_with_owners(left, outcome, declared)}."
        )
        fix = (
            "Have each of these resources replaced with it, or apply twice. Grant again what is "
            "managed elsewhere."
        )
        trigger = f"replace_triggered_by = [{_local(resource.address)}.unique_id]"
        snippet = f"lifecycle {{\n  {trigger}\n}}"
        yield Risk(resource, old.subject, Cause.REPLACED_BARE, detail, fix, snippet)


def _stripped(outcome: Outcome, declared: _Owners) -> Iterator[Risk]:
    """An exclusive list omits a grant that another resource declares, or that someone added."""
    in_list: defaultdict[tuple[GrantKind, SubjectKey], dict[Place, None]] = defaultdict(dict)
    for place in (*outcome.before, *declared):
        in_list[place.kind, place.holder][place] = None
        linked = f"group/{place.name}" if place.kind is GrantKind.MEMBERSHIP else place.name
        in_list[place.kind, SubjectKey(place.holder.account, linked)][place] = None
    for resource in outcome.resources:
        places = [
            place
            for owned in resource.exclusive
            for place in (in_list[owned.kind, owned.subject] if owned.is_certain else ())
            if place not in owned.keeps and _is_anothers(place, resource, declared, outcome)
        ]
        if resource.action is Action.DELETE:
            places = [place for place in resource.before if place in resource.drifted]
        if not places:
            continue
        names = _with_owners(places, outcome, declared)
        if resource.action is Action.DELETE:
            detail = (
                f"Destroying {resource.address} removes its whole list, with what others may have "
                f"put there: {names}."
            )
            fix = "Take it out of the state without destroying it, and remove only your own."
        else:
            is_now = any(outcome.removed.get(place) is resource for place in places)
            detail = (
                f"{resource.address} owns a whole list, and {'this' if is_now else 'the next'} "
                f"apply removes what others have put there: {names}."
            )
            fix = "Add them to its list, or use one resource for each grant instead."
        grant = outcome.before.get(places[0]) or outcome.after[places[0]]
        yield Risk(resource, grant.subject, Cause.STRIPS_GRANTS, detail, fix)


def _is_anothers(
    place: Place, resource: PlannedResource, declared: _Owners, outcome: Outcome
) -> bool:
    if owners := declared.get(place):
        # A manifest at the same address is a variant for another environment, and no rival.
        others = [owner for owner in owners if owner.address != resource.address]
        return any({resource.action, other.action} != {Action.KEEP} for other in others)
    if outcome.removed.get(place, resource) is not resource:
        return False
    is_first_apply = resource.action is Action.CREATE
    return is_first_apply or (resource.action is not Action.KEEP and place in resource.drifted)


def _past_quota(outcome: Outcome) -> Iterator[Risk]:
    added: defaultdict[SubjectKey, dict[Place, PlannedResource]] = defaultdict(dict)
    for place, resource in outcome.puts:
        if place.kind is GrantKind.ATTACHMENT and place not in outcome.before:
            added[place.holder][place] = resource
    for holder, new in added.items():
        old = [place for place in outcome.places[holder] if place.kind is GrantKind.ATTACHMENT]
        quotas = _ATTACHMENT_QUOTAS[holder.subject.partition("/")[0]]
        quota = next((limit for limit in quotas if limit >= len(old)), None)
        kept = [place for place in old if place in outcome.after]
        # Only a replacement is sure to detach before it attaches.
        racing = [
            place
            for place in old
            if place not in outcome.after and outcome.removed[place].action is not Action.REPLACE
        ]
        total = len(kept) + len(new)
        if quota is None or total + len(racing) <= quota:
            continue
        place, resource = list(new.items())[-1]
        subject = resource.after[place].subject
        count = (
            f"{subject} would have {total} managed policies"
            if total > quota
            else f"Until its detachments land, {subject} may have {total + len(racing)} policies"
        )
        which = "the default quota" if quota == quotas[0] else "the highest quota"
        loss = " What the plan detaches may be gone by then." if len(kept) < len(old) else ""
        detail = f"{count}, and {which} is {quota}. AWS refuses the attachments past it.{loss}"
        fix = "Merge policies, or detach in an earlier apply. Service Quotas shows the account's."
        yield Risk(resource, subject, Cause.TOO_MANY_ATTACHED, detail, fix)


def _with_owners(places: list[Place], outcome: Outcome, declared: _Owners) -> str:
    """The grants in words, each with the resource that declares it."""
    names = []
    for place in places:
        grant, owners = outcome.before.get(place) or outcome.after[place], declared.get(place)
        names.append(f"{grant} ({owners[0].address if owners else 'managed elsewhere'})")
    return listed(names, 10)


def _local(address: str) -> str:
    """The address within its module."""
    return address[address.rindex("aws_iam_") :] if "aws_iam_" in address else address
