"""Runs a pipeline along some of an array's axes, which augmend numbers and augd names."""

import functools
import string
from collections.abc import Sequence
from typing import Any

from augd_protocol.errors import InvalidInput

from .. import Image, Pipeline, Transform
from .._for_adapters import SPATIAL, AnyArray

_OTHER_LETTERS = [letter for letter in string.ascii_uppercase if letter not in SPATIAL]


class NamedAxes:
    """`shape` is the grid that a pipeline sees, and `places` says where in it each of `axes` is."""

    def __init__(self, shape: tuple[int, ...], axes: Sequence[int]) -> None:
        if len(axes) > len(SPATIAL):
            raise InvalidInput(
                f"it works along at most 3 axes, but `axis` selects {len(axes)} of the shape {shape}: "
                "list only the spatial axes, such as axis=(1, 2, 3)"
            )
        self._is_row = len(shape) == 1
        shape = (*shape, 1) if self._is_row else shape
        # A pipeline needs two spatial axes, so a lone one borrows another, along which nothing moves.
        others = [axis for axis in range(len(shape)) if axis not in axes]
        spatial = sorted([*axes, others.pop()] if len(axes) == 1 else axes)
        self.letters = SPATIAL[-len(spatial) :]
        self.shape = tuple(shape[axis] for axis in spatial)
        self.places = [spatial.index(axis) for axis in axes]
        names = dict(zip(spatial, self.letters)) | dict(zip(others, _OTHER_LETTERS))
        self.names = "".join(letter for _, letter in sorted(names.items()))

    def by_letter(self, values: Sequence[float]) -> dict[str, float]:
        return {self.letters[place]: value for place, value in zip(self.places, values)}

    def for_pipeline(self, array: AnyArray) -> AnyArray:
        return array[:, None] if self._is_row else array

    def from_pipeline(self, result: AnyArray) -> AnyArray:
        return result[:, 0] if self._is_row else result

    def run(self, array: AnyArray, transform: Transform, target: Image, key: Any = 0) -> AnyArray:
        return self.from_pipeline(
            Pipeline([transform], axes=self.names, targets=target)(self.for_pipeline(array), key=key)
        )


named_axes = functools.lru_cache(maxsize=256)(NamedAxes)
