"""Decisions as one line for a shell, which first checks that nothing has changed."""

from collections.abc import Sequence

from detector.recovery.checks import checks_for
from detector.recovery.plan import RestoreCall
from detector.recovery.planner import Decision
from detector.recovery.room import reversal_of
from detector.recovery.shell import aws
from detector.recovery.state import State

_HAS_CHANGED = (
    "echo 'Nothing was changed: AWS is not as this command expects. Use detector restore.' >&2"
)


def command_of(call: RestoreCall) -> str:
    service, _, operation = (call.call or "").partition(":")
    return aws(service, operation, call.parameters, call.region)


def checked_command(decisions: Sequence[Decision], start: State) -> str:
    """The calls, which stop at the first that fails. `start` is the state before any step."""
    calls = [each.call for each in decisions]
    commands, reversals = [], []
    for call in calls:
        if reversal := reversal_of(call):
            commands.append(command_of(call))
            reversals.append(f"{command_of(reversal)}; ")
        else:  # If it fails, what was removed to make room for it is put back.
            back = "".join(reversals)
            commands.append(
                f"{{ {command_of(call)} || {{ {back}false; }}; }}" if back else command_of(call)
            )
            reversals = []
    if not (checks := checks_for(calls, decisions[0].state, start)):
        return " && ".join(commands)
    return f"if {' && '.join(checks)}; then {' && '.join(commands)}; else {_HAS_CHANGED}; false; fi"
