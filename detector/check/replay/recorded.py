"""Which kinds of call an account's events were seen to hold. No usage is not no use."""

from typing import Any, NamedTuple

from detector.util.durations import format_time


class Recorded(NamedTuple):
    """The stored usage of one account, within the period that was asked for."""

    account: str | None
    first_at: int
    last_at: int
    kinds: list[str]
    """`read`, `write` and `data`; each service that was seen of those that a trail may leave out;
    and each `bucket_kind`."""

    def as_json(self) -> dict[str, Any]:
        period = {"from": format_time(self.first_at), "to": format_time(self.last_at)}
        return {"account": self.account, **period, "seen": self.kinds}


def bucket_kind(name: str) -> str:
    """Stands for one bucket's data events, which a trail may log alone. No name is any bucket."""
    return f"bucket/{name or '*'}"
