"""An alert in Slack's Block Kit. Text from events goes in escaped, and never as markup."""

import html
import json
import re
from collections.abc import Iterable
from typing import Any

from detector.receivers.content import AlertContent, clip, name_of, size
from detector.recovery.shell import Step

Block = dict[str, Any]
Message = dict[str, Any]

_LONGEST_HEADER = 150
_LONGEST_HEADLINE = 1000
_LONGEST_SECTION = 3000
_LONGEST_CODE = _LONGEST_SECTION - len("```\n\n```")
_MOST_BLOCKS = 50
# Slack refuses about 12,000 characters, and does not say how it counts. So all of the JSON counts.
_ROOM = 11_500
_ROOM_FOR_FACTS = 4500
_ROOM_FOR_FACTS_IN_GROUP = 2800
_KEPT_FOR_STEPS = 400
_SEVERITY_MARKS = {"critical": "🔴", "warning": "🟠", "info": "🔵"}


class _Budget:
    """The room that is left in one message."""

    def __init__(self, taken: list[Block]) -> None:
        self.room, self._blocks = _ROOM - _cost(taken), _MOST_BLOCKS - len(taken)

    def take(self, choices: Iterable[list[Block]], at_most: int = _ROOM) -> list[Block]:
        """The first of the choices that fits, or nothing."""
        for blocks in choices:
            if _cost(blocks) <= min(self.room, at_most) and len(blocks) <= self._blocks:
                self.room -= _cost(blocks)
                self._blocks -= len(blocks)
                return blocks
        return []


def full_message(content: AlertContent) -> Message:
    """The whole alert. Room goes to the restore command, then facts, change, subjects and steps."""
    title, restore = [_title(content), *_lead(content)], _restore(content)
    way_back = [_markup("*The way back*"), *restore] if restore or content.story.steps else []
    budget = _Budget([*title, *way_back, _footer(content)])
    facts = budget.take(
        (_facts(content, longest) for longest in (2500, 1000, 500, 250, 100)),
        _ROOM_FOR_FACTS_IN_GROUP if content.is_group else _ROOM_FOR_FACTS,
    )
    change = budget.take([_change(content)])
    subjects = _subjects(content, budget, budget.room - _KEPT_FOR_STEPS)
    limits = ((10, 6000), (10, 3000), (10, 1000), (10, 0), (4, 0), (0, 0))
    steps = budget.take(_steps(content, most, commands) for most, commands in limits)
    diffs = [block for diff in _diffs(content) for block in budget.take([diff])]
    if content.is_group:
        return _message(content, [*title, *change, *restore, *subjects, *facts, *diffs, *steps])
    return _message(content, [*title, *change, *facts, *diffs, *way_back, *steps])


def short_message(content: AlertContent) -> Message:
    """An update or a resolve, for a channel that has already seen the alert."""
    facts = content.facts(1000, _json_size)
    labels = ["Impact"] * bool(content.summary.denied) if content.is_group else ["Access", "Ended"]
    opening = [_plain(_marked_headline(content)), *(_lead(content) if content.open else ())]
    rest = [*(_plain(facts[label]) for label in labels if label in facts), *_restore(content)]
    budget = _Budget([*opening, *rest, _footer(content)])
    return _message(content, [*opening, *_subjects(content, budget, budget.room), *rest])


def bare_message(content: AlertContent) -> Message:
    """The headline and the restore command, for when Slack refuses a fuller message."""
    pointer = f"Slack refused the full message. {content.show_command} prints it."
    headline = _plain(_marked_headline(content))
    return _message(content, [headline, *_lead(content), _plain(pointer), *_restore(content)])


def _message(content: AlertContent, blocks: list[Block]) -> Message:
    # `text` is what a notification shows. It has no plain form, so a joiner breaks up mentions.
    text = _escape(content.opening(_LONGEST_SECTION // 2, _escaped_size))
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
        mark = "✅" if content.summary.status == "Restored" else "⚪"
    return f"{mark} {content.headline(_LONGEST_HEADLINE, _json_size)}"


def _title(content: AlertContent) -> Block:
    headline = _marked_headline(content)
    fits = _escaped_size(headline) <= _LONGEST_HEADER
    return _plain(headline) | {"type": "header" if fits else "section"}


def _lead(content: AlertContent) -> list[Block]:
    lead = content.story.lead
    return [_plain(clip(lead, _LONGEST_HEADLINE, _json_size))] if lead else []


def _change(content: AlertContent) -> list[Block]:
    diff = content.change_diff(_LONGEST_CODE // 2, _json_size)
    return [_plain("The change:"), _code(diff)] if diff else []


def _subjects(content: AlertContent, budget: _Budget, room: int) -> list[Block]:
    """The blocks that name as many subjects as fit. Each try leaves more room for their markup."""
    totals = range(room, 0, -200)
    tries = (content.subjects(_LONGEST_SECTION, total, _json_size) for total in totals)
    return budget.take((_packed(lines, "\n") for lines in tries), room)


def _facts(content: AlertContent, longest: int) -> list[Block]:
    facts = content.facts(longest, _json_size)
    lines = []
    if content.is_group:
        lines += [f"Impact: {facts.pop('Impact')}"] if "Impact" in facts else []
        if content.summary.has_one_cause and (count := len(content.summary.concerned)) > 1:
            lines.append(f"All {count:,} have that one change as their first suspect.")
        worst = "the worst" if content.open else "one of them"
        lines.append(f"What follows is about {worst}, {name_of(content.lead.incident.subject)}.")
    return _packed([*lines, *(f"{label}: {text}" for label, text in facts.items())], "\n\n")


def _diffs(content: AlertContent) -> list[list[Block]]:
    diffs = {heading: "\n".join(lines) for heading, lines in content.story.diffs().items()}
    return [
        [_plain(f"{heading}:"), _code(diff)]
        for heading, diff in diffs.items()
        if _escaped_size(diff) <= _LONGEST_CODE // 2
    ]


def _restore(content: AlertContent) -> list[Block]:
    step = content.restore_step()
    return _step_blocks([step]) if step else []


def _steps(content: AlertContent, most: int, commands: int) -> list[Block]:
    steps = content.steps(_LONGEST_CODE, commands, _escaped_size, most)
    note = content.story.resolve_note
    return _step_blocks([*steps, Step(note)] if note and most else steps)


def _step_blocks(steps: list[Step]) -> list[Block]:
    blocks: list[Block] = []
    texts: list[str] = []
    for step in steps:
        texts.append(step.text)
        if step.command:
            blocks += [*_packed(texts, "\n"), _code(step.command)]
            texts = []
    return [*blocks, *_packed(texts, "\n")]


def _footer(content: AlertContent) -> Block:
    incident = content.lead.incident
    links = [
        _markup(f"<{_escape(url).replace('|', '%7C')}|{text}>")
        for text, url in content.links().items()
    ]
    parts = (name_of(incident.title), incident.severity, incident.rule, f"incident {incident.id}")
    about = _plain(" · ".join(parts))
    return {"type": "context", "elements": [block["text"] for block in (*links, about)]}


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


def _json_size(text: str) -> int:
    """The most that the text can add to a message. It is never less than `_escaped_size`."""
    return len(json.dumps(_escape(text))) - len('""')


def _cost(blocks: list[Block]) -> int:
    return len(json.dumps(blocks))
