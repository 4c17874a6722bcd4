"""The records that a drill leaves in CloudTrail."""

from detector.access.drill import POLICY_NAME, drill_document
from tests.support.records import delete, put, refused

DRILL_ROLE = "cloudtrail-detector-drill"
_DOCUMENT = drill_document("aws", "Drill1")
_MALFORMED = drill_document("aws", "Drill1", malformed=True)


def drill_put(at, document=_DOCUMENT):
    return put(at, POLICY_NAME, role=DRILL_ROLE, document=document)


def drill_loss(at=0):
    return [
        drill_put(at - 2),
        delete(at, POLICY_NAME, role=DRILL_ROLE),
        refused(at, POLICY_NAME, role=DRILL_ROLE, document=_MALFORMED),
    ]
