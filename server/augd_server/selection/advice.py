"""What to tell someone whose OpenCL does not work."""

import os
import platform

from ..device.interface import DeviceInfo
from .trial import Listing


def for_failure(info: DeviceInfo, failure: str) -> str:
    text = failure.lower()
    if "wrong result" in text:
        return "Its driver compiles augd's kernels wrongly: update it."
    if "Portable Computing Language" in info.platform:
        cache = os.environ.get("POCL_CACHE_DIR", "")
        if "cache" in text and not os.access(cache, os.W_OK):
            return f"PoCL cannot write to its cache {cache!r}: set POCL_CACHE_DIR to a writable folder."
        return "PoCL needs a compiler that knows this processor, and may need `ld`. `--device cpu` needs neither."
    if "NVIDIA" in info.platform and "could not compile" in text:
        return (
            "With an empty build log, the driver's compiler libnvidia-nvvm.so.4 is missing, as under older Apptainer: "
            "bind it into the container from the host, or add it to nvliblist.conf. Otherwise update the driver."
        )
    if "memory" in text or "alloc" in text or "out_of_resources" in text:
        return "The device may be full: free some of its memory, or use another."
    if "NVIDIA" in info.platform:
        return (
            "In exclusive-process mode only one process may open a card, and under MPS there is no OpenCL: "
            "check `nvidia-smi -q -d COMPUTE`, then use the default mode or a spare card."
        )
    return "Reinstall or update the device's OpenCL driver."


def for_missing_gpu(listing: Listing) -> list[str]:
    """Reasons, found on this host, why OpenCL lists no GPU."""
    if any(device.kind == "gpu" for device in listing.devices):
        return []
    reasons = [listing.failure] if listing.failure else []
    if "microsoft" in platform.release().lower():
        reasons.append("This is WSL2, where NVIDIA offers no OpenCL: run the server on a Linux host.")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        reasons.append("CUDA_VISIBLE_DEVICES hides every NVIDIA card: unset it.")
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ or os.path.exists("/tmp/nvidia-mps/control"):
        reasons.append("NVIDIA MPS is in use, and has no OpenCL: give the server a card outside MPS.")
    if listing.nvidia_library is None and os.path.exists("/dev/nvidiactl"):
        reasons.append(
            "There is an NVIDIA card but no libnvidia-opencl.so.1: install the driver's OpenCL package, "
            "or in a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    if not reasons and listing.nvidia_library is not None:
        reasons.append("NVIDIA's OpenCL library loads, but offers no card: check that `nvidia-smi` shows one.")
    return reasons or ["OpenCL lists no GPU. If there is one, install its vendor's driver."]
