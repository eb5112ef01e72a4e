"""What each entry of a sample is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from augd_protocol import messages, plan

from .._configuration import Configuration, FrozenDict, thaw
from .._forking import cached_property, preload
from .._geometry.box import lift
from . import dtypes
from .axes import SPATIAL, parse_axes

if TYPE_CHECKING:
    from .._geometry.zoom import Zoom

Factors = float | Sequence[float] | Mapping[str, float]

BORDERS = ("constant", "nearest", "reflect", "mirror", "wrap")
_IMAGE_FILLS = f"a finite number, NaN or 'min', or a number for each of 1 to {plan.MAX_ROW} channels"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True, repr=False, eq=False)
class Target(Configuration):
    """Base of Image, Label, Vectors, Points, Boxes and Keep."""

    def _parse_own_axes(self, axes: str | None) -> None:
        self._set("axes", None if axes is None else parse_axes(axes))

    def _require_fill(self, fill: object, choices: str) -> None:
        if not isinstance(fill, int | float) or abs(fill) > _LARGEST_FLOAT32:
            self._fail(f"fill must be {choices}, not {fill!r}")

    @property
    def _features(self) -> frozenset[str]:
        """What a server needs to warp such an entry, beyond what every server has."""
        return frozenset()

    def _check_border(self, border: object) -> None:
        if border is not None and border not in BORDERS:
            self._fail(f"border must be one of {', '.join(BORDERS)}, or None for the pipeline's, not {border!r}")

    def _check_zoom(self, zoom: Factors) -> None:
        if zoom == 1 and zoom is not True:
            return
        preload("augd._geometry.zoom")
        from .._geometry.zoom import MOST, denominator

        factors = list(zoom.values()) if isinstance(zoom, Mapping) else list(zoom) if type(zoom) is tuple else [zoom]
        if type(zoom) is tuple and len(zoom) not in (2, 3):
            self._fail(f"zoom={zoom} must be one number, or one for each spatial axis; it is never a range")
        for factor in factors:
            if type(factor) not in (int, float) or not 1 / MOST <= factor <= MOST or denominator(factor) is None:  # type: ignore[operator]
                self._fail(
                    f"zoom must be from 1/{MOST} to {MOST}, and a fraction with a denominator of at most {MOST}, such "
                    f"as 2, 0.5 or 1 / 3, or one such for each axis, not {thaw(zoom)!r}"
                )
        if isinstance(zoom, Mapping):
            by_axis = {str(axis).upper(): factor for axis, factor in zoom.items()}
            if len(by_axis) != len(zoom) or not by_axis.keys() <= set(SPATIAL):
                self._fail(f"the keys of zoom must be Z, Y or X, each once, not {list(zoom)}")
            self._set("zoom", FrozenDict(by_axis))

    def _zoom_on(self, spatial: str) -> "Zoom | None":
        """Its zoom on a pipeline's spatial axes, or None if that is 1."""
        given = getattr(self, "zoom", 1)
        if given == 1:
            return None
        preload("augd._geometry.zoom")
        from .._geometry.zoom import Zoom, exact

        if isinstance(given, Mapping):
            factors = [given.get(axis, 1) for axis in spatial] if given.keys() <= set(spatial) else []
        else:
            factors = list(given) if isinstance(given, tuple) else [given] * len(spatial)
        if len(factors) != len(spatial):
            self._fail(f"zoom={thaw(given)} does not match the pipeline's spatial axes, which are {spatial!r}")
        return None if set(factors) == {1} else Zoom(*lift(list(map(exact, factors)), 1.0))


@dataclass(frozen=True, repr=False, eq=False)
class Image(Target):
    """Values that are interpolated, and that intensity steps act on.

    Args:
        interpolation: "nearest", "linear" or "cubic" (Catmull-Rom).
        fill: The value beyond a constant border, one for each channel, or "min" for the image's least.
        dtype: The result's dtype. By default the input's, or float32 for integers under intensity steps.
        intensity: False keeps intensity steps away, as weights and distance maps need.
        axes: The names of this entry's axes, where they are not the pipeline's.
        border: Its own border, in place of the pipeline's.
        zoom: It lies on a grid this many times as fine as the sample's, with the same outer edges: a number, one for
            each of the pipeline's spatial axes, or a dict by axis.
    """

    interpolation: Literal["nearest", "linear", "cubic"] = "linear"
    fill: float | Sequence[float] | Literal["min"] = 0
    dtype: Any = None
    intensity: bool = True
    axes: str | None = None
    _: KW_ONLY
    border: plan.Border | None = None
    zoom: Factors = 1

    def _validate(self) -> None:
        if self.interpolation not in ("nearest", "linear", "cubic"):
            self._fail(f"interpolation must be 'nearest', 'linear' or 'cubic', not {self.interpolation!r}")
        if self.fill != "min":
            fills = self.fill if isinstance(self.fill, tuple) and 0 < len(self.fill) <= plan.MAX_ROW else [self.fill]
            for fill in fills:
                self._require_fill(fill, _IMAGE_FILLS)
        self._check_border(self.border)
        self._check_zoom(self.zoom)
        self._require_flags("intensity")
        self._parse_own_axes(self.axes)
        if self.dtype is not None:
            self._set("dtype", self._dtype_name())
            if (own := self._fill) != "min" and not dtypes.holds(self.dtype, own):
                self._fail(f"fill={self.fill} does not fit dtype={self.dtype}: change one of them")

    @cached_property
    def _fill(self) -> dtypes.Fill | Literal["min"]:
        """A tuple only if the channels' fills differ."""
        fill: Any = self.fill
        return fill[0] if isinstance(fill, tuple) and len(set(map(repr, fill))) == 1 else fill  # type: ignore[no-any-return]

    @cached_property
    def _features(self) -> frozenset[str]:
        return frozenset([messages.FILLS] if isinstance(self._fill, tuple) else [])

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
        border: Its own border, in place of the pipeline's.
        zoom: As for `Image`: 0.5 is a label with half as many voxels along each axis.
    """

    fill: float = 0
    smooth: bool = False
    swap: Sequence[tuple[int, int]] | None = None
    axes: str | None = None
    _: KW_ONLY
    border: plan.Border | None = None
    zoom: Factors = 1

    @cached_property
    def _fill(self) -> float:
        return self.fill

    def _validate(self) -> None:
        self._require_fill(self.fill, "a number")
        self._check_border(self.border)
        self._check_zoom(self.zoom)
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

    Args:
        axes: The names of this entry's axes, where they are not the pipeline's.
        stretch: False gives each vector back its length, as fields of directions need.
    """

    axes: str | None = None
    stretch: bool = field(default=True, kw_only=True)

    border: ClassVar[None] = None
    zoom: ClassVar[int] = 1
    _fill: ClassVar[float] = 0

    @property
    def _features(self) -> frozenset[str]:
        return frozenset([] if self.stretch else [messages.KEEP_LENGTH])

    def _validate(self) -> None:
        self._require_flags("stretch")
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
