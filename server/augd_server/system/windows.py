"""Windows."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Coroutine
from typing import Any

import psutil

from augd_protocol.limits import Limits

from .polling import watch_exit as watch_exit

assert sys.platform == "win32"

import ctypes
import msvcrt

from .loopback_endpoint import LoopbackEndpoint

log = logging.getLogger(__name__)

LocalEndpoint = LoopbackEndpoint
making_private_files = contextlib.nullcontext  # a file inherits the access list of its folder

MOST_MAPPINGS = 2**20
CUDA_LIBRARY = "nvcuda.dll"
NVIDIA_LIBRARIES: tuple[str, ...] = ()
IF_NVIDIA_CANNOT_COMPILE = "Install the newest driver from NVIDIA, and choose its clean installation."
IF_NVIDIA_FAILS = (
    "Windows resets a card that drives a display when it is busy for two seconds, and Event Viewer then shows "
    "nvlddmkm: close other programs that use the card, and update its driver."
)
IF_KERNELS_DO_NOT_LOAD = "Check that no security software blocks or has changed the file, and install augd again."
IF_NO_GPU = (
    "OpenCL lists no GPU. If there is one, install the driver from its vendor's site: "
    "Device Manager should not show it as Microsoft Basic Display Adapter."
)
_MOST_CONNECTIONS = 240  # `select` takes 512 sockets, and there may be a side socket for twice as many
_NO_ERROR_DIALOGS = 0x8003


def why_no_gpu(*, nvidia_library_loads: bool) -> list[str]:
    reasons = []
    if shutil.which("nvidia-smi"):
        reasons.append(
            "NVIDIA's driver is installed, but offers no card through OpenCL: check that `nvidia-smi` shows one, "
            "then install the driver again from NVIDIA's site, since one from Windows Update may lack OpenCL."
        )
    return reasons


def prepare_process() -> None:
    """A driver that crashes must end its process, and not wait behind a dialog. Children inherit this."""
    ctypes.WinDLL("kernel32").SetErrorMode(_NO_ERROR_DIALOGS)


def run_child(command: list[str], environment: dict[str, str], seconds: int) -> tuple[int, bytes, bytes]:
    """Its exit status, output and errors. A pipe would outlast the timeout, if a driver's own helper inherited it."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, timeout=seconds, env=environment
        )
        output.seek(0)
        errors.seek(0)
        return child.returncode, output.read(), errors.read()


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    # The default loop cannot watch ZeroMQ's sockets.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(main)


def on_stop_signal(callback: Callable[[], None]) -> None:
    """Ctrl-C and Ctrl-Break. A handler runs at the loop's next tick, since neither interrupts `select`."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(callback)

    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, handle)


def make_room_for_connections(limits: Limits) -> int:
    if _MOST_CONNECTIONS < limits.max_connections != Limits().max_connections:
        log.warning("Windows allows only %d connections", _MOST_CONNECTIONS)
    return min(limits.max_connections, _MOST_CONNECTIONS)


def usable_cores() -> int:
    return os.cpu_count() or 1


def use_the_cores_of(pid: int) -> None:
    with contextlib.suppress(psutil.Error, OSError):
        wanted, ours = psutil.Process(pid).cpu_affinity(), psutil.Process()
        # Past 64 cores, setting any mask would hold us to one group of them.
        if wanted != ours.cpu_affinity():
            ours.cpu_affinity(wanted)


def physical_memory() -> int:
    return psutil.virtual_memory().total


def inherited_pipe(number: int) -> int:
    """The descriptor of the pipe that our parent named by its handle."""
    return msvcrt.open_osfhandle(number, os.O_WRONLY | os.O_NOINHERIT)
