"""The tables. A change here needs a migration; a test compares the two.

Integer times are CloudTrail's. Float times are this service's clock.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

REVISION = "0011"
BEFORE_ALL = -1


def storable(text: str | None) -> str | None:
    """The text as every store takes it. PostgreSQL refuses a NUL, which would block a stream."""
    return text and text.replace("\0", "\ufffd").encode(errors="replace").decode()


class EventText(TypeDecorator[str]):
    """Text from outside."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return storable(value)


class Bytes(LargeBinary):
    """Both drivers take bytes as they are, so SQLAlchemy need not wrap each value."""

    def bind_processor(self, dialect: Dialect) -> None:
        return None


metadata = MetaData()

timelines = Table(
    "timelines",
    metadata,
    Column("key", Bytes, primary_key=True),
    Column("account", EventText),
    Column("subject", EventText, nullable=False),
    # The oldest and the newest snapshot. Entries up to the base are gone.
    Column("base", BigInteger, nullable=False),
    Column("checkpoint", BigInteger, nullable=False),
    Column("now", BigInteger, nullable=False),
    Column("due_at", BigInteger, index=True),
    Column("denials_matter_until", BigInteger, nullable=False),
    Column("sweep_at", Double, nullable=False, index=True),
    Column("region", EventText),
    # The timeline is folded when the watermark reaches `due_at`, or the live one this.
    Column("opens_at", BigInteger, index=True),
)

entries = Table(
    "entries",
    metadata,
    Column("timeline", Bytes, primary_key=True),
    Column("time", BigInteger, primary_key=True, autoincrement=False),
    Column("event", Bytes, primary_key=True),
    Column("is_denial", Boolean, nullable=False),
    Column("stored_at", Double, nullable=False),
    Column("body", Bytes, nullable=False),
    sqlite_with_rowid=False,
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("timeline", Bytes, primary_key=True),
    Column("through", BigInteger, primary_key=True, autoincrement=False),
    Column("settled_before", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("state", Bytes, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("holder", Bytes, primary_key=True),
    Column("slot", Bytes, primary_key=True),
    Column("time", BigInteger, primary_key=True, autoincrement=False),
    Column("event", Bytes, primary_key=True),
    # When the slot next changed. For a removal that leaves nothing in place, its own time.
    Column("until", BigInteger, nullable=False, index=True),
    Column("account", EventText),
    Column("subject", EventText, nullable=False),
    Column("region", EventText),
    # The policy or group of an attachment or a membership, or of its removal.
    Column("link", Bytes),
    Column("deletes_holder", Boolean, nullable=False),
    Column("document", Bytes, index=True),
    Column("stored_at", Double, nullable=False),
    Column("body", Bytes, nullable=False),
    # The names behind a change in access. Null for a tag, a note or an IAM snapshot.
    Column("changed_by", EventText),
    Index("ix_ledger_holder", "holder", "until"),
    Index("ix_ledger_link", "link", "until"),
    Index(
        "ix_ledger_changes",
        *("time", "holder", "account"),
        sqlite_where=text("changed_by IS NOT NULL"),
        postgresql_where=text("changed_by IS NOT NULL"),
    ),
    Index(
        "ix_ledger_organization",
        "subject",
        sqlite_where=text("account IS NULL"),
        postgresql_where=text("account IS NULL"),
    ),
)

# Every subject that the ledger or usage names. A service account has a row for each way to a role.
subjects = Table(
    "subjects",
    metadata,
    Column("key", Bytes, primary_key=True),
    # The key again, or for a service account that of the role or association in `through`.
    Column("holder", Bytes, primary_key=True),
    Column("account", EventText, index=True),
    Column("subject", EventText, nullable=False, index=True),
    Column("region", EventText),
    # The subject as an event spelled it.
    Column("name", EventText),
    Column("through", EventText),
    Column("seen_at", BigInteger, nullable=False),
)

# How the actions and resources that each identity policy allows begin.
allows = Table(
    "allows",
    metadata,
    Column("action", Bytes, primary_key=True),
    Column("resource", Bytes, primary_key=True),
    Column("document", Bytes, primary_key=True),
    sqlite_with_rowid=False,
)

documents = Table(
    "documents",
    metadata,
    Column("digest", Bytes, primary_key=True),
    Column("stored_at", Double, nullable=False),
    Column("text", Bytes, nullable=False),
)

# The calls of each holder, with the minutes in which each succeeded and was denied.
usage = Table(
    "usage",
    metadata,
    # Three digests. The variant is the region, the principal, and whether a person called.
    Column("holder", BigInteger, primary_key=True),
    Column("action", BigInteger, primary_key=True),
    Column("variant", BigInteger, primary_key=True),
    Column("tidy_at", BigInteger, nullable=False, index=True),
    # What the calls count toward the limits of their holder.
    Column("weight", SmallInteger, nullable=False),
    Column("calls", Bytes, nullable=False),
    Column("minutes", Bytes, nullable=False),
)

# A summary of each account's coverage in `usage`, and the way to list the accounts.
usage_coverage = Table(
    "usage_coverage",
    metadata,
    Column("holder", BigInteger, primary_key=True),
    Column("category", Text, primary_key=True),
    Column("account", Text),
    Column("first_at", BigInteger, nullable=False),
    Column("last_at", BigInteger, nullable=False),
    Column("days", Bytes, nullable=False),
)

# Callers' refused writes and creations of roles, once under each topic by which they are read.
attempts = Table(
    "attempts",
    metadata,
    Column("topic", Bytes, primary_key=True),
    Column("time", BigInteger, primary_key=True, autoincrement=False),
    Column("event", Bytes, primary_key=True),
    Column("stored_at", Double, nullable=False, index=True),
    Column("body", Bytes, nullable=False),
)

# What each timeline's fold read from the ledger, so that a new event finds the folds it changes.
watches = Table(
    "watches",
    metadata,
    Column("timeline", Bytes, primary_key=True),
    Column("topic", Bytes, primary_key=True),
    # If not empty, it read only the creations whose name is similar to this one.
    Column("named_like", EventText, primary_key=True),
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger, nullable=False),
    Index("ix_watches_topic", "topic", "until"),
)

# Timelines to be folded again from `since`, as too many read one late event to do so at once.
stale = Table(
    "stale",
    metadata,
    Column("timeline", Bytes, primary_key=True),
    Column("since", BigInteger, nullable=False),
)

rule_versions = Table(
    "rule_versions",
    metadata,
    Column("version", Text, primary_key=True),
    Column("source", Bytes, nullable=False),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("timeline", Bytes, nullable=False),
    Column("rule", Text, nullable=False),
    Column("rule_version", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("account", EventText),
    Column("subject", EventText, nullable=False),
    # Those who removed something, and last the caller of the newest call, with spaces between.
    Column("caller", EventText),
    Column("started_at", BigInteger, nullable=False),
    Column("resolved_at", BigInteger),
    Column("may_relapse", Boolean, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    # When the alert planner should next look at it.
    Column("review_at", Double, index=True),
    Column("alert", Text, index=True),
    Column("body", Bytes, nullable=False),
    # When it was put into its alert. Null if a release that did not record this put it there.
    Column("joined_at", Double),
    Column("is_drill", Boolean, nullable=False, server_default=false()),
    # The id of the event that it is first blamed on.
    Column("cause", EventText),
    # Copies from the body, so that a list is sorted and an alert totalled without decoding it.
    Column("key", EventText, nullable=False, server_default=""),
    Column("denied", BigInteger, nullable=False, server_default="0"),
    Column("denied_actions", EventText),  # One to a line.
    Column("missing", Integer, nullable=False, server_default="0"),
    Column("is_harmless", Boolean, nullable=False, server_default=false()),
    Column("resolution", Text),
    Column("resolved_by", EventText),
    # A digest of the body, by which a reader knows that its decoded copy is still right.
    Column("version", BigInteger, nullable=False, server_default="0"),
    Index("ix_incidents_relapses", "timeline", "alert", "started_at"),
    Index("ix_incidents_timeline", "timeline", "resolved_at"),
    Index("ix_incidents_started_at", "started_at", "id"),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("group_key", Text, nullable=False, index=True),
    Column("first_sent_at", Double),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("alert", Text, primary_key=True),
    Column("receiver", Text, primary_key=True),
    # When to compare the alert with what was told; zero if the alert has changed.
    Column("wake_at", Double),
    Column("not_before", Double, nullable=False),
    Column("leased_until", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("told", Bytes, nullable=False),
    Index("ix_deliveries_wake_at", "receiver", "wake_at"),
)

silences = Table(
    "silences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", EventText),
    Column("subject", EventText),
    Column("caller", EventText),
    Column("rule", EventText),
    Column("reason", EventText, nullable=False),
    Column("created_by", EventText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("alert", Text),
    Column("starts_at", Double),
    Column("extended_by", EventText),
    Column("ended_by", EventText),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Bytes, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

positions = Table(
    "positions",
    metadata,
    Column("source", Text, primary_key=True),
    Column("shard", Text, primary_key=True),
    Column("cursor", Text),
    Column("caught_up_at", Double, nullable=False),
    Column("is_behind", Boolean, nullable=False),
    Column("is_finished", Boolean, nullable=False),
    Column("has_trail_files", Boolean, nullable=False),
    Column("lag", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("owner", Text),
    # When the cursor or `caught_up_at` last moved, not counting time in which no service worked.
    Column("advanced_at", Double, nullable=False, server_default="0"),
)

# Entries that are dated in the future, or whose save failed.
set_aside = Table(
    "set_aside",
    metadata,
    Column("digest", Bytes, primary_key=True),
    Column("retry_at", Double, nullable=False, index=True),
    Column("stored_at", Double, nullable=False),
    Column("body", Bytes, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("source", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
)

watermark = Table(
    "watermark",
    metadata,
    Column("now", BigInteger, nullable=False),
    Column("live", BigInteger, nullable=False, server_default="0"),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("account", EventText, primary_key=True),
    Column("region", EventText, primary_key=True),
    Column("time", BigInteger, nullable=False),
)

drills = Table(
    "drills",
    metadata,
    Column("account", EventText, primary_key=True),
    Column("succeeded_at", Double, nullable=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("read_at", Double, nullable=False),
    Column("body", Bytes, nullable=False),
)

quarantine = Table(
    "quarantine",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("stored_at", Double, nullable=False),
    Column("source", Text, nullable=False),
    Column("place", EventText, nullable=False),
    Column("reason", Text, nullable=False),
    Column("detail", EventText, nullable=False),
    Column("excerpt", Bytes, nullable=False),
)
