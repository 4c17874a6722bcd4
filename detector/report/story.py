"""An incident in plain sentences. Every medium renders from this, so the wording lives once.

Each string is one line of printable characters. It still holds text from events, so a medium
with markup must escape it.
"""

from dataclasses import dataclass, replace

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident, Loss
from detector.correlation.shapes.losses import RETRYING_WITHIN
from detector.diagnosis.recovery import Step
from detector.diagnosis.restore import item_name_of, noun_of
from detector.policy.finding import Diagnosis
from detector.report.analysis import analyse
from detector.report.links import console_url
from detector.report.lost import Lost, describe_loss
from detector.report.timeline import TimelineRow, timeline_rows
from detector.util.durations import format_duration, format_time
from detector.util.text import counted, listed, plural, printable

_ENDINGS = {
    "restored": "Restored",
    "deleted": "Ended by deletion",
    "manual": "Resolved by hand",
    "quiet": "Stopped",
    "withdrawn": "Withdrawn",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    status: str
    """`Open`, `Restored`, `Stopped` and so on."""
    headline: str
    """Which subject, in which account, has lacked what since when."""
    title: str
    access: str | None
    """Whether access is lost. None once the incident has ended."""
    ending: str | None
    """How and when it ended. None while it is open."""
    who: str
    """The caller and its tool."""
    activity: str | None
    """How often the call failed, and whether the tool still retries."""
    error: str | None
    """What AWS answered."""
    diagnosis: Diagnosis | None
    cause: str | None
    """The diagnosis as a sentence, with its suspects. May quote the policy, as may `fix`."""
    fix: str | None
    impact: str | None
    steps: tuple[Step, ...]
    """The recovery steps, in order."""
    diff: tuple[str, ...]
    """Unified diff lines, from last good to refused. All of it is policy text."""
    runbook: str | None
    resolve_note: str | None
    console_url: str | None
    timeline: tuple[TimelineRow, ...]

    def facts(self) -> dict[str, str]:
        """The labelled sentences that every medium shows, in order."""
        facts = {
            "Access": self.access,
            "Ended": self.ending,
            "Who": self.who,
            "Calls": self.activity,
            "Error": self.error,
            "Cause": self.cause,
            "Fix": self.fix,
            "Impact": self.impact,
            "Runbook": self.runbook if self.access else None,
        }
        return {label: text for label, text in facts.items() if text}


def build_story(
    incident: Incident,
    account_name: str | None = None,
    now: float | None = None,
    *,
    documents: bool = True,
) -> Story:
    analysis = analyse(incident, documents=documents)
    diagnosis = analysis.diagnosis
    latest, lost = incident.latest, bool(incident.missing)
    error = ": ".join(filter(None, [latest.error_code, analysis.error_message]))
    resolve_note = (
        f"If the {noun_of(incident)} was given up or moved elsewhere, end this incident with "
        f"`detector incidents resolve {incident.id}`."
    )
    return Story(
        status=status_of(incident),
        headline=printable(_headline(incident, account_name, now)),
        title=printable(incident.title),
        access=_line(_access(incident, analysis.lost, now)),
        ending=_line(_ending(incident)),
        who=printable(_who(incident)),
        activity=_line(_activity(incident, now)),
        error=_line(error) if latest.error_code else None,
        diagnosis=diagnosis,
        cause=printable(cause_sentence(diagnosis)) if diagnosis else None,
        fix=printable(diagnosis.fix) if diagnosis else None,
        impact=_line(_impact(incident)),
        steps=tuple(replace(step, text=printable(step.text)) for step in analysis.steps),
        diff=tuple(printable(line) for each in analysis.recoveries for line in each.diff),
        runbook=_line(" ".join(incident.runbook.split())),
        resolve_note=resolve_note if lost else None,
        console_url=console_url(incident),
        timeline=timeline_rows(incident),
    )


def status_of(incident: Incident) -> str:
    return _ENDINGS[incident.resolution] if incident.resolution else "Open"


def cause_sentence(diagnosis: Diagnosis) -> str:
    where = f"{diagnosis.path}: " if diagnosis.path else ""
    suspects = f" Suspects: {'; '.join(diagnosis.suspects)}." if diagnosis.suspects else ""
    return f"{where}{diagnosis.detail}{suspects}"


def _line(text: str | None) -> str | None:
    return printable(text) if text else None


def _headline(incident: Incident, account_name: str | None, now: float | None) -> str:
    account = incident.account
    if account_name:
        account = f"{account_name} ({account})" if account else account_name
    places = ", ".join(filter(None, [account and f"account {account}", incident.region]))
    where = f" in {places}" if places else ""
    since = format_time(incident.started_at)
    if incident.resolved_at is not None:
        lasted = format_duration(incident.resolved_at - incident.started_at)
        period = f"for {lasted} from {since}"
    elif now is not None and now > incident.started_at:
        period = f"since {since} ({format_duration(now - incident.started_at)})"
    else:
        period = f"since {since}"

    headline = incident.wording.headline
    losses = [loss for _, loss in sorted(incident.losses.items())]
    losses = [loss for loss in losses if not (incident.is_open and loss.back)]
    if not (headline and losses) or any(each.access and each.access.narrowed for each in losses):
        return f"{incident.title}{where}, {period}"
    state = headline.open if incident.is_open else headline.ended
    return (
        f"{incident.subject}{where} {state.replace('{items}', _items(incident, losses))} {period}"
    )


def _items(incident: Incident, losses: list[Loss]) -> str:
    """Such as `inline policies a and b`."""
    by_noun: dict[str, list[str]] = {}
    for loss in losses:
        by_noun.setdefault(item_name_of(incident, loss) or "", []).append(short_name(loss.name))
    return listed(
        [
            f"{plural(noun) if noun and names[1:] else noun} {listed(names)}".strip()
            for noun, names in by_noun.items()
        ]
    )


def _access(incident: Incident, lost: Lost, now: float | None) -> str | None:
    if incident.missing:
        return describe_loss(incident, lost, now)
    if incident.is_open and incident.failures:
        return "No loss of access was seen, but the change is not in force."
    return "No loss of access was seen." if incident.is_open else None


def _ending(incident: Incident) -> str | None:
    if incident.resolved_at is None:
        return None
    at = format_time(incident.resolved_at)
    by = f" by {incident.resolved_by}" if incident.resolved_by else ""
    gone = [loss.name for loss in incident.losses.values() if not loss.back]
    not_back = f" Not seen to come back: {listed(gone)}." if gone else ""
    match incident.resolution:
        case "restored" if incident.may_relapse:
            tool = _tool_name(incident.latest) or "The controller"
            return f"Put back{by} at {at}. {tool} will remove it again unless paused or mended."
        case "restored" if incident.losses:
            return f"Restored{by} at {at}.{not_back}"
        case "restored":
            return f"A change{by} went through at {at}."
        case "deleted":
            return f"{incident.subject} was deleted{by} at {at}."
        case "manual":
            reason = f" Reason: {incident.reason}" if incident.reason else ""
            return f"Resolved{by} at {at}.{not_back}{reason}"
        case "quiet":
            last = format_time(incident.last_seen_at)
            return f"It stopped after {last}. Nothing shows that the cause is gone.{not_back}"
        case _:
            return "Withdrawn: later events show that this was no incident, or part of another."


def _who(incident: Incident) -> str:
    caller = _actor(incident.latest)
    removers = list(dict.fromkeys(_actor(loss.removal) for loss in incident.losses.values()))
    if not removers:
        return f"Called by {caller}."
    is_edit = all(loss.access and loss.access.narrowed for loss in incident.losses.values())
    verb, noun = ("Changed", "change") if is_edit else ("Removed", "removal")
    removed = f"{verb} by {listed(removers)}."
    if not incident.failures:
        return f"{removed} No put failed, so the {noun} may be deliberate."
    return removed if removers == [caller] else f"{removed} The failed call came from {caller}."


def _actor(event: Event) -> str:
    tool = _tool_name(event)
    if not event.caller:
        return f"{tool} (the events name no caller)" if tool else "a caller that is not named"
    return f"{event.caller} with {tool}" if tool else event.caller


def _tool_name(event: Event) -> str | None:
    tool = TOOLS.get(event.tool or "")
    return tool.name if tool else None


def _activity(incident: Incident, now: float | None) -> str | None:
    last = format_time(incident.last_seen_at)
    if incident.failures:
        when = f" at {last}" if incident.failures == 1 else f", the last at {last}"
        return f"{counted(incident.failures, 'failed call')}{when}.{_retrying(incident, now)}"
    if incident.losses:
        return None
    if incident.size_in_place:
        return f"Its known policies came to about {incident.size_in_place:,} characters at {last}."
    return f"{counted(incident.count, 'call')}, the last at {last}. None failed."


def _retrying(incident: Incident, now: float | None) -> str:
    tool = TOOLS.get(incident.latest.tool or "")
    if not incident.is_open or tool is None:
        return ""
    if not tool.reconciles:
        return f" Do not wait for {tool.name} to mend it: it does not keep retrying."
    if now is not None and now - incident.last_seen_at > RETRYING_WITHIN:
        silence = format_duration(now - incident.last_seen_at)
        return f" No retry by {tool.name} has been seen for {silence}."
    if incident.failures == 1:
        return f" {tool.name} may try again."
    return f" {tool.name} {'was' if now is None else 'is'} still retrying."


def _impact(incident: Incident) -> str | None:
    impact = incident.impact
    if impact.denied:
        by_count = sorted(impact.actions.items(), key=lambda each: (-each[1], each[0]))
        actions = listed([f"{action} ({count:,})" for action, count in by_count])
        return f"{counted(impact.denied, 'call')} denied since the loss: {actions}."
    if not incident.losses:
        return None
    if not incident.subject.startswith(("role/", "user/")):
        return "Unknown: denials are recorded against the callers that relied on it."
    return (
        "No denial has been seen, which does not rule one out: data events such as s3:GetObject "
        "arrive only if the trail records them."
    )
