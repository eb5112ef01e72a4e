"""Tries every device, and says how to fix what fails."""

from collections.abc import Callable

from augd_protocol.limits import format_size

from .device.cores import cpu_threads
from .selection import choice


def examine(say: Callable[[str], None]) -> bool:
    """Returns whether some device works."""
    devices = choice.list_devices()
    working = []
    for info in devices.listed:
        say(f"{info.index}: {info.name} ({info.kind}, {format_size(info.memory)}), {info.platform} {info.driver}")
        failure = choice.failure_of(info, cpu_threads(None))
        if failure is None:
            say("   ok: every kernel gave the known answers")
            working.append(info)
        else:
            say(f"   FAILED: {failure}")
    for reason in devices.why_no_gpu:
        say(reason)
    if working:
        say(f"`augd serve` will use device {choice.candidates(working, 'auto')[0].index}.")
    return bool(working)
