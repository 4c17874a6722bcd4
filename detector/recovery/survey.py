"""Reads from the ledger all that an incident's way back rests on.

This happens when the way back is shown, and not in the fold, so it is never older than the ledger.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from msgspec.structs import replace

from detector.access.grants import CALLS_BY_ACTION, EDITABLE, GrantKind
from detector.access.ledger import FOREVER, Ledger
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss, losses_at
from detector.access.suspects import Suspect
from detector.cloudtrail.subjects import short_name, subject_key
from detector.correlation.incident import Incident, Loss
from detector.policy.documents import same_document
from detector.policy.patterns import Patterns
from detector.policy.statements import statements_of
from detector.recovery.calls import call_for
from detector.recovery.intent import Refusals
from detector.recovery.plan import Change, RestoreCall, RestorePlan
from detector.recovery.run import Run, state_at
from detector.recovery.state import SHARED, Effect, Grant, State, by_slot
from detector.recovery.suspects import in_words, loss_by, may_have_call, to_be_undone
from detector.recovery.undo import (
    deleted_role,
    guard_losses,
    role_deletion,
    to_undo,
    went_with_role,
    why_admits_another_role,
    with_later_edits,
)

_MOST_LATER_LOSSES = 5
_UNTOLD = (GrantKind.VERSION, GrantKind.SNAPSHOT, GrantKind.ENTRY_RESET)


class Survey:
    """The calls that would undo an incident, and the grants before the loss and now."""

    def __init__(self, ledger: Ledger, incident: Incident) -> None:
        self._ledger, self._incident, self._key = ledger, incident, incident.timeline
        self._refusals = Refusals(ledger, incident)
        removals = (moment.event for moment in incident.events if moment.kind == "removed")
        self._removals = {event.id: event.time for event in removals}
        self._runs: list[Run] = []
        self._successors: dict[str, str] = {}
        self._places: set[object] = set()
        self.losses = still_gone(incident)
        """The items that are still gone, each with the document that the ledger has for it."""
        gone = {key: self._as_access(loss) for key, loss in self.losses.items()}
        suspects = to_be_undone(incident)
        undoable = [suspect for suspect in suspects if may_have_call(incident, suspect)]
        # A role has no region, but the resource whose policy denies it may.
        regions = (suspect.holder.region for suspect in undoable if suspect.holder)
        self._near = self._key._replace(
            region=self._key.region or next(filter(None, regions), None)
        )
        changed = {
            suspect.event.id: loss_by(ledger, suspect)
            for suspect in undoable
            if suspect.holder and suspect.holder.region in (None, self._near.region)
        }
        concerned = (_subjects_of(loss) for loss in (*gone.values(), *changed.values()))
        self._subjects = [self._key.subject, *chain.from_iterable(concerned)]
        self.by_item = {
            key: self._once(self._calls(incident.losses[key], access))
            for key, access in gone.items()
        }
        """The calls for each item that is still gone. One that two need is given for the first."""
        for suspect in suspects:
            key = suspect.event.id
            if calls := self._once(self._undoing(suspect, changed.get(key))):
                self.losses[key], self.by_item[key] = Loss(suspect.subject, suspect.event), calls
        self.plan = RestorePlan(
            calls=[call for calls in self.by_item.values() for call in calls],
            guards=self._once(call for run in list(self._runs) for call in self._guards(run)),
            baselines=[run.baseline(self._successors) for run in self._runs],
        )
        subjects = [subject for run in self._runs for subject in run.subjects]
        self.now = self._state([*subjects, *(call.subject for call in self.plan.calls)])
        self.if_undone = self._before_later_losses(subjects)
        """The state before each later loss, to which another incident's commands may lead."""
        for call in self.plan.calls:
            # To the ledger, a topic with SNS's default policy has none.
            if call.left and not call.is_edit and call.slot not in self.now.grants(call.subject):
                left = by_slot([Grant(call.kind, document=call.left)])
                self.now = self.now.after(Effect(call.subject, tuple(left.values())))

    def _before_later_losses(self, subjects: list[str]) -> list[State]:
        times = {time for run in self._runs for time in run.later_losses()}
        newest = sorted(times, reverse=True)[:_MOST_LATER_LOSSES]
        return [state_at(self._ledger, self._near, time - 1, subjects) for time in newest]

    def _state(self, subjects: Iterable[str]) -> State:
        return state_at(self._ledger, self._near, FOREVER, subjects)

    def _as_access(self, loss: Loss) -> AccessLoss | None:
        """The ledger's account of the loss, which a rule without `grants` has not asked for."""
        rows = CALLS_BY_ACTION.get(loss.removal.action, ())
        is_followed = any(self._key.subject.startswith(f"{row.holder}/") for row in rows)
        if loss.access or not is_followed:
            return loss.access
        found = losses_at(self._ledger, self._key, loss.removal.time)
        return next((access for access in found if access.name.lower() == loss.name.lower()), None)

    def _run_of(self, loss: AccessLoss) -> Run:
        if run := next((known for known in self._runs if known.includes(loss)), None):
            return run
        run = Run(self._ledger, self._near, loss, self._subjects)
        # To put back a shared policy's Deny concerns all of its holders.
        if shared := [row.subject for row, _ in run.guards if row.subject.startswith(SHARED)]:
            run = Run(self._ledger, self._near, loss, [*self._subjects, *shared])
        self._runs.append(run)
        return run

    def _once(self, calls: Iterable[RestoreCall]) -> list[RestoreCall]:
        """The calls whose places no earlier call fills."""
        new = []
        for call in calls:
            if call.place not in self._places:
                self._places.add(call.place)
                new.append(call)
        return new

    def _calls(self, loss: Loss, access: AccessLoss | None) -> Iterator[RestoreCall]:
        """The calls for one of the incident's lost items, in order."""
        incident, ledger = self._incident, self._ledger
        if access is None or access.kind is GrantKind.NAMED_BY:
            taken_by = (Change.of(loss.removal, incident.subject, loss.name),)
            was_replaced = bool(incident.failures)
            yield replace(call_for(incident, loss), taken_by=taken_by, was_replaced=was_replaced)
            return
        run, deletion = self._run_of(access), role_deletion(ledger, self._key, access)
        was_replaced = self._refusals.replace(access)
        own = []
        for part in to_undo(ledger, self._key, access, run):
            # A refused access entry does not show that each policy of the old one was to stay.
            is_apart = part.kind is GrantKind.ACCESS_POLICY
            is_replaced = self._refusals.replace(part) if is_apart else was_replaced
            own.append(self._call(part, run, is_replaced, loss if part is access else None))
        yield from self._with_role(deletion, access, own) if deletion else own
        if access.kind is GrantKind.POLICY and not (
            access.holders or access.narrowed or access.is_harmless
        ):
            note = "Who held it is not known: attach it again wherever it was attached."
            yield RestoreCall(subject=incident.subject, item="its holders", note=note)

    def _undoing(self, suspect: Suspect, loss: AccessLoss | None) -> list[RestoreCall]:
        """The calls that undo a suspect, or else what a person must do."""
        if loss is None:
            return [in_words(self._incident, suspect)]
        run = self._run_of(loss)
        calls = (
            self._call(part, run, False) for part in to_undo(self._ledger, self._key, loss, run)
        )
        doubt = () if suspect.proven else ("undoes a change that is only suspected",)
        return [
            replace(call, region=run.key_of(call.subject).region, risks=(*call.risks, *doubt))
            for call in calls
        ]

    def _with_role(
        self, deletion: AccessLoss, loss: AccessLoss, own: list[RestoreCall]
    ) -> Iterator[RestoreCall]:
        """The loss's own calls, among those that bring back the deleted role.

        A successor under another name gets the lost grant too, as either may be the one in use.
        """
        old, holder, run = self._key.subject, subject_key(loss.holder), self._run_of(deletion)
        self._successors |= {old: old, holder: old}
        was_replaced = self._refusals.replace_the_role
        if holder != old:
            why_not = run.baseline(self._successors).why_another_role(holder, self._state([holder]))
            own = [
                replace(call, note=f"{call.note} It goes to the deleted role's successor.")
                if subject_key(call.subject) == holder
                else call
                for call in ([] if why_not else own)
            ]
        for part in deleted_role(self._ledger, deletion, run):
            yield self._call(part, run, was_replaced or any(call.was_replaced for call in own))
        yield from own
        for part in went_with_role(self._ledger, deletion, run):
            yield self._call(part, run, was_replaced or self._refusals.replace(part))

    def _guards(self, run: Run) -> Iterator[RestoreCall]:
        for guard in run.guards:
            for loss in guard_losses(self._ledger, run, guard):
                key, was_replaced = subject_key(loss.holder), self._refusals.replace(loss)
                heirs = [new for new, old in self._successors.items() if old == key != new]
                for holder in (loss.holder, *heirs):
                    call = self._call(replace(loss, holder=holder), run, was_replaced)
                    note = f"First put back {short_name(loss.name)}, which went in the same run."
                    yield replace(call, note=note) if call.call else call

    def _call(
        self, access: AccessLoss, run: Run, was_replaced: bool, loss: Loss | None = None
    ) -> RestoreCall:
        """The call that undoes one loss. `loss` is the incident's own record of it, if any."""
        holder = run.key_of(access.holder)
        rows = self._ledger.rows(holder, access.time + 1, FOREVER)
        later = [row for row in rows if row.grant.slot == access.slot]
        edits = []
        if access.narrowed:
            edits = list(takewhile(lambda row: row.event.id in self._removals, later))
            time = edits[-1].time if edits else access.time
            left = run.state_at(time, access.holder).grants(access.holder).get(access.slot)
            access = replace(access, left=left and (left.document or left.name or None))
        if access.kind in EDITABLE:
            access = with_later_edits(self._ledger, holder, access, set(self._removals.values()))
        risks = self._risks(access, run)
        if _may_hide_policy(access, run) and not self._denies_only_what_was_denied(access):
            access = replace(access, added=False)
        known = loss or Loss(access.name, access.event)
        if access.document:
            known = replace(known, document=access.document, as_of=access.as_of)
        known = replace(known, access=access)
        if loss:
            self.losses[loss.name.lower()] = known
        call = call_for(self._incident, known, self._version_with(access))
        events = (access.event, *(row.event for row in edits))
        call = replace(
            call,
            added=self._added(access, run),
            taken_by=tuple(Change.of(event, access.holder, access.name) for event in events),
            since=self._since(access, run),
            was_replaced=was_replaced,
            baseline=self._runs.index(run),
            risks=risks if call.call else (),
        )
        is_taken_again = later[1:] and later[-1].event.caller != access.event.caller
        if is_taken_again and not call.lifts_deny and not later[-1].grant.puts:
            by_whom = Change.of(later[-1].event, access.holder, access.name).by_whom
            note = f"It came back, and was removed again {by_whom}. That is another change."
            return replace(call, call=None, parameters={}, note=note)
        if call.call and (why := why_admits_another_role(self._ledger, holder, access)):
            note = f"{why} The earlier document names it, so put that back only by hand."
            return replace(call, call=None, parameters={}, note=note)
        return call

    def _risks(self, loss: AccessLoss, run: Run) -> tuple[str, ...]:
        """Why undoing the loss is risky, whatever it gives."""
        containments = (suspect for suspect in self._incident.suspects if suspect.is_containment)
        if any(suspect.event.id in run.event_ids for suspect in containments):
            return ("lifts what looks like containment",)
        return ("deletes a policy that may be older than the trail",) * _may_hide_policy(loss, run)

    def _denies_only_what_was_denied(self, added: AccessLoss) -> bool:
        """Whether a put policy is all Denies, and each of their actions has stopped a call.

        Any other statement or action may have been in an earlier document, and must then stay.
        """
        denied = [Patterns((action,)) for action in self._incident.impact.actions]
        statements = statements_of(added.left or "")
        return bool(statements) and all(
            not statement.allows and any(action.covers(call, cased=False) for call in denied)
            for statement in statements or ()
            for action in statement.actions.split()
        )

    def _version_with(self, loss: AccessLoss) -> str | None:
        """The version of a narrowed managed policy that has the earlier document."""
        if not (loss.kind is GrantKind.POLICY and loss.narrowed and loss.document):
            return None
        versions = self._state([loss.holder]).of_kind(loss.holder, GrantKind.VERSION)
        return next((v.name for v in versions if same_document(v.document, loss.document)), None)

    def _added(self, loss: AccessLoss, run: Run) -> dict[str, str | None]:
        """The grants of the loss's kind that the run gave its holder anew, newest first."""
        key = run.key_of(loss.holder)
        # Only a complete ledger can tell a new inline policy from the edit of one it never saw.
        can_tell = loss.kind is GrantKind.ATTACHMENT or run.knows_all_of(loss.holder)
        if loss.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT) or not can_tell:
            return {}
        earlier = self._ledger.slots(key, (run.rows[0].time if run.rows else loss.time) - 1)
        rows = (
            row
            for slot, row in self._ledger.slots(key, FOREVER).items()
            if slot[0] is loss.kind and slot not in earlier and slot != loss.slot
            if row.event.id in run.event_ids
        )
        newest_first = sorted(rows, key=lambda row: (row.time, row.grant.name), reverse=True)
        return {row.grant.name: row.grant.document for row in newest_first}

    def _since(self, loss: AccessLoss, run: Run) -> tuple[Change, ...]:
        """The newest change to each grant of the holder and of its links, but for the losses."""
        subjects = self._state(filter(None, [loss.holder, loss.link])).holders
        losses = {loss.event.id, *(lost.removal.id for lost in self._incident.losses.values())}
        newest = {
            (subject, row.grant.slot): row
            for subject in subjects
            for row in self._ledger.rows(run.key_of(subject), loss.time, FOREVER)
            if row.grant.kind not in _UNTOLD and row.event.action != SNAPSHOT_ACTION
        }
        rows = {row.event.id: row for row in newest.values() if row.event.id not in losses}
        in_order = sorted(rows.values(), key=lambda row: (row.time, row.event.id))
        return tuple(
            Change.of(row.event, row.subject, row.grant.name if row.grant.slot[1] else "")
            for row in in_order
        )


def still_gone(incident: Incident) -> dict[str, Loss]:
    """The items that are not back, also after the incident went quiet."""
    if incident.resolution not in (None, "quiet"):
        return {}
    gone = ((key, loss) for key, loss in incident.losses.items() if not loss.back)
    return dict(sorted(gone, key=lambda item: (not _carries_others(item[1].access), item[0])))


def _carries_others(loss: AccessLoss | None) -> bool:
    """Whether it is a deleted role or an access entry, without which no policy can come back."""
    return loss is not None and (loss.with_holder or loss.kind is GrantKind.ACCESS_ENTRY)


def _may_hide_policy(loss: AccessLoss, run: Run) -> bool:
    """Whether the put of a seemingly new inline policy may have been the edit of an unseen one."""
    return loss.added and loss.kind is GrantKind.INLINE and not run.knows_all_of(loss.holder)


def _subjects_of(loss: AccessLoss | None) -> list[str]:
    return list(filter(None, [loss.holder, loss.via])) if loss else []
