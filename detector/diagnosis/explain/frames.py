"""Finds AWS's errors by the frame that an SDK or a tool puts around any message."""

import re
from typing import NamedTuple

from detector.policy.syntax import Span

_LONGEST_MESSAGE = 600


def _pattern(*alternatives: str, start: str = "") -> re.Pattern[str]:
    """A pattern of the alternatives. `start` fits how each begins, which makes a search quick."""
    return re.compile(f"(?={start})(?:{'|'.join(alternatives)})".replace(" ", r"\s"))


# What comes before a message. Each has at most one group, the error code.
_HEAD = _pattern(
    r"An error occurred \(([\w.]{1,80})\) when calling the \w{1,80} operation(?: \(.{1,40}?\))?:",
    r"RequestID: [^\s,]{0,100},(?: HostID: \S{1,200},)? (?:api error )?([\w.]{1,80}):",
    r"\bapi error ([A-Z][\w.]{1,80}):",
    r"\b(?:Aws::\w{1,40}::Errors::|(?:Amazon|com\.amazonaws|software\.amazon|botocore\.errorfactory)"
    # The SDK for .NET follows each error with the HTTP error inside it.
    r"\.(?:\w{1,40}\.){0,6})(?!HttpErrorResponse)([A-Z]\w{1,80}):",
    r'"errorCode": ?"([\w.]{1,80})", ?"errorMessage": ?"',
    r'Resource handler returned message: "?',
    r"\bError: (?:[Ee]rror )?[a-z]{3,12}ing [A-Z][\w\s]{1,60}\([^()]{1,300}\): "
    r"(\w{1,80}Exception):",
    # The older SDK for Go and the one for JavaScript put only the code, and more after the message.
    r"(?<![\w.:/])(?!Request(?:ID|Id|Token):|HostID|\w{1,20}Code:|RespMetadata|Message_)"
    r"([A-Z]\w{1,30}?[a-z][A-Z][\w.]{1,60}|Throttling|Forbidden):"
    r"(?= (?s:.{0,600}?)(?:status code: \d{3}, request id|\$fault|RespMetadata"
    r"|with (?:module\.\S{1,200}\.)?aws_\w{1,80}\.))",
    start='[A-Z"]|api|bot|com|sof',
)
_JAVA_TAIL = r"\(Service: [\w ]{1,60}[,;] Status Code"
_TAIL = _pattern(
    _JAVA_TAIL,
    r'"? \(RequestToken',
    r"status code: \d{3}",
    r" with (?:module\.|data\.)?(?:\S{1,200}\.)?aws_\w{1,80}\.",
    r" on \S{1,200} line \d",
    r"\{ RespMetadata",
    r" \[\]\}",
    r": provider=aws",
    r'"(?:\}|, ?"\w{1,40}":)',
    r"\nat ",
    r" ---> ",
    start='[(" {:]|sta',
)
_HEADLESS = _pattern(_JAVA_TAIL)
_STACK_EVENT = _pattern(
    r"[A-Z]_FAILED (?:\| )?(?!AWS::CloudFormation::Stack)(?:AWS|Custom)::\S{1,100}+ (?:\| )?+"
    r"\S{1,300}+(?: \(\w{1,300}\))?+ (?:\| )?+(?!Resource \w{1,10} cancelled)"
)
_CODE_IN_TAIL = re.compile(r"Error\s?Code:\s([\w.]{1,80})")


class FramedError(NamedTuple):
    span: Span
    """Where the frame's head and the message stand."""
    code: str | None
    message: str
    has_head: bool = True


def framed_errors(text: str) -> list[FramedError]:
    """The errors in one part of the output, in order. Of two nested ones, the inner counts."""
    found = [_after(head, text) for head in _HEAD.finditer(text)]
    if not found and "(Service:" in text:
        found = [_before(tail, text) for tail in _HEADLESS.finditer(text)]
    if not found and "_FAILED" in text:
        found = [_after(head, text) for head in _STACK_EVENT.finditer(text)]
    return [
        error
        for error, following in zip(found, [*found[1:], None], strict=False)
        # .NET puts an arrow between an exception and its cause.
        if following is None
        or (
            following.span.start >= error.span.end
            and text[error.span.end : following.span.start].strip() != "--->"
        )
    ]


def _after(head: re.Match[str], text: str) -> FramedError:
    rest = text[head.end() : head.end() + _LONGEST_MESSAGE]
    if tail := _TAIL.search(rest):
        message = rest[: tail.start()]
    else:
        message = rest[:1] + rest[1:].partition("\n")[0]
    code = next(filter(None, head.groups()), None) or _code_in(rest)
    return FramedError(Span(head.start(), head.end() + len(message)), code, _plain(message))


def _before(tail: re.Match[str], text: str) -> FramedError:
    lines = text[max(0, tail.start() - _LONGEST_MESSAGE) : tail.start()]
    message = lines[lines.rstrip().rfind("\n") + 1 :]
    code = _code_in(text[tail.end() : tail.end() + _LONGEST_MESSAGE])
    span = Span(tail.start() - len(message), tail.start())
    return FramedError(span, code, _plain(message), has_head=False)


def _code_in(tail: str) -> str | None:
    code = _CODE_IN_TAIL.search(tail)
    return code[1] if code else None


def _plain(message: str) -> str:
    return " ".join(message.split())
