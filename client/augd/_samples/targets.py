"""What each entry of a sample is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .._configuration import Configuration
from . import dtypes
from .axes import parse_axes

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True, repr=False, eq=False)
class Target(Configuration):
    """Base of Image, Label, Vectors, Points, Boxes and Keep."""

    def _parse_own_axes(self, axes: str | None) -> None:
        self._set("axes", None if axes is None else parse_axes(axes))

    def _require_fill(self, fill: object, choices: str) -> None:
        if not isinstance(fill, int | float) or abs(fill) > _LARGEST_FLOAT32:
            self._fail(f"fill must be {choices}, not {fill!r}")


@dataclass(frozen=True, repr=False, eq=False)
class Image(Target):
    """Values that are interpolated, and that intensity steps act on.

    Args:
        interpolation: "nearest", "linear" or "cubic" (Catmull-Rom).
        fill: The value beyond a constant border, or "min" for the image's least.
        dtype: The result's dtype. By default the input's, or float32 for integers under intensity steps.
        intensity: False keeps intensity steps away, as weights and distance maps need.
        axes: The names of this entry's axes, where they are not the pipeline's.
    """

    interpolation: Literal["nearest", "linear", "cubic"] = "linear"
    fill: float | Literal["min"] = 0
    dtype: Any = None
    intensity: bool = True
    axes: str | None = None

    def _validate(self) -> None:
        if self.interpolation not in ("nearest", "linear", "cubic"):
            self._fail(f"interpolation must be 'nearest', 'linear' or 'cubic', not {self.interpolation!r}")
        if self.fill != "min":
            self._require_fill(self.fill, "a finite number, NaN or 'min'")
        self._require_flags("intensity")
        self._parse_own_axes(self.axes)
        if self.dtype is not None:
            self._set("dtype", self._dtype_name())
            if self.fill != "min" and not dtypes.holds(self.dtype, self.fill):
                self._fail(f"fill={self.fill} does not fit dtype={self.dtype}: change one of them")

    def _dtype_name(self) -> str:
        name = str(self.dtype).removeprefix("torch.")
        if name not in dtypes.NAMES:
            try:
                name = np.dtype(self.dtype).name
            except (TypeError, ValueError):
                name = ""
        if name not in dtypes.NAMES:
            self._fail(f"dtype must be one of {', '.join(dtypes.NAMES)}, not {self.dtype!r}")
        return name


@dataclass(frozen=True, repr=False, eq=False)
class Label(Target):
    """Ids, which are copied bit for bit and never blended.

    Args:
        fill: The id beyond a constant border.
        smooth: Take the id with the largest summed linear weight, ties to the lowest, in place of the nearest.
        swap: Pairs of ids, such as left and right kidney, that trade places when a draw mirrors the sample.
        axes: The names of this entry's axes, where they are not the pipeline's.
    """

    fill: float = 0
    smooth: bool = False
    swap: Sequence[tuple[int, int]] | None = None
    axes: str | None = None

    def _validate(self) -> None:
        self._require_fill(self.fill, "a number")
        self._require_flags("smooth")
        self._parse_own_axes(self.axes)
        if self.swap is not None:
            pairs = isinstance(self.swap, tuple) and all(isinstance(p, tuple) and len(p) == 2 for p in self.swap)
            ids = [id_ for pair in self.swap for id_ in pair] if pairs else [math.nan]
            if not all(isinstance(id_, int) for id_ in ids) or len(set(ids)) != len(ids):
                self._fail(f"swap must list pairs of whole ids, each id once, such as [(2, 3)], not {self.swap!r}")


@dataclass(frozen=True, repr=False, eq=False)
class Vectors(Target):
    """A field whose C axis holds one component for each spatial axis, in their order and in voxels.

    The vectors are multiplied by the map's local Jacobian, so they turn and stretch with the image.
    """

    axes: str | None = None

    def _validate(self) -> None:
        self._parse_own_axes(self.axes)


@dataclass(frozen=True, repr=False, eq=False)
class Points(Target):
    """(N, ndim) array indices, in the order of the spatial axes. Further columns are carried along.

    Args:
        axes: Names the leading columns, where they are not that: "XY", or "TYX" for tracks.
    """

    axes: str | None = field(default=None, kw_only=True)

    def _validate(self) -> None:
        self._parse_own_axes(self.axes)


@dataclass(frozen=True, repr=False, eq=False)
class Boxes(Target):
    """(N, 2 * ndim) pixel edges, X first. Each becomes the tight box around the warped box.

    Args:
        format: "xyxy" in 2D and "xyzxyz" in 3D.
    """

    format: Literal["xyxy", "xyzxyz"] = "xyxy"

    def _validate(self) -> None:
        self._set("format", str(self.format).lower())
        if self.format not in ("xyxy", "xyzxyz"):
            self._fail(f"format must be 'xyxy' or 'xyzxyz', not {self.format!r}")


@dataclass(frozen=True, repr=False, eq=False)
class Keep(Target):
    """Passed through untouched."""
