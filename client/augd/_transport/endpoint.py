"""Where a server is."""

import socket
from typing import NamedTuple

from augd_protocol import addresses
from augd_protocol.errors import ServerUnavailable

from .. import _system


class Endpoint(NamedTuple):
    address: str
    advice: str  # what to do if it does not answer
    side: socket.socket | None = None
    owner: int | None = None  # for a private server, the process that it should live for


def connect_side(address: str) -> socket.socket | None:
    """The socket for shared memory. It answers at once whether a server is there, which ZeroMQ never does."""
    path = addresses.socket_path(address)
    if path is None:
        return None
    try:
        return _system.connect_side(path)
    except PermissionError:
        raise ServerUnavailable(
            f"this user may not open {address}: start the server with `--group`, naming a group that you are in"
        ) from None
    except OSError:
        return None
