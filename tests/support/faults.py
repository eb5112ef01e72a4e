"""The real server on a device that misbehaves on request: `python -m tests.support.faults serve ...`.

Files in the folder $FAULTS say how. Only the kernels behind `augd.Blur` are affected, so other work goes on.
"""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path

from tests.support.systems import leave_no_core_dump

COMMAND = [sys.executable, "-m", "tests.support.faults"]
_AFFECTED = "filter", "long_filter"


class Faults:
    """The test's end. A fault is `hold`, `fault`, `abort`, or `full` with the allocations to refuse."""

    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "launches").touch()

    def set(self, name, count=0):
        (self.folder / name).write_text(str(count))

    def clear(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def is_set(self, name):
        return (self.folder / name).exists()

    @contextlib.contextmanager
    def holding(self):
        """The affected kernel does not end until this block does."""
        self.clear("held")
        self.set("hold")
        try:
            yield
        finally:
            self.clear("hold")

    def is_held(self):
        return self.is_set("held")

    def launches(self):
        return (self.folder / "launches").read_text().split()

    def for_private_server(self, *more):
        """Variables under which a program's private server has these faults, after the statements in `more`."""
        lines = ["from tests.support import faults", "faults.install()", *more]
        code = "import sys\nif 'augd_server.private' in sys.orig_argv:\n" + "".join(f"    {line}\n" for line in lines)
        return at_start_up(self.folder, code) | {"FAULTS": str(self.folder)}


def at_start_up(folder, code):
    """Variables under which every Python first runs this code."""
    Path(folder, "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2]), os.getenv("PYTHONPATH", "")])}


def install():
    from augd_server.device import backend, interface
    from augd_server.device.native.device import NativeQueue
    from augd_server.device.opencl.device import OpenCLQueue
    from augd_server.execution import engine
    from augd_server.lowering import launches
    from augd_server.selection import known_answers

    faults = Faults(os.environ["FAULTS"])
    allocate = backend.Backend.allocate
    leave_no_core_dump()

    def faulty_launch(queue, launch, name, *arguments):
        with (faults.folder / "launches").open("a") as journal:
            print(name, file=journal)
        if name in _AFFECTED:
            while faults.is_set("hold"):
                faults.set("held")
                time.sleep(0.01)
            if faults.is_set("abort"):
                os.abort()
            if faults.is_set("fault"):
                raise interface.DeviceFault("clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES")
        return launch(queue, name, *arguments)

    def faulty_allocate(device, arena):
        for name, error in (("full", interface.OutOfMemory), ("host-full", MemoryError)):
            if faults.is_set(name) and (left := int((faults.folder / name).read_text())):
                faults.set(name, left - 1)
                raise error("MEM_OBJECT_ALLOCATION_FAILURE")
        return allocate(device, arena)

    for queue in (NativeQueue, OpenCLQueue):
        queue.launch = functools.partialmethod(faulty_launch, queue.launch)
    backend.Backend.allocate = faulty_allocate
    engine._SMALL = 0  # a kernel that can be held is not a moment's work
    launches._LARGEST_WHOLE_JOB = -1  # each launch then names its kernel
    known_answers.check = lambda *_: None  # the faults are for a device that is already serving
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "4"  # other work goes on beside a held kernel, even on one core


if __name__ == "__main__":
    from augd_cli import main

    install()
    main(prog_name="augd")
