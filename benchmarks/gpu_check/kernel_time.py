"""Each kernel's time by an OpenCL device's own clock, which leaves out launching and waiting.

`python -m benchmarks.gpu_check.kernel_time serve ...` is the real server, which writes each launch's time to $TIMES.
"""

import collections
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.servers import Server


@contextlib.contextmanager
def timed_server(device):
    """Gives the server, and a function from a call that takes a key to the median milliseconds of each kernel in it."""

    def kernel_ms(call, keys):
        calls = []
        for key in keys:
            journal.write_text("")
            call(key)
            calls.append(collections.Counter())
            for kernel, nanoseconds in map(str.split, journal.read_text().splitlines()):
                calls[-1][kernel] += int(nanoseconds) / 1e6
        return {kernel: statistics.median(each[kernel] for each in calls) for kernel in calls[0]}

    with tempfile.TemporaryDirectory() as folder:
        journal, command = Path(folder, "times"), [sys.executable, "-m", __name__]
        with Server("--device", device, "--profile=gpu", command=command, TIMES=str(journal)) as server:
            yield server, kernel_ms


if __name__ == "__main__":
    from augd_cli import main
    from augd_server.device.opencl import environment
    from augd_server.selection import choice

    choice.list_devices()  # which tells the drivers what they must know before they load
    environment.prepare(os.cpu_count())

    import pyopencl as cl

    from augd_server.device.opencl.device import OpenCLDevice, OpenCLQueue

    class TimedQueue(OpenCLQueue):
        def __init__(self, device, polling):
            handle = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            super().__init__(device, handle, polling)

        def launch(self, kernel, *arguments):
            number = super().launch(kernel, *arguments)
            event = self._pending[-1]
            self.wait(number)
            with Path(os.environ["TIMES"]).open("a") as journal:
                print(kernel, event.profile.end - event.profile.start, file=journal)
            return number

    OpenCLDevice.queue = lambda device, *, polling: TimedQueue(device, polling)
    main(prog_name="augd")
