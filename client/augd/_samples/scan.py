"""An array with the geometry that its file states. `augd.io` reads and writes them."""

from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import Floats
from .axes import parse_axes, parse_spacing, spatial_axes


class Scan:
    """An image or volume from `read`, with its axes and its geometry.

    A pipeline takes it as it takes an array, and returns an array. Its `axes` must be the pipeline's. Lengths such as a
    blur's are then in its `unit`, unless the pipeline or the call gives another spacing. `write` and
    `augd.torch.predict` take it too. It keeps its arguments as attributes, and has its array's `shape` and `dtype`.

    Args:
        array: The values: a NumPy array, or for a chunked file an array that reads only what is sliced.
        axes: One letter for each axis of the array.
        spacing: The voxel size along each spatial axis, in their order. It is None if the file states none.
        unit: `"mm"`, `"µm"`, or `""` if it is unknown.
        affine: The 4 x 4 matrix from the indices along the spatial axes, in their order, to the right, front and
            head in mm. It is None if the file states no orientation.

    Examples:
        >>> scan = augd.io.Scan(np.zeros((10, 32, 32), np.int16), "ZYX", spacing=(3, 1, 1), unit="mm")
        >>> augd.Pipeline([augd.Resample(1)], axes="ZYX")(scan).shape
        (30, 32, 32)
        >>> scan.shape, scan.dtype
        ((10, 32, 32), dtype('int16'))
    """

    __module__ = "augd.io"
    _origin: Any = None  # how its file holds it
    _is_turned = False  # from its file's order or directions

    def __init__(
        self, array: Any, axes: str, spacing: Any = None, unit: str = "", affine: Floats | None = None
    ) -> None:
        self.array = array
        self.axes = parse_axes(axes)
        if len(self.axes) != len(getattr(array, "shape", ())):
            raise InvalidInput(f"Scan: axes={axes!r} must name each axis of an array")
        self.spacing = None if spacing is None else parse_spacing(spacing, spatial_axes(self.axes))
        self.unit = unit
        self.affine = None if affine is None else np.array(affine, np.float64)
        if self.affine is not None and self.affine.shape != (4, 4):
            raise InvalidInput(f"Scan: affine must be a 4 x 4 matrix, not one of shape {self.affine.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its array."""
        return tuple(self.array.shape)

    @property
    def dtype(self) -> Any:
        """That of its array."""
        return self.array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    def __repr__(self) -> str:
        sizes = "unknown" if self.spacing is None else " x ".join(f"{size:.4g}" for size in self.spacing)
        return f"<Scan {self.axes} {self.shape} {self.dtype}, spacing {f'{sizes} {self.unit}'.rstrip()}>"
