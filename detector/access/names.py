"""Whether two names are likely to be of the same thing, before and after a rename."""

import re
from functools import lru_cache

from detector.cloudtrail.subjects import subject_name

# A number or a version, Terraform's name_prefix, or the random tail of Pulumi or CloudFormation.
# A random tail is hexadecimal or has digits in two places, which `ec2role` and `s3access` do not.
_SUFFIX = re.compile(
    r"[-_.]?v?\d+$|[-_]?\d{18}[\da-f]{8}$"
    r"|[-_](?=[a-z]*\d)[a-f\d]{5,}$|[-_](?=[a-z]*\d+[a-z]+\d)[a-z\d]{5,}$"
)
_CLOUDFORMATION_SUFFIX = re.compile(r"-(?=(?:.*[A-Z]){4})[A-Za-z\d]{12,13}$")
_SHORTEST_STEM = 3


def are_similar(one: str, other: str) -> bool:
    """Case, path and suffix aside, one starts with the other or they differ by one slip."""
    shorter, longer = sorted((_stem(one), _stem(other)), key=len)
    if len(shorter) < _SHORTEST_STEM:
        return shorter == re.split(r"[-_.]", longer)[0]
    return longer.startswith(shorter) or _differ_by_a_slip(shorter, longer)


@lru_cache(maxsize=16384)
def _stem(name: str) -> str:
    whole = subject_name(name)
    stem = _SUFFIX.sub("", _CLOUDFORMATION_SUFFIX.sub("", whole).lower())
    # The digit of `s3` is no suffix.
    is_word = len(stem) >= _SHORTEST_STEM or (stem and not whole[len(stem) :][:1].isalnum())
    return stem if is_word else whole.lower()


def _differ_by_a_slip(shorter: str, longer: str) -> bool:
    """One character is added, changed, or swapped with the next."""
    at = next(n for n, (a, b) in enumerate(zip(shorter, longer, strict=False)) if a != b)
    swapped = longer[at + 1 : at + 2] + longer[at] + longer[at + 2 :]
    return shorter[at:] in (longer[at + 1 :], swapped) or shorter[at + 1 :] == longer[at + 1 :]
