"""Finds the JSON values in input of any length, however they are laid out, and past any damage.

Lines, arrays, `Records` lists, pretty-printed documents and objects run together are all a series
of values with a *seam* between them. Splitting at seams is cheap but only a guess; a guess is right
exactly if each piece up to it parses. When it is wrong, one value is measured by a real parser, and
the seam is learnt anew from what follows.
"""

import json
import re
from collections.abc import Generator, Iterator
from io import BytesIO
from typing import NamedTuple

from msgspec import Struct

from detector.cloudtrail.call import Call
from detector.decoding.limits import (
    KIB,
    MAX_EXCERPT_BYTES,
    MAX_INFLATED_BYTES,
    MAX_NESTING,
    MAX_VALUE_BYTES,
)
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.prefilter import Prefilter
from detector.decoding.values import check_size, too_deep, too_large
from detector.decoding.window import CHUNK_BYTES, Window


class Json(Struct, gc=False):
    """Exactly one JSON value."""

    text: bytes


class _Seam(NamedTuple):
    closing: bytes
    gap: bytes
    opening: bytes


Piece = Call | tuple[str, Json | UnreadableError]
"""A wanted call, or a value that needs the full checks or a fault, with its place."""

_LINE_SEAM = _Seam(b"", b"\n", b"")
_TRAIL_SEAM = _Seam(b"}", b",", b'{"eventVersion"')
_REACH = 16 * KIB
_GAP = re.compile(
    rb"""(?: [\s,\x1a\x1e]++
           | \xef\xbb\xbf                            # The mark of a file that was appended.
           | ```\w*+ | (?:\#|//)[^\n{]*+\n            # What comes along with a paste.
           | \d{4}-\d\d-\d\dT[\d:.]++Z[ \t](?=\{)     # CloudWatch Logs dates each line it exports.
         )*+""",
    re.VERBOSE,
)
_UNFINISHED = re.compile(r"[\w\\.+-]{0,12}\s*+")
_SEAM = re.compile(rb'(\})([\s,]{0,80}+)(\{\s{0,80}+"[\w@-]{1,40}+")')
_FIRST_KEY = re.compile(rb'\{\s*+"([\w@-]{1,40}+)"')
_LIST_KEY = rb'"(?:Records|Events|Messages|events)"\s*+:\s*+\[(?!\s*+\])'
_LIST_START = re.compile(
    rb'\[(?=\s*+[\[\]{"])|\{\s*+(?:"[Nn]ext\w++"\s*+:\s*+(?:"[^"]*+"|null)\s*+,\s*+)?' + _LIST_KEY
)
_RECORD_KEYS = (b"eventVersion", b"version", b"EventId", b"Records")
_OBJECT_STUB = b'{"":0'

_measure = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len).raw_decode


class Framer:
    """Yields all that `prefilter` does not pass over, and each fault."""

    def __init__(self, window: Window, prefilter: Prefilter) -> None:
        self._window = window
        self._prefilter = prefilter
        self._seam = _LINE_SEAM
        self._run_bytes = CHUNK_BYTES
        self._open_lists: list[bool] = []  # For each, whether an object is open around it.
        self._values = self._values_before_list = 0
        self._last_measure = self._measured_in_vain = 0
        self._damaged = self._lost = False

    def __iter__(self) -> Iterator[Piece]:
        window = self._window
        while self._pass_gap():
            place = self._place()
            try:
                window.budget.take_pieces()
                if self._open_list() or (yield from self._take_run()):
                    continue
                if value := self._take_one():
                    for _, call in self._prefilter.filter_all([value]):
                        yield call or (place, Json(value))
            except UnreadableError as error:
                yield place, self._recover_from(error)
                if self._lost:
                    return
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

    def _pass_gap(self) -> bool:
        """Moves past what lies between values. Returns False at the end of the input."""
        window = self._window
        while window.fill(_REACH):
            gap = _GAP.match(window.data, window.position)
            if gap is None or gap.end() == window.position:
                return True
            window.move_to(gap.end())
        return False

    def _open_list(self) -> bool:
        window = self._window
        start = _LIST_START.match(window.data, window.position)
        if start is None:
            return False
        if len(self._open_lists) == MAX_NESTING:
            raise too_deep()
        if not self._open_lists:
            self._values_before_list = self._values
        self._open_lists.append(start[0] != b"[")
        self._seam = _TRAIL_SEAM
        window.move_to(start.end())
        return True

    def _take_run(self) -> Generator[Piece, None, bool]:
        """Takes as many values as the seam rightly divides. False if that is none."""
        values = self._split_at_seams()
        taken, remaining = self._prefilter.filter(values)
        # Splitting far ahead is wasted where guesses keep failing.
        whole = taken == len(values)
        self._run_bytes = min(2 * self._run_bytes, CHUNK_BYTES) if whole else _REACH // 2
        passed = 0
        for index, call in remaining:
            if call:
                yield call
            else:
                self._pass(values[passed:index])
                passed = index
                yield self._place(), Json(values[index])
        self._pass(values[passed:taken])
        return taken > 0

    def _split_at_seams(self) -> list[bytes]:
        data, start = self._window.data, self._window.position
        closing, gap, opening = self._seam
        seam = closing + gap + opening
        if not data.startswith(opening or b"{", start):
            return []
        end = data.rfind(seam, start, start + self._run_bytes)
        if end < 0:
            return []
        if self._seam is _LINE_SEAM:
            lines = BytesIO(data)  # It copies nothing, and is several times quicker than split.
            lines.seek(start)
            return lines.readlines(end + 1 - start)
        bodies = data[start + len(opening) : end].split(seam)
        return [b"".join((opening, body, closing)) for body in bodies]

    def _pass(self, values: list[bytes]) -> None:
        window = self._window
        end = window.position + sum(map(len, values))
        self._values += len(values)
        if self._seam is _LINE_SEAM:
            window.position, window.line = end, window.line + len(values)
        else:
            window.move_to(end + len(values) * len(self._seam.gap))

    def _take_one(self) -> bytes | None:
        """Takes a value, or the end of a list."""
        window = self._window
        first = window.peek(1)
        if first == b"]" and self._open_lists:
            window.position += 1
            return self._close_object() if self._open_lists.pop() else None
        if first in b"]}" and self._damaged:
            window.position += 1
            return None
        if first not in b'{["' and not self._open_lists:
            raise UnreadableError(Reason.UNRECOGNISED, "is not JSON")
        value = self._measured()
        if seam := _SEAM.match(window.data, window.position + len(value) - 1):
            one_a_line = seam[2].strip(b"\r ") == b"\n" and b"\n" not in value
            self._seam = _LINE_SEAM if one_a_line else _Seam(*seam.groups())
        self._values += 1
        window.move_to(window.position + len(value))
        return value

    def _close_object(self) -> bytes | None:
        """Takes what follows a list in its object: a paging token, or seldom another list."""
        window = self._window
        rest = b"}" if window.peek(1) == b"}" else self._measured(_OBJECT_STUB)
        window.move_to(window.position + len(rest))
        return _OBJECT_STUB + rest if re.search(_LIST_KEY, rest) else None

    def _measured(self, stub: bytes = b"") -> bytes:
        """What lies ahead, up to the end of the value that `stub` and it make together."""
        size = 4 * KIB
        while True:
            ahead = self._window.peek(size)
            self._last_measure = len(ahead)
            if size > _REACH:
                check_size(ahead)
            text = (stub + ahead).decode("latin-1")  # One character a byte, so offsets agree.
            try:
                return ahead[: _measure(text)[1] - len(stub)]
            except RecursionError:
                raise too_deep() from None
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or _UNFINISHED.fullmatch(
                    text, error.pos
                )
                if not ran_out:
                    what = error.msg.removesuffix(" at").lower()
                    detail = f"not valid JSON: {what} at byte {error.pos + 1} of the record"
                    raise UnreadableError(Reason.MALFORMED, detail) from None
            if len(ahead) < size:
                raise UnreadableError(Reason.TRUNCATED, "the JSON is cut short")
            if size == MAX_VALUE_BYTES:
                raise too_large()
            size = min(size * 4, MAX_VALUE_BYTES)

    def _recover_from(self, error: UnreadableError) -> UnreadableError:
        """Moves past the damage, and returns what to report of it."""
        window = self._window
        self._values += 1
        self._damaged = True
        del self._open_lists[1:]
        data = window.peek(MAX_EXCERPT_BYTES)
        skipped = self._find_next_record()
        if window.damage and not window.fill(1):  # The cause, of which `error` is the effect.
            error, window.damage = window.damage, None
        # Broken values inside one another would each be measured to the end of the outermost.
        self._measured_in_vain += max(self._last_measure - max(4 * skipped, _REACH), 0)
        self._last_measure = 0
        self._lost = max(skipped, self._measured_in_vain) > MAX_INFLATED_BYTES
        ending = "; the damage goes on, so the rest was not read" if self._lost else ""
        return UnreadableError(error.reason, error.detail + ending, data[:skipped])

    def _find_next_record(self) -> int:
        """Returns the number of bytes passed."""
        window = self._window
        keys = [*_RECORD_KEYS, *_FIRST_KEY.findall(self._seam.opening)]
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
            found = (match.start() for match in restart.finditer(data, start))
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
