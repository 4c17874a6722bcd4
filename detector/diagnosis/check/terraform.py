"""The resources in the output of `terraform show -json`, and what applying them deletes first."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from detector.diagnosis.check.report import Report, UnreadableError
from detector.diagnosis.check.resources import Holder, Resource, check_resources, plain
from detector.policy.documents import as_list, document_digest
from detector.policy.syntax import child
from detector.util.text import listed

_INLINE_TYPE = re.compile(r"aws_iam_(role|user|group)_policy")
_HOLDER_TYPE = re.compile(r"aws_iam_(role|user|group)")
_CARRIES_POLICY = re.compile(r"aws_iam_role|aws_\w+_policy(_attachment)?")
_INDEX = re.compile(r'\[(\d+|"(?:[^"\\]|\\.)*")\]')


class _Change(Struct):
    actions: list[str] = []
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    after_unknown: Any = None
    after_sensitive: Any = None


class _ResourceChange(Struct):
    address: str
    type: str
    change: _Change
    mode: str = "managed"
    module_address: str = ""


class _Configured(Struct):
    address: str
    provider_config_key: str = ""
    expressions: dict[str, Any] = {}


class _ModuleCall(Struct):
    module: "_Module | None" = None


class _Module(Struct):
    resources: list[_Configured] = []
    module_calls: dict[str, _ModuleCall] = {}


class _Configuration(Struct):
    root_module: _Module | None = None


class _Planned(Struct):
    address: str
    type: str
    mode: str = "managed"
    values: dict[str, Any] = {}


class _PlannedModule(Struct):
    resources: list[_Planned] = []
    child_modules: "list[_PlannedModule]" = []


class _PlannedValues(Struct):
    root_module: _PlannedModule = msgspec.field(default_factory=_PlannedModule)


class _Plan(Struct):
    planned_values: _PlannedValues = msgspec.field(default_factory=_PlannedValues)
    resource_changes: list[_ResourceChange] | None = None
    configuration: _Configuration | None = None
    errored: bool = False


def is_plan(value: dict[str, Any]) -> bool:
    return "resource_changes" in value or "planned_values" in value


def check_plan(value: dict[str, Any]) -> Report:
    try:
        plan = msgspec.convert(value, _Plan)
    except msgspec.ValidationError as error:
        raise UnreadableError(f"not a plan as `terraform show -json` writes it: {error}") from None
    every = plan.resource_changes or _as_created(plan.planned_values.root_module)
    changes = [each for each in every if each.mode == "managed"]
    root = plan.configuration.root_module if plan.configuration else None
    reader = _Reader(changes, dict(_configured(root)))
    report = Report()
    if plan.errored:
        report.skipped.append("planning failed, so the plan is not complete")
    if not plan.resource_changes:
        report.skipped.append("the plan has no resource_changes, so no deletion can be seen")
    kept = [each for each in changes if each.change.after is not None]
    check_resources(
        [reader.resource(each) for each in kept if each.type.startswith("aws_")], report
    )
    return report


class _Reader:
    def __init__(self, changes: list[_ResourceChange], configured: dict[str, _Configured]) -> None:
        self.changes = {each.address: each for each in changes}
        self.configured = configured
        self.deleted: dict[Holder, set[str]] = {}
        """Inline policies that go away with a resource of their own."""
        for each in changes:
            before, inline = each.change.before or {}, _INLINE_TYPE.fullmatch(each.type)
            if inline and "delete" in each.change.actions:
                holder = Holder(inline[1], str(before.get(inline[1])), self._scope(each))
                self.deleted.setdefault(holder, set()).add(str(before.get("name")))

    def resource(self, planned: _ResourceChange) -> Resource:
        change, holder = planned.change, self._holder(planned)
        before, values = change.before or {}, dict(change.after or {})
        deleted = self.deleted.get(holder, set()) if holder else set()
        old, new = _inline_policies(before), _inline_policies(values)
        unknown = [
            path for path in _marked("", change.after_unknown) if self._is_set(planned, path)
        ]

        resource = Resource(
            address=planned.address,
            type=plain(planned.type.removeprefix("aws_")),
            values=values,
            holder=holder,
            policy_name=values.get("name") if isinstance(values.get("name"), str) else None,
            unknown=unknown,
            sensitive=list(_marked("", change.after_sensitive)),
        )
        if "create" not in change.actions:
            resource.accepted = [value for key, value in before.items() if values.get(key) == value]
            resource.accepted += [new[name] for name in old if _same(old[name], new.get(name))]
        if deleted & old.keys() and before.get("inline_policy") == values.get("inline_policy"):
            kept = (name for name in old if name not in deleted)
            values["inline_policy"] = [{"name": name, "policy": old[name]} for name in kept]

        if change.actions == ["delete", "create"] and _CARRIES_POLICY.fullmatch(planned.type):
            resource.loss = (
                f"The plan will delete the working {planned.address} before it creates this one, "
                "leaving nothing in its place."
            )
        elif change.actions == ["update"]:
            gone = [name for name in old if not _same(old[name], new.get(name))]
            resource.inline_loss = _inline_loss(gone)
        elif change.actions == ["create"]:
            resource.inline_loss = _inline_loss(sorted(deleted))
        return resource

    def _configuration(self, planned: _ResourceChange) -> _Configured | None:
        return self.configured.get(_INDEX.sub("", planned.address))

    def _scope(self, planned: _ResourceChange) -> str:
        configured = self._configuration(planned)
        key = configured.provider_config_key.rpartition(":")[2] if configured else ""
        return key or "aws"

    def _is_set(self, planned: _ResourceChange, path: str) -> bool:
        """Whether the configuration sets the attribute, and does not leave it to AWS."""
        configured = self._configuration(planned)
        return configured is None or "[" in path or path in configured.expressions

    def _holder(self, planned: _ResourceChange) -> Holder | None:
        after = planned.change.after or {}
        if own := _HOLDER_TYPE.fullmatch(planned.type):
            return Holder(own[1], str(after.get("name") or planned.address), self._scope(planned))
        inline = _INLINE_TYPE.fullmatch(planned.type)
        if inline and after.get(inline[1]):
            return Holder(inline[1], str(after[inline[1]]), self._scope(planned))
        # The name of a role that the plan creates is not known, but the reference to it is.
        configured = self._configuration(planned)
        expression = configured.expressions.get(inline[1]) if inline and configured else None
        references = expression.get("references") if isinstance(expression, dict) else None
        for reference in as_list(references):
            target = self.changes.get(child(planned.module_address, str(reference)))
            if target and _HOLDER_TYPE.fullmatch(target.type):
                return self._holder(target)
        return None


def _as_created(module: _PlannedModule) -> Iterator[_ResourceChange]:
    for each in module.resources:
        change = _Change(["create"], after=each.values)
        yield _ResourceChange(each.address, each.type, change, each.mode)
    for nested in module.child_modules:
        yield from _as_created(nested)


def _configured(module: _Module | None, prefix: str = "") -> Iterator[tuple[str, _Configured]]:
    if module:
        yield from ((prefix + each.address, each) for each in module.resources)
        for name, call in module.module_calls.items():
            yield from _configured(call.module, f"{prefix}module.{name}.")


def _marked(path: str, marks: Any) -> Iterator[str]:
    if marks is True and path:
        yield path
    elif isinstance(marks, dict | list):
        for key, mark in marks.items() if isinstance(marks, dict) else enumerate(marks):
            yield from _marked(child(path, key), mark)


def _inline_policies(values: dict[str, Any]) -> dict[str, str]:
    blocks = [block for block in as_list(values.get("inline_policy")) if isinstance(block, dict)]
    return {
        str(block.get("name")): block["policy"]
        for block in blocks
        if block.get("policy") and isinstance(block["policy"], str)
    }


def _same(old: str, new: str | None) -> bool:
    return new is not None and document_digest(old) == document_digest(new)


def _inline_loss(names: list[str]) -> str | None:
    if not names:
        return None
    what = f"inline {'policy' if len(names) == 1 else 'policies'} {listed(names)}"
    return f"The plan will delete the working {what}, and AWS will refuse the replacement."
