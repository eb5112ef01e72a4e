"""macOS. It has no memory that can be sealed, so arrays travel in frames."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

assert sys.platform != "win32"

from . import loans
from .interface import Claims
from .posix import *
from .posix import Descriptor

SHARES_MEMORY = MEMORY_IS_SPARSE = False
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES = 0, 1, 76  # from <sys/un.h> and <sys/ucred.h>


def usable_cores() -> int | None:
    return os.cpu_count()


def peer_is_another_user(side: socket.socket) -> bool:
    _, user = struct.unpack_from("II", side.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES))
    return bool(user != os.geteuid())


def sealed_memory(name: str, size: int) -> Descriptor:
    raise OSError(errno.ENOSYS, "macOS has no sealed memory")


def map_memory(descriptor: Descriptor, size: int, *, writable: bool) -> npt.NDArray[np.uint8]:
    raise OSError(errno.ENOSYS, "macOS has no sealed memory")


def prefer_huge_pages(memory: npt.NDArray[np.uint8]) -> None:
    pass


def send_on_side(side: socket.socket, message: bytes, descriptor: Descriptor | None = None) -> None:
    assert descriptor is None
    side.send(message)


class PrivateView:
    memory: npt.NDArray[np.uint8]

    def __init__(self, descriptor: Descriptor, size: int) -> None:
        raise OSError(errno.ENOSYS, "macOS has no sealed memory")

    def is_written(self, starts: Sequence[int], length: int) -> bool:
        return True

    def free_copies(self, start: int, stop: int) -> None:
        pass


def first_claims(new_memory: Descriptor) -> Claims:
    raise OSError(errno.ENOSYS, "macOS has no sealed memory")


class LendableMemory(loans.Lendable):
    descriptor: Descriptor

    def __init__(self, name: str, size: int) -> None:
        raise OSError(errno.ENOSYS, "macOS has no sealed memory")
