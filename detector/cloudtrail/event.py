import msgspec

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.services import GLOBAL_SERVICES, partition_of_region
from detector.cloudtrail.tools import TOOLS


class Event(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The fields that are kept of one API call. Stored by position, so a new field goes last."""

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
        return is_person(self.caller, self.tool, in_console=self.in_console)

    @property
    def service_region(self) -> str | None:
        """The region of the call, or None if its service is global."""
        return None if self.action.partition(":")[0] in GLOBAL_SERVICES else self.region

    def is_of_run(self, other: "Event") -> bool:
        """Whether both calls are of one run: one caller's session, or any of a controller's."""
        tool = TOOLS.get(self.tool or "")
        is_controller = tool is not None and tool.reconciles
        return self.caller == other.caller and (is_controller or self.session == other.session)

    def brief(self) -> "Event":
        """The event without its document and error message."""
        if self.document is None and self.error_message is None:
            return self
        return msgspec.structs.replace(self, document=None, error_message=None)


def is_person(caller: str | None, tool: str | None, *, in_console: bool) -> bool:
    """Whether the caller works in the console or through Identity Center."""
    return in_console or tool == "console" or "/AWSReservedSSO_" in (caller or "")


def partition_of(event: Event) -> str:
    return Arn.parse(event.caller).partition or partition_of_region(event.region or "")
