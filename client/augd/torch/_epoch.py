"""A dataset's epoch: each process has its own, and a DataLoader's workers follow that of their parent."""

import ctypes
import multiprocessing
import os
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any

from .._for_adapters import system
from ._fetching import in_worker_process

NO_EPOCH = -1


class Epoch:
    """`number` is this process's own. The owner also writes it to shared memory, since persistent workers never see
    an attribute that is set after they start. No other process writes there.
    """

    def __init__(self, number: int, shared: Any = None, owner: int | None = None) -> None:
        self.number = number
        self._shared = shared
        self._owner = owner
        if shared is None:
            self._own()
        _epochs.add(self)

    def set(self, number: int) -> None:
        self._own()
        self.number = self._shared.value = number

    def parents(self) -> int:
        """The epoch of the process that this one was inherited from, or else its own."""
        return self.number if self._owner == os.getpid() else int(self._shared.value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles of datasets name this class. Only the copy in a process that is being started stays connected."""
        if get_spawning_popen() is None:
            return Epoch, (self.number,)
        self.prepare_for_child()
        return Epoch, (self.number, self._shared, self._owner)

    def prepare_for_child(self) -> None:
        """A rank that inherited the dataset must lead its own workers, even before its first `set`."""
        if not in_worker_process():
            self._own()

    def _own(self) -> None:
        if self._owner != os.getpid():
            # Not a shared tensor, which torch moves to new memory when the sharing strategy changes.
            self._shared, self._owner = multiprocessing.RawValue(ctypes.c_int64, self.number), os.getpid()


_epochs: "weakref.WeakSet[Epoch]" = weakref.WeakSet()


def _before_fork() -> None:
    for epoch in list(_epochs):
        epoch.prepare_for_child()


system.on_fork(before=_before_fork)
