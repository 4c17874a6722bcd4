"""What `check` asks of a ledger and its usage, and the answers as they are kept.

It asks for a list of items. An answer has the facts of as many as one short turn allows, and names
the further items that those lead to, such as a policy's holders. A usual change takes one answer.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from detector.check.replay.recorded import Recorded
from detector.check.review.generated import Match
from detector.check.review.model import Held
from detector.check.review.organization import Organization, OrganizationChange
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey
from detector.usage.calls import Use

MOST_ITEMS = 1000

Pattern = tuple[str | None, str]
"""An account, and a subject with wildcards."""
Placed = list[tuple[str | None, str | None]]
"""Each account that a change gives only a label or nothing for, with the id that was found."""
Kind = Literal["change", "grants", "matches", "calls", "callers", "organization"]


class Item(NamedTuple):
    """One thing that is wanted.

    | Kind | Wants |
    |---|---|
    | grants | What a holder has, and the `grants` of its policies and groups |
    | calls | A holder's calls. Its subject keeps its case |
    | change | Both, and the `change` of whoever has that policy or is in that group |
    | matches | The holders that fit a pattern, and the `change` of each |
    | callers | The `calls` of an account's roles and users |
    | organization | Its accounts, units and policies |
    """

    kind: Kind
    account: str | None = None
    subject: Annotated[str, Meta(max_length=2048)] = ""
    region: str | None = None

    @classmethod
    def of(cls, kind: Kind, account: str | None, subject: str) -> "Item":
        return cls(kind, *SubjectKey.of(account, subject))


class Wanted(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request for facts."""

    items: Annotated[list[Item], Meta(max_length=MOST_ITEMS)]
    account: str | None = None
    placed: Placed = []
    since: Annotated[int, Meta(ge=0, le=2**53)] = 0


class HolderCalls(NamedTuple):
    key: SubjectKey
    """The holder, with its subject in its own case."""
    calls: list[tuple[Use, int]]
    """Each call, with the start of the minute in which it last succeeded."""
    unused: list[str]
    """The services that the last-accessed report shows a role not to have used."""


class Facts(Struct, kw_only=True):
    """The answer to a request."""

    done: list[Item] = []
    more: list[Item] = []
    """The items that those lead to, and for which there was no time."""
    held: list[tuple[SubjectKey, Held | None]] = []
    matches: list[tuple[Pattern, list[Match]]] = []
    recorded: list[Recorded] = []
    usage: list[HolderCalls] = []
    organization: Organization | None = None
    accounts: list[str] = []
    """With the organization, the accounts that have usage."""


Fetch = Callable[[Wanted], Facts]


class Stored:
    """Answers the review's questions from what it has fetched.

    Until `fetch` it knows nothing and notes what it is asked, so a dry run of the review tells what
    to fetch. Whatever else is asked later costs a fetch of its own.
    """

    def __init__(self, fetch: Fetch, account: str | None, since: int) -> None:
        self.organization = Organization()
        self.recorded: dict[str | None, Recorded] = {}
        self._fetch, self._account, self._since = fetch, account, since
        self._held: dict[SubjectKey, Held | None] = {}
        self._matches: dict[Pattern, list[Match]] = {}
        self._placed: dict[str | None, str | None] = {}
        self._accounts: list[str] = []
        self._usage: list[HolderCalls] = []
        self._has_fetched = False
        # Calls are fetched last, and replayed as they come. These two are ordered sets.
        self._left: dict[Item, None] = {}
        self._calls_left: dict[Item, None] = {}
        self._done: set[Item] = set()

    def lookup(self, account: str | None, subject: str, region: str | None) -> Held | None:
        if (key := SubjectKey.of(account, subject, region)) not in self._held:
            self._held[key] = None
            if self._has_fetched:
                self._fetch_holders([Item("grants", *key)])
        if (held := self._held[key]) is None:
            return None
        return held._replace(grants=[grant._replace(subject=subject) for grant in held.grants])

    def search(self, account: str | None, pattern: str) -> list[Match]:
        return self._matches.setdefault((account, pattern), [])

    def fetch(self, changing: Iterable[SubjectKey], with_organization: bool) -> None:
        # Roles and users come first: their names are the likeliest to tell the account.
        changing = sorted(changing, key=lambda k: (not k.subject.startswith(CALLER_KINDS), str(k)))
        others = sorted(self._held.keys() - set(changing), key=str)
        self._has_fetched = True
        self._fetch_holders(
            [
                *(Item("matches", *pattern) for pattern in self._matches),
                *(Item("change", *key) for key in changing),
                *(Item("grants", *key) for key in others),
                *[Item("organization")] * with_organization,
            ]
        )

    def usage(self, changes: list[OrganizationChange]) -> Iterator[HolderCalls]:
        """The calls of the changing holders, and of the accounts that the SCPs bind anew."""
        bound = (
            account
            for account in self._accounts
            if any(change.bindings(account) for change in changes)
        )
        self._add(Item("callers", account) for account in bound)
        given: set[SubjectKey] = set()
        while self._usage or self._calls_left:
            if not self._usage:
                self._fetch_some(self._calls_left)
                self._fetch_holders([])
            fetched, self._usage = self._usage, []
            for calls in fetched:
                if calls.key not in given:  # Two answers may each be led to the same holder.
                    given.add(calls.key)
                    yield calls

    def _fetch_holders(self, items: list[Item]) -> None:
        self._add(items)
        while self._left:
            self._fetch_some(self._left)

    def _add(self, items: Iterable[Item]) -> None:
        for item in items:
            if item not in self._done:
                self._line_of(item)[item] = None

    def _line_of(self, item: Item) -> dict[Item, None]:
        return self._calls_left if item.kind in ("calls", "callers") else self._left

    def _fetch_some(self, line: dict[Item, None]) -> None:
        items, placed = list(islice(line, MOST_ITEMS)), list(self._placed.items())
        facts = self._fetch(
            Wanted(items=items, account=self._account, placed=placed, since=self._since)
        )
        self._done.update(facts.done)
        for item in facts.done:
            self._line_of(item).pop(item, None)
        self._add(facts.more)
        self._held.update(facts.held)
        self._matches.update(facts.matches)
        found = ((key.account, held.account) for key, held in facts.held if held)
        self._placed.update(pair for pair in found if pair[0] != pair[1])
        self.recorded |= {recorded.account: recorded for recorded in facts.recorded}
        self._usage += facts.usage
        if facts.organization:
            self.organization, self._accounts = facts.organization, facts.accounts
