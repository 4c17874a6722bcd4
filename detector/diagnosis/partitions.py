"""An ARN in the wrong partition, and the ARN to write in its place."""

import re
from dataclasses import replace

from detector.cloudtrail.services import partition_of_region
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.finding import Cause, Diagnosis

_PLACES = {"aws": "the commercial regions", "aws-us-gov": "GovCloud", "aws-cn": "China"}
_ARN = re.compile(
    r"arn:(?P<partition>\$\{[^}]{1,60}\}|[^:\s]{0,60})"
    r"(?P<rest>:[a-z0-9-]{1,60}:(?P<region>[^:\s]{0,60}):[^:\s]{0,60}:[^\s\"()]{1,300})"
)
_REGION = re.compile(r"\b(?:us-gov|cn|us|eu|ap|ca|sa|me|af|il|mx)-[a-z]{4,9}-\d\b")
_FROM_ACCOUNT = (
    "Take the partition from the account: data.aws_partition in Terraform, AWS::Partition in "
    "CloudFormation."
)


def partition_shown(text: str, refused: str) -> str | None:
    """The one partition besides the refused one that the text's ARNs and regions show."""
    shown = {match["partition"] for match in _ARN.finditer(text)} & _PLACES.keys()
    shown |= set(map(partition_of_region, _REGION.findall(text)))
    shown.discard(refused)
    return shown.pop() if len(shown) == 1 else None


def partition_fix(arn: str, partition: str | None) -> str:
    """The advice for an ARN that belongs in `partition`, or if that is None in any other."""
    if not (parts := _ARN.match(arn)):
        return (
            "Write each as arn:partition:service:region:account:resource. The partition is aws, "
            "aws-us-gov or aws-cn."
        )
    others = (f"arn:{name}{parts['rest']} in {_PLACES[name]}" for name in _PLACES)
    choices = [choice for choice in others if not choice.startswith(f"arn:{parts['partition']}:")]
    right = f"arn:{partition}{parts['rest']}" if partition else ", or ".join(choices)
    has_region = _REGION.fullmatch(parts["region"])
    is_elsewhere = has_region and partition_of_region(parts["region"]) == parts["partition"]
    return (
        f"Write {right}{', with a region of that partition' * bool(is_elsewhere)}. {_FROM_ACCOUNT}"
    )


def in_policy(refusal: Refusal, captured: Captured) -> Diagnosis:
    partition, arn = captured["partition"], captured["resource"].replace(" ", "")
    fix = partition_fix(arn, partition_shown(refusal.context + refusal.message, partition))
    if partition in _PLACES:
        about = "too few"
        detail = f'The account is not in the partition {partition}, which Resource "{arn}" names.'
    else:
        about = "partition|too few"
        detail = f'Resource "{arn}" has the wrong partition, or lacks a field.'
    if fault := refusal.fault(Cause.INVALID_RESOURCE, about):
        return replace(fault, fix=fix) if "partition" in fault.detail else fault
    return Diagnosis(Cause.INVALID_RESOURCE, detail, fix)


def in_request(refusal: Refusal, _: Captured) -> Diagnosis:
    """Diagnoses "Invalid ARN partition", which leaves it to the tool to name the ARN."""
    named = _ARN.search(refusal.context)
    arn, refused = (named[0], named["partition"]) if named else ("", "")
    detail = f"{arn or 'An ARN in the request'} is not in the account's partition."
    fix = partition_fix(arn, partition_shown(refusal.context, refused))
    return Diagnosis(Cause.INVALID_ARN, detail, fix)
