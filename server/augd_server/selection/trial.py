"""Lists and tries OpenCL's devices, each time in a child process. `child` is the other end."""

import contextlib
import hashlib
import os
import sys
from subprocess import TimeoutExpired

import msgspec

from augd_protocol.errors import DeviceError

from .. import system
from ..device.interface import DeviceInfo, OutOfMemory
from ..device.opencl.environment import cache_folder
from ..kernels import programs
from ..kernels.profiles import Profile

FULL_STATUS = 75  # with which a child says that the device has no room
_SECONDS_TO_LIST = 30
_SECONDS_TO_TRY = 600  # Intel's CPU runtime takes minutes to compile every program


class Listing(msgspec.Struct):
    devices: list[DeviceInfo]
    nvidia_library: str | None = None  # where NVIDIA's driver loads from, if it offered no device
    failure: str | None = None


def list_devices() -> Listing:
    """May set a variable that this process and its children then need, to see the same devices."""
    listing = _list()
    if listing.nvidia_library is None:
        return listing
    # Containers and clusters often have NVIDIA's library, and no ICD file that names it.
    named = os.pathsep.join(filter(None, [os.environ.get("OCL_ICD_FILENAMES"), listing.nvidia_library]))
    with_nvidia = _list(OCL_ICD_FILENAMES=named)
    if not {device.platform for device in with_nvidia.devices} - {device.platform for device in listing.devices}:
        return listing
    os.environ["OCL_ICD_FILENAMES"] = named
    return with_nvidia


def check(info: DeviceInfo, profile: Profile, *, remembered: bool) -> None:
    """Raises unless the device gives the known answers."""
    _ask_once("try", info, profile, remembered=remembered)


def race(info: DeviceInfo, profile: Profile, cpu_threads: int, *, remembered: bool) -> float:
    """How many times as fast as the CPU device it is, copies included."""
    return float(_ask_once("race", info, profile, str(cpu_threads), remembered=remembered))


def _ask_once(command: str, info: DeviceInfo, profile: Profile, *more: str, remembered: bool) -> str:
    """An answer is remembered until the driver or a kernel changes."""
    setup = repr((info.name, info.platform, info.driver, sys.prefix, programs.digest(profile)))
    stem = f"{command}-{hashlib.sha256(setup.encode()).hexdigest()[:16]}"
    memo = cache_folder() / "-".join([stem, *more])
    with contextlib.suppress(OSError):
        if remembered and (answer := memo.read_text()):
            return answer
    for old in [] if remembered else memo.parent.glob(f"{stem}*"):
        with contextlib.suppress(OSError):
            old.unlink()
    answer = _ask_child(command, str(info.index), profile.name, *more, seconds=_SECONDS_TO_TRY)
    with contextlib.suppress(OSError):
        memo.write_text(answer)
    return answer


def _list(**variables: str) -> Listing:
    try:
        return msgspec.json.decode(_ask_child("list", seconds=_SECONDS_TO_LIST, **variables), type=Listing)
    except (DeviceError, OutOfMemory) as error:
        return Listing([], failure=f"OpenCL could not list its devices. It said: {str(error)!r}")


def _ask_child(*arguments: str, seconds: int, **variables: str) -> str:
    command = [sys.executable, "-P", "-m", f"{__package__}.child", str(os.getpid()), *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8"} | variables
    try:
        status, output, errors = system.run_child(command, environment, seconds)
    except OSError as error:
        raise DeviceError(f"could not start a Python: {error}") from None
    except TimeoutExpired:
        raise DeviceError(f"no answer in {seconds} s") from None
    # Drivers may print before and after the answer.
    _, *answer = output.decode(errors="replace").split("\0")
    if status or not answer:
        said = errors.decode(errors="replace").strip()[-1500:] or f"the driver ended the process with status {status}"
        raise OutOfMemory(said) if status == FULL_STATUS else DeviceError(said)
    return answer[0]
