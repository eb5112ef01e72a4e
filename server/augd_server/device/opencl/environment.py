"""Settings that drivers read from the environment as they load."""

import os
from pathlib import Path

from augd_protocol.addresses import own_runtime_folder


def cache_folder() -> Path:
    """A writable folder for compiled kernels. Containers and clusters often have a read-only home."""
    import platformdirs  # a server on the CPU device has no cache

    folder = platformdirs.user_cache_path("augd", appauthor=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        writable = os.access(folder, os.W_OK)
    except OSError:
        writable = False
    if not writable:
        folder = own_runtime_folder() / "cache" / "augd"
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["XDG_CACHE_HOME"] = str(folder.parent)  # Intel's and Mesa's drivers keep caches of their own there
    return folder


def prepare_to_list() -> None:
    # pyopencl's cache has a lock, which a killed process leaves behind. `binaries` takes its place.
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    # AMD's OpenCL ignores the two variables with which PyTorch's users hide cards.
    visible = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    if visible is None:
        return
    cards = [card.strip() for card in visible.split(",") if card.strip()]
    if allowed := os.environ.get("GPU_DEVICE_ORDINAL"):
        cards = [card for card in cards if card in map(str.strip, allowed.split(","))]
    os.environ["GPU_DEVICE_ORDINAL"] = ",".join(cards) or "-1"  # an empty one would hide nothing


def prepare(cpu_threads: int) -> None:
    """Call before a driver compiles anything, here or in a child."""
    folder = cache_folder()
    os.environ.setdefault("POCL_CACHE_DIR", str(folder / "pocl"))
    os.environ.setdefault("CUDA_CACHE_PATH", str(folder / "nvidia"))
    # PoCL otherwise starts a thread for every core of the host, whatever our affinity.
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(cpu_threads)
