"""Spreads launches over the cores. ctypes releases the GIL, so these are ordinary Python threads."""

import ctypes
import queue
import threading

from ...kernels.profiles import WORTH_A_THREAD
from ..interface import Arguments

_CHUNK_COST = 2**16  # in voxels sampled, which threads take at a time
_STACK_BYTES = 2**23  # as glibc gives a thread. musl gives 128 KB, and a kernel takes up to 600 KB.


class _Cores(ctypes.Structure):
    _fields_ = (("busy", ctypes.c_int), ("most", ctypes.c_int), ("kernels", ctypes.POINTER(ctypes.c_void_p)))


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("kernel", "exchange", "arena")),
        *(
            (name, ctypes.c_uint64)
            for name in ("scratch_start", "table_start", "directory", "first_unit", "units", "records")
        ),
        *((name, ctypes.c_uint64) for name in ("chunk", "taken", "done", "threads")),
    )


class Threads:
    """The caller runs its own launch. Helpers join in while cores are free, and leave when another caller needs one."""

    def __init__(self, library: ctypes.CDLL, count: int, kernels: list[int]) -> None:
        threading.stack_size(_STACK_BYTES)  # for every later thread, since any may run a launch
        self._run = library.augd_run
        self._run.argtypes = ctypes.POINTER(_Launch), ctypes.POINTER(_Cores), ctypes.c_int
        self._cores = _Cores(0, count, (ctypes.c_void_p * len(kernels))(*kernels))
        self._wanted: queue.SimpleQueue[tuple[_Launch, threading.Lock]] = queue.SimpleQueue()
        self._helpers = 0
        self._hiring = threading.Lock()

    def run(self, kernel: int, arguments: Arguments, units: int, records: int, cost: float) -> None:
        exchange, arena, *numbers = arguments
        free = self._cores.most - 1
        if not kernel:  # whole jobs, with scratch for only so many threads
            free, records = min(free, records - 1), 1
        items = units * records
        helpers = min(free, int(cost / WORTH_A_THREAD) - 1, items - 1)
        if helpers <= 0:
            self._run(_Launch(kernel, exchange.address, arena.address, *numbers, units, records, items), self._cores, 0)
            return
        chunk = max(1, int(items * _CHUNK_COST / cost))
        launch = _Launch(kernel, exchange.address, arena.address, *numbers, units, records, chunk)
        unfinished = threading.Lock()
        unfinished.acquire()
        if helpers > self._helpers:
            self._hire(helpers)
        for _ in range(helpers):
            self._wanted.put((launch, unfinished))
        # A helper that comes late finds no chunk left, and so never touches memory that has been given back.
        if not self._run(launch, self._cores, False):
            unfinished.acquire()

    def _hire(self, helpers: int) -> None:
        with self._hiring:
            while self._helpers < helpers:
                threading.Thread(target=self._help, name="augd-cpu", daemon=True).start()
                self._helpers += 1

    def _help(self) -> None:
        while True:
            launch, unfinished = self._wanted.get()
            if self._run(launch, self._cores, True):
                unfinished.release()
