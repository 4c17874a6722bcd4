"""Reads the grants of an EKS cluster from its calls: access entries, and their access policies.

An entry is named by its principal's ARN, and an associated policy `POLICY for ARN`.
"""

from urllib.parse import unquote

from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.subjects import short_name
from detector.policy.access_entries import association_settings, entry_settings
from detector.util.nested import text_at, value_at


def entry_name(call: Call) -> str:
    """The principal's ARN, which CloudTrail URL-encodes where the API has it in the path."""
    return unquote(text_at(call.parameters, "principalArn"))


def association_name(call: Call) -> str:
    policy, principal = unquote(text_at(call.parameters, "policyArn")), entry_name(call)
    return policy and principal and f"{short_name(policy)} for {principal}"


def principal_of(name: str) -> str:
    """The principal in the name of an entry or of an associated policy."""
    return name.rpartition(" ")[2]


def entry_document(call: Call) -> str | None:
    """The entry that the call left. None for an update whose record gives only a part of it."""
    answer = value_at(call.record, "responseElements", "accessEntry")
    is_whole = call.action == "eks:CreateAccessEntry" or (
        call.parameters.keys() >= {"username", "kubernetesGroups"}
    )
    entry = answer if text_at(answer, "accessEntryArn") else call.parameters if is_whole else None
    return document_text(entry and entry_name(call) and entry_settings(entry_name(call), entry))


def association_document(call: Call) -> str | None:
    is_whole = association_name(call) and text_at(call.parameters, "accessScope", "type")
    settings = call.parameters | {"policyArn": unquote(text_at(call.parameters, "policyArn"))}
    return document_text(is_whole and association_settings(entry_name(call), settings))
