"""Reads a small text file, or standard input, however it was saved."""

import sys
from pathlib import Path

from detector.util.encoding import to_text
from detector.util.errors import UserError

STANDARD_INPUT = Path("-")


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_text(path: Path, most_mebibytes: int) -> str:
    limit = most_mebibytes << 20
    try:
        if path == STANDARD_INPUT:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise UserError(f"{name_of(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise UserError(f"{name_of(path)}: larger than the limit of {most_mebibytes} MiB")
    if data.startswith(b"PK\x03\x04"):
        hint = "If it is a saved plan, pass the output of `terraform show -json` instead."
        raise UserError(f"{name_of(path)}: a zip archive, not text. {hint}")
    if data.startswith(b"\x1f\x8b"):
        raise UserError(f"{name_of(path)}: compressed with gzip, not text")
    return to_text(data).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
