"""What `check` asks of a ledger and its usage, all at once, and the answer as it is kept."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from detector.check.replay.recorded import Recorded
from detector.check.review.generated import Match
from detector.check.review.model import Held
from detector.check.review.organization import Organization, Step
from detector.cloudtrail.subjects import SubjectKey
from detector.usage.calls import Use

MOST_HOLDERS = 20_000

Pattern = tuple[str | None, str]
"""An account, and a subject with wildcards."""


class Wanted(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A key's account may be a label, whose id the first of its holders to be found tells."""

    changing: list[SubjectKey] = []
    """The holders whose grants and calls are wanted, with those of whoever has them."""
    others: list[SubjectKey] = []
    """The holders whose grants alone are wanted."""
    patterns: list[Pattern] = []
    """Whatever fits one counts as changing."""
    steps: list[list[Step]] = []
    """Changes to the organisation. All the calls of the accounts that they bind are wanted."""
    account: str | None = None
    since: Annotated[int, Meta(ge=0)] = 0
    after: SubjectKey | None = None
    """The `next` of the last answer."""


class HolderCalls(NamedTuple):
    key: SubjectKey
    """With the subject as it is spelled."""
    calls: list[tuple[Use, int]]
    """Each with the start of the minute in which it last succeeded."""
    unused: list[str]
    """The services that the last-accessed report shows a role not to have used."""


class Facts(Struct, kw_only=True):
    held: list[tuple[SubjectKey, Held | None]]
    matches: list[tuple[Pattern, list[Match]]]
    organization: Organization
    recorded: list[Recorded]
    usage: list[HolderCalls]
    next: SubjectKey | None = None
    """The last holder in `usage`, if there was no room for all."""


Fetch = Callable[[Wanted], Facts]


class Stored:
    """Answers the review's questions from one fetch.

    Until `fetch` it knows nothing and notes what it is asked, so a dry run of the review tells what
    to fetch. Whatever else is asked later costs a fetch of its own.
    """

    def __init__(self, fetch: Fetch, account: str | None, since: int) -> None:
        self.organization = Organization()
        self.recorded: dict[str | None, Recorded] = {}
        self._fetch, self._wanted = fetch, Wanted(account=account, since=since)
        self._held: dict[SubjectKey, Held | None] = {}
        self._matches: dict[Pattern, list[Match]] = {}
        self._accounts: dict[str | None, str | None] = {}
        """By label, the id that was found for it."""
        self._first: Facts | None = None

    def lookup(self, account: str | None, subject: str) -> Held | None:
        if (key := SubjectKey.of(account, subject)) not in self._held:
            self._held[key] = None
            if self._first:
                found = self._accounts.get(account) or self._wanted.account
                self._keep(self._fetch(Wanted(others=[key], account=found)))
        if (held := self._held[key]) is None:
            return None
        return held._replace(grants=[grant._replace(subject=subject) for grant in held.grants])

    def search(self, account: str | None, pattern: str) -> list[Match]:
        return self._matches.setdefault((account, pattern), [])

    def fetch(self, changing: Iterable[SubjectKey], steps: list[list[Step]]) -> None:
        changing, patterns = set(changing), list(self._matches)
        others = sorted(self._held.keys() - changing, key=str)
        self._wanted = replace(
            self._wanted,
            changing=sorted(changing, key=str),
            others=others,
            patterns=patterns,
            steps=steps,
        )
        self._first = self._keep(self._fetch(self._wanted))
        self.organization = self._first.organization

    def usage(self) -> Iterator[HolderCalls]:
        """The calls of all that was asked for. More than one answer holds come a part at a time."""
        facts = self._first
        while facts:
            yield from facts.usage
            following = facts.next and replace(self._wanted, after=facts.next)
            facts = self._keep(self._fetch(following)) if following else None

    def _keep(self, facts: Facts) -> Facts:
        self._held.update(facts.held)
        self._matches.update(facts.matches)
        self._accounts |= {key.account: held.account for key, held in facts.held if held}
        self.recorded |= {one.account: one for one in facts.recorded}
        return facts
