"""What to tell someone whose OpenCL does not work."""

import ctypes.util
import os
import platform
import shutil
from pathlib import Path

from .opencl import DeviceInfo

OTHER_POCL = "install another PoCL: Debian's `pocl-opencl-icd` or conda-forge's `pocl`"
NO_DEVICE = (
    "OpenCL finds no device. For a GPU, install its vendor's driver. For the CPU, install PoCL: "
    "`pip install pocl-binary-distribution` on Linux x86-64, Debian's `pocl-opencl-icd`, or conda-forge's `pocl`."
)


def for_failure(info: DeviceInfo, failure: str) -> str:
    text = failure.lower()
    if "Portable Computing Language" in info.platform:
        cache = os.environ.get("POCL_CACHE_DIR", "")
        if "cache" in text and not os.access(cache, os.W_OK):
            return f"PoCL cannot write to its cache {cache!r}: set POCL_CACHE_DIR to a writable folder."
        if "unknown target cpu" in text or "not a recognized processor" in text:
            return f"This processor is newer than PoCL's compiler: {OTHER_POCL}."
        if shutil.which("ld") is None or "link" in text or "cannot find" in text:
            return (
                "PoCL needs the system's linker `ld` and the C development files: "
                f"`apt-get install binutils libc6-dev gcc`, or {OTHER_POCL}."
            )
        return f"If this persists, {OTHER_POCL}."
    if "NVIDIA" in info.platform:
        return (
            "In exclusive-process mode only one process may open a card, and under MPS there is no OpenCL: "
            "check `nvidia-smi -q -d COMPUTE`, then use the default mode or a spare card. The card may also be full."
        )
    return "Reinstall or update the device's OpenCL driver."


def for_missing_gpu() -> list[str]:
    """Reasons, found on this host, why OpenCL may list no GPU."""
    reasons = []
    if "microsoft" in platform.release().lower():
        reasons.append("This is WSL2, where NVIDIA offers no OpenCL: run the server on a Linux host.")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        reasons.append("CUDA_VISIBLE_DEVICES hides every NVIDIA card: unset it.")
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ or os.path.exists("/tmp/nvidia-mps/control"):
        reasons.append("NVIDIA MPS is in use, and has no OpenCL: give the server a card outside MPS.")
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    if ctypes.util.find_library("nvidia-opencl"):
        if not any("nvidia" in icd.read_text(errors="replace") for icd in vendors.glob("*.icd")):
            reasons.append(
                "NVIDIA's OpenCL library is installed, but no ICD file names it: "
                f"write `libnvidia-opencl.so.1` into {vendors / 'nvidia.icd'}."
            )
    elif os.path.exists("/dev/nvidiactl"):
        reasons.append(
            "There is an NVIDIA card but no libnvidia-opencl.so.1: install the driver's OpenCL package, "
            "or in a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    return reasons
