"""The one reader: bytes from any file or transport, to calls."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Protocol

import orjson

from detector.cloudtrail.call import Call
from detector.decoding.formats import fragments_of
from detector.decoding.framing import Json
from detector.decoding.limits import (
    KIB,
    MAX_EXCESS_REJECTIONS,
    MAX_INFLATED_BYTES,
    MAX_INFLATION,
    MAX_LAYERS,
    PIECES_AN_EVENT,
)
from detector.decoding.outcomes import (
    FutureCall,
    Heartbeat,
    Outcome,
    ReadWarning,
    Reason,
    Rejection,
    S3Notification,
    UnreadableError,
)
from detector.decoding.prefilter import Prefilter
from detector.decoding.records import account_id, account_of, check_signature, id_of, time_of
from detector.decoding.scrubbing import excerpt_of
from detector.decoding.tables.cells import is_blank
from detector.decoding.tables.rows import (
    Row,
    is_unplaced_change,
    lacks_request,
    lacks_result,
    lacks_target,
    record_of,
    row_of_object,
)
from detector.decoding.trail import Trail, skim_trail
from detector.decoding.values import parse_json
from detector.decoding.window import CHUNK_BYTES, DecodeBudget, Window
from detector.decoding.wrappers import Encoded, Enveloped, Skip, contents_of, from_base64, is_record

_SMALL = 64 * KIB
_CHUNKS_OF_SMALL_FILE = 8
_NO_OBJECT = "requestParameters is no object, and is ignored"
_UNPLACED = (
    "a policy change does not name its role or policy, so a loss may be missed; "
    "scan the events as JSON, which says more"
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Reader(Prefilter):
    """Yields the calls that `wants` asks for, and counts everything in `stats`.

    What the prefilter cannot vouch for is taken apart here, layer by layer. Bad bytes never raise:
    they are yielded as a Rejection, and reading goes on after them.
    """

    def read_messages(
        self, messages: Sequence[bytes], place_of: Callable[[int], str]
    ) -> Iterator[tuple[int, Outcome]]:
        """Messages from a stream or a queue. Each outcome comes with its message's index."""
        for index, call in self.filter_all(messages):
            if call:
                yield index, call
            else:
                reading, place = _Reading(self, DecodeBudget()), place_of(index)
                for outcome in reading.counted(reading.fragment(messages[index], place, 0), place):
                    yield index, outcome

    def read_file(self, stream: Readable, name: str) -> Iterator[Outcome]:
        """Input of any length, in bounded memory. What `stream` raises is passed on."""
        stats, before = self.stats, self.stats.recognised
        budget = DecodeBudget(lambda: (stats.recognised - before) * PIECES_AN_EVENT)
        reading = _Reading(self, budget)

        chunks = _chunks(stream, budget)
        head = list(islice(chunks, _CHUNKS_OF_SMALL_FILE))
        is_whole = len(head) < _CHUNKS_OF_SMALL_FILE
        if is_whole and (trail := skim_trail(b"".join(head), self.skimmer)):
            outcomes = reading.trail(trail, name)
        else:
            outcomes = reading.fragments(Window(chain(head, chunks), budget), name, 0)
        yield from reading.counted(outcomes, name)


def _chunks(stream: Readable, budget: DecodeBudget) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_BYTES):
        budget.left += len(chunk) * MAX_INFLATION
        yield chunk


class _Reading:
    """The reading of one file or message, with its budget and the warnings given so far."""

    def __init__(self, prefilter: Prefilter, budget: DecodeBudget) -> None:
        self.budget = budget
        self._prefilter = prefilter
        self._stats = prefilter.stats
        self._repeats: dict[str, int] = {}
        self._warned: set[str] = set()

    def counted(self, outcomes: Iterator[Outcome], place: str) -> Iterator[Outcome]:
        """Passes the outcomes on, counts the rejections, and gives up after too many."""
        stats, rejected = self._stats, 0
        known_before = stats.read + stats.outside
        for outcome in outcomes:
            if not isinstance(outcome, Rejection):
                yield outcome
                continue
            stats.rejected += 1
            rejected += 1
            if rejected > MAX_EXCESS_REJECTIONS + stats.read + stats.outside - known_before:
                detail = f"given up after {rejected - 1:,} rejections; the rest was not read"
                yield Rejection(place, Reason.UNRECOGNISED.value, detail)
                return
            yield outcome
            if self.budget.is_spent:
                return

    def trail(self, trail: Trail, place: str) -> Iterator[Outcome]:
        for index, call in self._prefilter.filter_skims(trail.skims, trail.text_of):
            if call:
                yield call
            else:
                where = f"{place}, line 1, record {index + 1}"
                yield from self.fragment(Json(trail.text_of(index)), where, 0)

    def fragments(self, window: Window, place: str, depth: int) -> Iterator[Outcome]:
        for piece in fragments_of(window, self._prefilter):
            if isinstance(piece, Call):
                yield piece
                continue
            within, fragment = piece
            if depth > 1:  # A payload is mostly one line, and "line 1" would only puzzle.
                within = within.removeprefix("line 1, ") if within != "line 1" else ""
            yield from self.fragment(fragment, f"{place}, {within}" if within else place, depth)

    def fragment(self, fragment: Any, place: str, depth: int) -> Iterator[Outcome]:
        """Reads one fragment. A fault in it is one rejection, and spoils nothing else."""
        try:
            if depth > MAX_LAYERS:
                raise UnreadableError(Reason.TOO_DEEP, f"is wrapped over {MAX_LAYERS} layers deep")
            self.budget.take_pieces()
            yield from self._open(fragment, place, depth)
        except UnreadableError as error:
            excerpt = excerpt_of(error.data or _as_bytes(fragment))
            yield Rejection(place, error.reason.value, error.detail, excerpt)

    def _open(self, fragment: Any, place: str, depth: int) -> Iterator[Outcome]:
        if isinstance(fragment, Json):
            fragment = parse_json(fragment.text)
        match fragment:
            case dict():
                if is_record(fragment):
                    return self._record(fragment, place)
                return self._wrapper(fragment, place, depth)
            case bytes():
                return self._payload(fragment, place, depth)
            case str() | Encoded():
                data = (
                    fragment.encode() if isinstance(fragment, str) else from_base64(fragment.text)
                )
                self.budget.spend(len(data))
                return self._unwrapped(data, place, depth)
            case Enveloped(detail=dict() as detail) if is_record(detail):
                return self._record(detail, place, fragment.account)
            case Enveloped():
                return self.fragment(fragment.detail, place, depth + 1)
            case Row():
                return self._row(fragment, place, depth)
            case list():
                return self._each(fragment, place, depth)
            case Skip() | S3Notification() | Heartbeat():
                self._stats.skipped += 1
                return iter(() if isinstance(fragment, Skip) else (fragment,))
        raise fragment if isinstance(fragment, UnreadableError) else _not_cloudtrail()

    def _unwrapped(self, data: bytes, place: str, depth: int) -> Iterator[Outcome]:
        if len(data) > _SMALL:
            yield from self.fragment(data, place, depth + 1)
            return
        for _, call in self._prefilter.filter_all([data]):
            yield from [call] if call else self.fragment(data, place, depth + 1)

    def _payload(self, data: bytes, place: str, depth: int) -> Iterator[Outcome]:
        if len(data) <= _SMALL and data.startswith(b"{"):
            try:
                value = parse_json(data)
            except UnreadableError:
                pass  # It may be several values, or have good records beside a bad one.
            else:
                return self._open(value, place, depth)
        chunks = (data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES))
        window = Window(chunks, self.budget)
        window.fill(MAX_INFLATED_BYTES + 1)  # So that a bomb is refused before any of it is read.
        if window.damage and window.damage.reason is Reason.TOO_LARGE:
            raise window.damage
        return self.fragments(window, place, depth + 1)

    def _wrapper(self, value: dict[str, Any], place: str, depth: int) -> Iterator[Outcome]:
        if (contents := contents_of(value)) is not None:
            return self._each(contents, place, depth)
        if row := row_of_object(value):
            return self._row(row, place, depth)
        raise _not_cloudtrail()

    def _each(self, items: list[Any], place: str, depth: int) -> Iterator[Outcome]:
        for number, item in enumerate(items, 1):
            where = f"{place}, item {number}" if len(items) > 1 else place
            yield from self.fragment(item, where, depth + 1)

    def _row(self, row: Row, place: str, depth: int) -> Iterator[Outcome]:
        cells, stats = row.cells, self._stats
        payload = cells.get("payload")
        if "eventName" not in cells or (isinstance(payload, str) and payload.startswith("{")):
            yield from self.fragment(payload, place, depth + 1)
            return
        counted_before = stats.read - stats.future
        record = record_of(row)
        outcomes = list(self._record(record, place, has_result=not lacks_result(row)))
        counted = stats.read - stats.future - counted_before
        stats.without_request += counted * lacks_request(row, record)
        stats.without_target += counted * lacks_target(row)
        stats.without_result += counted * lacks_result(row)
        if counted and is_unplaced_change(record):
            yield from self._warning(place, _UNPLACED)
        account = cells.get("recipientAccountId")
        if not is_blank(account) and account_id(account) is None:
            detail = "an account id is mangled, as by a spreadsheet, and is read as unknown"
            yield from self._warning(place, detail)
        yield from outcomes

    def _record(
        self,
        record: dict[str, Any],
        place: str,
        envelope_account: Any = None,
        *,
        has_result: bool = True,
    ) -> Iterator[Outcome]:
        prefilter = self._prefilter
        signature, time = check_signature(record), time_of(record)
        account = account_of(record, envelope_account)

        def call() -> Call:
            return Call(record, id_of(record, self._repeats), time.seconds, account)

        for doubt in time.doubts:
            yield from self._warning(place, doubt)
        # An export without error codes cannot show that a call succeeded.
        if prefilter.counter and has_result:
            prefilter.show_call(Call(record, "", time.seconds, account))
        if prefilter.leaves_out(time.seconds):
            if prefilter.wants_earlier(time.seconds, signature):
                yield call()
        elif time.seconds > prefilter.horizon:
            self._stats.read += 1
            self._stats.future += 1
            yield from self._warning(place, "events dated over a day from now are set aside")
            if prefilter.wants(signature):
                yield FutureCall(call())
        else:
            prefilter.count(time.seconds, time.seconds)
            prefilter.note(signature.event_source, account, record.get("awsRegion"))
            if prefilter.wants(signature):
                if not isinstance(record.get("requestParameters") or {}, dict):
                    yield from self._warning(place, _NO_OBJECT)
                yield call()

    def _warning(self, place: str, detail: str) -> Iterator[ReadWarning]:
        """Yields the warning, unless this input has already given it."""
        if detail not in self._warned:
            self._warned.add(detail)
            yield ReadWarning(place, detail)


def _not_cloudtrail() -> UnreadableError:
    return UnreadableError(Reason.UNRECOGNISED, "is not a CloudTrail record")


def _as_bytes(fragment: Any) -> bytes:
    match fragment:
        case bytes():
            return fragment
        case Json():
            return fragment.text
        case Row():
            return fragment.text or orjson.dumps(fragment.cells)
        case Enveloped():
            return _as_bytes(fragment.detail)
        case dict() | list() | str() | int() | float():
            return orjson.dumps(fragment)
    return b""
