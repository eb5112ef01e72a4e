"""Packs shared arrays into a few large, sparse files, so that thousands need only a few descriptors.

Only the process that made a pool adds to it, at the end, and no place is ever used twice. So a pool's name and an
offset stand for the same bytes for good, which lets a GPU keep copies. Every process maps a pool read-only.

Each process has a claim on the arrays that it holds, and a child is given its own before it starts. A process that
lets go of an array frees its pages, unless another has a claim on them. It then tries again later, since a worker that
exits or is killed frees nothing itself.

Windows frees such memory only as a whole, but has no shortage of handles. So there each array has a pool of its own,
which needs no claims, and only small arrays are packed together.
"""

import bisect
import contextlib
import math
import operator
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy.typing as npt

from augd_protocol.layout import aligned
from augd_protocol.messages import TOKEN_BYTES

from .. import _system
from .._forking import no_forks

_SMALLEST_POOL = 2**28 if _system.MEMORY_IS_SPARSE else 2**20
_LARGEST_PACKED = math.inf if _system.MEMORY_IS_SPARSE else 2**17
_PATIENCE = 1.0  # seconds


class Span(NamedTuple):
    """One array's bytes in its pool."""

    start: int
    stop: int
    is_bool: bool

    @property
    def pages(self) -> tuple[int, int]:
        return self.start, aligned(self.stop, _system.PAGE_SIZE)


class SharedPool:
    def __init__(self, descriptor: _system.Descriptor, size: int, name: bytes, claims: _system.Claims | None) -> None:
        """Takes over the descriptor. Without `claims`, arrays are freed only with the whole pool."""
        weakref.finalize(self, _system.close_memory, descriptor).atexit = False
        self.descriptor = descriptor
        self.size = size
        self.name = name
        self.claims = claims
        self._memory = _system.map_memory(descriptor, size, writable=False)
        self.address: int = self._memory.ctypes.data
        self.room = 0  # left for this process to add to
        self._spans: list[Span] = []  # of the arrays that this process holds, in order
        self._parts: weakref.WeakValueDictionary[Span, Hold] = weakref.WeakValueDictionary()
        self._dropped: list[Span] = []  # but still among those, and still claimed
        self._unfreed: list[Span] = []
        self._for_child: _system.Claims | None = None
        with no_forks:
            _pools.add(self)

    def add(self, size: int, is_bool: bool) -> "Hold":
        span = Span(self.size - self.room, self.size - self.room + size, is_bool)
        self.room = self.size - span.pages[1]
        if self.claims is not None:
            self.claims.add(*span.pages)
        return self.part(span)

    def part(self, span: Span) -> "Hold":
        """For a span on which this process already has its claim."""
        with no_forks:
            part = self._parts.get(span)
            if part is None:
                part = self._parts[span] = Hold(self, span)
                bisect.insort(self._spans, span)
                weakref.finalize(part, self._let_go, span).atexit = False
        return part

    def span_at(self, offset: int) -> Span:
        """Call it under `no_forks`."""
        return self._spans[bisect.bisect_right(self._spans, (offset + 1,)) - 1]

    def free_unclaimed(self) -> None:
        with no_forks:
            self._free_dropped()
            waiting, self._unfreed = self._unfreed, []
            self._unfreed += [span for span in waiting if not self._free(span)]

    def before_fork(self) -> None:
        self.free_unclaimed()
        if self.claims is None:
            return
        try:
            self._for_child = self.claims.another()
            for start, stop in _joined(list(self._spans)):
                self._for_child.add(start, stop)
        except OSError:
            # Out of descriptors. The child shares these claims instead, and neither process ever drops one.
            self._frozen_claims, self.claims, self._for_child = self.claims, None, None

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self.claims, self.room, self._unfreed = self._for_child, 0, []
        self._for_child = None

    def _let_go(self, span: Span) -> None:
        """The collector may call this while its thread holds a lock that a fork or an import is waiting for.

        So it waits only briefly for those, and then leaves the span to whoever comes next.
        """
        self._dropped.append(span)
        if no_forks.acquire(timeout=_PATIENCE if len(self._dropped) == 1 else 0):
            try:
                self._free_dropped()
            finally:
                no_forks.release()

    def _free_dropped(self) -> None:
        while self._dropped:
            span = self._dropped.pop()
            del self._spans[bisect.bisect_left(self._spans, span)]
            if not self._free(span):
                self._unfreed.append(span)

    def _free(self, span: Span) -> bool:
        """Says whether there is nothing more to do."""
        if self.claims is not None:
            with contextlib.suppress(OSError):
                return self.claims.give_up(*span.pages)
        return True


class Hold:
    """A process's hold on one array's bytes. NumPy keeps it alive for as long as any view of them."""

    def __init__(self, pool: SharedPool, span: Span) -> None:
        self.pool = pool
        self.span = span
        data, shape = (pool.address + span.start, True), (span.stop - span.start,)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "data": data, "shape": shape}


class _Pools:
    """This process's pools, of which there may be many thousands. Change it only under `no_forks`."""

    def __init__(self) -> None:
        self.by_address: list[tuple[int, weakref.ref[SharedPool]]] = []
        self.claimed: weakref.WeakSet[SharedPool] = weakref.WeakSet()
        self.filling: Callable[[], SharedPool | None] = lambda: None
        self._sweep_at = 0

    def add(self, pool: SharedPool) -> None:
        if len(self.by_address) >= self._sweep_at:
            self.by_address = [entry for entry in self.by_address if entry[1]()]
            self._sweep_at = 2 * len(self.by_address) + 16
        # Any that lay where this one does are gone.
        first, stop = (bisect.bisect_left(self.by_address, pool.address + end, key=_first) for end in (0, pool.size))
        self.by_address[first:stop] = [(pool.address, weakref.ref(pool))]
        if pool.claims is not None:
            self.claimed.add(pool)

    def at(self, address: int) -> SharedPool | None:
        after = bisect.bisect_right(self.by_address, address, key=_first)
        pool = self.by_address[after - 1][1]() if after else None
        return pool if pool and address < pool.address + pool.size else None

    def live(self) -> list[SharedPool]:
        return [pool for _, reference in self.by_address if (pool := reference())]


_first = operator.itemgetter(0)
_pools = _Pools()
_forking: list[SharedPool] = []


def new_part(size: int, is_bool: bool) -> Hold:
    """Raises OSError where memory cannot be shared."""
    with no_forks:
        for claimed in list(_pools.claimed):
            claimed.free_unclaimed()
        if size > _LARGEST_PACKED:
            return _new_pool(size).add(size, is_bool)
        pool = _pools.filling()
        if pool is None or pool.room < size:
            # Each is as large as all the others, so their number grows with the logarithm of the data.
            others = sum(each.size for each in _pools.live()) if _system.MEMORY_IS_SPARSE else 0
            pool = _new_pool(max(size, _SMALLEST_POOL, others))
            _pools.filling = weakref.ref(pool)
        return pool.add(size, is_bool)


def locate(array: npt.NDArray[Any]) -> tuple[SharedPool, Span, int] | None:
    """The pool and span that hold an array, and its first element's offset. It finds tensors' views of them too."""
    if not _pools.by_address or not array.size:
        return None
    address = array.__array_interface__["data"][0]
    with no_forks:
        pool = _pools.at(address)
        return None if pool is None else (pool, pool.span_at(address - pool.address), address - pool.address)


def _new_pool(size: int) -> SharedPool:
    size = aligned(size, _system.PAGE_SIZE)
    descriptor, claims = _system.sealed_memory("augd-shared", size), None
    with contextlib.suppress(OSError):
        claims = _system.first_claims(descriptor)
    pool = SharedPool(descriptor, size, os.urandom(TOKEN_BYTES), claims)
    pool.room = size
    return pool


def _joined(spans: Iterable[Span]) -> list[list[int]]:
    stretches: list[list[int]] = []
    for start, stop in (span.pages for span in spans):
        if stretches and stretches[-1][1] == start:
            stretches[-1][1] = stop
        else:
            stretches.append([start, stop])
    return stretches


def _before_fork() -> None:
    no_forks.acquire()
    _forking[:] = _pools.live()
    for pool in _forking:
        pool.before_fork()


def _after_fork(in_child: bool) -> None:
    for pool in _forking:
        pool.after_fork(in_child=in_child)
    _forking.clear()
    no_forks.release()


_system.on_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
