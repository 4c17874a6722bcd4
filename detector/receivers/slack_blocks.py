"""An alert in Slack's Block Kit. Text from events goes in escaped, and never as markup."""

import html
import re
from typing import Any

from detector.receivers.briefing import Briefing, clip, name_of, size

Block = dict[str, Any]
Message = dict[str, Any]

_LONGEST_HEADER = 150
_LONGEST_SECTION = 3000
_LONGEST_CODE = _LONGEST_SECTION - len("```\n\n```")
# With the briefing's few steps, these keep a message under the limit of 50 blocks.
_ROOM_FOR_COMMANDS = 6000
_ROOM_FOR_SUBJECTS = 18_000
_SEVERITY_MARKS = {"critical": "🔴", "warning": "🟠", "info": "🔵"}


def full_message(briefing: Briefing) -> Message:
    blocks = [_title(briefing), *_subjects(briefing)]
    if len(briefing.members) > 1:
        first = name_of(briefing.lead.incident.subject)
        blocks.append(_plain(f"What follows is about {first}. Each has an incident of its own."))
    blocks += _packed([f"{label}: {text}" for label, text in briefing.facts().items()], "\n\n")
    return _message(briefing, [*blocks, *_diff(briefing), *_way_back(briefing)])


def short_message(briefing: Briefing) -> Message:
    """For news of an alert that the channel has already seen."""
    ending = briefing.story.ending if len(briefing.members) == 1 else None
    blocks = [_plain(_marked_headline(briefing)), *_subjects(briefing)]
    return _message(briefing, [*blocks, _plain(ending)] if ending else blocks)


def bare_message(briefing: Briefing) -> Message:
    """For when Slack refuses a fuller one."""
    pointer = f"Slack refused the full message. {briefing.show_command} prints it."
    return _message(briefing, [_plain(_marked_headline(briefing)), _plain(pointer)])


def _message(briefing: Briefing, blocks: list[Block]) -> Message:
    # `text` is what a notification shows. It has no plain form, so a joiner breaks up mentions.
    text = _escape(briefing.headline(_LONGEST_SECTION // 2, _escaped_size))
    return {
        "text": re.sub(r"(?i)@(?=channel|here|everyone)", "@\u2060", text),
        "blocks": [*blocks, _footer(briefing)],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _marked_headline(briefing: Briefing) -> str:
    if briefing.open:
        mark = _SEVERITY_MARKS[briefing.lead.incident.severity]
    else:
        mark = "✅" if briefing.status == "Restored" else "⚪"
    return f"{mark} {briefing.headline(_LONGEST_SECTION - 10, _escaped_size)}"


def _title(briefing: Briefing) -> Block:
    headline = _marked_headline(briefing)
    fits = _escaped_size(headline) <= _LONGEST_HEADER
    return _plain(headline) | {"type": "header" if fits else "section"}


def _subjects(briefing: Briefing) -> list[Block]:
    return _packed(briefing.subjects(_LONGEST_SECTION, _ROOM_FOR_SUBJECTS, _escaped_size), "\n")


def _diff(briefing: Briefing) -> list[Block]:
    diff = "\n".join(briefing.story.diff)
    if not diff or _escaped_size(diff) > _LONGEST_CODE // 2:
        return []
    return [_markup("*What changed*"), _code(diff)]


def _way_back(briefing: Briefing) -> list[Block]:
    blocks = [_markup("*The way back*")] if briefing.story.steps else []
    for step in briefing.steps(_LONGEST_CODE, _ROOM_FOR_COMMANDS, _escaped_size):
        blocks.append(_plain(step.text))
        if step.command:
            blocks.append(_code(step.command))
    note = briefing.story.resolve_note
    return [*blocks, _plain(note)] if note else blocks


def _footer(briefing: Briefing) -> Block:
    incident = briefing.lead.incident
    links = [
        _markup(f"<{_escape(url).replace('|', '%7C')}|{text}>")
        for text, url in briefing.links().items()
    ]
    about = _plain(f"{incident.severity} · {incident.rule} · incident {briefing.lead.id}")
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
