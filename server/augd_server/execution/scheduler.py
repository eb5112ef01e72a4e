"""Decides whose turn it is. Clients go in rotation, however large or many their requests."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable

from ..device.pool import Pool
from .attempt import Attempt


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._ready: OrderedDict[Hashable, deque[Attempt]] = OrderedDict()
        self._started: set[Attempt] = set()
        # A request that needs others to finish first. None starts ahead of it, or small ones would starve it.
        self._first_in_line: Attempt | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._ready.setdefault(attempt.client, deque()).append(attempt)
            self._changed.notify()

    def start_now(self, attempt: Attempt) -> bool:
        """Gives the request its arena, for the caller to run it, unless it would have to wait or would pass another."""
        with self._lock:
            if attempt.alone or self._first_in_line or self._ready:
                return False
            started = self._claim(attempt)
            self._first_in_line = None
            return started

    def take(self) -> Attempt | None:
        """Blocks until a request can have a turn. None means that the scheduler is closed."""
        with self._lock:
            while not self._closed:
                for client, attempts in self._ready.items():
                    if attempt := next(filter(self._claim, attempts), None):
                        attempts.remove(attempt)
                        self._ready.move_to_end(client)
                        if not attempts:
                            del self._ready[client]
                        # Attempts that waited behind this one may be able to start now.
                        self._changed.notify(1 if self._ready else 0)
                        return attempt
                self._changed.wait()
            return None

    def pause(self, attempt: Attempt) -> None:
        """The request has had a turn and wants another."""
        with self._lock:
            self._ready.setdefault(attempt.client, deque()).appendleft(attempt)
            self._ready.move_to_end(attempt.client)
            self._changed.notify()

    def release(self, attempt: Attempt) -> None:
        with self._lock:
            self._started.discard(attempt)
            if attempt.arena is not None:
                self._pool.give_back(attempt.arena)
                attempt.arena = None
            while attempt.borrowed:
                self._pool.give_back(attempt.borrowed.pop())
            if self._ready:
                self._changed.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    def _claim(self, attempt: Attempt) -> bool:
        if attempt in self._started:
            return True
        if self._first_in_line not in (None, attempt):
            return attempt.cancelled
        if not attempt.cancelled:
            must_wait = self._started and any(attempt.alone or other.alone for other in self._started)
            attempt.arena = None if must_wait else self._pool.take(attempt.memory, exactly=attempt.retries > 0)
            if attempt.arena is None:
                self._first_in_line = attempt
                return False
            self._started.add(attempt)
        self._first_in_line = None
        return True
