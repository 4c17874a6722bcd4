"""Turns what IAM says into entries, for the ledger and for the rules that follow items."""

from collections.abc import Iterator

from msgspec.structs import replace

from detector.access.grants import GrantChange, GrantKind
from detector.access.ledger import FOREVER, Ledger
from detector.access.losses import SNAPSHOT_ACTION
from detector.access.named import notes_on_roles
from detector.access.observed import Observed, differences
from detector.cloudtrail.call import Call
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry, EventRole, RuleMatch, TimelineEntry
from detector.rules.selector import Selector


def snapshot_entries(
    ledger: Ledger, account: str | None, observed: Observed, dated: int, read_at: int
) -> list[TimelineEntry]:
    """An IAM snapshot's entries: puts count from `dated`, and removals from `read_at`.

    IAM is eventually consistent. So a stale answer sorts before the removal that it has missed,
    and a removal that it shows sorts after the call that made it.
    """
    key = SubjectKey.of(account, observed.subject)
    puts, removals = differences(ledger, key, observed, dated)
    entries = [Entry(observed.subject, _event(dated), grants=puts)]
    if removals:
        entries.append(Entry(observed.subject, _event(read_at, ":gone"), grants=removals))
    return [*((key, entry) for entry in entries), *_missing_notes(ledger, key, observed, dated)]


def _missing_notes(
    ledger: Ledger, key: SubjectKey, observed: Observed, dated: int
) -> Iterator[TimelineEntry]:
    """The notes on the roles that the holder's trust policy names, where no event has left one."""
    for grant in observed.grants:
        for notes, note in notes_on_roles(key, grant):
            if note.slot not in ledger.slots(notes, FOREVER):
                # Many holders may name one role, and each needs an event of its own.
                yield notes, Entry(notes.subject, _event(dated, f":{key}"), grants=(note,))


def with_items(entry: Entry, observed: Observed, selector: Selector) -> Entry:
    """The entry, showing each rule the policies that it would have seen applied."""
    kind = observed.subject.partition("/")[0].title()
    inline = {name: text or "" for name, text in observed.named(GrantKind.INLINE).items()}
    held: dict[str, list[str]] = {}
    for action, parameter, names in (
        (f"Put{kind}Policy", "policyName", inline),
        (f"Attach{kind}Policy", "policyArn", observed.named(GrantKind.ATTACHMENT)),
    ):
        for match in _matches(selector, action, observed.subject, {parameter: "any"}):
            if match.role is EventRole.APPLY:
                held.setdefault(match.rule, []).extend(names)
    matches = tuple(
        RuleMatch(rule, EventRole.SNAPSHOT, None, tuple(names)) for rule, names in held.items()
    )
    used = observed.last_used and int(observed.last_used.timestamp())
    return replace(entry, matches=matches, documents=inline, last_used_at=used)


def deletion_entry(account: str, subject: str, dated: int, selector: Selector) -> TimelineEntry:
    """The entry that says that IAM no longer has a principal."""
    found = _matches(selector, f"Delete{subject.partition('/')[0].title()}", subject, {})
    matches = tuple(match for match in found if match.role is EventRole.DESTROY)
    grants = (GrantChange(GrantKind.EXISTENCE, False),)
    return SubjectKey.of(account, subject), Entry(subject, _event(dated), matches, grants=grants)


def _matches(
    selector: Selector, action: str, subject: str, request: dict[str, str]
) -> list[RuleMatch]:
    """How the rules would match a successful call of IAM on the subject."""
    kind, _, name = subject.partition("/")
    record = {
        "eventSource": "iam.amazonaws.com",
        "eventName": action,
        "requestParameters": {f"{kind}Name": name, **request},
    }
    selected = selector.select(Call(record, "", 0, None))
    return [match for _, entry in selected for match in entry.matches]


def _event(dated: int, suffix: str = "") -> Event:
    return Event(f"look:{dated}{suffix}", dated, SNAPSHOT_ACTION)
