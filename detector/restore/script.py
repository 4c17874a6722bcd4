"""A plan as a shell script."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from detector.recovery.commands import checked_command
from detector.recovery.shell import is_account_id
from detector.restore.account import Access
from detector.restore.incidents import ReportedIncident
from detector.restore.steps import RestoreStep
from detector.restore.text import heading, instructions, step_lines
from detector.util.grouping import grouped
from detector.util.text import printable

_SCRIPT_OPENING = """\
#!/bin/sh
# Written by `detector restore --script` from what AWS held at that time. A step whose item has
# changed since is not made. A step that fails stops only those that need it; the status is then 1.
failed=0
in_account() {
  [ "$(aws sts get-caller-identity --query Account --output text)" = "$1" ] && return
  echo "Nothing was changed in account $1: these credentials are not for it." >&2
  return 1
}"""
_ASSUME = """\
assume() {
  partition=$(aws sts get-caller-identity --query Arn --output text | cut -d: -f2)
  case $1 in arn:*) arn=$1 ;; *) arn=arn:$partition:iam::$2:role/$1 ;; esac
  keys=$(aws sts assume-role --role-arn "$arn" --role-session-name "$3" --output text \\
    --query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]') || return
  set -- $keys
  export AWS_ACCESS_KEY_ID="$1" AWS_SECRET_ACCESS_KEY="$2" AWS_SESSION_TOKEN="$3"
}"""


def script_lines(
    incidents: Sequence[ReportedIncident], steps: Sequence[RestoreStep], access: Access
) -> Iterator[str]:
    """A step that is not planned is a comment. Text from events is one line, so it stays one."""
    yield from _SCRIPT_OPENING.splitlines()
    yield from _ASSUME.splitlines() if access.role else ()
    if pauses := [step for incident in incidents for step in incident.restore.pause]:
        yield from ("", "# First pause the controller, or it will undo this:")
        yield from map(printable, instructions(pauses, "#   "))
    by_account = grouped((step.incident.account or "", step) for step in steps)
    for account, own in by_account.items():
        lines = list(_commands(own))
        if is_account_id(account) and any(step.status == "planned" for step in own):
            inside = [f"{_entering(account, access)} || exit 1", *lines, 'exit "$failed"']
            lines = ["(", *(f"  {line}" for line in inside), ") || failed=1"]
        yield from ("", *lines)
    if afterwards := [step for incident in incidents for step in incident.restore.afterwards]:
        yield from ("", "# Afterwards:", *map(printable, instructions(afterwards, "#   ")))
    yield from ("", 'exit "$failed"')


def _entering(account: str, access: Access) -> str:
    if not access.role:
        return f"in_account {account}"
    arguments = shlex.join([access.role.replace("{account}", account), account, access.session])
    return f"assume {arguments} && in_account {account}"


def _commands(steps: Sequence[RestoreStep]) -> Iterator[str]:
    for incident, own in groupby(steps, lambda step: step.incident):
        yield printable(f"# {heading(incident)}")
        for step in own:
            yield from (printable(f"#{line}") for line in step_lines(step))
            if step.start and step.together and step.decision is step.together[-1]:
                command = checked_command(step.together, step.start, knows_holders=lambda _: True)
                yield f"{{ {command}; }} >/dev/null || failed=1"
