"""Shows an incident in brief if it cannot be shown whole, so that it hides no other."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import orjson
from msgspec.structs import replace

from detector.cloudtrail.event import Event
from detector.correlation.incident import Incident, Loss, Wording
from detector.policy.syntax import plain_document

P = ParamSpec("P")
T = TypeVar("T")

NOTE = "Its documents and messages cannot be shown; the detector's log says why."
UNREADABLE_NOTE = (
    "What is stored of this incident cannot be read. Its rule says what kind of problem it is, "
    "and the subject's history what changed. Its next change works it out again."
)
_UNREADABLE = "detector:Unreadable"

listeners: list[Callable[[], None]] = []
"""The functions to call whenever a failure is noted."""


def or_in_brief(
    render: Callable[Concatenate[Incident, P], T],
) -> Callable[Concatenate[Incident, P], T]:
    """Makes a function that renders an incident try again with `in_brief` if it fails."""

    @functools.wraps(render)
    def guarded(incident: Incident, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return render(incident, *args, **kwargs)
        except Exception as error:
            note_failure(f"incident {incident.id}", error)
            kwargs.pop("way_back", None)  # It quotes the documents too.
            return render(in_brief(incident), *args, **kwargs)

    return guarded


def note_failure(what: str, error: Exception, outcome: str = "is shown in brief") -> None:
    # Without its message, which can quote a document.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    origin = f"{type(error).__name__} at {frame.filename}, line {frame.lineno}"
    logging.getLogger("detector").error("%s %s: %s", what, outcome, origin)
    for listener in listeners:
        listener()


def in_brief(incident: Incident) -> Incident:
    """Who lost what and when, without the text that callers and AWS have written."""
    return replace(
        incident,
        runbook=f"{NOTE} {incident.runbook}".strip(),
        losses={
            key: Loss(
                loss.name, loss.removal.brief(), back=loss.back, lost_more_at=loss.lost_more_at
            )
            for key, loss in incident.losses.items()
        },
        latest=incident.latest.brief(),
        earlier_refusals=[],
        suspects=[replace(suspect, before=None, after=None) for suspect in incident.suspects],
        trust=None,
        wording=Wording(incident.wording.subject_type, incident.wording.item_name),
    )


def stand_in_event(time: int, caller: str | None, region: str | None) -> Event:
    """The `latest` of an incident whose stored form cannot be read."""
    return Event("unreadable", time, _UNREADABLE, caller=caller, region=region)


def is_stand_in(incident: Incident) -> bool:
    """Whether its losses and calls are unknown, as opposed to none."""
    return incident.latest.action == _UNREADABLE


def json_document(text: str) -> Any:
    """The document for JSON output: parsed, or as its text if that could not be written again."""
    document = plain_document(text)
    try:
        orjson.dumps(document)
    except orjson.JSONEncodeError:  # Such as for half of a surrogate pair.
        return text
    return document
