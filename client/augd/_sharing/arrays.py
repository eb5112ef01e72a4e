"""The type of a shared array, which exists so that a spawned process can be given its memory in place of its values."""

from multiprocessing import context, reduction
from typing import Any

import numpy as np

from .pools import Hold, SharedPool, Span, hand_over, locate


class SharedArray(np.ndarray[Any, Any]):
    """A read-only array from `augd.share`, or a view of one. What is computed from it is a plain array."""

    __module__ = "numpy"  # which is how torch's `default_convert` knows an array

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


def view_of(hold: Hold, shape: tuple[int, ...], dtype: Any, offset: int, strides: Any = None) -> SharedArray:
    return SharedArray(shape, dtype, np.asarray(hold), offset, strides)


def _reduce(array: SharedArray) -> Any:
    """For multiprocessing's own pickler. Only a process that is being started can be given descriptors safely."""
    starting, found = context.get_spawning_popen(), locate(array)
    if starting is not None and found is not None:
        pool, span, offset = found
        if handover := hand_over(pool, span, starting):
            return _inherit_array, (handover, span, array.shape, array.dtype, offset - span.start, array.strides)
    return array.__reduce_ex__(4)


def _inherit_array(pool: SharedPool, span: Span, *layout: Any) -> SharedArray:
    return view_of(pool.hold(span), *layout)


reduction.ForkingPickler.register(SharedArray, _reduce)
