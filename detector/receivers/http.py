"""One POST, and the one decision on whether a failure is worth trying again soon."""

import os
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import aiohttp
import orjson

from detector.receivers.base import DeliveryError

_LONGEST_ANSWER = 256 * 1024
_WORTH_RETRYING = (408, 425, 429)
# An answer may echo the URL or the key, so only a few plain words of it are ever repeated.
_PLAIN_WORDS = re.compile(r"[A-Za-z]{1,15}([ _][A-Za-z]{1,15}){0,9}")


class Answer(NamedTuple):
    fields: dict[str, Any]
    """The body, if it is a JSON object."""
    reason: str | None
    """The server's word for what went wrong, if it is safe to log."""


async def post(
    session: aiohttp.ClientSession, url: str, body: bytes, headers: Mapping[str, str] = {}
) -> Answer:
    """Posts the body, and returns the answer. Raises DeliveryError for anything but a 2xx.

    No error holds the URL, which may be secret.
    """
    headers = {
        "Content-Type": "application/json; charset=utf-8",
        "User-Agent": "cloudtrail-detector",
        **headers,
    }
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            answer = _parse(await _read_some(response))
    except aiohttp.ClientConnectorError as error:
        raise DeliveryError(f"cannot connect: {_why(error)}", maybe_delivered=False) from None
    except ValueError:
        problem = "the URL or the token in the config is malformed"
        raise DeliveryError(problem, permanent=True, maybe_delivered=False) from None
    except (aiohttp.ClientError, OSError) as error:
        raise DeliveryError(f"the connection failed: {type(error).__name__}") from None
    if not 200 <= response.status < 300:
        raise _refusal(response, answer.reason)
    return answer


def _refusal(response: aiohttp.ClientResponse, reason: str | None) -> DeliveryError:
    status = response.status
    permanent = status < 500 and status not in _WORTH_RETRYING
    return DeliveryError(
        ": ".join(filter(None, [f"HTTP {status}", reason])),
        permanent=permanent,
        maybe_delivered=status >= 500,
        retry_after=None if permanent else _seconds(response.headers.get("Retry-After", "")),
        reason=reason,
    )


def _seconds(retry_after: str) -> float | None:
    """The wait that a Retry-After header asks for, as a number or as a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_tz(retry_after)
        return None if date is None else max(0, mktime_tz(date) - time.time())
    except (OverflowError, ValueError):
        return None


async def _read_some(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while chunk := await response.content.read(_LONGEST_ANSWER - len(body)):
        body += chunk
    return body


def _parse(body: bytes) -> Answer:
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        parsed = body.decode(errors="replace").strip()
    fields = parsed if isinstance(parsed, dict) else {}
    said = fields.get("error") or fields.get("message") or parsed
    return Answer(fields, said if isinstance(said, str) and _PLAIN_WORDS.fullmatch(said) else None)


def _why(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed, or the certificate is not trusted"
    return os.strerror(error.errno) if error.errno else type(error.os_error).__name__
