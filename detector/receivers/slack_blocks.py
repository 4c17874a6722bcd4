"""An alert in Slack's Block Kit. Text from events goes in escaped, and never as markup."""

import html
import re
from typing import Any

from detector.receivers.content import AlertContent, clip, name_of, size

Block = dict[str, Any]
Message = dict[str, Any]

_LONGEST_HEADER = 150
_LONGEST_SECTION = 3000
_LONGEST_CODE = _LONGEST_SECTION - len("```\n\n```")
# With the few steps, these keep a message under the limit of 50 blocks.
_ROOM_FOR_COMMANDS = 6000
_ROOM_FOR_SUBJECTS = 18_000
_SEVERITY_MARKS = {"critical": "🔴", "warning": "🟠", "info": "🔵"}


def full_message(content: AlertContent) -> Message:
    blocks = [_title(content), *_subjects(content)]
    if len(content.members) > 1:
        first = name_of(content.lead.incident.subject)
        blocks.append(_plain(f"What follows is about {first}. Each has an incident of its own."))
    blocks += _packed([f"{label}: {text}" for label, text in content.facts().items()], "\n\n")
    return _message(content, [*blocks, *_diff(content), *_recovery_steps(content)])


def short_message(content: AlertContent) -> Message:
    """An update or a resolve, for a channel that has already seen the alert."""
    ending = content.story.ending if len(content.members) == 1 else None
    blocks = [_plain(_marked_headline(content)), *_subjects(content)]
    return _message(content, [*blocks, _plain(ending)] if ending else blocks)


def bare_message(content: AlertContent) -> Message:
    """The headline alone, for when Slack refuses a fuller message."""
    pointer = f"Slack refused the full message. {content.show_command} prints it."
    return _message(content, [_plain(_marked_headline(content)), _plain(pointer)])


def _message(content: AlertContent, blocks: list[Block]) -> Message:
    # `text` is what a notification shows. It has no plain form, so a joiner breaks up mentions.
    text = _escape(content.headline(_LONGEST_SECTION // 2, _escaped_size))
    return {
        "text": re.sub(r"(?i)@(?=channel|here|everyone)", "@\u2060", text),
        "blocks": [*blocks, _footer(content)],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _marked_headline(content: AlertContent) -> str:
    if content.open:
        mark = _SEVERITY_MARKS[content.lead.incident.severity]
    else:
        mark = "✅" if content.status == "Restored" else "⚪"
    return f"{mark} {content.headline(_LONGEST_SECTION - 10, _escaped_size)}"


def _title(content: AlertContent) -> Block:
    headline = _marked_headline(content)
    fits = _escaped_size(headline) <= _LONGEST_HEADER
    return _plain(headline) | {"type": "header" if fits else "section"}


def _subjects(content: AlertContent) -> list[Block]:
    return _packed(content.subjects(_LONGEST_SECTION, _ROOM_FOR_SUBJECTS, _escaped_size), "\n")


def _diff(content: AlertContent) -> list[Block]:
    diff = "\n".join(content.story.diff)
    if not diff or _escaped_size(diff) > _LONGEST_CODE // 2:
        return []
    return [_markup("*What changed*"), _code(diff)]


def _recovery_steps(content: AlertContent) -> list[Block]:
    blocks = [_markup("*The way back*")] if content.story.steps else []
    for step in content.steps(_LONGEST_CODE, _ROOM_FOR_COMMANDS, _escaped_size):
        blocks.append(_plain(step.text))
        if step.command:
            blocks.append(_code(step.command))
    note = content.story.resolve_note
    return [*blocks, _plain(note)] if note else blocks


def _footer(content: AlertContent) -> Block:
    incident = content.lead.incident
    links = [
        _markup(f"<{_escape(url).replace('|', '%7C')}|{text}>")
        for text, url in content.links().items()
    ]
    parts = (name_of(incident.title), incident.severity, incident.rule, f"incident {incident.id}")
    about = _plain(" · ".join(parts))
    return {"type": "context", "elements": [each["text"] for each in (*links, about)]}


def _packed(lines: list[str], separator: str) -> list[Block]:
    """The lines in as few sections as will hold them."""
    texts: list[str] = []
    for line in lines:
        if texts and _escaped_size(joined := texts[-1] + separator + line) <= _LONGEST_SECTION:
            texts[-1] = joined
        else:
            texts.append(line)
    return [_plain(text) for text in texts]


def _code(text: str) -> Block:
    # Nothing escapes a backtick, and one could end the code block early.
    return _plain(text) if "`" in text else _markup(f"```\n{_escape(text)}\n```")


def _plain(text: str) -> Block:
    text = _escape(clip(text, _LONGEST_SECTION, _escaped_size))
    return {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}


def _markup(text: str) -> Block:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _escaped_size(text: str) -> int:
    return size(_escape(text))
