"""A progress bar on standard error, shown only on a terminal and only once reading takes long."""

import sys
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from detector.decoding.reader import Readable
from detector.util.terminal import complain
from detector.util.text import printable

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 0.5


class Progress:
    def __init__(self, total_bytes: int | None) -> None:
        self._total = total_bytes
        self._done = 0
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._bar: rich.progress.Progress | None = None
        self._wanted = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def watch(self, stream: Readable) -> Readable:
        return _Watched(stream, self) if self._wanted else stream

    def say(self, message: str) -> None:
        if self._bar:
            self._bar.console.out(printable(message), highlight=False)
        else:
            complain(message)

    def advance(self, size: int) -> None:
        self._done += size
        if self._wanted and self._bar is None and size and time.monotonic() >= self._due:
            self._bar = _start_bar(self._total)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done)


@dataclass(slots=True)
class Transcript:
    """The progress of another process, to be shown when its turn comes."""

    size: int
    messages: list[str] = field(default_factory=list)

    def watch(self, stream: Readable) -> Readable:
        return stream

    def say(self, message: str) -> None:
        self.messages.append(message)

    def replay(self, progress: Progress) -> None:
        for message in self.messages:
            progress.say(message)
        progress.advance(self.size)


Reporter = Progress | Transcript


class _Watched:
    def __init__(self, stream: Readable, progress: Progress) -> None:
        self._stream = stream
        self._progress = progress

    def read(self, size: int, /) -> bytes:
        data = self._stream.read(size)
        self._progress.advance(len(data))
        return data


def _start_bar(total: int | None) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "Reading",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
