"""Weighs the changes of `changes.py` against one denied call.

Only what they name is known, so they touch a call by its caller, instance or resource, or by the
kind of policy that its denial blames. An SCP's or RCP's content is read where the trail has it.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from detector.access.changes import (
    NO_NAME,
    ControlPolicyFacts,
    Reach,
    change_call,
    changes_key,
    control_policy_at,
)
from detector.access.denials import DeniedCall, principal_key
from detector.access.ledger import Ledger, LedgerRow
from detector.access.sides import Side
from detector.access.suspects import MOST_WEIGHED, Suspect, denies_everything
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import short_name, subject_name
from detector.policy.evaluation import applies
from detector.policy.statements import Statement, statements_of

_ATTACH, _DETACH = "organizations:AttachPolicy", "organizations:DetachPolicy"
_KINDS = {"SERVICE_CONTROL_POLICY": "scp", "RESOURCE_CONTROL_POLICY": "rcp"}
_OF_CALLERS = ("ec2", "eks", "iam")
# Deleting a policy may lift its Deny. These can do no such thing.
_ONLY_TAKES = re.compile(r":(Revoke|Retire|Disable|Disassociate|Remove|Delete(?!\w*Policy))")

_Applying = dict[Statement, bool] | None
"""A policy's statements that may apply to the call, each with whether it surely does.

None if its content was never seen.
"""


class OtherChanges:
    """The changes that touch one denied call, and whose effect the ledger cannot work out."""

    def __init__(
        self, ledger: Ledger, denied: DeniedCall, sides: Sequence[Side], resources: Sequence[str]
    ) -> None:
        self._ledger, self._denied, self._denial = ledger, denied, denied.denial
        self._resources, own = resources, denied.key.account
        principal = self._denial.principal or ""
        callers = [side.key.account for side in sides if not side.admitting]
        self._caller_account = next(iter(callers), principal if principal.isdigit() else own)
        owners = [side.key.account for side in sides if side.admitting]
        owners += (arn.account for arn in map(Arn.parse, resources) if arn.account.isdigit())
        self._owners = owners or [own]

    def rows(self, start: int, end: int) -> list[LedgerRow]:
        """The changes of the period that touch the call, oldest first."""
        accounts = [self._caller_account, *self._owners]
        if self._denial.blames in ("scp", "rcp", "endpoint") or self._denial.by_person:
            accounts.append(None)
        keys = map(changes_key, dict.fromkeys(accounts))
        rows = (row for key in keys for row in self._ledger.rows(key, start, end))
        return sorted(filter(self._touches, rows), key=lambda row: (row.time, row.event.id))

    def suspects(self, start: int, time: int) -> Iterator[Suspect]:
        """The suspects among the changes of the period, less those undone by its end."""
        rows = self.rows(start, time)[-MOST_WEIGHED:]
        for row in rows:
            call, later = change_call(row.event.action), [r for r in rows if r.time > row.time]
            if call is None or call.gives or any(_undoes(other, row) for other in later):
                continue
            if not (policy_id := _policy_id(row)):
                yield self._suspect(row, call.words, call.reach)
                continue
            edits = [other.time for other in later if _policy_id(other) == policy_id]
            if all(self._may_deny(row, at) for at in (row.time, *edits)):
                yield self._policy_suspect(row, call.words)

    def may_help(self, row: LedgerRow, suspects: Sequence[Suspect]) -> bool:
        """Whether a change after the denial may have mended the call."""
        if not (policy_id := _policy_id(row)):
            return not _ONLY_TAKES.search(row.event.action)
        had, has = self._applying(row, row.time)
        if not self._is_of_blamed_kind(row) or any(
            is_sure and not statement.allows for statement, is_sure in (has or {}).items()
        ):
            return False
        if not self._denial.is_explicit and _may_have_more(has, had, allows=True):
            return True
        # Where the suspects are all other policies, it is their Deny that must go.
        events = [suspect.event for suspect in suspects]
        first = min([row.time, *(event.time for event in events)])
        accused = {
            _policy_id(other) for other in self.rows(first, row.time) if other.event in events
        }
        is_another = bool(accused) and accused.isdisjoint({policy_id, None})
        return not is_another and _may_have_more(had, has, allows=False)

    def _touches(self, row: LedgerRow) -> bool:
        denied, denial, names = self._denied, self._denial, _names(row)
        # An SCP binds the callers of its accounts, and an RCP their resources.
        bound = self._owners if denial.blames == "rcp" else [self._caller_account]
        is_elsewhere = any(name.isdigit() and name not in bound for name in names)
        match (call := change_call(row.event.action)) and call.reach:
            case Reach.ORGANIZATION:
                return denial.blames in ("scp", "rcp") and not is_elsewhere
            case Reach.ENDPOINT:
                endpoints = [name for name in names if name.startswith("vpce-")]
                is_other = denial.endpoint and endpoints and denial.endpoint not in endpoints
                is_near = row.event.region == denied.event.region and not is_other
                return denial.blames == "endpoint" and is_near
            case _ if denial.blames not in ("", "identity", "resource"):
                return False
            case Reach.PERMISSION_SET:
                return "/awsreservedsso_" in denied.key.subject and not is_elsewhere
        return self._named_in(row) is not None

    def _named_in(self, row: LedgerRow) -> str | None:
        """The name by which the change touches the call's caller, instance or resource."""
        denied, names, service = self._denied, _names(row), row.event.action.partition(":")[0]
        # Many instances share a profile. A session on one is named after it.
        if instances := [name for name in names if service == "ec2" and name.startswith("i-")]:
            return denied.event.session if denied.event.session in instances else None
        if service in _OF_CALLERS:
            callers = (denied.key.subject, self._denial.principal or "")
            own = {subject_name(caller).lower() for caller in callers}
            return next((name for name in names if subject_name(name).lower() in own), None)
        grantees = set(filter(None, map(principal_key, names))) if service == "kms" else None
        if grantees and grantees.isdisjoint({denied.key, principal_key(self._denial.principal)}):
            return None
        for resource in self._resources:
            arn = Arn.parse(resource)
            if (arn.service, arn.region or denied.event.region) == (service, row.event.region):
                if names == [NO_NAME] and self._denial.blames == "resource":
                    return service  # Glue's policy, for one, is of all that it has in the region.
                for name in names:
                    if re.search(rf"(^|[:/]){re.escape(name)}($|[:/])", resource):
                        return name
        return None

    def _suspect(self, row: LedgerRow, words: str, reach: Reach) -> Suspect:
        account, blames = Arn.parse(row.event.caller).account or None, self._denial.blames
        name = (reach is Reach.NAMED and self._named_in(row)) or _names(row)[0]
        # An endpoint or a permission set of another account may have nothing to do with the caller.
        is_near = reach is Reach.ORGANIZATION or account in (None, self._caller_account)
        return Suspect(
            event=row.event,
            subject=name,
            account=account,
            what=words.format(short_name(name)),
            proven=blames == "resource" if reach is Reach.NAMED else bool(blames) and is_near,
        )

    def _policy_suspect(self, row: LedgerRow, words: str) -> Suspect:
        (policy_id, *targets), action = _names(row), row.event.action
        old, new = self._policy(row, row.time - 1), self._policy(row, row.time)
        had, has = self._applying(row, row.time)
        label = f"{self._denial.blames.upper()} {new.name}" if new.name else None
        where = f" {'from' if action == _DETACH else 'to'} {targets[0]}" if targets else ""
        return replace(
            self._suspect(row, words, Reach.ORGANIZATION),
            subject=new.name or policy_id,
            proven=self._denial.control_policy in (None, policy_id),
            what=words.format(label or f"the policy {policy_id}") + where,
            is_containment=any(denies_everything(s) for s in has or () if s not in (had or ())),
            before=None if action == _ATTACH else old.content,
            after=None if action == _DETACH else new.content,
            others=tuple(targets),
        )

    def _may_deny(self, row: LedgerRow, time: int) -> bool:
        """Whether the change to a policy may deny the call, with the policy as it is at `time`."""
        had, has = self._applying(row, time)
        took_allow = not self._denial.is_explicit and _may_have_more(had, has, allows=True)
        return self._is_of_blamed_kind(row) and (
            took_allow or _may_have_more(has, had, allows=False)
        )

    def _is_of_blamed_kind(self, row: LedgerRow) -> bool:
        kind = self._policy(row, row.time).type
        return kind is None or _KINDS.get(kind) == self._denial.blames

    def _applying(self, row: LedgerRow, time: int) -> tuple[_Applying, _Applying]:
        """What the changed policy said of the call just before the change, and says at `time`."""
        context = {"aws:requestedregion": [self._denied.event.region or ""]}
        request = dataclasses.replace(self._denial.request, context=context)

        def at(moment: int) -> _Applying:
            if (statements := statements_of(self._policy(row, moment).content or "")) is None:
                return None
            results = {statement: applies(statement, request) for statement in statements}
            return {key: bool(result) for key, result in results.items() if result is not False}

        action = row.event.action
        return {} if action == _ATTACH else at(row.time - 1), {} if action == _DETACH else at(time)

    def _policy(self, row: LedgerRow, time: int) -> ControlPolicyFacts:
        return control_policy_at(self._ledger, _names(row)[0], time)


def _names(row: LedgerRow) -> list[str]:
    return row.grant.name.split()


def _policy_id(row: LedgerRow) -> str | None:
    """The policy of Organizations that the row attaches, detaches or edits."""
    first = _names(row)[0]
    return first if row.event.action.startswith("organizations:") and first[:2] == "p-" else None


def _may_have_more(one: _Applying, other: _Applying, *, allows: bool) -> bool:
    """Whether one content may have an Allow, or else a Deny, that the other lacks."""
    return one is None or any(s.allows == allows and s not in (other or ()) for s in one)


def _undoes(later: LedgerRow, row: LedgerRow) -> bool:
    call = change_call(later.event.action)
    is_inverse = call is not None and call.undoes == row.event.action
    # A move is undone by one with the same names the other way round, and not by a repeat.
    is_repeat = later.event.action == row.event.action and _names(later) == _names(row)
    return is_inverse and set(_names(row)) <= set(_names(later)) and not is_repeat
