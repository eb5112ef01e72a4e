"""Packs shared arrays into a few large, sparse files, so that thousands need only a few descriptors.

Only the process that made a pool adds to it, at the end, and no place is ever used twice. So a pool's name and an
offset stand for the same bytes for good, which lets a GPU keep copies.

torch ignores NumPy's read-only flag, so every process maps a pool copy-on-write. A write then changes only that
process's view, as it would with a plain array. Before another process is sent to the pool in place of being given
values, we ask whether the view was written.

Each process has a claim on the arrays that it holds, and a child is given its own before it starts. A process that
lets go of an array frees its pages, unless another has a claim on them. It then tries again later, since a worker that
exits or is killed frees nothing itself. Small arrays lie together in a block, which is held and freed as one.

Windows frees such memory only as a whole, but has no shortage of handles. So there each array or block has a pool of
its own, which needs no claims.
"""

import bisect
import collections
import contextlib
import functools
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from augd_protocol.layout import aligned
from augd_protocol.messages import TOKEN_BYTES

from .. import _system
from .._forking import no_forks

_SMALLEST_POOL = 2**28
_LARGEST_SMALL, _BLOCK = (2**15, 2**17) if _system.MEMORY_IS_SPARSE else (2**17, 2**20)
_ALIGNMENT = 16  # in a block, as malloc's
_RETRIES = 4  # spans found still claimed, after which the others wait for the next time
_SLAB = 2**22
_PATIENCE = 1.0  # seconds


class Span(NamedTuple):
    """The bytes of one array, or of a block of small ones, in their pool."""

    start: int
    stop: int
    is_bool: bool
    is_block: bool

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
        self._view = _system.PrivateView(descriptor, size)
        self.address: int = self._view.memory.ctypes.data
        self.room = 0  # left for this process to add to
        self._spans: list[Span] = []  # of the arrays that this process holds, in order
        self._holds: weakref.WeakValueDictionary[Span, Hold] = weakref.WeakValueDictionary()
        self._dropped: list[Span] = []  # but still among those, and still claimed
        self._unfreed: collections.deque[Span] = collections.deque()
        self._for_child: _system.Claims | None = None
        with no_forks:
            _pools.add(self)

    def add(self, size: int, is_bool: bool, is_block: bool) -> "Hold":
        span = Span(self.size - self.room, self.size - self.room + size, is_bool, is_block)
        self.room = self.size - span.pages[1]
        if self.claims is not None:
            self.claims.add(*span.pages)
        return self.hold(span)

    def hold(self, span: Span) -> "Hold":
        """For a span on which this process already has its claim."""
        with no_forks:
            hold = self._holds.get(span)
            if hold is None:
                hold = self._holds[span] = Hold(self, span)
                bisect.insort(self._spans, span)
                weakref.finalize(hold, self._let_go, span).atexit = False
        return hold

    def fill(self, offset: int, data: npt.NDArray[np.uint8]) -> None:
        """Gives a new array some of its values."""
        _system.write_at(self.descriptor, data.data, offset)
        ours = self._view.memory[offset : offset + data.size]
        # A write to its neighbour may have given this process its own copy of the page.
        if self.may_be_written([offset], data.size) and not np.array_equal(ours, data):
            ours[:] = data

    def may_be_written(self, starts: Sequence[int], length: int) -> bool:
        """Quick, and True wherever the system cannot tell."""
        try:
            return self._view.is_written(starts, length) or not _writes_show()
        except OSError:
            return True

    def has_changed(self, span: Span) -> bool:
        """Whether this process sees other bytes there than the pool has. It may read them all."""
        if not self.may_be_written([span.start], span.stop - span.start):
            return False
        original = _system.map_memory(self.descriptor, self.size, writable=False)
        slabs = (slice(start, min(start + _SLAB, span.stop)) for start in range(span.start, span.stop, _SLAB))
        return not all(np.array_equal(self._view.memory[slab], original[slab]) for slab in slabs)

    def span_at(self, offset: int) -> Span:
        """Call it under `no_forks`."""
        return self._spans[bisect.bisect_right(self._spans, (offset + 1,)) - 1]

    def free_unclaimed(self, retries: int | None = None) -> None:
        """Waiting spans are tried in turn, until `retries` of them have been found still claimed."""
        with no_forks:
            _forget_started()
            while self._dropped:
                span = self._dropped.pop()
                del self._spans[bisect.bisect_left(self._spans, span)]
                with contextlib.suppress(OSError):
                    self._view.free_copies(*span.pages)
                if not self._free(span):
                    self._unfreed.append(span)
            retries = min(retries or len(self._unfreed), len(self._unfreed))
            while retries and self._unfreed:
                if not self._free(span := self._unfreed.popleft()):
                    self._unfreed.append(span)
                    retries -= 1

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
            self.claims, self.room, self._unfreed = self._for_child, 0, collections.deque()
        self._for_child = None

    def _let_go(self, span: Span) -> None:
        """The collector may call this while its thread holds a lock that a fork or an import is waiting for.

        So it waits only briefly for those, and then leaves the span to whoever comes next.
        """
        self._dropped.append(span)
        if no_forks.acquire(timeout=_PATIENCE if len(self._dropped) == 1 else 0):
            try:
                self.free_unclaimed(_RETRIES)
            finally:
                no_forks.release()

    def _free(self, span: Span) -> bool:
        """Says whether there is nothing more to do."""
        if self.claims is not None:
            with contextlib.suppress(OSError):
                return self.claims.give_up(*span.pages)
        return True


class Hold:
    """A process's hold on a span. NumPy keeps it alive for as long as any view of them."""

    def __init__(self, pool: SharedPool, span: Span) -> None:
        self.pool = pool
        self.span = span
        self.used = 0  # of a block that this process is filling
        data, shape = (pool.address + span.start, True), (span.stop - span.start,)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "data": data, "shape": shape}


class _Handover:
    """What one starting process is given of one pool. It unpickles as that pool."""

    def __init__(self, pool: SharedPool) -> None:
        self._pool = pool
        self._claims = pool.claims and pool.claims.another()
        self._is_given: dict[Span, bool] = {}

    def give(self, span: Span) -> bool:
        """False if this process has changed the span, so that the child needs its values."""
        if span not in self._is_given:
            self._is_given[span] = not self._pool.has_changed(span)
            if self._is_given[span] and self._claims is not None:
                self._claims.add(*span.pages)
        return self._is_given[span]

    def __reduce__(self) -> tuple[Any, ...]:
        pool = self._pool
        return SharedPool, (_system.ForChild(pool.descriptor), pool.size, pool.name, self._claims)


class _Pools:
    """This process's pools, of which there may be many thousands. Change it only under `no_forks`."""

    def __init__(self) -> None:
        self.by_address: list[tuple[int, weakref.ref[SharedPool]]] = []
        self.claimed: weakref.WeakSet[SharedPool] = weakref.WeakSet()
        self.filling: Callable[[], SharedPool | None] = lambda: None
        self.block: Callable[[], Hold | None] = lambda: None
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
# Descriptors must stay open until a process has started, and its Popen is the nearest thing that outlasts that.
_starting: weakref.WeakKeyDictionary[Any, dict[bytes, _Handover]] = weakref.WeakKeyDictionary()


def make_room(size: int, is_bool: bool) -> tuple[Hold, int]:
    """For a new array: its span, and its offset in that. Raises OSError where memory cannot be shared."""
    with no_forks:
        for pool in list(_pools.claimed):
            pool.free_unclaimed(_RETRIES)
        if size > _LARGEST_SMALL:
            return _pool_with_room(size).add(size, is_bool, is_block=False), 0
        block = _pools.block()
        if block is None or block.used + size > _BLOCK:
            block = _pool_with_room(_BLOCK).add(_BLOCK, is_bool=False, is_block=True)
            _pools.block = weakref.ref(block)
        offset, block.used = block.used, aligned(block.used + size, _ALIGNMENT)
        return block, offset


def hand_over(pool: SharedPool, span: Span, popen: Any) -> object | None:
    """What unpickles as the pool in the process that `popen` is starting, or None if that needs the span's values."""
    if pool.claims is None and _system.MEMORY_IS_SPARSE:
        return None
    with no_forks:
        if popen not in _starting:
            weakref.finalize(popen, _free_after_child).atexit = False
        handovers = _starting.setdefault(popen, {})
        handover = handovers[pool.name] = handovers.get(pool.name) or _Handover(pool)
        return handover if handover.give(span) else None


def is_any_shared() -> bool:
    return bool(_pools.by_address)


def locate(array: npt.NDArray[Any]) -> tuple[SharedPool, Span, int] | None:
    """The pool and span that hold an array, and its first element's offset. It finds tensors' views of them too."""
    if not _pools.by_address or not array.size:
        return None
    address = array.__array_interface__["data"][0]
    with no_forks:
        pool = _pools.at(address)
        return None if pool is None else (pool, pool.span_at(address - pool.address), address - pool.address)


def _free_after_child() -> None:
    """The collector calls this, so it must not wait for the lock."""
    if no_forks.acquire(blocking=False):
        try:
            for pool in list(_pools.claimed):
                pool.free_unclaimed()
        finally:
            no_forks.release()


def _forget_started() -> None:
    """Our copy of a child's claims would keep them after it has gone. Every kind of Popen sets its sentinel last."""
    for popen in list(_starting):
        if getattr(popen, "sentinel", None) is not None:
            _starting.pop(popen, None)


@functools.cache
def _writes_show() -> bool:
    """A sandbox or an emulator may report every page as unwritten."""
    descriptor = _system.sealed_memory("augd-probe", _system.PAGE_SIZE)
    try:
        view = _system.PrivateView(descriptor, _system.PAGE_SIZE)
        view.memory[0] = 1
        return view.is_written([0], 1)
    finally:
        _system.close_memory(descriptor)


def _pool_with_room(size: int) -> SharedPool:
    if not _system.MEMORY_IS_SPARSE:
        return _new_pool(size)
    pool = _pools.filling()
    if pool is None or pool.room < size:
        # Each is as large as all the others, so their number grows with the logarithm of the data.
        pool = _new_pool(max(size, _SMALLEST_POOL, sum(each.size for each in _pools.live())))
        _pools.filling = weakref.ref(pool)
    return pool


def _new_pool(size: int) -> SharedPool:
    size = aligned(size, _system.PAGE_SIZE)
    descriptor, claims = _system.sealed_memory("augd-shared", size), None
    with contextlib.suppress(OSError):
        claims = _system.first_claims(descriptor)
    pool = SharedPool(descriptor, size, os.urandom(TOKEN_BYTES), claims)
    pool.room = size
    return pool


def _joined(spans: Iterable[Span]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for start, stop in (span.pages for span in spans):
        if ranges and ranges[-1][1] == start:
            ranges[-1][1] = stop
        else:
            ranges.append([start, stop])
    return ranges


def _before_fork() -> None:
    no_forks.acquire()
    _forking[:] = _pools.live()
    for pool in _forking:
        pool.before_fork()


def _after_fork(in_child: bool) -> None:
    for pool in _forking:
        pool.after_fork(in_child=in_child)
    _forking.clear()
    if in_child:
        _pools.block = lambda: None
        _starting.clear()
    no_forks.release()


_system.on_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
