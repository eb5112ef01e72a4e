"""Tries every OpenCL device, and says how to mend what fails."""

from collections.abc import Callable

from augd_protocol.limits import format_size

from .device import advice, environment
from .device.choice import candidates
from .device.kernels import EVERY_PROGRAM
from .device.opencl import list_devices
from .device.trial import trial


def examine(say: Callable[[str], None]) -> bool:
    """Returns whether some device works."""
    environment.prepare()
    devices = list_devices()
    working = []
    for info in devices:
        say(f"{info.index}: {info.name} ({info.kind}, {format_size(info.memory)}), {info.platform} {info.driver}")
        failure = trial(info, EVERY_PROGRAM)
        if failure is None:
            say("   ok: compiled all kernels, and ran a kernel")
            working.append(info)
        else:
            say(f"   FAILED: {failure!r}\n   {advice.for_failure(info, failure)}")
    if not devices:
        say(advice.NO_DEVICE)
    if not any(info.kind == "gpu" for info in devices):
        say("\n".join(["OpenCL lists no GPU.", *advice.for_missing_gpu()]))
    if working:
        say(f"`augd serve` will use device {candidates(working, 'auto')[0].index}.")
    return bool(working)
