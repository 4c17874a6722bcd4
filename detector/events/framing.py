"""Finds the JSON values in input of any length, however they are laid out, and past any damage.

Lines, arrays, `Records` lists, pretty-printed documents and objects run together are all a series
of values with a *seam* between them. Searching for the next seam is cheap but only a guess; a guess
is right exactly if what comes before it parses. When it is wrong, the value is measured by a real
parser, and the seam is learnt anew from what follows.
"""

import json
import re
from collections.abc import Callable, Iterator

import msgspec

from detector.events.limits import (
    KIB,
    MAX_EXCERPT_BYTES,
    MAX_INFLATED_BYTES,
    MAX_NESTING,
    MAX_VALUE_BYTES,
)
from detector.events.outcomes import Reason, UnreadableError
from detector.events.values import check_size, too_deep, too_large
from detector.events.window import Window

Piece = tuple[str, bytes | UnreadableError]

_REACH = 16 * KIB
_NEWLINE = b"\n"
_TRAIL_SEAM = b'},{"eventVersion"'
# Also the time that CloudWatch Logs writes before each line of an export.
_GAP = re.compile(rb"(?:[\s,\x1a\x1e]++|\xef\xbb\xbf|\d{4}-\d\d-\d\dT[\d:.]++Z[ \t](?=\{))*+")
_SEAM = re.compile(rb'\}([\s,]{0,80}+)\{\s{0,80}+"[\w@-]{1,40}+"')
_FIRST_KEY = re.compile(rb'\{\s*+"([\w@-]{1,40}+)"')
_LIST_KEY = rb'"(?:Records|Events|Messages|events)"\s*+:\s*+\[(?!\s*+\])'
_LIST_START = re.compile(
    rb'\[(?=\s*+[\[\]{"])|\{\s*+(?:"[Nn]ext\w++"\s*+:\s*+(?:"[^"]*+"|null)\s*+,\s*+)?' + _LIST_KEY
)
_RECORD_KEYS = (b"eventVersion", b"version", b"EventId", b"Records")
_OBJECT_STUB = b'{"":0'

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_measure = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len).raw_decode


class Framer:
    """`dismiss` is offered likely values first. It returns True for one that it has dealt with."""

    def __init__(self, window: Window, dismiss: Callable[[bytes], bool]) -> None:
        self._window = window
        self._dismiss = dismiss
        self._seam, self._stride = _NEWLINE, 1
        self._open_lists: list[bool] = []  # For each, whether an object is open around it.
        self._values = self._values_before_list = 0
        self._damaged = False

    def __iter__(self) -> Iterator[Piece]:
        window = self._window
        while self._reach_next():
            place = self._place()
            try:
                if value := self._step():
                    yield place, value
            except UnreadableError as error:
                self._values += 1
                error.data = window.peek(MAX_EXCERPT_BYTES)
                skipped = self._recover()
                error.data = error.data[:skipped]
                if window.damage and not window.fill(1):
                    error.reason, error.detail = window.damage.reason, window.damage.detail
                    window.damage = None
                if skipped > MAX_INFLATED_BYTES:
                    error.detail += "; no record follows it, so the rest was not read"
                    yield place, error
                    return
                yield place, error
        if window.damage:
            yield self._place(), window.damage
        elif self._open_lists and not self._damaged:
            yield self._place(), UnreadableError(Reason.TRUNCATED, "the list is cut short")
        elif not self._values:
            yield "", UnreadableError(Reason.UNRECOGNISED, "holds no events")

    def _place(self) -> str:
        line = f"line {self._window.line}"
        if not self._open_lists:
            return line
        return f"{line}, record {self._values - self._values_before_list + 1}"

    def _reach_next(self) -> bool:
        """Moves to the next thing that needs attention. False at the end of the input."""
        window = self._window
        while window.fill(_REACH):
            self._dismiss_run()
            if not window.fill(_REACH):
                break
            gap = _GAP.match(window.data, window.position)
            if gap is None or gap.end() == window.position:
                return True
            window.move_to(gap.end())
        return False

    def _dismiss_run(self) -> None:
        """The loop in which a scan spends most of its time."""
        window, dismiss, seam, stride = self._window, self._dismiss, self._seam, self._stride
        data, start, count = window.data, window.position, 0
        while (end := data.find(seam, start, start + _REACH)) >= 0 and dismiss(
            data[start : end + 1]
        ):
            start = end + stride
            count += 1
        self._values += count
        if seam is _NEWLINE:
            window.position, window.line = start, window.line + count
        else:
            window.move_to(start)

    def _step(self) -> bytes | None:
        """Takes a value, or the start or the end of a list."""
        window = self._window
        first = window.peek(1)
        if start := _LIST_START.match(window.data, window.position):
            if len(self._open_lists) == MAX_NESTING:
                raise too_deep()
            if not self._open_lists:
                self._values_before_list = self._values
            self._open_lists.append(first == b"{")
            self._seam, self._stride = _TRAIL_SEAM, len(b"},")
            window.move_to(start.end())
            return None
        if first == b"]" and self._open_lists:
            window.position += 1
            return self._close_object() if self._open_lists.pop() else None
        if first in b"]}" and self._damaged:
            window.position += 1
            return None
        if first not in b'{["' and not self._open_lists:
            raise UnreadableError(Reason.MALFORMED, "not JSON")
        value = self._guess_value() or self._measure_value()
        self._values += 1
        window.move_to(window.position + len(value))
        return None if self._dismiss(value) else value

    def _close_object(self) -> bytes | None:
        """Takes what follows a list in its object: a paging token, or seldom another list."""
        window = self._window
        rest = b"}" if window.peek(1) == b"}" else self._measured(_OBJECT_STUB)
        window.move_to(window.position + len(rest))
        return _OBJECT_STUB + rest if re.search(_LIST_KEY, rest) else None

    def _guess_value(self) -> bytes | None:
        data, start = self._window.data, self._window.position
        value = data[start : data.find(self._seam, start, start + _REACH) + 1]
        try:
            _validate(value)
        except (ValueError, RecursionError):
            return None
        return value

    def _measure_value(self) -> bytes:
        window, value = self._window, self._measured()
        if seam := _SEAM.match(window.data, window.position + len(value) - 1):
            gap = seam[1]
            if gap.isspace() and _NEWLINE in gap and _NEWLINE not in value:
                self._seam, self._stride = _NEWLINE, 1
            else:
                self._seam, self._stride = seam[0], 1 + len(gap)
        return value

    def _measured(self, stub: bytes = b"") -> bytes:
        """What lies ahead, up to the end of the value that `stub` and it make together."""
        size = 4 * KIB
        while True:
            ahead = self._window.peek(size)
            if size > _REACH:
                check_size(ahead)
            text = (stub + ahead).decode("latin-1")  # One character a byte, so offsets agree.
            try:
                return ahead[: _measure(text)[1] - len(stub)]
            except RecursionError:
                raise too_deep() from None
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos > len(text) - 7
                if not ran_out:
                    what = error.msg.removesuffix(" at").lower()
                    detail = f"not valid JSON: {what} at byte {error.pos + 1} of the record"
                    raise UnreadableError(Reason.MALFORMED, detail) from None
            if len(ahead) < size:
                raise UnreadableError(Reason.TRUNCATED, "the JSON is cut short")
            if size == MAX_VALUE_BYTES:
                raise too_large()
            size = min(size * 4, MAX_VALUE_BYTES)

    def _recover(self) -> int:
        """Moves to where a record seems to start again. Returns the number of bytes passed."""
        window = self._window
        self._damaged = True
        del self._open_lists[1:]
        keys = [*_RECORD_KEYS, *_FIRST_KEY.findall(self._seam)]
        if own_key := _FIRST_KEY.match(window.data, window.position):
            keys.append(own_key[1])
        restart = re.compile(
            rb'\n(?=[^\s\]},]|[ \t]++\{")|\{(?=\s*+"(?:%b)")' % b"|".join(sorted(set(keys)))
        )
        window.position += 1
        skipped = 1
        while skipped <= MAX_INFLATED_BYTES:
            ended = window.fill(_REACH) < _REACH
            data, start = window.data, window.position
            found = (each.start() for each in restart.finditer(data, start))
            stop = next((at for at in found if not _is_member(data, at)), None)
            if stop is not None or ended:
                window.move_to(len(data) if stop is None else stop)
                return skipped + window.position - start
            window.move_to(len(data) - KIB)  # A record may start just before the edge.
            skipped += window.position - start
        return skipped


def _is_member(data: bytes, at: int) -> bool:
    """Whether an object at `at` is a field of another, and so no record of its own."""
    return data[at : at + 1] == b"{" and data[max(at - 4, 0) : at].rstrip(b" ").endswith(b'":')
