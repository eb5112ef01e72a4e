"""The CPU behind the device interface. Its work is done by the time that a call returns."""

import ctypes
import os
from typing import NamedTuple

from augd_protocol.errors import DeviceError

from ... import system
from ...kernels import programs
from ...kernels.profiles import Profile
from ..backend import aligned_bytes
from ..interface import Arguments, Bytes, Device, DeviceInfo, Queue
from . import library
from .threads import Threads

PLATFORM = "augd"


class HostBuffer(NamedTuple):
    host: Bytes
    address: int


def describe(index: int) -> DeviceInfo:
    """Listed even where there is no library, so that trying it says why."""
    try:
        level = _load()[1][-1]
    except DeviceError:
        level = "no kernels"
    memory = system.physical_memory()
    return DeviceInfo(index, f"CPU ({level})", "cpu", PLATFORM, "built in", memory, memory, os.cpu_count() or 1, True)


def _load() -> tuple[ctypes.CDLL, tuple[str, ...]]:
    """The library, and the instruction sets in it that this processor has."""
    target = library.TARGETS.get(library.host_name())
    if target is None:
        raise DeviceError(
            f"augd has no CPU kernels for {library.host_name()}. Install an OpenCL driver: for the CPU, "
            "Debian's `pocl-opencl-icd` or conda-forge's `pocl-cpu`."
        )
    path = library.FOLDER / target.file_name
    if not library.is_current(path):
        state = "was built from other sources" if path.exists() else "is missing"
        raise DeviceError(f"{path} {state}. In a checkout, run `make kernels`. Without make, install augd again.")
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise DeviceError(f"{error}. {system.IF_KERNELS_DO_NOT_LOAD}") from None
    return loaded, target.levels[: loaded.augd_level() + 1]


class NativeDevice(Device):
    whole_memory = HostBuffer(aligned_bytes(0), 0)

    def __init__(self, info: DeviceInfo, profile: Profile, threads: int) -> None:
        self.info = info
        loaded, levels = _load()
        built = library.TARGETS[library.host_name()].levels_of(profile)
        prefix = library.symbol_prefix(profile, [level for level in levels if level in built][-1])
        kernels = {name: ctypes.cast(loaded[prefix + name], ctypes.c_void_p).value or 0 for name in programs.BY_KERNEL}
        self._queue = NativeQueue(kernels | {programs.WHOLE_JOBS: 0}, Threads(loaded, threads, list(kernels.values())))

    def allocate(self, size: int) -> HostBuffer:
        return self.wrap(aligned_bytes(size))

    def part(self, buffer: HostBuffer, start: int, size: int) -> HostBuffer:
        return self.wrap(buffer.host[start : start + size])

    def wrap(self, host: Bytes) -> HostBuffer:
        return HostBuffer(host, host.ctypes.data)

    def queue(self, *, polling: bool) -> Queue:
        return self._queue  # nothing ever waits in it, so threads can share it


class NativeQueue(Queue):
    def __init__(self, kernels: dict[str, int], threads: Threads) -> None:
        self._kernels = kernels
        self._threads = threads

    def pinned(self, size: int) -> Bytes:
        return aligned_bytes(size)

    def upload(self, buffer: HostBuffer, offset: int, host: Bytes) -> None:
        buffer.host[offset : offset + host.size] = host

    def download(self, buffer: HostBuffer, offset: int, host: Bytes) -> None:
        host[:] = buffer.host[offset : offset + host.size]

    def copy(self, target: HostBuffer, target_offset: int, source: HostBuffer, source_offset: int, size: int) -> None:
        self.upload(target, target_offset, source.host[source_offset : source_offset + size])

    def launch(self, kernel: str, arguments: Arguments, units: int, records: int, cost: float) -> None:
        self._threads.run(self._kernels[kernel], arguments, units, records, cost)

    def wait(self, event: None) -> None:
        pass

    def finish(self) -> None:
        pass
