"""Commands that are safe to paste into bash, zsh or sh, whatever the names in them hold.

Each is one line of printable characters, so no medium has a reason to alter it.
"""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from detector.policy.documents import parse_document

ACCOUNT_VARIABLE = "INCIDENT_ACCOUNT"

# The AWS CLI reads `-x` as an option and `file://x` as a file to open; zsh expands `=x`.
_PLAIN = re.compile(r"(?!.*://)[A-Za-z0-9_/][A-Za-z0-9_+=,.@:/-]*")
_STRING_OR_WHITESPACE = re.compile(r'("(?:[^"\\]|\\.)*+")|[ \t\r\n]+')
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z]{2})")
_CLI_NAMES = {"s3": "s3api", "config": "configservice", "codedeploy": "deploy"}
_CURRENT_ACCOUNT = '"$(aws sts get-caller-identity --query Account --output text)"'


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    command: str | None = None
    """One line for a shell. Show it whole or not at all."""


def aws(call: str, parameters: dict[str, Any], region: str | None = None) -> str:
    """The AWS CLI command for an API call, such as `aws iam put-role-policy --role-name x`."""
    service, _, operation = call.partition(":")
    command = f"aws {_CLI_NAMES.get(service, service)} {_dashed(operation)}"
    if region and _PLAIN.fullmatch(region):
        command += f" --region {region}"
    words = [command]
    for name, value in parameters.items():
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{_dashed(name)}")
            continue
        if isinstance(value, str) and _PLAIN.fullmatch(value):
            word = value
        elif isinstance(value, str) and isinstance(parse_document(value), dict):
            word = _quote_json(_STRING_OR_WHITESPACE.sub(r"\1", value))
        else:
            # The CLI takes these values as they stand, and gives none of them a meaning.
            return f"{command} --cli-input-json {_quote_json(json.dumps(parameters))}"
        words += [f"--{_dashed(name)}", word]
    return " ".join(words)


def _dashed(name: str) -> str:
    return _WORD_START.sub("-", name).lower()


def is_account_id(account: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9]{12}", account or ""))


def only_in(account: str | None, command: str) -> str:
    """The command, guarded to fail in any other account without closing the shell."""
    if is_account_id(account):
        wanted, named = account, f"account {account}"
    else:
        wanted, named = f'"${{{ACCOUNT_VARIABLE}:-unset}}"', f"the account in {ACCOUNT_VARIABLE}"
    refusal = f"echo 'Nothing was changed: these credentials are not for {named}.' >&2; false"
    return f"if [ {_CURRENT_ACCOUNT} = {wanted} ]; then {command}; else {refusal}; fi"


def _quote_json(text: str) -> str:
    escaped = (char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
    return shlex.quote("".join(escaped).replace("\x7f", "\\u007f"))
