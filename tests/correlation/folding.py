"""Records to incidents in this process, through the real selection and fold."""

from datetime import datetime

from detector.cloudtrail.call import Call
from detector.correlation.timelines import Timelines
from detector.rules.loading import load_rules
from detector.rules.selector import Selector
from detector.usage.counter import UsageCounter
from tests.support.records import ACCOUNT, START, record

RULES = load_rules()
NO_SUCH_ROLE = ("NoSuchEntityException", "The role with name orders-api cannot be found.")


def call_of(raw):
    time = int(datetime.fromisoformat(raw["eventTime"]).timestamp())
    return Call(raw, raw["eventID"], time, raw.get("recipientAccountId"))


def timelines_of(calls, rules=RULES):
    selector, timelines = Selector(rules.values()), Timelines()
    counter = UsageCounter()
    for call in calls:
        timelines.add(selector.select(call))
        counter.add_call(call)
    timelines.all_usage.merge(counter.take())
    return timelines


def incidents(*records, now=None, rules=RULES, rule=None, also=()):
    """Oldest first. The same records backwards and twice over must give the same."""
    calls = [call_of(each) for each in records]
    now = max(call.time for call in calls) if now is None else START + now
    results = []
    for order in (calls, calls[::-1] * 2):
        timelines = timelines_of(order, rules)
        timelines.add(also)
        results.append(timelines.incidents(rules, now))
    assert results[0] == results[1]
    return [each for each in results[0] if rule in (None, each.rule)]


def only(*records, **options):
    (incident,) = incidents(*records, **options)
    return incident


def span(incident):
    """When it started, how it ended and when, in the seconds that the records were given in."""
    end = incident.resolved_at and incident.resolved_at - START
    return incident.started_at - START, incident.resolution or "open", end


def spans(*records, **options):
    return [span(each) for each in incidents(*records, **options)]


def create_role(at, **options):
    return record(at, "iam:CreateRole", {"roleName": "orders-api"}, **options)


def delete_role(at, **options):
    return record(at, "iam:DeleteRole", {"roleName": "orders-api"}, **options)


def denied_put(at, action="iam:PutRolePolicy", resource="role orders-api", **options):
    message = f"User: x is not authorized to perform: {action} on resource: {resource} because no"
    return record(at, action, None, error=("AccessDenied", message), **options)


def arn(name):
    return f"arn:aws:iam::{ACCOUNT}:policy/{name}"


def attach(at, name="old", **options):
    request = {"roleName": "orders-api", "policyArn": arn(name)}
    return record(at, "iam:AttachRolePolicy", request, **options)


def detach(at, name="old", **options):
    request = {"roleName": "orders-api", "policyArn": arn(name)}
    return record(at, "iam:DetachRolePolicy", request, **options)
