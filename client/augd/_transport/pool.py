"""This process's connections. A call borrows one, so threads never share a socket."""

import atexit
import collections
import threading
import time
import weakref
from typing import TYPE_CHECKING

from msgspec import Struct

from augd_protocol import RELEASE
from augd_protocol.errors import ServerUnavailable

from .. import _system
from .._forking import cached_property, no_forks, preload
from . import discovery
from .endpoint import Endpoint
from .request import Deadline, Lost, TimedOut

if TYPE_CHECKING:
    import zmq

    from .connection import ServerConnection

_CLOSE_AFTER = 100  # calls that did without a connection, whose shared memory may be large
# Seconds. A server that went away since is found out as one that goes during the request is.
_JUST_ANSWERED = 0.001
_MOST_CALLERS = 128  # a server admits 1024 connections by default, from all processes together
_DESCRIPTORS_EACH = 16  # leaves over half of them to the program


class Turns:
    """Caps the threads that talk to servers at once: each needs a connection, and that takes seven descriptors.

    First come, first served, which `threading.Semaphore` is not.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers: dict[object, int] = {}  # with their threads
        self._waiting: collections.OrderedDict[object, tuple[int, threading.Event]] = collections.OrderedDict()
        self._ended = 0

    @cached_property
    def _most(self) -> int:
        """Read on first use, since a program may change its limit after its imports."""
        descriptors = _system.most_descriptors()
        return min(max(1, descriptors // _DESCRIPTORS_EACH), _MOST_CALLERS) if descriptors else _MOST_CALLERS

    def take(self, caller: object, patience: float) -> None:
        """Those who have a turn may be waiting for us, as when a lazy array calls a pipeline. So a thread's inner
        call never waits, and nobody waits on once the line has stood still for `patience` seconds."""
        thread = threading.get_ident()
        with self._lock:
            if len(self._callers) < self._most or thread in self._callers.values():
                self._callers[caller] = thread
                return
            granted = threading.Event()
            self._waiting[caller] = thread, granted
        ended = None
        while ended != self._ended:
            ended = self._ended
            if granted.wait(min(patience, threading.TIMEOUT_MAX)):
                return
        with self._lock:
            self._waiting.pop(caller, None)
            self._callers[caller] = thread

    def end(self, caller: object) -> None:
        """Also for a caller that never had its turn."""
        with self._lock:
            self._waiting.pop(caller, None)
            self._ended += self._callers.pop(caller, None) is not None
            while self._waiting and len(self._callers) < self._most:
                first, (thread, granted) = self._waiting.popitem(last=False)
                self._callers[first] = thread
                granted.set()


class _Idle(Struct, eq=False):
    server: str | None
    connection: "ServerConnection"
    since_call: int
    since_time: float


class _Process:
    """All that a forked child must start afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.context: zmq.Context[zmq.Socket[bytes]] | None = None
        self.turns = Turns()
        self.calls = 0
        self.idle: collections.deque[_Idle] = collections.deque()  # the longest idle first
        self.open: weakref.WeakSet[ServerConnection] = weakref.WeakSet()


_process = _Process()
_inherited: list[object] = []  # kept for good, since even collecting a parent's sockets would touch them


class NoAnswer(Exception):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint


def turns() -> Turns:
    return _process.turns


def connect(endpoint: Endpoint) -> "ServerConnection":
    preload("augd._transport.connection")  # on first use: ZeroMQ would double the memory of `import augd`
    import zmq

    from .connection import ServerConnection

    with no_forks:
        # Not `Context.instance()`: that is the program's to terminate, which waits for every socket in it.
        _process.context = _process.context or zmq.Context()
        connection = ServerConnection(_process.context, endpoint)
        _process.open.add(connection)
    return connection


def borrow(server: str | None, deadline: Deadline) -> "ServerConnection":
    """A connection that has been welcomed. Give it back or close it."""
    with _process.lock:
        for idle in reversed(_process.idle.copy()):
            if idle.server == server:
                _process.idle.remove(idle)
                if time.perf_counter() - idle.since_time < _JUST_ANSWERED or not idle.connection.stale:
                    return idle.connection
                idle.connection.close()
    while True:
        endpoint = discovery.locate(server, deadline, start=True)
        # With no route there is nothing to try, and on Windows each ZeroMQ socket uses up a TCP port for minutes.
        connection = _greeted(endpoint, deadline) if endpoint.route else None
        if connection is not None:
            return connection
        if not deadline.back_off():
            raise NoAnswer(endpoint)


def _greeted(endpoint: Endpoint, deadline: Deadline) -> "ServerConnection | None":
    connection = connect(endpoint)
    try:
        require_this_release(endpoint.address, connection.greet(deadline))
    except BaseException as error:
        connection.close()
        if not isinstance(error, Lost | TimedOut):
            raise
        return None
    return connection


def require_this_release(address: str, release: str | None) -> None:
    if release != RELEASE:
        theirs = f"augd {release}" if release else "an older augd"
        raise ServerUnavailable(
            f"the server at {address} is {theirs}, and this program has augd {RELEASE}: "
            "restart your daemon with `augd stop` and `augd serve`, or install the same release at both ends"
        )


def give_back(server: str | None, connection: "ServerConnection") -> None:
    with _process.lock:
        _process.calls += 1
        _process.idle.append(_Idle(server, connection, _process.calls, time.perf_counter()))
        while _process.idle[0].since_call < _process.calls - _CLOSE_AFTER:
            _process.idle.popleft().connection.close()


def close_idle() -> None:
    with _process.lock:
        while _process.idle:
            _process.idle.pop().connection.close()


def _after_fork() -> None:
    global _process
    connections = list(_process.open)
    for connection in connections:
        connection.abandon()
    _inherited.append((_process, connections))
    _process = _Process()


atexit.register(close_idle)
_system.on_fork(after_in_child=_after_fork)
