"""Linear maps along each axis that the server has no kernel for, as products with banded matrices."""

import math
from collections.abc import Sequence

import torch

_ROWS = 32  # of a matrix at a time, so that most of its zeros are passed over


def along_axes(values: torch.Tensor, matrices: Sequence[torch.Tensor]) -> torch.Tensor:
    """Each matrix is (new length, old length), for one axis after the channels. Axes that shrink go first."""
    for axis, matrix in sorted(enumerate(matrices, 1), key=lambda pair: pair[1].shape[0] / pair[1].shape[1]):
        before, (length, old), after = values.shape[:axis], matrix.shape, values.shape[axis + 1 :]
        lines = values.reshape(math.prod(before), old, math.prod(after))
        result = lines.new_empty(len(lines), length, lines.shape[2])
        step = _ROWS if old > _ROWS else length
        for start in range(0, length, step):
            used = matrix[start : start + step].any(0).nonzero()
            band = slice(int(used[0]), int(used[-1]) + 1)
            part = matrix[start : start + step, band]
            if after:
                torch.bmm(part.expand(len(lines), -1, -1), lines[:, band], out=result[:, start : start + step])
            else:
                torch.mm(lines[:, band, 0], part.T, out=result[:, start : start + step, 0])
        values = result.view(*before, length, *after)
    return values


def filtering(length: int, weights: torch.Tensor) -> torch.Tensor:
    """Beyond the ends lie zeros."""
    reach, offsets = len(weights) // 2, torch.arange(length)[:, None] - torch.arange(length)
    return weights[(offsets + reach).clamp(0, 2 * reach)] * (offsets.abs() <= reach)
