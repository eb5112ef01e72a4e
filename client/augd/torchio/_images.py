"""Reads targets and geometry from TorchIO's images, and writes results back with a true affine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torchio

from .. import Image, Label, Target
from .._for_adapters import Floats


def target_for(name: str, image: Any, declared: Any) -> Target:
    """A pipeline's one `Image` or `Label` target serves every image of that kind."""
    if isinstance(declared, Mapping) and declared.get(name) is not None:
        named: Target = declared[name]
        return named
    if image.type == torchio.LABEL:
        return declared if isinstance(declared, Label) else Label()
    if image.type == torchio.INTENSITY:
        return declared if isinstance(declared, Image) else Image()
    return Image(intensity=False)  # a sampling map


def replace_data(image: Any, data: Any, grids: tuple[tuple[int, ...], tuple[int, ...]], backward: Floats) -> None:
    """`backward` takes the indices of the new grid to those of the old. Fields are not in it."""
    old, new = grids
    lifted, places = np.eye(4), [*range(len(old)), 3]
    lifted[np.ix_(places, places)] = backward
    to_grid = np.linalg.inv(_to_own_indices(tuple(data.shape[1:]), new))
    affine = image.affine @ _to_own_indices(image.spatial_shape, old) @ lifted @ to_grid
    image.set_data(data)
    image.affine = affine


def _to_own_indices(shape: tuple[int, ...], grid: tuple[int, ...]) -> Floats:
    """From a grid's indices to those of an image with the same outer edges."""
    matrix = np.eye(4)
    for axis, (own, length) in enumerate(zip(shape, grid)):
        matrix[axis, axis], matrix[axis, 3] = own / length, (own / length - 1) / 2
    return matrix
