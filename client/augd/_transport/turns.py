"""Caps the threads that talk to servers at once. Each needs a connection, and a connection takes seven descriptors."""

import collections
import threading

from .. import _system

_MOST_CALLERS = 128  # a server admits 1024 connections by default, from all processes together
_DESCRIPTORS_EACH = 16  # leaves over half of them to the program


class Turns:
    """First come, first served, which `threading.Semaphore` is not."""

    def __init__(self) -> None:
        descriptors = _system.most_descriptors()
        self._most = min(max(1, descriptors // _DESCRIPTORS_EACH), _MOST_CALLERS) if descriptors else _MOST_CALLERS
        self._lock = threading.Lock()
        self._callers: dict[object, int] = {}  # with their threads
        self._waiting: collections.OrderedDict[object, tuple[int, threading.Event]] = collections.OrderedDict()
        self._ended = 0

    def take(self, caller: object, patience: float) -> None:
        """Those who have a turn may be waiting for us, as when a lazy array calls a pipeline. So a thread's inner
        call never waits, and nobody waits on once the line has stood still for `patience` seconds."""
        thread = threading.get_ident()
        with self._lock:
            if len(self._callers) < self._most or thread in self._callers.values():
                self._callers[caller] = thread
                return
            granted = threading.Event()
            self._waiting[caller] = thread, granted
        ended = None
        while ended != self._ended:
            ended = self._ended
            if granted.wait(min(patience, threading.TIMEOUT_MAX)):
                return
        with self._lock:
            self._waiting.pop(caller, None)
            self._callers[caller] = thread

    def end(self, caller: object) -> None:
        """Also for a caller that never had its turn."""
        with self._lock:
            self._waiting.pop(caller, None)
            self._ended += self._callers.pop(caller, None) is not None
            while self._waiting and len(self._callers) < self._most:
                first, (thread, granted) = self._waiting.popitem(last=False)
                self._callers[first] = thread
                granted.set()
