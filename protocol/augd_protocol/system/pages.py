"""Maps Linux's shared memory, and gathers it into huge pages.

A process takes about 0.1 ms for each MB of small pages that it first reads and then unmaps, as a training loop does
with every batch. Few systems give shared memory huge pages by themselves.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import sys

import numpy as np
import numpy.typing as npt

assert sys.platform == "linux"

HUGE_PAGE = 2**21
_MADV_COLLAPSE = 25  # from Linux 6.1
_PROT_NONE, _FAILED = 0, ctypes.c_void_p(-1).value

# The mmap module cannot choose an address, and would keep a descriptor open for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def map_memory(descriptor: int, size: int, *, writable: bool) -> npt.NDArray[np.uint8]:
    """It is unmapped with its last view."""
    wanted = None
    if size >= HUGE_PAGE:  # which can be mapped whole only at a multiple of its size
        room = _map(None, size + HUGE_PAGE, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        _libc.munmap(room, size + HUGE_PAGE)
        wanted = room + -room % HUGE_PAGE
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    return np.asarray(_Pages(_map(wanted, size, access, mmap.MAP_SHARED, descriptor), size, writable))


def prefer_huge_pages(memory: npt.NDArray[np.uint8]) -> None:
    """For the start of a writable mapping, which is about to be used in full. The system may decline."""
    whole = memory[: memory.size - memory.size % HUGE_PAGE]
    if whole.size and _are_allowed():
        whole[::HUGE_PAGE].any()  # Linux skips a range that has no page yet
        _libc.madvise(whole.ctypes.data, whole.size, _MADV_COLLAPSE)


@functools.cache
def _are_allowed() -> bool:
    """Linux would grant the request even where its administrator has turned huge pages off."""
    with contextlib.suppress(OSError), open("/sys/kernel/mm/transparent_hugepage/enabled", "rb") as setting:
        return b"[never]" not in setting.read()
    return False


def _map(wanted: int | None, size: int, access: int, flags: int, descriptor: int) -> int:
    address: int = _libc.mmap(wanted, size, access, flags, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


class _Pages:
    _unmap = _libc.munmap  # which the module may have lost by the time of the program's end

    def __init__(self, address: int, size: int, writable: bool) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, not writable)}
        self._extent = address, size

    def __del__(self) -> None:
        self._unmap(*self._extent)
