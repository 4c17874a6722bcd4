"""The difference between a lost item's last good document and the one that was refused."""

import difflib
import json

from detector.correlation.incident import Incident, Loss
from detector.diagnosis.causes import refusal_of
from detector.policy.documents import parse_document

_MOST_LINES_COMPARED = 2000


def diff_of(incident: Incident, loss: Loss) -> tuple[str, ...]:
    """The lines of a unified diff, from the item's last good document to the refused one."""
    refusal = refusal_of(incident, loss)
    return _diff(loss.document, refusal.event.document if refusal else None)


def _diff(good: str | None, refused: str | None) -> tuple[str, ...]:
    if not good or not refused:
        return ()
    # Text that is not JSON cannot be laid out, so it is compared with the other as written.
    both_parse = parse_document(good) is not None and parse_document(refused) is not None
    before, after = (_laid_out(text) if both_parse else text for text in (good, refused))
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return ()
    return tuple(difflib.unified_diff(old, new, "last good", "refused", n=2, lineterm=""))


def _laid_out(text: str) -> str:
    try:
        return json.dumps(parse_document(text), indent=2, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return text
