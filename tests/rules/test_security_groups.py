"""The way back for a security group opens what its revokes closed, and nothing else."""

import pytest

from tests.correlation.folding import incidents, only
from tests.incidents.test_pure_function import listed
from tests.support.command import scan
from tests.support.records import ACCOUNT, lines, record
from tests.support.shell import MOTO_ACCOUNT
from tests.support.store import driven, folded_in_memory

GROUP = "sg-0a1b2c3d4e5f60718"
OFFICE, VPN, LAB = "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"
FULL = ("Client.RulesPerSecurityGroupLimitExceeded", "The maximum number of rules was reached.")
BY_ID = {"ipPermissions": {}, "securityGroupRuleIds": {"items": [{"securityGroupRuleId": "sgr-1"}]}}


def tcp(port, *ranges):
    listing = {"items": [{"cidrIp": each} for each in ranges]}
    return {
        "ipProtocol": "tcp",
        "fromPort": port,
        "toPort": port,
        "ipRanges": listing,
        "groups": {},
    }


def asking(*permissions):
    return {"ipPermissions": {"items": list(permissions)}}


def revoke(at, request, revoked=None, unknown=None, **options):
    sets = {"revokedSecurityGroupRuleSet": revoked, "unknownIpPermissionSet": unknown}
    answer = {key: {"items": items} for key, items in sets.items() if items is not None}
    call = record(at, "ec2:RevokeSecurityGroupIngress", {"groupId": GROUP} | request, **options)
    return call | {"responseElements": {"_return": True} | answer}


def authorize(at, *permissions, **options):
    request = {"groupId": GROUP} | asking(*permissions)
    return record(at, "ec2:AuthorizeSecurityGroupIngress", request, **options)


def refusal(at=10, *ports, **options):
    return authorize(at, *(tcp(each, LAB) for each in ports or [443]), error=FULL, **options)


def opened(*records):
    """By port, the address ranges that the way back of the one incident opens."""
    return {
        loss.name: [each["IpRanges"][0]["CidrIp"] for each in loss.parts]
        for loss in only(*records).losses.values()
    }


ANSWERED = {"ipProtocol": "tcp", "fromPort": 443, "toPort": 443, "cidrIpv4": OFFICE}
FLAT = {"ipPermissions": {}, "ipProtocol": "6", "fromPort": 443, "toPort": 443, "cidrIp": OFFICE}


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(revoke(0, asking(tcp(443, OFFICE))), id="a list"),
        pytest.param(revoke(0, FLAT), id="flat"),
        pytest.param(revoke(0, BY_ID, [ANSWERED]), id="by id"),
        pytest.param(revoke(0, BY_ID, [ANSWERED | {"fromPort": "443"}]), id="ports as text"),
        pytest.param(revoke(0, asking(tcp(443, OFFICE, VPN)), [ANSWERED]), id="the answer decides"),
        pytest.param(
            revoke(
                0, asking(tcp(443, OFFICE, VPN), tcp(22, VPN)), None, [tcp(443, VPN), tcp(22, VPN)]
            ),
            id="partly unknown",
        ),
        pytest.param(
            revoke(0, asking(tcp(443, OFFICE, "10.0.0.9/8")), None, [tcp(443, "10.0.0.0/8")]),
            id="unknown in another spelling",
        ),
    ],
)
def test_every_form_gives_back_what_went(call):
    assert opened(authorize(-9000, tcp(443, LAB)), call, refusal()) == {"443": [OFFICE]}


@pytest.mark.parametrize(
    "call",
    [
        revoke(0, asking(tcp(443, OFFICE)), None, [tcp(443, OFFICE)]),
        revoke(0, FLAT, None, [tcp(443, OFFICE)]),
        revoke(0, asking(tcp(443, OFFICE)), []),
        revoke(0, FLAT) | {"responseElements": {"_return": False}},
    ],
)
def test_a_revoke_of_nothing_is_no_loss_and_hides_none(call):
    assert incidents(call, refusal()) == []
    assert opened(revoke(-1, asking(tcp(443, VPN))), call, refusal()) == {"443": [VPN]}


@pytest.mark.parametrize(
    "call",
    [
        revoke(0, BY_ID),
        revoke(0, asking(tcp(443))),
        revoke(0, asking(tcp(443, OFFICE, VPN)), None, [tcp(443)]),
        revoke(0, {"ipPermissions": {"items": [7, {"ipRanges": 1, "ipProtocol": []}]}}, ["x"]),
    ],
)
def test_with_nothing_known_there_is_a_note_and_no_command(call):
    story = [authorize(-9000, tcp(443, LAB)), call, refusal()]
    [incident] = scan("-", stdin=lines(story))["incidents"]
    [step] = incident["recovery"]
    assert step["command"] is None
    assert "The events do not give" in step["note"]
    assert only(*story, authorize(600, tcp(443, LAB))).resolution == "restored"


def test_revokes_on_one_port_add_up_only_within_one_change():
    first, second = revoke(0, asking(tcp(443, OFFICE))), revoke(5, asking(tcp(443, VPN)))
    assert opened(first, second, refusal()) == {"443": [OFFICE, VPN]}
    assert opened(first, refusal(2), second, refusal()) == {"443": [OFFICE, VPN]}
    assert opened(revoke(-291, asking(tcp(443, LAB))), second, refusal()) == {"443": [VPN]}
    for at in (-5, 5, 15):
        meant = revoke(at, asking(tcp(443, LAB)), by="security")
        assert opened(first, meant, refusal(), refusal(20)) == {"443": [OFFICE]}


def test_what_was_replaced_before_is_not_opened_again():
    story = [revoke(0, asking(tcp(443, OFFICE))), authorize(1, tcp(443, VPN))]
    assert opened(*story, revoke(5, asking(tcp(443, VPN))), refusal()) == {"443": [VPN]}


@pytest.mark.parametrize("at", [5, 10, 15])
def test_a_rule_is_refused_while_another_on_its_port_is_accepted(at):
    story = [revoke(0, asking(tcp(443, OFFICE, VPN))), authorize(at, tcp(443, OFFICE)), refusal(10)]
    assert opened(*story) == {"443": [VPN]}
    assert only(*story).is_open
    assert only(*story, authorize(600, tcp(443, LAB))).resolution == "restored"


def test_fewer_rules_in_place_of_more_are_no_loss_by_themselves():
    both, merged = revoke(0, asking(tcp(443, OFFICE, VPN))), authorize(11, tcp(443, LAB))
    assert incidents(both, merged, refusal(20, 22)) == []
    assert only(both, refusal(10), merged).resolution == "restored", "a retry went through"
    assert incidents(both, merged, authorize(12, tcp(443, VPN)), refusal(20)) == []


def test_each_port_is_lost_and_comes_back_by_itself():
    story = [revoke(0, asking(tcp(80, OFFICE), tcp(443, VPN))), refusal(10, 80, 443)]
    assert opened(*story) == {"80": [OFFICE], "443": [VPN]}
    assert only(*story).failures == 1
    story.append(authorize(60, tcp(80, OFFICE), by="on-call"))
    assert only(*story).missing == ["443"]
    assert only(*story, authorize(70, tcp(443, VPN), by="on-call")).resolution == "restored"


def test_what_is_still_gone_after_the_end_is_carried_into_the_next_incident():
    story = [revoke(at, asking(tcp(443, each))) for at, each in enumerate([OFFICE, VPN])]
    story += [refusal(10, 8443), authorize(900, tcp(8443, LAB)), refusal(910)]
    assert len(incidents(*story)[1].losses["443"].parts) == 2


def test_the_store_adds_up_revokes_across_its_snapshots(store_url):
    story = [revoke(at, asking(tcp(443, f"10.{at}.0.0/16"))) for at in range(40)]
    story.append(refusal(41))
    with driven(store_url) as store:
        for each in story:
            store.file([each])
        [incident] = listed(store.incidents())
    assert [incident] == listed(folded_in_memory(story, 41))
    assert len(incident.losses["443"].parts) == 40


def test_the_command_puts_back_every_kind_of_source(aws, paste):
    client = aws("ec2")
    group, peer = (
        client.create_security_group(GroupName=name, Description=name)["GroupId"]
        for name in ("every-source", "its-peer")
    )
    https = {"ipProtocol": "tcp", "fromPort": 443, "toPort": 443}
    revoked = [
        https | {"cidrIpv4": OFFICE, "description": "Ann's desk"},
        https | {"cidrIpv6": "2001:db8::/32"},
        https | {"prefixListId": "pl-63a5400a"},
        {"ipProtocol": "-1", "fromPort": -1, "toPort": -1, "referencedGroupId": peer},
    ]
    text = lines([revoke(0, BY_ID, revoked), refusal()])
    text = text.replace(ACCOUNT, MOTO_ACCOUNT).replace(GROUP, group)
    [incident] = scan("-", stdin=text)["incidents"]
    assert [paste(each["command"]) for each in incident["recovery"]] == [(0, "")] * 2
    only_this = [{"Name": "group-id", "Values": [group]}]
    rules = client.describe_security_group_rules(Filters=only_this)["SecurityGroupRules"]
    sources = ("CidrIpv4", "CidrIpv6", "PrefixListId")
    assert {
        (
            each["IpProtocol"],
            next(filter(None, map(each.get, sources)), None)
            or each["ReferencedGroupInfo"]["GroupId"],
            each.get("Description") or None,
        )
        for each in rules
        if not each["IsEgress"]
    } == {
        ("tcp", OFFICE, "Ann's desk"),
        ("tcp", "2001:db8::/32", None),
        ("tcp", "pl-63a5400a", None),
        ("-1", peer, None),
    }


def test_a_group_of_another_account_keeps_its_owner():
    pair = {"groupId": "sg-0fedcba9876543210", "userId": "200000000002"}
    request = asking(tcp(443) | {"groups": {"items": [pair]}})
    answer = {"ipProtocol": "tcp", "fromPort": 443, "toPort": 443}
    for revoked in (None, [answer | {"referencedGroupId": pair["groupId"]}]):
        [part] = only(revoke(0, request, revoked), refusal()).losses["443"].parts
        assert part["UserIdGroupPairs"] == [{"GroupId": pair["groupId"], "UserId": pair["userId"]}]
