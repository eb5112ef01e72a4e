"""Tries every device, and says how to fix what fails."""

from collections.abc import Callable

from augd_protocol.errors import DeviceError
from augd_protocol.limits import format_size

from .device.cores import cpu_threads
from .device.interface import DeviceInfo, OutOfMemory
from .kernels import profiles
from .selection import advice, choice, trial


def examine(say: Callable[[str], None]) -> bool:
    """Returns whether some device works."""
    devices = choice.list_devices()
    working, preferred = [], []
    for info in devices.listed:
        say(f"{info.index}: {info.name} ({info.kind}, {format_size(info.memory)}), {info.platform} {info.driver}")
        failure = choice.failure_of(info, cpu_threads(None))
        if failure is None:
            say("   ok: every kernel gave the known answers")
            working.append(info)
            preferred += [info] if _suits_auto(info, say) else []
        else:
            say(f"   FAILED: {failure}")
    for reason in devices.why_no_gpu:
        say(reason)
    if working:
        say(f"`augd serve` will use device {choice.candidates(preferred or working, 'auto')[0].index}.")
    return bool(working)


def _suits_auto(info: DeviceInfo, say: Callable[[str], None]) -> bool:
    if info.exclusive:
        say(f"   It {advice.IF_EXCLUSIVE}")
        return False
    if info.kind != "gpu" or not info.unified_memory:
        return True
    try:
        ratio = trial.race(info, profiles.GPU, cpu_threads(None), remembered=False)
    except (DeviceError, OutOfMemory) as error:
        say(f"   It is integrated, and could not be raced against the CPU device: {error}")
        return False
    say(f"   It is integrated, and {ratio:.2g} times as fast as the CPU device.")
    return ratio > 1
