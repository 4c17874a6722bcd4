"""Which accounts have usage, and what goes unseen without it, for `doctor` and the page."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from detector.usage.calls import IN_USE_WITHIN, Category
from detector.usage.coverage import CATEGORIES, Coverage
from detector.util.durations import period
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_MOST_NAMED = 20
_EXAMPLES: dict[Category, str] = {
    "read": "secretsmanager:GetSecretValue",
    "write": "ecs:RunTask",
    "data": "s3:GetObject",
}


class UsageNote(NamedTuple):
    headline: str
    """A clause that starts in lower case."""
    sentences: list[str]
    lacks_reads: bool


USAGE_IS_OFF = UsageNote(
    "the config says `usage: false`",
    ["No call is known to have worked, so an SCP that stops one goes unseen."],
    lacks_reads=True,
)


def usage_note(
    coverage: Coverage, accounts: Collection[str], names: Mapping[str, str], now: float
) -> UsageNote:
    """The note on `accounts`, going by the time within which a call counts as in use."""

    def named(ids: Collection[str], joiner: str = "and") -> str:
        shown = [f"{names[key]} ({key})" if key in names else key for key in sorted(ids)]
        return listed(shown, _MOST_NAMED, joiner)

    having = {
        category: frozenset(accounts) & coverage.accounts_with(category, since=now - IN_USE_WITHIN)
        for category in CATEGORIES
    }
    sentences = []
    for having_ids, categories in grouped((ids, key) for key, ids in having.items()).items():
        nouns = [CATEGORIES[category] for category in categories]
        if having_ids:
            sentences.append(f"Successful {listed(nouns)} came from {named(having_ids)}.")
        lacking = set(accounts) - having_ids
        if lacking or not accounts:
            where = named(lacking, "or") if lacking else "any account"
            sentences.append(
                f"No successful {listed(nouns, joiner='or')} came from {where}: an SCP that stops "
                f"a call such as `{_EXAMPLES[categories[0]]}` pages only if that call was once "
                "seen to work."
            )
    counts = accounts_by_category({category: len(ids) for category, ids in having.items()})
    lacks_reads = not accounts or len(having["read"]) < len(accounts)
    return UsageNote(f"in the last {period(IN_USE_WITHIN)}, {counts}", sentences, lacks_reads)


def recently_seen(coverage: Coverage, now: float) -> set[str]:
    """The accounts with any success in the time that the note covers."""
    return coverage.accounts_with(*CATEGORIES, since=now - IN_USE_WITHIN)


def accounts_by_category(counts: Mapping[Category, int]) -> str:
    """The counts in words: `successful reads in 1 account, writes in 3 accounts and ...`."""
    parts = [
        f"{noun} in {counted(counts[category], 'account') if counts[category] else 'no account'}"
        for category, noun in CATEGORIES.items()
    ]
    return f"successful {listed(parts)}"
