import io
import json
import random
import subprocess
import sys
import zlib

import pytest

from detector.correlation.timelines import Timelines
from detector.decoding.limits import MAX_EXCERPT_BYTES, MAX_VALUE_BYTES, MIB
from detector.decoding.outcomes import REASONS
from detector.decoding.reader import Reader
from detector.rules.loading import load_rules
from detector.rules.selector import Selector
from tests.decoding.shapes import (
    CLOCK,
    IDS,
    LAYOUTS,
    STORY,
    WRAPPERS,
    athena_rows,
    b64,
    console_rows,
    dumps,
    envelope,
    joined,
    kpl,
    read,
    table,
    zipped,
)

pytestmark = pytest.mark.slow

RULES = load_rules()
SELECTOR = Selector(RULES.values())
LINES = [dumps(each) for each in STORY]
SECRET = "hunter2-Zq"
BAD_LINES = {
    "text": b"Connection reset by peer",
    "bracketed": b"[INFO] starting",
    "cut-in-a-string": LINES[2][:100],
    "cut-after-a-key": b'{"eventVersion":"1.10","requestParameters":',
    "binary": b"\xfe\x01\x02\x80",
    "number": b"42",
    "other-json": b'{"level":"info"}',
    "deep": b'{"a":' * 5000,
    "long": b'{"a":"%b"}' % (b"x" * MAX_VALUE_BYTES),
}


class Trickle:
    """A stream that has only `read`, gives a few bytes at a time, and may fail at its end."""

    def __init__(self, data, error=None):
        self._stream, self._error = io.BytesIO(data), error

    def read(self, size):
        data = self._stream.read(min(size, 3))
        if self._error and not data:
            raise self._error
        return data


def use(calls):
    """Everything that is done with a call after reading."""
    timelines = Timelines()
    for call in calls:
        timelines.add(SELECTOR.select(call))
    return timelines.incidents(RULES, CLOCK)


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line_spoils_only_itself(name, at):
    result = read(b"\n".join([*LINES[:at], BAD_LINES[name], *LINES[at:]]), as_file=True)
    assert result.ids == IDS
    assert [each.place for each in result.rejections] == [f"input, line {at + 1}"]


@pytest.mark.parametrize(
    "layout", ["array", "trail", "trail-pretty", "trail-sorted", "eventbridge"]
)
def test_damage_inside_a_document_spoils_one_record(layout):
    result = read(LAYOUTS[layout](STORY).replace(b'"r1"', b'"r1'), as_file=True)
    assert (result.ids, result.reasons) == ([IDS[0], *IDS[2:]], ["malformed"])


def test_a_file_cut_anywhere_gives_its_whole_records_and_says_so():
    data = dumps({"Records": STORY})
    ends = [data.index(line) + len(line) for line in LINES]
    for size in {*range(1, len(data), 37), *ends, len(data) - 1}:
        result = read(data[:size], as_file=True)
        assert result.ids == IDS[: sum(end <= size for end in ends)]
        assert result.reasons == ["truncated"], size


def test_damaged_gzip_gives_what_can_be_read():
    data = zipped(dumps({"Records": STORY}))
    cut, bad_checksum = read(data[:-20]), read(data[:-8] + bytes(8))
    assert (cut.ids[:3], cut.reasons) == (IDS[:3], ["truncated"])
    assert (bad_checksum.ids, bad_checksum.reasons) == (IDS, ["malformed"])
    assert read(data + b"more").reasons == ["malformed"]


def test_a_damaged_aggregate_gives_what_can_be_read():
    result = read(kpl(*LINES)[:-100])
    assert (result.ids, result.reasons) == (IDS[:3], ["malformed"])


@pytest.mark.parametrize("layout", ["lines", "utf-16", "gzip-members", "trail", "kpl"])
def test_short_reads_change_nothing(layout):
    reader = Reader(lambda kind: True, clock=CLOCK)
    assert [call.id for call in reader.read_file(Trickle(LAYOUTS[layout](STORY)), "x")] == IDS


@pytest.mark.parametrize("error", [OSError("reset"), EOFError(), ValueError(), zlib.error()])
def test_a_fault_of_the_stream_is_not_taken_for_bad_data(error):
    for data in (joined(STORY), zipped(joined(STORY))[:-30], table(console_rows(STORY))):
        reader = Reader(lambda kind: True, clock=CLOCK)
        with pytest.raises(type(error)):
            list(reader.read_file(Trickle(data, error), "x"))
        assert reader.stats.rejected == 0


def test_a_wrongly_typed_field_spoils_one_record_at_most():
    for field in STORY[2]:
        for value in (None, 7, False, 1.5, [], ["x"], {}, {"x": 1}, "x"):
            result = read(dumps([STORY[1], STORY[2] | {field: value}, STORY[3]]))
            assert len(result.calls) + len(result.rejections) == 3
            assert len(use(result.calls)) == 1 or (field, value) == ("errorCode", None)


@pytest.mark.parametrize("code", [403, 0, False, [], {"code": "AccessDenied"}])
@pytest.mark.parametrize("wanted", [False, True])
def test_a_wrongly_typed_error_code_is_never_a_success(code, wanted):
    result = read(dumps(STORY[2] | {"errorCode": code}), wants=lambda kind: wanted)
    assert (result.reasons, result.stats.read) == (["bad_field"], 0)


@pytest.mark.parametrize("odd", [rb"\ud83d", rb"\udc00", rb"\u0000", b"\xe9"])
def test_text_that_cannot_be_stored_is_replaced(odd):
    result = read(joined(STORY).replace(b'"app"', b'"a%b\\\\u0000\\ud83d\\ude00"' % odd))
    [incident] = use(result.calls)
    assert incident.missing == ["a\ufffd\\u0000\U0001f600"]


@pytest.mark.parametrize(
    ("document", "reasons"),
    [
        (b'{"n":%b}' % (b"9" * 30), []),
        (b'{"n":%b}' % (b"9" * 5000), ["malformed"]),
        (b'{"a":' * 100 + b"1" + b"}" * 100, []),
        (b'{"a":' * 300 + b"1" + b"}" * 300, ["too_deep"]),
        (b"[" * 100_000 + b"]" * 100_000, ["too_deep"]),
        (b"[%b[]]" % (b"[]," * 600_000), ["too_large"]),
    ],
    ids=range(6),
)
def test_extreme_values_are_read_or_refused(document, reasons):
    request = {"roleName": "web", "policyName": "app", "policyDocument": "HERE"}
    odd = dumps(STORY[2] | {"requestParameters": request}).replace(b'"HERE"', document)
    result = read(b"\n".join([odd, *LINES]))
    assert (result.reasons, result.ids[-4:]) == (reasons, IDS)
    assert len(use(result.calls)) == 1


@pytest.mark.parametrize("wrap", [zipped, kpl, lambda data: b'{"Sns":%b}' % data])
def test_too_many_wrappers_are_refused(wrap):
    data = LINES[1]
    for _ in range(70):
        data = wrap(data)
    assert read(data).reasons == ["too_deep"]


def test_damage_inside_damage_is_not_parsed_over_and_over():
    result = read((b'{"a":"%b","b":\n' % (b"x" * 20_000)) * 400, as_file=True)
    assert len(result.rejections) < 20
    assert "the rest was not read" in result.rejections[-1].detail


def test_endless_rubbish_is_given_up():
    result = read(b"{}\n" * 1_000_000)
    assert len(result.rejections) == 10_001
    assert "the rest was not read" in result.rejections[-1].detail


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("filling", [b"\0", b" ", LINES[1]], ids=["zeros", "spaces", "records"])
def test_a_gzip_bomb_is_refused_under_a_memory_cap(filling):
    bomb = zipped(filling * (4 * MIB // len(filling))) * 256
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)\n"
        "from detector.decoding.reader import Reader\n"
        "outcomes = Reader(bool, clock=2e9).read_messages([sys.stdin.buffer.read()], str)\n"
        "print(*(each.reason for _, each in outcomes))"
    )
    done = subprocess.run([sys.executable, "-c", program], input=bomb, capture_output=True)
    assert done.stdout.split() == [b"too_large"], done.stderr


@pytest.mark.parametrize("key", ["sessionToken", "secretAccessKey", "masterUserPassword"])
def test_an_excerpt_holds_no_secret(key):
    broken = dumps({"eventName": 5, "responseElements": {key: f'a"\\{SECRET}', "after": "kept"}})
    cut = broken[: broken.index(SECRET.encode()) + len(SECRET)]
    escaped = dumps({"other": json.dumps({"inner": broken.decode()}, indent=1)})
    opaque = [dumps({"blob": b64(broken)}), b"\x01" + zipped(broken)]
    texts = [f"{key}={SECRET}", f"{{'{key}': '{SECRET}'}}", f'a,"{{""{key}"":""{SECRET}""}}"']
    for data in [broken, cut, escaped, *opaque, *map(str.encode, texts)]:
        for wrap in (bytes, zipped, WRAPPERS["lambda-kinesis"]):
            [rejection] = read(wrap(data)).rejections
            kept = rejection.excerpt.decode() + rejection.detail
            assert rejection.excerpt
            assert SECRET not in kept
            assert b64(broken)[:24] not in kept
    assert b'"after":"kept"' in read(zipped(broken)).rejections[0].excerpt


def mutated(data, rng):
    for _ in range(rng.randint(1, 4)):
        at, span = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 8, 200, len(data)])
        other = rng.randrange(len(data) + 1)
        token = rng.choice(
            b'{ } [ ] " , : \\ \\u0000 \\ud800 null 1e999 -1 \t \r \n \0'.split(b" ")
        )
        insert = rng.choice([b"", token, token * 40, rng.randbytes(2), data[other : other + 90]])
        data = data[:at] + insert + data[at + span :]
    return data


SAMPLES = {
    **{name: layout(STORY) for name, layout in LAYOUTS.items()},
    **{f"in-{name}": wrap(dumps(envelope(STORY[2]))) for name, wrap in WRAPPERS.items()},
    "console": table(console_rows(STORY)),
    "pasted": table(console_rows(STORY), header=False, delimiter="\t"),
    "athena": table(athena_rows(STORY)),
    "notice": dumps({"s3Bucket": "trail", "s3ObjectKey": ["key"]}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_bytes_are_read_or_cleanly_refused(name, rounds=150):
    rng = random.Random(name)
    for _ in range(rounds):
        data = rng.choice([bytes, bytes, *WRAPPERS.values()])(mutated(SAMPLES[name], rng))
        wants = rng.choice([SELECTOR.wants, bool])
        result = read(data, wants=wants, as_file=rng.random() < 0.5)
        use(result.calls)
        assert result.stats.read or result.stats.skipped or result.rejections, data
        for rejection in result.rejections:
            assert rejection.reason in REASONS
            assert len(rejection.excerpt) <= MAX_EXCERPT_BYTES
