"""An AWS resource as a plan, a manifest or a template declares it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple


def plain(name: str) -> str:
    """A type or field without case and underscores, so that every tool's spelling matches."""
    return name.replace("_", "").lower()


class Holder(NamedTuple):
    """A role, user or group. `scope` tells apart the accounts of one file."""

    kind: str
    name: str
    scope: str = ""


@dataclass(kw_only=True)
class Resource:
    address: str
    type: str
    """The type in plain spelling, as `iamrole`. Empty for anything that is not an AWS resource."""
    values: dict[str, Any]
    line: int | None = None
    name: str = ""
    """The name in AWS. Empty if a Composition or CloudFormation chooses that."""
    external_name: str = ""
    """What Crossplane finds it by in AWS, which may be an id."""
    scope: str = ""
    """The account, or what chooses it for a manifest: a provider config or a namespace."""
    labels: dict[str, Any] = field(default_factory=dict)
    is_retained: bool = False
    """Whether it stays in AWS when it is deleted from its file."""
    is_read_only: bool = False
    """Whether its controller only observes it."""
    is_whole_spec: bool = False
    """Whether its controller removes what it leaves out, as ACK's do."""
    holders: list[Holder] = field(default_factory=list)
    """Whose inline policies these are. CloudFormation can put one on several."""
    policy_name: str | None = None
    unknown: dict[str, None] = field(default_factory=dict)
    """Paths in `values` that get their value only when applied, in order."""
    sensitive: frozenset[str] = frozenset()
    accepted: list[str] = field(default_factory=list)
    """Documents that are in force already, and that will not be sent again."""
    inline_loss: str | None = None
    """What is lost if an inline policy is refused."""
    loss: str | None = None
    """What is lost if anything is."""
    condition: str = ""
    """The template's condition under which it exists."""
    by_terraform: bool = True
    """Whether Terraform's provider applies it, as it does within Crossplane's newer one."""
    may_be_templated: bool = False
    """Whether a tool such as Flux or kro may still fill in placeholders."""

    def get(self, name: str) -> Any:
        """The value of a field, by its plain name."""
        return self.values.get(self._keys.get(name, name))

    def is_unknown(self, path: str) -> bool:
        return not self.unknown.keys().isdisjoint(_with_enclosing(path))

    def is_sensitive(self, path: str) -> bool:
        return not self.sensitive.isdisjoint(_with_enclosing(path))

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {plain(key): key for key in self.values}


def _with_enclosing(path: str) -> list[str]:
    return [path[: end.start()] for end in re.finditer(r"[.\[]|$", path)]
