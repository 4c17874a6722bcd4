"""Which service control policies bind an account anew, once a change is applied.

An organisation is a tree of nodes. A node or a policy is its id where that is known. Else it is
`KIND/NAME`, which the stored organisation may turn into an id, or `new/ADDRESS` if a plan is yet to
create it.
"""

import copy
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import orjson
from msgspec import Struct

from detector.policy.documents import as_list, parse_document
from detector.policy.permissions import covers
from detector.policy.statements import Statement, statements_of

SCP, RCP = "SERVICE_CONTROL_POLICY", "RESOURCE_CONTROL_POLICY"
UNKNOWN_NODE = "?"
_ALLOWS_ALL = '{"Statement": {"Effect": "Allow", "Action": "*", "Resource": "*"}}'
UNDER_TARGET = "whether the account is under the policy's target"
_MAY_MANAGE = "whether this is the management account, which no SCP binds"
_OTHER_ALLOW = "whether another SCP on the same target allows them"


class ControlPolicy(NamedTuple):
    name: str
    content: str | None = None
    type: str = SCP


class Organization(Struct, omit_defaults=True):
    """What is known of an organisation: to a store, or to one resource of a change."""

    policies: dict[str, ControlPolicy] = {}
    attachments: set[tuple[str, str]] = set()
    """Pairs of a policy and its target."""
    parents: dict[str, str] = {}
    ids: dict[str, str] = {}
    """The ids of nodes and policies, by `KIND/NAME`."""
    members: set[str] = set()
    """All the accounts, or none if not all are known."""
    management: str | None = None
    administrators: set[str] = set()
    """The accounts that were seen to change the organisation. One may be `management`."""

    def add(self, other: "Organization", ids: dict[str, str]) -> None:
        """Takes over what the other knows, with ids in place of names."""

        def node(name: str) -> str:
            return ids.get(name, name)

        self.policies |= {node(key): policy for key, policy in other.policies.items()}
        self.attachments |= {(node(policy), node(target)) for policy, target in other.attachments}
        self.parents |= {node(child): node(parent) for child, parent in other.parents.items()}
        self.members = other.members or self.members
        self.management = other.management or self.management
        self.administrators |= other.administrators

    def policy(self, key: str) -> ControlPolicy:
        known = _ALLOWS_ALL if key == "p-FullAWSAccess" else None
        return self.policies.get(key, ControlPolicy(key.partition("/")[2] or key, known))

    def path(self, node: str) -> list[str]:
        """The node and what is known to be above it."""
        path = [node]
        while (parent := self.parents.get(path[-1])) and parent not in path:
            path.append(parent)
        return path

    def is_under(self, account: str, target: str) -> bool | None:
        """Whether the account is at or below the target, or None if that is not known."""
        path = self.path(account)
        if target in path or target.startswith("r-"):
            return True
        is_placed = path[-1].startswith("r-") and target.startswith("ou-")
        return False if is_placed or target.isdigit() or target.startswith("new/") else None


class Origin(NamedTuple):
    """A resource of a change."""

    address: str
    line: int | None = None
    file: str = ""


class Step(NamedTuple):
    """What one resource knows of the organisation before the change, and makes of it."""

    origin: Origin
    before: Organization
    after: Organization


class Binding(NamedTuple):
    """An SCP that allows an account less than before, as two sets of documents to compare."""

    origin: Origin
    name: str
    before: frozenset[str]
    after: frozenset[str]
    doubt: str = ""


class OrganizationChange:
    """An organisation before and after the steps of one change."""

    def __init__(self, steps: list[Step], stored: Organization) -> None:
        ids = stored.ids | {key: id_ for step in steps for key, id_ in step.before.ids.items()}
        self._before = Organization()
        for known in (stored, *(step.before for step in steps)):
            self._before.add(known, ids)
        self._after = copy.deepcopy(self._before)
        self._edited: dict[str, Origin] = {}
        self._moved: dict[str, Origin] = {}
        self._linked: dict[tuple[str, str], Origin] = {}
        """The attachments that are made or removed."""
        for step in steps:
            self._apply(step, ids)
        kept = {pair for step in steps for pair in _resolved(step.after, ids).attachments}
        self._after.attachments |= kept
        # An edit counts even if nothing shows where its policy is attached.
        for policy in self._edited.keys() - {policy for policy, _ in self._before.attachments}:
            if policy in self._before.policies and policy not in (p for p, _ in kept):
                for side in (self._before, self._after):
                    side.attachments.add((policy, UNKNOWN_NODE))
        self.bindings = cache(self._bindings)
        """What binds an account anew."""

    @cached_property
    def accounts(self) -> set[str]:
        """The accounts that the change or the stored organisation names."""
        targets = (target for _, target in self._linked)
        return set(filter(str.isdigit, (*self._after.members, *self._after.parents, *targets)))

    def origins(self, policy_type: str = SCP) -> list[Origin]:
        """The steps that edit, attach or detach a policy of this type, or move a node under one."""
        linked = ((policy, origin) for (policy, _), origin in self._linked.items())
        changed = (*self._edited.items(), *linked)
        origins = [origin for key, origin in changed if self._after.policy(key).type == policy_type]
        return list(
            dict.fromkeys([*origins, *(self._moved.values() if policy_type == SCP else ())])
        )

    def unknowns(self) -> Iterator[tuple[Origin, str]]:
        """Each step whose SCPs are not known, with a sentence that says so."""
        for key, target in sorted(self._after.attachments):
            policy = self._after.policy(key)
            is_new = (key, target) not in self._before.attachments
            origin = self._edited.get(key) or (self._linked.get((key, target)) if is_new else None)
            if origin and policy.type == SCP and _statements(policy) is None:
                yield origin, f"What the policy {policy.name} denies is not known."
        targets = {target for _, target in self._after.attachments}
        for node, origin in self._moved.items():
            entered = set(self._after.path(node)) - set(self._before.path(node))
            is_known = all(parent.startswith(("r-", "new/")) for parent in entered)
            if not (is_known or entered & targets or node == self._after.management):
                parent = self._after.parents[node]
                yield origin, f"{node} moves to {parent}, and no SCP there is known."

    def _apply(self, step: Step, ids: dict[str, str]) -> None:
        before, after = self._before, self._after
        had, has = _resolved(step.before, ids), _resolved(step.after, ids)
        for key, policy in has.policies.items():
            if policy.content != before.policy(key).content or policy.content is None:
                is_same = key in had.policies and had.policies[key] == policy
                self._edited.update({} if is_same else {key: step.origin})
            after.policies[key] = policy
        for node, parent in has.parents.items() - had.parents.items():
            if before.parents.get(node, parent) != parent:
                self._moved[node] = step.origin
            after.parents[node] = parent
        after.attachments -= had.attachments - has.attachments
        self._linked |= dict.fromkeys(had.attachments ^ has.attachments, step.origin)

    def _bindings(self, account: str) -> list[Binding]:
        before, after = self._before, self._after
        is_outside = after.members and account not in self.accounts
        if account == after.management or is_outside:
            return []
        bound = {p for p, target in before.attachments if before.is_under(account, target)}
        found: dict[Binding, Binding] = {}
        for key, target in sorted(before.attachments | after.attachments):
            if (under := after.is_under(account, target)) is False:
                continue
            is_kept = (key, target) in before.attachments & after.attachments
            origin = self._edited.get(key) or (None if is_kept else self._linked.get((key, target)))
            earlier = bound
            if under and not before.is_under(account, target):
                moves = filter(None, map(self._moved.get, after.path(account)))
                origin = origin or next(moves, None)
            elif is_kept:
                earlier = bound | {key}  # If it binds the account now, it did before.
            if origin and after.policy(key).type == SCP:
                doubt = self._doubt(account, target) if under else UNDER_TARGET
                for binding in self._compared(origin, key, target, earlier, doubt):
                    # One policy may be attached at several places, of which one is certain.
                    same = binding._replace(doubt="")
                    found[same] = min(binding, found.get(same, binding), key=lambda b: b.doubt)
        return list(found.values())

    def _doubt(self, account: str, target: str) -> str:
        may_manage = not self._after.management and account in self._after.administrators
        return _MAY_MANAGE if may_manage and target != account else ""

    def _compared(
        self, origin: Origin, key: str, target: str, bound: set[str], doubt: str
    ) -> Iterator[Binding]:
        """What one attachment denies anew, and what it no longer allows."""
        before, after, policy = self._before, self._after, self._after.policy(key)
        if (key, target) in after.attachments:
            earlier = [before.policy(other) for other in bound]
            if not _covers_all(earlier, policy, allows=False):
                documents = frozenset([_ALLOWS_ALL, *(_only("Deny", old) for old in earlier)])
                new = _only("Deny", policy)
                yield Binding(origin, policy.name, documents, documents | {new}, doubt)
        if (key, target) in before.attachments and before.policy(key).type == SCP:
            staying = [after.policy(p) for p, there in after.attachments if there == target]
            if not _covers_all(staying, before.policy(key), allows=True):
                old, left = _only("Allow", before.policy(key)), [_only("Allow", p) for p in staying]
                yield Binding(origin, policy.name, frozenset([old]), frozenset(left), _OTHER_ALLOW)


def _resolved(known: Organization, ids: dict[str, str]) -> Organization:
    (resolved := Organization()).add(known, ids)
    return resolved


def _statements(policy: ControlPolicy) -> tuple[Statement, ...] | None:
    return statements_of(policy.content or "") if policy.type == SCP else ()


def _covers_all(others: list[ControlPolicy], policy: ControlPolicy, *, allows: bool) -> bool:
    """Whether the other policies cover each Allow of this one, or else each Deny."""
    theirs = [old for other in others for old in _statements(other) or () if old.allows == allows]
    own = (new for new in _statements(policy) or () if new.allows == allows)
    return all(any(covers(old, new) for old in theirs) for new in own)


def _only(effect: str, policy: ControlPolicy) -> str:
    """The policy with its statements of one effect."""
    document = parse_document(policy.content or "") if _statements(policy) else {"Statement": []}
    kept = [member for member in as_list(document["Statement"]) if member["Effect"] == effect]
    return orjson.dumps(document | {"Statement": kept}).decode()
