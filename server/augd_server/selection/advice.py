"""What to tell someone whose OpenCL does not work."""

import os

from .. import system
from ..device.interface import DeviceInfo
from .trial import Listing

IF_FULL = "Free some of its memory, or give augd less with --memory or AUGD_MEMORY."
IF_EXCLUSIVE = (
    "is in exclusive-process mode, so `--device auto` leaves it to the training. "
    "If the training uses another card, choose this one with --device or AUGD_DEVICE."
)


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
        return system.IF_NVIDIA_CANNOT_COMPILE
    if "memory" in text or "alloc" in text or "out_of_resources" in text:
        return "The device may be full: free some of its memory, or use another."
    if "NVIDIA" in info.platform:
        return system.IF_NVIDIA_FAILS
    return "Reinstall or update the device's OpenCL driver."


def for_missing_gpu(listing: Listing) -> list[str]:
    """Reasons, found on this host, why OpenCL lists no GPU."""
    if any(device.kind == "gpu" for device in listing.devices):
        return []
    reasons = [listing.failure] if listing.failure else []
    reasons += system.why_no_gpu(nvidia_library_loads=listing.nvidia_library is not None)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        reasons.append("CUDA_VISIBLE_DEVICES hides every NVIDIA card: unset it.")
    if not reasons and listing.nvidia_library is not None:
        reasons.append("NVIDIA's OpenCL library loads, but offers no card: check that `nvidia-smi` shows one.")
    return reasons or [system.IF_NO_GPU]
