"""Follows a path, whichever file is under it."""

import asyncio
import time
from contextlib import closing
from pathlib import Path

from detector.sources.base import Sink, warn_unfollowed
from detector.sources.file.tail import FilePosition, Piece, Tail, rotated_since
from detector.sources.position import Position
from detector.sources.settings import FileSettings
from detector.util.errors import UserError

SHARD = "file"

POLL_SECONDS = 0.2
IDLE_REPORT_SECONDS = 1
# A writer goes on writing to a renamed file until it is told to reopen.
RENAMED_GRACE_SECONDS = 60


class FileSource:
    def __init__(self, settings: FileSettings) -> None:
        self._path = Path(settings.path)

    async def run(self, sink: Sink) -> None:
        with closing(_Reading(self._path, sink)) as reading:
            await reading.run()

    async def probe(self) -> str:
        try:
            Tail(self._path).close()
            return f"{self._path} holds {self._path.stat().st_size:,} bytes"
        except OSError as error:
            problem = f"{self._path}: {error.strerror}" if error.strerror else error
            raise UserError(f"{problem}; check `path`, and that this user may read it") from None


class _Reading:
    def __init__(self, path: Path, sink: Sink) -> None:
        self._path, self._sink = path, sink
        self._tail: Tail | None = None
        self._renamed: Tail | None = None
        self._renamed_until = 0.0
        self._report_at = 0.0

    def close(self) -> None:
        for tail in filter(None, (self._tail, self._renamed)):
            tail.close()

    async def run(self) -> None:
        stored = FilePosition.parse((await self._sink.register({SHARD: None}))[SHARD].cursor)
        tail = await self._resume(stored)
        while True:
            looked_at = self._sink.now()
            tail = await self._after_any_rotation(tail)
            await self._follow_renamed()
            if not await self._read_on(tail, looked_at):
                await asyncio.sleep(POLL_SECONDS)

    async def _resume(self, mark: FilePosition | None) -> Tail:
        found_rotated = mark is not None and await self._read_rotated(mark)
        tail = self._tail = await self._wait_for_file()
        if mark and mark.offset and tail.holds(mark):
            tail.resume_at(mark.offset)
        elif mark and mark.offset and not found_rotated:
            detail = f"{self._path} was replaced, and no rotated copy was found beside it"
            self._sink.gap(SHARD, detail)
        return tail

    async def _wait_for_file(self) -> Tail:
        has_complained = False
        while True:
            try:
                return Tail(self._path)
            except OSError as error:
                if not has_complained:
                    self._sink.trouble(SHARD, error)
                has_complained = True
            await self._sink.deliver([])  # Waiting is not hanging.
            await asyncio.sleep(POLL_SECONDS)

    async def _after_any_rotation(self, tail: Tail) -> Tail:
        if not tail.holds(tail.mark):  # Copied and truncated, or written over.
            await self._read_rotated(tail.mark)
            tail.resume_at(0)
        try:
            if self._path.stat().st_ino == tail.mark.inode:
                return tail
        except FileNotFoundError:
            # Renamed with no successor yet, or deleted. Only the first can still be written to.
            if not tail.is_deleted:
                return tail
        await self._retire_renamed()
        self._tail, self._renamed = None, tail
        self._renamed_until = time.monotonic() + RENAMED_GRACE_SECONDS
        await self._drain(tail)
        await self._read_rotated(tail.mark)
        self._tail = await self._wait_for_file()
        return self._tail

    async def _read_on(self, tail: Tail, looked_at: float) -> bool:
        """Delivers the file's next piece, and says whether to go on at once."""
        piece = await asyncio.to_thread(tail.next_piece) if tail.has_grown else tail.no_piece()
        has_moved = piece.mark.offset != tail.mark.offset
        if has_moved or time.monotonic() >= self._report_at:
            caught_up_at = None if piece.has_more else looked_at
            position = Position(SHARD, str(piece.mark), caught_up_at, behind=piece.has_more)
            await self._deliver(tail, piece, position)
            self._report_at = 0 if piece.has_more else time.monotonic() + IDLE_REPORT_SECONDS
        return has_moved and piece.has_more

    async def _follow_renamed(self) -> None:
        if self._renamed and await self._drain(self._renamed):
            self._renamed_until = time.monotonic() + RENAMED_GRACE_SECONDS
        if time.monotonic() > self._renamed_until:
            await self._retire_renamed()

    async def _retire_renamed(self) -> None:
        if self._renamed:
            await self._drain(self._renamed, is_final=True)
            self._renamed.close()
            self._renamed = None

    async def _read_rotated(self, mark: FilePosition) -> bool:
        """Reads what went to other files since `mark`, and says whether there were any."""
        paths = await asyncio.to_thread(rotated_since, self._path, mark)
        for path in paths:
            with closing(Tail(path)) as tail:
                if not (self._renamed and self._renamed.mark.inode == tail.mark.inode):
                    tail.resume_at(mark.offset if tail.holds(mark) else 0)
                    await self._drain(tail, is_final=True)
        return bool(paths)

    async def _drain(self, tail: Tail, *, is_final: bool = False) -> bool:
        """Reads the rest of a file that was rotated away, and says whether it had grown."""
        start = tail.mark.offset
        while True:
            piece = await asyncio.to_thread(tail.next_piece, is_final=is_final)
            if piece.mark.offset == tail.mark.offset:
                return tail.mark.offset != start
            await self._deliver(tail, piece, Position(SHARD, behind=True))
            self._report_at = 0

    async def _deliver(self, tail: Tail, piece: Piece, position: Position) -> None:
        if piece.span:
            await self._sink.deliver([], [Position(SHARD, behind=True)])
            await self._sink.deliver_file(piece.span, str(tail.path))
        warn_unfollowed(await self._sink.deliver(piece.messages, [position]))
        tail.mark = piece.mark
