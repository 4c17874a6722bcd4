"""The known error messages, which are rows of `messages.yaml`, and how a row is read."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name

from msgspec import Struct

from detector.diagnosis import limits
from detector.diagnosis.refusal import Refusal
from detector.policy.finding import Cause, Diagnosis
from detector.policy.types import PolicyType
from detector.util.yamlfile import convert, read_yaml

_FILE = Path(__file__).with_name("messages.yaml")


class Message(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """A row has either `read`, or `cause`, `detail` and `fix`."""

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
    """Whether it yields to any other message in the same error, but for a later vague one."""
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
    def lower_case_pattern(self) -> re.Pattern[str]:
        """The same for text in lower case, which `re` searches several times as fast."""
        lowered = re.sub(r"(?<!\\)(?<!\(\?)[A-Z]", lambda letter: letter[0].lower(), self.says)
        return re.compile(lowered.replace(" ", " ?"))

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
    found, lowered = [], text.lower()
    for known in messages():
        if not known.lower_case_pattern.search(lowered):
            continue
        matches = list(known.pattern.finditer(text))
        if matches and re.search(known.near, f"{context} {text}"):
            # A row may know both an error's code and its words, which are one error.
            wording = None if known.pattern.groups else matches[0][0]
            found += [(match, known) for match in matches if wording in (None, match[0])]
    found = [(match, known) for match, known in found if not known.vague] or [
        (match, known) for match, known in found if known is found[0][1]
    ]
    end = 0
    for match, known in sorted(found, key=lambda each: each[0].start()):
        if match.start() >= end:
            end = match.end()
            yield match, known
