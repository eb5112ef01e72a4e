"""Decides whose turn it is. Clients go in rotation, however large or many their requests."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable

from ..device.pool import Pool
from .request import Request


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._ready: OrderedDict[Hashable, deque[Request]] = OrderedDict()
        self._started: set[Request] = set()
        # A request that needs others to finish first. None starts ahead of it, or small ones would starve it.
        self._first_in_line: Request | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)

    def add(self, request: Request) -> None:
        with self._lock:
            self._ready.setdefault(request.client, deque()).append(request)
            self._changed.notify()

    def start_now(self, request: Request) -> bool:
        """Gives the request its arena, for the caller to run it, unless it would have to wait or would pass another."""
        with self._lock:
            if request.alone or self._first_in_line or self._ready:
                return False
            started = self._claim(request)
            self._first_in_line = None
            return started

    def take(self) -> Request | None:
        """Blocks until a request can have a turn. None means that the scheduler is closed."""
        with self._lock:
            while not self._closed:
                for client, requests in self._ready.items():
                    if request := next(filter(self._claim, requests), None):
                        requests.remove(request)
                        self._ready.move_to_end(client)
                        if not requests:
                            del self._ready[client]
                        # Tasks that waited behind this one may be able to start now.
                        self._changed.notify(1 if self._ready else 0)
                        return request
                self._changed.wait()
            return None

    def pause(self, request: Request) -> None:
        """The request has had a turn and wants another."""
        with self._lock:
            self._ready.setdefault(request.client, deque()).appendleft(request)
            self._ready.move_to_end(request.client)
            self._changed.notify()

    def release(self, request: Request) -> None:
        with self._lock:
            self._started.discard(request)
            if request.arena is not None:
                self._pool.give_back(request.arena)
                request.arena = None
            while request.borrowed:
                self._pool.give_back(request.borrowed.pop())
            if self._ready:
                self._changed.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    def _claim(self, request: Request) -> bool:
        if request in self._started:
            return True
        if self._first_in_line not in (None, request):
            return request.cancelled
        if not request.cancelled:
            must_wait = self._started and any(request.alone or other.alone for other in self._started)
            request.arena = None if must_wait else self._pool.take(request.memory, exactly=request.retries > 0)
            if request.arena is None:
                self._first_in_line = request
                return False
            self._started.add(request)
        self._first_in_line = None
        return True
