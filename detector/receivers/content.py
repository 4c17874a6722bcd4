"""What every receiver says of an alert: the story of one incident, and a list of the rest.

Sizes are counted in UTF-8 bytes, which is never less than any receiver's own count.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from detector.cloudtrail.subjects import SubjectKey
from detector.diagnosis.recovery import Step
from detector.receivers.base import AlertIncident, Notification
from detector.report.story import build_story, status_of
from detector.util.text import counted, printable

Measure = Callable[[str], int]

_LONGEST_FACT = 2500
_LONGEST_NAME = 200
_LONGEST_LINK = 1400
_LONGEST_STEP = 800
_MOST_STEPS = 10


def size(text: str) -> int:
    return len(text.encode())


def clip(text: str, limit: int, measure: Measure = size) -> str:
    if measure(text) <= limit:
        return text
    text = text[:limit]
    while (excess := measure(f"{text}…") - limit) > 0:
        text = text[: -max(1, excess // 6)]
    return f"{text}…"


class AlertContent:
    def __init__(self, notification: Notification, documents: bool) -> None:
        self.members = _without_superseded(notification.incidents)
        self.open = [each for each in self.members if each.incident.is_open]
        self.lead = lead = self.members[0]
        self.story = build_story(
            lead.incident, lead.account_name, notification.clock, documents=documents
        )
        self.show_command = f"`detector incidents show {lead.incident.id}`"

    @property
    def status(self) -> str:
        """The status of the whole alert: "Ended" if its incidents ended in different ways."""
        alike = len({each.incident.resolution for each in self.members}) == 1
        return self.story.status if self.open or alike else "Ended"

    def headline(self, limit: int, measure: Measure = size) -> str:
        """The first line, cut to `limit` without losing the count of other incidents."""
        concerned = self.open or self.members
        others = ""
        if len(concerned) > 1:
            accounts = len({each.incident.account for each in concerned})
            where = f", in {accounts:,} accounts" if accounts > 1 else ""
            others = f", and {len(concerned) - 1:,} more like it{where}"
        first = self.story.headline if self.open else f"{self.status}: {self.story.headline}"
        return clip(first, limit - measure(others), measure) + others

    def facts(self) -> dict[str, str]:
        facts = {label: clip(text, _LONGEST_FACT) for label, text in self.story.facts().items()}
        if diagnosis := self.story.diagnosis:
            facts["Cause"] = f"{clip(facts['Cause'], _LONGEST_FACT - 50)} [{diagnosis.cause}]"
        return facts

    def steps(self, each: int, total: int, measure: Measure = size) -> list[Step]:
        """The recovery steps, numbered. A command is given whole or not at all."""
        steps = []
        for number, step in enumerate(self.story.steps[:_MOST_STEPS], 1):
            text, command = f"{number}. {clip(step.text, _LONGEST_STEP)}", step.command
            if command and measure(command) > min(each, total):
                text += f" The command is too long to show here: {self.show_command} prints it."
                command = None
            total -= measure(command or "")
            steps.append(Step(text, command))
        if (more := len(self.story.steps) - _MOST_STEPS) > 0:
            steps.append(Step(f"{self.show_command} prints {counted(more, 'more step')}."))
        return steps

    def recovery_steps(self, limit: int) -> str:
        lines = (line for step in self.steps(limit, limit) for line in (step.text, step.command))
        return "\n".join(filter(None, [*lines, self.story.resolve_note]))

    def subjects(self, each: int, total: int, measure: Measure = size) -> list[str]:
        """Lines that name the subjects by state and account, as far as there is room."""
        if len(self.members) == 1:
            return []
        lines: list[str] = []
        unnamed = len(self.members)
        for heading, names in self._by_state_and_account().items():
            for index, name in enumerate(names):
                continues = index > 0 and measure(f"{lines[-1]}, {name}") <= each
                addition = f", {name}" if continues else f"{heading}: {name}"
                if (total := total - measure(addition)) < 0:
                    return [*lines, f"And {unnamed:,} more: `detector incidents list` has them."]
                lines.append(lines.pop() + addition if continues else addition)
                unnamed -= 1
        return lines

    def links(self) -> dict[str, str]:
        links = {"Incident page": self.lead.url, "AWS console": self.story.console_url}
        return {text: url for text, url in links.items() if url and size(url) <= _LONGEST_LINK}

    def _by_state_and_account(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for each in self.members:
            heading = f"{status_of(each.incident)} in {account_of(each)}"
            heading += f", {name_of(each.incident.region)}" if each.incident.region else ""
            groups[heading].append(name_of(each.incident.subject))
        return groups


def name_of(text: str) -> str:
    return clip(printable(text), _LONGEST_NAME)


def account_of(listed: AlertIncident) -> str:
    account = listed.incident.account or "an unknown account"
    return name_of(f"{listed.account_name} ({account})" if listed.account_name else account)


def _without_superseded(incidents: Iterable[AlertIncident]) -> list[AlertIncident]:
    """The incidents, less those that a relapse on the same subject has replaced."""
    latest: dict[tuple[SubjectKey, str], AlertIncident] = {}
    for each in incidents:
        key = (each.incident.timeline, each.incident.key)
        if key not in latest or not latest[key].incident.is_open:
            latest[key] = each
    return list(latest.values())
