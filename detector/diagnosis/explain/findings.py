"""Finds the services' messages in a tool's output, and folds repeats into one."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

from detector.cloudtrail.error_codes import normalise_error_code
from detector.diagnosis.catalogue import Message, known_messages
from detector.diagnosis.causes import diagnose
from detector.diagnosis.denials import DenialDiagnosis
from detector.diagnosis.denied_request import DeniedRequest
from detector.diagnosis.explain.context import ERROR_CODE, Context, destroyed_in, last_command
from detector.diagnosis.explain.frames import FramedError, framed_errors
from detector.diagnosis.explain.paste import errors_in
from detector.diagnosis.refusal import Refusal
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import Span

MOST_ASKED = 10
"""How many denials of one text a store is asked about."""
_MOST_TOLD_APART = 5000
_IDS_AND_NUMBERS = re.compile(r"(?i)id\W{1,4}[\w+/=-]{16,}|\d+")
# What stands further from a message than this is taken to be about something else.
_REACH = 800
_LONGEST_SQUEEZED = 20_000
_WRAPPED_WITHIN = 400
# S3 answers a HEAD with no body, and each SDK fills that gap in its own way.
_BARE_DENIAL = re.compile(r"(?:^|: )(?:Access Denied|Forbidden$)|^(?:null)?$", re.IGNORECASE)
_ENDED = re.compile(r"\.\s|\(Service:")
_FORBIDDEN = re.compile(r"(?i)status ?code: 403")


@dataclass(frozen=True, slots=True)
class Explanation:
    diagnosis: Diagnosis
    resource: str | None
    action: str | None
    loss: str | None
    """A warning that the failed change has probably removed a working policy."""
    words: str = field(default="", compare=False)
    """AWS's message. By this and the code, a tool's summary of the same error is known."""
    code: str | None = field(default=None, compare=False)

    @property
    def denied(self) -> DeniedRequest | None:
        return self.diagnosis.request if isinstance(self.diagnosis, DenialDiagnosis) else None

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


_Message = _Known | FramedError


class _Found(NamedTuple):
    """One error, with the ids by which a second print of the same response is known."""

    explanation: Explanation
    token: str | None
    request_id: str | None


def explain_output(output: str, policy: str | None) -> Counter[Explanation]:
    """Each distinct error, in the order of the output, with how often it came."""
    errors = errors_in(output)
    explainer = _Explainer(policy, destroyed_in(errors))
    found: Counter[Explanation] = Counter()
    responses = set()
    for number, error in enumerate(errors):
        in_error = explainer.explain(error, last_command(errors[number - 1] if number else ""))
        for index, (explanation, token, request_id) in enumerate(in_error):
            # Pulumi prints one response twice within an error, and CDK again after the run.
            response = (explanation, token or (number, request_id or index))
            if response not in responses:
                responses.add(response)
                found[explanation] += 1
    return _without_summaries(found)


class _Explainer:
    """Explains each text once, since a workload in a loop prints one error again and again.

    Past the first few thousand, texts that differ only in numbers and request ids count as one.
    """

    def __init__(self, policy: str | None, destroyed: set[str]) -> None:
        self._policy, self._destroyed = policy, destroyed
        self._by_error: dict[tuple[str, ...], list[_Found]] = {}
        self._by_message: dict[tuple[str, ...], _Found | None] = {}

    def explain(self, error: str, command: str) -> list[_Found]:
        """The errors in one part of the output. `command` is the command line before it."""
        if (key := _key(self._by_error, error, command)) not in self._by_error:
            found = (self._explain_message(*message, command) for message in _messages(error))
            self._by_error[key] = list(filter(None, found))
        return self._by_error[key]

    def _explain_message(self, message: _Message, context: Context, command: str) -> _Found | None:
        key = _key(self._by_message, context.before, context.after, command)
        if key not in self._by_message:
            self._by_message[key] = self._diagnose(message, context, command)
        return self._by_message[key]

    def _diagnose(self, message: _Message, context: Context, command: str) -> _Found | None:
        start = max(0, len(context.before) - (message.span.end - message.span.start))
        refusal = Refusal(
            message=context.before[start:] + context.after,
            code=context.code,
            action=context.action,
            subject=context.subject,
            document=self._policy,
            likely_type=context.kind,
            command=command,
            context=context.before[:start],
        )
        if isinstance(message, _Known):
            diagnosis, words = message.message.diagnose(refusal, message.match), message.match[0]
        elif by_frame := _by_frame(message, refusal, context):
            diagnosis, words = by_frame, message.message
        else:
            return None
        denied = diagnosis.request if isinstance(diagnosis, DenialDiagnosis) else DeniedRequest()
        resource = context.resource or denied.resource or None
        action, loss = context.action or denied.action or None, context.loss(self._destroyed)
        explanation = Explanation(diagnosis, resource, action, loss, words, context.code)
        return _Found(explanation, context.request_token, context.request_id)


def _key(explained: Sized, *texts: str) -> tuple[str, ...]:
    """The texts; or once many have been explained, the texts without their numbers and ids."""
    if len(explained) < _MOST_TOLD_APART:
        return texts
    return tuple(_IDS_AND_NUMBERS.sub("0", text) for text in texts)


def describe_findings(
    found: Counter[Explanation], known: Mapping[Explanation, Mapping[str, Any]]
) -> dict[str, Any]:
    """The JSON of `explain`. `known` has the `call` and `lost_by` that a store gave."""
    return {
        "findings": [
            error.to_json()
            | {"count": count}
            | {key: known.get(error, {}).get(key) for key in ("lost_by", "call")}
            for error, count in found.items()
        ]
    }


def requests_to_ask(found: Counter[Explanation]) -> dict[Explanation, DeniedRequest]:
    """The first denials that name enough to be looked up: an action, and a caller or resource."""
    named = [
        (error, denied)
        for error in found
        if (denied := error.denied) and ":" in denied.action and (denied.caller or denied.resource)
    ]
    return dict(named[:MOST_ASKED])


def _without_summaries(found: Counter[Explanation]) -> Counter[Explanation]:
    """Drops the repeats that say less, as at the end of a run or further up a stack trace."""
    placed = {error.diagnosis for error in found if error.resource}
    in_context = {
        error.words for error in found if error.words and (error.resource or error.action)
    }
    codes = {error.code for error in found if error.words}
    denials = [error.denied for error in found if error.denied]
    in_detail = {denied.prefix for denied in denials if denied.action}
    if any(denied.action or denied.prefix for denied in denials):
        in_detail.add("")

    def is_summary(error: Explanation) -> bool:
        is_repeat = error.words in in_context if error.words else error.code in codes
        if error.denied and not error.denied.caller:
            is_repeat = error.denied.prefix in in_detail or (is_repeat and not error.denied.prefix)
        return not error.resource and (
            error.diagnosis in placed or (is_repeat and not error.action)
        )

    return Counter({error: count for error, count in found.items() if not is_summary(error)})


def _messages(error: str) -> Iterator[tuple[_Message, Context]]:
    """Each of AWS's messages in one part of the output, with the text around it."""
    text = error.replace("\n", " ")
    known = _known(text)
    found = _unwrapped(sorted([*known, *_unknown(error, known)], key=attrgetter("span")))
    spans = [message.span for message in found]
    for message, (start, end) in zip(found, _surroundings(error, spans), strict=True):
        yield message, Context(text[start : message.span.end], text[message.span.end : end])


def _unwrapped(errors: list[_Message]) -> list[_Message]:
    """The errors, with each one that another quotes as a part of that one."""
    found: list[_Message] = []
    wrapper = None
    for error in errors:
        if isinstance(error, _Known) and error.message.wraps:
            wrapper = error
            found.append(error)
            continue
        if wrapper and error.span.start - wrapper.span.end < _WRAPPED_WITHIN:
            found[-1] = wrapper._replace(span=Span(wrapper.span.start, error.span.end))
        else:
            found.append(error)
        wrapper = None
    return found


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
        return [message for message in found if dump < 0 or message.span.start < dump] or found
    # A table's cell or a narrow pane may have cut a word of the message in two.
    squeezed = list(known_messages(text.replace(" ", ""), text))
    places = [index for index, char in enumerate(text) if char != " "] if squeezed else []
    return [
        _Known(Span(places[match.start()], places[match.end() - 1] + 1), match, known)
        for match, known in squeezed
    ]


def _unknown(error: str, known: list[_Known]) -> Iterator[FramedError]:
    """The errors that have no known message. Failing all else, a bare error code is one."""
    framed = framed_errors(error)
    ends = [message.span.end for message in known]
    limits = [*(frame.span.start for frame in framed[1:]), len(error)]
    for frame, limit in zip(framed, limits, strict=False):
        nearest = bisect_left(ends, frame.span.start)
        reach = min(limit, frame.span.end + _REACH)
        # A frame with no head may be only the last line of a known message that is wrapped.
        since = ends[nearest - 1] if nearest and not frame.has_head else -_REACH
        is_rest = frame.span.start - since < _REACH and not _ENDED.search(
            error, since, frame.span.start
        )
        if not is_rest and (nearest == len(known) or known[nearest].span.start >= reach):
            yield frame
    if not framed and not known and (code := ERROR_CODE.search(error)):
        yield FramedError(Span(*code.span()), None, "")


def _by_frame(error: FramedError, refusal: Refusal, context: Context) -> Diagnosis | None:
    code = refusal.code or (error.code and normalise_error_code(error.code))
    is_bare = _BARE_DENIAL.search(error.message)
    if is_bare and (is_bare[0] not in ("", "null") or _FORBIDDEN.search(context.after[:100])):
        code = "AccessDenied"
    refusal = replace(
        refusal, code=code, message=error.message + context.after, context=context.before
    )
    said = f'AWS said: "{error.message}"' if error.message else ""
    if found := diagnose(refusal):
        says_more = found.cause in (Cause.SYNTAX, Cause.QUOTA, Cause.NOT_FOUND) and not found.path
        if isinstance(found, DenialDiagnosis):
            says_more = not (is_bare or "not authorized" in error.message)
        return replace(found, detail=f"{found.detail} {said}".strip()) if says_more else found
    if not (error.code or error.message):
        return None
    faults = [fault for fault in refusal.faults() if fault.level == "error"]
    if faults and "policy" in error.message.lower():
        return replace(faults[0], detail=f"{faults[0].detail} {said}")
    failed = " with ".join(filter(None, [f"{refusal.action or 'The call'} failed", error.code]))
    fix = "This message is not a known one. Look it up in the service's API reference."
    return Diagnosis(Cause.UNKNOWN, f"{failed}. {said}".strip(), fix)
