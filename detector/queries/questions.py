"""The questions, as the command line and the API both put them. Times are as a user types them."""

from collections.abc import Callable
from typing import Annotated, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from detector.report.access import Json

LONGEST_SEARCH = 4000
Limit = Annotated[int, Meta(ge=1, le=1000)]


class Asked(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A question: the fields that all kinds have."""

    account: str | None = None
    """An id or a name."""
    cursor: str | None = None
    """The `next_cursor` of the page before."""

    route: ClassVar[str]
    paged: ClassVar[tuple[str, ...]] = ()
    """The lists of the answer that go on from page to page."""


class Question(Asked, frozen=True, kw_only=True):
    """A subject's history."""

    subject: str
    region: str | None = None
    since: str | None = None
    at: str | None = None
    limit: Limit = 100

    route = "history"


class CanQuestion(Question, frozen=True, kw_only=True):
    action: str
    resource: str | None = None
    principal: str | None = None
    context: list[str] = []
    """Condition keys, as KEY=VALUE. A key given twice is a list, and `KEY=` is absent."""

    route = "can"


class ChangesQuestion(Asked, frozen=True, kw_only=True):
    caller: str | None = None
    """A part of the caller's ARN, session, source identity or Identity Center user."""
    since: str | None = None
    until: str | None = None
    limit: Limit = 100

    route = "changes"
    paged = ("changes",)


class UsageQuestion(Asked, frozen=True, kw_only=True):
    subject: str
    region: str | None = None
    since: str | None = None

    route = "usage"
    paged = ("calls", "denied", "used_by", "holders")


class WhoCanQuestion(Asked, frozen=True, kw_only=True):
    action: str
    resource: str
    region: str | None = None
    at: str | None = None
    context: list[str] = []

    route = "who-can"
    paged = ("principals",)


class SearchQuestion(Asked, frozen=True, kw_only=True):
    q: Annotated[str, Meta(max_length=LONGEST_SEARCH)]
    """A part of a name, an ARN, an incident's id, or a pasted error."""

    route = "search"


class ActivityQuestion(Asked, frozen=True, kw_only=True):
    """The calls and changes of a `subject`, or of an `incident`'s subject around its start."""

    subject: str | None = None
    incident: str | None = None
    region: str | None = None
    since: str | None = None
    until: str | None = None

    route = "activity"


def whole_answer(ask: Callable[[Asked], Json], question: Asked) -> Json:
    """The answer from all its pages. Changes with no start in time end at their `limit`."""
    whole = ask(question)
    while cursor := whole["next_cursor"]:
        following = replace(question, cursor=cursor)
        if isinstance(following, ChangesQuestion) and not following.since:
            if (left := following.limit - len(whole["changes"])) <= 0:
                break
            following = replace(following, limit=left)
        page = ask(following)
        if question.route == "history":  # It is oldest first, and paged from the newest.
            page["changes"] += whole["changes"]
        whole = page | {key: whole[key] + page[key] for key in question.paged}
    return whole
