"""Decides whose turn it is. Clients go in rotation, however large or many their requests."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable

from .device.pool import Pool
from .task import Task


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._ready: OrderedDict[Hashable, deque[Task]] = OrderedDict()
        self._started: set[Task] = set()
        # A task that needs others to finish first. None starts ahead of it, or small ones would starve it.
        self._first_in_line: Task | None = None
        self._closed = False
        self._changed = threading.Condition()

    def add(self, task: Task) -> None:
        with self._changed:
            self._ready.setdefault(task.client, deque()).append(task)
            self._changed.notify()

    def take(self) -> Task | None:
        """Blocks until a task can have a turn. None means that the scheduler is closed."""
        with self._changed:
            while not self._closed:
                for client, tasks in self._ready.items():
                    if task := next(filter(self._claim, tasks), None):
                        tasks.remove(task)
                        self._ready.move_to_end(client)
                        if not tasks:
                            del self._ready[client]
                        # Tasks that waited behind this one may be able to start now.
                        self._changed.notify(1 if self._ready else 0)
                        return task
                self._changed.wait()
            return None

    def pause(self, task: Task) -> None:
        """The task has had a turn and wants another."""
        with self._changed:
            self._ready.setdefault(task.client, deque()).appendleft(task)
            self._ready.move_to_end(task.client)
            self._changed.notify()

    def release(self, task: Task) -> None:
        with self._changed:
            self._started.discard(task)
            if task.arena is not None:
                self._pool.give_back(task.arena)
                task.arena = None
            self._changed.notify(1 if self._ready else 0)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _claim(self, task: Task) -> bool:
        if task in self._started:
            return True
        if self._first_in_line not in (None, task):
            return task.cancelled
        if not task.cancelled:
            must_wait = any(task.alone or other.alone for other in self._started)
            task.arena = None if must_wait else self._pool.take(task.memory, exactly=task.retries > 0)
            if task.arena is None:
                self._first_in_line = task
                return False
            self._started.add(task)
        self._first_in_line = None
        return True
