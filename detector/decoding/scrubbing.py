"""Makes an excerpt of unreadable input that is safe to keep.

It works on text, not on parsed JSON: what could not be read is often broken, or a string inside a
string. When in doubt it removes too much.
"""

import hashlib
import re
from urllib.parse import unquote

from detector.decoding.limits import MAX_EXCERPT_BYTES

_SECRET = re.compile(
    r"""(?P<key>
          (?:token|secret|passw(?:or)?d|passphrase|pwd|authorization|signature|cookie|plaintext
            |(?:private|api|routing|customer)[_-]?key|key[_-]?material|user[_-]?data)
          [\w-]{0,40}+ [\\"']{0,64}+ (?:\s|\\++[nrt]){0,64}+ [:=>] (?:\s|\\++[nrt])*+
        )
        (?: (?P<quote>\\*+(?:"++|')) (?:.*?(?<!\\)(?P=quote)|.*)  # To a quote escaped as deeply.
          | [\[{].*
          | [^,}\n]*
        )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
# Base64 can hold anything, and a secret key or token that has lost its name looks just like it.
_OPAQUE = re.compile(
    r"(?:[A-Za-z0-9+/=]|(?<!\\)\\++(?:/|u002[BbFf])){40,}+|\b(?:eyJ|H4sI)[\w+/=-]++"
)
_BINARY = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")


def excerpt_of(data: bytes) -> bytes:
    text = data[:MAX_EXCERPT_BYTES].decode(errors="replace")
    if _BINARY.search(text.rstrip("\ufffd")):
        return _summary(data).encode()
    text = _SECRET.sub(_redacted, unquote(text).replace("\\u0022", '\\"'))
    text = _OPAQUE.sub(lambda match: _summary(match[0].encode()), text)
    return text.encode()[:MAX_EXCERPT_BYTES].decode(errors="ignore").encode()


def _redacted(match: re.Match[str]) -> str:
    quote = match["quote"] or ""
    return f"{match['key']}{quote}REDACTED{quote}"


def _summary(data: bytes) -> str:
    return f"<{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:16]}>"
