"""What an incident says was lost: its headline, actions, unknown documents, and who held them."""

from typing import NamedTuple

from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident, Loss
from detector.policy.permissions import Statements, action_names
from detector.policy.statements import statements_of
from detector.recovery.calls import item_name_of, noun_of
from detector.util.durations import MINUTE, format_time, period, when
from detector.util.grouping import grouped
from detector.util.text import listed, plural, printable

_ACTIONS_NAMED = 8


class Lost(NamedTuple):
    actions: list[str]
    unknown: list[str]
    """The grants whose documents were never seen."""
    holders: list[str]


def lost_in(incident: Incident) -> Lost:
    losses = concerned_losses(incident)
    statements = [each for loss in losses for each in _statements(loss)]
    holders = {name for loss in losses for name in _holders(incident, loss)}
    unknown = [e.name for e in losses if (e.access.unknown if e.access else not e.document)]
    return Lost(action_names(statements), unknown, sorted(holders))


def describe_loss(incident: Incident, lost: Lost, now: float | None) -> str:
    """What is gone, in a few sentences."""
    losses = concerned_losses(incident)
    if incident.is_harmless:
        return "No access is known to be lost: other grants cover it, or nobody held it."
    sentences = []
    if any(loss.access and loss.access.with_holder for loss in losses):
        sentences.append("The role was deleted, and no successor has been seen.")
    if lost.actions:
        actions = listed(lost.actions, _ACTIONS_NAMED)
        is_judged = all(loss.access for loss in losses)
        sentences.append(
            f"Access is lost now: {actions}{_admitted(losses)}."
            if is_judged
            else f"It allowed {actions}."
        )
    elif any(each.allows for loss in losses for each in _statements(loss)):
        sentences.append("Access is lost now.")
    if lost.unknown:
        sentences.append(_unknown(incident, [loss for loss in losses if loss.name in lost.unknown]))
    if any(not each.allows for loss in losses for each in _denies(loss)):
        sentences.append("A Deny is gone too.")
    if lost.holders != [incident.subject]:
        sentences.append(f"It affects {listed(lost.holders)}.")
    if used := incident.last_used_at:
        sentences.append(f"IAM says the role was last used {when(used, now)}.")
    return " ".join(sentences) or f"The {noun_of(incident)} has not been seen to come back."


def concerned_losses(incident: Incident) -> list[Loss]:
    """Those that are still gone, or once it has ended, all."""
    losses = (loss for _, loss in sorted(incident.losses.items()))
    return [loss for loss in losses if not (incident.is_open and loss.back)]


def lost_at(incident: Incident, loss: Loss) -> int:
    """When the item went. One that an earlier incident left behind counts from this one's start."""
    return max(loss.removal.time, incident.started_at)


def _statements(loss: Loss) -> Statements:
    return loss.access.statements if loss.access else statements_of(loss.document or "") or ()


def _denies(loss: Loss) -> Statements:
    return loss.access.denies if loss.access else _statements(loss)


def _holders(incident: Incident, loss: Loss) -> tuple[str, ...]:
    return (loss.access and loss.access.holders) or (incident.subject,)


def _admitted(losses: list[Loss]) -> str:
    """For a trust or resource policy, who is no longer admitted."""
    admitting = (
        each
        for loss in losses
        if loss.access and loss.access.admitting
        for each in _statements(loss)
    )
    names = {name for each in admitting for name in each.principals.values}
    accounts = (f"account {name[:-2]}" if name.endswith("/*") else name for name in sorted(names))
    return f", for {listed(list(accounts))}" if names else ""


def _unknown(incident: Incident, losses: list[Loss]) -> str:
    names = listed([short_name(loss.name) for loss in losses])
    if all(loss.access and loss.access.narrowed for loss in losses):
        return f"Not all documents are known, so the {names} may have taken more."
    if all((item_name_of(incident, loss) or "").endswith(("policy", "group")) for loss in losses):
        return f"The document of {names} was never seen, so what it allowed or denied is unknown."
    return f"Not seen to come back: {names}."


def headline_of(incident: Incident, account_name: str | None, now: float | None) -> str:
    """Which subject, in which account, lost what and when."""
    where, wording = _where(incident, account_name), incident.wording.headline
    losses = concerned_losses(incident)
    starts = [lost_at(incident, loss) for loss in losses] or [incident.started_at]
    start = when(min(starts), now)
    lasted = incident.resolved_at is not None and (
        f"for {period(incident.resolved_at - incident.started_at)} "
        f"from {format_time(incident.started_at)}"
    )
    if not (wording and losses) or any(each.access and each.access.narrowed for each in losses):
        return printable(f"{incident.title}{where}, {lasted or f'starting {start}'}")
    if incident.resolution == "manual":  # That ends the incident, and not the loss.
        lasted = False
    state = wording.ended if lasted else wording.open
    state = state.replace("{items}", items_named(incident, losses))
    if not lasted and max(starts) - min(starts) >= MINUTE:
        state += ", the first"
    mark = "Drill: " if incident.is_drill else ""
    return printable(f"{mark}{incident.subject}{where} {state} {lasted or start}")


def items_named(incident: Incident, losses: list[Loss]) -> str:
    """Such as "inline policies `a` and `b`"."""
    by_noun = grouped((item_name_of(incident, e) or "", f"`{short_name(e.name)}`") for e in losses)
    return listed(
        [
            f"{plural(noun) if noun and names[1:] else noun} {listed(names)}".strip()
            for noun, names in by_noun.items()
        ]
    )


def _where(incident: Incident, account_name: str | None) -> str:
    account = incident.account
    if account_name:
        account = f"{account_name} ({account})" if account else account_name
    places = ", ".join(filter(None, [account and f"account {account}", incident.region]))
    return f" in {places}" if places else ""
