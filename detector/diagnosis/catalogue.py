"""The known error messages, which are rows of `messages.yaml`, and how a row is read."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from pkgutil import resolve_name

from msgspec import Struct

from detector.diagnosis import limits
from detector.diagnosis.refusal import Refusal
from detector.policy.finding import Cause, Diagnosis
from detector.policy.types import PolicyType
from detector.util.yamlfile import convert, read_yaml

_FILE = Path(__file__).with_name("messages.yaml")
# A long text is searched a block at a time, so a row is tried only where its keywords are.
_BLOCK, _LONGEST_MESSAGE = 16_000, 1000
_NEAR = 2000


class Message(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """A row of `messages.yaml`. It has either `read`, or `cause`, `detail` and `fix`."""

    says: str
    """A regular expression whose repeats are all bounded, so that a search takes linear time.

    Case and spaces are ignored, since AWS rewords and terminals wrap. `detail`, `fix` and `about`
    may name its groups in braces.
    """
    example: str
    """A text that gives this row. The tests try each."""
    near: str = ""
    """For words that others use too: a pattern that the rest of the error must hold."""
    vague: bool = False
    """Whether it yields to any other message near it, but for that of a later vague row."""
    wraps: bool = False
    """Whether it goes on to quote another service's error, which is then part of it."""
    kind: PolicyType | None = None
    """The kind of policy that the message shows the document to be."""
    read: str = ""
    """The function that diagnoses it where fixed words will not do, as `module:name`."""
    cause: Cause = Cause.UNKNOWN
    about: str = ""
    """Picks, among the document's faults of this cause, the one that the message is about."""
    detail: str = ""
    fix: str = ""
    suspects: tuple[str, ...] = ()

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.says.replace(" ", " ?"), re.IGNORECASE)

    @cached_property
    def keywords(self) -> list[str]:
        """The longest plain text of each alternative: `(a|b) no? key|c` has `key` and `c`."""
        plain = re.sub(r"\\[^.]|\[(?:\\.|[^\]])*\]|(?<!\\)\.", "\0", self.says).replace("\\", "")
        while "(" in plain:
            plain = re.sub(r"\([^()]*\)", "\0", plain)
        plain = re.sub(r".(?:\?|\{[\d,]*\})\??", "\0", plain)
        return [max(_squeezed(choice).split("\0"), key=len) for choice in plain.split("|")]

    def diagnose(self, refusal: Refusal, match: re.Match[str]) -> Diagnosis:
        refusal = replace(refusal, named_type=self.kind)
        captured = {name: value.strip() for name, value in match.groupdict("").items()}
        if self.read:
            found: Diagnosis = resolve_name(f"{__package__}.{self.read}")(refusal, captured)
            is_open = bool(found.suspects)
            return replace(found, suspects=self.suspects + found.suspects) if is_open else found
        escaped = {name: re.escape(value) for name, value in captured.items()}
        if fault := refusal.fault(self.cause, self.about.format_map(escaped)):
            return fault
        detail = self.detail.format_map(captured)
        if self.cause is Cause.TOO_LARGE:
            detail = f"{detail} {limits.size_of(refusal, captured.get('limit'))}".strip()
        return Diagnosis(self.cause, detail, self.fix.format_map(captured), None, self.suspects)


@cache
def messages() -> tuple[Message, ...]:
    rows: tuple[Message, ...] = convert(read_yaml(_FILE), tuple[Message, ...], _FILE)
    return rows


def known_messages(text: str, context: str = "") -> Iterator[tuple[re.Match[str], Message]]:
    """The known messages in the order of the text. Of two that overlap, the first wins.

    `context` is what else is known of the call, for the rows with `near`.
    """
    rows, found = messages(), sorted(_matches(text, context), key=_place)
    places, end = list(map(_place, found)), 0
    wordings: dict[int, tuple[str, int]] = {}
    for match, number in found:
        row, start = rows[number], match.start()
        if row.vague:
            near = slice(*(bisect_left(places, (start + side,)) for side in (-_NEAR, _NEAR)))
            if any(other < number or not rows[other].vague for _, other in places[near]):
                continue
        # A row may know both an error's code and its words, which are one error.
        wording, last = wordings.get(number, ("", -_NEAR))
        is_reworded = not row.pattern.groups and start - last < _NEAR and wording != match[0]
        if start >= end and not is_reworded:
            end, wordings[number] = match.end(), (match[0], start)
            yield match, row


def _matches(text: str, context: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each match of each row, with the row's number."""
    for start in range(0, len(text), _BLOCK):
        end = start + _BLOCK + _LONGEST_MESSAGE
        for number in _rows_to_try(_squeezed(text[start:end])):
            row = messages()[number]
            matches = list(row.pattern.finditer(text, start, end))
            if matches and re.search(row.near, f"{context} {text[max(0, start - _NEAR) : end]}"):
                yield from ((match, number) for match in matches if match.start() < start + _BLOCK)


@lru_cache(maxsize=1)  # A text in which nothing is found is searched again without its spaces.
def _rows_to_try(squeezed: str) -> set[int]:
    return {number for keyword, number in _keywords() if keyword in squeezed}


@cache
def _keywords() -> list[tuple[str, int]]:
    return [(keyword, number) for number, row in enumerate(messages()) for keyword in row.keywords]


def _place(found: tuple[re.Match[str], int]) -> tuple[int, int]:
    return found[0].start(), found[1]


def _squeezed(text: str) -> str:
    return text.lower().replace(" ", "")
