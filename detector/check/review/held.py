"""What the ledger knows of the holders in a change."""

from detector.access.grants import GrantKind
from detector.access.ledger import FOREVER, Ledger
from detector.access.named import holders_naming, names_old_role
from detector.check.review.generated import Match
from detector.check.review.model import Held, PlannedGrant, account_id
from detector.cloudtrail.subjects import SubjectKey, is_global, resource_name, subject_key
from detector.policy.patterns import matches
from detector.queries.answers import held_by
from detector.queries.ledger import UnknownHolderError, find_holder, held_at

_LINKING = (GrantKind.ATTACHMENT, GrantKind.BOUNDARY)
_NAMED = (*_LINKING, GrantKind.INLINE, GrantKind.MEMBERSHIP)


class HeldLookup:
    """A change that does not name its account is in the one where its first holder is found."""

    def __init__(self, ledger: Ledger, account: str | None) -> None:
        self._ledger = ledger
        self._default = account
        self._found: dict[str | None, str | None] = {}

    def __call__(self, account: str | None, subject: str) -> Held | None:
        if (key := self._key(account, subject)) is None:
            return None
        self._found[account] = key.account
        holdings = held_at(self._ledger, key, FOREVER)
        grants = [
            PlannedGrant(
                account,
                subject,
                kind,
                grant.row.grant.name if kind in _NAMED else "",
                None if kind in _LINKING else grant.document,
            )
            for (kind, _), grant in sorted(holdings.grants.items())
        ]
        holders = held_by(self._ledger, key, FOREVER)
        return Held(key.account, grants, holders, holdings.is_complete, self._named_by(key))

    def search(self, account: str | None, pattern: str) -> list[Match]:
        """The holders that have a grant now, and fit a pattern such as `role/App-*`."""
        account, pattern, found = account or self._default, subject_key(pattern), []
        for key in sorted(self._ledger.subjects_starting(pattern.partition("*")[0]), key=str):
            if account not in (None, key.account) or not matches(pattern, key.subject):
                continue
            if rows := [grant.row for grant in held_at(self._ledger, key, FOREVER).grants.values()]:
                names = [row.grant.name for row in rows if row.grant.name]
                found.append(Match(resource_name(rows[0].subject), key.account, names))
        return found

    def _key(self, account: str | None, subject: str) -> SubjectKey | None:
        if "*" in subject or "${?" in subject:  # It stands in for a name that is not known.
            return None
        asked = account_id(account) or self._found.get(account) or self._default
        if not is_global(subject):  # A change does not say its region, so there must be only one.
            keys = [key for key in self._ledger.subjects(subject) if asked in (None, key.account)]
            return keys[0] if len(keys) == 1 else None
        try:
            return find_holder(self._ledger, subject, asked, None)
        except UnknownHolderError:
            return None

    def _named_by(self, key: SubjectKey) -> tuple[str, ...]:
        holders = (
            holders_naming(self._ledger, key, FOREVER) if key.subject.startswith("role/") else []
        )
        naming = (
            one for one in holders if names_old_role(self._ledger, one, key, FOREVER, FOREVER)
        )
        return tuple(sorted({holder.subject for holder in naming}))
