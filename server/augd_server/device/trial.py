"""Tries a device in a child process, because a broken driver aborts where it should report."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from augd_protocol.errors import DeviceError

from .backend import Backend
from .environment import cache_folder
from .opencl import DeviceFault, DeviceInfo, OutOfMemory, list_devices

_PATIENCE = 120


def trial(info: DeviceInfo, kernels: Sequence[str]) -> str | None:
    """What went wrong, or None if a kernel ran and `kernels` compiled."""
    command = [sys.executable, "-P", "-m", __spec__.name, str(info.index), *kernels]
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
            # A kernel from the cache would run even though no new one can be linked.
            env=os.environ | {"POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"},
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_PATIENCE} s"
    if child.returncode == 0:
        return None
    return child.stderr.strip()[-1500:] or f"the driver ended the process with status {child.returncode}"


def remembered_trial(info: DeviceInfo) -> str | None:
    """Like `trial`, but skips a second of start-up for a set-up that has passed before."""
    setup = repr((info.name, info.platform, info.driver, sys.prefix, shutil.which("ld")))
    marker = cache_folder() / f"passed-{hashlib.sha256(setup.encode()).hexdigest()[:16]}"
    if marker.exists():
        return None
    failure = trial(info, ["warp"])
    if failure is None:
        marker.touch()
    return failure


if __name__ == "__main__":
    try:
        backend = Backend(list_devices()[int(sys.argv[1])])
        backend.probe()
        for name in sys.argv[2:]:
            backend.kernels[name]
    except (DeviceError, DeviceFault, OutOfMemory) as error:
        sys.exit(str(error))
