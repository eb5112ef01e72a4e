"""A client's memory, mapped into the server."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Hashable

import numpy as np

from augd_protocol import memfd

from ..device.interface import Buffer, Device

# The mmap module would keep a descriptor open for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_FAILED = ctypes.c_void_p(-1).value


class Mapping:
    """It lasts as long as `memory` or any view of it. `contents` is equal for mappings of the same fixed bytes."""

    def __init__(self, descriptor: int, largest: int, *, writable: bool, contents: Hashable = None) -> None:
        # Touching a page that was truncated away, or a huge page that cannot be had, is SIGBUS.
        if not memfd.cannot_shrink(descriptor) or os.fstatvfs(descriptor).f_bsize != mmap.PAGESIZE:
            raise ValueError("it is not a memfd of ordinary pages sealed against shrinking")
        size = min(os.fstat(descriptor).st_size, largest)
        access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        self.address: int = _libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
        if self.address == _FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.memory = np.asarray(_Pages(self.address, size, writable))
        self.writable = writable
        self.contents = contents
        self._buffer: Buffer | None = None

    def buffer(self, device: Device) -> Buffer:
        buffer = self._buffer = self._buffer or device.wrap(self.memory[: device.info.largest_buffer])
        return buffer


class _Pages:
    def __init__(self, address: int, size: int, writable: bool) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, not writable)}
        # Not at exit, when a device thread may still be in a kernel.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
