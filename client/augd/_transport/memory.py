"""Shared memory in which a server reads or writes arrays in place."""

import contextlib
import os
import socket
import weakref
from typing import Protocol

import numpy as np
import numpy.typing as npt
from msgspec import Struct

from augd_protocol import messages

from .. import _system

Bytes = npt.NDArray[np.uint8]

# A smaller array is copied in less time than its place takes to work out, send and check.
WORTH_A_PLACE = 2**17


class SharedFile(Protocol):
    """Sealed memory that the server can map."""

    descriptor: _system.Descriptor

    @property
    def name(self) -> bytes | None:
        """What stands for its contents, if those never change. Memory with no name is for results."""


class InPlace(Struct, frozen=True):
    """Where an array lies, as in `plan.Place`."""

    file: SharedFile
    offset: int
    strides: tuple[int, int, int, int] | None = None
    whole: tuple[int, int] | None = None


class Handles:
    """Those under which one server knows our memory. Each goes with its memory, which the server would keep alive."""

    def __init__(self, side: socket.socket) -> None:
        self._side = side
        self._held: weakref.WeakKeyDictionary[SharedFile, tuple[bytes, weakref.finalize]] = weakref.WeakKeyDictionary()  # type: ignore[type-arg]

    @property
    def is_full(self) -> bool:
        return len(self._held) >= messages.MAX_HANDLES - 1

    def get(self, file: SharedFile) -> bytes | None:
        held = self._held.get(file)
        return held and held[0]

    def offer(self, file: SharedFile) -> None:
        """The server answers with a handle, to be passed to `add`."""
        kind = messages.SHARE_TO_WRITE if file.name is None else messages.SHARE_TO_READ
        _system.send_on_side(self._side, bytes([kind]) + (file.name or bytes(messages.TOKEN_BYTES)), file.descriptor)

    def add(self, file: SharedFile, handle: bytes) -> None:
        release = weakref.finalize(file, _release, self._side, handle, os.getpid())
        release.atexit = False
        self._held[file] = handle, release

    def forget(self, handles: list[bytes] | None = None) -> None:
        """Those given, or all."""
        for file, (handle, release) in list(self._held.items()):
            if handles is None or handle in handles:
                del self._held[file]
                release()


def _release(side: socket.socket, handle: bytes, owner: int) -> None:
    """It has no answer, and so may be sent from any thread, at any time."""
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            _system.send_on_side(side, bytes([messages.RELEASE]) + handle)
