r"""How to pause the Kubernetes controller that would undo a repair.

Only the cluster knows which of its resources manage a subject, so each command asks it. kubectl
prints one row for each resource, and awk picks among the rows:

    KIND.GROUP/VERSION/NAME -n=NAMESPACE arn=ARN OWNER SETTINGS\tANNOTATIONS

What a resource's author may write is printed as JSON, which cannot break out of its row.
The awk is terse so that the pause fits in a crowded Slack message, which has 1,000 characters.
"""

import hashlib
import re
from typing import NamedTuple

from detector.cloudtrail.subjects import PRINCIPAL_KINDS, subject_name
from detector.correlation.incident import Incident
from detector.recovery.shell import Step, is_account_id

_IAM_KINDS = (*PRINCIPAL_KINDS, "policy/", "instance-profile/")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_+=,.@:-]+")
_MARK = "detector-pause"
_IN_GIT = "Mend the change in Git, where the lasting fix belongs."


class _Controller(NamedTuple):
    name: str
    annotation: str
    caveat: str
    kinds: str
    """The argument of `kubectl get` for all of its resources."""
    columns: str
    """The JSONPath for a row's ARN, owner and settings."""


_CROSSPLANE = _Controller(
    name="Crossplane",
    annotation="crossplane.io/paused",
    caveat="Pausing a composite or a claim does not stop it.",
    kinds="managed",
    # The owner has the API group in it, as two providers may each have a config of one name.
    columns="arn={.status.atProvider.arn} {.apiVersion}{.spec.providerConfigRef} "
    "{.spec.forProvider}",
)
_ACK = _Controller(
    name="ACK",
    annotation="services.k8s.aws/read-only",
    caveat="ACK obeys only if its feature gate ReadOnlyResources is on.",
    kinds='"$(kubectl api-resources -o name | grep -F .services.k8s.aws | paste -sd, -)"',
    columns="arn={.status.ackResourceMetadata.arn} "
    "account={.status.ackResourceMetadata.ownerAccountID} {.spec}{.status}",
)


def pause_for(incident: Incident) -> tuple[list[Step], Step] | None:
    """The steps before a repair and the one after it, if a controller made the change."""
    tools = {incident.latest.tool, *(loss.removal.tool for loss in incident.losses.values())}
    controller = _CROSSPLANE if "crossplane" in tools else _ACK if "ack" in tools else None
    if controller is None:
        return None

    name = _pattern(subject_name(incident.subject))
    listing = _listing(controller, name) if name else None
    by_hand = f"annotate it with {controller.annotation}=true."
    if not (name and is_account_id(incident.account) and incident.subject.startswith(_IAM_KINDS)):
        choose = (
            f"Pause {controller.name} by hand, or it will undo the repair. No command can prove "
            f"which resource is the right one: find it, check its account, and {by_hand} "
            f"{controller.caveat}"
        )
        return [Step(choose, listing)], Step(f"{_IN_GIT} Then remove that annotation.")

    kind = incident.subject.partition("/")[0]
    # The same for each incident of a subject, so that the alert of a relapse can unpause too.
    mark = hashlib.sha256(str(incident.timeline).encode()).hexdigest()[:8]
    pause = (
        f"Pause {controller.name}, or it will undo the repair. In any cluster, this only sets "
        f"{controller.annotation} on what is proven to manage the {kind} in this account, and "
        f"prints each name. {controller.caveat}"
    )
    check = (
        f"List all that names the {kind}. If one is still active, and you know that it manages "
        f"the {kind} in this account, {by_hand}"
    )
    unpause = f"{_IN_GIT} Then unpause. This leaves alone what was paused before, or by hand."
    before = [Step(pause, _pausing(controller, incident, kind, name, mark)), Step(check, listing)]
    return before, Step(unpause, _unpausing(controller, mark))


def _pausing(controller: _Controller, incident: Incident, kind: str, name: str, mark: str) -> str:
    """The command that pauses and marks each proven resource, unless it is paused already."""
    rules = rf"tolower($3)~/:iam::{incident.account}:{kind}\/(.*\/)?{name}$/{{row[r]=$0}}"
    if_proven = ""
    if controller is _CROSSPLANE and incident.subject.startswith(PRINCIPAL_KINDS):
        # A grant has no ARN. Its account is that of the ARNs under its provider config `c`, if
        # they agree. A config belongs to its namespace, unless it is a ClusterProviderConfig.
        rules += (
            ' {c=$4 ($4~/Cluster/?"":$2); split($3,a,":")}'
            " a[5]+0&&acct[c]!~a[5]{acct[c]=acct[c] a[5]}"
            f" tolower($0)~/{_grants(incident, kind, name)}/{{row[r]=$0; via[r]=c}}"
        )
        if_proven = f'if(!via[r]||acct[via[r]]=="{incident.account}")'
    annotate = f'"kubectl annotate --overwrite "r" {controller.annotation}=true {_MARK}={mark}"'
    rules += (
        f" END{{for(r in row){if_proven}{{n++; if(row[r]~{_paused(controller)})"
        f'print r,"already paused"; else bad+=system({annotate})}} exit bad||!n}}'
    )
    failure = "NOT PAUSED: none proven here, or an error."
    return _command(controller.kinds, controller.columns, rules, failure)


def _grants(incident: Incident, kind: str, name: str) -> str:
    """The pattern for the rows of a principal's inline policies, attachments and memberships."""
    own = rf'^[a-z]+(policy|attachment|membership)\.iam[^\t]*"{kind}(name)?":"{name}"'
    # A GroupMembership removes every user whom it does not list, so it is found by its group.
    losses = incident.losses.values()
    left = (loss.name for loss in losses if loss.removal.action == "iam:RemoveUserFromGroup")
    groups = "|".join(filter(None, map(_pattern, left)))
    return own + (rf'|^groupmembership\.iam[^\t]*"group":"({groups})"' if groups else "")


def _listing(controller: _Controller, name: str) -> str:
    """The command that shows each resource with a value that ends in the name, and that value."""
    state = f'({_paused(controller)}?"paused":"active")'
    rules = (
        rf'match(tolower($0),/[^ \t{{,]*["\/:]{name}"/)'
        f"{{n++; print {state},r,$3,$4,substr($0,RSTART,RLENGTH)}} END{{exit !n}}"
    )
    failure = "Nothing found. Is this the right cluster?"
    return _command(controller.kinds, controller.columns, rules, failure)


def _unpausing(controller: _Controller, mark: str) -> str:
    """The command that unpauses each resource with the mark."""
    annotate = f'"kubectl annotate "r" {controller.annotation}- {_MARK}-"'
    rules = f'/"{_MARK}":"{mark}"/{{n++; bad+=system({annotate})}} END{{exit bad||!n}}'
    failure = "NOT UNPAUSED: no such pause here, or an error."
    return _command(controller.kinds, "", rules, failure)


def _command(kinds: str, columns: str, rules: str, failure: str) -> str:
    """The command that runs awk's rules on each row. `r` names the row's resource to kubectl."""
    row = (
        "{.kind}.{.apiVersion}/{.metadata.name} -n={.metadata.namespace} "
        + columns
        + r'{"\t"}{.metadata.annotations}{"\n"}'
    )
    # `r` goes to a shell, and an ARN with a line break in it could pass for the start of a row.
    program = r'/^[A-Z][-.\/A-Za-z0-9]* -n=[-a-z0-9]* /{r=$1" "$2; sub("/.*/","/",r)} ' + rules
    return (
        f"kubectl get {kinds} -A -o jsonpath='{{range .items[*]}}{row}{{end}}' "
        f"| awk '{program}' || {{ echo '{failure}' >&2; false; }}"
    )


def _paused(controller: _Controller) -> str:
    """The pattern for the row of a paused resource."""
    return rf'/\t.*"{controller.annotation.replace("/", ".")}":"true"/'


def _pattern(name: str) -> str | None:
    """The pattern for a name in lower case, as IAM ignores case. None if it is unsafe in awk."""
    return re.sub(r"[.+]", r"[\g<0>]", name.lower()) if _PLAIN_NAME.fullmatch(name) else None
