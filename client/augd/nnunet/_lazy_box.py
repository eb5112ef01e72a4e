"""The part of a stored case that a patch may come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._for_adapters import AnyArray


class LazyBox:
    """A lazy box of `source`, so that a pipeline decompresses only what its draw needs.

    `box` has a range for each axis that is kept, and an index for each that is dropped.
    """

    def __init__(self, source: Any, box: Sequence[range | int], dtype: type[np.generic]) -> None:
        self._source = source
        self._box: list[range | int] = [*map(range, source.shape[: -len(box)]), *box]
        self.shape = tuple(len(side) for side in self._box if isinstance(side, range))
        self.dtype = np.dtype(dtype)

    def __getitem__(self, cuts: Sequence[slice]) -> AnyArray:
        remaining = iter(cuts)
        sides = [side[next(remaining)] if isinstance(side, range) else range(side, side + 1) for side in self._box]
        shape = [len(side) for side, kept in zip(sides, self._box) if isinstance(kept, range)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        part = self._source[tuple(slice(side.start, side.stop, side.step) for side in sides)]
        return np.asarray(part, self.dtype).reshape(shape)
