"""Copies between the host and an arena."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from augd_protocol.copying import copy_into

from .backend import Backend
from .interface import Bytes, DeviceFault, Event, OutOfMemory
from .pool import Arena

STAGING_BYTES = 2**22


class Piece(NamedTuple):
    """A host array, which may have gaps, and the offset in the arena at which it lies in C order."""

    offset: int
    host: npt.NDArray[Any]

    def within(self, memory: Bytes, start: int = 0) -> npt.NDArray[Any]:
        """Its place in memory that holds the arena from `start` on."""
        return np.ndarray(self.host.shape, self.host.dtype, memory.data, self.offset - start)


class Channel:
    """One thread's queue to the device.

    Off the CPU, copies go through two pinned buffers in turn, so that the host fills or empties one while
    the device has the other.
    """

    def __init__(self, backend: Backend) -> None:
        self.queue = backend.device.queue(polling=not backend.direct)
        self._staging = [] if backend.direct else [self.queue.pinned(STAGING_BYTES) for _ in range(2)]
        self._uploads: list[Event | None] = [None, None]
        self._delivering = threading.Lock()
        self._is_cut_off = False

    def upload(self, arena: Arena, pieces: Sequence[Piece]) -> None:
        if arena.host is not None:
            for piece in pieces:
                copy_into(piece.within(arena.host), piece.host)
            return
        for number, (start, stop, members) in enumerate(_loads(pieces)):
            side = number % 2
            self._settle(side)
            # Gaps between pieces carry old staging bytes into room that is written before any kernel reads it.
            for piece in members:
                stage(piece.within(self._staging[side], start), piece.host)
            self._uploads[side] = self.queue.upload(arena.buffer, start, self._staging[side][: stop - start])

    def download(self, arena: Arena, pieces: Sequence[Piece]) -> None:
        """Fills exactly the pieces: the padding between them may hold another client's bytes."""
        if arena.host is not None:
            for piece in pieces:
                piece.host[...] = piece.within(arena.host)
            return
        self.settle()
        loads = list(_loads(pieces))
        events = []
        for number in range(len(loads) + 1):
            if number < len(loads):
                start, stop, _ = loads[number]
                events.append(self.queue.download(arena.buffer, start, self._staging[number % 2][: stop - start]))
            if number > 0:
                start, _, members = loads[number - 1]
                self.queue.wait(events[number - 1])
                self._deliver(members, self._staging[(number - 1) % 2], start)

    def settle(self) -> None:
        """Waits until all uploads have arrived."""
        self._settle(0)
        self._settle(1)

    def recover(self) -> None:
        """After a failed request: waits for what it left queued, and forgets its copies."""
        with contextlib.suppress(OutOfMemory):
            self.queue.finish()
        self._uploads = [None, None]

    def cut_off(self) -> None:
        """Once this returns, nothing more is written to any client's memory, however late the device answers."""
        with self._delivering:
            self._is_cut_off = True

    def _deliver(self, pieces: list[Piece], staged: Bytes, start: int) -> None:
        with self._delivering:
            if self._is_cut_off:
                raise DeviceFault("the device has been given up")
            for piece in pieces:
                stage(piece.host, piece.within(staged, start))

    def _settle(self, side: int) -> None:
        event, self._uploads[side] = self._uploads[side], None
        if event is not None:
            self.queue.wait(event)


def stage(target: npt.NDArray[Any], source: npt.NDArray[Any]) -> None:
    """The host's side of a copy. NumPy releases the GIL for it."""
    copy_into(target, source)


def _loads(pieces: Sequence[Piece]) -> Iterator[tuple[int, int, list[Piece]]]:
    """Cuts and gathers ascending pieces into stretches of the arena that fit a staging buffer."""
    members: list[Piece] = []
    stop = 0
    for piece in pieces:
        for part in _parts(*piece):
            if members and part.offset + part.host.nbytes - members[0].offset > STAGING_BYTES:
                yield members[0].offset, stop, members
                members = []
            members.append(part)
            stop = part.offset + part.host.nbytes
    if members:
        yield members[0].offset, stop, members


def _parts(offset: int, array: npt.NDArray[Any]) -> Iterator[Piece]:
    """Views that each fit a staging buffer."""
    if not array.size:
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    row_bytes = array.nbytes // len(array)
    rows = STAGING_BYTES // row_bytes
    for first in range(0, len(array), rows or 1):
        start = offset + first * row_bytes
        yield from [Piece(start, array[first : first + rows])] if rows else _parts(start, array[first])
