"""Maps Linux's shared memory, and gathers it into huge pages.

A process takes about 0.1 ms for each MB of small pages that it first reads and then unmaps, as a training loop does
with every batch. Few systems give shared memory huge pages by themselves.
"""

import contextlib
import functools
import mmap
import sys

import numpy as np
import numpy.typing as npt

from . import libc

assert sys.platform == "linux"

HUGE_PAGE = 2**21
_MADV_COLLAPSE = 25  # from Linux 6.1
_PROT_NONE = 0


def map_memory(descriptor: int, size: int, *, writable: bool) -> npt.NDArray[np.uint8]:
    """It is unmapped with its last view."""
    wanted = None
    if size >= HUGE_PAGE:  # which can be mapped whole only at a multiple of its size
        room = libc.map_at(None, size + HUGE_PAGE, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        libc.munmap(room, size + HUGE_PAGE)
        wanted = room + -room % HUGE_PAGE
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    return np.asarray(_Pages(libc.map_at(wanted, size, access, mmap.MAP_SHARED, descriptor), size, writable))


def prefer_huge_pages(memory: npt.NDArray[np.uint8]) -> None:
    """For the start of a writable mapping, which is about to be used in full. The system may decline."""
    whole = memory[: memory.size - memory.size % HUGE_PAGE]
    if whole.size and _are_allowed():
        whole[::HUGE_PAGE].any()  # Linux skips a range that has no page yet
        libc.madvise(whole.ctypes.data, whole.size, _MADV_COLLAPSE)


@functools.cache
def _are_allowed() -> bool:
    """Linux would grant the request even where its administrator has turned huge pages off."""
    with contextlib.suppress(OSError), open("/sys/kernel/mm/transparent_hugepage/enabled", "rb") as setting:
        return b"[never]" not in setting.read()
    return False


class _Pages:
    _unmap = libc.munmap  # which the module may have lost by the time of the program's end

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, not writable)}
        self._extent = address, size

    def __del__(self) -> None:
        self._unmap(*self._extent)
