"""A region: the shared memory in which one request's arrays travel."""

import socket

import numpy as np

from augd_protocol.layout import aligned

from .._system import PAGE_SIZE, offer_memory

_SHRINK_AFTER = 32  # requests in a row that used under a third of it


class Region:
    def __init__(self, size: int, slot: int, side: socket.socket) -> None:
        """Makes the memory and offers it. It may be used once the server has answered with a `token`."""
        self.token = b""
        self._underused = 0
        self.memory = np.frombuffer(offer_memory(aligned(size, PAGE_SIZE), slot, side), np.uint8)

    def suits(self, size: int) -> bool:
        self._underused = self._underused + 1 if 3 * size < self.memory.size - PAGE_SIZE * 3 else 0
        return size <= self.memory.size and self._underused < _SHRINK_AFTER
