"""Where to go from an incident: the AWS console, and the command that undoes it."""

import shlex
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from detector.cloudtrail.event import partition_of
from detector.correlation.incident import Incident
from detector.recovery.commands import recoveries
from detector.report.fallback import or_in_brief

_CONSOLES = {
    "aws": "https://console.aws.amazon.com",
    "aws-us-gov": "https://console.amazonaws-us-gov.com",
    "aws-cn": "https://console.amazonaws.cn",
}


def console_url(incident: Incident) -> str | None:
    """None for a subject with no page of its own, or a partition with no known console."""
    console = _CONSOLES.get(partition_of(incident.latest))
    kind, _, name = incident.subject.partition("/")
    if console is None or not name:
        return None
    name, region = quote(name, safe=""), quote(incident.latest.region or "", safe="")
    match kind:
        case "role" | "user" | "group":
            return f"{console}/iam/home#/{kind}s/details/{name}"
        case "policy" if arn := incident.latest.policy_arn:
            return f"{console}/iam/home#/policies/details/{quote(arn, safe='')}"
        case "policy":
            return f"{console}/iam/home#/policies"
        case "bucket":
            return f"{console}/s3/buckets/{name}?tab=permissions"
        case "key" if region:
            return f"{console}/kms/home?region={region}#/kms/keys/{name}"
    return None


def restore_command(
    incidents: Iterable[Incident], store: Sequence[str], alert_id: str | None = None
) -> str | None:
    """`detector restore` for an alert, or else for these incidents. None if it has nothing to do.

    `store` is the option that says where they are kept, if that is known.
    """
    still_open = [each for each in incidents if each.missing]
    if not any(map(_has_command, still_open)):
        return None
    what = ["--alert", alert_id] if alert_id else [each.id for each in still_open]
    return shlex.join(["detector", "restore", *what, *store])


@or_in_brief
def _has_command(incident: Incident) -> bool:
    return any(recovery.step.command for recovery in recoveries(incident))
