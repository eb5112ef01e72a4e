"""What the server asks of a device: allocate, copy, launch and wait."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
# Each device has its own kinds of these, and the server only hands them back.
Buffer = Any
Event = Any

PART_ALIGNMENT = 4096  # the most that any driver asks of a part's start


class OutOfMemory(Exception):
    """The device had no room. It is still usable."""


class DeviceFault(Exception):
    """The device failed, and its context can no longer be trusted."""


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    name: str
    kind: str  # "gpu", "cpu" or "other"
    platform: str
    driver: str
    memory: int
    largest_buffer: int
    compute_units: int = 1
    unified_memory: bool = False  # it has only the host's memory, as an integrated GPU does
    exclusive: bool = False  # it admits one process at a time


class Arguments(NamedTuple):
    """What every kernel takes: see KERNEL in arrays.cl."""

    exchange: Buffer
    arena: Buffer
    scratch_start: int
    table_start: int
    directory: int
    first_unit: int


class Queue(ABC):
    """An in-order stream of work, for one thread. Separate queues overlap."""

    @abstractmethod
    def pinned(self, size: int) -> Bytes:
        """Host memory that the device copies to and from at full speed."""

    @abstractmethod
    def upload(self, buffer: Buffer, offset: int, host: Bytes) -> Event:
        """`host` must stay as it is until this has been waited for."""

    @abstractmethod
    def download(self, buffer: Buffer, offset: int, host: Bytes) -> Event: ...

    @abstractmethod
    def copy(self, target: Buffer, target_offset: int, source: Buffer, source_offset: int, size: int) -> Event:
        """From one buffer to another, on the device."""

    @abstractmethod
    def launch(self, kernel: str, arguments: Arguments, units: int, records: int, cost: float) -> Event:
        """Runs `units` work-items on each of `records`. `cost` is about how many voxels that samples."""

    @abstractmethod
    def wait(self, event: Event) -> None:
        """Raises if it, or anything before it, has failed."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all that is queued."""


class Device(ABC):
    """An open device, with the kernels of one launch profile."""

    info: DeviceInfo
    # A buffer that starts at address 0, on a device whose kernels can reach any of the server's memory.
    whole_memory: Buffer | None = None

    @abstractmethod
    def allocate(self, size: int) -> Buffer: ...

    @abstractmethod
    def part(self, buffer: Buffer, start: int, size: int) -> Buffer:
        """A buffer that is a stretch of another, and takes no memory of its own."""

    @abstractmethod
    def wrap(self, host: Bytes) -> Buffer:
        """A buffer that is `host` itself, on a CPU device. The buffer keeps `host` alive."""

    @abstractmethod
    def queue(self, *, polling: bool) -> Queue:
        """With `polling`, its waits sleep and look again, and never spin."""
