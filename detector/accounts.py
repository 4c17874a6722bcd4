"""What is known of each account: from the config, and from AWS Organizations."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from detector.rules.schema import matches_any
from detector.util.durations import MINUTE, Duration
from detector.util.settings import LabelName, Settings, Text

RoleArn = Annotated[str, Meta(pattern=r"^arn:[a-z-]+:iam::\d{12}:role/.+$")]

# Labels that alerts already have. Whoever tags an account must not be able to replace them.
_RESERVED = re.compile(
    "account|account_name|alert_id|alertname|drill|namespace|ou|ou_path|region|rule|severity"
    "|subject"
)


class Account(Settings, frozen=True):
    name: Text | None = None
    labels: dict[LabelName, str] = {}


class OrganizationSettings(Settings, frozen=True):
    role: RoleArn | None = None
    """The role to assume in the management account, or in a delegated administrator."""
    external_id: Text | None = None
    tags: list[Text] = field(default_factory=lambda: ["*"])
    """Globs on the keys of the tags that become labels."""
    refresh_every: Duration = Duration(15 * MINUTE)


class Member(Struct, frozen=True):
    """An account as AWS Organizations describes it."""

    id: str
    name: str
    units: tuple[str, ...]
    """The names of its organizational units, from the root down."""
    tags: dict[str, str]
    is_active: bool
    """False once it is closed or has left. Its incidents still need its name."""
    unit_ids: tuple[str, ...] = ()
    is_management: bool = False

    @property
    def unit_path(self) -> str:
        return "/".join(self.units)


class AccountDirectory:
    """The members of the organisation, overridden by the config's `accounts`.

    It answers from memory, so that nothing waits for AWS Organizations or for the store.
    """

    def __init__(
        self,
        configured: Mapping[str, Account | str],
        organization: OrganizationSettings | None,
        without_heartbeats: Sequence[str],
    ) -> None:
        self._configured = {
            key: Account(name=account) if isinstance(account, str) else account
            for key, account in configured.items()
        }
        self._organization, self._without_heartbeats = organization, list(without_heartbeats)
        self._accounts = self._configured
        self._members: dict[str, Member] = {}

    def learn(self, members: Iterable[Member]) -> None:
        """Replaces the members. Stored ones are ignored once `organization` is off."""
        if self._organization is None:
            return
        by_id, accounts = {member.id: member for member in members}, dict(self._configured)
        for key, member in by_id.items():
            own = self.configured(key)
            labels = _labels_of(member, self._organization.tags) | own.labels
            accounts[key] = Account(name=own.name or member.name, labels=labels)
        # Other threads read these, so each is replaced whole, the names and labels first.
        self._accounts = accounts
        self._members = by_id

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    def get(self, account_id: str | None) -> Account:
        return self._accounts.get(account_id or "", Account())

    def configured(self, account_id: str | None) -> Account:
        return self._configured.get(account_id or "", Account())

    @property
    def names(self) -> dict[str, str]:
        """The name of each account that has one, by id."""
        return {key: account.name for key, account in self._accounts.items() if account.name}

    @property
    def ids(self) -> dict[str, str]:
        """The id of each account, by name. A name that active accounts share is left out."""
        names = self.names
        ids = {name: key for key, name in names.items() if self.has_left(key)}
        active = {key: name for key, name in names.items() if not self.has_left(key)}
        uses = Counter(active.values())
        ids |= {name: key for key, name in active.items()}
        return {name: key for name, key in ids.items() if uses[name] <= 1}

    @property
    def active(self) -> list[str]:
        return sorted(key for key in self._accounts if not self.has_left(key))

    def member(self, account_id: str) -> Member | None:
        return self._members.get(account_id)

    def has_left(self, account_id: str) -> bool:
        member = self._members.get(account_id)
        return bool(member and not member.is_active and account_id not in self._configured)

    def active_with(self, others: Iterable[str]) -> set[str]:
        """The active accounts, and those of `others` that have not left."""
        return {key for key in (*self._accounts, *others) if not self.has_left(key)}

    def is_unknown(self, account_id: str | None) -> bool:
        """Whether AWS Organizations may have a name or labels for it that are not read yet."""
        if self._organization is None or not account_id or account_id in self._members:
            return False
        return not (self._members and account_id in self._configured)

    def owing_heartbeats(self, heard_from: Collection[str], sources: int) -> list[str]:
        """The accounts that should send heartbeats.

        `accounts` may only name them, so without `organization` it takes a sign of forwarders.
        The central account's own heartbeat is none if a second source may be a trail's files.
        """
        has_forwarders = len(heard_from) >= (2 if sources > 1 else 1)
        if self._organization is None and not has_forwarders:
            return []
        return [key for key in self.active if not self._is_excused(key)]

    def _is_excused(self, account_id: str) -> bool:
        member = self._members.get(account_id)
        spellings = (account_id, self.get(account_id).name, member and member.unit_path)
        return any(
            spelling and matches_any(spelling, self._without_heartbeats) for spelling in spellings
        )


def with_leavers(members: Iterable[Member], known: Iterable[Member]) -> list[Member]:
    """The members, and the known accounts that have left, as inactive."""
    leavers = {member.id: replace(member, is_active=False) for member in known}
    return list((leavers | {member.id: member for member in members}).values())


def _labels_of(member: Member, tag_globs: list[str]) -> dict[str, str]:
    tags = sorted(member.tags.items())
    labels = {_label_name(key): value for key, value in tags if matches_any(key, tag_globs)}
    return labels | {"ou": member.units[-1], "ou_path": member.unit_path}


def _label_name(tag_key: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9]", "_", tag_key)
    return name if name[0].isalpha() and not _RESERVED.fullmatch(name) else f"tag_{name}"
