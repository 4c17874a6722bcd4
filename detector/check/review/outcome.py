"""What every holder has before and after a change, as two states of the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from detector.access.grants import BOOKKEEPING, GrantKind
from detector.access.holdings import Holdings, holdings_at
from detector.access.names import are_similar
from detector.check.review.aws_policies import AWS_POLICIES
from detector.check.review.model import (
    Action,
    Grants,
    Held,
    Lookup,
    Place,
    PlannedGrant,
    PlannedResource,
    account_id,
    by_place,
    links_of,
    unknown_grant,
)
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import CALLER_KINDS, PRINCIPAL_KINDS, SubjectKey
from detector.correlation.timelines import Timelines
from detector.policy.documents import same_document
from detector.policy.evaluation import NamedPolicy
from detector.rules.entry import Entry
from detector.util.grouping import grouped

_K = GrantKind
# Names are compared in pairs, and among more new ones than this a likeness says little.
_MOST_COMPARED = 500


@dataclass(frozen=True)
class HolderChange:
    """A holder whose grants change, or those of its policies or groups."""

    key: SubjectKey
    subject: str
    account: str | None
    before: Holdings
    after: Holdings
    at_best: Holdings | None
    """`after`, with the grants that may or may not be removed. None if there are none."""
    resource: PlannedResource
    """The resource that most directly changes it."""
    successor: str | None
    """The new name of a principal that is renamed. `after` is what that one has."""
    is_new: bool
    is_deleted: bool
    is_sensitive: bool
    """Whether one of its documents must not be quoted."""


class Outcome:
    """The grants in place before and after one change."""

    def __init__(self, resources: list[PlannedResource], lookup: Lookup | None) -> None:
        self.resources, self._lookup = resources, lookup
        self.puts = [(place, resource) for resource in resources for place in resource.puts]
        """Each grant that is written, with what writes it."""
        self.changing: set[SubjectKey] = set()
        """The holders that the resources touch, and whoever has those among their grants."""
        self.held: dict[SubjectKey, Held] = {}
        """What the ledger has said of each holder that it knows."""
        self.before = self._current(lookup)
        self.places = grouped((place.holder, place) for place in self.before)
        """By holder, the places that it fills before the change."""
        self.removed: dict[Place, PlannedResource] = {}
        """Each grant that is removed, even if only for a moment, with what removes it."""
        self.after = self._applied()

    def holders(self) -> Iterator[HolderChange]:
        causes, successors = self._causes(), self.successors
        before, after = _by_holder(self.before), self._after_by_holder
        unsure = self._unsure()
        at_best = _by_holder(unsure | self.after) if unsure else None
        # The change spells a name as its author does, and the ledger in lower case.
        spelt = (
            grant
            for planned in self.resources
            for grant in (planned.after | planned.before).values()
        )
        names = {grant.holder: grant.subject for grant in (*self.before.values(), *spelt)}
        sensitive = {document for resource in self.resources for document in resource.sensitive}
        remaining = {place.holder for place in self.after}
        for key in sorted(causes.keys() - set(successors.values()), key=str):
            had, has = _holdings(before, key), _holdings(after, successors.get(key, key))
            best = _holdings(at_best, successors.get(key, key)) if at_best else None
            is_gone = key not in remaining and Place(key, _K.EXISTENCE) in self.removed
            yield HolderChange(
                key,
                names.get(key, key.subject),
                account_id(key.account) or (self.held[key].account if key in self.held else None),
                had,
                has,
                best if best and best != has else None,
                causes[key],
                names[successors[key]] if key in successors else None,
                is_new=Place(key, _K.EXISTENCE) in self.after and not self.places[key],
                is_deleted=is_gone and key not in successors,
                is_sensitive=any(
                    p.document in sensitive for p in policies_of(had) | policies_of(has)
                ),
            )

    def caller_after(self, key: SubjectKey, account: str | None) -> Holdings:
        """What a role or user has after the change, whether or not the change touches it.

        `account` is the id for which the key may have only a label.
        """
        grants: Grants = {}
        pending, is_complete = [key], Place(key, _K.SNAPSHOT) in self.before
        while pending:
            holder = pending.pop()
            held = self._lookup(account, holder.subject, None) if self._lookup else None
            is_complete |= holder == key and bool(held and held.is_complete)
            known = (grant._replace(account=key.account) for grant in (held.grants if held else ()))
            own = by_place(*(grant for grant in known if grant.place not in self.removed))
            grants |= (own := own | by_place(*self._after_by_holder.get(holder, ())))
            pending += links_of(own.values())
        return Holdings(holdings_of(key, grants).grants, is_complete)

    @cached_property
    def _after_by_holder(self) -> dict[SubjectKey, list[PlannedGrant]]:
        return _by_holder(self.after)

    def _current(self, lookup: Lookup | None) -> Grants:
        """What a resource manages outranks what one observed, and that outranks the ledger."""
        planned: Grants = {}
        for resource in self.resources:
            planned |= _better(resource.observed, than=planned)
        for resource in self.resources:
            planned |= resource.before
        known = self._looked_up(planned, lookup) if lookup else {}
        is_whole = {place.holder for place in planned if place.kind is _K.SNAPSHOT}
        known = {place: grant for place, grant in known.items() if place.holder not in is_whole}
        return known | _better(planned, than=known)

    def _looked_up(self, planned: Grants, lookup: Lookup) -> Grants:
        """What the ledger has of the holders that change, and of their policies and groups."""
        declared = (grant for resource in self.resources for grant in resource.after.values())
        pairs = {(g.holder, link) for g in (*planned.values(), *declared) if (link := g.link)}
        links, members = grouped(pairs), grouped((link, holder) for holder, link in pairs)
        touched = {key for resource in self.resources for key in _touched(resource)}
        # Roles and users are taken first: their names are the likeliest to tell the account.
        in_order = sorted(touched, key=lambda k: (k.subject.startswith(CALLER_KINDS), k.subject))
        pending, asked = [(key, True) for key in in_order], set()
        known: Grants = {}
        while pending:
            if (item := pending.pop()) in asked:
                continue
            asked.add(item)
            key, changes = item
            linked, holders = set(links[key]), set(members[key])
            if held := lookup(*key):
                self.held[key] = held
                known |= by_place(*held.grants)
                linked.update(links_of(held.grants))
                holders.update(SubjectKey.of(key.account, name) for name in held.holders)
            pending += [(other, False) for other in linked]
            if changes:  # Then so does the access of whoever has it.
                self.changing.add(key)
                pending += [(other, True) for other in holders]
        return known

    def _applied(self) -> Grants:
        """The grants after the change. Removals come before puts, but for create_before_destroy."""
        for resource in self.resources:
            self.removed |= dict.fromkeys(self._stripped(resource), resource)
        for resource in self.resources:
            self.removed |= dict.fromkeys(resource.removals, resource)
        for place, resource in list(self.removed.items()):
            for held in self.places[place.holder] if place.kind is _K.EXISTENCE else ():
                self.removed.setdefault(held, resource)
        grants = {place: old for place, old in self.before.items() if place not in self.removed}
        for resource in self.resources:
            grants |= resource.puts
        for resource in self.resources:
            for place in undone_by_destroy(resource):
                grants.pop(place, None)
        return grants | by_place(*self._unplaced())

    def _stripped(self, resource: PlannedResource, *, unsure: bool = False) -> Iterator[Place]:
        """What its exclusive lists omit; with `unsure`, only those that are not certain."""
        for owned in resource.exclusive if resource.action is not Action.KEEP else ():
            for place in () if unsure and owned.is_certain else self.places[owned.subject]:
                if place.kind is owned.kind and place not in owned.keeps:
                    yield place

    def _unsure(self) -> Grants:
        """The grants that count as removed, though they may stay."""
        return {
            place: self.before[place]
            for resource in self.resources
            for place in self._stripped(resource, unsure=True)
            if place not in self.after and self.removed[place] is resource
        }

    def _unplaced(self) -> Iterator[PlannedGrant]:
        """An unknown grant for each principal that a grant with no known holder may go to.

        That is its former holder, or one that is being created, as only its name can be unknown.
        """
        unplaced = [resource for resource in self.resources if resource.unplaced]
        for resource in unplaced:
            yield from (unknown_grant(place.holder, resource.address) for place in resource.before)
        by_type = {resource.unplaced: resource.address for resource in unplaced}
        for holder in (place.holder for place, _ in self.puts if _is_principal(place)):
            if address := by_type.get(holder.subject.partition("/")[0]):
                yield unknown_grant(holder, address)

    def _causes(self) -> dict[SubjectKey, PlannedResource]:
        """Each holder that changes, directly or through a link, and a resource that does it."""
        putters = dict(self.puts)
        causes: dict[SubjectKey, PlannedResource] = {}
        changed = [
            place
            for place in self.before | self.after
            if not _is_same(self.before.get(place), self.after.get(place))
        ]
        # Later ones win: what loses something is a likelier cause than what only adds.
        changed.sort(key=lambda place: (place in self.before, place not in self.after))
        for place in changed:
            if cause := (putters if place in self.after else self.removed).get(place):
                causes[place.holder] = cause
        for kinds in ((_K.ATTACHMENT, _K.BOUNDARY), (_K.MEMBERSHIP,)):
            for grant in (*self.before.values(), *self.after.values()):
                if grant.kind in kinds and (link := grant.link) and link in causes:
                    causes.setdefault(grant.holder, causes[link])
        return causes

    @cached_property
    def successors(self) -> dict[SubjectKey, SubjectKey]:
        """For a principal that is deleted, the new one at its address or with a similar name."""
        new = [
            (resource, place.holder)
            for place, resource in self.puts
            if _is_principal(place) and place not in self.before
        ]
        by_address = {(resource.file, resource.address): key for resource, key in new}
        fresh = [key for resource, key in new if resource.action is Action.CREATE]
        fresh = fresh if len(fresh) <= _MOST_COMPARED else []
        found = {}
        for place, resource in self.removed.items():
            if _is_principal(place) and place not in self.after:
                similar = [key for key in fresh if _may_succeed(place.holder, key)]
                own = by_address.get((resource.file, resource.address))
                if successor := own or (similar[0] if len(similar) == 1 else None):
                    found[place.holder] = successor
        return found


def policies_of(holdings: Holdings) -> set[NamedPolicy]:
    return {policy for grant in holdings.grants.values() for policy in grant.policies}


def holdings_of(key: SubjectKey, grants: Grants) -> Holdings:
    return holdings_at(_ledger(grants), key, 0)


def undone_by_destroy(resource: PlannedResource) -> list[Place]:
    """The grants that create_before_destroy writes again, and then removes with the old object."""
    if resource.action is not Action.CREATE_BEFORE_DESTROY:
        return []
    same = [place for place in resource.after if place in resource.before]
    # These cannot be created twice, so that apply stops with nothing lost.
    return [] if any(p.kind in (_K.EXISTENCE, _K.FUNCTION_PERMISSION) for p in same) else same


def _better(grants: Grants, *, than: Grants) -> Grants:
    """The grants, less those that have no document and would hide one that may."""
    return {place: grant for place, grant in grants.items() if grant.document or place not in than}


def _by_holder(grants: Grants) -> dict[SubjectKey, list[PlannedGrant]]:
    return grouped((place.holder, grant) for place, grant in grants.items())


def _holdings(grants: dict[SubjectKey, list[PlannedGrant]], key: SubjectKey) -> Holdings:
    """What one holder has. It gets a ledger of its own, as one for a large plan takes gigabytes."""
    own = list(grants.get(key, ()))
    for _ in ("its groups and policies", "their policies"):
        own += [grant for link in links_of(own) for grant in grants.get(link, ())]
    return holdings_of(key, by_place(*own))


def _ledger(grants: Grants) -> Timelines:
    """A ledger that holds these grants from time 0."""
    known = [
        PlannedGrant(key.account, key.subject, _K.POLICY, document=AWS_POLICIES[key.subject])
        for key in links_of(grants.values())
        if key.subject in AWS_POLICIES
    ]
    seen = (grant for grant in grants.values() if grant.document or grant.kind != _K.POLICY)
    ledger = Timelines()
    for key, held in _by_holder(by_place(*known, *seen)).items():
        own = [grant for grant in held if grant.kind not in BOOKKEEPING]
        # What is managed elsewhere is outside the answer, so each holder counts as fully known.
        own.append(PlannedGrant(key.account, key.subject, _K.SNAPSHOT))
        entry = Entry(own[0].subject, Event("", 0, ""), grants=tuple(grant.change for grant in own))
        ledger.add([(key, entry)])
    return ledger


def _touched(resource: PlannedResource) -> set[SubjectKey]:
    lists = resource.exclusive if resource.action is not Action.KEEP else []
    places = (*resource.puts, *resource.removals)
    return {place.holder for place in places} | {owned.subject for owned in lists}


def _is_same(old: PlannedGrant | None, new: PlannedGrant | None) -> bool:
    if old is None or new is None:
        return False
    return old.link == new.link and same_document(old.document, new.document)


def _is_principal(place: Place) -> bool:
    return place.kind is _K.EXISTENCE and place.holder.subject.startswith(PRINCIPAL_KINDS)


def _may_succeed(old: SubjectKey, new: SubjectKey) -> bool:
    is_same_type = old.subject.partition("/")[0] == new.subject.partition("/")[0]
    return old.account == new.account and is_same_type and are_similar(old.subject, new.subject)
