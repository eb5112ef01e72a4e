"""Whether the server may read a view of a shared array from its pool, in place of being sent its values."""

from typing import Any

import numpy.typing as npt

from .pools import SharedPool, Span, locate

# Asking the system whether pages were written takes time for each page, and as much for each question as for this gap.
_GAP = 2**18
_MOST_SPREAD = 64  # bytes asked about for each of the view's, beyond which copying it is quicker


def read_in_place(array: npt.NDArray[Any]) -> tuple[SharedPool, Span, int] | None:
    """As `locate`, but only if the server would find the array's values there, now and in any copy that it keeps."""
    found = locate(array)
    if found is None or found[1].is_block:  # which is still being filled
        return None
    pool, _, offset = found
    axes = [(stride, count) for stride, count in zip(array.strides, array.shape) if count > 1]
    # Runs of bytes that cover the view, such as one in each plane of a crop.
    starts, length = [offset + sum(stride * (count - 1) for stride, count in axes if stride < 0)], array.itemsize
    for stride, count in sorted((abs(stride), count) for stride, count in axes):
        is_apart = stride - length > _GAP
        length += 0 if is_apart else stride * (count - 1)
        if len(starts) * (count if is_apart else 1) * (length + _GAP) > _MOST_SPREAD * array.nbytes:
            return None
        if is_apart:
            starts = [start + stride * step for step in range(count) for start in starts]
    return None if pool.may_be_written(starts, length) else found
