"""An incident in plain sentences. Every medium renders from this, so the wording lives once.

Each string is one line of printable characters. It still holds text from events, so a medium
with markup must escape it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident
from detector.correlation.rule_state import RETRYING_WITHIN
from detector.policy.finding import Diagnosis
from detector.policy.secrets import Quoting
from detector.recovery.calls import noun_of
from detector.recovery.shell import Step
from detector.recovery.way_back import WayBack
from detector.report.alert import impact_of, status_of
from detector.report.analysis import Analysis, analyse
from detector.report.fallback import is_stand_in, or_in_brief
from detector.report.items import ItemStory, cause_sentence, error_sentence, item_story
from detector.report.links import console_url, resolve_mention, show_mention
from detector.report.lost import Lost, describe_loss, headline_of, lost_at
from detector.report.run_links import RunLink, run_url_of
from detector.report.timeline import TimelineRow, timeline_rows
from detector.report.trust import used_by
from detector.report.who import actor, tool_name, who_removed
from detector.util.durations import format_time, period, when
from detector.util.text import counted, listed, printable

ITEM_FACTS = ("Who", "Error", "Cause", "Fix")
"""The facts that each lost item has for itself."""
_TAGS_NAMED = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    status: str
    """`Open`, `Restored`, `Stopped` and so on."""
    headline: str
    """Which subject, in which account, lost what and when."""
    title: str
    access: str | None
    """Whether access is lost. None once the incident has ended."""
    ending: str | None
    """How and when it ended. None while it is open."""
    who: str
    """The caller, its session and its tool."""
    run_url: str | None
    """The pipeline run that made the change."""
    used_by: str | None
    """Whom the role's trust policy admits."""
    tags: str | None
    activity: str | None
    """How often the call failed, and whether the tool still retries."""
    error: str | None
    """What AWS answered. With several items, this and the next three are about the newest."""
    diagnosis: Diagnosis | None
    cause: str | None
    """The diagnosis as a sentence, with its suspects. May quote the policy, as may `fix`."""
    fix: str | None
    items: tuple[ItemStory, ...]
    """Those that are still gone, or once it has ended, all. Oldest first."""
    impact: str | None
    steps: tuple[Step, ...]
    """The recovery steps, in order."""
    diff: tuple[str, ...]
    """The diffs of the items that are still gone. All of it is policy text."""
    runbook: str | None
    resolve_note: str | None
    console_url: str | None
    timeline: tuple[TimelineRow, ...]

    @property
    def items_differ(self) -> bool:
        """Whether one account would not do for all items. Show each, with `shared_facts`."""
        return any(each.facts() != self.items[0].facts() for each in self.items)

    def facts(self) -> dict[str, str]:
        """The labelled sentences that every medium shows, in order."""
        facts = {
            "Access": self.access,
            "Ended": self.ending,
            "Impact": self.impact,
            "Used by": self.used_by,
            "Tags": self.tags,
            "Who": self.who,
            "Calls": self.activity,
            "Error": self.error,
            "Cause": self.cause,
            "Fix": self.fix,
            "Runbook": self.runbook if self.access else None,
        }
        return {label: text for label, text in facts.items() if text}

    def diffs(self) -> dict[str, tuple[str, ...]]:
        """The diff of each item under its heading, for as long as one is still gone."""
        return {
            f"What changed in `{each.name}`" if self.items[1:] else "What changed": each.diff
            for each in self.items
            if each.diff and self.diff
        }

    def shared_facts(self) -> dict[str, str]:
        """The facts, less those in which the items differ."""
        own = ITEM_FACTS if self.items_differ else ()
        return {label: text for label, text in self.facts().items() if label not in own}


@or_in_brief
def build_story(
    incident: Incident,
    account_name: str | None = None,
    now: float | None = None,
    *,
    way_back: WayBack | None = None,
    quoting: Quoting = Quoting.ALL,
    run_links: Sequence[RunLink] = (),
    store: Sequence[str] | None = None,
) -> Story:
    """`store` is the option by which a command finds the incident. None if it is in no store.

    Without `way_back` the story has no steps, which a row in a list does not need.
    """
    analysis = analyse(incident, way_back, quoting, store or ())
    failure = analysis.failure
    diagnosis = failure.diagnosis if failure else None
    oldest_first = sorted(analysis.items, key=lambda each: lost_at(incident, each.loss))
    items = [item_story(incident, each, now, run_links) for each in oldest_first]
    tags = [f"{key}={value}" for key, value in incident.tags.items()]
    return Story(
        status=status_of(incident),
        headline=headline_of(incident, account_name, now),
        title=printable(incident.title),
        access=_line(_access(incident, analysis.lost, now)),
        ending=_line(_ending(incident, store or ())),
        who=printable(_who(incident, analysis)),
        run_url=run_url_of(incident, run_links),
        used_by=_line(used_by(incident.trust)) if quoting.allows() else None,
        tags=_line(listed(tags, _TAGS_NAMED)),
        activity=_line(_activity(incident, now)),
        error=_error(analysis, items),
        diagnosis=diagnosis,
        cause=cause_sentence(diagnosis) if diagnosis else None,
        fix=printable(diagnosis.fix) if diagnosis else None,
        items=tuple(items),
        impact=_line(impact_of(incident)),
        steps=tuple(replace(step, text=printable(step.text)) for step in analysis.steps),
        diff=tuple(printable(line) for each in analysis.recoveries for line in each.diff),
        runbook=_line(" ".join(incident.runbook.split())),
        resolve_note=_resolve_note(incident, store),
        console_url=console_url(incident),
        timeline=timeline_rows(incident),
    )


def _line(text: str | None) -> str | None:
    return printable(text) if text else None


def _resolve_note(incident: Incident, store: Sequence[str] | None) -> str | None:
    if store is None or not incident.missing:
        return None
    return (
        f"If the {noun_of(incident)} was given up or moved elsewhere, end this incident with "
        f"{resolve_mention(incident, store)}."
    )


def _access(incident: Incident, lost: Lost, now: float | None) -> str | None:
    if is_stand_in(incident):
        return "Unknown."
    if incident.missing:
        return describe_loss(incident, lost, now)
    if not incident.is_open:
        return None
    if incident.failures and incident.wording.sees_success:
        return "No loss of access was seen, but the change has not been seen to go through."
    return "No loss of access was seen."


def _ending(incident: Incident, store: Sequence[str]) -> str | None:
    if incident.resolved_at is None:
        return None
    at = format_time(incident.resolved_at)
    if is_stand_in(incident):
        return f"At {at}. How is not known."
    by = f" by {incident.resolved_by}" if incident.resolved_by else ""
    gone = [loss.name for loss in incident.losses.values() if not loss.back]
    not_back = f" Not seen to come back: {listed(gone)}." if gone else ""
    match incident.resolution:
        case "restored" if incident.may_relapse:
            tool = tool_name(incident.latest) or "The controller"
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
            return _went_quiet(incident) + not_back
        case _ if other := incident.replaced_by:
            return f"Withdrawn: incident {other} took its place. See {show_mention(other, store)}."
        case _:
            return "Withdrawn: later events show that this was no incident, or part of another."


def _went_quiet(incident: Incident) -> str:
    last = format_time(incident.last_seen_at)
    if incident.losses or not incident.failures:
        return f"Nothing more was seen after {last}."
    if incident.wording.sees_success:
        return f"No more failures were seen after {last}, and no success either."
    return (
        f"No more failures were seen after {last}. "
        "Whether the call went through or was given up is not known."
    )


def _who(incident: Incident, analysis: Analysis) -> str:
    if not analysis.items:
        return f"Called by {actor(incident.latest)}."
    refusals = (each.failure.call for each in analysis.items if each.failure)
    newest = max(refusals, key=lambda each: each.time, default=None)
    return who_removed(incident, [each.loss for each in analysis.items], newest)


def _error(analysis: Analysis, items: list[ItemStory]) -> str | None:
    if analysis.failure is None:
        return None
    error = error_sentence(analysis.failure)
    is_about_another = items and not any(each.refused for each in items)
    return f"{items[0].error} {error}" if is_about_another else error


def _activity(incident: Incident, now: float | None) -> str | None:
    last = when(incident.latest.time, now)  # Unlike `last_seen_at`, it is never a denial's.
    if incident.failures:
        at = f" {last}" if incident.failures == 1 else f", the last {last}"
        return f"{counted(incident.failures, 'failed call')}{at}.{_retrying(incident, now)}"
    if incident.losses or is_stand_in(incident):
        return None
    if incident.size_in_place:
        return f"Its known policies came to about {incident.size_in_place:,} characters {last}."
    return f"{counted(incident.count, 'call')}, the last {last}. None failed."


def _retrying(incident: Incident, now: float | None) -> str:
    tool = TOOLS.get(incident.latest.tool or "")
    if not incident.is_open or tool is None:
        return ""
    if not tool.reconciles:
        return f" Do not wait for {tool.name} to mend it: it does not keep retrying."
    if now is not None and (silence := now - incident.latest.time) > RETRYING_WITHIN:
        return f" No retry by {tool.name} has been seen for {period(silence)}."
    if incident.failures == 1:
        return f" {tool.name} may try again."
    return f" {tool.name} {'was' if now is None else 'is'} still retrying."
