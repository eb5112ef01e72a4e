"""Brings an array's axes into another order, by their letters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._formats.stored import Array


def rearranged(array: Array, axes: str, wanted: str) -> Array:
    """A view. An axis that is not wanted must have length 1, and so does a wanted one that is missing."""
    array = array[tuple(slice(None) if axis in wanted else 0 for axis in axes)]
    order = [axis for axis in axes if axis in wanted] + [axis for axis in wanted if axis not in axes]
    return np.expand_dims(array, tuple(range(array.ndim, len(order)))).transpose(list(map(order.index, wanted)))


def read_part(array: Any, axes: str, wanted: str, cuts: Mapping[str, slice], fixed: Mapping[str, int]) -> Array:
    """`fixed` gives the index along each axis that is not wanted, if that is not 0."""
    window = [
        cuts.get(axis, slice(None)) if axis in wanted else slice(at := fixed.get(axis, 0), at + 1) for axis in axes
    ]
    part = array[tuple(window)]
    # A view of a mapped file would keep it open, and would not outlive its closing.
    return rearranged(np.array(part) if isinstance(part, np.memmap) else np.asarray(part), axes, wanted)


def flipped(array: Array, axes: str, reversed_axes: str) -> Array:
    return array[tuple(slice(None, None, -1 if axis in reversed_axes else 1) for axis in axes)]
