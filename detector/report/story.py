"""An incident in plain sentences. Every medium renders from this, so the wording lives once.

Each string is one line of printable characters. It still holds text from events, so a medium
with markup must escape it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.cloudtrail.tools import TOOLS
from detector.correlation.incident import Incident
from detector.correlation.rule_state import RETRYING_WITHIN
from detector.correlation.titles import is_edit
from detector.policy.finding import Diagnosis
from detector.policy.secrets import Quoting
from detector.recovery.calls import noun_of
from detector.recovery.shell import Step
from detector.recovery.way_back import WayBack
from detector.report import denials
from detector.report.alert import impact_of, status_of
from detector.report.analysis import Analysis, Failure, LostItem
from detector.report.ending import ending_of
from detector.report.fallback import is_stand_in, or_in_brief
from detector.report.links import console_url, resolve_mention
from detector.report.lost import Lost, describe_loss, headline_of, items_named, lost_at
from detector.report.run_links import RunLink, run_url, run_url_of
from detector.report.timeline import TimelineRow, timeline_rows
from detector.report.trust import used_by
from detector.report.who import actor, who_changed, who_removed
from detector.util.durations import format_time, period, when
from detector.util.text import counted, listed, printable

ITEM_FACTS = ("Who", "Error", "Cause", "Fix")
"""The facts that each lost item has for itself."""
_TAGS_NAMED = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemStory:
    """One lost item: who removed it and when, and why it is not back."""

    name: str
    heading: str
    """A line such as "Inline policy `app`, lost 4 minutes ago (14:15 UTC)"."""
    labelled: dict[str, str]
    """Its sentences, under the labels of `ITEM_FACTS`."""
    run_url: str | None
    refused: Event | None
    """The newest refused call that would have replaced it, with its document."""
    diagnosis: Diagnosis | None
    diff: tuple[str, ...]
    """Unified diff lines, from last good to refused. They stay once the incident has ended."""

    def facts(self) -> dict[str, str]:
        return self.labelled


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    """All that is said of one incident."""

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
    """The items that are still gone, or once it has ended, all. Oldest first."""
    steps: tuple[Step, ...]
    """The recovery steps, in order."""
    shows_diffs: bool
    """Whether an item that has a way back has a diff."""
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
            if item.diff and self.shows_diffs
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
    """The incident in sentences.

    `store` is the option by which a command finds the incident, or None if it is in no store.
    Without `way_back` the story has no steps, which a row in a list does not need.
    """
    analysis = Analysis(incident, way_back, quoting, store or ())
    oldest_first = sorted(analysis.items, key=lambda item: lost_at(incident, item.loss))
    items = [_item_story(incident, analysis, item, now, run_links) for item in oldest_first]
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
        **_failure_facts(analysis.failure),
        "Runbook": None if ending else " ".join(incident.runbook.split()),
    }
    if analysis.failure and items and not any(item.refused for item in items):
        facts["Error"] = f"{_not_tried(incident)} {facts['Error']}"
    return Story(
        status=status_of(incident),
        headline=headline_of(incident, account_name, now),
        lead=_line(denials.lead_of(incident, now)),
        change_diff=tuple(map(printable, analysis.change_diff)),
        title=printable(incident.title),
        access=_line(access),
        ending=_line(ending),
        labelled=_lines(facts),
        run_url=run_url_of(incident, run_links),
        diagnosis=analysis.failure.diagnosis if analysis.failure else None,
        items=tuple(items),
        steps=tuple(replace(step, text=printable(step.text)) for step in analysis.steps),
        shows_diffs=any(analysis.diff(found.loss) for found in analysis.recoveries),
        resolve_note=_resolve_note(incident, store),
        console_url=console_url(incident),
        timeline=timeline_rows(incident),
    )


def _item_story(
    incident: Incident,
    analysis: Analysis,
    item: LostItem,
    now: float | None,
    run_links: Sequence[RunLink],
) -> ItemStory:
    loss, (refused, diagnosis) = item.loss, item.failure or (None, None)
    named, start = items_named(incident, [loss]), when(lost_at(incident, loss), now)
    verb = "changed" if is_edit(loss) else "lost"
    why = _failure_facts(item.failure) or {"Error": _not_tried(incident)}
    return ItemStory(
        name=printable(short_name(loss.name)),
        heading=printable(f"{named[0].upper()}{named[1:]}, {verb} {start}"),
        labelled=_lines({"Who": who_removed(incident, [loss], refused), **why}),
        run_url=run_url(run_links, loss.removal, incident.account),
        refused=refused,
        diagnosis=diagnosis,
        diff=tuple(map(printable, analysis.diff(loss))),
    )


def _failure_facts(failure: Failure | None) -> dict[str, str | None]:
    """A refusal's `Error`, and if it has a diagnosis, its `Cause` and `Fix`."""
    if failure is None:
        return {}
    call, diagnosis = failure
    error = ": ".join(filter(None, [call.error_code, call.error_message]))
    if diagnosis is None:
        return {"Error": error}
    where = f"{diagnosis.path}: " if diagnosis.path else ""
    suspects = f" Suspects: {'; '.join(diagnosis.suspects)}." if diagnosis.suspects else ""
    return {"Error": error, "Cause": f"{where}{diagnosis.detail}{suspects}", "Fix": diagnosis.fix}


def _not_tried(incident: Incident) -> str | None:
    """The `Error` of an item that went in a change which was refused on another item."""
    names = [
        f"`{short_name(noted.item)}`" if noted.item else noted.event.action
        for noted in incident.refusals
    ]
    refused = listed(list(dict.fromkeys(names)))
    return f"No refusal of its own is known. What failed was {refused}." if refused else None


def _lines(facts: dict[str, str | None]) -> dict[str, str]:
    return {label: printable(text) for label, text in facts.items() if text}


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
        return who_changed("Changed", [incident.suspects[0].event])
    if not analysis.items:
        return f"Called by {actor(incident.latest)}."
    refusals = (item.failure.call for item in analysis.items if item.failure)
    newest = max(refusals, key=lambda call: call.time, default=None)
    return who_removed(incident, [item.loss for item in analysis.items], newest)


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
