"""Server addresses, and the folder that holds a user's sockets."""

import os
import re
import stat
from pathlib import Path

from .errors import InvalidInput, ServerUnavailable

_SIDE_SUFFIX = ".shm"
_LONGEST_PATH = 107 - len(_SIDE_SUFFIX)
_TCP = re.compile(r"tcp://(\[[0-9a-fA-F:.]+\]|[\w.*-]+):(\d{1,5})", re.ASCII)


def check_address(address: str) -> str:
    """Returns the address with its path made absolute, so that it outlasts a change of directory."""
    if address.startswith("ipc://") and address[6:7] not in ("", "@", "*") and "\0" not in address:
        path = os.path.abspath(os.path.expanduser(address[6:]))
        if len(os.fsencode(path)) > _LONGEST_PATH:
            raise InvalidInput(
                f"the socket path {path!r} is over {_LONGEST_PATH} bytes, the most that Unix sockets allow: "
                "name a shorter one, or set AUGD_RUNTIME_DIR to a shorter folder"
            )
        return f"ipc://{path}"
    match = _TCP.fullmatch(address)
    if match and 0 < int(match[2]) < 2**16:
        return address
    raise InvalidInput(f"{address!r} is not a server address: write ipc://PATH or tcp://HOST:PORT")


def socket_path(address: str) -> str | None:
    return address[6:] if address.startswith("ipc://") else None


def side_path(path: str) -> str:
    """The Unix socket, beside the ZeroMQ one, over which shared memory is passed."""
    return path + _SIDE_SUFFIX


def tcp_host(address: str) -> str:
    return address[6:].rpartition(":")[0].strip("[]")


def runtime_folder() -> Path:
    if named := os.environ.get("AUGD_RUNTIME_DIR"):
        return Path(named).absolute()
    # Batch schedulers and sudo leave this variable naming a folder that is gone or is someone else's.
    login = Path(os.environ.get("XDG_RUNTIME_DIR") or "/nonexistent")
    if os.path.isdir(login) and login.stat().st_uid == os.geteuid():
        return login / "augd"
    return Path(f"/tmp/augd-{os.geteuid()}")


def own_runtime_folder() -> Path:
    """Makes the folder if need be, and refuses one in which someone else could put a socket."""
    folder = runtime_folder()
    mend = "set AUGD_RUNTIME_DIR to a folder that only you can write to"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        owners, mode = {folder.lstat().st_uid, folder.stat().st_uid}, folder.stat().st_mode
    except OSError as error:
        raise ServerUnavailable(f"cannot use {folder} for augd's sockets ({error.strerror}): {mend}") from None
    if owners != {os.geteuid()} or mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise ServerUnavailable(f"someone else owns or can write to {folder}, so augd will not use it: {mend}")
    return folder


def default_address() -> str:
    return check_address(f"ipc://{runtime_folder() / 'augd.sock'}")
