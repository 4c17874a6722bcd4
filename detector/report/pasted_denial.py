"""What a store knows of a pasted denial, in sentences."""

from collections.abc import Iterator

from detector.diagnosis.explain.findings import MOST_ASKED
from detector.report.access import Json, lost_by_sentence
from detector.usage.calls import REMEMBERED_FOR
from detector.util.durations import DAY


def denial_notes(known: Json) -> Iterator[tuple[str, str]]:
    """The labelled lines that say what a store knows of a denial."""
    if not (call := known.get("call")):
        limits = f"for the first {MOST_ASKED} denials whose action and caller are known"
        yield "Store", f"It says nothing of this call. It answers {limits}."
        return
    if not call["caller_in_text"]:
        yield "Caller", f"The text names none. The last one denied this call is {call['caller']}."
    yield "Worked", _worked_sentence(call)
    yield "Coverage", call["coverage"]["sentence"]
    for suspect in call["suspects"]:
        deed = f"{suspect['caller'] or 'someone'} {suspect['what']}"
        yield (
            "Suspect",
            f"At {suspect['time']}, {deed} ({'' if suspect['proven'] else 'not '}proven).",
        )
    change = known["lost_by"]
    if change and all(change["event_id"] != suspect["event_id"] for suspect in call["suspects"]):
        yield "Change", lost_by_sentence(change)
    elif not call["suspects"]:
        yield (
            "Change",
            f"None that could explain it was seen from {call['changes_from']} to {call['as_of']}.",
        )


def _worked_sentence(call: Json) -> str:
    worked, as_of, since = call["last_succeeded_at"], call["as_of"], call["succeeded_since_at"]
    unknown = f"No success is known in the {REMEMBERED_FOR // DAY} days"
    if not call["denial_seen"]:
        last = f"It last worked at {worked}" if worked else f"{unknown} before {as_of}"
        return f"{last}. The trail shows no denial of it."
    last = f"It last worked at {worked}," if worked else unknown
    if not since:
        return f"{last} before its latest denial at {as_of}."
    return f"It has worked again: it was last denied at {as_of}, and last worked at {since}."
