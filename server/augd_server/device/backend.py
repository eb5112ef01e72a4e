"""An open device, with how the server drives it."""

import numpy as np

from augd_protocol.layout import ALIGNMENT

from ..kernels import profiles
from .interface import Buffer, Bytes, Device
from .pace import Pace


class Backend:
    def __init__(self, device: Device, profile: profiles.Profile, cpu_threads: int) -> None:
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
        self.passed_over: list[str] = []  # why each better device is not in use

    def allocate(self, size: int) -> tuple[Buffer, Bytes | None]:
        """A buffer, and the host memory that it is if the device works there."""
        if not self.direct:
            return self.device.allocate(size), None
        host = aligned_bytes(size)
        return self.device.wrap(host), host


def aligned_bytes(size: int) -> Bytes:
    padded = np.empty(size + ALIGNMENT, np.uint8)
    skip = -padded.ctypes.data % ALIGNMENT
    return padded[skip : skip + size]
