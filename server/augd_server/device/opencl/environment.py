"""Settings that drivers read from the environment as they load."""

import os
from pathlib import Path

from augd_protocol.addresses import own_runtime_folder


def cache_folder() -> Path:
    """A writable folder for compiled kernels. Containers and clusters often have a read-only home."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    try:
        (home / "augd").mkdir(parents=True, exist_ok=True)
        writable = os.access(home / "augd", os.W_OK)
    except OSError:
        writable = False
    if not writable:
        home = own_runtime_folder() / "cache"
        (home / "augd").mkdir(parents=True, exist_ok=True)
        os.environ["XDG_CACHE_HOME"] = str(home)  # pyopencl keeps a cache of its own there
    return home / "augd"


def prepare(cpu_threads: int) -> None:
    """Call before a driver compiles anything, here or in a child."""
    os.environ.setdefault("POCL_CACHE_DIR", str(cache_folder() / "pocl"))
    # PoCL otherwise starts a thread for every core of the host, whatever our affinity.
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(cpu_threads)
