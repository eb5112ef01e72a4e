"""Reusable device memory under a cap."""

import threading
from dataclasses import dataclass

from .interface import Buffer, Bytes

_SMALLEST = 2**16


@dataclass(eq=False)
class Arena:
    """One request's memory. The thread that first runs in it allocates `buffer`."""

    size: int
    buffer: Buffer | None = None
    host: Bytes | None = None


class Pool:
    """Keeps one arena for each request that has run at the same time, each as large as it has had to be."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.in_use = 0
        self.created = 0
        self._idle: list[Arena] = []  # smallest first
        self._lock = threading.Lock()

    @property
    def held(self) -> int:
        with self._lock:
            return self.in_use + sum(arena.size for arena in self._idle)

    def take(self, size: int, *, exactly: bool = False) -> Arena | None:
        """An arena of at least `size`, or None if it must wait for one to come back."""
        with self._lock:
            room = self.cap - self.in_use
            if max(size, 1) > room:  # OpenCL has no empty buffers
                return None
            arena = next((arena for arena in self._idle if arena.size >= size), None)
            if arena is not None:
                self._idle.remove(arena)
            else:
                # A quarter spare, since the region that a patch needs differs from draw to draw.
                # But never the last of the room, which small requests need to run beside a large one.
                spare = 0 if exactly else min(max(size // 4, _SMALLEST - size), (room - size) // 2)
                arena = Arena(max(size + spare, 1))
                self.created += 1
                del self._idle[-1:]
                while sum(idle.size for idle in self._idle) + arena.size > room:
                    self._idle.pop()
            self.in_use += arena.size
            return arena

    def give_back(self, arena: Arena) -> None:
        with self._lock:
            self.in_use -= arena.size
            if arena.buffer is not None:
                self._idle.append(arena)
                self._idle.sort(key=lambda idle: idle.size)

    def free_idle(self) -> None:
        with self._lock:
            self._idle.clear()
