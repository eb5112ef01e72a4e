"""Shared memory in which the server writes a call's large results, and which is used again once they are dropped.

A result must behave as any array does. So before a fork, each that is alive becomes copy-on-write, for good.
"""

import collections
import weakref
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from .. import _system
from .._forking import no_forks

_MOST_BLOCKS, _MOST_BYTES = 16, 128 * 2**20  # a program that keeps its results gets ordinary memory past these
_DROP_AFTER = 64  # results in a row that went elsewhere


class OwnedBytes:
    """`np.asarray` of it has it as the base of every view, so it and its `owners` live until the last is dropped."""

    def __init__(self, address: int, size: int, owners: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owners = owners


class ResultBlock:
    name = None
    is_answered = False  # until then, a server that seems lost may yet write to it
    is_private = False  # after a fork. It is never used again, but counts against the limits while its result lives

    def __init__(self, size: int) -> None:
        self.descriptor = _system.sealed_memory("augd-result", size)
        weakref.finalize(self, _system.close_memory, self.descriptor).atexit = False
        self.memory = _system.map_memory(self.descriptor, size, writable=True)
        _system.prefer_huge_pages(self.memory)
        self.address: int = self.memory.ctypes.data
        self.holder: Callable[[], OwnedBytes | None] = lambda: None

    @property
    def is_reusable(self) -> bool:
        return self.is_answered and not self.is_private


_blocks: list[ResultBlock] = []
_recent_sizes: collections.deque[int] = collections.deque(maxlen=_MOST_BLOCKS)
_passed_over = 0


def take(size: int) -> tuple[ResultBlock, npt.NDArray[np.uint8]] | None:
    """None for a size that has not come lately, since fresh shared pages cost more than the copy that they save."""
    global _passed_over
    with no_forks:
        _passed_over = 0
        has_come = size in _recent_sizes
        _recent_sizes.append(size)
        for block in _blocks:
            if block.memory.size == size and block.is_reusable and block.holder() is None:
                break
        else:
            _blocks[:] = filter(_is_worth_keeping, _blocks)
            has_room = len(_blocks) < _MOST_BLOCKS and size + sum(each.memory.size for each in _blocks) <= _MOST_BYTES
            if not (has_come and has_room):
                return None
            try:
                _blocks.append(block := ResultBlock(size))
            except OSError:
                return None
        holder = OwnedBytes(block.address, size, block.memory)
        block.holder, block.is_answered = weakref.ref(holder), False
        return block, np.asarray(holder)


def pass_over() -> None:
    """Notes a result that needs no block. A program that goes on to small calls gets its memory back."""
    global _passed_over
    _passed_over += 1
    if _blocks and _passed_over >= _DROP_AFTER:
        with no_forks:
            _recent_sizes.clear()
            _blocks[:] = filter(_is_worth_keeping, _blocks)


def _is_worth_keeping(block: ResultBlock) -> bool:
    return block.holder() is not None or (block.is_reusable and block.memory.size in _recent_sizes)


def _before_fork() -> None:
    no_forks.acquire()
    for block in _blocks:
        if block.holder() is not None and not block.is_private:
            block.is_private = True
            _system.copy_on_write(block.descriptor, block.memory)


def _in_child() -> None:
    _blocks.clear()
    no_forks.release()


_system.on_fork(before=_before_fork, after_in_parent=no_forks.release, after_in_child=_in_child)
