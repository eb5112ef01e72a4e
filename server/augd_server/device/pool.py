"""Reusable device memory under one cap: an arena for each running request, and shared arrays in what is left."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from .interface import Buffer, Bytes

_SMALLEST = 2**16
_MOST_REMEMBERED = 2**16


@dataclass(eq=False)
class Arena:
    """One request's memory, or one shared array's. The thread that first uses it allocates `buffer`."""

    size: int
    buffer: Buffer | None = None
    host: Bytes | None = None
    # Of a shared array:
    key: Hashable = None
    filled: bool = False
    borrowers: int = 0


class Pool:
    """Keeps one arena for each request that has run at the same time, each as large as it has had to be.

    Shared arrays are only a cache. Those that no request has borrowed make way for arenas, least recently used first.
    """

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.in_use = 0
        self.created = 0
        self._idle: list[Arena] = []  # smallest first
        self._kept: dict[Hashable, Arena] = {}
        self._unborrowed: OrderedDict[Hashable, Arena] = OrderedDict()
        self._unborrowed_bytes = 0
        self._sent_in_parts: OrderedDict[Hashable, int] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def held(self) -> int:
        with self._lock:
            return self._held()

    @property
    def kept_bytes(self) -> int:
        with self._lock:
            return sum(arena.size for arena in self._kept.values())

    def take(self, size: int, *, exactly: bool = False) -> Arena | None:
        """An arena of at least `size`, or None if it must wait for one to come back."""
        with self._lock:
            room = self.cap - self.in_use
            if max(size, 1) > room:  # OpenCL has no empty buffers
                return None
            for arena in self._idle:
                if arena.size >= size:
                    self._idle.remove(arena)
                    self.in_use += arena.size
                    return arena
            # A quarter spare, since the region that a patch needs differs from draw to draw.
            # But never the last of the room, which small requests need to run beside a large one.
            spare = 0 if exactly else min(max(size // 4, _SMALLEST - size), (room - size) // 2)
            arena = Arena(max(size + spare, 1))
            self.created += 1
            self.in_use += arena.size
            del self._idle[-1:]
            self._evict()
            while self._held() > self.cap:
                self._idle.pop()
            return arena

    def borrow(self, key: Hashable, size: int, wanted: int) -> Arena | None:
        """The shared array `key`, of which a request wants some bytes. None means that it should send just those.

        The borrower fills an arena that is not `filled`, and gives it back in any case.
        """
        with self._lock:
            arena = self._kept.get(key)
            if arena is None:
                return self._keep(key, size, wanted)
            if not arena.filled:
                return None
            if not arena.borrowers:
                del self._unborrowed[key]
                self._unborrowed_bytes -= size
                self.in_use += size
            arena.borrowers += 1
            return arena

    def give_back(self, arena: Arena) -> None:
        with self._lock:
            if arena.key is None:
                self.in_use -= arena.size
                if arena.buffer is not None:
                    self._idle.append(arena)
                    self._idle.sort(key=lambda idle: idle.size)
                return
            arena.borrowers -= 1
            if arena.borrowers:
                return
            self.in_use -= arena.size
            if arena.filled:
                self._unborrowed[arena.key] = arena
                self._unborrowed_bytes += arena.size
            else:
                del self._kept[arena.key]

    def free_idle(self) -> None:
        with self._lock:
            self._idle.clear()
            while self._unborrowed:
                self._evict_one()

    def _keep(self, key: Hashable, size: int, wanted: int) -> Arena | None:
        free = self.cap - self._held()
        # Half the cap at most, or other requests would wait for as long as it is borrowed.
        if size > min(free + self._unborrowed_bytes, self.cap // 2):
            return None
        # Another array makes way only once this one's parts have cost as much as its whole. So a dataset that is far
        # larger than the card sends at most twice the bytes that it would with no cache.
        sent = self._sent_in_parts.pop(key, 0) + wanted
        if size > free and sent < size:
            self._sent_in_parts[key] = sent
            if len(self._sent_in_parts) > _MOST_REMEMBERED:
                self._sent_in_parts.popitem(last=False)
            return None
        arena = self._kept[key] = Arena(size, key=key, borrowers=1)
        self.in_use += size
        self._evict()
        return arena

    def _held(self) -> int:
        return self.in_use + self._unborrowed_bytes + sum(arena.size for arena in self._idle)

    def _evict(self) -> None:
        while self._unborrowed and self._held() > self.cap:
            self._evict_one()

    def _evict_one(self) -> None:
        key, arena = self._unborrowed.popitem(last=False)
        del self._kept[key]
        self._unborrowed_bytes -= arena.size
