"""Shared memory: a sealed memfd, which has no name, dies with its owners and cannot shrink under the server."""

import mmap
import os
import socket

import numpy as np

from augd_protocol import memfd
from augd_protocol.layout import aligned

_SHRINK_AFTER = 32  # requests in a row that used under a third of it


class Region:
    def __init__(self, size: int, slot: int, side: socket.socket) -> None:
        """Makes the memory and offers it. It may be used once the server has answered with a `token`."""
        self.token = b""
        self._underused = 0
        size = aligned(size, mmap.PAGESIZE)
        descriptor = memfd.create("augd")
        try:
            os.ftruncate(descriptor, size)
            memfd.seal(descriptor)
            self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            socket.send_fds(side, [bytes([slot])], [descriptor], socket.MSG_NOSIGNAL)
        finally:
            os.close(descriptor)

    def suits(self, size: int) -> bool:
        self._underused = self._underused + 1 if 3 * size < self.memory.size - mmap.PAGESIZE * 3 else 0
        return size <= self.memory.size and self._underused < _SHRINK_AFTER
