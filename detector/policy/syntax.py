"""A policy as text: reading it without hiding its faults, and finding an element in it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from detector.policy.finding import Cause, Diagnosis, quoted

MAX_DEPTH = 64

_LONGEST_PATH = 400  # Every item under a key repeats it.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\],:]|[^\s{}\[\],:"]+', re.DOTALL)
_JSON_HINTS = (
    (re.compile(r"[“”‘’]"), "Replace the curly quotes with straight ones."),  # noqa: RUF001
    (re.compile(r"'"), "JSON takes double quotes, not single ones."),
    (re.compile(r"//|/\*|#"), "Remove the comment: JSON has none."),
    (re.compile(r"\$\{jsonencode\("), "Only Terraform runs jsonencode: write the JSON itself."),
    (re.compile(r"\$\{|\{\{|%\{"), "A template placeholder was not filled in, or needs quotes."),
    (re.compile(r"\ufeff"), "Save the file without a byte order mark."),
    (re.compile(r"\xa0"), "Replace the no-break space with a plain one."),
)


class Members(dict[str, Any]):
    """A JSON object that remembers which of its keys came more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = [key for key, count in counts.items() if count > 1]


class NotJsonError(Exception):
    def __init__(self, diagnosis: Diagnosis, position: int) -> None:
        self.diagnosis, self.position = diagnosis, position


class Span(NamedTuple):
    start: int
    end: int


def read_json(text: str) -> Any:
    """The value, with objects as `Members`."""
    try:
        _refuse_what_only_python_reads(text)
        return json.loads(text, object_pairs_hook=Members, parse_int=_integer)
    except json.JSONDecodeError as error:
        raise NotJsonError(_json_fault(text, error), error.pos) from None


def plain_document(text: str) -> Any:
    """The document for JSON output: parsed if it can be, else as its text."""
    try:
        return read_json(text)
    except NotJsonError:
        return text


def child(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    key = key.encode(errors="backslashreplace").decode()
    return (f"{path}.{key}" if path else key)[:_LONGEST_PATH]


def items(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each item with its path. The grammar lets a list of one be written as the bare item."""
    if isinstance(value, list):
        yield from ((child(path, index), item) for index, item in enumerate(value))
    else:
        yield path, value


def statements(document: Any) -> list[tuple[str, dict[str, Any]]]:
    found = items("Statement", document.get("Statement")) if isinstance(document, dict) else ()
    return [(path, statement) for path, statement in found if isinstance(statement, dict)]


def locate(text: str, path: str | None) -> Span | None:
    """Where the element at `path` stands in `text`, with its key: `text[start:end]`.

    For an element that is missing it is the nearest enclosing one. For text that is not JSON it
    is the character at which reading failed, whatever the path.
    """
    spans = _spans(text)
    if isinstance(spans, Span):
        return spans
    while path and path not in spans:
        path = path[: max(path.rfind("."), path.rfind("["), 0)]
    return spans[path] if path else None


def line_of(text: str, fault: Diagnosis) -> int | None:
    span = locate(text, fault.path)
    return text.count("\n", 0, span.start) + 1 if span else None


@lru_cache(maxsize=8)
def _spans(text: str) -> dict[str, Span] | Span:
    """The span of every element by its path, or of the fault if the text is not JSON."""
    try:
        read_json(text)
    except NotJsonError as error:
        start = max(0, min(error.position, len(text) - 1))
        return Span(start, min(start + 1, len(text)))
    spans: dict[str, Span] = {}
    tokens = _TOKEN.finditer(text)

    def measure(token: re.Match[str], start: int, path: str) -> None:
        opener, index = token[0], 0
        while opener in ("{", "[") and (token := next(tokens))[0] not in ("}", "]"):
            if token[0] == ",":
                index += 1
            elif opener == "[":
                measure(token, token.start(), child(path, index))
            else:
                _colon, value = next(tokens), next(tokens)
                measure(value, token.start(), child(path, json.loads(token[0])))
        spans[path] = Span(start, token.end())

    measure(first := next(tokens), first.start(), "")
    return spans


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 19 else float(digits)


def _refuse_what_only_python_reads(text: str) -> None:
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth > MAX_DEPTH:
            raise json.JSONDecodeError(f"Nested over {MAX_DEPTH} deep", text, token.start())
        if token[0] in ("NaN", "Infinity", "-Infinity"):
            raise json.JSONDecodeError("Expecting value", text, token.start())


def _json_fault(text: str, error: json.JSONDecodeError) -> Diagnosis:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    if not text.strip():
        return Diagnosis(Cause.SYNTAX, "The document is empty.", "Supply a policy in JSON.")
    if re.match(r",\s*[}\]]", rest) or (before.endswith(",") and rest[:1] in ("}", "]")):
        fix = "Remove the comma after the last item."
    elif not rest.strip():
        fix = "The text ends early: close every bracket and brace."
    else:
        hints = (hint for pattern, hint in _JSON_HINTS if pattern.match(rest))
        fix = next(hints, "Mend the JSON there, or generate it, as with jsonencode().")
    problem = re.sub(r"( starting)? at$| \(.*", "", error.msg)
    near = f", near {quoted(rest.splitlines()[0][:30])}" if rest.strip() else ""
    place = f"line {error.lineno}, column {error.colno}"
    return Diagnosis(Cause.SYNTAX, f"Not valid JSON at {place}{near}: {problem}.", fix)
