"""Runs a pipeline along some of an array's axes, which augmend numbers and augd names."""

import string
from collections.abc import Sequence
from typing import Any

from augd_protocol.errors import InvalidInput
from augd_protocol.plan import Border

from .. import Image, Pipeline, Transform
from .._seam import SPATIAL, AnyArray

_OTHER_LETTERS = [letter for letter in string.ascii_uppercase if letter not in SPATIAL]


class NamedAxes:
    """`shape` is the grid that a pipeline sees, and `places` says where in it each of `axes` is."""

    def __init__(self, array: AnyArray, axes: Sequence[int]) -> None:
        if len(axes) > len(SPATIAL):
            raise InvalidInput(
                f"it acts along at most 3 axes, and would act along {len(axes)} of shape {array.shape}: "
                "name the spatial ones, such as axis=(1, 2, 3)"
            )
        self._is_row = array.ndim == 1
        self._array = array[:, None] if self._is_row else array
        # A pipeline needs two spatial axes, so a lone one borrows another, along which nothing moves.
        others = [axis for axis in range(self._array.ndim) if axis not in axes]
        spatial = sorted([*axes, others.pop()] if len(axes) == 1 else axes)
        self.letters = SPATIAL[-len(spatial) :]
        self.shape = tuple(self._array.shape[axis] for axis in spatial)
        self.places = [spatial.index(axis) for axis in axes]
        names = dict(zip(spatial, self.letters)) | dict(zip(others, _OTHER_LETTERS))
        self._axes = "".join(letter for _, letter in sorted(names.items()))

    def by_letter(self, values: Sequence[float]) -> dict[str, float]:
        return {self.letters[place]: value for place, value in zip(self.places, values)}

    def run(self, transform: Transform, target: Image, border: Border = "constant", key: Any = 0) -> AnyArray:
        result: AnyArray = Pipeline([transform], axes=self._axes, targets=target, border=border)(self._array, key=key)
        return result[:, 0] if self._is_row else result
