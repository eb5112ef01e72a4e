"""OpenCL behind the device interface."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from augd_protocol.errors import DeviceError

from ...kernels import programs
from ...kernels.profiles import Profile
from ..interface import Arguments, Bytes, Device, DeviceFault, DeviceInfo, OutOfMemory, Queue
from . import binaries, nvidia

log = logging.getLogger(__name__)

_SHORTEST_NAP, _USUAL_NAP, _LONGEST_NAP = 20e-6, 500e-6, 0.1
_ARGUMENT_TYPES = None, None, np.uint64, np.uint64, np.uint32, np.uint64
_COMPLETE = int(cl.command_execution_status.COMPLETE)
# Without -w, PoCL prints a bare count of its warnings into the log.
_OPTIONS = ("-cl-std=CL1.2", "-w")
_EMULATED_GPU = "Microsoft Basic Render Driver"  # software, which must not be preferred to our own CPU kernels
_NO_ROOM = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY


@contextlib.contextmanager
def _translated_errors(*, allocating: bool = False) -> Iterator[None]:
    """NVIDIA reports a full card and a crashed kernel alike, as OUT_OF_RESOURCES. What we were doing tells which."""
    try:
        yield
    except cl.Error as error:
        if error.code in _NO_ROOM or (allocating and error.code == cl.status_code.OUT_OF_RESOURCES):
            raise OutOfMemory(str(error)) from error
        raise DeviceFault(str(error)) from error
    except MemoryError as error:
        raise OutOfMemory(str(error)) from error


def _handles() -> list[cl.Device]:
    found: list[cl.Device] = []
    # No driver at all, and a driver with no device, are both reported as errors.
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return found


def list_devices(*, with_modes: bool = False) -> list[DeviceInfo]:
    """`with_modes` finds which are `exclusive`, for which it loads another driver."""

    def is_exclusive(handle: cl.Device) -> bool:
        if not (with_modes and "NVIDIA" in handle.platform.name):
            return False
        buses = nvidia.exclusive_buses()
        with contextlib.suppress(cl.Error):
            return handle.pci_bus_id_nv in buses
        return bool(buses)

    def kind(handle: cl.Device) -> str:
        if handle.name.strip() == _EMULATED_GPU:
            return "other"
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
            compute_units=handle.max_compute_units,
            unified_memory=bool(handle.host_unified_memory),
            exclusive=is_exclusive(handle),
        )
        for index, handle in enumerate(_handles())
    ]


class Kernel(NamedTuple):
    handle: cl.Kernel
    lock: threading.Lock  # arguments are state on the kernel until it is enqueued


class OpenCLDevice(Device):
    """One context on one device. It compiles every program at once, so that none can fail to hours later."""

    def __init__(self, info: DeviceInfo, profile: Profile) -> None:
        self.info = info
        self.profile = profile
        self.kernels: dict[str, Kernel] = {}
        if (info.index, info.name, info.platform) not in [
            (each.index, each.name, each.platform) for each in list_devices()
        ]:
            raise DeviceFault("the driver's list of devices has changed")
        with _translated_errors(allocating=True):
            self.context = cl.Context([_handles()[info.index]])
            self._first_use = cl.CommandQueue(self.context)
        for program in programs.PROGRAMS:
            self._compile(program)

    def allocate(self, size: int) -> cl.Buffer:
        with _translated_errors(allocating=True):
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
            # Drivers allocate at a buffer's first use, and a failure among kernels would look like a crash.
            cl.enqueue_copy(self._first_use, buffer, np.zeros(1, np.uint8), is_blocking=True)
        return buffer

    def part(self, buffer: cl.Buffer, start: int, size: int) -> cl.Buffer:
        with _translated_errors(allocating=True):
            return buffer.get_sub_region(start, size)

    def wrap(self, host: Bytes) -> cl.Buffer:
        with _translated_errors(allocating=True):
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=host)

    def queue(self, *, polling: bool) -> "OpenCLQueue":
        with _translated_errors(allocating=True):
            return OpenCLQueue(self, cl.CommandQueue(self.context), polling)

    def _compile(self, program: programs.Program) -> None:
        began, names = time.perf_counter(), ", ".join(program.kernels)
        try:
            options = [*_OPTIONS, *program.macros(self.profile)]
            built = binaries.build(self.context, program.source(self.profile), options)
            for name in program.kernels:
                self.kernels[name] = Kernel(cl.Kernel(built, name), threading.Lock())
                self.kernels[name].handle.set_scalar_arg_dtypes(_ARGUMENT_TYPES)
        except cl.Error as error:
            raise DeviceError(f"{self.info.name} could not compile {names}: {error}") from None
        log.debug("built %s in %.2f s", names, time.perf_counter() - began)


class OpenCLQueue(Queue):
    """Its events are numbers. It keeps OpenCL's until they end, since dropping one sooner waits with the GIL held."""

    def __init__(self, device: OpenCLDevice, handle: cl.CommandQueue, polling: bool) -> None:
        self._device = device
        self._handle = handle
        self._polling = polling
        self._pending: deque[cl.Event] = deque()
        self._ended = 0

    def pinned(self, size: int) -> Bytes:
        with _translated_errors(allocating=True):
            buffer = cl.Buffer(self._handle.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            access: Any = cl.map_flags.READ | cl.map_flags.WRITE
            host: Any = cl.enqueue_map_buffer(self._handle, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
        return np.asarray(host)

    def upload(self, buffer: cl.Buffer, offset: int, host: Bytes) -> int:
        with _translated_errors():
            event = self._add(cl.enqueue_copy(self._handle, buffer, host, dst_offset=offset, is_blocking=False))
            self._handle.flush()
        return event

    def download(self, buffer: cl.Buffer, offset: int, host: Bytes) -> int:
        with _translated_errors():
            event = self._add(cl.enqueue_copy(self._handle, host, buffer, src_offset=offset, is_blocking=False))
            self._handle.flush()
        return event

    def copy(self, target: cl.Buffer, target_offset: int, source: cl.Buffer, source_offset: int, size: int) -> int:
        with _translated_errors():
            return self._add(
                cl.enqueue_copy(
                    self._handle, target, source, byte_count=size, src_offset=source_offset, dst_offset=target_offset
                )
            )

    def launch(self, kernel: str, arguments: Arguments, units: int, records: int, cost: float) -> int:
        (handle, lock), group = self._device.kernels[kernel], self._device.profile.group
        with lock, _translated_errors():
            handle.set_args(*arguments)
            return self._add(cl.enqueue_nd_range_kernel(self._handle, handle, (units, records), (group, 1)))

    def wait(self, event: int) -> None:
        """Looks at every event up to this one. A later command can succeed after an earlier one has failed."""
        with _translated_errors():
            self._handle.flush()
            began = time.perf_counter()
            while self._ended < event:
                oldest = self._pending[0]
                if not self._polling:
                    with contextlib.suppress(cl.Error):  # its status says more
                        oldest.wait()
                # NVIDIA's own wait is reported to spin a core, which the loader's workers need.
                while (status := int(oldest.command_execution_status)) > _COMPLETE:
                    waited = time.perf_counter() - began
                    time.sleep(max(_SHORTEST_NAP, min(waited / 2, _USUAL_NAP), min(waited / 50, _LONGEST_NAP)))
                self._pending.popleft()
                self._ended += 1
                if status != _COMPLETE:
                    # A kernel's own memory is allocated as it starts, and a failure may be reported only here.
                    failure = OutOfMemory if status in _NO_ROOM else DeviceFault
                    raise failure(f"a command ended with OpenCL's status {status}")

    def finish(self) -> None:
        with _translated_errors():
            self._handle.finish()
        last = self._ended + len(self._pending)
        try:
            self.wait(last)
        finally:  # one failure is reported once, though it fails all that follows it
            self._pending.clear()
            self._ended = last

    def _add(self, event: cl.Event) -> int:
        self._pending.append(event)
        return self._ended + len(self._pending)
