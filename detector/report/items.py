"""Each lost item in plain sentences: who removed it and when, and why it is not back."""

from collections.abc import Sequence
from dataclasses import dataclass

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import short_name
from detector.correlation.incident import Incident
from detector.policy.finding import Diagnosis
from detector.report.analysis import Failure, ItemAnalysis
from detector.report.lost import items_named, lost_at
from detector.report.run_links import RunLink, run_url
from detector.report.who import who_removed
from detector.util.durations import when
from detector.util.text import listed, printable


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemStory:
    name: str
    heading: str
    """Such as "Inline policy `app`, lost 4 minutes ago (14:15 UTC)"."""
    who: str
    run_url: str | None
    refused: Event | None
    """The newest refused call that would have replaced it, with its document."""
    error: str | None
    diagnosis: Diagnosis | None
    cause: str | None
    fix: str | None
    diff: tuple[str, ...]
    """Unified diff lines, from last good to refused. They stay once the incident has ended."""

    def facts(self) -> dict[str, str]:
        facts = {"Who": self.who, "Error": self.error, "Cause": self.cause, "Fix": self.fix}
        return {label: text for label, text in facts.items() if text}


def item_story(
    incident: Incident, item: ItemAnalysis, now: float | None, run_links: Sequence[RunLink]
) -> ItemStory:
    loss, failure = item.loss, item.failure
    refused, diagnosis = (failure.call, failure.diagnosis) if failure else (None, None)
    named, start = items_named(incident, [loss]), lost_at(incident, loss)
    verb = "changed" if loss.access and loss.access.narrowed else "lost"
    return ItemStory(
        name=printable(short_name(loss.name)),
        heading=printable(f"{named[0].upper()}{named[1:]}, {verb} {when(start, now)}"),
        who=printable(who_removed(incident, [loss], refused)),
        run_url=run_url(run_links, loss.removal, incident.account),
        refused=refused,
        error=error_sentence(failure) if failure else _not_tried(incident),
        diagnosis=diagnosis,
        cause=cause_sentence(diagnosis) if diagnosis else None,
        fix=printable(diagnosis.fix) if diagnosis else None,
        diff=tuple(map(printable, item.diff)),
    )


def error_sentence(failure: Failure) -> str:
    return printable(": ".join(filter(None, [failure.call.error_code, failure.call.error_message])))


def cause_sentence(diagnosis: Diagnosis) -> str:
    where = f"{diagnosis.path}: " if diagnosis.path else ""
    suspects = f" Suspects: {'; '.join(diagnosis.suspects)}." if diagnosis.suspects else ""
    return printable(f"{where}{diagnosis.detail}{suspects}")


def _not_tried(incident: Incident) -> str | None:
    """For an item that went in a change which was refused on another."""
    refused = {
        f"`{short_name(noted.item)}`" if noted.item else noted.event.action: None
        for noted in incident.refusals
    }
    if not refused:
        return None
    return printable(f"No refusal of its own is known. What failed was {listed(list(refused))}.")
