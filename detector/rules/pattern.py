"""The EventBridge pattern: a fixed part that serves the built-ins, and what other rules add.

Successful reads have a pattern of their own, for a second rule that is deployed only on request.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from detector.cloudtrail.error_codes import RECORDED_DENIAL_CODES
from detector.rules.loading import builtin_rules
from detector.rules.needs import DENIALS, Need, needs_of
from detector.rules.schema import Rule

Pattern = dict[str, Any]

QUOTA = 2048
# The Terraform module adds a test of `source`, and EventBridge counts that too.
_MAX_CHARACTERS = QUOTA - len(',"source":[{"prefix":"aws."}]')
_ABSENT = {"exists": False}
# Agents and AWS's own services make these writes all day, and no access depends on them.
_CHATTY = (
    *("CreateLogStream", "PutEvaluations", "SubmitContainerStateChange", "SubmitTaskStateChange"),
    *("PutComplianceItems", "PutInventory", "UpdateInstanceAssociationStatus"),
    *("UpdateInstanceInformation", "CreateTags", "DeleteTags", "CreateNetworkInterface"),
    *("AttachNetworkInterface", "DetachNetworkInterface", "DeleteNetworkInterface"),
)
_MANAGEMENT_WRITES = {
    "eventCategory": ["Management", _ABSENT],
    "eventName": [{"anything-but": _CHATTY}],
    "readOnly": [False, _ABSENT],
}
SUCCESSFUL_READS: Pattern = {
    "detail-type": ["AWS API Call via CloudTrail"],
    "detail": {
        "eventCategory": ["Management", _ABSENT],
        "readOnly": [True],
        "errorCode": [_ABSENT],
        # It needs no permission, so usage does not keep it.
        "eventName": [{"anything-but": ["GetCallerIdentity"]}],
        # EventBridge assumes a role to forward an event, and that read must not be forwarded too.
        "userIdentity": {"invokedBy": [{"anything-but": ["events.amazonaws.com"]}, _ABSENT]},
    },
}


def forwarding_for(rules: Iterable[Rule]) -> tuple[Pattern, str | None]:
    """The pattern, and a warning if it forwards much more than the rules need."""
    # A name does not say whether its call is a management write, so other rules' calls are named.
    served = {need for rule in builtin_rules().values() for need in needs_of(rule)}
    everything = {"detail-type": [{"suffix": "via CloudTrail"}]}
    needs = {DENIALS, Need(failed=True, write=True)}
    for rule in rules:
        needs |= {need for need in needs_of(rule) if not any(s.covers(need) for s in served)}
        if Need() in needs:
            return everything, f"{rule.id} can match any call, so the pattern forwards every event"
    warning = None
    for length in (64, 12, 6, 3, 0):  # Shorter names are fewer, and match more.
        pattern = everything | {"detail": {"$or": [_MANAGEMENT_WRITES, *_branches(needs, length)]}}
        if len(compact(pattern)) <= _MAX_CHARACTERS:
            return pattern, warning
        warning = f"the pattern was widened to fit EventBridge's {QUOTA:,} characters"
    return everything, warning


def compact(pattern: Pattern) -> str:
    return orjson.dumps(pattern).decode()


def _branches(needs: set[Need], name_length: int) -> Iterator[Pattern]:
    """Needs that test the same fields share a branch, since few services share an event name."""
    alike = defaultdict(list)
    for need in sorted(needs):
        alike[need.source == "*", need.name == "*", need[2:]].append(need)
    for group in alike.values():
        sources = sorted({need.source.rstrip("*") for need in group} - {""})
        # A prefix allows for an API version after a name, and for `Exception` after a code.
        names = sorted({need.name.rstrip("*")[:name_length] for need in group} - {""})
        denials = [{"prefix": code} for code in RECORDED_DENIAL_CODES]
        branch = {
            "eventSource": [{"prefix": source} for source in sources],
            "eventName": [{"prefix": {"equals-ignore-case": name}} for name in names],
            "errorCode": denials if group[0].denied else group[0].failed and [{"exists": True}],
            "readOnly": group[0].write and [False, _ABSENT],
        }
        yield {field: tests for field, tests in branch.items() if tests}
