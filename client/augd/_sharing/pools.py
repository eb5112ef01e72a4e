"""Packs shared arrays into a few large, sparse files, so that thousands need only a few descriptors.

Only the process that made a pool adds to it, at the end, and no place is ever used twice. So a pool's name and an
offset stand for the same bytes for good, which lets a GPU keep copies. Every process maps a pool read-only.

Each process has a claim on the arrays that it holds, and a child is given its own before it starts. A process that
lets go of an array frees its pages, unless another has a claim on them. It then tries again later, since a worker that
exits or is killed frees nothing itself.
"""

import bisect
import contextlib
import os
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from augd_protocol.layout import aligned
from augd_protocol.messages import TOKEN_BYTES

from .. import _system
from .._forking import no_forks

_SMALLEST_POOL = 2**28
_PATIENCE = 1.0  # seconds


class Span(NamedTuple):
    """One array's bytes in its pool."""

    start: int
    stop: int
    is_bool: bool

    @property
    def pages(self) -> tuple[int, int]:
        return self.start, aligned(self.stop, _system.PAGE_SIZE)


class Pool:
    def __init__(self, descriptor: int, size: int, name: bytes, claims: _system.Claims | None) -> None:
        """Takes over the descriptor. Without `claims`, arrays are freed only with the whole pool."""
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.descriptor = descriptor
        self.size = size
        self.name = name
        self.claims = claims
        self._memory = np.frombuffer(_system.map_to_read(descriptor, size), np.uint8)
        self.address: int = self._memory.ctypes.data
        self.room = 0  # left for this process to add to
        self._spans: list[Span] = []  # of the arrays that this process holds, in order
        self._parts: weakref.WeakValueDictionary[Span, Part] = weakref.WeakValueDictionary()
        self._dropped: list[Span] = []  # but still among those, and still claimed
        self._unfreed: list[Span] = []
        self._for_child: _system.Claims | None = None
        with no_forks:
            _pools[:] = [*(pool for pool in _pools if pool()), weakref.ref(self)]

    def add(self, size: int, is_bool: bool) -> "Part":
        span = Span(self.size - self.room, self.size - self.room + size, is_bool)
        self.room = self.size - span.pages[1]
        if self.claims is not None:
            self.claims.add(*span.pages)
        return self.part(span)

    def part(self, span: Span) -> "Part":
        """For a span on which this process already has its claim."""
        with no_forks:
            part = self._parts.get(span)
            if part is None:
                part = self._parts[span] = Part(self, span)
                bisect.insort(self._spans, span)
                weakref.finalize(part, self._let_go, span).atexit = False
        return part

    def span_at(self, offset: int) -> Span:
        with no_forks:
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
            self._for_child = _system.Claims.on(self.descriptor)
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
                if not self.claims.drop(*span.pages):
                    return False
                _system.discard_pages(self.descriptor, *span.pages)
        return True


class Part:
    """A process's hold on one array's bytes. NumPy keeps it alive for as long as any view of them."""

    def __init__(self, pool: Pool, span: Span) -> None:
        self.pool = pool
        self.span = span
        data, shape = (pool.address + span.start, True), (span.stop - span.start,)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "data": data, "shape": shape}


_pools: list[weakref.ref[Pool]] = []
_forking: list[Pool] = []


def new_part(size: int, is_bool: bool) -> Part:
    """Raises OSError where memory cannot be shared."""
    with no_forks:
        pools = _live_pools()
        for pool in pools:
            pool.free_unclaimed()
        roomy = next((pool for pool in pools if pool.room >= size), None)
        # Each is as large as all the others, so their number grows with the logarithm of the data.
        return (roomy or _new_pool(max(size, _SMALLEST_POOL, sum(pool.size for pool in pools)))).add(size, is_bool)


def locate(array: npt.NDArray[Any]) -> tuple[Pool, Span, int] | None:
    """The pool and span that hold an array, and its first element's offset. It finds tensors' views of them too."""
    if not _pools or not array.size:
        return None
    address = array.__array_interface__["data"][0]
    for pool in _live_pools():
        if 0 <= (offset := address - pool.address) < pool.size:
            return pool, pool.span_at(offset), offset
    return None


def _live_pools() -> list[Pool]:
    return [pool for reference in _pools if (pool := reference())]


def _new_pool(size: int) -> Pool:
    size = aligned(size, _system.PAGE_SIZE)
    pool = Pool(_system.sealed_memory("augd-shared", size), size, os.urandom(TOKEN_BYTES), None)
    pool.room = size
    with contextlib.suppress(OSError):
        pool.claims = _system.Claims.tested_on(pool.descriptor)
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
    _forking[:] = _live_pools()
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
