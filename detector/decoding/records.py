"""Checks the fields of a record that everything else relies on."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import orjson

from detector.cloudtrail.call import CallSignature
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.times import Time, exact_time, parse_time
from detector.decoding.values import parse_if_json

LONGEST_NAME = 256
LONGEST_ERROR_CODE = 1024
_DEEPEST_KEY = 3  # As in userIdentity.sessionContext.sessionIssuer.arn.
_BOOLEANS = {"true": True, "false": False}


def check_signature(record: dict[str, Any]) -> CallSignature:
    """The signature of a record. Fields that exports turn into strings are parsed in place."""
    source, name, code = record.get("eventSource"), record["eventName"], record.get("errorCode")
    for field, value in (("eventName", name), ("eventSource", source)):
        if not (isinstance(value, str) and 0 < len(value) <= LONGEST_NAME):
            raise UnreadableError(Reason.BAD_FIELD, f"{field} is missing, or is not a name")
    if not (code is None or (isinstance(code, str) and len(code) <= LONGEST_ERROR_CODE)):
        raise UnreadableError(Reason.BAD_FIELD, "errorCode is not the name of an error")
    for field in ("requestParameters", "userIdentity"):
        if isinstance(record.get(field), str):
            record[field] = parse_if_json(record[field])
    if "requestParameters" not in record:
        _nest_dotted_keys(record)
    read_only = record.get("readOnly")
    if read_only is not None and not isinstance(read_only, bool):
        read_only = record["readOnly"] = _BOOLEANS.get(str(read_only).lower())
    return CallSignature(record["eventSource"], name, code or None, read_only)


def _nest_dotted_keys(record: dict[str, Any]) -> None:
    """Nests again, in place, what a log tool flattened, as in `requestParameters.roleName`."""
    for key in [key for key in record if key.startswith(("requestParameters.", "userIdentity."))]:
        *path, last = key.split(".", _DEEPEST_KEY)
        parent: Any = record
        for name in path:
            parent = parent.setdefault(name, {}) if isinstance(parent, dict) else None
        if isinstance(parent, dict):
            parent.setdefault(last, record[key])


def time_of(record: dict[str, Any]) -> Time:
    value = record.get("eventTime") or record.get("@timestamp")
    if value is None:
        raise UnreadableError(Reason.BAD_FIELD, "the event time is missing")
    if isinstance(value, str) and (seconds := exact_time(value)) is not None:
        return Time(seconds)
    try:
        return parse_time(str(value))
    except ValueError as error:
        raise UnreadableError(Reason.BAD_FIELD, f"the event time {error}") from None


def account_of(record: dict[str, Any], envelope_account: Any) -> str | None:
    recipient, vouched = account_id(record.get("recipientAccountId")), account_id(envelope_account)
    if recipient and vouched and recipient != vouched:
        detail = f"the record is for account {recipient}, but its envelope is from {vouched}"
        raise UnreadableError(Reason.ACCOUNT_MISMATCH, detail)
    identity = record.get("userIdentity")
    caller = identity.get("accountId") if isinstance(identity, dict) else None
    return recipient or vouched or account_id(caller)


def account_id(value: Any) -> str | None:
    return _account_id(str(value)) if type(value) in (str, int) else None


@lru_cache(maxsize=4096)
def _account_id(text: str) -> str | None:
    """The id with its leading zeros put back, or None if a spreadsheet has rounded it."""
    if re.fullmatch(r"\d{1,3}([, .'\xa0]?\d{3}){2,3}([.,]0{1,2})?", text, re.ASCII):
        return re.sub(r"[.,]0{1,2}$|\D", "", text).zfill(12)
    # People who share logs put words in place of ids, and those still tell accounts apart.
    return text if re.fullmatch(r"(?!\d+[Ee]\d+$)[\w-]{1,32}", text, re.ASCII) else None


def id_of(record: dict[str, Any], repeats: dict[str, int]) -> str:
    """The event id, or else a hash of the content and its count so far in `repeats`."""
    event_id = record.get("eventID")
    if isinstance(event_id, str) and 0 < len(event_id) <= LONGEST_NAME:
        return event_id
    content = orjson.dumps(record, option=orjson.OPT_SORT_KEYS)
    digest = hashlib.blake2b(content, digest_size=10).hexdigest()
    repeats[digest] = repeats.get(digest, 0) + 1
    return f"{digest}-{repeats[digest]}"
