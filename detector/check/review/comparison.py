"""Compares manifests and templates with what was there: in `--base`, or in the ledger.

A plan has both sides of its change. These files have only the second.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from detector.access.grants import GrantKind
from detector.check.inputs.intrinsics import CHOSEN
from detector.check.inputs.report import Report
from detector.check.inputs.unknowns import evaluable
from detector.check.review.declared import Declaration, Surroundings
from detector.check.review.deployed import as_deployed, with_stack_values
from detector.check.review.generated import Search, StackNames
from detector.check.review.model import (
    Action,
    Dependents,
    Held,
    Lookup,
    PlannedGrant,
    PlannedResource,
    account_id,
    by_place,
    principal_in,
    unknown_document,
)
from detector.cloudtrail.subjects import PRINCIPAL_KINDS
from detector.policy.documents import document_digest
from detector.policy.statements import statements_of
from detector.util.grouping import grouped

_NOT_COMPARED = (
    "what it takes away, as it does not say what is in place; "
    "give --from, --config or --url, or a --base that has it"
)

_Pair = tuple[Declaration | None, Declaration | None]
"""A resource before and after the change."""


def read_declared(
    reports: dict[str, Report], lookup: Lookup | None, search: Search | None
) -> tuple[list[PlannedResource], list[PlannedResource]]:
    """What the files do to grants, and what those declare that have nothing to be compared with.

    Adds to each report what of it cannot be compared.
    """
    compared, uncompared, unchanged = [], [], []
    for old, new in _groups(reports, search):
        if lookup or old:
            comparison, notes, changes = _Comparison(old, lookup), [], []
            for before, after in _paired(old, new):
                changes.append(change := comparison.change(before, after))
                if change.action is not Action.KEEP:
                    notes += [(change.file, n) for n in comparison.notes(change, before, after)]
                elif after:
                    unchanged.append(after.planned)
            if any(declared.around.stack for declared in new):
                _follow_renamed_roles(changes)
            compared += changes
        else:
            uncompared += [declared.planned for declared in new]
            notes = [
                (declared.planned.file, _NOT_COMPARED)
                for declared in new
                if declared.planned.after or declared.notes
            ]
        for file, note in dict.fromkeys(notes):
            reports[file].skipped.append(note)
    _add_dependents(compared, unchanged)
    return compared, uncompared


def _groups(
    reports: dict[str, Report], search: Search | None
) -> Iterator[tuple[list[Declaration], list[Declaration]]]:
    """Each template, before and after; and then all manifests, which refer to one another."""
    manifests = {file: report for file, report in reports.items() if not report.stack}
    templates = ({file: report} for file, report in reports.items() if report.stack)
    for group in (*templates, manifests):
        old = [(file, resource) for file, report in group.items() for resource in report.base]
        new = [(file, resource) for file, report in group.items() for resource in report.declared]
        names = next((_settled(file, r, search) for file, r in group.items() if r.stack), None)
        sides = []
        for side in (old, new):
            around = Surroundings([resource for _, resource in side], names, has_base=bool(old))
            sides.append([Declaration(file, resource, around) for file, resource in side])
        yield sides[0], sides[1]


def _settled(file: str, template: Report, search: Search | None) -> StackNames:
    """Names a template's resources, and gives them what only its stack and its base can tell."""
    assert template.stack
    names = StackNames(file, template.stack, template.base + template.declared, search)
    earlier = {resource.address: resource for resource in template.base}
    for resource in template.base + template.declared:
        resource.scope = template.stack.account
    for new in (resource for resource in template.declared if resource.address in earlier):
        old = earlier[new.address]
        if old.condition == new.condition:  # It holds, or fails, on both sides.
            old.condition = new.condition = ""
        is_moved = (old.get("path") or "/") != (new.get("path") or "/")
        if new.type == "iamrole" and is_moved:  # CloudFormation replaces it, under a new name.
            new.name = new.name or names.pattern(new)
    return names


def _add_dependents(changes: list[PlannedResource], unchanged: list[PlannedResource]) -> None:
    """Tells each role which unchanged policies name it in so many words. A Ref would follow it."""
    naming = grouped(
        (principal.lower().partition("/")[2], (principal[:12], resource.address))
        for resource in unchanged
        for grant in resource.after.values()
        for statement in statements_of(grant.document or "") or ()
        for principal in statement.principals.values
    )
    for change in changes:
        if role := principal_in(change.removals):
            named, own = naming[role.holder.subject], account_id(role.account)
            addresses = (address for account, address in named if own in (None, account))
            change.dependents = Dependents(stale=list(dict.fromkeys(addresses)))


def _paired(old: list[Declaration], new: list[Declaration]) -> Iterator[_Pair]:
    """Each resource, before and after. A manifest may change its file; its own is tried first."""
    left = grouped((_identity(declared), declared) for declared in old)
    moved = []
    for declared in new:
        same = left[_identity(declared)]
        in_file = (other for other in same if other.planned.file == declared.planned.file)
        if earlier := next(in_file, None):
            same.remove(earlier)
            yield earlier, declared
        else:
            moved.append(declared)
    for declared in moved:
        same = left[_identity(declared)]
        yield same.pop() if same else None, declared
    yield from ((declared, None) for same in left.values() for declared in same)


def _identity(declared: Declaration) -> tuple[str, str, str]:
    return declared.resource.type, declared.resource.address, declared.resource.scope


def _follow_renamed_roles(changes: list[PlannedResource]) -> None:
    """Counts a role that goes and one that comes as one, if they alone have that trust policy.

    CDK gives a role a new logical id, and so a new name, whenever its construct moves.
    """
    by_trust = grouped(
        (document_digest(grant.document or ""), change)
        for change in changes
        if change.action is Action.DELETE or not change.before
        for grant in (change.before or change.after).values()
        if grant.kind is GrantKind.TRUST
    )
    for same in by_trust.values():
        if [change.action for change in same] == [Action.UPDATE, Action.DELETE]:
            same[1].address, same[1].line = same[0].address, same[0].line


class _Comparison:
    def __init__(self, base: list[Declaration], lookup: Lookup | None) -> None:
        self._lookup = lookup
        self._base = {place: grant for old in base for place, grant in old.planned.after.items()}
        self._base_holders = {place.holder for place in self._base}

    def change(self, old: Declaration | None, new: Declaration | None) -> PlannedResource:
        declared = new or old
        assert declared
        had, has = (side.planned.after if side else {} for side in (old, new))
        change = replace(declared.planned, before={}, after={})
        if old and new and had == has and old.resource.values == new.resource.values:
            change.action, change.unplaced = Action.KEEP, None
        elif not new:
            change.action, change.unplaced, change.exclusive = Action.DELETE, None, []

        for place, grant in had.items():
            earlier = self._earlier(grant, old or declared, is_kept=has.get(place) == grant)
            stays = place not in has and _leaves_in_place(declared, grant, is_deleted=not new)
            (change.observed if stays else change.before)[place] = earlier
        for place, grant in has.items():
            if had.get(place) == grant:
                change.after[place] = change.before[place]
            else:
                change.after[place] = self._filled(grant, declared, declared.resource.address)
        return change

    def notes(
        self, change: PlannedResource, old: Declaration | None, new: Declaration | None
    ) -> list[str]:
        """What the comparison of a resource that changes could not see."""
        notes = [note for side in (old, new) if side for note in side.notes]
        for grant in change.after.values() if self._lookup else ():
            if grant.holder in self._base_holders:
                continue
            if (held := self._held(grant)) is None:
                notes.append(f"{grant.subject}: not in the ledger, so it counts as new")
            elif grant.subject.startswith(PRINCIPAL_KINDS) and not held.is_complete:
                notes.append(f"{grant.subject}: the ledger may not know all that it has")
        return notes

    def _earlier(self, grant: PlannedGrant, old: Declaration, *, is_kept: bool) -> PlannedGrant:
        """A grant of the base. The ledger's copy is better: it has no unknown values.

        But it does not show which statements an Fn::If chose, so those would all seem to change.
        """
        needs_ledger = not is_kept or "${?" in f"{grant.name}{grant.document}"
        deployed = self._deployed(grant) if needs_ledger else None
        if deployed and deployed.link == grant.link and CHOSEN not in (grant.document or ""):
            return deployed
        return self._filled(grant, old, f"the base of {old.resource.address}", asks=needs_ledger)

    def _filled(
        self, grant: PlannedGrant, declared: Declaration, label: str, *, asks: bool = True
    ) -> PlannedGrant:
        """The grant, with the values that the ledger has for its unknown ones."""
        deployed, text = self._deployed(grant) if asks else None, grant.document
        if text is None:
            return deployed if deployed and deployed.link == grant.link else grant
        if "${?" in text and (sources := self._sources(grant, declared)):
            base = self._base.get(grant.place)
            text = as_deployed(text, base and base.document, deployed and deployed.document)
            every = " ".join(document for held in sources for document in self._documents(held))
            owns = partial(_owns, declared.around)
            text = with_stack_values(text, every, sources[0].account, owns)
        return grant._replace(document=evaluable(text) or unknown_document(label))

    def _sources(self, grant: PlannedGrant, declared: Declaration) -> list[Held]:
        """Whose policies may show the grant's values: its holder's, or if that is new, others'."""
        if held := self._held(grant):
            return [held]
        others = (
            {other.holder: other for other in self._base.values()} if declared.around.stack else {}
        )
        return list(filter(None, map(self._held, others.values())))

    def _documents(self, held: Held) -> Iterator[str]:
        """The documents of the holder's grants, and of the managed policies that it has."""
        for grant in held.grants:
            yield grant.document or ""
            if (link := grant.change.link) and (linked := self._held(grant._replace(subject=link))):
                yield from (passed_on.document or "" for passed_on in linked.grants)

    def _deployed(self, grant: PlannedGrant) -> PlannedGrant | None:
        """What the ledger has in the grant's place, unless it never saw that one's document."""
        held = self._held(grant)
        found = by_place(*held.grants).get(grant.place) if held else None
        return found if found and (found.document or grant.document is None) else None

    def _held(self, grant: PlannedGrant) -> Held | None:
        return self._lookup(grant.account, grant.subject, grant.region) if self._lookup else None


def _leaves_in_place(declared: Declaration, grant: PlannedGrant, *, is_deleted: bool) -> bool:
    """Whether a grant stays in AWS when the resource no longer declares it."""
    resource = declared.resource
    if is_deleted or resource.is_read_only:
        return resource.is_retained or resource.is_read_only
    # Crossplane stops managing a field that is left out.
    is_crossplane = resource.may_be_templated and not resource.is_whole_spec
    is_left_out = all(place.kind is not grant.kind for place in declared.planned.after)
    # So too if it has only become unknown whom the resource concerns.
    return is_left_out and (is_crossplane or bool(declared.planned.unplaced))


def _owns(around: Surroundings, logical_id: str, service: str, name: str) -> bool:
    of_service = (named for kind, named in around.resources.items() if kind.startswith(service))
    resource = next((named[logical_id] for named in of_service if logical_id in named), None)
    return bool(resource and around.stack and around.stack.may_be_named(resource, name))
