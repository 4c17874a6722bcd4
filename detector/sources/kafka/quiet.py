"""Rate-limits aiokafka, which in an outage logs the same errors a hundred times a second."""

import logging
import math

from detector.util.durations import MINUTE

_LOGGERS = ("aiokafka", "aiokafka.consumer.fetcher", "aiokafka.consumer.group_coordinator")

_said_at: dict[tuple[str, int], float] = {}


def quieten_aiokafka() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_once_a_minute)


def _once_a_minute(record: logging.LogRecord) -> bool:
    statement = (record.pathname, record.lineno)
    if record.created < _said_at.get(statement, -math.inf) + MINUTE:
        return False
    _said_at[statement] = record.created
    return True
