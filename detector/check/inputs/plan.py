"""The output of `terraform show -json`, and which resources its unknown values will come from."""

import re
from collections.abc import Container, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from detector.policy.documents import as_list
from detector.policy.syntax import child
from detector.util.grouping import grouped
from detector.util.nested import text_at, value_at

_KEY = r'\[(?:\d+|"(?:[^"\\]|\\.)*")\]'
_INDEX = re.compile(_KEY)
_LAST_INDEX = re.compile(f"{_KEY}$")
_LAST_MODULE = re.compile(rf"(?:^|\.)module\.[\w-]+(?:{_KEY})?$")
_REFERENCE = re.compile(
    rf"(?P<name>(?:data\.)?[\w-]+\.[\w-]+(?:{_KEY})?)(?:\.(?P<attribute>[\w-]+))?"
)


class Change(Struct):
    actions: list[str] = []
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    after_unknown: Any = None
    before_sensitive: Any = None
    after_sensitive: Any = None

    def __post_init__(self) -> None:
        if self.after == self.before:  # Most of a large plan, which need not be held twice.
            self.after = self.before


class ResourceChange(Struct):
    address: str
    type: str
    change: Change
    mode: str = "managed"
    module_address: str = ""


class _Configured(Struct):
    address: str
    provider_config_key: str = ""
    expressions: dict[str, Any] = {}
    for_each_expression: Any = None


class _ModuleCall(Struct):
    source: str = ""
    expressions: dict[str, Any] = {}
    for_each_expression: Any = None
    module: "_Module | None" = None


class _Module(Struct):
    resources: list[_Configured] = []
    module_calls: dict[str, _ModuleCall] = {}
    outputs: dict[str, Any] = {}


class _Configuration(Struct):
    root_module: _Module | None = None


class _StateResource(Struct):
    address: str
    type: str
    mode: str = "managed"
    # A plan repeats every resource three times, so these are decoded only when they are needed.
    values: Raw = Raw(b"{}")
    sensitive_values: Raw = Raw(b"null")


class _StateModule(Struct):
    address: str = ""
    resources: list[_StateResource] = []
    child_modules: "list[_StateModule]" = []


class _Values(Struct):
    root_module: _StateModule = msgspec.field(default_factory=_StateModule)


class _State(Struct):
    values: _Values = msgspec.field(default_factory=_Values)


class _Plan(Struct):
    planned_values: _Values = msgspec.field(default_factory=_Values)
    prior_state: _State | None = None
    resource_changes: list[ResourceChange] | None = None
    resource_drift: list[ResourceChange] | None = None
    configuration: _Configuration | None = None
    errored: bool = False
    complete: bool = True


class Plan:
    """A decoded plan. Raises msgspec.ValidationError if the JSON is not laid out as one."""

    def __init__(self, text: str) -> None:
        plan = msgspec.json.decode(text, type=_Plan)
        self.errored, self.is_complete = plan.errored, plan.complete
        self.has_changes = bool(plan.resource_changes)
        every = plan.resource_changes or list(_in_state(plan.planned_values.root_module, "create"))
        self.changes = [planned for planned in every if planned.mode == "managed"]
        self.drift = {drifted.address: drifted.change for drifted in plan.resource_drift or ()}
        addresses = {planned.address for planned in self.changes}
        state = (plan.prior_state or _State()).values.root_module
        others = list(_in_state(state, "no-op", but=addresses))
        self.resources = self.changes + others
        """The changes, the data sources, and the resources that `-target` left out."""

        root = plan.configuration.root_module if plan.configuration else None
        self._calls = dict(_module_calls("", _ModuleCall(source=".", module=root)))
        self._configured = {
            _within(path, configured.address): configured
            for path, call in self._calls.items()
            for configured in (call.module.resources if call.module else ())
        }
        self._referred: dict[tuple[str, ...], dict[str | None, list[ResourceChange]]] = {}
        self._by_address = {planned.address: planned for planned in (*others, *every)}
        self._named = grouped(
            (name, planned)
            for planned in every
            if planned.change.after is not None
            for name in {planned.address, _LAST_INDEX.sub("", planned.address)}
        )

    def module_sources(self) -> dict[str, str]:
        """The `source` of each module, by its address without indexes."""
        return {path: call.source for path, call in self._calls.items() if path}

    def values_before(self, *types: str) -> list[Any]:
        """The attributes that each resource of these types has now."""
        return [planned.change.before for planned in self.resources if planned.type in types]

    def provider(self, resource: ResourceChange) -> str | None:
        """The provider's name and alias. None for a resource that has left the configuration."""
        configured = self._configured.get(without_indexes(resource.address))
        return (configured.provider_config_key.rpartition(":")[2] or "aws") if configured else None

    def is_set(self, resource: ResourceChange, attribute: str) -> bool | None:
        """Whether the configuration sets the attribute. None if the plan does not say."""
        configured = self._configured.get(without_indexes(resource.address))
        return attribute in configured.expressions if configured else None

    def expression(self, resource: ResourceChange, attribute: str) -> Any:
        """What the plan says of an attribute's expression: `constant_value` and `references`."""
        configured = self._configured.get(without_indexes(resource.address))
        return configured.expressions.get(attribute) if configured else None

    def value_of(self, resource: ResourceChange, reference: str) -> str:
        """The text that `aws_sqs_queue.jobs.arn` gives in a resource's module, if it is known."""
        address, _, attribute = reference.rpartition(".")
        target = self._by_address.get(_within(resource.module_address, address))
        is_shown = target and not value_at(target.change.after_sensitive, attribute)
        return text_at(target.change.after, attribute) if target and is_shown else ""

    def referred_to(
        self, resource: ResourceChange, attribute: str, resource_type: str
    ) -> list[ResourceChange]:
        """The resources of this type that an attribute refers to.

        It follows variables, outputs and `each.value`. A plan does not say what a local refers to.
        """
        return self._by_index(resource, attribute, resource_type)[None]

    def one_referred_to(
        self, resource: ResourceChange, attribute: str, resource_type: str
    ) -> ResourceChange | None:
        """The only such resource; or of several, the one with the same index."""
        by_index = self._by_index(resource, attribute, resource_type)
        found = by_index[None]
        if len(found) > 1:
            found = by_index.get(_last_index(resource.address), [])
        return found[0] if len(found) == 1 else None

    def only_document(self, resource: ResourceChange, attribute: str) -> ResourceChange | None:
        """The `aws_iam_policy_document` that an attribute is, as it refers to nothing else."""
        references = value_at(self.expression(resource, attribute), "references")
        names = {without_indexes(str(name)).removeprefix("data.") for name in as_list(references)}
        roots = {".".join(name.split(".")[:2]) for name in names} - {"count.index", "each.key"}
        source = self.one_referred_to(resource, attribute, "aws_iam_policy_document")
        return source if len(roots) == 1 else None

    def _by_index(
        self, resource: ResourceChange, attribute: str, resource_type: str
    ) -> dict[str | None, list[ResourceChange]]:
        """The resources that an attribute refers to, by their last index, and all under None."""
        module, address = resource.module_address, without_indexes(resource.address)
        if (key := (module, address, attribute, resource_type)) not in self._referred:
            configured = self._configured.get(address) or _Configured(address)
            expression = configured.expressions.get(attribute)
            followed = self._follow(module, expression, configured.for_each_expression, set())
            found = {target.address: target for target in followed if target.type == resource_type}
            by_index = self._referred[key] = {None: list(found.values())}
            for target in found.values():
                by_index.setdefault(_last_index(target.address), []).append(target)
        return self._referred[key]

    def _follow(
        self, module: str, expression: Any, for_each: Any, seen: set[tuple[str, str]]
    ) -> Iterator[ResourceChange]:
        references = list(map(str, as_list(value_at(expression, "references"))))
        # Terraform lists `a.b` after `a.b["key"]`, though only that instance is meant.
        indexed = {name.partition("[")[0] for name in references if "[" in name}
        for match in filter(
            None, (_REFERENCE.match(name) for name in references if name not in indexed)
        ):
            if (module, match[0]) in seen:
                continue
            seen.add((module, match[0]))
            kind, _, name = match["name"].partition(".")
            address = _within(module, match["name"])
            if match["name"] == "each.value":
                yield from self._follow(module, for_each, None, seen)
            elif kind == "var" and (call := self._calls.get(without_indexes(module))):
                given = call.expressions.get(without_indexes(name))
                parent = _LAST_MODULE.sub("", module)
                yield from self._follow(parent, given, call.for_each_expression, seen)
            elif kind == "module" and (call := self._calls.get(without_indexes(address))):
                outputs = call.module.outputs if call.module else {}
                output = value_at(outputs, match["attribute"], "expression")
                yield from self._follow(address, output, None, seen)
            else:
                yield from self._named.get(address, ())


def is_plan(text: str) -> bool:
    """Whether it is valid JSON with a plan's keys. No value is built, as a plan can be large."""
    try:
        keys = msgspec.json.decode(text, type=dict[str, Raw])
    except msgspec.DecodeError:
        return False
    return "resource_changes" in keys or "planned_values" in keys


def without_indexes(address: str) -> str:
    return _INDEX.sub("", address)


def marked_paths(marks: Any, path: str = "") -> Iterator[str]:
    """The paths that `after_unknown` or `after_sensitive` marks."""
    if marks is True and path:
        yield path
    elif isinstance(marks, dict | list):
        for key, mark in marks.items() if isinstance(marks, dict) else enumerate(marks):
            yield from marked_paths(mark, child(path, key))


def inline_policies(values: Any) -> dict[str, str]:
    """The documents in a role's `inline_policy` blocks, by name."""
    blocks = as_list(value_at(values, "inline_policy"))
    return {str(block.get("name")): block["policy"] for block in blocks if text_at(block, "policy")}


def _last_index(address: str) -> str:
    return "".join(_INDEX.findall(address)[-1:])


def _within(module: str, address: str) -> str:
    return f"{module}.{address}" if module else address


def _in_state(
    module: _StateModule, action: str, but: Container[str] = ()
) -> Iterator[ResourceChange]:
    for stated in (stated for stated in module.resources if stated.address not in but):
        values = msgspec.json.decode(stated.values, type=dict[str, Any])
        before = None if action == "create" else values
        marks = msgspec.json.decode(stated.sensitive_values)
        change = Change([action], before, values, None, marks, marks)
        yield ResourceChange(stated.address, stated.type, change, stated.mode, module.address)
    for nested in module.child_modules:
        yield from _in_state(nested, action, but)


def _module_calls(path: str, call: _ModuleCall) -> Iterator[tuple[str, _ModuleCall]]:
    yield path, call
    for name, nested in call.module.module_calls.items() if call.module else ():
        yield from _module_calls(_within(path, f"module.{name}"), nested)
