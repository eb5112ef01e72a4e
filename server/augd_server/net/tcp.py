"""Binds the server's TCP addresses."""

import errno
import ipaddress
import socket

import zmq

from augd_protocol import addresses
from augd_protocol.errors import InvalidInput


class AddressNotUp(InvalidInput):
    """This host has no such address, or the name is unknown. At boot, the network may only be late."""


def cannot_bind(message: str, error: Exception) -> InvalidInput:
    is_late = isinstance(error, socket.gaierror) or getattr(error, "errno", None) == errno.EADDRNOTAVAIL
    return AddressNotUp(message) if is_late else InvalidInput(message)


def resolve_tcp(address: str, *, has_keys: bool) -> str:
    """The numeric address to bind. One that other hosts can reach needs keys."""
    host, port = addresses.tcp_host(address), address.rpartition(":")[2]
    try:
        found = socket.getaddrinfo("0.0.0.0" if host == "*" else host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise cannot_bind(f"cannot bind {address}: {error}", error) from None
    family, *_, where = min(found)  # IPv4 first, which is what clients try for a name
    ip = ipaddress.ip_address(where[0])
    if not ip.is_loopback and not has_keys:
        raise InvalidInput(
            f"{address} can be reached from other hosts, so it needs keys: "
            "run `augd keygen DIR`, then add `--keys DIR/server`"
        )
    try:
        # So that a server which is started again and again, until its address is up, never touches the card.
        with socket.socket(family) as probe:
            probe.bind(where)
    except OSError as error:
        raise cannot_bind(f"cannot bind {address}: {error.strerror}", error) from None
    return f"tcp://{ip}:{port}" if ip.version == 4 else f"tcp://[{ip}]:{port}"


def bind_tcp(router: "zmq.Socket[bytes]", address: str) -> None:
    router.set(zmq.IPV6, "[" in address)
    try:
        router.bind(address)
    except zmq.ZMQError as error:
        raise InvalidInput(f"cannot bind {address}: {error.strerror}. Is a server already running there?") from None
