"""What every receiver says of an alert: the story of its worst incident, and a list of the rest.

Sizes are counted in UTF-8 bytes, which is never less than any receiver's own count.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from detector.policy.finding import Diagnosis
from detector.policy.secrets import Quoting
from detector.receivers.base import AlertIncident, Notification
from detector.recovery.shell import Step
from detector.report import links
from detector.report.alert import status_of, summarize_alert
from detector.report.story import ITEM_FACTS, build_story
from detector.util.grouping import grouped
from detector.util.text import counted, listed, printable

Measure = Callable[[str], int]

_LONGEST_FACT = 2500
_LONGEST_DIFF = 10_000
_LONGEST_NAME = 200
_LONGEST_LINK = 1400
_LONGEST_STEP = 800
_MOST_STEPS = 10
_MOST_ITEMS = 4


def size(text: str) -> int:
    return len(text.encode())


def clip(text: str, limit: int, measure: Measure = size) -> str:
    """The text, cut with an ellipsis if it measures over `limit`."""
    if measure(text) <= limit:
        return text
    text = text[:limit]
    while (excess := measure(f"{text}…") - limit) > 0:
        text = text[: -max(1, excess // 6)]
    return f"{text}…"


class AlertContent:
    """The words of one notification, each part cut to the size that a receiver asks for."""

    def __init__(self, notification: Notification, documents: bool) -> None:
        by_id = {member.incident.id: member for member in notification.incidents}
        self.summary = summarize_alert(member.incident for member in notification.incidents)
        self.members = [by_id[incident.id] for incident in self.summary.members]
        self.open = [incident for incident in self.summary.members if incident.is_open]
        self.is_group = len(self.members) > 1
        self.lead = lead = self.members[0]
        base, alert_id = (notification.external_url or "").rstrip("/"), notification.alert_id
        self.store = ["--url", base] if base else []
        self.story = build_story(
            lead.incident,
            lead.account_name,
            notification.clock,
            way_back=lead.way_back,
            quoting=Quoting.for_receiver(documents),
            run_links=notification.run_links,
            store=self.store,
        )
        self.show_command = links.show_mention(lead.incident.id, self.store)
        self._list_command = links.list_mention(alert_id, self.store)
        self.url = f"{base}/alerts/{alert_id}" if base else lead.url
        """The alert's page. Unlike an incident's, it stays true when a relapse joins the alert."""
        other = lead.incident.replaced_by
        self._replacement_url = f"{base}/incidents/{other}" if base and other else None
        self.restore_command = links.restore_command(
            self.summary.members, self.store, alert_id if self.is_group else None
        )
        self._unrouted = notification.unrouted

    def headline(self, limit: int, measure: Measure = size) -> str:
        """The first line, cut to `limit` without losing the count of other incidents."""
        others = self.summary.and_more
        if (accounts := len({incident.account for incident in self.summary.concerned})) > 1:
            others += f", in {accounts:,} accounts"
        if self.is_group and self.open and self.summary.denied:
            others += f"; {counted(self.summary.denied, 'call')} denied"
        first = self.story.headline
        first = first if self.open else f"{self.summary.status}: {first}"
        return clip(first, limit - measure(others), measure) + others

    def opening(self, limit: int, measure: Measure = size) -> str:
        """The headline and the lead, for where one line is all that may be read."""
        lead = f". {clip(self.story.lead, limit // 2, measure)}" if self.story.lead else ""
        return self.headline(limit - measure(lead), measure) + lead

    def change_diff(self, limit: int = _LONGEST_DIFF, measure: Measure = size) -> str:
        """The diff of the change, in as many whole lines as fit."""
        lines = self.story.change_diff
        ends = accumulate(measure(f"{line}\n") for line in lines)
        fitting = sum(end <= limit for end in ends)
        rest = [f"… and {counted(len(lines) - fitting, 'more line')}"] if lines[fitting:] else []
        return "\n".join([*lines[:fitting], *rest])

    def facts(self, longest: int = _LONGEST_FACT, measure: Measure = size) -> dict[str, str]:
        """The lead's facts, with the impact of all. Where its items differ, each is named."""
        story = self.story
        facts = _clipped(story.facts(), story.diagnosis, longest, measure)
        if self.summary.denied and self.summary.impact:
            facts["Impact"] = clip(self.summary.impact, longest, measure)
        if story.items_differ:
            share = longest // min(len(story.items), _MOST_ITEMS)
            own = [
                (item.name, _clipped(item.facts(), item.diagnosis, share, measure))
                for item in story.items
            ]
            for label in ITEM_FACTS:
                if texts := [(name, told[label]) for name, told in own if label in told]:
                    facts[label] = _by_item(texts)
        return facts

    def fields(self) -> dict[str, str]:
        """The facts under keys such as `used_by`."""
        return {label.lower().replace(" ", "_"): text for label, text in self.facts().items()}

    def restore_step(self) -> Step | None:
        """The one command that undoes the alert."""
        if self.restore_command is None:
            return None
        elsewhere = self._unrouted and f", and {self._unrouted:,} routed elsewhere"
        scope = links.way_back_scope(self.open) + (elsewhere or "")
        hints = "" if self.store else f" Add {links.STORE_OPTIONS}."
        if len({incident.account for incident in self.open}) > 1:
            hints += " Add --role NAME, a role that you can assume in each account."
        return Step(
            f"One command shows the way back{scope}, and asks.{hints}", self.restore_command
        )

    def steps(
        self, longest: int, total: int, measure: Measure = size, most: int = _MOST_STEPS
    ) -> list[Step]:
        """The lead's recovery steps, numbered. A command is given whole or not at all."""
        steps = []
        if self.story.steps and (self.restore_command or self.is_group):
            only = f", for {name_of(self.lead.incident.subject)} alone" if self.is_group else ""
            steps.append(Step(f"{'Or by' if self.restore_command else 'By'} hand{only}:"))
        for number, step in enumerate(self.story.steps[:most], 1):
            text, command = f"{number}. {clip(step.text, _LONGEST_STEP)}", step.command
            if command and measure(command) > min(longest, total):
                text += f" The command is too long to show here: {self.show_command} prints it."
                command = None
            total -= measure(command or "")
            steps.append(Step(text, command))
        if (more := len(self.story.steps) - most) > 0:
            noun = "more step" if most else "step"
            steps.append(Step(f"{self.show_command} prints {counted(more, noun)}."))
        return steps

    def recovery_steps(self, limit: int) -> str:
        """The whole way back as plain text, with at most `limit` bytes of commands."""
        steps = filter(None, [self.restore_step(), *self.steps(limit, limit)])
        lines = (line for step in steps for line in (step.text, step.command))
        return "\n".join(filter(None, [*lines, self.story.resolve_note]))

    def subjects(self, longest: int, total: int, measure: Measure = size) -> list[str]:
        """Lines that name the subjects by state and account, as far as there is room."""
        if not self.is_group:
            return []
        lines: list[str] = []
        where = "the alert's page" if self.url else self._list_command
        unnamed = len(self.members)
        for heading, names in self._by_state_and_account().items():
            for index, name in enumerate(names):
                continues = index > 0 and measure(f"{lines[-1]}, {name}") <= longest
                addition = f", {name}" if continues else f"{heading}: {name}"
                if (total := total - measure(addition)) < 0:
                    return [*lines, f"And {unnamed:,} more: {where} has them."]
                lines.append(lines.pop() + addition if continues else addition)
                unnamed -= 1
        return lines

    def links(self) -> dict[str, str]:
        """The URLs that a message offers, by their labels."""
        urls = {
            "Alert page": self.url if self.url != self.lead.url else None,
            "Incident page": self.lead.url,
            "The incident that took its place": self._replacement_url,
            "Pipeline run": self.story.run_url,
            "AWS console": self.story.console_url,
        }
        return {text: url for text, url in urls.items() if url and size(url) <= _LONGEST_LINK}

    def _by_state_and_account(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for member in self.members:
            heading = f"{status_of(member.incident)} in {account_of(member)}"
            heading += f", {name_of(member.incident.region)}" if member.incident.region else ""
            other = member.incident.replaced_by
            mark = f"now incident {other}" if other else links.way_back_mark(member.incident)
            groups[heading].append(
                name_of(member.incident.subject) + (f" ({mark})" if mark else "")
            )
        return groups


def name_of(text: str) -> str:
    """A name from an event, made printable and short."""
    return clip(printable(text), _LONGEST_NAME)


def account_of(listed: AlertIncident) -> str:
    account = listed.incident.account or "an unknown account"
    return name_of(f"{listed.account_name} ({account})" if listed.account_name else account)


def _clipped(
    facts: dict[str, str], diagnosis: Diagnosis | None, longest: int, measure: Measure
) -> dict[str, str]:
    clipped = {label: clip(text, longest, measure) for label, text in facts.items()}
    return clipped | {"Cause": f"{clipped['Cause']} [{diagnosis.cause}]"} if diagnosis else clipped


def _by_item(texts: list[tuple[str, str]]) -> str:
    """A line for each text, after the names of the items that it is about."""
    names = grouped((text, f"`{name_of(name)}`") for name, text in texts)
    lines = [f"{listed(items, 3)}: {text}" for text, items in names.items()]
    if more := sum(map(len, list(names.values())[_MOST_ITEMS:])):
        lines[_MOST_ITEMS:] = [f"And {more:,} more."]
    return "\n".join(lines)
