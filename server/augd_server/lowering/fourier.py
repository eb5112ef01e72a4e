"""The numbers with which the CPU convolves a long axis by Fourier transforms."""

import functools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ..kernels.profiles import CPU

_LARGEST = 4096  # as in circular_fourier.cl
LINES = 2 * CPU.lanes_of("circular")  # that a unit of work takes


def size_for(length: int) -> int:
    """Of the transforms, or 0 if plain sums take less time. Any length but a power of two needs room not to wrap."""
    size = length if length.bit_count() == 1 else 1 << (2 * length - 1).bit_length()
    terms = length * length / (2 - length % 2)
    return size if size <= _LARGEST and terms > 3.5 * size * size.bit_length() + 64 * length else 0


def numbers(weights: Sequence[Sequence[float] | None], size: int) -> bytes:
    """The roots of unity, and then each group's spectrum."""
    rows, (roots, order) = np.array(weights), _roots_and_order(size)
    padded = np.zeros((len(rows), size))
    padded[:, : rows.shape[1]] = padded[:, -rows.shape[1] :] = rows
    return roots + np.fft.fft(padded)[:, order].astype("<c8").tobytes()


@functools.cache
def _roots_and_order(size: int) -> tuple[bytes, npt.NDArray[np.int64]]:
    indices = np.arange(size, dtype=np.int64)
    bit_reversed = indices.reshape((2,) * (size.bit_length() - 1)).T.ravel()
    return np.exp(-2j * np.pi * indices / size).astype("<c8").tobytes(), bit_reversed
