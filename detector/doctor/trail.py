"""Checks the trails: EventBridge gets CloudTrail's events only while one is logging them."""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from detector.doctor.result import Result, Status, not_checked
from detector.sources.aws import AWS_ERRORS, aws_client

PERMISSIONS = "cloudtrail:DescribeTrails, GetTrailStatus and GetEventSelectors"
_BEST_FIRST = (Status.OK, Status.UNKNOWN, Status.WARN, Status.FAIL)
_KMS = "kms.amazonaws.com"

Trail = dict[str, Any]


async def trails_in(region: str) -> list[Trail]:
    """The trails that cover the region, the organisation's and multi-region ones included."""
    async with aws_client("cloudtrail", region) as cloudtrail:
        return list((await cloudtrail.describe_trails(includeShadowTrails=True))["trailList"])


async def check_trail(region: str, *, for_iam: bool) -> Result:
    """Checks that at least one trail logs the region."""
    try:
        trails = await trails_in(region)
    except AWS_ERRORS as error:
        return not_checked("trail", region, error, PERMISSIONS)
    if not trails:
        return Result(
            "trail",
            Status.FAIL,
            f"no trail covers {region}, and without one no CloudTrail event is delivered",
            "Create one with `aws cloudtrail create-trail --name NAME --s3-bucket-name BUCKET "
            "--is-multi-region-trail`, then `aws cloudtrail start-logging --name NAME`.",
        )
    results = [await judge_trail(trail, region, for_iam=for_iam) for trail in trails]
    return min(results, key=lambda result: _BEST_FIRST.index(result.status))


async def judge_trail(trail: Trail, region: str, *, for_iam: bool) -> Result:
    name, arn, home = trail["Name"], trail["TrailARN"], trail.get("HomeRegion", region)
    try:
        async with aws_client("cloudtrail", home) as cloudtrail:
            status = await cloudtrail.get_trail_status(Name=arn)
            selectors = await cloudtrail.get_event_selectors(TrailName=arn)
    except AWS_ERRORS as error:
        return not_checked("trail", f"trail {name}", error, PERMISSIONS)

    def mend(verdict: Status, problem: str, command: str) -> Result:
        fix = f"Run `aws cloudtrail {command} {arn} --region {home}`."
        return Result("trail", verdict, f"trail {name} {problem}", fix)

    if not status["IsLogging"]:
        return mend(Status.FAIL, "is not logging", "start-logging --name")
    if for_iam and not trail.get("IncludeGlobalServiceEvents"):
        command = "update-trail --include-global-service-events --name"
        return mend(Status.FAIL, "leaves out global services, and IAM is one", command)
    management = list(_management_selectors(selectors))
    logged = {kind for calls, _ in management for kind in calls}
    fix = "Have its event selectors take management events, both read and write."
    if "writes" not in logged:
        return Result("trail", Status.FAIL, f"trail {name} logs no management writes", fix)
    if "reads" not in logged:
        detail = f"trail {name} logs no read-only calls, which most denials are"
        return Result("trail", Status.WARN, detail, fix)
    if failure := status.get("LatestDeliveryError"):
        detail = f"trail {name} cannot deliver its files: {failure}"
        return Result("trail", Status.WARN, detail, "Mend its bucket's policy, or its key's.")
    if all(_KMS in excluded for _, excluded in management):
        detail = f"trail {name} leaves out KMS, so a lost key policy or a denied key goes unseen"
        return Result("trail", Status.WARN, detail, f"Stop its event selectors excluding {_KMS}.")
    return Result("trail", Status.OK, f"trail {name} is logging {region}")


def _management_selectors(selectors: dict[str, Any]) -> Iterator[tuple[set[str], Container[str]]]:
    """The calls that each selector of management events logs, and the sources it excludes."""
    both, only = {"reads", "writes"}, {"ReadOnly": {"reads"}, "WriteOnly": {"writes"}}
    basic, advanced = selectors.get("EventSelectors"), selectors.get("AdvancedEventSelectors")
    if not (basic or advanced):
        yield both, ()
    for selector in basic or ():
        if selector.get("IncludeManagementEvents", True):
            calls = only.get(selector.get("ReadWriteType"), both)
            yield calls, selector.get("ExcludeManagementEventSources", ())
    for selector in advanced or ():
        fields = defaultdict(dict, {field["Field"]: field for field in selector["FieldSelectors"]})
        if "Management" in fields["eventCategory"].get("Equals", ()):
            values = fields["readOnly"].get("Equals", ())
            calls = {"reads" if value == "true" else "writes" for value in values} or both
            yield calls, fields["eventSource"].get("NotEquals", ())
