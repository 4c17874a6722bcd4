"""What a scan saw besides incidents, and how to ask about it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from detector.access.directory import changed_by, is_resource
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey, short_name
from detector.correlation.timelines import Timelines
from detector.util.text import counted, listed, printable

_MOST_NAMED = 3
T = TypeVar("T")


def overview_lines(timelines: Timelines, since: int, inputs: list[str]) -> Iterator[str]:
    """A line on the roles, one on the changes, and commands that read the same `inputs`."""
    changed, callers = Counter[SubjectKey](), dict[str, str]()
    for key, entries in timelines:
        for entry in entries:
            rows = entry.ledger_rows() if entry.event.time >= since else ()
            if any(changed_by(key, row) is not None for row in rows):
                changed[key] += 1
                callers[entry.event.id] = short_name(entry.event.caller or "an unnamed caller")
    actions = Counter(
        {
            key: len({use.action for use, _ in calls if not use.principal})
            for key, calls in timelines.all_usage.items()
            if key.subject.startswith(CALLER_KINDS)
        }
    )
    busiest = [key for key, _ in _most(+actions)]
    if busiest:
        where = " in {}" if len({key.account for key in busiest}) > 1 else ""
        names = [
            f"{key.subject}{where.format(key.account)} ({counted(actions[key], 'action')})"
            for key in busiest
        ]
        kinds = Counter(key.subject.partition("/")[0] for key in +actions)
        count = listed([counted(kinds[kind], kind) for kind in sorted(kinds)])
        yield printable(f"Callers:  {count}; the busiest: {', '.join(names)}")
    if changed:
        by = [f"{name} ({count:,})" for name, count in _most(Counter(callers.values()))]
        subjects = counted(sum(map(is_resource, changed)), "subject")
        yield printable(
            f"Changes:  {len(callers):,} in access, to {subjects}; most by {', '.join(by)}"
        )
    # Standard input and a lookup cannot be read again by name.
    can_repeat = 0 < len(inputs) <= _MOST_NAMED and "-" not in inputs
    source = " ".join(
        f"--from {shlex.quote(name)}" for name in (inputs if can_repeat else ["INPUT"])
    )
    commands = ["changes"] * bool(changed)
    for key in busiest[:1]:
        is_unique = sum(other.subject == key.subject for other in {*actions, *changed}) == 1
        account = [] if is_unique or not key.account else ["--account", key.account]
        commands.append(shlex.join(["usage", key.subject, *account]))
    for position, command in enumerate(commands):
        yield printable(f"{'' if position else 'Ask more:':10}detector {command} {source}")


def _most(counts: Counter[T]) -> list[tuple[T, int]]:
    """The commonest few. Their names settle a tie, so that the order of the input does not."""
    return sorted(counts.items(), key=lambda pair: (-pair[1], str(pair[0])))[:_MOST_NAMED]
