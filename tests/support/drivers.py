"""Makes a real OpenCL runtime's CPU devices pass for GPUs, in every process of a server, and breaks some of them.

Every failure is put into pyopencl, so all of augd's own code meets it.
"""

import ctypes
import dataclasses
import os
import threading
import time
import weakref
from pathlib import Path

from tests.support.faults import at_start_up
from tests.support.systems import leave_no_core_dump

SOON_HUNG = "take_for_hung_after(seconds=4)"
_NO_ROOM = "MEM_OBJECT_ALLOCATION_FAILURE"


def as_gpus(folder, opencl, count=1, *statements):
    """Variables under which there are `count` GPUs. The statements are calls of this module's functions."""
    lines = ["from tests.support.drivers import *", "pass_for_gpus()", *statements]
    code = "import sys\nif any(word.startswith('augd_') for word in sys.orig_argv):\n"
    # Each test remembers its own trials, and all share the compiled kernels.
    caches = {"XDG_CACHE_HOME": str(folder), "POCL_CACHE_DIR": os.path.expanduser("~/.cache/augd/pocl")}
    variables = at_start_up(folder, code + "".join(f"    {line}\n" for line in lines))
    return opencl | caches | variables | {"POCL_DEVICES": " ".join(["cpu"] * count), "FAULTS": str(folder)}


def pass_for_gpus():
    from augd_server import lifecycle
    from augd_server.execution import card

    os.environ["PYOPENCL_NO_CACHE"] = "1"  # as a server sets it, before it would import pyopencl
    report(kind="gpu", unified_memory=False)
    # PoCL may have everything to compile, on a busy core, and compiles again for a large launch.
    lifecycle._SECONDS_FOR_CARD = 250
    card._LOOKS_AT_A_SLOW_START = None
    take_for_hung_after(250)
    take_for_blocked_after(250)


def report(**facts):
    from augd_server.device.opencl import device

    listed = device.list_devices
    device.list_devices = lambda **options: [
        dataclasses.replace(each, name=f"card {each.index}", **facts) for each in listed(**options)
    ]


def take_for_hung_after(seconds):
    from augd_server.execution import card

    card._LOOKS_AT_A_HANG = seconds / card._LOOK_EVERY


def take_for_blocked_after(seconds):
    from augd_server.execution import watchdog

    watchdog.SECONDS = seconds


def try_again_soon():
    from augd_server.execution import pauses

    pauses.FIRST = 0.25


def _is_set(name):
    return Path(os.environ["FAULTS"], name).exists()


def _error(routine, status):
    import pyopencl as cl

    code = getattr(cl.status_code, status)
    return (cl.MemoryError if "ALLOCATION" in status else cl.RuntimeError)(cl._cl._ErrorRecord(routine, code, ""))


def fail_on_request():
    """The card does what `Faults` says, in any process.

    | fault | |
    |---|---|
    | full | allocations and launches find no room |
    | full at the start of a kernel | the launch is accepted, and its event fails. Later commands succeed |
    | lost | launches and copies fail as they do after a kernel has crashed |
    | hung | kernels do not start until the fault is cleared |
    | abort | the driver ends the process at a launch |
    | blocked | a launch does not return, and holds the GIL |
    | no compiler | builds fail |
    | cannot copy | copies on the card fail |
    """
    import pyopencl as cl

    launch, copy, build = cl.enqueue_nd_range_kernel, cl.enqueue_copy, cl.Program.build
    leave_no_core_dump()

    def open_later(gate):
        while _is_set("hung"):
            time.sleep(0.02)
        gate.set_status(cl.command_execution_status.COMPLETE)

    def faulty_launch(queue, *arguments):
        if _is_set("blocked"):
            ctypes.PyDLL(None).sleep(200)
        if _is_set("lost, the first card") and queue.device == queue.device.platform.get_devices()[0]:
            raise _error("clEnqueueNDRangeKernel", "INVALID_COMMAND_QUEUE")
        if _is_set("abort"):
            os.abort()
        if _is_set("full") or _is_set("lost"):
            raise _error("clEnqueueNDRangeKernel", "OUT_OF_RESOURCES" if _is_set("lost") else _NO_ROOM)
        if _is_set("hung"):
            gate = cl.UserEvent(queue.context)
            threading.Thread(target=open_later, args=[gate], daemon=True).start()
            return launch(queue, *arguments, wait_for=[gate])
        if _is_set("full at the start of a kernel") and not getattr(this_thread, "has_failed", False):
            this_thread.has_failed, failed = True, cl.UserEvent(queue.context)
            failed.set_status(cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE)
            return failed
        return launch(queue, *arguments)

    def faulty_copy(*arguments, **options):
        # Only a buffer's first use blocks, and that is when NVIDIA's driver allocates it.
        if _is_set("full") and options.get("is_blocking"):
            raise _error("clEnqueueWriteBuffer", _NO_ROOM)
        if _is_set("lost") or (_is_set("cannot copy") and "byte_count" in options):
            raise _error("clEnqueueWriteBuffer", "OUT_OF_RESOURCES")
        return copy(*arguments, **options)

    def faulty_build(*arguments):
        if _is_set("no compiler"):
            raise _error("clBuildProgram", "BUILD_PROGRAM_FAILURE")
        return build(*arguments)

    this_thread = threading.local()
    cl.enqueue_nd_range_kernel, cl.enqueue_copy, cl.Program.build = faulty_launch, faulty_copy, faulty_build


def note_memory():
    """The file `memory-PID` has a line for each change in the bytes of a process's buffers on the card."""
    import pyopencl as cl

    def note(size):
        with Path(os.environ["FAULTS"], f"memory-{os.getpid()}").open("a") as journal:
            print(size, file=journal)

    class Buffer(cl.Buffer):
        def __init__(self, context, flags, size):
            super().__init__(context, flags, size)
            if not flags & cl.mem_flags.ALLOC_HOST_PTR:
                note(size)
                weakref.finalize(self, note, -size)

    cl.Buffer = Buffer


def break_transfers(how):
    import pyopencl as cl

    copy, launch, part = cl.enqueue_copy, cl.enqueue_nd_range_kernel, cl.Buffer.get_sub_region

    def refuse(*_):
        raise _error(how, "INVALID_OPERATION")

    def faulty_copy(queue, target, source, **options):
        within = isinstance(target, cl.Buffer) and isinstance(source, cl.Buffer)
        if within and how == "copy raises":
            refuse()
        ignored = {"upload ignores its offset": "dst_offset", "download ignores its offset": "src_offset"}.get(how)
        options.pop("src_offset" if within and how == "copy ignores its offset" else not within and ignored, None)
        return copy(queue, target, source, **options)

    cl.enqueue_copy = faulty_copy
    if how == "finish raises":
        cl.CommandQueue.finish = refuse
    if how == "parts ignore their start":
        cl.Buffer.get_sub_region = lambda buffer, _, size: part(buffer, 0, size)
    if how == "only the main thread works":
        is_main = lambda: threading.current_thread() is threading.main_thread()  # noqa: E731
        cl.enqueue_nd_range_kernel = lambda *arguments: (launch if is_main() else refuse)(*arguments)


def slow_the_cpu_device():
    from augd_server.device.native.device import NativeQueue

    launch = NativeQueue.launch
    NativeQueue.launch = lambda *arguments: time.sleep(0.3 * (arguments[-1] > 2**19)) or launch(*arguments)


def slow_the_card():
    import pyopencl as cl

    launch = cl.enqueue_nd_range_kernel
    cl.enqueue_nd_range_kernel = lambda *arguments: time.sleep(0.2 * (arguments[2][0] > 2**16)) or launch(*arguments)


def be_nvidias(*modes):
    """Card n is on PCI bus 40 + n, and has the nth compute mode. CUDA lists them the other way round."""
    import pyopencl as cl

    class Cuda:
        def cuInit(self, _):
            return 0

        def cuDeviceGetCount(self, count):
            count._obj.value = len(modes)

        def cuDeviceGet(self, card, number):
            card._obj.value = len(modes) - 1 - number

        def cuDeviceGetAttribute(self, value, attribute, card):
            value._obj.value = {20: modes[card.value], 33: 40 + card.value}[attribute]

    load = ctypes.CDLL
    ctypes.CDLL = lambda name, *more, **options: Cuda() if "cuda" in str(name) else load(name, *more, **options)
    cl.Platform.name = "NVIDIA CUDA"
    cl.Device.pci_bus_id_nv = property(lambda handle: 40 + handle.platform.get_devices().index(handle))


def keep_no_programs():
    """As AMD's driver. The file `builds` has a line for each program that is built from source."""
    import pyopencl as cl

    from augd_server.device.opencl import binaries

    start = cl.Program.__init__

    def noting(program, *arguments):
        with Path(os.environ["FAULTS"], "builds").open("a") as journal:
            journal.write("source\n" * isinstance(arguments[-1], str))
        start(program, *arguments)

    binaries.has_src_build_cache, cl.Program.__init__ = lambda _: False, noting


def miscompile_cubic(index):
    from augd_server.device.opencl.device import OpenCLDevice
    from augd_server.kernels import programs

    start, source = OpenCLDevice.__init__, programs.Program.source

    def broken_start(self, info, profile):
        if info.index == index:
            programs.Program.source = lambda *arguments: source(*arguments).replace("3.0f * after", "2.0f * after")
        start(self, info, profile)

    OpenCLDevice.__init__ = broken_start


def abort_in(name):
    """As a broken driver does, in pyopencl's function of that name."""
    import pyopencl

    leave_no_core_dump()
    setattr(pyopencl, name, lambda *_: os.abort())


def run_out_of_resources(name, times):
    """pyopencl's function of that name fails as NVIDIA's does, the first `times` that it is used on a large buffer."""
    import pyopencl

    real, left = getattr(pyopencl, name), [times]

    def failing(*arguments, **options):
        if left[0] and any(isinstance(each, pyopencl.Buffer) and each.size > 2**24 for each in arguments):
            left[0] -= 1
            raise _error(name, "OUT_OF_RESOURCES")
        return real(*arguments, **options)

    setattr(pyopencl, name, failing)
