"""Every call of the client that differs between operating systems. These are Linux's, and need only POSIX to import.

Where a facility is missing, a function raises OSError, and its caller takes a slower way.
"""

import errno
import fcntl
import mmap
import os
import resource
import selectors
import socket
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any

from augd_protocol import addresses, memfd

PAGE_SIZE = mmap.PAGESIZE
_F_OFD_SETLK, _MADV_REMOVE = 37, 9  # the kernel's numbers, which a Python built on an old glibc lacks

on_fork = os.register_at_fork


def usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else None


def most_descriptors() -> int | None:
    """How many files this process may have open, or None for any number."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit < 0 else limit


def parent_is_alive(parent: BaseProcess) -> bool:
    # joblib's workers have no sentinel for `is_alive` to read. A fork server's are not their parent's children.
    sentinel: int | None = parent.sentinel
    return os.getppid() == parent.pid if sentinel is None else parent.is_alive()


def connect_side(path: str) -> socket.socket:
    """Connects to the socket for shared memory beside the server's socket at `path`, without waiting."""
    side = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    side.setblocking(False)
    try:
        side.connect(addresses.side_path(path))
    except OSError:
        side.close()
        raise
    return side


def owns_sockets(path: str) -> bool:
    """Whether this user made both of the sockets of the server at `path`."""
    return {os.lstat(each).st_uid for each in (path, addresses.side_path(path))} == {os.geteuid()}


def peer_is_another_user(side: socket.socket) -> bool:
    if not hasattr(socket, "SO_PEERCRED"):
        return False
    _, user, _ = struct.unpack("iII", side.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())


def sealed_memory(name: str, size: int) -> int:
    """The descriptor of new memory. It has no path, dies with its owners, and cannot shrink under them."""
    descriptor = memfd.create(name)
    try:
        os.ftruncate(descriptor, size)
        memfd.seal(descriptor)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def send_on_side(side: socket.socket, message: bytes, descriptor: int | None = None) -> None:
    if descriptor is None:
        side.send(message, socket.MSG_NOSIGNAL)
    else:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor)
        side.sendmsg([message], [rights], socket.MSG_NOSIGNAL)


def offer_memory(size: int, slot: int, side: socket.socket) -> mmap.mmap:
    """New memory for a slot, offered to the server."""
    descriptor = sealed_memory("augd", size)
    try:
        memory = mmap.mmap(descriptor, size)
        send_on_side(side, bytes([slot]), descriptor)
    finally:
        os.close(descriptor)
    return memory


def map_to_read(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(descriptor, size, prot=mmap.PROT_READ)


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    """Unlike a store through a mapping, it raises if memory runs out."""
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)
    return done


def discard_pages(descriptor: int, start: int, stop: int) -> None:
    """Frees them in every process. They then read as zeros."""
    with mmap.mmap(descriptor, stop - start, offset=start) as pages:
        pages.madvise(_MADV_REMOVE)


def inherited(descriptor: int) -> int:
    """Keeps a descriptor that this process was started with from the programs that it runs."""
    os.set_inheritable(descriptor, False)
    return descriptor


class Claims:
    """Ranges of a file that a process uses. They are locks on an opening of its own, so they end if it is killed."""

    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.descriptor = descriptor

    @classmethod
    def on(cls, file: int) -> "Claims":
        return cls(os.open(f"/proc/self/fd/{file}", os.O_RDWR | os.O_CLOEXEC))

    @classmethod
    def tested_on(cls, new_file: int) -> "Claims":
        claims, other = cls.on(new_file), cls.on(new_file)
        other.add(0, 1)
        if claims.drop(0, 1) or not other.drop(0, 1):
            raise OSError("this system's locks do not tell two openings apart")
        return claims

    def add(self, start: int, stop: int) -> None:
        self._lock(fcntl.F_RDLCK, start, stop)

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
        fcntl.fcntl(self.descriptor, _F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, stop - start, 0))


class LendableMemory:
    """Memory that other processes borrow by descriptor, and whose owner can tell when the last of them lets go.

    Each loan opens the memory anew and locks that opening. The kernel keeps the lock while any process has a
    descriptor or mapping of it.
    """

    def __init__(self, name: str, size: int) -> None:
        self.descriptor = sealed_memory(name, size)
        weakref.finalize(self, os.close, self.descriptor)
        self.mapping = mmap.mmap(self.descriptor, size)

    def is_free(self) -> bool:
        if not try_lock(self.descriptor):
            return False
        unlock(self.descriptor)
        return True

    def lend(self) -> int:
        """A descriptor that holds the loan. The caller closes it once the borrower has a copy."""
        opening = os.open(f"/proc/self/fd/{self.descriptor}", os.O_RDWR | os.O_CLOEXEC)
        try:
            fcntl.flock(opening, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self.is_free():
                raise OSError("this system's locks do not tell two openings apart")
        except BaseException:
            os.close(opening)
            raise
        return opening


def try_lock(file: IO[Any] | int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: IO[Any] | int) -> None:
    """Closing is not enough: a fork may hold a copy."""
    fcntl.flock(file, fcntl.LOCK_UN)


def start_server(
    command: Sequence[str],
    environment: dict[str, str],
    log: Path,
    no_forks: AbstractContextManager[Any],
    next_wait: Callable[[], float],
) -> bytes | int:
    """Starts a server that signals to this program do not reach. Gives its report, or its exit status if it had none.

    Raises TimeoutError once `next_wait` gives 0.
    """
    with no_forks:
        import subprocess  # only the one process that starts a server should pay for it

    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe, selectors.DefaultSelector() as selector:
        # Popen waits for a pipe of its own to close, which a forked child would keep open.
        with no_forks, open(writing, "wb"), open(log, "ab") as output:
            server = subprocess.Popen(
                [*command, f"--report={writing}"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                start_new_session=True,
                env=environment,
            )
        threading.Thread(target=server.wait, name="augd-reaper", daemon=True).start()
        selector.register(pipe, selectors.EVENT_READ)
        # A fork on another thread may hold the pipe open, so the process is watched too.
        while not (readable := selector.select(wait := next_wait())) and server.returncode is None:
            if not wait:
                raise TimeoutError
        report = pipe.read(2**16) if readable or selector.select(0) else b""
    return report or server.wait()
