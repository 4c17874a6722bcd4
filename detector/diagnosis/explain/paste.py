"""Undoes what terminals, logs and tools do to an error: colours, boxes, escapes and wrapping."""

import html
import re

# A lookahead for the first characters spares trying each alternative at each place.
_COLOUR = re.compile(
    r"(?=[\x1b\\^←␛\ufffd[])"
    r"(?:\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\x1b\[[0-?]*[@-~]"
    # The escape character is often spelled out or lost on the way.
    r"|(?:\\u001b|\\x1b|\\033|\\e|\^\[|[←␛\ufffd])?\[\d[\d;]{0,20}m)",
    re.IGNORECASE,
)
# Windows may have read the bar in one of its own code pages.
_BOX = "|".join(["[\u2500-\u257f]", *("│".encode().decode(page) for page in ("cp1252", "cp437"))])
_MARGIN = re.compile(
    rf"^(?:[^\n]{{0,100}}?(?<!\S)(?:{_BOX})"
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z|[ \t]*[>|]+)(?: |$)",
    re.MULTILINE,
)
_ESCAPE = re.compile(r'\\{1,8}(?:(["nrt])|u((?![dD])[0-9a-fA-F]{4}))')
_STRAIGHT = str.maketrans({"“": '"', "”": '"', "\u2018": "'", "\u2019": "'", "\u200b": ""})
_TERMINAL_WIDTHS = range(40, 256)
# How a prompt, a frame of a stack trace, a record of a log or a sentence begins.
_LINE_START = re.compile(r"[\s$\[{]|at |\d{4}[-/]\d\d[-/]|[A-Z][a-z]+ ")

# Where the tools begin a new error. It only keeps one error's context from another's.
_FRAME = re.compile(
    r"(?=[A-Z{]|aws|bot|err|tim|fai)(?:"
    r"(?<![\w\"])(?<!error )(?<!Policy )(?<!: )(?:Error:|ERROR\b)|error running task"
    # boto3 puts the class of the exception first.
    r"|(?:(?<![\w.])botocore\.[\w.]{1,100}: )?An error occurred \("
    # `aws s3 cp` puts the bucket first.
    r"|failed: \S{1,1000}+ (?:to \S{1,1000}+ )?An error occurred \("
    r"|\bWarning (?=[A-Z])|\{0 "
    # CloudFormation's console puts the resource before the status, and the CLIs after it.
    r"|\b[A-Z]\w+ (?:\| )?(?:AWS::\S+ (?:\| )?)?[A-Z]+_FAILED (?!\| AWS::|AWS::)"
    r"|\b(?:CREATE|UPDATE|DELETE|ROLLBACK)_FAILED(?!\")"
    r"|\baws(?:-native)?:[\w/]{1,80}:\w{1,80} \([^()]{1,300}\):"
    # A new record of a log: in JSON, logfmt or klog.
    r'|\{ ?"(?:level|StackId|ts|time)"|\btime="|\b[EWIF]\d{4} \d\d:)'
)


def errors_in(text: str) -> list[str]:
    """The text cut where an error begins. All white space is one space or one line break."""
    lines = re.sub(_BOX, " ", _unwrapped(_plain_lines(text))).split("\n")
    plain = "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
    starts = [0, *(frame.start() for frame in _FRAME.finditer(plain.replace("\n", " ")))]
    return [plain[start:end] for start, end in zip(starts, [*starts[1:], len(plain)], strict=True)]


def _plain_lines(text: str) -> list[str]:
    text = _COLOUR.sub("", "\n".join(text.splitlines())).translate(_STRAIGHT)
    text = re.sub(r"&(?:quot|amp|lt|gt|#3[49]);", lambda entity: html.unescape(entity[0]), text)
    return text.split("\n")


def _unwrapped(lines: list[str]) -> str:
    """Joins the lines that a terminal broke, which it does mid-word and at its full width."""
    width = max(map(len, lines))
    is_lone = sum(len(line) == width for line in lines) == 1
    pieces = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        starts_anew = (
            following[:8] == line[:8] or _MARGIN.match(following) or _FRAME.match(following)
        )
        # Some line is always the longest, so one alone is weak evidence of the terminal's width.
        seems_whole = is_lone and (line.endswith(".") or _LINE_START.match(following))
        is_cut = (
            len(line) == width and width in _TERMINAL_WIDTHS and not (starts_anew or seems_whole)
        )
        pieces += [line, "" if is_cut else "\n"]
    text = re.sub(r"\\\n[ \t]*\\?", "", "".join(pieces))  # A folded string in YAML.
    return _MARGIN.sub("", _ESCAPE.sub(_unescaped, text))


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[2], 16)) if escape[2] else {"n": "\n", '"': '"'}.get(escape[1], " ")
