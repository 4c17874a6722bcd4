"""The API call that puts a lost item back, from the `restore` of its rule."""

import re
from typing import Any, NamedTuple

from detector.cloudtrail.event import partition_of
from detector.cloudtrail.parameters import as_api_value
from detector.cloudtrail.subjects import resource_name
from detector.correlation.incident import Incident, Loss, Wording
from detector.rules.loading import builtin_rules
from detector.rules.placeholders import fill
from detector.rules.schema import Restore


class ApiCall(NamedTuple):
    service: str
    operation: str
    parameters: dict[str, Any]
    region: str | None


def restores_of(incident: Incident, loss: Loss) -> list[Restore]:
    """The calls that can undo the loss, best first."""
    return [each for each in _wording_for(incident, loss).restore if each.undoes(_removal(loss))]


def item_name_of(incident: Incident, loss: Loss) -> str | None:
    if loss.access:  # An incident may hold losses of other kinds than its rule's.
        return None if loss.access.narrowed else _wording_for(incident, loss).item_name
    return incident.wording.item_name or _wording_for(incident, loss).item_name


def noun_of(incident: Incident) -> str:
    """What the lost items are called, if they are of one kind."""
    nouns = {item_name_of(incident, loss) for loss in incident.losses.values()}
    return (nouns.pop() if len(nouns) == 1 else None) or "item"


def restore_call(incident: Incident, loss: Loss, restore: Restore) -> ApiCall:
    """Raises MissingValueError if the events do not give all that the call needs."""
    service, _, operation = restore.call.partition(":")
    capitalise = all(name[0].isupper() for name in restore.parameters)
    fields = {path: as_api_value(each, capitalise=capitalise) for path, each in loss.fields.items()}
    parameters = fill(restore.parameters, fields | values_of(incident, loss))
    return ApiCall(service, operation, parameters, incident.region)


def values_of(incident: Incident, loss: Loss) -> dict[str, Any]:
    """The value of each named placeholder."""
    arn = loss.removal.policy_arn or loss.name
    path = re.search(r":policy(/.+/)", arn)
    subject = loss.access.holder if loss.access else incident.subject
    subject_type = subject.partition("/")[0] if loss.access else incident.wording.subject_type
    return {
        "name": resource_name(subject, subject_type),
        "item": loss.name,
        "document": loss.document,
        "account": incident.account,
        "region": incident.region,
        "partition": partition_of(loss.removal),
        "policy_arn": arn if arn.startswith("arn:") else None,
        "policy_path": path and path[1],
        "previous": loss.access and loss.access.previous,
    }


def _removal(loss: Loss) -> str:
    return loss.access.undoes if loss.access else loss.removal.action


def _wording_for(incident: Incident, loss: Loss) -> Wording:
    """The rule's own, unless only a built-in rule says how to undo this removal."""
    if any(each.undoes(_removal(loss)) for each in incident.wording.restore):
        return incident.wording
    for wording in map(Wording.of, builtin_rules().values()):
        if any(each.after and each.undoes(_removal(loss)) for each in wording.restore):
            return wording
    return incident.wording
