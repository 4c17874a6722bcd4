"""EKS access entries and their access policies, as documents that the evaluator can compare.

Their documents are in the words of EKS's API, such as `{"principalArn": ..., "type": "STANDARD",
"kubernetesGroups": ["ops"]}`. That one reads as a policy that admits the principal to the actions
`kubernetes:type/STANDARD` and `kubernetes:group/ops`. Only the cluster knows what these allow.
"""

from typing import Any

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import short_name, subject_name
from detector.policy.documents import as_list
from detector.util.nested import text_at, value_at

ACCESS_POLICY = "kubernetes:policy/"
"""Starts the action that stands for an associated access policy."""
_STANDARD = "STANDARD"


def entry_settings(principal: str, entry: Any) -> dict[str, Any]:
    """What `CreateAccessEntry` must be given to make this entry, less what EKS fills in itself."""
    settings = {"principalArn": principal, "type": text_at(entry, "type") or _STANDARD}
    username = text_at(entry, "username")
    is_default = username == _default_username(principal)
    chosen = {
        "username": None if is_default else username,
        "kubernetesGroups": _texts(value_at(entry, "kubernetesGroups")),
    }
    if text_at(entry, "accessEntryArn") and settings["type"] != _STANDARD:
        return settings  # EKS answers with a node's username and groups, but takes neither.
    return settings | {key: value for key, value in chosen.items() if value}


def association_settings(principal: str, association: Any) -> dict[str, Any]:
    """What `AssociateAccessPolicy` must be given to make this association."""
    scope: dict[str, Any] = {"type": text_at(association, "accessScope", "type")}
    if namespaces := _texts(value_at(association, "accessScope", "namespaces")):
        scope["namespaces"] = namespaces
    policy = text_at(association, "policyArn")
    return {"principalArn": principal, "policyArn": policy, "accessScope": scope}


def as_policy(document: Any) -> Any:
    """The policy that an entry's or an association's settings stand for. Any other is unchanged."""
    if not (principal := text_at(document, "principalArn")) or "Statement" in document:
        return document
    statement: dict[str, Any] = {"Effect": "Allow", "Principal": {"AWS": principal}}
    if policy := text_at(document, "policyArn"):
        statement["Action"] = ACCESS_POLICY + short_name(policy)
        if text_at(document, "accessScope", "type") != "cluster":
            namespaces = _texts(value_at(document, "accessScope", "namespaces"))
            statement["Resource"] = [f"namespace/{name}" for name in namespaces]
    else:
        entry = entry_settings(principal, document)
        actions = [f"{key}/{entry[key]}" for key in ("type", "username") if key in entry]
        actions += [f"group/{group}" for group in entry.get("kubernetesGroups", ())]
        statement["Action"] = [f"kubernetes:{action}" for action in actions]
    return {"Version": "2012-10-17", "Statement": [statement]}


def _default_username(principal: str) -> str:
    if not (arn := Arn.parse(principal)).resource.startswith("role/"):
        return principal
    session = f"assumed-role/{subject_name(principal)}/{{{{SessionName}}}}"
    return str(arn._replace(service="sts", resource=session))


def _texts(values: Any) -> list[str]:
    return sorted({value for value in as_list(values) if isinstance(value, str)})
