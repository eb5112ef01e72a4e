"""An open device with its profile and kernels."""

import numpy as np

from augd_protocol.errors import DeviceError
from augd_protocol.layout import ALIGNMENT

from . import profiles
from .kernels import Kernels
from .opencl import Arguments, Buffer, Bytes, Device, DeviceInfo


class Backend:
    def __init__(self, info: DeviceInfo, profile: str = "auto") -> None:
        self.info = info
        self.profile = profiles.BY_NAME.get(profile, profiles.CPU if info.kind == "cpu" else profiles.GPU)
        # Whether kernels work directly in host memory. The GPU profile never does, so PoCL can test its copies.
        self.direct = self.profile is profiles.CPU and info.kind == "cpu"
        self.device = Device(info)
        self.kernels = Kernels(self.device, self.profile)

    def allocate(self, size: int) -> tuple[Buffer, Bytes | None]:
        """A buffer, and the host memory that it is if the device works there."""
        if not self.direct:
            return self.device.allocate(size), None
        padded = np.empty(size + ALIGNMENT, np.uint8)
        skip = -padded.ctypes.data % ALIGNMENT
        host = padded[skip : skip + size]
        return self.device.wrap(host), host

    def probe(self) -> None:
        """Runs a real kernel. PoCL aborts the process here if it cannot link."""
        squares = np.zeros(2 * self.profile.group, np.uint32)
        queue = self.device.queue(polling=False)
        buffer = self.device.allocate(squares.nbytes)
        arguments = Arguments(buffer, buffer, 0, 0, 0, 0)
        queue.launch(self.kernels["probe"], arguments, squares.size, 1, self.profile.group)
        queue.wait(queue.download(buffer, 0, squares.view(np.uint8)))
        if not np.array_equal(squares, np.arange(squares.size) ** 2):
            raise DeviceError(f"{self.info.name} ran a kernel and gave a wrong result")
