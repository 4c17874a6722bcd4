"""An incident: what was lost or keeps failing, who did it, and how it ended."""

import hashlib
from collections.abc import Container, Iterable
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from detector.access.attempt_log import AttemptedCall
from detector.access.denials import DeniedCall
from detector.access.drill import POLICY_NAME, drill_run
from detector.access.losses import AccessLoss
from detector.access.suspects import Suspect
from detector.cloudtrail.event import Event
from detector.cloudtrail.ingress import IpPermission, without
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.documents import as_list
from detector.policy.permissions import Statements
from detector.rules.placeholders import IP_PERMISSIONS
from detector.rules.schema import Headline, ItemRule, RepeatRule, Restore, Rule, Severity

Resolution = Literal["restored", "deleted", "manual", "quiet", "withdrawn"]
EventKind = Literal[
    "removed",
    "failed",
    "written",
    "denied",
    "put",
    "deleted",
    "resolved",
    "seen",
    "succeeded",
    "changed",
]

EVENTS_AT_EACH_END = 5
MAX_DENIED_ACTIONS = 50
MOST_CALLS = 50
_MOST_EARLIER_REFUSALS = 10


class IncidentEvent(Struct, frozen=True, omit_defaults=True):
    """One event on an incident's timeline."""

    kind: EventKind
    event: Event
    item: str | None = None
    carried_over: bool = False
    """A removal that dates from the end of an earlier incident, whose event this is."""
    repeats: int = 0
    """How many later calls were like this one, and are not kept."""

    @property
    def signature(self) -> tuple[str | None, ...]:
        """The fields that repeats of a call have in common."""
        writer = self.event.caller if self.kind == "written" else None
        return self.kind, self.event.action, self.item, self.event.error_code, writer


class Impact(Struct, omit_defaults=True):
    """Denials of the subject since its loss."""

    denied: int = 0
    actions: dict[str, int] = {}

    def add(self, action: str) -> None:
        self.denied += 1
        if action in self.actions or len(self.actions) < MAX_DENIED_ACTIONS:
            self.actions[action] = self.actions.get(action, 0) + 1

    def copy(self) -> "Impact":
        return Impact(self.denied, dict(self.actions))


class MissedCall(Struct, frozen=True, omit_defaults=True):
    """A call that is denied, or that is in use and has lost what it needs."""

    latest: DeniedCall
    """The call's newest denial. With none, a stand-in that is dated when the call was missed."""
    first_at: int
    last_succeeded_at: int | None = None
    """The last minute before that in which it worked."""
    is_denied: bool = True


def call_key(denied: DeniedCall) -> str:
    """The key of a call in an incident."""
    use = denied.use
    return (
        f"{denied.key.subject} {use.action} {use.region} {use.resource} {use.principal} {use.sub}"
    )


class Loss(Struct, omit_defaults=True):
    """A removed item, with the last document that was accepted for it."""

    name: str
    removal: Event
    document: str | None = None
    as_of: int | None = None
    back: bool = False
    fields: dict[str, Any] = {}
    """The fields that the rule's `restore` needs of the removal and the last put."""
    access: AccessLoss | None = None
    """The access that the ledger says went with it."""
    lost_more_at: int = 0
    """When a later edit of the item last took more."""

    @property
    def last_lost_at(self) -> int:
        return max(self.removal.time, self.lost_more_at)

    @property
    def parts(self) -> list[IpPermission]:
        """The rules that went from a port."""
        return list(self.fields.get(IP_PERMISSIONS, ()))

    def add_parts(self, parts: list[IpPermission], removed_by: str | None) -> None:
        """Adds rules that the same caller revoked. Another caller's are another change."""
        new = [part for part in parts if part not in self.parts]
        if new and removed_by == self.removal.caller:
            self.fields = self.fields | {IP_PERMISSIONS: self.parts + new}

    def drop_parts(self, back: list[IpPermission]) -> None:
        if back and self.parts:
            self.fields = self.fields | {IP_PERMISSIONS: without(self.parts, back)}


class Replacement(Struct, frozen=True):
    """A role that was deleted, and the one that was created for it, under its name or another."""

    old: str
    deletion: Event
    new: str
    creation: Event


class Wording(Struct, frozen=True, omit_defaults=True):
    """A rule's words for its items: their name, and how to put them back."""

    subject_type: str | None = None
    item_name: str | None = None
    headline: Headline | None = None
    restore: list[Restore] = []
    sees_success: bool = False
    """The rule is about repeated calls, and also watches for the call that ends them."""
    has_no_way_back: bool = False
    """The rule says `restore: []`, so it borrows no built-in rule's calls either."""

    @classmethod
    def of(cls, rule: Rule) -> "Wording":
        if not isinstance(rule, ItemRule):
            return cls(sees_success=isinstance(rule, RepeatRule) and bool(rule.until))
        calls, is_off = as_list(rule.restore), rule.restore == []
        return cls(rule.subject_type, rule.item_name, rule.headline, calls, has_no_way_back=is_off)


class Incident(Struct, kw_only=True, omit_defaults=True):
    subject: str
    started_at: int
    last_seen_at: int
    key: str = ""
    """Tells apart the incidents that one rule has open on one subject."""
    visible_from: int = 0
    """The time at which the incident opens, if it opens by the passing of time."""
    resolved_at: int | None = None
    resolution: Resolution | None = None
    resolved_by: str | None = None
    reason: str | None = None
    may_relapse: bool = False
    """The grant was put back by hand, under a controller that will remove it again."""
    replaced_by: str | None = None
    """The id of the incident that took the place of this one, if it was withdrawn."""

    losses: dict[str, Loss] = {}
    calls: dict[str, MissedCall] = {}
    """By `call_key`, the calls that the incident is about."""
    suspects: list[Suspect] = []
    """The changes that may have stopped those calls, the likeliest first."""
    is_excused: bool = False
    """Only people were denied, or the change was containment or ended a loan: a warning at most."""
    is_presumed_mended: bool = False
    """The incident ended because a change that bears on its calls was followed by no denial."""
    awaited: list[str] = []
    """New names that were refused, and whose appearance would count toward the repair."""
    count: int = 0
    failures: int = 0
    latest: Event
    """The newest failure, whole; where nothing failed, the event that caused the incident."""
    latest_item: str | None = None
    earlier_refusals: list[IncidentEvent] = []
    """The newest refusal under each name other than `latest_item`, whole. Oldest first."""
    never_quiet: bool = False
    """The incident has evidence that silence cannot end, whatever its rule says."""
    size_in_place: int = 0
    """Characters of the subject's documents that are known to be in place."""
    impact: Impact = field(default_factory=Impact)
    events: list[IncidentEvent] = field(default_factory=list, name="moments")

    # Filled in from the rule and the timeline when the fold concludes.
    id: str = ""
    rule: str = ""
    severity: Severity = "critical"
    title: str = ""
    runbook: str = ""
    is_drill: bool = False
    last_used_at: int | None = None
    wording: Wording = field(default_factory=Wording)
    account: str | None = None
    region: str | None = None
    tags: dict[str, str] = {}
    """The tags of the role, user or managed policy, just before the loss."""
    trust: str | None = None
    """The role's trust policy at that time."""
    holder_tags: dict[str, dict[str, str]] = {}
    """The tags of the first holders of a lost group or managed policy, where they have any."""

    predecessor: str | None = None
    """If the subject is a successor under another name, the deleted role that had the loss."""
    replacement: Replacement | None = None
    role_deletion: Event | None = None
    """While the incident is open, its role's deletion, if no other stands in its place."""
    trust_now: str | None = None
    """While the incident is open, the role's trust policy as it stands."""
    still_allowed: Statements = ()
    """While the incident is open, the subject's Allows that give a part of what it lost."""
    run_refusal: AttemptedCall | None = None
    """Where no replacement was refused, another write of the remover's run that was."""

    @property
    def timeline(self) -> SubjectKey:
        return SubjectKey.of(self.account, self.predecessor or self.subject, self.region)

    @property
    def is_open(self) -> bool:
        return self.resolution is None

    @property
    def removed(self) -> list[str]:
        return [loss.name for _, loss in sorted(self.losses.items())]

    @property
    def missing(self) -> list[str]:
        losses = sorted(self.losses.items()) if self.is_open else []
        return [loss.name for _, loss in losses if not loss.back]

    @property
    def fingerprint(self) -> str:
        """A digest of the losses, which no retry, denial or partial repair changes."""
        losses = sorted((item, loss.last_lost_at) for item, loss in self.losses.items())
        return hashlib.sha256(repr(losses).encode()).hexdigest()[:8]

    @property
    def holders(self) -> list[str]:
        """The roles, users and groups that had access through a lost group or managed policy."""
        losses = (loss.access for loss in self.losses.values())
        return sorted({name for loss in losses if loss for name in loss.holders})

    @property
    def refusals(self) -> list[IncidentEvent]:
        """The newest refusal under each name, whole. Oldest first."""
        latest = IncidentEvent("failed", self.latest, self.latest_item)
        return [*self.earlier_refusals, latest] if self.latest.error_code else []

    @property
    def callers(self) -> list[str]:
        """The callers who removed something, and last the caller of the newest call."""
        removers = {loss.removal.caller for loss in self.losses.values()} - {self.latest.caller}
        return [*sorted(filter(None, removers)), *filter(None, [self.latest.caller])]

    @property
    def is_harmless(self) -> bool:
        """Whether the ledger knows that no access went with what was removed."""
        losses = [loss.access for loss in self.losses.values()]
        return bool(losses) and all(access and access.is_harmless for access in losses)

    @property
    def is_doubtful(self) -> bool:
        """Whether it is a warning at most: nothing went, or only what had just been lent."""
        losses = [loss.access for loss in self.losses.values()]
        is_slight = bool(losses) and all(
            loss and (loss.is_harmless or loss.was_lent) for loss in losses
        )
        return is_slight or self.is_excused

    @property
    def ended_by_timer(self) -> bool:
        """Whether it ended by silence, which counts only once every source is read that far."""
        return self.resolution == "quiet" or self.is_presumed_mended

    @property
    def causes(self) -> list[str]:
        """The ids of the events that it is blamed on, the likeliest first."""
        removals = sorted(
            (loss.removal for loss in self.losses.values()), key=lambda e: (-e.time, e.id)
        )
        return [event.id for event in (*(suspect.event for suspect in self.suspects), *removals)]

    @property
    def is_caused_by_drill(self) -> bool:
        """Whether the incident is a drill, or about the refusals of drills in close succession."""
        return self.is_drill or bool(drill_run(POLICY_NAME, self.latest.document, malformed=True))

    def lacks(self, name: str | None) -> bool:
        loss = self.losses.get(name.lower()) if name else None
        return loss is not None and not loss.back

    def note(
        self, kind: EventKind, event: Event, item: str | None = None, carried_over: bool = False
    ) -> None:
        """Adds an event to the timeline. Of each kind, the first and the last few are kept."""
        alike = [index for index, noted in enumerate(self.events) if noted.kind == kind]
        if len(alike) >= 2 * EVENTS_AT_EACH_END:
            dropped = self.events.pop(alike[EVENTS_AT_EACH_END])
            before = self.events[at := alike[EVENTS_AT_EACH_END - 1]]
            if before.signature == dropped.signature:
                self.events[at] = replace(before, repeats=before.repeats + 1)
        self.events.append(IncidentEvent(kind, event.brief(), item, carried_over))

    def note_end(self, kind: EventKind, event: Event, item: str | None) -> None:
        self.resolved_by = event.caller
        if not any(noted.event.id == event.id for noted in self.events):
            self.note(kind, event, item)

    def record(self, event: Event, item: str | None) -> None:
        """Counts one more of the calls that the incident is about."""
        failed = event.error_code is not None
        self.count += 1
        self.failures += failed
        self.set_latest(event, item)
        self.note("failed" if failed else "written", event, item)

    def set_latest(self, event: Event, item: str | None) -> None:
        if self.losses and self.latest.error_code:
            self._keep_latest_refusal(_refusal_key(event, item))
        self.last_seen_at, self.latest, self.latest_item = event.time, event, item

    def _keep_latest_refusal(self, replaced: tuple[str, str | None]) -> None:
        """Keeps `latest` before it is overwritten, so that each lost item has its own cause."""
        kept = [old for old in self.refusals if _refusal_key(old.event, old.item) != replaced]
        self.earlier_refusals = kept[-_MOST_EARLIER_REFUSALS:]

    def covers(self, time: int) -> bool:
        return self.started_at <= time and (self.resolved_at is None or time <= self.resolved_at)


def _refusal_key(event: Event, item: str | None) -> tuple[str, str | None]:
    """The key that tells refusals apart: the item, or for a call that names none, its caller."""
    return (item.lower(), None) if item else (event.action, event.caller)


def incident_id(incident: Incident, taken: Container[str]) -> str:
    """An id made from the rule, subject and start, so a rebuilt store finds its pages again."""
    account, subject, region = incident.timeline
    seed = repr((incident.rule, account, subject, incident.key, incident.started_at))
    seed += region or ""
    while (seed := hashlib.sha256(seed.encode()).hexdigest()[:16]) in taken:
        pass  # Two incidents can start in one second; hashing again gives the second its id.
    return seed


def assign_ids(incidents: Iterable[Incident], taken: Iterable[str] = ()) -> None:
    """Gives each incident an id that is not in `taken`."""
    used = set(taken)
    for incident in incidents:
        incident.id = incident_id(incident, used)
        used.add(incident.id)
