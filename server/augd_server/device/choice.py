"""Picks the device to serve on."""

import logging

from augd_protocol.errors import DeviceError

from . import advice
from .backend import Backend
from .opencl import DeviceFault, DeviceInfo, OutOfMemory, list_devices
from .trial import remembered_trial

log = logging.getLogger(__name__)


def candidates(devices: list[DeviceInfo], wanted: str, rank: int = 0) -> list[DeviceInfo]:
    """The devices to try, best first. Ranks take a platform's devices in turn."""
    if wanted.isdecimal():
        return [device for device in devices if device.index == int(wanted)]
    order = []
    for kind in ("gpu", "other", "cpu") if wanted == "auto" else (wanted,):
        platforms: dict[str, list[DeviceInfo]] = {}
        for device in devices:
            if device.kind == kind:
                platforms.setdefault(device.platform, []).append(device)
        # An integrated GPU reports the host's memory as its own, so size alone would favour it.
        for name in sorted(platforms, key=lambda name: ("NVIDIA" not in name, "AMD" not in name)):
            order.append(platforms[name][rank % len(platforms[name])])
    return order


def open_backend(wanted: str, profile: str, rank: int = 0) -> Backend:
    devices = list_devices()
    if not devices:
        raise DeviceError(" ".join([advice.NO_DEVICE, *advice.for_missing_gpu()]))
    failures = []
    for info in candidates(devices, wanted, rank):
        failure = remembered_trial(info)
        if failure is None:
            try:
                return Backend(info, profile)
            except (DeviceFault, OutOfMemory) as error:
                failure = str(error)
        failures.append(f"{info.name} does not work. {advice.for_failure(info, failure)} It said: {failure!r}")
        log.warning("%s", failures[-1])
    if failures:
        raise DeviceError("\n".join(failures))
    listed = "; ".join(f"{device.index}: {device.name} ({device.kind})" for device in devices)
    reasons = advice.for_missing_gpu() if wanted == "gpu" else []
    raise DeviceError(
        " ".join(
            [
                f"no OpenCL device matches --device {wanted}. There are: {listed}.",
                *reasons,
                "See `augd doctor`.",
            ]
        )
    )
