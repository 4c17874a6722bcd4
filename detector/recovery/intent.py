"""Whether a grant's removal was shown not to be meant, by a refused write in its place."""

import re

from detector.access.attempts import Attempt
from detector.access.grants import GrantKind, action_for
from detector.access.ledger import Ledger
from detector.access.links import names_the_loss, offered_by
from detector.access.losses import AccessLoss
from detector.access.names import are_similar
from detector.cloudtrail.error_codes import DENIAL_CODES
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident, IncidentEvent
from detector.policy.gains import gains
from detector.policy.patterns import Patterns
from detector.policy.permissions import Permissions, Statements
from detector.policy.statements import statements_of
from detector.recovery.run import ONE_RUN

_EVERY_ACTION = re.compile(r"""Action["':\s\[]+\*["']""")


class Refusals:
    """An incident's refused writes, with what each would have given."""

    def __init__(self, ledger: Ledger, incident: Incident) -> None:
        self._lost = [loss.name for loss in incident.losses.values()]
        self._offers = [(write, _offer(ledger, incident, write)) for write in incident.refusals]
        before = (ledger.slots(incident.timeline, incident.started_at - s) for s in (ONE_RUN, 1))
        self._held = {short_name(name) for slots in before for _, name in slots if name}

    @property
    def replace_the_role(self) -> bool:
        """Whether a role could not be created, for which the old one had to be emptied."""
        return any(refusal.event.action == "iam:CreateRole" for refusal, _ in self._offers)

    def replace(self, loss: AccessLoss) -> bool:
        """Whether a write had the grant's name, was its replacement, or would have covered it.

        Say one apply retires `temp-admin` and fails to put `app`. That does not replace the first.
        """
        offers = [
            (write, offer)
            for write, offer in self._offers
            # An intruder who tries to take the grant back is denied too.
            if write.event.caller == loss.event.caller or write.event.error_code not in DENIAL_CODES
        ]
        lost = loss.statements or statements_of(loss.document or "") or ()
        offered = Permissions(tuple(statement for _, offer in offers for statement in offer or ()))
        has_allow = any(statement.allows for statement in lost)
        is_covered = has_allow and not gains(Permissions(lost), [offered])
        return is_covered or any(self._is_for(loss, *pair) for pair in offers)

    def _is_for(self, loss: AccessLoss, refusal: IncidentEvent, offer: Statements | None) -> bool:
        is_same_call = refusal.event.action == action_for(loss.holder, loss.kind, puts=True)
        if names_the_loss(refusal.item, loss) or (is_same_call and not loss.slot[1]):
            return True
        if short_name(refusal.item or "").lower() in self._held:
            return False  # The write was for another grant.
        similar = [name for name in self._lost if refusal.item and are_similar(name, refusal.item)]
        return similar == [loss.name] or (self._lost == [loss.name] and offer is None)


def _offer(ledger: Ledger, incident: Incident, refusal: IncidentEvent) -> Statements | None:
    """What the write would have given, or None if that is unknown."""
    event = refusal.event
    is_membership = event.action == "iam:AddUserToGroup"
    attempt = Attempt(
        GrantKind.MEMBERSHIP if is_membership else GrantKind.ATTACHMENT,
        name=None if event.document else refusal.item if is_membership else event.policy_arn,
        document=event.document,
    )
    offer = offered_by(ledger, incident.timeline, attempt, event.time)
    if offer is None or event.document is None or _EVERY_ACTION.search(event.document):
        return offer
    # A malformed action reads as any action, which would cover an administrator's policy.
    return tuple(statement for statement in offer if statement.actions != Patterns())
