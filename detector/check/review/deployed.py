"""Takes the unknown values of a declared policy from the policies that are deployed.

A template says `${?Table.Arn}` where the ledger has the ARN. Left so, every such statement would
seem to change.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.json import encode

from detector.check.inputs.unknowns import UNKNOWN
from detector.cloudtrail.arn import Arn
from detector.policy.documents import as_list, parse_document
from detector.policy.patterns import matches
from detector.policy.statements import statements_of

Owns = Callable[[str, str, str], bool]
"""Whether a logical id is that of the resource with this service and name."""

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_ARN = re.compile(r"arn:[\w-]+:(?:s3:::|[\w-]+:[\w-]*:\d{12}:(?:[a-zA-Z-]+[:/])?)([\w+=,.@-]+)")
_ARN_OF = re.compile(r"\$\{\?(\w+)(?:\.\w*Arn)?\}")
_REGION = "${?AWS::Region}"


def as_deployed(text: str, base: str | None, deployed: str | None) -> str:
    """The text, with the deployed value of each string that it shares with its base."""
    try:
        values = dict(_aligned(parse_document(base or ""), parse_document(deployed or "")))
    except ValueError:
        return text

    def value(match: re.Match[str]) -> str:
        found = values.get(parse_document(match[0]))
        return encode(found).decode() if found else match[0]

    return _JSON_STRING.sub(value, text)


def may_come_out_as(text: str, deployed: str) -> bool:
    """Whether the policy's unknown values can make it the deployed one, however each is spelled."""
    try:
        list(_aligned(*(parse_document(encode(statements_of(side))) for side in (text, deployed))))
    except ValueError:
        return False
    return True


def with_stack_values(text: str, deployed: str, account: str | None, owns: Owns) -> str:
    """The text, with the stack's partition, account, region and own resources' ARNs.

    `deployed` is the text of all the holder's policies.
    """
    names = {match[0]: match[1] for match in _ARN.finditer(deployed)}
    partitions = set(re.findall(r'"arn:(aws[\w-]*):', deployed))
    fixed = {"${?AWS::AccountId}": account}
    fixed["${?AWS::Partition}"] = partitions.pop() if len(partitions) == 1 else None
    strings = _JSON_STRING.findall(deployed)

    def value(match: re.Match[str]) -> str:
        own = _ARN_OF.fullmatch(match[0])
        arns = [a for a, name in names.items() if own and owns(own[1], Arn.parse(a).service, name)]
        if len(arns) == 1:  # CloudFormation gives a log group's ARN with a wildcard for streams.
            return arns[0] + ":*" * (Arn.parse(arns[0]).service == "logs")
        return fixed.get(match[0]) or match[0]

    def in_region(match: re.Match[str]) -> str:
        """The deployed string that differs only in the region. A policy may name several."""
        parts = match[0].split(_REGION)
        pattern = re.compile("[a-z]{2}(?:-[a-z]+)+-[0-9]".join(map(re.escape, parts)))
        return next(filter(pattern.fullmatch, strings), match[0]) if parts[1:] else match[0]

    return _JSON_STRING.sub(in_region, UNKNOWN.sub(value, text))


def _aligned(declared: Any, deployed: Any) -> Iterator[tuple[str, str]]:
    """Each string with an unknown value, and the deployed string in its place.

    Raises ValueError if the deployed value cannot have been made from the declared one.
    """
    if isinstance(declared, list) or isinstance(deployed, list):
        ours, theirs = as_list(declared), as_list(deployed)
        # AWS may reorder a list, so the items that both have are left out before pairing.
        rest = ([item for item in a if item not in b] for a, b in ((ours, theirs), (theirs, ours)))
        for pair in zip(*rest, strict=True):
            yield from _aligned(*pair)
    elif isinstance(declared, dict):
        if not isinstance(deployed, dict) or declared.keys() != deployed.keys():
            raise ValueError
        for key, member in declared.items():
            yield from _aligned(member, deployed[key])
    elif isinstance(declared, str) and UNKNOWN.search(declared):
        if not (isinstance(deployed, str) and matches(UNKNOWN.sub("*", declared), deployed)):
            raise ValueError
        yield declared, deployed
    elif str(declared).lower() != str(deployed).lower():
        raise ValueError
