"""Finds the services' messages in a tool's output, and folds repeats into one."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from detector.cloudtrail.error_codes import normalise_error_code
from detector.diagnosis.catalogue import Message, known_messages
from detector.diagnosis.causes import diagnose
from detector.diagnosis.explain.context import ERROR_CODE, Context, destroyed_in, last_command
from detector.diagnosis.explain.frames import FramedError, framed_errors
from detector.diagnosis.explain.paste import errors_in
from detector.diagnosis.refusal import Refusal
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import Span

# What stands further from a message than this is taken to be about something else.
_REACH = 800
_LONGEST_SQUEEZED = 20_000


@dataclass(frozen=True, slots=True)
class Explanation:
    diagnosis: Diagnosis
    resource: str | None
    action: str | None
    loss: str | None
    """A warning that the failed change has probably removed a working policy."""
    denied: tuple[str, str, str | None] | None = None
    """For a denial: the principal's ARN, the action and the resource."""
    words: str = field(default="", compare=False)
    """AWS's message. By this and the code, a tool's summary of the same error is known."""
    code: str | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        return self.diagnosis.to_json() | {
            "detail": " ".join(filter(None, [self.diagnosis.detail, self.loss])),
            "resource": self.resource,
            "action": self.action,
            "policy_probably_lost": self.loss is not None,
        }


class _Known(NamedTuple):
    span: Span
    match: re.Match[str]
    message: Message


def explain_output(output: str, policy: str | None) -> Counter[Explanation]:
    """Each distinct error, in the order of the output, with how often it came."""
    errors = errors_in(output)
    destroyed = destroyed_in(errors)
    found: Counter[Explanation] = Counter()
    responses = set()
    for number, error in enumerate(errors):
        base = Refusal(document=policy, command=last_command(errors[number - 1] if number else ""))
        for index, (diagnosis, context, words) in enumerate(_diagnoses(error, base)):
            denied = context.denied if diagnosis.cause is Cause.ACCESS_DENIED else None
            resource, action, loss = context.resource, context.action, context.loss(destroyed)
            each = Explanation(diagnosis, resource, action, loss, denied, words, context.code)
            # Pulumi prints one response twice within an error, and CDK again after the run.
            response = (each, context.request_token or (number, context.request_id or index))
            if response not in responses:
                responses.add(response)
                found[each] += 1
    return _without_summaries(found)


def _without_summaries(found: Counter[Explanation]) -> Counter[Explanation]:
    """Drops the repeats of a message that lack its resource, as tools print at the end of a run."""
    placed = {each.diagnosis for each in found if each.resource}
    in_context = {each.words for each in found if each.words and (each.resource or each.action)}
    codes = {each.code for each in found if each.words}

    def is_summary(each: Explanation) -> bool:
        is_bare_repeat = not each.action and (
            each.words in in_context if each.words else each.code in codes
        )
        return not each.resource and (each.diagnosis in placed or is_bare_repeat)

    return Counter({each: count for each, count in found.items() if not is_summary(each)})


def _diagnoses(error: str, base: Refusal) -> Iterator[tuple[Diagnosis, Context, str]]:
    """Each diagnosis with its context and with AWS's words."""
    text = error.replace("\n", " ")
    known = _known(text)
    found: list[_Known | FramedError] = [*known, *_unknown(error, known)]
    found.sort(key=lambda each: each.span)
    spans = [each.span for each in found]
    for each, (start, end) in zip(found, _surroundings(error, spans), strict=True):
        context = Context(text[start : each.span.end], text[each.span.end : end])
        refusal = replace(
            base,
            message=text[each.span.start : end],
            code=context.code,
            action=context.action,
            subject=context.subject,
            likely_type=context.kind,
        )
        if isinstance(each, _Known):
            yield each.message.diagnose(refusal, each.match), context, each.match[0]
        elif diagnosis := _by_frame(each, refusal, context):
            yield diagnosis, context, each.message


def _surroundings(error: str, spans: list[Span]) -> Iterator[Span]:
    """The text that belongs to each message. Between two, a line break is the border."""
    start = 0
    for span, following in zip(spans, [*spans[1:], None], strict=False):
        border = error.find("\n", span.end, following.start) if following else len(error)
        end = following.start if following and border < 0 else border
        yield Span(max(start, span.start - _REACH), min(end, span.end + _REACH))
        start = span.end if border < 0 else border


def _known(text: str) -> list[_Known]:
    found = [_Known(Span(*match.span()), match, known) for match, known in known_messages(text)]
    if found or len(text) > _LONGEST_SQUEEZED:
        # The older SDK for Go follows a message with the whole response, which has it again.
        dump = text.find("{ RespMetadata")
        return [each for each in found if dump < 0 or each.span.start < dump] or found
    # A table's cell or a narrow pane may have cut a word of the message in two.
    places = [index for index, char in enumerate(text) if char != " "]
    return [
        _Known(Span(places[match.start()], places[match.end() - 1] + 1), match, known)
        for match, known in known_messages(text.replace(" ", ""), text)
    ]


def _unknown(error: str, known: list[_Known]) -> Iterator[FramedError]:
    """The errors that have no known message. Failing all else, a bare error code is one."""
    framed = framed_errors(error)
    ends = [each.span.end for each in known]
    limits = [*(each.span.start for each in framed[1:]), len(error)]
    for each, limit in zip(framed, limits, strict=False):
        nearest = bisect_left(ends, each.span.start)
        reach = min(limit, each.span.end + _REACH)
        if nearest == len(known) or known[nearest].span.start >= reach:
            yield each
    if not framed and not known and (code := ERROR_CODE.search(error)):
        yield FramedError(Span(*code.span()), None, "")


def _by_frame(error: FramedError, refusal: Refusal, context: Context) -> Diagnosis | None:
    code = refusal.code or (error.code and normalise_error_code(error.code))
    if error.message.startswith("Access Denied"):
        code = "AccessDenied"
    refusal = replace(refusal, code=code, message=error.message + context.after)
    said = f'AWS said: "{error.message}"' if error.message else ""
    if found := diagnose(refusal):
        says_more = found.cause in (Cause.SYNTAX, Cause.QUOTA, Cause.NOT_FOUND) and not found.path
        return replace(found, detail=f"{found.detail} {said}".strip()) if says_more else found
    if not (error.code or error.message):
        return None
    faults = [each for each in refusal.faults() if each.level == "error"]
    if faults and "policy" in error.message.lower():
        return replace(faults[0], detail=f"{faults[0].detail} {said}")
    failed = " with ".join(filter(None, [f"{refusal.action or 'The call'} failed", error.code]))
    fix = "This message is not a known one. Look it up in the service's API reference."
    return Diagnosis(Cause.UNKNOWN, f"{failed}. {said}".strip(), fix)
