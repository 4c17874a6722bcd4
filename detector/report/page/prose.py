"""Sentences as HTML: code set as code, subjects as links, and every time in the pages' one style.

That style is `2025-03-04 09:00:31 UTC`. A served page leaves out today's date.
"""

import re
from collections.abc import Callable
from urllib.parse import quote, urlencode

from markupsafe import Markup

from detector.access.service_accounts import SERVICE_ACCOUNT, service_account_of
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.util.durations import format_time
from detector.util.text import printable

# A time in quotes is a value from a policy or a form, and stays as it was written.
# A plain word such as `admin` is taken for a name only after "by".
_TIME_OR_SUBJECT = re.compile(
    r"""(?<!["'\w])(?P<second>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)
    | (?P<minute>(?:\d{4}-\d\d-\d\d\ )?\d\d:\d\d\ UTC)
    | (?<![\w:/-])(?![a-z]+(?![\w:/-]))(?P<name>[A-Za-z][\w+=,.@/*:-]*[\w+=@*-])
    | (?<=\bby\ )(?P<caller>[a-z]+)""",
    re.VERBOSE,
)
_MINUTE = Markup("<time>{}</time>")
_FLAG = re.compile(r"(?<![^\s`(])--(?=[a-z])")


def moment(time: float | str, now: float | None) -> Markup:
    """A time, given in seconds or in ISO 8601."""
    exact = time if isinstance(time, str) else format_time(time)
    is_today = now is not None and exact[:10] == format_time(now)[:10]
    shown = exact[11:19] if is_today else f"{exact[:10]} {exact[11:19]}"
    return Markup('<time datetime="{}">{} UTC</time>').format(exact, shown)


def prose(text: str, now: float | None, link: Callable[[str], str]) -> Markup:
    """The text as HTML. `link` is given each word that may be a name, and may link it."""

    def marked(match: re.Match[str]) -> str:
        if named := match["name"] or match["caller"]:
            return link(named)
        return moment(match[0], now) if match["second"] else _MINUTE.format(match[0])

    def words(part: str) -> Markup:
        pieces, end = [], 0
        for match in _TIME_OR_SUBJECT.finditer(part):
            pieces += [part[end : match.start()], marked(match)]
            end = match.end()
        return Markup().join([*pieces, part[end:]])

    parts = printable(text).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    code = Markup("<code>{}</code>")
    return Markup().join(
        code.format(link(part)) if n % 2 else words(part) for n, part in enumerate(parts)
    )


def subject_named(text: str, account: str | None) -> SubjectKey | None:
    """The subject, as it is spelled, that an ARN or a name in `account` stands for.

    None if it has no page, or is a pattern.
    """
    arn = Arn.parse(text)
    name = subject_of_arn(text) or service_account_of(text) or text
    if not has_page(name) or "*" in name or "?" in name or "${" in name:
        return None
    if arn:  # A bucket's has no account. One of AWS's policies is kept in its holder's.
        account = account if arn.account == "aws" else arn.account or None
    return SubjectKey(account, name, arn.region or None)


def has_page(subject: str) -> bool:
    kind, _, name = subject.partition("/")
    return bool(name) and (kind in RESOURCE_TYPES or subject.startswith(SERVICE_ACCOUNT))


def history_path(subject: str, account: str | None, region: str | None) -> str:
    """The address of a subject's page, from the root."""
    path, query = (
        f"history/{quote(subject, errors='replace')}",
        {"account": account, "region": region},
    )
    if {".", ".."} & set(subject.split("/")):  # A browser would follow these up the path.
        path, query["subject"] = "history", subject
    given = urlencode({key: value for key, value in query.items() if value}, errors="replace")
    return f"{path}?{given}".removesuffix("?")


def without_flags(text: str) -> str:
    """A form's fields are named like the flags, so `--since` becomes `since`."""
    return _FLAG.sub("", text)


def as_sentence(message: str) -> str:
    """An error message, which is worded for the command line, as a page says it."""
    message = without_flags(message.removeprefix("the request: "))
    first = message.partition(" ")[0]
    is_key = first.endswith(":") or "/" in first
    message = message if is_key else message[:1].upper() + message[1:]
    return message if message.endswith(("?", ".")) else f"{message}."
