"""Linux. Shared memory is a sealed memfd, which travels over a Unix socket as a descriptor."""

import errno
import fcntl
import mmap
import os
import socket
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.system import memfd, pages

assert sys.platform == "linux"

from . import loans
from .interface import PAGE_SIZE, Claims
from .posix import *
from .posix import Descriptor, ForChild

SHARES_MEMORY = True
MEMORY_IS_SPARSE = True  # a page costs nothing until it is written, and can be freed by itself
_F_OFD_SETLK, _MADV_REMOVE = 37, 9  # the kernel's numbers, which a Python built on an old glibc lacks
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x40 if os.uname().machine.startswith("ppc") else 0x4000)
# The top bytes of the entries in /proc/self/pagemap for a page that is the file's, or is neither present nor swapped.
_UNWRITTEN = bytes(top for top in range(256) if top & 0x20 or not top & 0xC0)

map_memory, prefer_huge_pages = pages.map_memory, pages.prefer_huge_pages


def usable_cores() -> int | None:
    return len(os.sched_getaffinity(0))


def peer_is_another_user(side: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", side.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())


def sealed_memory(name: str, size: int) -> Descriptor:
    """New memory. It has no path, dies with its owners, and cannot shrink under them."""
    descriptor = memfd.create(name)
    try:
        os.ftruncate(descriptor, size)
        memfd.seal(descriptor)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def send_on_side(side: socket.socket, message: bytes, descriptor: Descriptor | None = None) -> None:
    if descriptor is None:
        side.send(message, socket.MSG_NOSIGNAL)
    else:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor)
        side.sendmsg([message], [rights], socket.MSG_NOSIGNAL)


class PrivateView:
    """A mapping of shared memory, in which a write gives this process its own copy of the page."""

    def __init__(self, descriptor: Descriptor, size: int) -> None:
        self._pages = mmap.mmap(descriptor, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.memory = np.frombuffer(self._pages, np.uint8)
        self._address: int = self.memory.ctypes.data

    def is_written(self, starts: Sequence[int], length: int) -> bool:
        """Whether any page with the `length` bytes from any of those offsets is such a copy."""
        pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)  # each time, since a child would read its parent's
        try:
            for start in starts:
                first, within = divmod(self._address + start, PAGE_SIZE)
                size = 8 * ((within + length - 1) // PAGE_SIZE + 1)
                entries = os.pread(pagemap, size, 8 * first)
                if len(entries) < size or entries[7::8].translate(None, _UNWRITTEN):
                    return True
        finally:
            os.close(pagemap)
        return False

    def free_copies(self, start: int, stop: int) -> None:
        self._pages.madvise(mmap.MADV_DONTNEED, start, stop - start)


def first_claims(new_memory: Descriptor) -> Claims:
    claims, other = _Locks(_open_again(new_memory)), _Locks(_open_again(new_memory))
    other.add(0, 1)
    if claims.drop(0, 1) or not other.drop(0, 1):
        raise OSError("this system's locks do not tell two openings apart")
    return claims


def _open_again(descriptor: Descriptor) -> Descriptor:
    return os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR | os.O_CLOEXEC)


class _Locks:
    """Claims, as locks on an opening of the memory that is this process's own, so that they end if it is killed."""

    def __init__(self, opening: Descriptor) -> None:
        weakref.finalize(self, os.close, opening).atexit = False
        self._opening = opening

    def __reduce__(self) -> tuple[Any, ...]:
        return _Locks, (ForChild(self._opening),)

    def another(self) -> Claims:
        return _Locks(_open_again(self._opening))

    def add(self, start: int, stop: int) -> None:
        self._lock(fcntl.F_RDLCK, start, stop)

    def give_up(self, start: int, stop: int) -> bool:
        if not self.drop(start, stop):
            return False
        with mmap.mmap(self._opening, stop - start, offset=start) as mapped:
            mapped.madvise(_MADV_REMOVE)
        return True

    def drop(self, start: int, stop: int) -> bool:
        """Says whether nobody else has a claim there. Of two that drop theirs at once, at least one hears so."""
        self._lock(fcntl.F_UNLCK, start, stop)
        try:
            self._lock(fcntl.F_WRLCK, start, stop)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return False
            raise
        self._lock(fcntl.F_UNLCK, start, stop)
        return True

    def _lock(self, kind: int, start: int, stop: int) -> None:
        fcntl.fcntl(self._opening, _F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, stop - start, 0))


class LendableMemory(loans.Lendable):
    """A loan unpickles as the memory, which the borrower opens through /proc, locks and maps.

    The kernel keeps that lock while any process has a mapping of that opening.
    """

    def __init__(self, name: str, size: int) -> None:
        os.readlink(f"/proc/{os.getppid()}/exe")  # a parent that we may not look into may not open our files either
        if os.readlink("/proc/self") != str(os.getpid()):
            raise OSError("/proc shows another namespace")
        self.descriptor = sealed_memory(name, size + 1)
        weakref.finalize(self, os.close, self.descriptor)
        super().__init__(map_memory(self.descriptor, size + 1, writable=True), size)
        prefer_huge_pages(self.memory)
        self._path, self._inode = f"/proc/{os.getpid()}/fd/{self.descriptor}", os.fstat(self.descriptor).st_ino
        _trial = _borrow(self._path, self._inode, size)
        if self.is_free():
            raise OSError("this system's locks do not last as long as a mapping")

    def is_free(self) -> bool:
        if not super().is_free():
            return False
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True

    def _borrowing(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _borrow, (self._path, self._inode, self.memory.size)


def _borrow(path: str, inode: int, size: int) -> npt.NDArray[np.uint8]:
    opening = os.open(path, os.O_RDWR | os.O_CLOEXEC | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if os.fstat(opening).st_ino != inode:
            raise FileNotFoundError(errno.ENOENT, "the process that sent this batch has ended", path)
        fcntl.flock(opening, fcntl.LOCK_SH)
        os.pwrite(opening, bytes([loans.FREE]), size)  # the lock now holds the loan
        return map_memory(opening, size, writable=True)
    finally:
        os.close(opening)
