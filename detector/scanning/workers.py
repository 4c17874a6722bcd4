"""Shares out many local files among processes."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from detector.decoding.limits import MIB
from detector.scanning.inputs import Input
from detector.util.errors import UserError

_Result = TypeVar("_Result")
Work = Callable[[list[Input]], _Result]

# Less than this is read by the time that the processes have started.
_WORTH_SHARING = 8 * MIB
_SHARE_BYTES = 2 * MIB
# The fold, which is not shared, leaves little for more to gain.
_MOST_JOBS_BY_DEFAULT = 8

_work: Work[Any]


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, _MOST_JOBS_BY_DEFAULT)


def shares_of(inputs: Iterable[Input]) -> list[list[Input]]:
    """Runs of consecutive inputs, or none if they are not worth sharing or not all are files."""
    if not (isinstance(inputs, Sequence) and all(source.is_local for source in inputs)):
        return []
    if sum(source.size or 0 for source in inputs) < _WORTH_SHARING:
        return []
    shares: list[list[Input]] = []
    room = 0
    for source in inputs:
        if room <= 0:
            shares.append([])
            room = _SHARE_BYTES
        shares[-1].append(source)
        room -= source.size or 0
    return shares


def in_processes(work: Work[_Result], shares: list[list[Input]], jobs: int) -> Iterator[_Result]:
    """The result of each share, in order. Each process has its own copy of `work`."""
    # These are slow to import.
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # A fork has nothing to import again. It is safe on Linux, as no thread has been started.
    context = get_context("fork" if sys.platform == "linux" else "spawn")
    try:
        pool = ProcessPoolExecutor(min(jobs, len(shares)), context, _start, (work,))
    except (OSError, NotImplementedError):  # AWS Lambda, for one, has no semaphores.
        yield from map(work, shares)
        return
    try:
        yield from pool.map(_do, shares)
    except BrokenProcessPool:
        raise UserError("a process that was reading files was killed; try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Work[Any]) -> None:
    global _work
    _work = work
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's process would otherwise wait for ever for a parent that was killed."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _do(share: list[Input]) -> Any:
    return _work(share)
