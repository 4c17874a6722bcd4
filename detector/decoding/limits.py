"""What the reader refuses. Each limit is above anything that AWS sends."""

KIB = 1024
MIB = 1024 * KIB

MAX_VALUE_BYTES = 8 * MIB
"""The size of one record, row or wrapper. A list of records is streamed, and has no limit."""
MAX_NESTING = 128
MAX_CONTAINERS = 500_000
"""Objects and lists in one value: parsed, each takes some forty times its size as text."""
MAX_LAYERS = 64
"""Each list, wrapping object, encoding or compression around a record is one layer."""
MAX_INFLATED_BYTES = 64 * MIB
"""All that is unpacked from one message. A file may unpack to this much beyond the ratio below."""
MAX_INFLATION = 1100
"""One layer of gzip cannot reach this ratio, so only gzip inside gzip is refused."""
MAX_PIECES = 200_000
"""Rows, values, layers and gzip members handled one by one: even an empty one takes time."""
PIECES_AN_EVENT = MAX_LAYERS
"""A file may have this many more for each thing recognised in it."""
MAX_EXCESS_REJECTIONS = 10_000
"""An input is given up when its rejections outnumber its events by this many."""
MAX_EXCERPT_BYTES = 16 * KIB
