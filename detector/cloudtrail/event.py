import msgspec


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

    def brief(self) -> "Event":
        """The same without its bulky fields."""
        return msgspec.structs.replace(self, document=None, error_message=None)
