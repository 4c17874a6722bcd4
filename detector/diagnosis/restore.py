"""The API call that puts a lost item back, from the `restore` of its rule."""

import re
from typing import Any, NamedTuple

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


def restore_of(incident: Incident, loss: Loss) -> Restore | None:
    wording = _wording_for(incident, loss)
    return next((each for each in wording.restore if each.undoes(loss.removal.action)), None)


def item_name_of(incident: Incident, loss: Loss) -> str | None:
    return incident.wording.item_name or _wording_for(incident, loss).item_name


def restore_call(incident: Incident, loss: Loss, restore: Restore) -> ApiCall:
    """Raises MissingValueError if the events do not give all that the call needs."""
    service, _, operation = restore.call.partition(":")
    parameters = fill(restore.parameters, _values_of(incident, loss))
    return ApiCall(service, operation, parameters, incident.region)


def _values_of(incident: Incident, loss: Loss) -> dict[str, Any]:
    """The value of each placeholder."""
    arn = loss.removal.policy_arn or loss.name
    path = re.search(r":policy(/.+/)", arn)
    return loss.fields | {
        "name": resource_name(incident.subject, incident.wording.subject_type),
        "item": loss.name,
        "document": loss.document,
        "account": incident.account,
        "region": incident.region,
        "policy_arn": arn if arn.startswith("arn:") else None,
        "policy_path": path and path[1],
    }


def _wording_for(incident: Incident, loss: Loss) -> Wording:
    """The rule's own, unless only a built-in rule says how to undo this removal."""
    action = loss.removal.action
    if any(each.undoes(action) for each in incident.wording.restore):
        return incident.wording
    for wording in map(Wording.of, builtin_rules().values()):
        if any(each.after and each.undoes(action) for each in wording.restore):
            return wording
    return incident.wording


def noun_of(incident: Incident) -> str:
    """What the lost items are called, if they are of one kind."""
    nouns = {item_name_of(incident, loss) for loss in incident.losses.values()}
    return (nouns.pop() if len(nouns) == 1 else None) or "item"
