"""This process's connections. A call borrows one, so threads never share a socket."""

import atexit
import os
import threading
import time
import weakref

import zmq

from . import discovery
from .connection import Connection, Lost, TimedOut
from .endpoint import Endpoint

_RETRY_PAUSE = 0.05


class _Process:
    """All that a forked child must start afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: dict[str | None, list[Connection]] = {}
        self.open: weakref.WeakSet[Connection] = weakref.WeakSet()


_process = _Process()
_inherited: list[object] = []  # kept for good, since even collecting a parent's sockets would touch them


class NoAnswer(Exception):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint


def connect(endpoint: Endpoint) -> Connection:
    with _process.lock:
        connection = Connection(zmq.Context.instance(), endpoint)  # pyzmq makes a new instance after a fork
        _process.open.add(connection)
    return connection


def borrow(server: str | None, deadline: float) -> Connection:
    """A connection that has been welcomed. Give it back or close it."""
    with _process.lock:
        while idle := _process.idle.get(server):
            if not (connection := idle.pop()).stale:
                return connection
            connection.close()
    while True:
        connection = connect(discovery.locate(server, deadline, start=True))
        try:
            connection.greet(deadline)
        except BaseException as error:
            connection.close()
            if not isinstance(error, Lost | TimedOut):
                raise
            if time.monotonic() + _RETRY_PAUSE > deadline:
                raise NoAnswer(connection.endpoint) from None
            time.sleep(_RETRY_PAUSE)
        else:
            return connection


def give_back(server: str | None, connection: Connection) -> None:
    with _process.lock:
        _process.idle.setdefault(server, []).append(connection)


def close_idle() -> None:
    with _process.lock:
        idle, _process.idle = _process.idle, {}
    for connections in idle.values():
        for connection in connections:
            connection.close()


def _after_fork() -> None:
    global _process
    connections = list(_process.open)
    for connection in connections:
        connection.abandon()
    _inherited.append((_process, connections))
    _process = _Process()


atexit.register(close_idle)
os.register_at_fork(after_in_child=_after_fork)
