"""The type of a shared array, which exists so that a spawned process can be given its memory in place of its values."""

import weakref
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from .. import _system
from .._forking import no_forks
from .pools import Hold, SharedPool, Span, locate


class SharedArray(np.ndarray[Any, Any]):
    """A read-only array from `augd.share`, or a view of one. What is computed from it is a plain array."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar or not plain.ndim else plain

    def copy(self, *arguments: Any, **options: Any) -> Any:
        return np.asarray(self).copy(*arguments, **options)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return np.asarray(self).astype(*arguments, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Protocol 5 would keep the copy read-only.
        return np.asarray(self).__reduce__()


def view_of(part: Hold, shape: tuple[int, ...], dtype: Any, offset: int = 0, strides: Any = None) -> SharedArray:
    return SharedArray(shape, dtype, np.asarray(part), offset, strides)


class _PoolForChild:
    """What one starting process is given of one pool. It unpickles as that pool."""

    def __init__(self, pool: SharedPool) -> None:
        self.claims = pool.claims and pool.claims.another()
        self._arguments = _system.ForChild(pool.descriptor), pool.size, pool.name
        self._pool = weakref.ref(pool)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedPool, (*self._arguments, self.claims)

    def __del__(self) -> None:
        if hasattr(self, "_pool") and (pool := self._pool()):
            del self.claims
            pool.free_unclaimed()


# Descriptors must stay open until the process has started, and its Popen is the nearest thing that outlasts that.
_for_children: weakref.WeakKeyDictionary[Any, dict[bytes, _PoolForChild]] = weakref.WeakKeyDictionary()


def _reduce(array: SharedArray) -> Any:
    """For multiprocessing's own pickler. Only a process that is being started can be given descriptors safely."""
    starting, found = context.get_spawning_popen(), locate(array)
    if starting is None or found is None or (found[0].claims is None and _system.MEMORY_IS_SPARSE):
        return array.__reduce_ex__(4)
    pool, span, offset = found
    with no_forks:
        for_child = _for_children.setdefault(starting, {})
        passed = for_child[pool.name] = for_child.get(pool.name) or _PoolForChild(pool)
        if passed.claims is not None:
            passed.claims.add(*span.pages)
    return _inherit_array, (passed, span, array.shape, array.dtype, offset - span.start, array.strides)


def _inherit_array(pool: SharedPool, span: Span, *layout: Any) -> SharedArray:
    return view_of(pool.part(span), *layout)


reduction.ForkingPickler.register(SharedArray, _reduce)
