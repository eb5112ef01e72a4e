"""The process in which a driver is first loaded.

Its arguments are its parent's pid, and then `list`, `try INDEX PROFILE` or `race INDEX PROFILE THREADS`.
"""

import asyncio
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable

import msgspec

from augd_protocol.errors import DeviceError

from .. import system
from ..device.backend import Backend
from ..device.interface import DeviceFault, OutOfMemory
from ..device.native import device as native
from ..device.opencl.device import OpenCLDevice, list_devices
from ..kernels import profiles
from . import known_answers, rehearsal
from .trial import FULL_STATUS, Listing

_RACE_MEMORY = 2**26


def _loadable_nvidia_library() -> str | None:
    for name in system.NVIDIA_LIBRARIES:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name)
            return name
    return None


def _list() -> Listing:
    devices = list_devices(with_modes=True)
    has_nvidia = any("NVIDIA" in device.platform for device in devices)
    return Listing(devices, None if has_nvidia else _loadable_nvidia_library())


def _open(index: str, profile_name: str) -> OpenCLDevice:
    device = OpenCLDevice(list_devices()[int(index)], profiles.BY_NAME[profile_name])
    known_answers.check(device, device.profile)
    return device


def _try(index: str, profile_name: str) -> None:
    _open(index, profile_name)


def _race(index: str, profile_name: str, threads: str) -> float:
    """How many times as fast as the CPU device it is."""
    card, cpu = _open(index, profile_name), native.NativeDevice(native.describe(0), profiles.CPU, int(threads))
    on_cpu = rehearsal.typical_seconds(Backend(cpu, profiles.CPU, int(threads), _RACE_MEMORY))
    return on_cpu / rehearsal.typical_seconds(Backend(card, card.profile, 1, _RACE_MEMORY))


async def _end_with(parent: int) -> None:
    system.watch_exit(parent, lambda: os._exit(1))
    await asyncio.Event().wait()


def _main(parent: str, command: str, *arguments: str) -> None:
    threading.Thread(target=asyncio.run, args=[_end_with(int(parent))], daemon=True).start()
    commands: dict[str, Callable[..., object]] = {"list": _list, "try": _try, "race": _race}
    try:
        answer = commands[command](*arguments)
    except (DeviceError, DeviceFault, OutOfMemory) as error:
        print(error, file=sys.stderr, flush=True)
        sys.exit(FULL_STATUS if isinstance(error, OutOfMemory) else 1)
    print(f"\0{msgspec.json.encode(answer).decode()}\0", flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
