"""Reads a policy that Terraform's source spells out, with `jsonencode` or as a heredoc.

Only literals are read. Any other expression is an unknown value, unless it is a plain reference to
something that the plan knows.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detector.check.inputs.unknowns import UNTIL_APPLY
from detector.policy.documents import compact

Resolve = Callable[[str], str]
"""Gives the value of a reference such as `aws_sqs_queue.jobs.arn`, or else an unknown value."""

_INTERPOLATION = r'\$\{(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\}'
_IN_TEMPLATE = re.compile(rf"\$\$\{{|{_INTERPOLATION}")
_TOKEN = re.compile(
    r"(?P<blank>[ \t]+|(?:#|//).*|/\*(?s:.*?)\*/)"
    r"|<<-?(?P<end>\w+)\n(?P<heredoc>(?s:.*?))\n[ \t]*(?P=end)\b"
    rf'|"(?P<string>(?:\\.|\$\$\{{|{_INTERPOLATION}|(?!\$\{{)[^"\\\n])*+)"'
    r"|(?P<word>[\w.-]+)|(?P<mark>(?s:.))"
)
_CLOSING = {"{": "}", "[": "]", "(": ")"}
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9]\d*)")


class _Token(NamedTuple):
    kind: str
    """`heredoc`, `string` or `word`; a mark such as `=`; or the bracket that opens a group."""
    value: Any = None


def attribute_text(block: str, name: str, resolve: Resolve) -> str | None:
    """The text that an attribute is given, in source that starts with the attribute's block."""
    try:
        body = next(token.value for token in _tokens(_TOKEN.finditer(block)) if token.kind == "{")
        for line in _split(body, "\n"):
            if line[:2] == [_Token("word", name), _Token("=")]:
                return str(_value(line[2:], resolve))
    except (ValueError, StopIteration):
        pass
    return None


def template_text(template: str, resolve: Resolve) -> str | None:
    """The text that a string in a `.tf.json` file gives."""
    is_one_call = template.startswith("${jsonencode(") and template.endswith("}")
    expression = template[2:-1] if is_one_call else f"<<END_OF_TEXT\n{template}\nEND_OF_TEXT"
    return attribute_text(f"{{it = {expression}\n}}", "it", resolve)


def _tokens(matches: Iterator[re.Match[str]], closing: str = "") -> Iterator[_Token]:
    """The tokens up to the closing bracket. Raises ValueError if a string or group is left open."""
    for match in matches:
        kind, mark = match.lastgroup or "", match["mark"]
        if mark == closing:
            return
        if mark == '"':
            break
        if mark in _CLOSING:
            yield _Token(mark, list(_tokens(matches, _CLOSING[mark])))
        elif kind != "blank":
            yield _Token(mark) if mark else _Token(kind, match[kind])
    raise ValueError


def _split(tokens: list[_Token], *separators: str) -> list[list[_Token]]:
    parts: list[list[_Token]] = [[]]
    for token in tokens:
        if token.kind in separators:
            parts.append([])
        elif token.kind != "\n":
            parts[-1].append(token)
    return list(filter(None, parts))


def _value(tokens: list[_Token], resolve: Resolve) -> Any:
    match tokens:
        case [("word", word)]:
            return json.loads(word) if _LITERAL.fullmatch(word) else resolve(word)
        case [("heredoc", text)]:
            return _filled(text, resolve)
        case [("string", text)]:
            return json.loads(f'"{_filled(text, resolve)}"')
        case [("word", "jsonencode"), ("(", inner)] if len(arguments := _split(inner, ",")) == 1:
            return compact(_value(arguments[0], resolve))
        case [("[" | "{", inner)] if _Token("word", "for") in inner:
            return UNTIL_APPLY
        case [("[", inner)]:
            return [_value(item, resolve) for item in _split(inner, ",")]
        case [("{", inner)]:
            members = _split(inner, ",", "\n")
            if all(member[1:2] in ([_Token("=")], [_Token(":")]) for member in members):
                return {_key(key, resolve): _value(rest, resolve) for key, _, *rest in members}
    return UNTIL_APPLY


def _key(token: _Token, resolve: Resolve) -> str:
    return str(token.value if token.kind == "word" else _value([token], resolve))


def _filled(template: str, resolve: Resolve) -> str:
    """The template with a value for each `${...}`. Raises ValueError for a `%{ directive }`."""

    def value(match: re.Match[str]) -> str:
        return "${" if match[0] == "$${" else json.dumps(resolve(match[0][2:-1].strip()))[1:-1]

    if "%{" in template:
        raise ValueError
    return _IN_TEMPLATE.sub(value, template)
