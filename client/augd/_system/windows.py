"""Windows. A local server is reached over loopback TCP with keys, and shared memory is passed by its random name."""

import errno
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from augd_protocol.system import win32

from . import loans
from .interface import Claims, Local, Route

assert sys.platform == "win32"

import _winapi
import msvcrt

from augd_protocol.system.win32 import Section

Descriptor = Section

SHARES_MEMORY = True
MEMORY_IS_SPARSE = False
SHOWS_REPLACEMENT = "st_ino"  # its `st_ctime` is the creation time, which a new file can inherit from the old
HOW_TO_SHARE_A_SOCKET = "on Windows a server is its owner's alone, so start your own, or use tcp:// with `--keys`"
HOW_TO_ALLOW_MEMORY = "Free some memory, or enlarge the paging file"
_SECONDS_TO_CONNECT = 1  # a listener accepts at once, and a closed port takes longer than this to refuse
_PAUSE = 0.005


def on_fork(**handlers: Callable[[], object]) -> None:
    """Nothing forks."""


def usable_cores() -> int | None:
    return os.cpu_count()


def most_descriptors() -> int | None:
    return None


def parent_is_alive(parent: BaseProcess) -> bool:
    import psutil

    # joblib's workers have no sentinel for `is_alive` to read.
    sentinel: int | None = parent.sentinel
    return psutil.pid_exists(parent.pid or 0) if sentinel is None else parent.is_alive()


def connect_local(path: str) -> Local:
    """Raises PermissionError if this user may not use the server."""
    from augd_protocol.system import endpoint_file  # `import augd` should not pay for psutil

    try:
        server = endpoint_file.read(path)
    except PermissionError:
        raise
    except (OSError, ValueError):
        return Local(None, None)
    if not server.is_live():
        return Local(None, None)
    side = socket.socket()
    try:
        side.settimeout(_SECONDS_TO_CONNECT)
        side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        side.connect(("127.0.0.1", server.side_port))
        side.sendall(server.side_secret)
    except OSError:
        side.close()
        return Local(None, None)
    keys = server.client_key.encode(), server.client_secret.encode(), server.server_key.encode()
    return Local(Route(f"tcp://127.0.0.1:{server.port}", keys), side)


def why_no_side_socket(address: str) -> str:
    return f"the second port of {address} does not answer. Check that no firewall blocks 127.0.0.1"


def owns_endpoint(path: str) -> bool:
    return win32.owner_of(path) == win32.current_user()


def peer_is_another_user(side: socket.socket) -> bool:
    """`connect_local` connects only where this user's own file says."""
    return False


def sealed_memory(name: str, size: int) -> Descriptor:
    return Section.create(size)


def close_memory(descriptor: Descriptor) -> None:
    descriptor.close()


def map_memory(descriptor: Descriptor, size: int, *, writable: bool) -> npt.NDArray[np.uint8]:
    return descriptor.view(writable=writable)[:size]


def prefer_huge_pages(memory: npt.NDArray[np.uint8]) -> None:
    """Windows gives them only to users with a special right."""


def copy_on_write(descriptor: Descriptor, memory: npt.NDArray[np.uint8]) -> None:
    raise OSError(errno.ENOSYS, "only a fork needs this, and Windows has none")


def map_file(file: BinaryIO, size: int) -> npt.NDArray[np.uint8]:
    return np.memmap(file, np.uint8, "c", shape=size)


def write_at(descriptor: Descriptor, data: memoryview, offset: int) -> int:
    descriptor.view(writable=True)[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
    return len(data)


def send_on_side(side: socket.socket, message: bytes, descriptor: Descriptor | None = None) -> None:
    """The descriptor must stay open until the server has answered."""
    side.sendall(message + (b"" if descriptor is None else descriptor.name))


class PrivateView:
    """A mapping of shared memory, in which a write gives this process its own copy of the page."""

    def __init__(self, descriptor: Descriptor, size: int) -> None:
        self.memory = descriptor.private_view()[:size]
        self._address: int = self.memory.ctypes.data

    def is_written(self, starts: Sequence[int], length: int) -> bool:
        """Whether any page with the `length` bytes from any of those offsets, or between them, is such a copy."""
        return not win32.awaits_first_write(self._address + min(starts), self._address + max(starts) + length)

    def free_copies(self, start: int, stop: int) -> None:
        """They go with the whole view."""


def first_claims(new_memory: Descriptor) -> Claims:
    raise OSError(errno.ENOSYS, "Windows frees shared memory only as a whole")


class ForChild:
    """Pickled for a process that is being started, it unpickles there as the descriptor."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.context import get_spawning_popen

        # The child holds the memory from now on, even if we let go of it before the child has read this.
        starting: Any = get_spawning_popen()
        return Section, (self._descriptor.name, starting.duplicate_for_child(self._descriptor.handle))


class LendableMemory(loans.Lendable):
    """A loan unpickles as the memory, and ends with the last view of that."""

    def __init__(self, name: str, size: int) -> None:
        self.descriptor = Section.create(size + 1)
        super().__init__(self.descriptor.view(writable=True), size)

    def _borrowing(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _borrow, (self.descriptor.name, self.memory.size)


def _borrow(name: bytes, size: int) -> npt.NDArray[np.uint8]:
    pages = Section.open(name, writable=True).view(writable=True)
    pages[size] = loans.RECEIVED
    return np.asarray(_Borrowed(pages, size))


class _Borrowed:
    def __init__(self, pages: npt.NDArray[np.uint8], size: int) -> None:
        self.__array_interface__ = pages[:size].__array_interface__
        weakref.finalize(self, pages.__setitem__, size, loans.FREE).atexit = False


def start_server(
    command: Sequence[str],
    environment: dict[str, str],
    log: Path,
    no_forks: AbstractContextManager[Any],
    next_wait: Callable[[], float],
) -> bytes | int:
    """Starts a server that Ctrl-C in this program does not reach. Gives its report, or its exit status if it had none.

    Raises TimeoutError once `next_wait` gives 0.
    """
    import subprocess  # only the one process that starts a server should pay for it

    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe:
        with open(writing, "wb"), win32.patiently(lambda: open(log, "ab", opener=win32.opener)) as output:
            handle = msvcrt.get_osfhandle(writing)
            os.set_handle_inheritable(handle, True)
            server = subprocess.Popen(
                [*command, f"--report={handle}"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
                creationflags=subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
                env=environment,
                cwd=Path(sys.executable).anchor,  # nobody can delete or rename a process's folder
            )
        threading.Thread(target=server.wait, name="augd-reaper", daemon=True).start()
        # A pipe cannot be waited on with a timeout. Nor does it close early: a venv's python.exe holds it too.
        while True:
            status = server.returncode
            if _has_data(reading):
                return pipe.read(2**16) or b""
            if status is not None:
                return status
            if not (wait := next_wait()):
                raise TimeoutError
            time.sleep(min(wait, _PAUSE))


def _has_data(pipe: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0])
    except BrokenPipeError:
        return False
