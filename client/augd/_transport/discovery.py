"""Which server a call goes to: the one named, or the user's daemon, or the program's private one."""

import logging

from augd_protocol import addresses, streams
from augd_protocol.errors import InvalidInput, ServerUnavailable

from .. import _system
from . import private
from .endpoint import Endpoint, reach
from .request import Deadline

log = logging.getLogger("augd")


def check_server(server: object) -> str | None:
    if server is None or server == "private":
        return None if server is None else "private"
    if not isinstance(server, str):
        raise InvalidInput(f"server must be 'ipc://PATH', 'tcp://HOST:PORT' or 'private', not {server!r}")
    return addresses.check_address(server)


def locate(server: str | None, deadline: Deadline, *, start: bool) -> Endpoint:
    streams.fill_closed()
    if server not in (None, "private"):
        address = addresses.check_address(str(server))
        typed = addresses.quoted(address)
        advice = f"Start one with `augd serve --bind {typed}`, or check it with `augd status --server {typed}`"
        if address.startswith("tcp://"):
            advice += ". If it has --keys, check that AUGD_CLIENT_KEYS names a client of this server"
        return reach(address, advice)
    addresses.own_runtime_folder()
    endpoint = (_daemon() if server is None else None) or private.find()
    if endpoint is not None:
        return endpoint
    if not start:
        raise ServerUnavailable(
            f"no server is running at {addresses.default_address()}, and this program has no private one. "
            "A daemon is started with `augd serve`, and one at another address is named with --server or AUGD_SERVER"
        )
    return private.start(deadline)


def _daemon() -> Endpoint | None:
    address = addresses.default_address()
    try:
        is_ours = _system.owns_endpoint(addresses.socket_path(address) or "")
    except OSError:
        return None
    endpoint = reach(address, "Check your daemon with `augd status`, or restart it") if is_ours else None
    side = endpoint and endpoint.side
    if not is_ours or (side is not None and _system.peer_is_another_user(side)):
        log.warning("augd: not using %r, which belongs to another user. To trust it, name it in AUGD_SERVER.", address)
        if side is not None:
            side.close()
        return None
    return None if side is None else endpoint
