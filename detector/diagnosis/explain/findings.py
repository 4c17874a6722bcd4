"""Finds the services' messages in a tool's output, and folds repeats into one."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from detector.diagnosis.causes import diagnose, known_messages
from detector.diagnosis.explain.context import ERROR_CODE, Context, destroyed_in
from detector.diagnosis.explain.paste import errors_in
from detector.diagnosis.refusal import Message, Refusal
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

    def to_json(self) -> dict[str, Any]:
        return self.diagnosis.to_json() | {
            "detail": " ".join(filter(None, [self.diagnosis.detail, self.loss])),
            "resource": self.resource,
            "action": self.action,
            "policy_probably_lost": self.loss is not None,
        }


def explain_output(output: str, policy: str | None) -> Counter[Explanation]:
    """Each distinct error, in the order of the output, with how often it came."""
    errors = errors_in(output)
    destroyed = destroyed_in(errors)
    found: Counter[Explanation] = Counter()
    for error in errors:
        for diagnosis, context in _diagnoses(error, policy):
            loss = context.loss(destroyed)
            is_denial = diagnosis.cause is Cause.ACCESS_DENIED
            denied = context.denied if is_denial else None
            found[Explanation(diagnosis, context.resource, context.action, loss, denied)] += 1

    # Tools end with a summary that repeats the message without its resource.
    placed = {each.diagnosis for each in found if each.resource}
    return Counter(
        {
            each: count
            for each, count in found.items()
            if each.resource or each.diagnosis not in placed
        }
    )


def _diagnoses(error: str, policy: str | None) -> Iterator[tuple[Diagnosis, Context]]:
    messages = list(_messages(error))
    edges = [0, *(edge for span, _, _ in messages for edge in span), len(error)]
    for index, (span, match, known) in enumerate(messages):
        start = max(edges[2 * index], span.start - _REACH)
        end = min(edges[2 * index + 3], span.end + _REACH)
        context = Context(error[start : span.end], error[span.end : end])
        yield known.read(_refusal(context, error[span.start : end], policy), match), context
    if not messages and (code := ERROR_CODE.search(error)):
        start, end = max(0, code.start() - _REACH), code.end() + _REACH
        context = Context(error[start : code.end()], error[code.end() : end])
        if diagnosis := diagnose(_refusal(context, context.after, policy)):
            yield diagnosis, context


def _messages(error: str) -> Iterator[tuple[Span, re.Match[str], Message]]:
    found = list(known_messages(error))
    yield from ((Span(*match.span()), match, known) for match, known in found)
    if not found and len(error) <= _LONGEST_SQUEEZED:
        # A table's cell or a narrow pane may have cut a word of the message in two.
        places = [index for index, char in enumerate(error) if char != " "]
        for match, known in known_messages(error.replace(" ", "")):
            yield Span(places[match.start()], places[match.end() - 1] + 1), match, known


def _refusal(context: Context, message: str, policy: str | None) -> Refusal:
    return Refusal(
        message=message,
        code=context.code,
        action=context.action,
        subject=context.subject,
        document=policy,
        likely_type=context.kind,
    )
