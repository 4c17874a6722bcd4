"""The AWS resources in Crossplane and ACK manifests, wherever they are nested."""

import re
from collections.abc import Iterator
from typing import Any

from detector.check.inputs.located import Mapping, position_of
from detector.check.inputs.model import Holder, Resource, plain
from detector.check.inputs.report import Finding, Report
from detector.check.inputs.resources import check_resources
from detector.policy.arns import KEY_ARN_FIX
from detector.policy.documents import as_list
from detector.policy.finding import Cause, Diagnosis
from detector.util.nested import text_at, value_at

API_GROUP = re.compile(
    r"(?<![a-z0-9])([a-z0-9]+)\.(?:aws\.(?:m\.)?(upbound|crossplane)\.io|services\.k8s\.aws)/"
)

_PARAMETERS = ("initProvider", "forProvider")
_INLINE_KIND = re.compile(r"(Role|User|Group)Policy")
_INLINE_LOSS = (
    "If the role has an earlier version of this policy, Crossplane will delete that first and "
    "leave the role without it."
)


def check_manifests(documents: list[Any]) -> Report:
    report, resources = Report(), _resources(documents)
    report.declared = list(resources)
    for resource in resources:
        report.findings += _check_key_selectors(resource)
    for document in documents:
        address = _address(text_at(document, "kind"), text_at(document, "metadata", "name"))
        rest = _without_resources(document, address, report)
        if isinstance(rest, dict):
            resources.append(Resource(address=address or "a manifest", type="", values=rest))
    return check_resources(resources, report)


def _resources(documents: list[Any]) -> list[Resource]:
    resources = []
    for document in documents:
        mappings = list(_mappings(document))
        entries = {id(entry["base"]): entry for entry in mappings if "base" in entry}
        sets = [patches for owner in mappings for patches in as_list(owner.get("patchSets"))]
        for mapping in mappings:
            if group := API_GROUP.match(text_at(mapping, "apiVersion")):
                entry = entries.get(id(mapping), {})
                resource = (
                    _crossplane(mapping, group, entry, sets) if group[2] else _ack(mapping, group)
                )
                position = position_of(mapping, "kind")
                resource.line, resource.may_be_templated = position and position.line, True
                labels = value_at(mapping, "metadata", "labels")
                resource.labels = labels if isinstance(labels, dict) else {}
                resources.append(resource)
    _resolve_references(resources)
    return resources


def _address(kind: str, name: str) -> str:
    return f"{kind}/{name}" if name else kind


def _without_resources(value: Any, address: str, report: Report) -> Any:
    """What is left of a document without its AWS resources, such as a claim or a ConfigMap."""
    if isinstance(value, list):
        return [_without_resources(item, address, report) for item in value]
    if not isinstance(value, dict):
        return value
    if API_GROUP.match(text_at(value, "apiVersion")):
        return None
    if any(API_GROUP.search(text_at(value, key)) for key in ("template", "source")):
        name = address.rpartition("/")[2]
        report.skipped.append(f"{name}: a function's template; check `crossplane render`")
        return None
    rest = Mapping(placed_like=value)
    for key, member in value.items():
        if key != "kubectl.kubernetes.io/last-applied-configuration":
            rest[key] = _without_resources(member, address, report)
    return rest


def _mappings(document: Any) -> Iterator[dict[str, Any]]:
    pending, seen = [document], set()
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                yield value
            pending += reversed(value.values() if isinstance(value, dict) else value)


def _ack(manifest: dict[str, Any], group: re.Match[str]) -> Resource:
    kind, spec = text_at(manifest, "kind"), manifest.get("spec")
    annotations = value_at(manifest, "metadata", "annotations")
    resource = Resource(
        address=_address(kind, text_at(manifest, "metadata", "name")),
        type=plain(group[1] + kind),
        values=spec if isinstance(spec, dict) else {},
        by_terraform=False,
        name=text_at(spec, "name") or text_at(spec, f"{kind.lower()}Name"),
        is_retained=text_at(annotations, "services.k8s.aws/deletion-policy") == "retain",
        is_read_only=text_at(annotations, "services.k8s.aws/read-only") == "true",
        scope=text_at(manifest, "metadata", "namespace"),
        is_whole_spec=True,
    )
    if resource.type in ("iamrole", "iamuser", "iamgroup") and (name := text_at(spec, "name")):
        # ACK chooses the account by namespace.
        resource.holders = [Holder(kind.lower(), name, resource.scope)]
    return resource


def _crossplane(
    manifest: dict[str, Any], group: re.Match[str], entry: dict[str, Any], patch_sets: list[Any]
) -> Resource:
    kind, is_upjet = text_at(manifest, "kind"), group[2] == "upbound"
    name = text_at(entry, "name") or text_at(manifest, "metadata", "name")
    values = Mapping()
    for section in _PARAMETERS:
        if isinstance(parameters := value_at(manifest, "spec", section), dict):
            values |= parameters
            values.positions |= getattr(parameters, "positions", {})
    allowed = as_list(value_at(manifest, "spec", "managementPolicies") or "*")
    is_orphaned = text_at(manifest, "spec", "deletionPolicy") == "Orphan"
    resource = Resource(
        address=_address(kind, name),
        type=plain(group[1] + kind),
        values=values,
        unknown=dict.fromkeys(_patched(entry, patch_sets)),
        by_terraform=is_upjet,
        is_retained="Delete" not in allowed and (is_orphaned or "*" not in allowed),
        is_read_only=allowed == ["Observe"],
    )

    external = text_at(manifest, "metadata", "annotations", "crossplane.io/external-name") or name
    scope = text_at(manifest, "spec", "providerConfigRef", "name") or "default"
    # A policy's or a topic's external name can be its ARN, and a queue's its URL.
    own = text_at(values, "name") or (
        re.split("[:/]", external)[-1] if ":" in external else external
    )
    resource.name, resource.scope = "" if entry else own, scope
    resource.external_name = external
    if resource.type == "iamrole":
        resource.holders = [Holder("role", external, scope)] if external else []
        resource.inline_loss = _INLINE_LOSS if is_upjet else None
    elif group[1] == "iam" and (inline := _INLINE_KIND.fullmatch(kind)):
        holder = inline[1].lower()
        if ":" in external and not values.get(holder):  # It is `ROLE:POLICY`.
            values[holder] = external.partition(":")[0]
        names = (
            text_at(resource.values, key) or text_at(resource.values, f"{key}Ref", "name")
            for key in (holder, f"{holder}Name")
        )
        if (named := next(filter(None, names), "")) and holder not in resource.unknown:
            resource.holders = [Holder(holder, named, scope)]
        resource.policy_name = own or None
    return resource


def _resolve_references(resources: list[Resource]) -> None:
    """Follows each roleRef to its Role, which may have another name in AWS."""
    roles = {role.address: role.holders for role in resources if role.type == "iamrole"}
    for resource in resources:
        if resource.type == "iamrolepolicy":
            address = f"Role/{text_at(resource.values, 'roleRef', 'name')}"
            resource.holders = roles.get(address, resource.holders)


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
    if not (resource.type.startswith("rds") and resource.by_terraform):
        return
    for key in ("kmsKeyIdSelector", "kmsKeyIdRef"):
        if key in resource.values and not resource.get("kmskeyid"):
            detail = f"Older providers fill kmsKeyId from {key} with the key's id, not its ARN."
            fix = f"Upgrade the provider, or avoid the lookup. {KEY_ARN_FIX}"
            warning = Diagnosis(Cause.KEY_ID_NOT_ARN, detail, fix, level="warning")
            position = position_of(resource.values, key)
            yield Finding(warning, resource.address, key, position and position.line)
