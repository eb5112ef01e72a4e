"""The C library's calls on mappings. The mmap module cannot choose an address, and keeps a descriptor for each."""

import ctypes
import os
import sys

assert sys.platform != "win32"

_FAILED = ctypes.c_void_p(-1).value
_libc = ctypes.CDLL(None, use_errno=True)
_mmap, munmap, madvise = _libc.mmap, _libc.munmap, _libc.madvise
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_mmap.restype = ctypes.c_void_p
munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def map_at(wanted: int | None, size: int, access: int, flags: int, descriptor: int) -> int:
    address: int = _mmap(wanted, size, access, flags, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address
