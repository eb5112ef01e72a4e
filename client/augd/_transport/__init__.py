"""Finding or starting a server, and getting jobs there and back.

The modules in here load ZeroMQ, which would double the cost of `import augd`. So they are imported on first use.
"""

from collections.abc import Iterable
from typing import Any

from augd_protocol import addresses
from augd_protocol.errors import InvalidInput

from .._forking import preload
from .._planning.work import Work


def check_server(server: object) -> str | None:
    if server is None or server == "private":
        return None if server is None else "private"
    if not isinstance(server, str):
        raise InvalidInput(f"server must be 'ipc://PATH', 'tcp://HOST:PORT' or 'private', not {server!r}")
    return addresses.check_address(server)


def run(works: Iterable[Work], server: str | None, timeout: float) -> None:
    preload("augd._transport.session")
    from .session import Session

    Session(server, timeout).run(works)


def status(server: str | None = None, *, timeout: float = 5) -> dict[str, Any]:
    """What `augd status --json` prints, for the server that a pipeline would use. It starts nothing."""
    preload("augd._transport.inquiry")
    from .inquiry import ask_status

    return ask_status(check_server(server), timeout)
