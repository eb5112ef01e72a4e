"""Asks a server how it is, or to stop."""

import contextlib
from typing import Any

from augd_protocol import addresses, messages
from augd_protocol.errors import InvalidInput, ServerUnavailable

from .._environment import chosen_server
from . import discovery, pool
from .endpoint import Endpoint, reach
from .request import Deadline, Lost, TimedOut, Unreachable


def status(server: str | None = None, *, timeout: float = 5) -> dict[str, Any]:
    """Asks a server about its device, queue, memory and speed. It never starts a server.

    Args:
        server: `"ipc://PATH"`, `"tcp://HOST:PORT"` or `"private"`. By default it is the server that a pipeline would
            use. A private server exists only after the program's first call that needs one.
        timeout: The seconds to wait for an answer.

    Returns:
        The data that `augd status --json` prints, with keys such as `"device"`, `"samples"`, `"queue"` and `"memory"`.

    Raises:
        ServerUnavailable: No server is running there, or it did not answer in time.

    Examples:
        >>> _ = augd.Pipeline([augd.Rotate(30)], axes="YX")(np.ones((8, 8), np.float32))
        >>> augd.status()["samples"] >= 1
        True
    """
    endpoint, deadline = _running(discovery.check_server(server), timeout)
    while (reply := _ask_status(endpoint, deadline)) is None and deadline.back_off():
        endpoint = reach(endpoint.address, endpoint.advice)
    if not isinstance(reply, messages.Report):
        raise ServerUnavailable(f"no answer from {endpoint.address} within {timeout:g} s. {endpoint.advice}")
    pool.require_this_release(endpoint.address, reply.status.get("version"))
    return reply.status


def _ask_status(endpoint: Endpoint, deadline: Deadline) -> messages.AnyReply | None:
    if endpoint.route is None:
        return None
    with contextlib.closing(pool.connect(endpoint)) as connection:
        try:
            return connection.ask(messages.Status(connection.new_id()), deadline)
        except (Unreachable, TimedOut):
            return None
        except Lost:
            raise ServerUnavailable(f"no answer from {endpoint.address}, which hung up. {endpoint.advice}") from None


def stop(server: str | None, timeout: float) -> str:
    """Waits until the server has finished its accepted work and exited. Gives its address. It may be of any release."""
    if (chosen_server(server) or "").startswith("tcp://"):
        raise InvalidInput("a server is stopped by its owner, on its own host: name its ipc:// address")
    endpoint, deadline = _running(server, timeout)
    subject = f"the server at {endpoint.address}"
    with contextlib.closing(pool.connect(endpoint)) as connection:
        try:
            connection.greet(deadline)
        except (Lost, TimedOut):
            raise ServerUnavailable(
                f"no answer from {endpoint.address} within {timeout:g} s, so it was not asked to stop. "
                "If it is frozen, end its process"
            ) from None
        with contextlib.suppress(Lost, TimedOut):
            if not connection.stop_server(deadline):
                raise InvalidInput(f"{subject} belongs to another user, and only its owner may stop it")
            return endpoint.address
    raise ServerUnavailable(
        f"{subject} has not ended within {timeout:g} s. It may still be finishing accepted work: "
        "see `augd status`, or raise --timeout"
    )


def _running(server: str | None, timeout: float) -> tuple[Endpoint, Deadline]:
    if timeout != timeout:
        raise InvalidInput("timeout must be a number of seconds, not NaN")
    deadline = Deadline(timeout)
    endpoint = discovery.locate(chosen_server(server), deadline, start=False)
    if endpoint.side is None and addresses.socket_path(endpoint.address):
        raise ServerUnavailable(f"no server is running at {endpoint.address}. {endpoint.advice}")
    return endpoint, deadline
