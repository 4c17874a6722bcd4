"""A policy document as numbered lines, with the offending element marked."""

from typing import NamedTuple

import msgspec

from detector.policy.finding import Diagnosis
from detector.policy.syntax import NotJsonError, locate, read_json
from detector.util.text import printable


class Line(NamedTuple):
    before: str
    marked: str
    after: str
    ends_mark: bool


def listing(document: str, diagnosis: Diagnosis | None = None) -> list[Line]:
    text = laid_out(document)
    start, end = (diagnosis and locate(text, diagnosis.path)) or (0, 0)
    lines, offset = [], 0
    for line in text.split("\n"):
        shown = line.removesuffix("\r")
        left, right = max(0, start - offset), max(0, end - offset)
        parts = (shown[:left], shown[left:right], shown[right:])
        before, marked, after = (printable(part.replace("\t", "  ")) for part in parts)
        ends_mark = offset < end <= offset + len(line) + 1
        # Where JSON ends early, the fault is a line break, which cannot be seen.
        lines.append(Line(before, marked or " " * ends_mark, after, ends_mark))
        offset += len(line) + 1
    return lines


def laid_out(document: str) -> str:
    """The document indented, with repeated keys kept. Broken JSON is left as it is."""
    try:
        read_json(document)
        return msgspec.json.format(document, indent=2)
    except (NotJsonError, msgspec.DecodeError):
        return document
