"""The recovery from a loss: the last good document, and the steps that put it back."""

import difflib
import json
import re
from dataclasses import dataclass

from detector.cloudtrail.subjects import short_name, subject_name
from detector.correlation.incident import Incident, Loss
from detector.diagnosis.causes import refusal_of
from detector.diagnosis.restore import item_name_of, restore_call, restores_of, values_of
from detector.diagnosis.shell import ACCOUNT_VARIABLE, aws, is_account_id, only_in
from detector.policy.documents import parse_document
from detector.rules.placeholders import MissingValueError, placeholders_in
from detector.util.durations import format_time

_KUBERNETES_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_IAM_NAME = re.compile(r"[A-Za-z0-9_+=,.@-]+")
_MOST_LINES_COMPARED = 2000
_WHERE_ELSE = (
    "Look in the Git history of its source, an earlier Terraform state, AWS Config's history of "
    "the resource, or CloudTrail's event history (90 days)."
)


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    command: str | None = None
    """One line for a shell. Show it whole or not at all."""
    has_policy_text: bool = False
    """The command holds a policy document. The text never does."""


@dataclass(frozen=True, slots=True)
class Recovery:
    item: str
    document: str | None
    as_of: int | None
    step: Step
    diff: tuple[str, ...]
    """The lines of a unified diff, from the last good document to the refused one."""


def recoveries(incident: Incident) -> list[Recovery]:
    """One for each item that is still gone, also after an incident has merely gone quiet."""
    if incident.resolution not in (None, "quiet"):
        return []
    return [
        Recovery(loss.name, loss.document, loss.as_of, _restore(incident, loss), diff)
        for _, loss in sorted(incident.losses.items(), key=_holder_first)
        if not loss.back
        for diff in [diff_of(incident, loss)]
    ]


def recovery_steps(incident: Incident) -> list[Step]:
    steps = [recovery.step for recovery in recoveries(incident)]
    if not steps and not incident.may_relapse:
        return []
    if any(step.command for step in steps) and not is_account_id(incident.account):
        ask = "The events do not name the account. The restore command does nothing until you set"
        steps.insert(0, Step(f"{ask} {ACCOUNT_VARIABLE} to its id in your shell."))
    tools = {incident.latest.tool, *(loss.removal.tool for loss in incident.losses.values())}
    if "crossplane" in tools:
        return _with_crossplane_paused(incident.subject, steps)
    if "ack" in tools:
        lasting = "Mend the ACK resource in Git: the controller removes what it does not list."
    elif incident.failures:
        lasting = "Mend the change at its source before it is applied again."
    else:
        lasting = "If it should stay, put it back at its source too."
    return [*steps, Step(lasting)]


def _restore(incident: Incident, loss: Loss) -> Step:
    name, subject = short_name(loss.name), values_of(incident, loss)["name"]
    what = " ".join(filter(None, [item_name_of(incident, loss), name]))
    step = Step(f"Put back {what}, which {loss.removal.action} removed.")
    for restore in restores_of(incident, loss):
        text = restore.note.replace("{name}", subject).replace("{item}", name)
        text = text or f"Put back {what}."
        try:
            call = restore_call(incident, loss, restore)
        except MissingValueError as missing:
            step = Step(f"{text} {_lacking(str(missing))}")
            continue
        has_document = "document" in placeholders_in(restore.parameters)
        if has_document and loss.as_of is not None:
            text += f" The document is as it stood at {format_time(loss.as_of)}."
        return Step(text, only_in(incident.account, aws(*call)), has_document)
    return step


def _holder_first(item: tuple[str, Loss]) -> tuple[bool, str]:
    """A role that was deleted must be there before its policies can be."""
    key, loss = item
    return not (loss.access and loss.access.with_holder), key


def _lacking(placeholder: str) -> str:
    if placeholder == "document":
        return f"Its last good document was never seen. {_WHERE_ELSE}"
    name = "ARN" if placeholder == "policy_arn" else placeholder.rpartition(".")[2]
    return f"The events do not give its {name}."


def _with_crossplane_paused(subject: str, restores: list[Step]) -> list[Step]:
    name = subject_name(subject)
    find = "kubectl get managed --all-namespaces"
    if _IAM_NAME.fullmatch(name):
        find += f" | grep -iF -e '{name}'"
    if subject.startswith("role/"):
        # Unless an annotation says otherwise, a managed Role is named like its role.
        kind = "Role"
        resource = f"role.iam.aws.upbound.io/{name if _KUBERNETES_NAME.fullmatch(name) else 'NAME'}"
    else:
        kind, resource = "resource", "KIND/NAME"
    annotate = f"kubectl annotate --overwrite {resource} crossplane.io/paused"
    pause = (
        f"Pause that {kind} itself, or Crossplane will remove it again. Pausing its claim "
        "does not stop it. Use the kind, name and namespace that you found."
    )
    return [
        Step(f"Find the managed {kind} in the cluster that runs Crossplane.", find),
        Step(pause, f"{annotate}=true"),
        *restores,
        Step(
            "Mend the change in Git, where the lasting fix belongs. Then unpause.", f"{annotate}-"
        ),
    ]


def diff_of(incident: Incident, loss: Loss) -> tuple[str, ...]:
    """The lines of a unified diff, from the item's last good document to the refused one."""
    refusal = refusal_of(incident, loss)
    return _diff(loss.document, refusal.event.document if refusal else None)


def _diff(good: str | None, refused: str | None) -> tuple[str, ...]:
    if not good or not refused:
        return ()
    # Text that is not JSON cannot be laid out, so it is compared with the other as written.
    both_parse = parse_document(good) is not None and parse_document(refused) is not None
    before, after = (_laid_out(text) if both_parse else text for text in (good, refused))
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return ()
    return tuple(difflib.unified_diff(old, new, "last good", "refused", n=2, lineterm=""))


def _laid_out(text: str) -> str:
    try:
        return json.dumps(parse_document(text), indent=2, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return text
