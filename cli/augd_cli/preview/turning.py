"""Turns medical volumes to the nearest RAS, as `augd.io` does."""

import dataclasses
from typing import Any

import numpy as np

from augd.io._formats.stored import Array, Stored, grid_of
from augd.io._naming import nearest_ras, turned_affine

from .label import disagreement
from .lazy import Slices


def in_ras(image: Stored, label: Stored | None) -> tuple[Stored, Stored | None]:
    """Both stay as they are if only that lays the label on its image."""
    if not _can_turn(image):
        return image, label
    if label is None:
        return _turned(image), None
    if _can_turn(label):
        pair = _turned(image), _turned(label)
        if not _share_a_grid(image, label) or (_share_a_grid(*pair) and not disagreement(*pair)):
            return pair
    if nearest_ras(image.affine, image.name) != ("XYZ", ""):  # type: ignore[arg-type]
        image.notes.append("is shown in its stored order, since its label has no affine that matches")
    return image, label


def _share_a_grid(image: Stored, label: Stored) -> bool:
    return grid_of(image.axes, image.array.shape) == grid_of(label.axes, label.array.shape)


def _can_turn(stored: Stored) -> bool:
    """A lone slice is the image, whichever way it lies."""
    if stored.affine is None or not np.isfinite(stored.affine).all():
        return False
    is_volume = min(grid_of(stored.axes, stored.array.shape).values()) > 1
    return is_volume and np.linalg.matrix_rank(stored.affine[:3, :3]) == 3


def _turned(stored: Stored) -> Stored:
    """Its axes keep their places, and are renamed and reversed."""
    assert stored.affine is not None
    letters, reversed_axes = nearest_ras(stored.affine, stored.name)
    axes = stored.axes.translate(str.maketrans("XYZ", letters))
    affine = turned_affine(stored.affine, letters, reversed_axes, dict(zip(axes, stored.array.shape)), "XYZ")
    array = _Reversed(stored.array, [axis in reversed_axes for axis in axes]) if reversed_axes else stored.array
    return dataclasses.replace(stored, array=array, axes=axes, affine=affine, upwards="ZY")


class _Reversed:
    def __init__(self, source: Any, is_reversed: list[bool]) -> None:
        self._source, self._is_reversed, self.shape, self.dtype = source, is_reversed, source.shape, source.dtype

    def __getitem__(self, window: Slices) -> Array:
        ends = [cut.indices(length)[:2] for cut, length in zip(window, self.shape)]
        cuts = [
            slice(length - stop, length - start) if is_reversed else slice(start, stop)
            for (start, stop), length, is_reversed in zip(ends, self.shape, self._is_reversed)
        ]
        part: Array = self._source[tuple(cuts)]
        return np.flip(part, tuple(np.flatnonzero(self._is_reversed)))
