import msgspec

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.services import GLOBAL_SERVICES

_PARTITION_OF_REGION = {
    "us-gov-": "aws-us-gov",
    "cn-": "aws-cn",
    "eusc-": "aws-eusc",
    "us-iso": "aws-iso",
    "eu-iso": "aws-iso",
}


class Event(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What is kept of one API call. Stored by position, so a new field goes last."""

    id: str
    time: int
    action: str
    caller: str | None = None
    session: str | None = None
    tool: str | None = None
    region: str | None = None
    request_id: str | None = None
    error_code: str | None = None
    error_message: str | None = None
    document: str | None = None
    policy_arn: str | None = None
    source_identity: str | None = None
    on_behalf_of: str | None = None
    """The id of the Identity Center user, in its identity store."""
    in_console: bool = False
    """The credentials came from a console session, as CloudShell's do."""

    @property
    def by_person(self) -> bool:
        """Whether the caller works in the console or through Identity Center."""
        is_permission_set = "/AWSReservedSSO_" in (self.caller or "")
        return self.in_console or self.tool == "console" or is_permission_set

    @property
    def service_region(self) -> str | None:
        """The region of the call, or None if its service is global."""
        return None if self.action.partition(":")[0] in GLOBAL_SERVICES else self.region

    def brief(self) -> "Event":
        """The same without its bulky fields."""
        if self.document is None and self.error_message is None:
            return self
        return msgspec.structs.replace(self, document=None, error_message=None)


def partition_of(event: Event) -> str:
    region = event.region or ""
    by_region = (name for start, name in _PARTITION_OF_REGION.items() if region.startswith(start))
    return Arn.parse(event.caller).partition or next(by_region, "aws")
