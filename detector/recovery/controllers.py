"""How to pause the Kubernetes controller that would undo a repair."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from detector.cloudtrail.subjects import subject_name
from detector.correlation.incident import Incident
from detector.recovery.shell import Step

_KUBERNETES_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_IAM_NAME = re.compile(r"[A-Za-z0-9_+=,.@-]+")
_IN_GIT = "Mend the change in Git, where the lasting fix belongs. Then unpause."


class Pause(NamedTuple):
    before: list[Step]
    after: Step


def pause_for(incident: Incident) -> Pause | None:
    tools = {incident.latest.tool, *(loss.removal.tool for loss in incident.losses.values())}
    if "crossplane" in tools:
        return _of_crossplane(incident.subject, incident.tags)
    return _of_ack(incident.subject, incident.tags) if "ack" in tools else None


def _of_crossplane(subject: str, tags: Mapping[str, str]) -> Pause:
    what = "Role" if subject.startswith("role/") else "resource"
    why = (
        f"Pause that {what} itself, or Crossplane will remove it again. "
        "Pausing its composite or its claim does not stop it."
    )
    kind, name, namespace = (_tag(tags, f"crossplane-{e}") for e in ("kind", "name", "namespace"))
    # The providers for Crossplane 2 keep their namespaced kinds in groups such as aws.m.upbound.io.
    is_namespaced = bool(namespace or ".m." in (kind or ""))
    if kind and name and (namespace or not is_namespaced):
        resource = f"{kind}/{name}" + (f" --namespace {namespace}" if namespace else "")
        why = why.replace(f"that {what} itself", f"the {what} that its tags name")
        return _annotated([], why, resource, "crossplane.io/paused")

    find = _find("managed", name or subject_name(subject))
    steps = [Step(f"Find the managed {what} in the cluster that runs Crossplane.", find)]
    if kind and name:
        resource = f"{kind}/{name} --namespace NAMESPACE"
        why += " Use the namespace that you found."
    elif what == "Role":
        # Unless an annotation says otherwise, a managed Role is named like its role.
        resource = f"role.iam.aws.upbound.io/{_own_name(subject)}"
        why += (
            " Use the kind and name that you found. A namespaced one, of Crossplane 2, is a "
            "role.iam.aws.m.upbound.io and needs --namespace."
        )
    else:
        resource = "KIND/NAME"
        why += " Use the kind and name that you found, with --namespace if it has one."
    return _annotated(steps, why, resource, "crossplane.io/paused")


def _of_ack(subject: str, tags: Mapping[str, str]) -> Pause:
    subject_type = subject.partition("/")[0]
    is_iam = subject_type in ("role", "user", "group", "policy")
    kind = f"{subject_type}.iam.services.k8s.aws" if is_iam else "KIND"
    namespace = _tag(tags, "services.k8s.aws/namespace") or "NAMESPACE"
    columns = "NAMESPACE:.metadata.namespace,NAME:.metadata.name,AWS:.spec.name"
    find = _find(f"{kind} --output custom-columns={columns}", subject_name(subject))
    why = (
        "Make it read-only, or ACK will remove what it does not list. "
        "Use the name and namespace that you found."
    )
    return _annotated(
        [Step("Find the ACK resource in the cluster that runs the controller.", find)],
        why,
        f"{kind}/{_own_name(subject)} --namespace {namespace}",
        "services.k8s.aws/read-only",
    )


def _annotated(steps: list[Step], why: str, resource: str, annotation: str) -> Pause:
    annotate = f"kubectl annotate --overwrite {resource} {annotation}"
    return Pause([*steps, Step(why, f"{annotate}=true")], Step(_IN_GIT, f"{annotate}-"))


def _find(kind: str, name: str) -> str:
    only = f" | grep -iF -e '{name}'" if _IAM_NAME.fullmatch(name) else ""
    return f"kubectl get {kind} --all-namespaces{only}"


def _tag(tags: Mapping[str, str], key: str) -> str | None:
    """A tag's value, if it is safe in a command. Anyone who may tag the role can set it."""
    return tags[key] if _KUBERNETES_NAME.fullmatch(tags.get(key, "")) else None


def _own_name(subject: str) -> str:
    name = subject_name(subject)
    return name if _KUBERNETES_NAME.fullmatch(name) else "NAME"
