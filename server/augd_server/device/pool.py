"""Reusable device memory under one cap: an arena for each running request, and shared arrays in what is left.

The pool only keeps the books. Each arena has its own stretch of the cap, so that a GPU's can be parts of one block.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from augd_protocol.layout import aligned

from .interface import Buffer, Bytes
from .space import Space, longest_gap

_SMALLEST = 2**16
_MOST_REMEMBERED = 2**16


@dataclass(eq=False)
class Arena:
    """One request's memory, or one shared array's. The thread that first uses it allocates `buffer`."""

    size: int
    buffer: Buffer | None = None
    host: Bytes | None = None
    start: int = 0
    # Of a shared array:
    key: Hashable = None
    filled: bool = False
    borrowers: int = 0


class Pool:
    """Keeps one arena for each request that has run at the same time, each as large as it has had to be.

    Shared arrays are only a cache, which fills from the other end. Those that no request has borrowed make way for
    arenas, least recently used first.
    """

    def __init__(self, cap: int, alignment: int = 1) -> None:
        self.cap = cap
        self.created = 0
        self.held = 0
        self._alignment = alignment
        self._space = Space(cap)
        self._out: set[Arena] = set()
        self._idle: list[Arena] = []  # smallest first
        self._kept: dict[Hashable, Arena] = {}
        self._unborrowed: OrderedDict[Hashable, Arena] = OrderedDict()
        self._sent_in_parts: OrderedDict[Hashable, int] = OrderedDict()
        self._dropped: list[Arena] = []
        self._lock = threading.Lock()

    @property
    def in_use(self) -> int:
        with self._lock:
            return sum(arena.size for arena in self._out)

    @property
    def kept_bytes(self) -> int:
        with self._lock:
            return sum(arena.size for arena in self._kept.values())

    def take(self, size: int, *, exactly: bool = False) -> Arena | None:
        """An arena of at least `size`, or None if it must wait for one to come back."""
        with self._lock:
            for arena in self._idle:
                if arena.size >= size:
                    self._idle.remove(arena)
                    self._out.add(arena)
                    return arena
            size, room = aligned(max(size, 1), self._alignment), self._room_beside(self._out)  # no buffer is empty
            if size > room:
                return None
            # A quarter spare, since the region that a patch needs differs from draw to draw.
            # But never the last of the room, which small requests need to run beside a large one.
            spare = 0 if exactly else min(max(size // 4, _SMALLEST - size), (room - size) // 2)
            size += spare - spare % self._alignment
            if self._idle:
                self._drop(self._idle.pop())
            while not self._space.has_room(size):
                self._drop(self._idle.pop() if self._idle else self._least_recently_used())
            self.created += 1
            return self._lend(Arena(size, start=self._space.take(size, from_top=False)))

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
            self._unborrowed.pop(key, None)
            self._out.add(arena)
            arena.borrowers += 1
            return arena

    def give_back(self, arena: Arena) -> None:
        with self._lock:
            if arena.key is not None:
                arena.borrowers -= 1
                if arena.borrowers:
                    return
            self._out.remove(arena)
            if arena.filled:
                self._unborrowed[arena.key] = arena
            elif arena.key is None and arena.buffer is not None:
                self._idle.append(arena)
                self._idle.sort(key=lambda idle: idle.size)
            else:
                self._drop(arena)

    def free_idle(self) -> None:
        with self._lock:
            while self._idle or self._unborrowed:
                self._drop(self._idle.pop() if self._idle else self._least_recently_used())
        self.free_dropped()

    def free_dropped(self) -> None:
        """Call before allocating, with no lock held: a driver may wait for the whole device as it frees a buffer."""
        with self._lock:
            dropped, self._dropped = self._dropped, []
        for arena in dropped:
            arena.buffer = arena.host = None

    def _keep(self, key: Hashable, size: int, wanted: int) -> Arena | None:
        room = aligned(size, self._alignment)
        # Half the cap at most, or other requests would wait for as long as it is borrowed.
        if room > min(self._room_beside([*self._out, *self._idle]), self.cap // 2):
            return None
        # Another array makes way only once this one's parts have cost as much as its whole. So a dataset that is far
        # larger than the card sends at most twice the bytes that it would with no cache.
        sent = self._sent_in_parts.pop(key, 0) + wanted
        if sent < size and not self._space.has_room(room):
            self._sent_in_parts[key] = sent
            if len(self._sent_in_parts) > _MOST_REMEMBERED:
                self._sent_in_parts.popitem(last=False)
            return None
        while not self._space.has_room(room):
            self._drop(self._least_recently_used())
        self._kept[key] = Arena(room, start=self._space.take(room, from_top=True), key=key, borrowers=1)
        return self._lend(self._kept[key])

    def _room_beside(self, arenas: Iterable[Arena]) -> int:
        return longest_gap(self.cap, ((arena.start, arena.size) for arena in arenas))

    def _least_recently_used(self) -> Arena:
        return self._unborrowed.popitem(last=False)[1]

    def _lend(self, arena: Arena) -> Arena:
        self.held += arena.size
        self._out.add(arena)
        return arena

    def _drop(self, arena: Arena) -> None:
        self._kept.pop(arena.key, None)
        self._space.release(arena.start, arena.size)
        self.held -= arena.size
        self._dropped.append(arena)
