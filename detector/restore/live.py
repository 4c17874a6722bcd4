"""Reads from AWS the state on which the planner judges an incident's calls."""

import json
from collections.abc import Container, Iterable
from typing import Any

from botocore.exceptions import ClientError

from detector.access.cluster_access import principal_of
from detector.access.grants import GrantKind, policy_subject
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, resource_name, subject_key
from detector.policy.access_entries import association_settings
from detector.policy.documents import as_list
from detector.recovery.plan import RestoreCall, RestorePlan
from detector.recovery.reads import Reading
from detector.recovery.state import Grant, Slot, by_slot
from detector.restore.account import Account
from detector.sources.aws import is_denial, unless_missing
from detector.sources.iam import NoAccessError, read_policy, read_principal
from detector.util.nested import value_at

Holders = dict[str, dict[Slot, Grant] | None]
_TYPES = ("Role", "User", "Group")


async def read_holders(account: Account, plan: RestorePlan, known: Container[str]) -> Holders:
    """The principals and policies that the plan's calls bear on, less the `known` ones."""
    calls = [call for call in plan.calls_and_guards if call.call]
    names = [name for call in calls for name in await _bearing_on(account, call)]
    # What the ledger never saw of a holder's earlier policies counts as it is now.
    for baseline in plan.baselines:
        for holder in map(subject_key, list(names)):
            names += _links(baseline.holders[holder].grants if holder in baseline.holders else ())
    found: Holders = {}
    tried = set()
    for name in names:
        # A policy that was made anew under another path has the same key, and another ARN.
        if (key := _key_of(name)) not in known and not found.get(key) and name not in tried:
            tried.add(name)
            found[key] = await _read_holder(account, name)
            names += _links((found[key] or {}).values())
    return found


async def _read_versions(account: Account, arn: str) -> list[Grant]:
    """Every version of a managed policy, with its document."""
    listing, versions = await account.call("iam:ListPolicyVersions", {"PolicyArn": arn}), []
    for name in (version["VersionId"] for version in listing["Versions"]):
        found = await account.call("iam:GetPolicyVersion", {"PolicyArn": arn, "VersionId": name})
        document = document_text(found["PolicyVersion"]["Document"])
        versions.append(Grant(GrantKind.VERSION, name, document))
    return versions


async def read_item(account: Account, call: RestoreCall, reading: Reading) -> Grant | None:
    """What a resource holds in the place of the call's item."""
    answer = await unless_missing(account.call(reading.call, reading.parameters, call.region))
    value = answer if reading.path == "@" else value_at(answer, *reading.path.split("."))
    if call.kind is GrantKind.ACCESS_POLICY:
        for association in as_list(value):
            if value_at(association, "policyArn") == reading.listed_as:
                settings = association_settings(principal_of(call.item), association)
                return Grant(call.kind, call.item, json.dumps(settings))
        return None
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    if not value or (reading.is_list and json.dumps(call.item) not in text):
        return None
    return Grant(call.kind, call.item, text)


async def attachment_quotas(account: Account) -> dict[str, int]:
    try:
        summary = (await account.call("iam:GetAccountSummary", {}))["SummaryMap"]
    except ClientError as error:
        if not is_denial(error):
            raise
        return {}  # IAM enforces the quota itself, so the call can still be tried.
    keys = {of.lower(): f"AttachedPoliciesPer{of}Quota" for of in _TYPES}
    return {of: summary[key] for of, key in keys.items() if key in summary}


def is_on_iam(call: RestoreCall) -> bool:
    """Whether `read_holders` shows the call's item."""
    return call.kind is not None and call.subject.startswith((*PRINCIPAL_KINDS, "policy/"))


async def _bearing_on(account: Account, call: RestoreCall) -> list[str]:
    """Subjects of principals, and ARNs of policies: the call's own, and all who hold that."""
    if not is_on_iam(call):
        return []
    own = call.item if call.kind is GrantKind.POLICY else call.subject
    names = [own]
    for name in names:
        names += await _holders_of(account, name)
    return [*names, *_links([call.grant] * (not call.removes))]


async def _holders_of(account: Account, name: str) -> list[str]:
    if name.startswith("arn:"):
        operation, asked = "list_entities_for_policy", {"PolicyArn": name}
    elif name.startswith("group/"):
        operation, asked = "get_group", {"GroupName": resource_name(name)}
    else:
        return []
    pages = (await account.client("iam")).get_paginator(operation).paginate(**asked)
    return _principals_in(await unless_missing(pages.build_full_result()) or {})


def _principals_in(answer: dict[str, Any]) -> list[str]:
    return [
        f"{of.lower()}/{entity[f'{of}Name']}"
        for of in _TYPES
        for entity in answer.get(f"Policy{of}s") or answer.get(f"{of}s", ())
    ]


async def _read_holder(account: Account, name: str) -> dict[Slot, Grant] | None:
    iam = await account.client("iam")
    found = await (read_policy if name.startswith("arn:") else read_principal)(iam, name)
    if found and found.unread:
        kind = name.partition("/")[0].title()
        raise NoAccessError(f"access is denied; allow iam:Get{kind} and iam:List*")
    if found and found.subject.startswith("policy/"):
        return by_slot([*found.grants, *await _read_versions(account, name)])
    return found and by_slot(found.grants)


def _links(grants: Iterable[Grant]) -> list[str]:
    names = (grant.name for grant in grants if grant.link)
    return [name if name.startswith("arn:") else f"group/{name}" for name in names]


def _key_of(name: str) -> str:
    return subject_key(policy_subject(name) if name.startswith("arn:") else name)
