"""Bytes to text, as editors, spreadsheets and PowerShell save it."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A byte that is not UTF-8 was most likely written on Windows.
codecs.register_error("windows-1252", _as_windows_1252)


def to_text(data: bytes, encoding: str | None = None) -> str:
    """Reads UTF-8, UTF-16, UTF-32 and Windows-1252, with or without a byte order mark."""
    return data.decode(encoding or json.detect_encoding(data), "windows-1252")


def to_utf8(head: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    """A stream that starts with `head`, in UTF-8. UTF-8 and binary data pass untouched."""
    if (encoding := json.detect_encoding(head)).startswith("utf-8"):
        return chain([head.removeprefix(codecs.BOM_UTF8)], rest)
    return map(str.encode, codecs.iterdecode(chain([head], rest), encoding, "replace"))
