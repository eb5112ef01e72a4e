"""Every call of the client that differs between operating systems. These are Linux's, and need only POSIX to import.

Where a facility is missing, a function raises OSError, and its caller takes a slower way.
"""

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


def offer_memory(size: int, slot: int, side: socket.socket) -> mmap.mmap:
    """New memory, offered to the server. It has no name, dies with its owners, and cannot shrink under them."""
    descriptor = memfd.create("augd")
    try:
        os.ftruncate(descriptor, size)
        memfd.seal(descriptor)
        memory = mmap.mmap(descriptor, size)
        socket.send_fds(side, [bytes([slot])], [descriptor], socket.MSG_NOSIGNAL)
    finally:
        os.close(descriptor)
    return memory


class LendableMemory:
    """Memory that other processes borrow by descriptor, and whose owner can tell when the last of them lets go.

    Each loan opens the memory anew and locks that opening. The kernel keeps the lock while any process has a
    descriptor or mapping of it.
    """

    def __init__(self, name: str, size: int) -> None:
        self.descriptor = memfd.create(name)
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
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
