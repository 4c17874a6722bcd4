"""One open file, and how far it has been read."""

import hashlib
import os
import re
import stat
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from detector.decoding.limits import KIB, MIB
from detector.policy.documents import parse_document
from detector.sources.base import Message

CHUNK_BYTES = MIB
SETTLE_SECONDS = 1
LONGEST_UNSETTLED = 30

_FINGERPRINT_BYTES = 2 * KIB
_HEAD_BYTES = 64 * KIB
_BOM = b"\xef\xbb\xbf"
# gzip, UTF-16, or JSON that is spread over lines.
_DOCUMENT = re.compile(
    rb'\x1f\x8b|\xff\xfe|\xfe\xff|\s*(?:\[\s*)?\{\s*\n\s*"|\s*\[[ \r]*\n\s*\{'
    rb'|\s*(?:\{\s*"\w+"\s*:\s*)?\[\s*\{[^\n]*(?:\}\s*,|\{)[ \r]*\n'
    rb'|\s*\{\s*"\w+"\s*:\s*\[[ \r]*\n'
)
_TABLE_ROW = re.compile(rb"^(?![\[{])(?:[^\n,;\t]*[,;\t]){3}", re.MULTILINE)
_JSON_LINE = re.compile(rb'^[ \[]*\{\s*"', re.MULTILINE)


class FilePosition(NamedTuple):
    """A place in a file. It knows the file by content, since names and inodes are reused."""

    offset: int
    fingerprint: str
    inode: int
    modified_ns: int

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, cursor: str | None) -> Self | None:
        if parts := re.fullmatch(r"(\d+):(\w+):(\d+):(\d+)", cursor or ""):
            return cls(int(parts[1]), parts[2], int(parts[3]), int(parts[4]))
        return None


class Span:
    """A stretch of a file that cannot be taken line by line."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._at, self._end = file, start, end

    def read(self, size: int, /) -> bytes:
        data = os.pread(self._file.fileno(), min(size, self._end - self._at), self._at)
        self._at += len(data)
        return data


class Piece(NamedTuple):
    messages: list[Message]
    span: Span | None
    mark: FilePosition
    """Where the piece ends."""
    has_more: bool


class Tail:
    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would block.
            raise OSError(f"{path} is not a regular file")
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._descriptor = self._file.fileno()
        self.mark = self._mark_at(0)
        self._size_seen = (-1, 0.0)
        self._waiting_since: float | None = None

    def close(self) -> None:
        self._file.close()

    @property
    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    @property
    def has_grown(self) -> bool:
        return os.fstat(self._descriptor).st_size > self.mark.offset

    def holds(self, mark: FilePosition) -> bool:
        """Whether this is the file that was marked, or a copy of it."""
        here = self._mark_at(mark.offset)
        if mark.offset == 0:  # Only its time shows if an empty file was filled and emptied again.
            return here == mark
        return here.fingerprint == mark.fingerprint

    def resume_at(self, offset: int) -> None:
        self.mark = self._mark_at(offset)

    def no_piece(self) -> Piece:
        return Piece([], None, self.mark, has_more=False)

    def next_piece(self, *, is_final: bool = False) -> Piece:
        """What follows the mark. With `is_final` nothing more will be written."""
        start, size = self.mark.offset, os.fstat(self._descriptor).st_size
        if size <= start:
            return self.no_piece()
        if _is_document(os.pread(self._descriptor, _HEAD_BYTES, 0)):
            return self._span(0, size, is_whole=is_final or self._has_settled(size))
        data = os.pread(self._descriptor, CHUNK_BYTES, start)
        is_full = len(data) == CHUNK_BYTES
        cut = data.rfind(b"\n") + 1
        if is_full and not cut:
            end = self._end_of_line(start + len(data))
            is_whole = is_final or end is not None or self._has_settled(size)
            return self._span(start, end or size, is_whole=is_whole)
        if not is_full and (is_final or _is_json(data[cut:])):
            cut = len(data)
        mark = self._mark_at(start + cut)
        if start and not self.holds(self.mark):  # It was truncated in the meantime.
            return Piece([], None, self.mark, has_more=not is_final)
        return Piece(self._lines(data[:cut], start), None, mark, has_more=is_full)

    def _lines(self, data: bytes, at: int) -> list[Message]:
        messages, place = [], f"{self.path}, byte "
        for line in data.split(b"\n"):
            if text := line.removeprefix(_BOM).strip(b" \t\r\0"):
                messages.append(Message(text, f"{place}{at}"))
            at += len(line) + 1
        return messages

    def _span(self, start: int, end: int, *, is_whole: bool) -> Piece:
        if not is_whole:
            return Piece([], None, self.mark, has_more=True)
        self._waiting_since = None
        return Piece([], Span(self._file, start, end), self._mark_at(end), has_more=True)

    def _has_settled(self, size: int) -> bool:
        clock = time.monotonic()
        if size != self._size_seen[0]:
            self._size_seen = (size, clock)
        self._waiting_since = self._waiting_since or clock
        is_overdue = clock - self._waiting_since >= LONGEST_UNSETTLED
        return is_overdue or clock - self._size_seen[1] >= SETTLE_SECONDS

    def _end_of_line(self, at: int) -> int | None:
        while data := os.pread(self._descriptor, CHUNK_BYTES, at):
            if (found := data.find(b"\n")) >= 0:
                return at + found + 1
            at += len(data)
        return None

    def _mark_at(self, offset: int) -> FilePosition:
        status, length = os.fstat(self._descriptor), min(offset, _FINGERPRINT_BYTES)
        ends = b"".join(os.pread(self._descriptor, length, at) for at in (0, offset - length))
        fingerprint = hashlib.blake2b(ends, digest_size=8).hexdigest()
        return FilePosition(offset, fingerprint, status.st_ino, status.st_mtime_ns)


def rotated_since(path: Path, mark: FilePosition) -> list[Path]:
    """The files beside `path` that it may have become since it was marked, oldest first."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    stamp = r"[-._](?:\d[-\d._:TZ]*|old)"
    rotated = re.compile(rf"(?:{name}{stamp}|{stem}{stamp}{suffix})(?:\.gz)?")
    since = mark.modified_ns + (mark.offset == 0)
    found: list[tuple[int, Path, bool]] = []
    with suppress(FileNotFoundError, PermissionError), os.scandir(path.parent) as listing:
        for entry in listing:
            is_renamed = entry.inode() == mark.inode and mark.offset > 0
            if entry.name == path.name or not (is_renamed or rotated.fullmatch(entry.name)):
                continue
            if entry.is_file() and (modified := entry.stat().st_mtime_ns) >= since:
                found.append((modified, Path(entry.path), bool(rotated.fullmatch(entry.name))))
    return [copy for _, copy, by_name in sorted(found) if by_name or _holds(copy, mark)]


def _holds(path: Path, mark: FilePosition) -> bool:
    with closing(Tail(path)) as tail:
        return tail.holds(mark)


def _is_document(head: bytes) -> bool:
    head = head.removeprefix(_BOM)
    if _DOCUMENT.match(head):
        return True
    return bool(_TABLE_ROW.search(head[: 4 * KIB])) and not _JSON_LINE.search(head)


def _is_json(line: bytes) -> bool:
    """Whether a last line with no newline parses, and so is whole."""
    return isinstance(parse_document(line.removeprefix(_BOM)), dict | list)
