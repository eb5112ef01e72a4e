"""macOS. It has no memory that can be sealed, so the server takes none."""

import os
import socket
import struct
import sys

assert sys.platform != "win32"

from .interface import Offer, Side
from .polling import watch_exit as watch_exit
from .posix import *
from .posix import UnixSide
from .unix_endpoint import UnixEndpoint

MOST_MAPPINGS = 0
CUDA_LIBRARY = "libcuda.dylib"
NVIDIA_LIBRARIES: tuple[str, ...] = ()
IF_NVIDIA_CANNOT_COMPILE = IF_NVIDIA_FAILS = "The GPU's driver is part of macOS: update that."
IF_NO_GPU = "OpenCL lists no GPU. macOS has the driver built in, but offers none inside a virtual machine."
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES = 0, 1, 76  # from <sys/un.h> and <sys/ucred.h>


def why_no_gpu(*, nvidia_library_loads: bool) -> list[str]:
    return []


def usable_cores() -> int:
    return os.cpu_count() or 1


def use_the_cores_of(pid: int) -> None:
    """Processes are never bound to cores."""


class LocalEndpoint(UnixEndpoint):
    def wrap(self, side: socket.socket) -> Side:
        return UnixSide(side, _peer_user, _refuse)


def _peer_user(side: socket.socket) -> int:
    _, user = struct.unpack_from("II", side.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES))
    return int(user)


def _refuse(descriptor: int) -> Offer:
    os.close(descriptor)
    raise OSError("macOS has no sealed memory")
