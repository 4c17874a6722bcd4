import pytest

from detector.rules.loading import parse_rule
from detector.rules.selector import Selector
from tests.correlation.folding import RULES, call_of
from tests.rules.examples import repeat_rule
from tests.support.records import put, record

PORTS = {"items": [{"fromPort": 22}, {"fromPort": 443}]}
CALL = call_of(
    record(
        0,
        "ec2:AuthorizeSecurityGroupIngress",
        {"groupId": "sg-1", "ipPermissions": PORTS, "note": "a*b [c]\nd", "dryRun": False},
        error=("Client.InvalidPermission.Duplicate", "The rule already exists."),
    )
)


@pytest.mark.parametrize(
    ("selection", "selected"),
    [
        ("ec2:AuthorizeSecurityGroupIngress", True),
        ("EC2:authorizesecuritygroupingress", True),
        ("ec2:Authorize", False),
        ("ec?:*Ingress", True),
        (["iam:*", "ec2:*"], True),
        (["iam:*", {"tool": "terraform"}], True),
        ({"service": "ec2", "tool": "pulumi"}, False),
        ({"eventName|cased": "authorize*"}, False),
        ({"eventName|startswith|cased": "Authorize"}, True),
        ({"eventName|startswith": "Security"}, False),
        ({"caller|endswith": "/Deployer"}, True),
        ({"error_message|contains": ["nothing", "already"]}, True),
        ({"error_message|contains|all": ["nothing", "already"]}, False),
        ({"error_message|contains|all": ["rule", "already"]}, True),
        ({"error_message|re": r"rule \w+"}, True),
        ({"error_message|re": "RULE"}, False),
        ({"error_code": "InvalidPermission.Duplicate"}, True),
        ({"error_code": "Client.InvalidPermission.DuplicateException"}, True),
        ({"errorCode": "InvalidPermission.Duplicate"}, False),
        ({"requestParameters.ipPermissions.items.fromPort": 443}, True),
        ({"requestParameters.ipPermissions.items.fromPort|all": [22, 443]}, True),
        ({"requestParameters.ipPermissions.items.fromPort": 44}, False),
        ({"requestParameters.dryRun": False}, True),
        ({"requestParameters.dryRun|exists": True}, True),
        ({"requestParameters.groupId.deeper|exists": False}, True),
        ({"requestParameters.absent": None}, True),
        ({"requestParameters.absent": "*"}, False),
        ({"requestParameters.note": r"a\*b [c]*"}, True),
        ({"requestParameters.groupId": r"sg\*"}, False),
        ({".awsRegion": "us-east-1", ".newField": None}, True),
        ({"principal|exists": True}, False),
        ({"failed": True, "write": True, "denied": False, "target": "sg-1"}, True),
        ({"service": "ec2", "not": "ec2:Authorize*"}, False),
        ({"service": "ec2", "not": {"failed": True, "tool": "pulumi"}}, True),
        ({"service": "ec2", "not": [{"tool": "pulumi"}, {"region": "us-*"}]}, False),
        ({"not": {"service": "ec2", "not": {"tool": "terraform"}}}, True),
    ],
    ids=str,
)
def test_sigma_spelling(selection, selected):
    selector = Selector([parse_rule(repeat_rule(selection), "test")])
    assert bool(selector.select(CALL)) is selected
    assert selector.wants(CALL.signature) or not selected


def test_a_record_that_no_rule_can_select_is_not_wanted():
    selector = Selector(RULES.values())
    assert selector.wants(call_of(put(0)).signature)
    assert not selector.wants(call_of(record(0, "iam:GetRole")).signature)
    assert not selector.wants(call_of(record(0, "ec2:RunInstances")).signature)
