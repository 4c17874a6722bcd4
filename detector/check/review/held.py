"""What the ledger knows of the holders in a change."""

from detector.access.grants import GrantKind
from detector.access.ledger import FOREVER
from detector.access.named import holders_naming, names_old_role
from detector.check.replay.stored import Placed
from detector.check.review.generated import Match
from detector.check.review.model import Held, PlannedGrant, account_id
from detector.cloudtrail.subjects import SubjectKey, is_global, resource_name, subject_key
from detector.queries.history import SHARED_KINDS
from detector.queries.ledger import find_holder, held_at, holders_named
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import subjects_matching
from detector.store.ledger_queries import holders_of
from detector.util.errors import UserError

_LINKING = (GrantKind.ATTACHMENT, GrantKind.BOUNDARY)
_NAMED = (*_LINKING, GrantKind.INLINE, GrantKind.MEMBERSHIP)
_MOST_MATCHES = 1000


class HeldLookup:
    """A change that does not name its account is in the one where its first holder is found."""

    def __init__(self, ledger: StoredLedger, account: str | None, found: Placed) -> None:
        """`found` is what earlier lookups have told of the accounts that have no id."""
        self._ledger, self._default, self._found = ledger, account, dict(found)

    def __call__(self, account: str | None, subject: str, region: str | None) -> Held | None:
        if (key := self._key(account, subject, region)) is None:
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
                region,
            )
            for (kind, _), grant in sorted(holdings.grants.items())
        ]
        is_shared = key.subject.startswith(SHARED_KINDS)
        holders = holders_of(self._ledger.connection, [key], FOREVER) if is_shared else {}
        names = sorted(holders.values())
        return Held(key.account, grants, names, holdings.is_complete, self._named_by(key))

    def search(self, account: str | None, pattern: str) -> list[Match]:
        """The holders that have a grant now, and fit a pattern such as `role/App-*`."""
        connection, found = self._ledger.connection, []
        listings = subjects_matching(connection, subject_key(pattern), account or self._default)
        if len(keys := sorted((listing.key for listing in listings), key=str)) > _MOST_MATCHES:
            raise UserError(
                f"over {_MOST_MATCHES:,} names fit {pattern}; give --account or --stack"
            )
        self._ledger.prefetch(keys, FOREVER)
        for key in keys:
            if rows := [grant.row for grant in held_at(self._ledger, key, FOREVER).grants.values()]:
                names = [row.grant.name for row in rows if row.grant.name]
                found.append(Match(resource_name(rows[0].subject), key.account, names))
        return found

    def _key(self, account: str | None, subject: str, region: str | None) -> SubjectKey | None:
        if "*" in subject or "${?" in subject:  # It stands in for a name that is not known.
            return None
        asked = account_id(account) or self._found.get(account) or self._default
        found = holders_named(self._ledger.connection, subject, asked, region)
        keys = [key for key, has_rows in found.items() if has_rows]
        if len(keys) > 1 and is_global(subject):
            return find_holder(self._ledger.connection, subject, asked, None)  # It asks which.
        # If the change does not say its region, there must be only one.
        return keys[0] if len(keys) == 1 else None

    def _named_by(self, key: SubjectKey) -> tuple[str, ...]:
        """The holders whose policies or access entries name this role."""
        ledger = self._ledger
        holders = holders_naming(ledger, key, FOREVER) if key.subject.startswith("role/") else []
        naming = (
            other for other in holders if names_old_role(ledger, other, key, FOREVER, FOREVER)
        )
        return tuple(sorted({holder.subject for holder in naming}))
