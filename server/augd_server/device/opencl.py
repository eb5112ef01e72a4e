"""The one module that calls pyopencl: list, allocate, copy, compile, launch, wait."""

import contextlib
import struct
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from augd_protocol.errors import DeviceError

Bytes = npt.NDArray[np.uint8]
Buffer = cl.Buffer
Event = cl.Event

_SHORTEST_NAP, _LONGEST_NAP = 20e-6, 500e-6


class OutOfMemory(Exception):
    """The device had no room. It is still usable."""


class DeviceFault(Exception):
    """The device failed, and its context can no longer be trusted."""


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    name: str
    kind: str
    platform: str
    driver: str
    memory: int
    largest_buffer: int


class Arguments(NamedTuple):
    """What every kernel takes: see KERNEL in arrays.cl."""

    exchange: Buffer
    arena: Buffer
    scratch_start: int
    table_start: int
    directory: int
    first_unit: int


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except (cl.MemoryError, MemoryError) as error:
        raise OutOfMemory(str(error)) from error
    except cl.Error as error:
        if error.code == cl.status_code.OUT_OF_HOST_MEMORY:
            raise OutOfMemory(str(error)) from error
        raise DeviceFault(str(error)) from error


def _handles() -> list[cl.Device]:
    found: list[cl.Device] = []
    # No driver at all, and a driver with no device, are both reported as errors.
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return found


def list_devices() -> list[DeviceInfo]:
    def kind(handle: cl.Device) -> str:
        if handle.type & cl.device_type.CPU:
            return "cpu"
        return "gpu" if handle.type & cl.device_type.GPU else "other"

    return [
        DeviceInfo(
            index=index,
            name=handle.name.strip(),
            kind=kind(handle),
            platform=handle.platform.name.strip(),
            driver=handle.driver_version.strip(),
            memory=handle.global_mem_size,
            largest_buffer=handle.max_mem_alloc_size,
        )
        for index, handle in enumerate(_handles())
    ]


class Kernel:
    def __init__(self, handle: cl.Kernel) -> None:
        self.handle = handle
        self.lock = threading.Lock()  # arguments are state on the kernel until it is enqueued


class Device:
    """One context on one device."""

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        with _translated_errors():
            self._context = cl.Context([_handles()[info.index]])

    def allocate(self, size: int) -> Buffer:
        with _translated_errors():
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def wrap(self, host: Bytes) -> Buffer:
        """A buffer that is `host` itself, on a CPU device. The buffer keeps `host` alive."""
        with _translated_errors():
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=host)

    def compile(self, source: str, options: Sequence[str], names: Sequence[str]) -> dict[str, Kernel]:
        try:
            # Drivers chatter in the build log of a good program.
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._context, source).build(list(options))
            return {name: Kernel(cl.Kernel(program, name)) for name in names}
        except cl.Error as error:
            raise DeviceError(f"{self.info.name} could not compile {', '.join(names)}: {error}") from None

    def queue(self, *, polling: bool) -> "Queue":
        with _translated_errors():
            return Queue(cl.CommandQueue(self._context), polling)


class Queue:
    """An in-order stream of work, for one thread. Separate queues overlap."""

    def __init__(self, handle: cl.CommandQueue, polling: bool) -> None:
        self._handle = handle
        self._polling = polling

    def pinned(self, size: int) -> Bytes:
        """Host memory that the device copies to and from at full speed."""
        with _translated_errors():
            buffer = cl.Buffer(self._handle.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            access: Any = cl.map_flags.READ | cl.map_flags.WRITE
            host: Any = cl.enqueue_map_buffer(self._handle, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
        return np.asarray(host)

    # Keep the events of both copies until `wait` returns: dropping one waits with the GIL held.
    def upload(self, buffer: Buffer, offset: int, host: Bytes) -> Event:
        with _translated_errors():
            event = cl.enqueue_copy(self._handle, buffer, host, dst_offset=offset, is_blocking=False)
            self._handle.flush()
        return event

    def download(self, buffer: Buffer, offset: int, host: Bytes) -> Event:
        with _translated_errors():
            event = cl.enqueue_copy(self._handle, host, buffer, src_offset=offset, is_blocking=False)
            self._handle.flush()
        return event

    def launch(self, kernel: Kernel, arguments: Arguments, units: int, records: int, group: int) -> Event:
        with kernel.lock, _translated_errors():
            kernel.handle.set_arg(0, arguments.exchange)
            kernel.handle.set_arg(1, arguments.arena)
            for position, code in enumerate("QQII", start=2):
                kernel.handle.set_arg(position, struct.pack(code, arguments[position]))
            return cl.enqueue_nd_range_kernel(self._handle, kernel.handle, (units, records), (group, 1))

    def wait(self, event: Event) -> None:
        with _translated_errors():
            if self._polling:
                # NVIDIA's own wait is reported to spin a core, which the loader's workers need.
                self._handle.flush()
                nap = _SHORTEST_NAP
                while event.command_execution_status > cl.command_execution_status.COMPLETE:
                    time.sleep(nap)
                    nap = min(1.5 * nap, _LONGEST_NAP)
            try:
                event.wait()
            except cl.Error as error:
                # NVIDIA allocates a buffer at its first use, and may report the failure only here.
                if int(event.command_execution_status) == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
                    raise OutOfMemory(str(error)) from error
                raise

    def finish(self) -> None:
        with _translated_errors():
            self._handle.finish()
