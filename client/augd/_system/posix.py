"""What Linux and macOS have in common."""

import mmap
import os
import resource
import selectors
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from augd_protocol import addresses
from augd_protocol.system import libc

from .interface import Local, Route

assert sys.platform != "win32"

Descriptor = int  # of shared memory

SHOWS_REPLACEMENT = "st_ctime_ns"  # the field of `os.stat` that changes with a file, even if its size and time are kept
HOW_TO_SHARE_A_SOCKET = "start the server with `--group`, naming a group that you are in"
HOW_TO_ALLOW_MEMORY = "Check `ulimit -n` and `ulimit -v`, and that a sandbox allows memfd_create"

on_fork = os.register_at_fork
close_memory = os.close
_MAP_FIXED = 0x10


def most_descriptors() -> int | None:
    """How many files this process may have open, or None for any number."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit < 0 else limit


def parent_is_alive(parent: BaseProcess) -> bool:
    # joblib's workers have no sentinel for `is_alive` to read. A fork server's are not their parent's children.
    sentinel: int | None = parent.sentinel
    return os.getppid() == parent.pid if sentinel is None else parent.is_alive()


def connect_local(path: str) -> Local:
    """Never waits. Raises PermissionError if this user may not use the server."""
    side = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    side.setblocking(False)
    try:
        side.connect(addresses.side_path(path))
    except OSError as error:
        side.close()
        if isinstance(error, PermissionError):
            raise
        return Local(Route(f"ipc://{path}"), None)
    return Local(Route(f"ipc://{path}"), side)


def why_no_side_socket(address: str) -> str:
    return f"{addresses.side_path(address)} does not answer. Between containers, share the socket's whole folder"


def owns_endpoint(path: str) -> bool:
    """Whether this user made both of the sockets of the server at `path`."""
    return {os.lstat(each).st_uid for each in (path, addresses.side_path(path))} == {os.geteuid()}


def copy_on_write(descriptor: Descriptor, memory: npt.NDArray[np.uint8]) -> None:
    """Makes a mapping of the whole memory private, at its address."""
    access = mmap.PROT_READ | mmap.PROT_WRITE
    libc.map_at(memory.ctypes.data, memory.size, access, mmap.MAP_PRIVATE | _MAP_FIXED, descriptor)


def map_file(file: BinaryIO, size: int) -> npt.NDArray[np.uint8]:
    """Copy-on-write. Python's own mapping of a file would hold a descriptor, and a list of cases would use them up."""
    memory = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
    copy_on_write(file.fileno(), memory)
    return memory


def write_at(descriptor: Descriptor, data: memoryview, offset: int) -> int:
    """Unlike a store through a mapping, it raises if memory runs out."""
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)
    return done


class ForChild:
    """Pickled for a process that is being started, it unpickles there as the descriptor."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing import reduction

        return _inherit, (reduction.DupFd(self._descriptor),)


def _inherit(passed: Any) -> Descriptor:
    descriptor: int = passed.detach()
    os.set_inheritable(descriptor, False)  # or the programs that this process runs would hold it
    return descriptor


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
