"""Copies between the host and an arena."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .backend import Backend
from .interface import Buffer, Bytes, Event
from .pool import Arena

STAGING_BYTES = 2**22


class Piece(NamedTuple):
    """A host array, and the offset in the arena at which it lies in C order. Only one that goes up may have gaps."""

    offset: int
    host: npt.NDArray[Any]


class Channel:
    """One thread's queue to the device.

    Off the CPU, copies go through two pinned buffers in turn, so that the host fills or empties one while
    the device has the other.
    """

    def __init__(self, backend: Backend) -> None:
        self.queue = backend.device.queue(polling=not backend.direct)
        self._staging = [] if backend.direct else [self.queue.pinned(STAGING_BYTES) for _ in range(2)]
        self._uploads: list[Event | None] = [None, None]

    def upload(self, arena: Arena, pieces: Sequence[Piece]) -> None:
        if arena.host is not None:
            for offset, host in pieces:
                np.ndarray(host.shape, host.dtype, arena.host.data, offset)[...] = host
            return
        for number, (start, stop, members) in enumerate(_loads(pieces)):
            side = number % 2
            self._settle(side)
            # Gaps between pieces carry old staging bytes into room that is written before any kernel reads it.
            for offset, host in members:
                stage(self._staging[side][offset - start : offset - start + host.size], host)
            self._uploads[side] = self.queue.upload(_buffer(arena), start, self._staging[side][: stop - start])

    def download(self, arena: Arena, pieces: Sequence[Piece]) -> None:
        """Fills exactly the pieces: the padding between them may hold another client's bytes."""
        if arena.host is not None:
            for offset, host in pieces:
                host[...] = np.ndarray(host.shape, host.dtype, arena.host.data, offset)
            return
        self.settle()
        loads = list(_loads(pieces))
        events = []
        for number in range(len(loads) + 1):
            if number < len(loads):
                start, stop, _ = loads[number]
                events.append(self.queue.download(_buffer(arena), start, self._staging[number % 2][: stop - start]))
            if number > 0:
                start, _, members = loads[number - 1]
                self.queue.wait(events[number - 1])
                for offset, host in members:
                    stage(host, self._staging[(number - 1) % 2][offset - start : offset - start + host.size])

    def settle(self) -> None:
        """Waits until all uploads have arrived."""
        self._settle(0)
        self._settle(1)

    def recover(self) -> None:
        """After a failed request: waits for what it left queued, and forgets its copies."""
        self.queue.finish()
        self._uploads = [None, None]

    def _settle(self, side: int) -> None:
        event, self._uploads[side] = self._uploads[side], None
        if event is not None:
            self.queue.wait(event)


def stage(target: Bytes, source: Bytes) -> None:
    """The host's side of a copy. NumPy releases the GIL for it."""
    target[:] = source


def _buffer(arena: Arena) -> Buffer:
    assert arena.buffer is not None
    return arena.buffer


def _loads(pieces: Sequence[Piece]) -> Iterator[tuple[int, int, list[Piece]]]:
    """Cuts and gathers ascending pieces into stretches of the arena that fit a staging buffer."""
    members: list[Piece] = []
    stop = 0
    for offset, array in pieces:
        host = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for skip in range(0, host.size, STAGING_BYTES):
            part = Piece(offset + skip, host[skip : skip + STAGING_BYTES])
            if members and part.offset + part.host.size - members[0].offset > STAGING_BYTES:
                yield members[0].offset, stop, members
                members = []
            members.append(part)
            stop = part.offset + part.host.size
    if members:
        yield members[0].offset, stop, members
