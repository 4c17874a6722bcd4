"""A plan and its outcome, for a terminal and as a shell script."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name
from detector.recovery.commands import command_of, commands_of
from detector.recovery.shell import Step, is_account_id
from detector.restore.account import Access
from detector.restore.incidents import ReportedIncident
from detector.restore.steps import RestoreStep
from detector.util.text import counted, listed, printable

_ONE_A_HOLDER = (GrantKind.BOUNDARY, GrantKind.TRUST)
_SCRIPT_OPENING = """\
#!/bin/sh
# Written by `detector restore --script` from what AWS held at that time. It does not look again,
# so run it soon. A call that fails stops no other, and makes the script exit with 1.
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


def plan_lines(
    incidents: Sequence[ReportedIncident], steps: Sequence[RestoreStep]
) -> Iterator[str]:
    if pauses := [step for each in incidents for step in each.restore.pause]:
        yield "First pause the controller, or it will undo this:"
        yield from _instructions(pauses, "  ")
        yield ""
    by_incident = {key: list(own) for key, own in groupby(steps, lambda step: step.incident.id)}
    for incident in incidents:
        yield _heading(incident)
        for step in by_incident.get(incident.id, ()):
            yield f"  {_label(step):8} {_what(step, incident.subject)}"
            yield f"           {step.reason}"
        if incident.id not in by_incident:
            yield f"  Nothing to restore: {_why_nothing(incident)}."


def progress_line(step: RestoreStep) -> str:
    line = f"{step.status:8} {step.incident.place}: {_what(step)}"
    return line if step.status == "done" else f"{line}: {step.reason}"


def closing_lines(steps: Sequence[RestoreStep]) -> Iterator[str]:
    counts = Counter(step.status for step in steps)
    parts = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    yield ""
    yield f"{counted(len(steps), 'step')}: {parts}." if steps else "Nothing to restore."
    if counts["planned"]:
        yield "Nothing was changed. --yes carries out the plan without asking."
    if left := {f"{e.call.subject} in {e.incident.place}": None for e in steps if e.is_unrestored}:
        yield f"Not fully restored: {listed(list(left), 20)}."
    if changed := {step.incident.id: step.incident for step in steps if step.status == "done"}:
        yield "Each incident ends when CloudTrail shows its repair. Still to do:"
        yield from _instructions(
            [e for each in changed.values() for e in each.restore.afterwards], "  "
        )


def script_lines(
    incidents: Sequence[ReportedIncident],
    steps: Sequence[RestoreStep],
    access: Access,
) -> Iterator[str]:
    """A step that is not planned is a comment. Text from events is one line, so it stays one."""
    yield from _SCRIPT_OPENING.splitlines()
    yield from _ASSUME.splitlines() if access.role else ()
    if pauses := [step for each in incidents for step in each.restore.pause]:
        yield from ("", "# First pause the controller, or it will undo this:")
        yield from map(printable, _instructions(pauses, "#   "))
    by_account: dict[str, list[RestoreStep]] = {}
    for step in steps:
        by_account.setdefault(step.incident.account or "", []).append(step)
    for account, own in by_account.items():
        lines = list(_commands(own))
        if is_account_id(account) and any(step.status == "planned" for step in own):
            lines = ["(", f"  {_entering(account, access)} || exit 1", *(f"  {e}" for e in lines)]
            lines += ['  exit "$failed"', ") || failed=1"]
        yield from ("", *lines)
    if afterwards := [step for each in incidents for step in each.restore.afterwards]:
        yield from ("", "# Afterwards:", *map(printable, _instructions(afterwards, "#   ")))
    yield from ("", 'exit "$failed"')


def _entering(account: str, access: Access) -> str:
    if not access.role:
        return f"in_account {account}"
    arguments = shlex.join([access.role.replace("{account}", account), account, access.session])
    return f"assume {arguments} && in_account {account}"


def _commands(steps: Sequence[RestoreStep]) -> Iterator[str]:
    commands = commands_of([step.call for step in steps if step.status == "planned"])
    for _, own in groupby(steps, lambda step: step.incident.id):
        for number, step in enumerate(own):
            if number == 0:
                yield printable(f"# {_heading(step.incident)}")
            yield printable(f"# {_label(step)}: {_what(step)}. {step.reason}")
            if step.status == "planned":
                yield f"{{ {next(commands)}; }} >/dev/null || failed=1"
            elif step.status == "failed" and step.call.call:
                yield f"# {command_of(step.call)}"


def _why_nothing(incident: ReportedIncident) -> str:
    if incident.resolution == "manual":
        return "resolving it by hand marked the loss as meant. `detector history` has the documents"
    return f"it has ended as {incident.resolution}" if incident.resolution else "it removed nothing"


def _heading(incident: ReportedIncident) -> str:
    account = incident.account or "unknown"
    account = f"{incident.account_name} ({account})" if incident.account_name else account
    denied = incident.impact.denied
    impact = f", {counted(denied, 'call')} denied" if denied else ""
    return f"{incident.subject} in account {account}{impact} [{incident.id}]"


def _label(step: RestoreStep) -> str:
    return "REMOVES" if step.call.removes and step.status == "planned" else step.status


def _what(step: RestoreStep, known_subject: str | None = None) -> str:
    call = step.call
    item = short_name(call.item)
    is_implied = call.subject.endswith(f"/{item}") or (call.call and call.kind in _ONE_A_HOLDER)
    words = [call.call, None if is_implied else item]
    if call.subject != known_subject or words[1] is None:
        words += ["on" if words[1] else None, call.subject]
    return " ".join(filter(None, [*words, call.region and f"in {call.region}"]))


def _instructions(steps: Sequence[Step], indent: str) -> Iterator[str]:
    """Each text once, with the commands of all the incidents under it."""
    by_text: dict[str, list[str]] = {}
    for step in dict.fromkeys(steps):
        by_text.setdefault(step.text, []).extend(filter(None, [step.command]))
    for text, commands in by_text.items():
        yield f"{indent}{text}"
        yield from (f"{indent}  {each}" for each in commands)
