"""Linux."""

import asyncio
import contextlib
import mmap
import os
import platform
import socket
import struct
import sys
from collections.abc import Callable, Hashable

import numpy as np
import numpy.typing as npt

from augd_protocol.system import memfd, pages

assert sys.platform == "linux"

from . import polling
from .interface import Side
from .posix import *
from .posix import UnixSide
from .unix_endpoint import UnixEndpoint

MOST_MAPPINGS = 2**15  # a process has 65,530, and the server needs some for itself
# By name first, which also searches LD_LIBRARY_PATH. Kubernetes mounts the driver in the second place.
NVIDIA_LIBRARIES: tuple[str, ...] = ("libnvidia-opencl.so.1", "/usr/local/nvidia/lib64/libnvidia-opencl.so.1")
CUDA_LIBRARY = "libcuda.so.1"
IF_NVIDIA_CANNOT_COMPILE = (
    "With an empty build log, the driver's compiler libnvidia-nvvm.so.4 is missing, as under older Apptainer: "
    "bind it into the container from the host, or add it to nvliblist.conf. Otherwise update the driver."
)
IF_NVIDIA_FAILS = (
    "In exclusive-process mode only one process may open a card, and under MPS there is no OpenCL: "
    "check `nvidia-smi -q -d COMPUTE`, then use the default mode or a spare card."
)
IF_NO_GPU = "OpenCL lists no GPU. If there is one, install its vendor's driver."


def why_no_gpu(*, nvidia_library_loads: bool) -> list[str]:
    reasons = []
    if "microsoft" in platform.release().lower():
        reasons.append("This is WSL2, where NVIDIA offers no OpenCL: run augd in Windows itself, or on a Linux host.")
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ or os.path.exists("/tmp/nvidia-mps/control"):
        reasons.append("NVIDIA MPS is in use, and has no OpenCL: give the server a card outside MPS.")
    if not nvidia_library_loads and os.path.exists("/dev/nvidiactl"):
        reasons.append(
            "There is an NVIDIA card but no libnvidia-opencl.so.1: install the driver's OpenCL package, "
            "or in a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    return reasons


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def use_the_cores_of(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, os.sched_getaffinity(pid))


def watch_exit(pid: int, on_exit: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()

    def exited() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        on_exit()

    try:
        pidfd = os.pidfd_open(pid)
    except (AttributeError, OSError):
        # Old kernels and some sandboxes have no pidfd, and psutil needs /proc. The process may also be gone already.
        if os.path.exists("/proc/self/stat"):
            polling.watch_exit(pid, on_exit)
        else:
            polling.poll(lambda: _exists(pid), on_exit)
    else:
        loop.add_reader(pidfd, exited)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class LocalEndpoint(UnixEndpoint):
    def wrap(self, side: socket.socket) -> Side:
        return UnixSide(side, _peer_user, _Memfd)


def _peer_user(side: socket.socket) -> int:
    _, user, _ = struct.unpack("iII", side.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(user)


class _Memfd:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def identity(self) -> Hashable:
        file = os.fstat(self._descriptor)
        return file.st_dev, file.st_ino, file.st_size

    def map(self, largest: int, *, writable: bool) -> npt.NDArray[np.uint8]:
        # Touching a page that was truncated away, or a huge page that cannot be had, is SIGBUS.
        if not memfd.cannot_shrink(self._descriptor) or os.fstatvfs(self._descriptor).f_bsize != mmap.PAGESIZE:
            raise ValueError("it is not a memfd of ordinary pages sealed against shrinking")
        return pages.map_memory(self._descriptor, min(os.fstat(self._descriptor).st_size, largest), writable=writable)

    def close(self) -> None:
        os.close(self._descriptor)
