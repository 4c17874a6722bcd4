"""The few fields of a record that are decoded first. All the rest is skipped, in C."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

import msgspec

from detector.decoding.records import LONGEST_ERROR_CODE, LONGEST_NAME, account_id

_NO_TIME = datetime.min.replace(tzinfo=UTC)


class Skim(msgspec.Struct, gc=False, rename="camel"):
    """A record, or an EventBridge envelope. Any other type in a field fails the skim."""

    # In CloudTrail's order, in which they are quickest to match.
    event_time: Annotated[datetime, msgspec.Meta(tz=True)] = _NO_TIME
    event_source: str = ""
    event_name: str = ""
    aws_region: str = ""
    error_code: str | None = None
    read_only: bool | None = None
    recipient_account_id: str = ""
    account: str = ""
    detail: "Skim | None" = None
    insight_details: None = None
    records: None = msgspec.field(default=None, name="Records")

    def enclosed(self) -> "Skim":
        """The record in an EventBridge envelope, if the two agree on the account. Or else this."""
        detail = self.detail
        agrees = detail and not self.event_name and self.account == detail.recipient_account_id
        return detail if detail and agrees else self

    @property
    def is_plain(self) -> bool:
        """Whether it is a record as CloudTrail writes them, which needs no further checks."""
        return (
            self.event_time is not _NO_TIME
            and "." in self.event_source
            and not self.event_source.startswith("aws:")
            and len(self.event_source) <= LONGEST_NAME
            and len(self.error_code or "") <= LONGEST_ERROR_CODE
            and 0 < len(self.event_name) <= LONGEST_NAME
            and self.recipient_account_id.isdigit()
            and account_id(self.recipient_account_id) is not None
        )


class Caller(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    arn: str | None = None
    account_id: str | None = None
    user_name: str | None = None
    invoked_by: str | None = None
    identity_provider: str | None = None


class Named(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The parameters of a request that can tell its resource."""

    bucket_name: str | None = None
    certificate_arn: str | None = None
    copy_source: str | None = msgspec.field(default=None, name="x-amz-copy-source")
    function_name: str | None = None
    index_name: str | None = None
    load_balancer_arn: str | None = None
    log_group_name: str | None = None
    policy_arn: str | None = None
    qualifier: str | None = None
    queue_url: str | None = None
    registry_id: str | None = None
    repository_name: str | None = None
    resource_arn: str | None = None
    resource_name: str | None = None
    role_arn: str | None = None
    secret_id: str | None = None
    state_machine_arn: str | None = None
    stream_name: str | None = None
    table_name: str | None = None
    target_group_arn: str | None = None
    task_definition: str | None = None
    topic_arn: str | None = None
    version_id: str | int | None = None


class Listed(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """One of a record's `resources`."""

    account_id: str | None = None
    arn: str | None = msgspec.field(default=None, name="ARN")


# A literal is neither copied nor hashed for each record. One with another value is parsed in full.
_EventType = Literal[
    "AwsApiCall", "AwsConsoleAction", "AwsConsoleSignIn", "AwsServiceEvent", "AwsVpceEvent"
]
_EventCategory = Literal["Management", "Data", "NetworkActivity"]


class Additional(msgspec.Struct, frozen=True, gc=False):
    service: str | None = None


class _CallerSkim(Skim, gc=False, rename="camel"):
    """A skim that also says who made what kind of call."""

    user_identity: Caller | None = None
    additional_event_data: Additional | None = None
    event_type: _EventType | None = None
    event_category: _EventCategory | None = None


class CallSkim(_CallerSkim, gc=False, rename="camel"):
    """A skim with what a replay needs: the event's id, and its whole request."""

    event_id: str = msgspec.field(default="", name="eventID")
    request_parameters: msgspec.Raw = msgspec.Raw(b"null")
    resources: msgspec.Raw = msgspec.Raw(b"null")
    detail: "CallSkim | None" = None


class UseSkim(_CallerSkim, gc=False, rename="camel"):
    """A skim with what usage needs. All its parts can be hashed."""

    request_parameters: Named | str | None = None
    resources: tuple[Listed, ...] | None = None
    session_credential_from_console: str | bool | None = None
    detail: "UseSkim | None" = None


_Record = TypeVar("_Record")


class TrailOf(msgspec.Struct, Generic[_Record], forbid_unknown_fields=True, rename="pascal"):
    records: list[_Record]


class Skimmer(NamedTuple):
    """Decoders of one record and of a trail file. Both raise ValueError or RecursionError."""

    record: Callable[[bytes], Skim]
    trail: Callable[[bytes], TrailOf[Skim]]


def skimmer_for(kind: type[Skim]) -> Skimmer:
    trail = TrailOf[kind]  # type: ignore[valid-type]  # msgspec reads the type at run time.
    return Skimmer(msgspec.json.Decoder(kind).decode, msgspec.json.Decoder(trail).decode)
