"""The side sockets, over which local clients pass shared memory.

A *region* holds the arrays that travel with a request, and a client has one in each of its slots. A *handle* stands for
memory that arrays name as their place. Both last until the client gives them up or hangs up.
"""

import asyncio
import logging
import os
import secrets
import socket
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field

from augd_protocol import messages
from augd_protocol.errors import InvalidInput
from augd_protocol.limits import Limits

from ..execution.mapping import Mapping

log = logging.getLogger(__name__)

# A process has 65,530 mappings and 128 TiB of addresses, and the server needs some of each for itself.
_MOST_HANDLES = 2**15
_MOST_BYTES = 2**45


@dataclass
class _Handle:
    mapping: Mapping
    holder: Hashable = None  # the first connection to name it


@dataclass
class _Passed:
    """What one side socket has passed."""

    slots: dict[int, bytes] = field(default_factory=dict)
    handles: set[bytes] = field(default_factory=set)


class SharedMemory:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._regions: dict[bytes, Mapping] = {}
        self._handles: dict[bytes, _Handle] = {}
        self._sockets: dict[socket.socket, _Passed] = {}
        # A loader's workers all pass the same arrays, which are mapped once.
        self._read_only: weakref.WeakValueDictionary[Hashable, Mapping] = weakref.WeakValueDictionary()

    @property
    def mapped_bytes(self) -> int:
        mappings = {*self._regions.values(), *(handle.mapping for handle in self._handles.values())}
        return sum(mapping.memory.size for mapping in mappings)

    def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept, listener)

    def region(self, token: bytes, size: int) -> Mapping:
        region = self._regions.get(token)
        if region is None:
            raise InvalidInput("the request names a region that is not shared: pass it over the side socket first")
        if size > region.memory.size:
            raise InvalidInput(f"the plan needs {size} bytes, and its region has {region.memory.size}")
        return region

    def held_by(self, holder: Hashable, token: bytes) -> Mapping | None:
        """Another connection's handle looks just like one that was never given out."""
        handle = self._handles.get(token)
        if handle is None or handle.holder not in (None, holder):
            return None
        handle.holder = holder
        return handle.mapping

    def _accept(self, listener: socket.socket) -> None:
        try:
            side, _ = listener.accept()
        except OSError:
            return
        if len(self._sockets) >= self._limits.most_sockets:
            side.close()
            return
        side.setblocking(False)
        self._sockets[side] = _Passed()
        self._loop.add_reader(side, self._receive, side)

    def _receive(self, side: socket.socket) -> None:
        descriptors: list[int] = []
        passed = self._sockets[side]
        try:
            data, descriptors, _, _ = socket.recv_fds(side, 1, 1)
            if data and data[0] >= messages.SHARE_TO_READ:
                data += side.recv(messages.TOKEN_BYTES)
            named = len(data) == 1 + messages.TOKEN_BYTES
            match list(data[:1]), descriptors:
                case [slot], [descriptor] if slot < messages.REGION_SLOTS:
                    side.sendall(self._add_region(passed, slot, descriptor))
                case [messages.SHARE_TO_READ], [descriptor] if named:
                    side.sendall(self._add_handle(passed, descriptor, data[1:]))
                case [messages.SHARE_TO_WRITE], [descriptor] if named:
                    side.sendall(self._add_handle(passed, descriptor, None))
                case [messages.RELEASE], [] if named:
                    if data[1:] in passed.handles:
                        passed.handles.remove(data[1:])
                        del self._handles[data[1:]]
                case _:
                    self._hang_up(side)
        except OSError:
            self._hang_up(side)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _add_region(self, passed: _Passed, slot: int, descriptor: int) -> bytes:
        self._regions.pop(passed.slots.pop(slot, b""), None)
        try:
            region = Mapping(descriptor, self._limits.max_request + self._limits.max_output, writable=True)
        except Exception as error:
            return _refused(error)
        token = passed.slots[slot] = secrets.token_bytes(messages.TOKEN_BYTES)
        self._regions[token] = region
        return token

    def _add_handle(self, passed: _Passed, descriptor: int, name: bytes | None) -> bytes:
        """Memory with a `name` is only read."""
        try:
            mapping = self._map(passed, descriptor, name)
        except Exception as error:
            return _refused(error)
        token = secrets.token_bytes(messages.TOKEN_BYTES)
        passed.handles.add(token)
        self._handles[token] = _Handle(mapping)
        return token

    def _map(self, passed: _Passed, descriptor: int, name: bytes | None) -> Mapping:
        if len(passed.handles) >= messages.MAX_HANDLES or len(self._handles) >= _MOST_HANDLES:
            raise ValueError("too many handles are held")
        file = os.fstat(descriptor)
        # A GPU's copy outlives the file, whose inode may then be given to another. The name tells those apart.
        contents = name and (file.st_dev, file.st_ino, file.st_size, name)
        if known := self._read_only.get(contents):
            return known
        if self.mapped_bytes + file.st_size > _MOST_BYTES:
            raise ValueError("too much memory is mapped")
        mapping = Mapping(descriptor, file.st_size, writable=name is None, contents=contents)
        if contents:
            self._read_only[contents] = mapping
        return mapping

    def _hang_up(self, side: socket.socket) -> None:
        self._loop.remove_reader(side)
        side.close()
        passed = self._sockets.pop(side)
        for token in passed.slots.values():
            del self._regions[token]
        for token in passed.handles:
            del self._handles[token]


def _refused(error: Exception) -> bytes:
    """Whatever went wrong, the client is waiting for an answer, and can copy instead."""
    log.warning("refused a client's shared memory: %s", error)
    return messages.REFUSED_TOKEN
