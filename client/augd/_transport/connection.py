"""One connection to a server, used by one thread at a time."""

import contextlib
import itertools
import math
import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zmq
import zmq.utils.garbage  # or pyzmq would import it at the first send of frames, where a fork could interrupt

from augd_protocol import codec, messages
from augd_protocol.errors import InvalidInput, ServerUnavailable
from augd_protocol.layout import aligned
from augd_protocol.limits import Limits

from .. import _system
from .._system import PAGE_SIZE
from .._warning import warn
from .endpoint import Endpoint, reach
from .greeting import wants_keys
from .memory import Bytes, Handles, SharedFile
from .request import Deadline, Lost, TimedOut, Unreachable, error_in

_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_NEVER = 10**9  # milliseconds. -1 would also silence the event that says that connecting failed
_NOBLOCK = int(zmq.NOBLOCK)
_SHRINK_AFTER = 32  # requests in a row that used under a third of it
# Fresh pages cost twenty times what reused ones do, so a region is made with room to grow.
_ROOM = 2 if _system.MEMORY_IS_SPARSE else 1.25
_KEY_OPTIONS = zmq.CURVE_PUBLICKEY, zmq.CURVE_SECRETKEY, zmq.CURVE_SERVERKEY


class Region:
    """The shared memory in which one request's arrays travel."""

    def __init__(self, size: int, slot: int, side: socket.socket, receive_token: Callable[[], bytes]) -> None:
        """Makes the memory and offers it. `token` is the server's answer."""
        size = aligned(int(_ROOM * size), PAGE_SIZE)
        descriptor = _system.sealed_memory("augd", size)
        try:
            self.memory = _system.map_memory(descriptor, size, writable=True)
            _system.send_on_side(side, bytes([slot]), descriptor)
            self.token = receive_token()
        finally:
            _system.close_memory(descriptor)
        self._underused = self._most_used = 0

    def use(self, size: int) -> None:
        if size > self._most_used:
            _system.prefer_huge_pages(self.memory[:size])
            self._most_used = size

    def suits(self, size: int) -> bool:
        self._underused = self._underused + 1 if 3 * size < self.memory.size - PAGE_SIZE * 3 else 0
        return size <= self.memory.size and self._underused < _SHRINK_AFTER


class ServerConnection:
    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.limits = Limits()
        self._side = endpoint.side
        self._is_local = endpoint.address.startswith("ipc://")
        self._shares_memory = self._is_local and _system.SHARES_MEMORY and os.environ.get("AUGD_TRANSPORT") != "frames"
        self._why_frames: str | None = None
        self._regions: dict[int, Region] = {}
        self._handles: Handles | None = None  # while arrays may have a place
        self._ids = itertools.count(1)
        self._routing_id = b"c" + os.urandom(15)  # one that another client could guess, it could claim
        route = endpoint.route
        assert route is not None
        keys = route.keys if self._is_local else _client_keys()
        self._has_keys = keys is not None
        self._dealer = context.socket(zmq.DEALER)
        options: dict[int, Any] = {
            zmq.LINGER: 0,
            # A caller makes a new connection instead. ZeroMQ would go on trying while this one lies idle, with no
            # backoff if a forwarder accepts, until the monitor's unread events blocked the thread of all sockets.
            zmq.RECONNECT_IVL: _NEVER,
            zmq.IPV6: "[" in endpoint.address and not self._is_local,
            zmq.ROUTING_ID: self._routing_id,
        }
        for option, value in (options | dict(zip(_KEY_OPTIONS, keys or ()))).items():
            self._dealer.set(option, value)
        self._monitor = self._dealer.get_monitor_socket(
            zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | _REFUSALS,
            f"inproc://monitor-{os.urandom(8).hex()}",  # pyzmq's own choice may still be a closing socket's
        )
        self._poller = zmq.Poller()
        for source in (self._dealer, self._monitor, *([self._side.fileno()] if self._side else [])):
            self._poller.register(source, zmq.POLLIN)
        try:
            self._dealer.connect(route.address)
        except zmq.ZMQError as error:
            self.close()
            raise InvalidInput(f"cannot connect to {endpoint.address!r}: {error}") from None

    @property
    def stale(self) -> bool:
        """Whether its server went away while it lay idle."""
        return bool(self._poller.poll(0))

    @property
    def takes_places(self) -> bool:
        return self._handles is not None and self._shares_memory

    def new_id(self) -> int:
        return next(self._ids)

    def greet(self, deadline: Deadline) -> str | None:
        """Gives the server's release."""
        reply = self.ask(messages.Hello(self.new_id(), messages.VERSION, self.endpoint.owner), deadline)
        if not isinstance(reply, messages.Welcome):
            raise ServerUnavailable(f"{self.endpoint.address} did not answer hello as an augd server does")
        self.limits = reply.limits
        if self._side is None:  # a named server may have come up since we looked
            self._side = reach(self.endpoint.address, self.endpoint.advice).side
            if self._side is not None:
                self._poller.register(self._side.fileno(), zmq.POLLIN)
        if self._side is not None and messages.IDENTIFYING in reply.features:
            try:
                _system.send_on_side(self._side, bytes([messages.IDENTIFY]) + self._routing_id)
            except OSError:
                raise Lost from None
        if self._side is not None and self._shares_memory and messages.PLACES in reply.features:
            self._handles = Handles(self._side)
        return reply.release

    def ask(self, request: messages.Message, deadline: Deadline) -> messages.AnyReply:
        try:
            self.send(codec.encode(request))
            reply, _ = self.receive(deadline)
        except Lost as lost:
            may_be_refused = not (self._is_local or isinstance(lost, Unreachable))
            if may_be_refused and wants_keys(self.endpoint.address) not in (None, self._has_keys):
                raise self._refusal() from None
            raise
        if isinstance(reply, messages.Failed):
            raise error_in(reply)
        return reply

    def send(self, header: bytes, frames: Sequence[Bytes] = ()) -> None:
        """libzmq reads the frames later, from its own thread: they must not be written to again."""
        try:
            if frames:
                parts: list[Any] = [header, *frames]
                self._dealer.send_multipart(parts, _NOBLOCK, copy=False)
            else:
                self._dealer.send(header, _NOBLOCK)
        except zmq.Again:
            raise Lost from None

    def receive(self, deadline: Deadline) -> tuple[messages.AnyReply, list[Bytes]]:
        while True:
            # A reply that is waiting is taken however late we look, as after a suspended job resumes.
            wait = deadline.next_wait()
            ready = dict(self._poller.poll(math.ceil(1000 * wait)))
            if self._dealer in ready:
                header = last = self._dealer.recv(copy=False)
                frames: list[Bytes] = []
                while last.more:
                    last = self._dealer.recv(copy=False)
                    frames.append(np.frombuffer(last.buffer, np.uint8))
                return codec.decode_reply(header.bytes), frames
            if self._monitor in ready:
                self._raise_for_event()
            if ready:
                # The side socket closed. A server that is stopping may still have replies on their way.
                # It stays in the poller, since ZeroMQ may never report the end of the connection.
                if not self._dealer.poll(100):
                    raise Lost
            elif not wait:
                raise TimedOut

    def region(self, slot: int, size: int, deadline: Deadline) -> Region | None:
        """Shared memory of at least `size`, or None if arrays must travel in frames."""
        if not self._shares_memory:
            return None
        if self._side is None:
            self._fall_back(_system.why_no_side_socket(self.endpoint.address))
            return None
        region = self._regions.get(slot)
        if region is None or not region.suits(size):
            self._regions.pop(slot, None)
            try:
                side = self._side
                region = Region(size, slot, side, lambda: _receive_token(side, deadline))
            except ConnectionError:
                raise Lost from None
            except OSError as error:
                self._fall_back(
                    f"this process cannot make shared memory ({error.strerror}). {_system.HOW_TO_ALLOW_MEMORY}"
                )
                return None
            if len(region.token) != messages.TOKEN_BYTES:
                raise Lost
            if region.token == messages.REFUSED_TOKEN:
                self._fall_back("the server refused this process's shared memory. Its log says why")
                return None
            self._regions[slot] = region
        region.use(size)
        return region

    def handle_of(self, file: SharedFile, deadline: Deadline) -> bytes | None:
        """Passes the memory to the server if it is new to it. None means that its arrays must be copied."""
        handles = self._handles
        if handles is None or self._side is None:
            return None
        if (handle := handles.get(file)) or handles.is_full:
            return handle
        try:
            handles.offer(file)
            handle = _receive_token(self._side, deadline)
        except (ConnectionError, BlockingIOError, TimeoutError):
            raise Lost from None
        except OSError:
            handle = messages.REFUSED_TOKEN
        if len(handle) != messages.TOKEN_BYTES:
            raise Lost
        if handle == messages.REFUSED_TOKEN:
            self._handles = None
            return None
        handles.add(file, handle)
        return handle

    def stop_server(self, deadline: Deadline) -> bool:
        """Says whether the server agreed to stop. If so, it has ended by the time that this returns."""
        if self._side is None:
            raise Lost
        try:
            _system.send_on_side(self._side, bytes([messages.STOP]) + bytes(messages.TOKEN_BYTES))
            answer = _receive_token(self._side, deadline)
        except ConnectionError:
            raise Lost from None
        if len(answer) != messages.TOKEN_BYTES:
            raise Lost
        if answer == messages.REFUSED_TOKEN:
            return False
        with contextlib.suppress(ConnectionError):
            _receive_token(self._side, deadline)  # nothing more is sent, and the socket closes with the process
        return True

    def forget_handles(self, missing: list[bytes]) -> None:
        if self._handles is not None:
            self._handles.forget(missing)

    def shrink_unused(self, slot_in_use: int, deadline: Deadline) -> None:
        """Call when only one slot has a request. A small call never asks for the others, which would stay large."""
        for slot in list(self._regions):
            if slot != slot_in_use:
                self.region(slot, 1, deadline)

    def explain_frames(self) -> None:
        """Call once frames have been answered: a server that is only leaving also has no side socket."""
        reason, self._why_frames = self._why_frames, None
        if reason is not None:
            warn(
                f"augd is sending arrays through a socket, which is slower than shared memory, because {reason}. "
                "Set AUGD_TRANSPORT=frames if that is what you want.",
            )

    def close(self) -> None:
        """Regions go too: a kernel that is still running must not write into the next call's input."""
        self.abandon()
        with contextlib.suppress(zmq.ZMQError):
            self._dealer.disable_monitor()
        self._monitor.close(0)
        self._dealer.close(0)

    def abandon(self) -> None:
        """The part of closing that is safe in a forked child, which must never touch ZeroMQ's sockets."""
        self._regions.clear()
        if self._side is not None:
            self._side.close()
        if self._handles is not None:
            self._handles.forget()

    def _fall_back(self, reason: str) -> None:
        self._shares_memory, self._why_frames = False, reason

    def _raise_for_event(self) -> None:
        event = int.from_bytes(self._monitor.recv_multipart()[0][:2], "little")
        if event & _REFUSALS and not self._is_local:
            raise self._refusal()
        raise Unreachable if event == zmq.EVENT_CONNECT_RETRIED else Lost

    def _refusal(self) -> ServerUnavailable:
        return ServerUnavailable(
            f"{self.endpoint.address} refused the connection. If it was started with --keys, set "
            "AUGD_CLIENT_KEYS to a client folder from `augd keygen` that it allows; if not, unset that"
        )


def _receive_token(side: socket.socket, deadline: Deadline) -> bytes:
    while True:
        wait = deadline.next_wait()
        side.settimeout(wait)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            return side.recv(messages.TOKEN_BYTES)
        if not wait:
            raise TimedOut


def _client_keys() -> tuple[bytes, bytes, bytes] | None:
    folder = os.environ.get("AUGD_CLIENT_KEYS")
    if not folder:
        return None
    from zmq.auth.certs import load_certificate  # it imports asyncio, which only these clients should pay for

    try:
        public, secret = load_certificate(Path(folder, "client.key_secret"))
        server, _ = load_certificate(Path(folder, "server.key"))
        if secret is None:
            raise ValueError("client.key_secret holds no secret key")
    except (OSError, ValueError) as error:
        raise InvalidInput(f"AUGD_CLIENT_KEYS must name a client's folder from `augd keygen`: {error}") from None
    return public, secret, server
