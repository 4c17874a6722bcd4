"""The security group rules that a revoke took away or an authorize asked for, by port."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from detector.cloudtrail.call import Call
from detector.util.nested import text_at, value_at

IpPermission = dict[str, Any]
"""A rule with one source, as EC2's API takes it."""

_PROTOCOLS = {"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6", "all": "-1"}
_NUMBER = re.compile(r"-?\d{1,5}")


class _SourceKind(NamedTuple):
    """How one kind of source is named: by the API, in a record's request, and in its answer."""

    api_list: str
    api_key: str
    request_list: str
    request_key: str
    answer_key: str


_SOURCE_KINDS = (
    _SourceKind("IpRanges", "CidrIp", "ipRanges", "cidrIp", "cidrIpv4"),
    _SourceKind("Ipv6Ranges", "CidrIpv6", "ipv6Ranges", "cidrIpv6", "cidrIpv6"),
    _SourceKind("PrefixListIds", "PrefixListId", "prefixListIds", "prefixListId", "prefixListId"),
    _SourceKind("UserIdGroupPairs", "GroupId", "groups", "groupId", "referencedGroupId"),
    _SourceKind("UserIdGroupPairs", "GroupName", "groups", "groupName", ""),
)


class _Rule(NamedTuple):
    """The parts of a rule by which EC2 tells it from another."""

    protocol: str
    ports: tuple[int, int] | None
    kind: _SourceKind
    source: str


_Rules = dict[_Rule, dict[str, str]]
"""Rules, each with its description and the owner of the group that it names."""


def permissions_by_port(call: Call) -> dict[str, list[IpPermission]]:
    """The call's rules by first port, or by protocol where that has none.

    A revoke that took nothing has no rules. A port whose rules the event does not give has an
    empty list, and so has the group's id if the event names no port.
    """
    answer = call.record.get("responseElements")
    revoked = value_at(answer, "revokedSecurityGroupRuleSet")
    is_false = str(value_at(answer, "_return")).lower() == "false"
    if is_false or (revoked is not None and not _items(revoked)):
        return {}
    asked = _items(call.parameters.get("ipPermissions")) or [_nested(call.parameters)]
    requested = _rules_in(asked)
    if went := dict(_answered(_items(revoked), requested)):
        return _by_port(went)
    # In a default VPC, revoking a rule that is not there succeeds.
    absent = [_rules_in([entry]) for entry in _items(value_at(answer, "unknownIpPermissionSet"))]
    if requested and all(rules and rules.keys() <= requested.keys() for rules in absent):
        return _by_port({k: v for k, v in requested.items() if not any(k in e for e in absent)})
    names = [_port_name(*_traffic(permission)) for permission in asked]
    return {name: [] for name in filter(None, names)} or {text_at(call.parameters, "groupId"): []}


def without(permissions: list[IpPermission], others: list[IpPermission]) -> list[IpPermission]:
    """The permissions that are not among the others. EC2 does not compare descriptions."""

    def identity(permission: IpPermission) -> list[object]:
        *traffic, [source] = permission.values()
        return [*traffic, next(iter(source.values()))]

    taken = list(map(identity, others))
    return [permission for permission in permissions if identity(permission) not in taken]


def _items(value: Any) -> list[Any]:
    found = value_at(value, "items") if isinstance(value, dict) else value
    return found if isinstance(found, list) else []


def _nested(request: dict[str, Any]) -> dict[str, Any]:
    """The flat form of a request as one of the `ipPermissions`."""
    group = {
        "groupName": request.get("sourceSecurityGroupName"),
        "userId": request.get("sourceSecurityGroupOwnerId"),
    }
    return request | {"ipRanges": [{"cidrIp": request.get("cidrIp")}], "groups": [group]}


def _rules_in(permissions: Iterable[Any]) -> _Rules:
    rules: _Rules = {}
    for permission in permissions:
        for kind in _SOURCE_KINDS:
            for source in _items(value_at(permission, kind.request_list)):
                is_named_twice = kind.api_key == "GroupName" and text_at(source, "groupId")
                rule = _rule(permission, kind, text_at(source, kind.request_key))
                if rule and not is_named_twice:
                    rules[rule] = _details(source)
    return rules


def _answered(revoked: list[Any], requested: _Rules) -> Iterator[tuple[_Rule, dict[str, str]]]:
    for entry in revoked:
        for kind in _SOURCE_KINDS:
            if rule := _rule(entry, kind, text_at(entry, kind.answer_key)):
                # Only the request names the owner of a group in another account.
                yield rule, requested.get(rule, {}) | _details(entry)


def _rule(permission: Any, kind: _SourceKind, source: str) -> _Rule | None:
    protocol, ports = _traffic(permission)
    if not (protocol and source) or (protocol in ("tcp", "udp") and ports is None):
        return None
    try:
        source = str(ipaddress.ip_network(source, strict=False))  # As EC2 stores it.
    except ValueError:
        if kind.api_key.startswith("Cidr"):
            return None
    return _Rule(protocol, ports, kind, source)


def _traffic(permission: Any) -> tuple[str, tuple[int, int] | None]:
    """A rule's protocol and ports. EC2 ignores the ports of a protocol that has none."""
    given, first, last = (value_at(permission, key) for key in ("ipProtocol", "fromPort", "toPort"))
    protocol = str(given).lower() if isinstance(given, str | int) else ""
    protocol = _PROTOCOLS.get(protocol, protocol)
    are_numbers = _NUMBER.fullmatch(str(first)) and _NUMBER.fullmatch(str(last))
    has_ports = are_numbers and protocol in ("tcp", "udp", "icmp", "icmpv6")
    return protocol, (int(first), int(last)) if has_ports else None


def _details(source: Any) -> dict[str, str]:
    found = {"Description": text_at(source, "description"), "UserId": text_at(source, "userId")}
    return {key: value for key, value in found.items() if value}


def _port_name(protocol: str, ports: tuple[int, int] | None) -> str:
    return str(ports[0]) if ports else protocol


def _by_port(rules: _Rules) -> dict[str, list[IpPermission]]:
    found: dict[str, list[IpPermission]] = {}
    for (protocol, ports, kind, source), details in rules.items():
        permission: IpPermission = {"IpProtocol": protocol}
        if ports:
            permission |= {"FromPort": ports[0], "ToPort": ports[1]}
        permission[kind.api_list] = [{kind.api_key: source} | details]
        found.setdefault(_port_name(protocol, ports), []).append(permission)
    return found
