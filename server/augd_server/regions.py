"""Shared memory that clients pass over the side socket."""

import asyncio
import logging
import mmap
import os
import secrets
import socket

import numpy as np

from augd_protocol import memfd, messages
from augd_protocol.errors import InvalidInput
from augd_protocol.limits import Limits

from .device.interface import Buffer, Device

log = logging.getLogger(__name__)


class Region:
    """A client's memory, mapped until the last reference to this object goes."""

    def __init__(self, descriptor: int, largest: int) -> None:
        # Touching a page that was truncated away, or a huge page that cannot be had, is SIGBUS.
        if not memfd.cannot_shrink(descriptor) or os.fstatvfs(descriptor).f_bsize != mmap.PAGESIZE:
            raise ValueError("it is not a memfd of ordinary pages sealed against shrinking")
        self.memory = np.frombuffer(mmap.mmap(descriptor, min(os.fstat(descriptor).st_size, largest)), np.uint8)
        self._buffer: Buffer | None = None

    def buffer(self, device: Device) -> Buffer:
        buffer = self._buffer = self._buffer or device.wrap(self.memory[: device.info.largest_buffer])
        return buffer


class RegionExchange:
    """Serves the side sockets. A client holds a region in each of its slots until it replaces it or hangs up."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._regions: dict[bytes, Region] = {}
        self._peers: dict[socket.socket, dict[int, bytes]] = {}

    @property
    def mapped_bytes(self) -> int:
        return sum(region.memory.size for region in self._regions.values())

    def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept, listener)

    def find(self, token: bytes, size: int) -> Region:
        region = self._regions.get(token)
        if region is None:
            raise InvalidInput("the request names a region that is not shared: pass it over the side socket first")
        if size > region.memory.size:
            raise InvalidInput(f"the plan needs {size} bytes, and its region has {region.memory.size}")
        return region

    def _accept(self, listener: socket.socket) -> None:
        try:
            peer, _ = listener.accept()
        except OSError:
            return
        if len(self._peers) >= self._limits.most_sockets:
            peer.close()
            return
        peer.setblocking(False)
        self._peers[peer] = {}
        self._loop.add_reader(peer, self._receive, peer)

    def _receive(self, peer: socket.socket) -> None:
        descriptors: list[int] = []
        try:
            data, descriptors, _, _ = socket.recv_fds(peer, 1, 1)
            if not data or data[0] >= messages.REGION_SLOTS or len(descriptors) != 1:
                self._hang_up(peer)
            else:
                peer.sendall(self._share(self._peers[peer], data[0], descriptors[0]))
        except OSError:
            self._hang_up(peer)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _share(self, slots: dict[int, bytes], slot: int, descriptor: int) -> bytes:
        self._regions.pop(slots.pop(slot, b""), None)
        try:
            region = Region(descriptor, self._limits.max_request + self._limits.max_output)
        except Exception as error:  # whatever it is, the client is waiting for an answer and can use frames
            log.warning("refused a client's shared memory: %s", error)
            return messages.REFUSED_TOKEN
        token = slots[slot] = secrets.token_bytes(messages.TOKEN_BYTES)
        self._regions[token] = region
        return token

    def _hang_up(self, peer: socket.socket) -> None:
        self._loop.remove_reader(peer)
        peer.close()
        for token in self._peers.pop(peer).values():
            del self._regions[token]
