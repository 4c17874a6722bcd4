"""Short stories of lost access, and what the built-in rules make of them."""

from detector.report.lost import lost_in
from tests.correlation.folding import incidents
from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import policy

READ, SEND = policy("s3:GetObject"), policy("sqs:SendMessage")
BOTH = policy("s3:GetObject", "sqs:SendMessage")
FAILS = {"error": iam.LIMIT}
LATER = 1800


def role(document=READ, holder="role/api"):
    """A role that has long had the inline policy `app`."""
    return [iam.create(LONG_AGO, holder), iam.put(LONG_AGO + 1, "app", document, holder)]


def holders_of(document, *holders, name="shared"):
    """A managed policy that these have long had."""
    created = [iam.create(LONG_AGO, each) for each in holders]
    attached = [iam.attach(LONG_AGO + 1, name, each) for each in holders]
    return [iam.create_policy(LONG_AGO, name, document), *created, *attached]


def found(*records, now=LATER, **options):
    """Each incident as its severity, rule, subject and how it ended."""
    return [
        f"{each.severity} {each.rule} {each.subject} {each.resolution or 'open'}"
        for each in incidents(*records, now=now, **options)
    ]


def pages(*records, **options):
    """The rule of each open critical incident."""
    listed = (each.split() for each in found(*records, **options))
    return [rule for severity, rule, _, end in listed if (severity, end) == ("critical", "open")]


def lost(*records, now=LATER):
    (incident,) = incidents(*records, now=now)
    return lost_in(incident)
