"""The names that CloudFormation makes: `STACK-LOGICALID-SUFFIX`, cut to fit if they are long."""

import re
from collections.abc import Callable
from typing import NamedTuple

from detector.check.inputs.model import Resource
from detector.check.inputs.report import Stack
from detector.check.inputs.unknowns import UNKNOWN, unknown, unknown_name
from detector.policy.documents import as_list
from detector.util.nested import text_at
from detector.util.text import listed

_GENERATED = re.compile(r"(.+)-([a-z\d]+)-[a-z\d]{12,13}")
# No type's limit is under 63 characters, of which the stack and the logical id each keep 24.
_SHORTEST_CUT = 60
_ALWAYS_KEPT = 20


class Match(NamedTuple):
    """A holder in the ledger whose name fits a pattern."""

    name: str
    account: str | None
    grants: list[str]
    """The names of its grants."""


Search = Callable[[str | None, str], list[Match]]
"""Asks the ledger for the holders in an account that fit a pattern, such as `role/App-*`."""


def is_generated(name: str, pattern: str) -> bool:
    """Whether CloudFormation may have made this name for the pattern `STACK-LOGICALID-*`."""
    stack, _, logical_id = pattern.lower().removesuffix("-*").rpartition("-")
    if not (parts := _GENERATED.fullmatch(name.lower())):
        return False
    kept = _ALWAYS_KEPT if len(name) >= _SHORTEST_CUT else None
    return all(
        whole.startswith(part) and part.startswith(whole[:kept])
        for whole, part in ((stack, parts[1]), (logical_id, parts[2]))
    )


class StackNames:
    """Names the resources of one template, as it is before and after the change."""

    def __init__(
        self, file: str, stack: Stack, resources: list[Resource], search: Search | None
    ) -> None:
        self.doubts: dict[str, str] = {}
        """By logical id, why the resource's name was not found."""
        self._file, self._stack, self._resources, self._search = file, stack, resources, search
        self._found: dict[str, str] = {}

    def name_of(self, resource: Resource, kind: str) -> str:
        """The name in AWS; or a pattern, or an unknown value. `kind` is as in `role/NAME`."""
        if resource.name:
            name = self._fixed_name(resource)
            if UNKNOWN.search(name):
                self.doubts[resource.address] = "its name is not known until it is deployed"
            return name
        if resource.address not in self._found:
            self._found[resource.address] = self._generated_name(resource, kind)
        return self._found[resource.address]

    def may_be_named(self, resource: Resource, name: str) -> bool:
        if resource.name:
            return name == self._fixed_name(resource)
        return is_generated(name, self.pattern(resource))

    def _fixed_name(self, resource: Resource) -> str:
        if self._stack.is_guess:
            return resource.name
        return resource.name.replace("${?AWS::StackName}", self._stack.name)

    def pattern(self, resource: Resource) -> str:
        return f"{self._stack.name}-{resource.address}-*"

    def _generated_name(self, resource: Resource, kind: str) -> str:
        matches, siblings = self._matches(resource, kind), self._siblings(resource)
        candidates = [match.name for match in matches]
        if len({match.account for match in matches}) > 1:
            doubt = "its stack is in several accounts; give --account"
        elif len(matches) == 1 and not any(self.may_be_named(s, candidates[0]) for s in siblings):
            return candidates[0]
        elif matches:
            # Cut names can be alike, but CDK names each role's policy after its logical id.
            own = self._policy_names(resource).difference(*map(self._policy_names, siblings))
            if len(having := [m.name for m in matches if own.intersection(m.grants)]) == 1:
                return having[0]
            doubt = f"its generated name may or may not be {listed(candidates)}"
        elif kind in ("key", "secret"):
            doubt = "AWS names it without its stack"
        elif self._stack.is_guess:
            doubt = "its generated name is not known without its stack; give --stack"
        elif siblings and not self._search:
            doubt = "its generated name may be cut to look like another's"
        else:
            return self.pattern(resource).lower() if kind == "bucket" else self.pattern(resource)
        self.doubts[resource.address] = doubt
        return unknown(f"{resource.address} in {self._file.replace('/', ' ')}")

    def _matches(self, resource: Resource, kind: str) -> list[Match]:
        pattern = f"{self._stack.name[:_ALWAYS_KEPT]}*-{resource.address[:_ALWAYS_KEPT]}*"
        subject = f"{kind}/{pattern.lower() if kind == 'bucket' else pattern}"
        found = self._search(self._stack.account or None, subject) if self._search else []
        return [match for match in found if self.may_be_named(resource, match.name)]

    def _siblings(self, resource: Resource) -> list[Resource]:
        """The other resources whose generated names may be cut to the same as this one's."""
        return [
            other
            for other in self._resources
            if (other.type, other.name) == (resource.type, "") and other.address != resource.address
            if other.address[:_ALWAYS_KEPT] == resource.address[:_ALWAYS_KEPT]
        ]

    def _policy_names(self, principal: Resource) -> set[str]:
        """The names of the inline policies that the template gives it."""
        blocks = as_list(principal.get("policies"))
        return {text_at(block, "PolicyName") for block in blocks} | {
            policy.policy_name or ""
            for policy in self._resources
            if unknown_name(principal.address) in (holder.name for holder in policy.holders)
        }
