"""The first line about an incident: which subject, in which account, lost what and when."""

from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident, Loss
from detector.recovery.calls import item_name_of
from detector.report.lost import concerned_losses, lost_at
from detector.report.when import period, when
from detector.util.durations import MINUTE, format_time
from detector.util.grouping import grouped
from detector.util.text import listed, plural, printable


def headline_of(incident: Incident, account_name: str | None, now: float | None) -> str:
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
