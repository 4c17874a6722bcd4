"""What an incident says was lost: its headline, actions, unknown documents, and who held them."""

from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident, Loss
from detector.correlation.titles import is_edit, item_words, subject_words
from detector.policy.permissions import Permissions, Statements, action_names, lacking
from detector.policy.statements import statements_of
from detector.recovery.calls import item_name_of, noun_of
from detector.report.denials import denial_headline, leading_denial
from detector.report.scope import scoped_actions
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
    holders = {name for loss in losses for name in _holders(incident, loss)}
    unknown = [
        loss.name for loss in losses if (loss.access.unknown if loss.access else not loss.document)
    ]
    return Lost(action_names(_lost_statements(incident)), unknown, sorted(holders))


def describe_loss(incident: Incident, lost: Lost, now: float | None) -> str:
    """What is gone, in a few sentences."""
    losses = concerned_losses(incident)
    if incident.is_harmless:
        return "No access is known to be lost: other grants cover it, or nobody held it."
    sentences = []
    if incident.role_deletion or any(loss.access and loss.access.with_holder for loss in losses):
        sentences.append("The role was deleted, and has no known successor.")
    if lost.actions and all(loss.access for loss in losses):
        gone = scoped_actions(_lost_statements(incident), incident.still_allowed)
        sentences.append(f"Access is lost now: {gone}.")
    elif lost.actions:
        sentences.append(f"It allowed {listed(lost.actions, _ACTIONS_NAMED)}.")
    elif any(statement.allows for loss in losses for statement in _statements(loss)):
        sentences.append("Access is lost now.")
    if lost.unknown:
        sentences.append(_unknown(incident, [loss for loss in losses if loss.name in lost.unknown]))
    if any(loss.access and loss.access.new_denies for loss in losses):
        sentences.append("A new Deny overrides whatever allowed the call.")
    if any(not statement.allows for loss in losses for statement in _denies(loss)):
        sentences.append("A Deny is gone too.")
    if lost.holders != [incident.subject]:
        sentences.append(f"It affects {listed(lost.holders)}.")
    if used := incident.last_used_at:
        sentences.append(f"IAM says the role was last used {when(used, now)}.")
    return " ".join(sentences) or f"The {noun_of(incident)} has not been seen to come back."


def concerned_losses(incident: Incident) -> list[Loss]:
    """The losses that are not back. Of an incident that has ended, all its losses."""
    losses = (loss for _, loss in sorted(incident.losses.items()))
    return [loss for loss in losses if not (incident.is_open and loss.back)]


def lost_at(incident: Incident, loss: Loss) -> int:
    """When the item went. One that an earlier incident left behind counts from this one's start."""
    return max(loss.removal.time, incident.started_at)


def _lost_statements(incident: Incident) -> Statements:
    """What went, less any part that has come back while the rest has not."""
    went = tuple(lost for loss in concerned_losses(incident) for lost in _statements(loss))
    return (incident.still_allowed and lacking(Permissions(incident.still_allowed), went)) or went


def _statements(loss: Loss) -> Statements:
    return loss.access.statements if loss.access else statements_of(loss.document or "") or ()


def _denies(loss: Loss) -> Statements:
    return loss.access.denies if loss.access else _statements(loss)


def _holders(incident: Incident, loss: Loss) -> tuple[str, ...]:
    return (loss.access and loss.access.holders) or (incident.subject,)


def _unknown(incident: Incident, losses: list[Loss]) -> str:
    names = listed([short_name(loss.name) for loss in losses])
    kinds = {loss.access and loss.access.kind for loss in losses}
    if all(map(is_edit, losses)):
        return f"Not all documents are known, so the {names} may have taken more."
    if kinds == {GrantKind.PROVIDER}:
        return "The provider was deleted, so its web identities can assume no role."
    if kinds == {GrantKind.NAMED_BY}:
        return (
            f"The role has a new id, and a policy saved before names the old one. It lost {names}."
        )
    if all((item_name_of(incident, loss) or "").endswith(("policy", "group")) for loss in losses):
        return f"The document of {names} was never seen, so what it allowed or denied is unknown."
    return f"Not seen to come back: {names}."


def headline_of(incident: Incident, account_name: str | None, now: float | None) -> str:
    """Who, in which account, lost or is denied what, and since when."""
    where, wording = _where(incident, account_name), incident.wording.headline
    if call := leading_denial(incident):
        return printable(denial_headline(incident, call, where, now))
    losses = concerned_losses(incident)
    starts = [lost_at(incident, loss) for loss in losses] or [incident.started_at]
    start, lasted = when(min(starts), now), _lasted(incident)
    if not (wording and losses) or any(map(is_edit, losses)):
        pause = "," if where and ", " in incident.title else ""
        return printable(f"{incident.title}{pause}{where}, {lasted or f'starting {start}'}")
    mended = ""
    if lasted and not (incident.resolution == "deleted" or _came_back_by_name(incident)):
        lasted = None  # The subject is without the item still, whatever took its place.
        if all(loss.back for loss in losses):
            gap = period((incident.resolved_at or 0) - incident.started_at)
            mended = f", and had the access back {gap} later"
    state = wording.ended if lasted else wording.open
    state = state.replace("{items}", items_named(incident, losses))
    if not lasted and max(starts) - min(starts) >= MINUTE:
        state += ", the first"
    mark = "Drill: " if incident.is_drill else ""
    return printable(f"{mark}{subject_words(incident)}{where} {state} {lasted or start}{mended}")


def _lasted(incident: Incident) -> str | None:
    """For how long it went on. Silence or a resolve by hand ends an incident, and not a loss."""
    if incident.is_open or (incident.losses and incident.resolution not in ("restored", "deleted")):
        return None
    end = (incident.resolved_at if incident.losses else None) or incident.last_seen_at
    if end == incident.started_at and not incident.losses:
        return None
    return f"for {period(end - incident.started_at)} from {format_time(incident.started_at)}"


def _came_back_by_name(incident: Incident) -> bool:
    puts = (noted.item for noted in incident.events if noted.kind in ("put", "seen"))
    names = {short_name(item).lower() for item in puts if item}
    return all(short_name(item) in names for item in incident.losses)


def items_named(incident: Incident, losses: list[Loss]) -> str:
    """The lost items in words, such as "inline policies `a` and `b`"."""
    by_noun = grouped(
        ("", item_words(loss))
        if loss.access and loss.access.with_holder
        else (item_name_of(incident, loss) or "", f"`{short_name(loss.name)}`")
        for loss in losses
    )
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
