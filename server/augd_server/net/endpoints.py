"""Claims and binds the server's addresses."""

import contextlib
import fcntl
import grp
import ipaddress
import logging
import os
import socket
import stat
import sys
import time
from pathlib import Path

import zmq

from augd_protocol import addresses
from augd_protocol.errors import InvalidInput

log = logging.getLogger(__name__)

_STOPPING = b"stopping"
_PATIENCE = 60
_PAUSE = 0.05


class AddressInUse(InvalidInput):
    pass


class UnixEndpoint:
    """A socket path and its side socket, held under a lock file.

    We bind them ourselves: libzmq would delete whatever is at the path, and leave the mode to the umask.
    """

    def __init__(self, path: str, group: str | None) -> None:
        self.address = f"ipc://{path}"
        self._paths = [path, addresses.side_path(path)]
        self._lock_path = f"{path}.lock"
        self._group = None if group is None else _group_id(group)
        self._bound: dict[str, os.stat_result] = {}
        self._pins = contextlib.ExitStack()
        try:
            if self.address == addresses.default_address():
                addresses.own_runtime_folder()
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._lock = self._take_lock()
            with contextlib.ExitStack() as undo:
                undo.callback(self.close)
                for each in self._paths:
                    _refuse_if_taken(each)
                undo.pop_all()
        except OSError as error:
            raise InvalidInput(f"cannot bind {self.address}: {error}") from None

    def listen(self, router: "zmq.Socket[bytes]") -> socket.socket:
        """Binds the router, and returns the side socket. That comes last, as it is what clients look for."""
        router.set(zmq.USE_FD, self._listener(self._paths[0]).detach())
        router.bind(self.address)
        router.set(zmq.USE_FD, -1)
        return self._listener(self._paths[1])

    def mark_stopping(self) -> None:
        """Tells a successor to wait for the address, where it would otherwise refuse to start."""
        with contextlib.suppress(OSError):  # a full disk must not stop the draining
            os.pwrite(self._lock, _STOPPING, 0)

    def close(self) -> None:
        """If our files were deleted under us, those now at their paths are a successor's."""
        for path, ours in (*self._bound.items(), (self._lock_path, os.fstat(self._lock))):
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.lstat(path), ours):
                    os.unlink(path)
        self._pins.close()
        os.close(self._lock)

    def _take_lock(self) -> int:
        pauses = 0  # counted, since a clock would run on while both servers are suspended
        while True:
            lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                stopping = os.pread(lock, len(_STOPPING), 0) == _STOPPING
                os.close(lock)
                if stopping and not pauses:
                    log.info("waiting for the server at %r to finish its work", self.address)
                if not stopping or pauses * _PAUSE > _PATIENCE:
                    raise AddressInUse(_in_use(self._paths[0])) from None
                time.sleep(_PAUSE)
                pauses += 1
                continue
            # A server that was just leaving may have removed the file that we opened.
            if os.fstat(lock).st_nlink:
                os.ftruncate(lock, 0)  # its last holder may have been killed as it stopped
                return lock
            os.close(lock)

    def _listener(self, path: str) -> socket.socket:
        _refuse_if_taken(path)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            listener.bind(path)
            self._bound[path] = os.lstat(path)
            if sys.platform == "linux":  # or a successor's socket could be given this one's inode number
                self._pins.callback(os.close, os.open(path, os.O_PATH))
            # Nobody can connect before listen, so the mode is right before it matters.
            if self._group is not None:
                os.chown(path, -1, self._group)
            os.chmod(path, 0o600 if self._group is None else 0o660)
        except OSError as error:
            listener.close()
            raise InvalidInput(f"cannot bind {path!r}: {error}") from None
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        return listener


def _refuse_if_taken(path: str) -> None:
    """Passes a free path, and a socket that a dead server left."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise InvalidInput(f"{path!r} exists and is not a socket, so it is left alone: move it, or bind another path")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            return
        except BlockingIOError:
            pass
    raise AddressInUse(_in_use(path))


def _in_use(path: str) -> str:
    return f"a server is already running at ipc://{path}: stop it, or bind another address"


def _group_id(group: str) -> int:
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise InvalidInput(f"there is no group named {group!r}: give --group a group's name or number") from None


def resolve_tcp(address: str, *, has_keys: bool) -> str:
    """The numeric address to bind. One that other hosts can reach needs keys."""
    host, port = addresses.tcp_host(address), address.rpartition(":")[2]
    try:
        found = socket.getaddrinfo("0.0.0.0" if host == "*" else host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot bind {address}: {error}") from None
    ip = ipaddress.ip_address(min(found)[4][0])  # IPv4 first, which is what clients try for a name
    if not ip.is_loopback and not has_keys:
        raise InvalidInput(
            f"{address} can be reached from other hosts, so it needs keys: "
            "run `augd keygen DIR`, then add `--keys DIR/server`"
        )
    return f"tcp://{ip}:{port}" if ip.version == 4 else f"tcp://[{ip}]:{port}"


def bind_tcp(router: "zmq.Socket[bytes]", address: str) -> None:
    router.set(zmq.IPV6, "[" in address)
    try:
        router.bind(address)
    except zmq.ZMQError as error:
        raise InvalidInput(f"cannot bind {address}: {error.strerror}. Is a server already running there?") from None
