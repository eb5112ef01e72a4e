"""Shared memory that a worker hands to the loader's consumer, and takes back once nobody holds it.

Fresh shared pages cost several times what it costs to fill them. Each hand-over opens the memory anew and locks
that opening. The kernel keeps the lock while any process has a descriptor or mapping of it, so a batch that is
queued, in use or stored away is never written again.
"""

import fcntl
import mmap
import os
import weakref
from typing import Any

import numpy as np
import torch

from ._samples.dtypes import AnyArray

_MOST_WATCHED = 64  # a consumer that keeps its batches must not use up our descriptors
_MOST_IDLE = 4


class _Block:
    def __init__(self, size: int) -> None:
        self.size = size
        self._descriptor = os.memfd_create("augd-batch", os.MFD_CLOEXEC)
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self._memory = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def lend(self) -> tuple[Any, AnyArray]:
        opening = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDWR | os.O_CLOEXEC)
        try:
            fcntl.flock(opening, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self.is_free():
                raise OSError("this system's locks do not tell two openings apart")
            storage = torch.UntypedStorage._new_shared_fd_cpu(opening, self.size)  # type: ignore[attr-defined]
        finally:
            os.close(opening)
        return storage, np.asarray(_Loan(self._memory, storage))


class _Loan:
    """Our own mapping, whose pages are already in place. Views of it keep the storage, and so the lock."""

    def __init__(self, memory: AnyArray, storage: Any) -> None:
        self.__array_interface__ = memory.__array_interface__
        self._kept = memory, storage


_blocks: list[_Block] = []  # least recently lent first
os.register_at_fork(after_in_child=_blocks.clear)


def shared_bytes(size: int) -> tuple[torch.Tensor, AnyArray]:
    """The same bytes twice: as a tensor that crosses to another process without a copy, and for writing."""
    try:
        storage, memory = _take(size).lend()
    except (AttributeError, OSError):  # no memfd, or no /proc
        storage, memory = torch.UntypedStorage._new_shared(size), None  # type: ignore[no-untyped-call]
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return tensor, tensor.numpy() if memory is None else memory


def _take(size: int) -> _Block:
    free = [block for block in _blocks if block.is_free()]
    block = next((block for block in reversed(free) if block.size == size), None) or _Block(size)
    forgotten = [other for other in free if other is not block][:-_MOST_IDLE]
    _blocks[:] = [*(other for other in _blocks if other is not block and other not in forgotten), block][
        -_MOST_WATCHED:
    ]
    return block
