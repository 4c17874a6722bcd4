"""The AWS resources in Crossplane manifests, wherever they are nested: lists, Compositions."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from detector.diagnosis.check.report import Finding, Report, UnreadableError
from detector.diagnosis.check.resources import Holder, Resource, check_resources, plain
from detector.policy.arns import KEY_ARN_FIX
from detector.policy.documents import as_list
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import MAX_DEPTH, child
from detector.util.nested import text_at, value_at
from detector.util.yamlfile import nests_deeper_than

API_GROUP = re.compile(r"(?<![a-z0-9])([a-z0-9]+)\.aws\.(?:m\.)?(upbound|crossplane)\.io/")

_PARAMETERS = ("initProvider", "forProvider")
_INLINE_KIND = re.compile(r"(Role|User|Group)Policy")
_INLINE_LOSS = (
    "If the role has an earlier version of this policy, Crossplane will delete that first and "
    "leave the role without it."
)


class _Mapping(dict[str, Any]):
    nodes: dict[str, yaml.Node]


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Reads every scalar as text, takes any tag, and remembers where each value stood."""

    def construct_scalar(self, node: yaml.ScalarNode) -> str | None:
        return None if not node.style and node.value in ("", "~", "null") else str(node.value)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> _Mapping:
        own = {str(key): value for key, value in super().construct_mapping(node, deep).items()}
        mapping = _Mapping()
        for merged in [*reversed(as_list(own.pop("<<", None))), own]:
            mapping.update(merged if isinstance(merged, dict) else {})
        mapping.nodes = {key.value: value for key, value in node.value}
        return mapping


def read_manifests(text: str) -> list[Any]:
    try:
        if nests_deeper_than(MAX_DEPTH, text):
            raise UnreadableError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UnreadableError(f"{line}not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UnreadableError("not valid YAML: it holds control characters") from None


def check_manifests(documents: list[Any]) -> Report:
    report, resources = Report(), []
    for document in documents:
        mappings = list(_mappings(document))
        entries = {id(each["base"]): each for each in mappings if "base" in each}
        sets = [patches for each in mappings for patches in as_list(each.get("patchSets"))]
        for mapping in mappings:
            if group := API_GROUP.match(text_at(mapping, "apiVersion")):
                resource = _resource(mapping, group, entries.get(id(mapping), {}), sets)
                resources.append(resource)
                report.findings += _check_key_selectors(resource)
            elif any(API_GROUP.search(text_at(mapping, key)) for key in ("template", "source")):
                name = text_at(document, "metadata", "name")
                report.skipped.append(f"{name}: a function's template; check `crossplane render`")
    _resolve_references(resources)
    check_resources(resources, report)
    return report


def _mappings(document: Any) -> Iterator[dict[str, Any]]:
    pending, seen = [document], set()
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                yield value
            pending += reversed(value.values() if isinstance(value, dict) else value)


def _resource(
    manifest: dict[str, Any], group: re.Match[str], entry: dict[str, Any], patch_sets: list[Any]
) -> Resource:
    kind, is_upjet = text_at(manifest, "kind"), group[2] == "upbound"
    name = text_at(entry, "name") or text_at(manifest, "metadata", "name")
    resource = Resource(
        address=f"{kind}/{name}" if name else kind,
        type=plain(group[1] + kind),
        values={},
        unknown=list(dict.fromkeys(_patched(entry, patch_sets))),
        validates_key_ids=is_upjet,
    )
    for section in _PARAMETERS:
        if isinstance(parameters := value_at(manifest, "spec", section), dict):
            resource.values |= parameters
            resource.lines |= _lines("", parameters)
            for index, block in enumerate(as_list(parameters.get("inlinePolicy"))):
                resource.lines |= _lines(child("inlinePolicy", index), block)

    external = text_at(manifest, "metadata", "annotations", "crossplane.io/external-name") or name
    scope = text_at(manifest, "spec", "providerConfigRef", "name") or "default"
    if resource.type == "iamrole":
        resource.holder = Holder("role", external, scope) if external else None
        resource.inline_loss = _INLINE_LOSS if is_upjet else None
    elif group[1] == "iam" and (inline := _INLINE_KIND.fullmatch(kind)):
        holder = inline[1].lower()
        names = (
            text_at(resource.values, key) or text_at(resource.values, f"{key}Ref", "name")
            for key in (holder, f"{holder}Name")
        )
        if (named := next(filter(None, names), "")) and holder not in resource.unknown:
            resource.holder = Holder(holder, named, scope)
        resource.policy_name = external or None
    return resource


def _resolve_references(resources: list[Resource]) -> None:
    """Follows each roleRef to its Role, which may have another name in AWS."""
    roles = {each.address: each.holder for each in resources if each.type == "iamrole"}
    for resource in resources:
        if resource.type == "iamrolepolicy":
            address = f"Role/{text_at(resource.values, 'roleRef', 'name')}"
            resource.holder = roles.get(address, resource.holder)


def _lines(path: str, mapping: Any) -> dict[str, tuple[int, bool]]:
    nodes = mapping.nodes if isinstance(mapping, _Mapping) else {}
    return {
        child(path, key): (node.start_mark.line + 1, getattr(node, "style", None) == "|")
        for key, node in nodes.items()
    }


def _patched(entry: dict[str, Any], patch_sets: list[Any]) -> Iterator[str]:
    """The parameters that a Composition's patches overwrite."""
    patches = list(as_list(entry.get("patches")))
    used = {text_at(patch, "patchSetName") for patch in patches}
    for patch_set in patch_sets:
        if text_at(patch_set, "name") in used:
            patches += as_list(value_at(patch_set, "patches"))
    for patch in patches:
        target = text_at(patch, "toFieldPath") or text_at(patch, "fromFieldPath")
        parameter = re.fullmatch(r"spec\.(?:for|init)Provider\.(.+)", target)
        if parameter and not text_at(patch, "type").startswith(("To", "CombineTo")):
            yield parameter[1].partition("[*]")[0]


def _check_key_selectors(resource: Resource) -> Iterator[Finding]:
    if not (resource.type.startswith("rds") and resource.validates_key_ids):
        return
    for key in ("kmsKeyIdSelector", "kmsKeyIdRef"):
        if key in resource.values and not resource.get("kmskeyid"):
            detail = f"Older providers fill kmsKeyId from {key} with the key's id, not its ARN."
            fix = f"Upgrade the provider, or avoid the lookup. {KEY_ARN_FIX}"
            warning = Diagnosis(Cause.KEY_ID_NOT_ARN, detail, fix, level="warning")
            yield Finding(warning, resource.address, key, resource.lines.get(key, (None,))[0])
