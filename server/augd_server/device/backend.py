"""An open device, with its memory and how the server drives it."""

import numpy as np

from augd_protocol.layout import ALIGNMENT
from augd_protocol.limits import Limits, format_size

from ..kernels import profiles
from .interface import PART_ALIGNMENT, Buffer, Bytes, Device, DeviceInfo
from .pace import Pace
from .pool import Arena, Pool

_LEAST_WORKING_MEMORY = 512 * 10**6


class Backend:
    """`memory` is a cap, under which memory is taken as it is needed. Without one, a GPU's is taken now, in one block.

    PyTorch never gives back what it takes, so what is free as training starts will not be free later.
    """

    def __init__(
        self,
        device: Device,
        profile: profiles.Profile,
        cpu_threads: int,
        memory: int | None,
        *,
        in_one_block: bool = False,
    ) -> None:
        self.device = device
        self.info = device.info
        self.profile = profile
        self.pace = Pace(profile.turn_cost)
        self.cpu_threads = cpu_threads if self.info.kind == "cpu" else None
        # On the CPU, the thread that drives a request computes it too.
        self.requests_at_once = min(profile.threads, self.cpu_threads or profile.threads)
        # Whether kernels work directly in host memory. The GPU profile never does, so a CPU can test its copies.
        self.direct = profile is profiles.CPU and self.info.kind == "cpu"
        self.whole_memory = device.whole_memory if self.direct else None
        self.own_threads = 0 if self.whole_memory is None else cpu_threads  # of the built-in device alone
        self._block: Buffer | None = None
        if (in_one_block or memory is None) and not self.direct:
            self.pool = Pool(memory or working_memory(self.info), PART_ALIGNMENT)
            self._block = device.allocate(self.pool.cap)
        else:
            self.pool = Pool(min(memory or Limits().memory, self.info.largest_buffer))

    @property
    def description(self) -> str:
        info, memory = self.info, f"{'up to' if self._block is None else 'with'} {format_size(self.pool.cap)}"
        return f"device {info.index}: {info.name} ({info.platform}), {self.profile.name} profile, {memory}"

    @property
    def held(self) -> int:
        return self.pool.held if self._block is None else self.pool.cap

    def free_idle_memory(self) -> None:
        if self._block is None:
            self.pool.free_idle()

    def allocate(self, arena: Arena) -> None:
        """Gives the arena a buffer, and the host memory that it is if the device works there."""
        self.pool.free_dropped()
        if self._block is not None:
            arena.buffer = self.device.part(self._block, arena.start, arena.size)
        elif self.direct:
            arena.host = aligned_bytes(arena.size)
            arena.buffer = self.device.wrap(arena.host)
        else:
            arena.buffer = self.device.allocate(arena.size)


def working_memory(info: DeviceInfo) -> int:
    size = min(max(_LEAST_WORKING_MEMORY, info.memory // 20), info.memory // 4, info.largest_buffer, Limits().memory)
    return size - size % PART_ALIGNMENT


def aligned_bytes(size: int) -> Bytes:
    padded = np.empty(size + ALIGNMENT, np.uint8)
    skip = -padded.ctypes.data % ALIGNMENT
    return padded[skip : skip + size]
