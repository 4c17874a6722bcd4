"""Tells by its content whether a file is a policy, a plan, manifests or a template."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from detector.check.inputs.cloudformation import check_template, is_template
from detector.check.inputs.located import read_documents
from detector.check.inputs.manifests import API_GROUP, check_manifests
from detector.check.inputs.plan import is_plan
from detector.check.inputs.report import (
    Finding,
    Report,
    UnreadableError,
    UnrelatedError,
    UnrenderedError,
)
from detector.check.inputs.terraform import check_plan
from detector.check.inputs.uses import MAX_POLICY_CHARACTERS, Use, check_as
from detector.policy.documents import VERSIONS, as_list, parse_document
from detector.policy.syntax import line_of

_POLICY_WORDS = re.compile(r"\bStatement\b|\bEffect\b|2012-10-17")
_STARTS_LIKE_JSON = re.compile(r"(?s)\s*(?:(?://|#)[^\n]*\s*|/\*.*?\*/\s*)*+(?:\[|\{(?!\{))")
_PLAN_WORDS = re.compile(r'"(format_version|resource_changes)"')
_MANIFEST_KEY = re.compile(r"^[ -]*[\"']?apiVersion[\"']?:", re.MULTILINE)
_TEMPLATE_TYPE = re.compile(r"\bType[\"']? *: *[\"']?(AWS|Custom)::")
_TEMPLATE_KEY = re.compile(r"^[\"']?Resources[\"']? *:|\"Resources\" *: *\{", re.MULTILINE)
# Where the AWS CLI puts the document when it prints a policy.
_WRAPPERS = (
    "PolicyDocument",
    "Policy",
    "PolicyVersion",
    "Document",
    "Role",
    "AssumeRolePolicyDocument",
)
_EXPECTED = (
    "not a policy in JSON, the output of `terraform show -json PLAN`, a manifest or a template"
)


def check_file(text: str, use: Use | None, source: Path = Path()) -> Report:
    """The report on one file. With `use`, it is a policy unless it is plainly something else.

    `source` is the folder of a plan's `.tf` files.
    """
    try:
        return check_plan(text, source) if is_plan(text) else _check_by_content(text, use)
    except RecursionError:
        raise UnreadableError("nested too deeply to be a policy, a plan or a manifest") from None


def resembles_template(text: str) -> bool:
    """Whether it seems to be for CloudFormation, even if it cannot be read."""
    return bool(_TEMPLATE_KEY.search(text) and _TEMPLATE_TYPE.search(text))


def _check_by_content(text: str, use: Use | None) -> Report:
    # orjson first reserves many times the text's size, which is too much for a plan cut short.
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        value = None
    if isinstance(value, dict) and "apiVersion" in value:
        return check_manifests([value])
    if is_template(value):
        return check_template(_with_lines(text, value))
    if wrapped := _unwrapped(value):
        return _check_policy(wrapped, use, lines=False)
    if value is None and _PLAN_WORDS.search(text):
        raise UnreadableError(
            "the plan is not valid JSON: it may be cut short, or mixed with a log"
        )
    if value is None and resembles_template(text):
        return _check_yaml(text, is_for_aws=True)
    if value is None and _MANIFEST_KEY.search(text):
        return _check_yaml(text, is_for_aws=bool(API_GROUP.search(text)))
    is_broken_policy = (
        value is None and _STARTS_LIKE_JSON.match(text) and _POLICY_WORDS.search(text)
    )
    if use or is_broken_policy or _resembles_policy(value):
        return _check_policy(text, use, lines=True)
    raise UnrelatedError(_EXPECTED if text.strip() else "empty")


def _with_lines(text: str, value: Any) -> Any:
    """The JSON read again as YAML, which keeps its lines but cannot read every escape."""
    try:
        return read_documents(text)[0]
    except UnreadableError:
        return value


def _check_yaml(text: str, *, is_for_aws: bool) -> Report:
    try:
        documents = read_documents(text)
    except UnreadableError as error:
        if re.search(r"\{\{(?!resolve:)|\{%", text):
            raise UnrenderedError("a template: render it, and check the result") from None
        raise error if is_for_aws else UnrelatedError(str(error)) from None
    if len(documents) == 1 and is_template(documents[0]):
        return check_template(documents[0])
    return check_manifests(documents)


def _check_policy(text: str, use: Use | None, lines: bool) -> Report:
    if len(text) > MAX_POLICY_CHARACTERS:
        raise UnreadableError(f"a policy over the limit of {MAX_POLICY_CHARACTERS:,} characters")
    faults = check_as(text, use)
    return Report(
        1, [Finding(fault, line=line_of(text, fault) if lines else None) for fault in faults]
    )


def _resembles_policy(value: Any) -> bool:
    if isinstance(value, str):
        value = parse_document(value)
    return any(
        {key.lower() for key in item} & {"statement", "statements", "effect"}
        or item.get("Version") in VERSIONS
        for item in as_list(value)
        if isinstance(item, dict)
    )


def _unwrapped(value: Any) -> str | None:
    for key in _WRAPPERS if isinstance(value, dict) and not _resembles_policy(value) else ():
        inner = value.get(key)
        if _resembles_policy(inner):
            return inner if isinstance(inner, str) else json.dumps(inner, ensure_ascii=False)
        if found := _unwrapped(inner):
            return found
    return None
