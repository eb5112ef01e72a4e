"""Asks a server how it is."""

import contextlib
from typing import Any

from augd_protocol import addresses, codec, messages
from augd_protocol.errors import InvalidInput, ServerUnavailable

from . import discovery, pool
from .connection import Lost, TimedOut
from .deadline import Deadline


def ask_status(server: str | None, timeout: float) -> dict[str, Any]:
    if timeout != timeout:
        raise InvalidInput("timeout must be a number of seconds, not NaN")
    deadline = Deadline(timeout)
    endpoint = discovery.locate(discovery.chosen_server(server), deadline, start=False)
    if endpoint.side is None and addresses.socket_path(endpoint.address):
        raise ServerUnavailable(f"no server is running at {endpoint.address}. {endpoint.advice}")
    with contextlib.closing(pool.connect(endpoint)) as connection, contextlib.suppress(Lost, TimedOut):
        reply = connection.ask(messages.Status(connection.new_id()), deadline)
        if isinstance(reply, messages.Report):
            codec.check_version(client=messages.VERSION, server=reply.status["protocol"])
            return reply.status
    raise ServerUnavailable(f"no answer from {endpoint.address} within {timeout:g} s. {endpoint.advice}")
