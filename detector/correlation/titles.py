"""An incident's title, and the words in it for who was denied and what was lost."""

from detector.access.denials import DeniedCall
from detector.access.grants import GrantKind
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import short_name, subject_name, subject_of_arn
from detector.correlation.incident import Incident, Loss
from detector.rules.schema import NARROWED, Rule, consults_ledger
from detector.util.text import listed

_NAMES_IN_TITLE = 3


def title_of(incident: Incident, rule: Rule) -> str:
    calls = [call.latest for call in incident.calls.values()]
    actions = sorted({call.denial.action for call in calls})
    losses = [loss for _, loss in sorted(incident.losses.items())]
    gone = [loss for loss in losses if loss.name in incident.missing] or losses
    # An incident may also hold losses of other kinds than those that its rule's title names.
    named = _judged(gone, rule) or _judged(losses, rule) or gone
    names = [short_name(loss.name) for loss in named] or actions
    more = len(names) - _NAMES_IN_TITLE
    title = rule.title.format(
        subject=subject_words(incident),
        denied=denied_caller(calls[0]) if calls else incident.subject,
        account=incident.account or "an unknown account",
        region=incident.region or incident.latest.region or "an unknown region",
        missing=", ".join(names[:_NAMES_IN_TITLE]) + (f" and {more} more" if more > 0 else ""),
        loss=loss_words(gone) if gone or not calls else _denial_words(calls[0]),
        action=incident.latest.action,
        error_code=incident.latest.error_code or "no error",
        caller=subject_name(incident.latest.caller or "an unknown caller"),
    )
    return f"Drill: {title}" if incident.is_drill else title


def subject_words(incident: Incident) -> str:
    """The subject that had the loss. A successor never had it, and so is named second."""
    replaced = incident.replacement
    if replaced and incident.predecessor:
        return f"{replaced.old} (replaced by {replaced.new})"
    return incident.subject


def denied_caller(call: DeniedCall) -> str:
    """Who made the call. On a resource's timeline, that is not the subject."""
    principal = call.denial.principal
    if principal is None:
        return call.subject
    if sub := call.use.sub:
        return sub
    arn = Arn.parse(principal)
    if name := subject_of_arn(principal):
        return name if arn.account == call.key.account else f"{name} of account {arn.account}"
    return f"account {principal}" if principal.isdigit() else principal


def loss_words(losses: list[Loss]) -> str:
    """What befell the subject, such as `lost app` or `lost access in a change to app`."""
    kinds = {loss.access.kind for loss in losses if loss.access and not is_edit(loss)}
    is_deleted = any(loss.access and loss.access.with_holder for loss in losses)
    if is_deleted or GrantKind.PROVIDER in kinds:
        return "was deleted"
    parts = [item_words(loss) for loss in losses if not is_edit(loss)]
    parts = [listed(parts, _NAMES_IN_TITLE)] if parts else []
    if edited := [item_words(loss) for loss in losses if is_edit(loss)]:
        parts.append(f"access in a change to {listed(edited, _NAMES_IN_TITLE)}")
    again = "was created again and " if GrantKind.NAMED_BY in kinds else ""
    return f"{again}lost {', and '.join(parts) or 'nothing'}"


def item_words(loss: Loss) -> str:
    """The item's name, or for one that has none, such words as `its bucket policy`."""
    access = loss.access
    if access and access.kind in (GrantKind.TRUST, GrantKind.BOUNDARY):
        return f"its {loss.name}"
    if access and access.kind.value.endswith("-policy"):
        return f"its {access.kind.value.replace('-', ' ')}"
    return short_name(loss.name)


def is_edit(loss: Loss) -> bool:
    """Whether the item is in place, and gives less."""
    return loss.access is not None and loss.access.narrowed


def _denial_words(call: DeniedCall) -> str:
    verb = "refused" if call.denial.principal else "was denied"
    return f"{verb} {call.denial.action} after a change"


def _judged(losses: list[Loss], rule: Rule) -> list[Loss]:
    if not consults_ledger(rule):
        return losses
    return [
        loss
        for loss in losses
        if loss.access is None or rule.judges(NARROWED if is_edit(loss) else loss.access.kind)
    ]
