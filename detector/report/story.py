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
from detector.report import denials
from detector.report.alert import impact_of, status_of
from detector.report.analysis import Analysis, analyse
from detector.report.ending import ending_of
from detector.report.fallback import is_stand_in, or_in_brief
from detector.report.items import ItemStory, cause_sentence, error_sentence, item_story
from detector.report.links import console_url, resolve_mention
from detector.report.lost import Lost, describe_loss, headline_of, lost_at
from detector.report.run_links import RunLink, run_url_of
from detector.report.timeline import TimelineRow, timeline_rows
from detector.report.trust import used_by
from detector.report.who import actor, who_removed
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
    """Who, in which account, lost or is denied what, and since when."""
    lead: str | None
    """What follows the headline: when the call last worked, and what changed before it failed."""
    change_diff: tuple[str, ...]
    """The diff of that change. All of it is policy text."""
    title: str
    access: str | None
    """Whether access is lost. None once the incident has ended."""
    ending: str | None
    """How and when it ended. None while it is open."""
    labelled: dict[str, str]
    """What `facts` gives. With several items, `ITEM_FACTS` are about the newest."""
    run_url: str | None
    """The pipeline run that made the change."""
    diagnosis: Diagnosis | None
    items: tuple[ItemStory, ...]
    """Those that are still gone, or once it has ended, all. Oldest first."""
    steps: tuple[Step, ...]
    """The recovery steps, in order."""
    diff: tuple[str, ...]
    """The diffs of the items that are still gone. All of it is policy text."""
    resolve_note: str | None
    console_url: str | None
    timeline: tuple[TimelineRow, ...]

    @property
    def items_differ(self) -> bool:
        """Whether one account would not do for all items. Show each, with `shared_facts`."""
        return any(item.facts() != self.items[0].facts() for item in self.items)

    def facts(self) -> dict[str, str]:
        """The labelled sentences that every medium shows, in order."""
        return self.labelled

    def diffs(self) -> dict[str, tuple[str, ...]]:
        """The diff of each item under its heading, for as long as one is still gone."""
        return {
            f"What changed in `{item.name}`" if self.items[1:] else "What changed": item.diff
            for item in self.items
            if item.diff and self.diff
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
    oldest_first = sorted(analysis.items, key=lambda item: lost_at(incident, item.loss))
    items = [item_story(incident, item, now, run_links) for item in oldest_first]
    tags = [f"{key}={value}" for key, value in incident.tags.items()]
    access, ending = _access(incident, analysis.lost, now), ending_of(incident, store or ())
    facts = {
        "Access": access,
        "Ended": ending,
        "Denied": denials.denied_sentence(incident),
        "Suspect": denials.suspect_sentence(incident),
        "Others": denials.others_sentence(incident),
        "Warning": denials.excuse_sentence(incident),
        "Replaced": _replaced(incident),
        "Impact": impact_of(incident),
        "Used by": used_by(incident.trust, incident.trust_now) if quoting.allows() else None,
        "Tags": listed(tags, _TAGS_NAMED),
        "Who": _who(incident, analysis),
        "Calls": _activity(incident, now),
        "Error": _error(analysis, items),
        "Cause": diagnosis and cause_sentence(diagnosis),
        "Fix": diagnosis and diagnosis.fix,
        "Runbook": None if ending else " ".join(incident.runbook.split()),
    }
    return Story(
        status=status_of(incident),
        headline=headline_of(incident, account_name, now),
        lead=_line(denials.lead_of(incident, now)),
        change_diff=tuple(map(printable, analysis.change_diff)),
        title=printable(incident.title),
        access=_line(access),
        ending=_line(ending),
        labelled={label: printable(text) for label, text in facts.items() if text},
        run_url=run_url_of(incident, run_links),
        diagnosis=diagnosis,
        items=tuple(items),
        steps=tuple(replace(step, text=printable(step.text)) for step in analysis.steps),
        diff=tuple(printable(line) for recovery in analysis.recoveries for line in recovery.diff),
        resolve_note=_resolve_note(incident, store),
        console_url=console_url(incident),
        timeline=timeline_rows(incident),
    )


def _line(text: str | None) -> str | None:
    return printable(text) if text else None


def _resolve_note(incident: Incident, store: Sequence[str] | None) -> str | None:
    if store is None or not (incident.missing or (incident.is_open and incident.calls)):
        return None
    meant = (
        f"the {noun_of(incident)} was given up or moved elsewhere"
        if incident.missing
        else "the call is meant to be denied"
    )
    return f"If {meant}, end this incident with {resolve_mention(incident, store)}."


def _replaced(incident: Incident) -> str | None:
    if (role := incident.replacement) is None:
        return None
    deleted, created = format_time(role.deletion.time), format_time(role.creation.time)
    if role.old.lower() == role.new.lower():
        return f"{role.old} was deleted at {deleted} and created again at {created}, with a new id."
    return f"{role.old} was deleted at {deleted}, and replaced by {role.new}, created at {created}."


def _access(incident: Incident, lost: Lost, now: float | None) -> str | None:
    if is_stand_in(incident):
        return "Unknown."
    if incident.missing:
        return describe_loss(incident, lost, now)
    # A call that is denied has lost its access, and a run of writes may be taking some away.
    if not (incident.is_open and (incident.failures or incident.size_in_place)):
        return None
    if incident.failures and incident.wording.sees_success:
        return "No loss of access was seen, but the change has not been seen to go through."
    return "No loss of access was seen."


def _who(incident: Incident, analysis: Analysis) -> str:
    if not analysis.items and incident.suspects:
        change = incident.suspects[0].event
        return f"Changed by {actor(change)} at {format_time(change.time)}."
    if not analysis.items:
        return f"Called by {actor(incident.latest)}."
    refusals = (item.failure.call for item in analysis.items if item.failure)
    newest = max(refusals, key=lambda call: call.time, default=None)
    return who_removed(incident, [item.loss for item in analysis.items], newest)


def _error(analysis: Analysis, items: list[ItemStory]) -> str | None:
    if analysis.failure is None:
        return None
    error = error_sentence(analysis.failure)
    is_about_another = items and not any(item.refused for item in items)
    return f"{items[0].error} {error}" if is_about_another else error


def _activity(incident: Incident, now: float | None) -> str | None:
    last = when(incident.latest.time, now)  # Unlike `last_seen_at`, it is never a denial's.
    if incident.failures:
        at = f" {last}" if incident.failures == 1 else f", the last {last}"
        return f"{counted(incident.failures, 'failed call')}{at}.{_retrying(incident, now)}"
    if incident.losses or incident.calls or is_stand_in(incident):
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
