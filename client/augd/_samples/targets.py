"""What each entry of a sample is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Literal

import numpy as np

from augd_protocol import plan

from .._configuration import Configuration, FrozenDict, thaw
from .._declaring import configuration
from .._forking import cached_property
from .._geometry.box import lift
from .._geometry.zoom import MOST, Zoom, denominator, exact
from . import dtypes
from .axes import SPATIAL, parse_axes

Factors = float | Sequence[float] | Mapping[str, float]

BORDERS = ("constant", "nearest", "reflect", "mirror", "wrap")
_IMAGE_FILLS = f"a finite number, NaN or 'min', or a number for each of 1 to {plan.MAX_ROW} channels"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@configuration
class Target(Configuration):
    """The base class of the targets, which say how a pipeline treats each entry of a sample.

    The targets are `Image`, `Label`, `Scores`, `Vectors`, `Points`, `Boxes` and `Keep`. Use this class in type
    annotations and with `isinstance`. You cannot add a new kind of target by subclassing it.

    Examples:
        >>> targets = {"ct": augd.Image(fill=-1000), "organs": augd.Label()}
        >>> all(isinstance(target, augd.Target) for target in targets.values())
        True
    """

    _is_per_frame: ClassVar[bool] = False  # it has a T axis and no spatial one

    @cached_property
    def _identity(self) -> object:
        """Quick to hash, as `id` is, but never passed on to a later target."""
        return object()

    def _parse_own_axes(self, axes: str | None, *, may_be_per_frame: bool = False) -> None:
        if may_be_per_frame and isinstance(axes, str) and axes.upper() in ("T", "TC", "CT"):
            self._set("axes", axes.upper())
            self._set("_is_per_frame", True)
        else:
            self._set("axes", None if axes is None else parse_axes(axes))

    def _check_swap(self, swap: Any) -> None:
        if swap is None:
            return
        pairs = isinstance(swap, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in swap)
        ids = [id_ for pair in swap for id_ in pair] if pairs else [math.nan]
        if not all(isinstance(id_, int) for id_ in ids) or len(set(ids)) != len(ids):
            self._fail(f"swap must list pairs of integer ids, each id once, such as [(2, 3)], not {swap!r}")
        if swap and self._is_per_frame:
            self._fail("swap needs an array on the grid, and this has only values for each frame: drop `swap`")

    def _require_fill(self, fill: object, choices: str) -> None:
        if not isinstance(fill, int | float) or abs(fill) > _LARGEST_FLOAT32:
            self._fail(f"fill must be {choices}, not {fill!r}")

    def _check_border(self, border: object) -> None:
        if border is not None and border not in BORDERS:
            self._fail(f"border must be one of {', '.join(BORDERS)}, or None for the pipeline's, not {border!r}")

    def _check_zoom(self, zoom: Factors) -> None:
        if zoom == 1 and zoom is not True:
            return
        factors = list(zoom.values()) if isinstance(zoom, Mapping) else list(zoom) if type(zoom) is tuple else [zoom]
        if type(zoom) is tuple and len(zoom) not in (2, 3):
            self._fail(f"zoom={zoom} must be one number, or one for each spatial axis; it is never a range")
        for factor in factors:
            if type(factor) not in (int, float) or not 1 / MOST <= factor <= MOST or denominator(factor) is None:  # type: ignore[operator]
                self._fail(
                    f"zoom must be from 1/{MOST} to {MOST}, and a fraction with a denominator of at most {MOST}, such "
                    f"as 2, 0.5 or 1 / 3, or one such fraction for each axis, not {thaw(zoom)!r}"
                )
        if isinstance(zoom, Mapping):
            by_axis = {str(axis).upper(): factor for axis, factor in zoom.items()}
            if len(by_axis) != len(zoom) or not by_axis.keys() <= set(SPATIAL):
                self._fail(f"the keys of zoom must be Z, Y or X, each once, not {list(zoom)}")
            self._set("zoom", FrozenDict(by_axis))

    def _zoom_on(self, spatial: str) -> Zoom | None:
        """Its zoom on a pipeline's spatial axes, or None if that is 1."""
        given = getattr(self, "zoom", 1)
        if given == 1:
            return None
        if isinstance(given, Mapping):
            factors = [given.get(axis, 1) for axis in spatial] if given.keys() <= set(spatial) else []
        else:
            factors = list(given) if isinstance(given, tuple) else [given] * len(spatial)
        if len(factors) != len(spatial):
            self._fail(f"zoom={thaw(given)} does not match the pipeline's spatial axes, which are {spatial!r}")
        return None if set(factors) == {1} else Zoom(*lift(list(map(exact, factors)), 1.0))


@configuration
class Image(Target):
    """An array of continuous values. Spatial transforms interpolate it, and intensity transforms change its values.

    Args:
        interpolation: `"nearest"`, `"linear"` or `"cubic"`. Cubic is Catmull-Rom, which can overshoot at sharp edges.
        fill: The value beyond the edge when the border is `"constant"`. It is a number, NaN, one number for each
            channel along C such as `(255, 255, 255)`, or `"min"`. A number is
            [rescaled with the image](../concepts.md#the-fill) unless it already suits the new scale. `"min"` is the
            minimum of the whole image as each resampling receives it. The exception is an image sampled by `"nearest"`
            whose result is float64 or a 32-bit or 64-bit integer, which always uses the input's minimum.
        dtype: The dtype of the result. Integers are rounded and clipped to their range. By default it is the input's
            dtype, except that an integer image becomes float32 if any of the pipeline's intensity transforms could
            apply to it, even in a draw where none does.
        intensity: If False, intensity transforms leave this entry alone, as weight maps and distance maps need.
        axes: This entry's axes, if they differ from the pipeline's. The spatial letters must be the same ones.
        border: This entry's border, which replaces the pipeline's.
        zoom: How many times finer this entry's grid is than the sample's. The two grids have the same outer edges, so
            index `b` at zoom 1 is `zoom * (b + 0.5) - 0.5` here. It is one number, one for each of the pipeline's
            spatial axes, or a dict such as `{"Z": 4}`. Each is a fraction from 1/64 to 64 whose denominator is at most
            64, such as 2, 1.5 or `1 / 3`.

    Examples:
        A CT is padded with air:

        >>> aug = augd.Pipeline([augd.Shift({"X": 1})], axes="YX", targets=augd.Image(fill=-1000))
        >>> aug(np.array([[40, 50, 60]], np.int16))
        array([[-1000,    40,    50]], dtype=int16)

        Two images make a denoising pair. Only one gets noise, and both are normalized by that one's statistics:

        >>> aug = augd.Pipeline(
        ...     [augd.RandomCrop(32), augd.ShotNoise((5, 50), only=["noisy"]), augd.Normalize("noisy")],
        ...     axes="YX",
        ...     targets={"noisy": augd.Image(), "clean": augd.Image()},
        ... )
        >>> image = np.full((64, 64), 10, np.uint16)
        >>> pair = aug({"noisy": image, "clean": image})
        >>> pair["clean"].dtype, np.unique(pair["clean"]).size
        (dtype('float32'), 1)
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
        self._parse_own_axes(self.axes, may_be_per_frame=True)
        if self.dtype is not None:
            self._set("dtype", self._dtype_name())
            if (own := self._fill) != "min" and not dtypes.holds(self.dtype, own):
                self._fail(f"fill={self.fill} does not fit dtype={self.dtype}: change one of them")

    @cached_property
    def _fill(self) -> dtypes.Fill | Literal["min"]:
        """A tuple only if the channels' fills differ."""
        fill: Any = self.fill
        return fill[0] if isinstance(fill, tuple) and len(set(map(repr, fill))) == 1 else fill  # type: ignore[no-any-return]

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


@configuration
class Label(Target):
    """An array of class or instance ids. They are copied bit for bit and never blended, and the dtype is kept.

    Each output voxel takes the id of the nearest input voxel. Intensity transforms leave labels alone.

    A label may be one-hot along C, with the background first. `RandomCrop`, `smooth` and `swap` then go by the ids that
    its channels stand for. With either of those two, so does `fill`.

    Args:
        fill: The id beyond the edge when the border is `"constant"`. Your loss's ignore index is often a good choice.
            A fill above 1 is taken for one, so its voxels are no foreground to `RandomCrop` and no mask to `Normalize`.
        smooth: If True, each voxel takes the id that has the largest total weight under linear interpolation, and a tie
            goes to the nearest voxel. This gives smoother outlines than the nearest voxel does.
        swap: Pairs of ids that trade places when a draw mirrors the sample, such as `[(2, 3)]` for the left and right
            kidney. They are the input's ids, before any `Relabel`, and trade places before the first step, so every
            step sees them as the output has them. A label that a `Lambda` adds beside such a one is taken to be made
            from it, and is not swapped again. A label that you give to a draw or to its `invert` follows the pipeline's
            pairs, unless it has `swap=[]`.
        axes: This entry's axes, if they differ from the pipeline's. The spatial letters must be the same ones.
            `"T"` declares one id for each time point, which a crop along T takes with it.
        border: This entry's border, which replaces the pipeline's.
        zoom: As for `Image`. A label with `zoom=0.5` has half as many voxels along each axis.

    Examples:
        The image is reflected at its edge, and the label marks that part to be ignored:

        >>> targets = {"image": augd.Image(border="reflect"), "label": augd.Label(fill=255)}
        >>> aug = augd.Pipeline([augd.Shift({"X": 2})], axes="YX", targets=targets)
        >>> row = np.array([[1, 2, 3, 4]], np.uint8)
        >>> result = aug({"image": row, "label": row})
        >>> result["image"].tolist(), result["label"].tolist()
        ([[2, 1, 1, 2]], [[255, 255, 1, 2]])

        A flip moves the left kidney to the right, so the two ids trade places:

        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets=augd.Label(swap=[(2, 3)]))
        >>> aug(np.array([[2, 2, 0, 3]])).tolist()
        [[2, 0, 3, 3]]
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

    @property
    def _ignored(self) -> float | None:
        """An id above 0 that is no foreground. A fill of 1 can only be a class."""
        return self.fill if self.fill > 1 else None

    def _validate(self) -> None:
        self._require_fill(self.fill, "a number")
        self._check_border(self.border)
        self._check_zoom(self.zoom)
        self._require_flags("smooth")
        self._parse_own_axes(self.axes, may_be_per_frame=True)
        self._check_swap(self.swap)


@configuration
class Scores(Image):
    """Class scores along C, such as a model's output or a soft label. Channel `i` is that of the id `i`.

    They are interpolated as an image is, and intensity transforms leave them alone. When a draw mirrors the sample, the
    channels of the ids in a label's `swap` trade places, and `Draw.invert` puts them back.

    Args:
        interpolation: As for `Image`.
        fill: As for `Image`. NaN marks the places that a prediction did not cover.
        dtype: As for `Image`.
        axes: As for `Image`.
        border: As for `Image`.
        zoom: As for `Image`.
        swap: Pairs of channels that trade places. By default they are those of the pipeline's label, so give them only
            if its labels have different pairs, or if the channels are numbered otherwise.

    Examples:
        >>> targets = {"label": augd.Label(swap=[(1, 2)])}
        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets=targets)
        >>> draw = aug.draw({"label": np.array([[1, 0]])})
        >>> predicted = np.array([[[1.0, 0]], [[0, 0]], [[0, 1]]])  # the mirrored label is [[0, 2]]
        >>> draw.invert(predicted, augd.Scores()).argmax(axis=0)
        array([[1, 0]])
    """

    intensity: ClassVar[bool] = False  # type: ignore[misc]
    swap: Sequence[tuple[int, int]] | None = field(default=None, kw_only=True)

    def _validate(self) -> None:
        super()._validate()
        self._check_swap(self.swap)


@configuration
class Vectors(Target):
    """A vector field, such as optical flow, whose vectors rotate and stretch with the image.

    The array's C axis holds one component for each spatial axis, in the order of those axes and in voxels. The field is
    resampled linearly, and each vector `v` becomes `J @ v`, where `J` is the local Jacobian of the map from input to
    output. The fill is 0, and a border that mirrors the image mirrors the vectors too. Intensity transforms leave it
    alone, and an integer field comes back as float32.

    Args:
        axes: This entry's axes, if they differ from the pipeline's. They must include C, as `"CYX"` does.
        stretch: If False, each vector takes the direction of `J @ v` but keeps the length of `v`, as Cellpose's flows
            and other fields of directions need. A zero vector stays zero.

    Examples:
        >>> flow = np.ones((2, 4, 4), np.float32)  # dy and dx
        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets=augd.Vectors("CYX"))
        >>> aug(flow)[:, 0, 0].tolist()
        [1.0, -1.0]
    """

    axes: str | None = None
    stretch: bool = field(default=True, kw_only=True)

    border: ClassVar[None] = None
    zoom: ClassVar[int] = 1
    _fill: ClassVar[float] = 0

    def _validate(self) -> None:
        self._require_flags("stretch")
        self._parse_own_axes(self.axes)


@configuration
class Points(Target):
    """A table of points, such as landmarks or cell centres. Each point goes where its voxel goes.

    The table has one row for each point, and may have none. Its first columns are array indices in the order of the
    spatial axes, so they are `(y, x)` for `"YX"`. The centre of the first voxel is at 0. Further columns, such as a
    class, are carried along. It may also have the shape `(objects, landmarks, columns)`.

    Points are never clipped or dropped, so they can end up outside the output. A border that reflects or wraps the
    image makes no copies of them. They are moved in float64, and through a deformation they are accurate to 0.001
    voxel. They come back as float32 if they were given in float32 or a narrower float, and otherwise as float64.

    Args:
        axes: The names of the first columns, if they are in another order or include time, such as `"XY"` or `"TYX"`.
        swap: Pairs of landmarks that trade places when a draw mirrors the sample, such as `[(0, 1)]` for the left and
            right eye. They number the rows of each object, or of the table if that has two axes.

    Examples:
        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets={"spots": augd.Points()})
        >>> aug({"image": np.zeros((80, 100)), "spots": np.array([[30, 10]])})["spots"]
        array([[30., 89.]])
    """

    axes: str | None = field(default=None, kw_only=True)
    swap: Sequence[tuple[int, int]] | None = field(default=None, kw_only=True)

    def _validate(self) -> None:
        self._parse_own_axes(self.axes)
        self._check_swap(self.swap)


@configuration
class Boxes(Target):
    """A table of bounding boxes. Each becomes the smallest axis-aligned box around its transformed outline.

    The table has one row for each box, and may have none. A row is `x0, y0, x1, y1` in 2D and `x0, y0, z0, x1, y1, z1`
    in 3D. Unlike `Points`, boxes always have X first and are measured at pixel edges, so the first pixel spans 0 to 1.
    Further columns, such as a class, are carried along.

    As with `Points`, boxes are never dropped, and come back as float32 or float64. Under a deformation, the outline is
    sampled at most a voxel apart, with up to 1,025 samples along an edge in 2D and 33 in 3D, or 257 across sections.

    Args:
        format: `"xyxy"` for 2D boxes, or `"xyzxyz"` for 3D boxes.
        shape: What a box stands for. A rotated `"box"` grows, up to twice its area in 2D. With `"ellipsoid"`, it is the
            ellipse or ellipsoid inside the box that moves, so the box of a lesion or a nucleus stays tight.
        clip: Whether to cut the boxes to the output's grid. One that lies wholly outside then has a size of 0.

    Examples:
        >>> aug = augd.Pipeline([augd.Flip("X", p=1)], axes="YX", targets={"boxes": augd.Boxes()})
        >>> aug({"image": np.zeros((80, 100)), "boxes": np.array([[10, 5, 20, 15]])})["boxes"]
        array([[80.,  5., 90., 15.]])
    """

    format: Literal["xyxy", "xyzxyz"] = "xyxy"
    _: KW_ONLY
    shape: Literal["box", "ellipsoid"] = "box"
    clip: bool = False

    def _validate(self) -> None:
        self._require_flags("clip")
        if self.shape not in ("box", "ellipsoid"):
            self._fail(f"shape must be 'box' or 'ellipsoid', not {self.shape!r}")
        self._set("format", str(self.format).lower())
        if self.format not in ("xyxy", "xyzxyz"):
            self._fail(f"format must be 'xyxy' or 'xyzxyz', not {self.format!r}")


@configuration
class Keep(Target):
    """An entry that comes back untouched.

    Declare an array as `Keep()` if it is not on the image's grid, as an affine matrix is not, or if it only guides a
    `RandomCrop`. Do the same for anything else that augd refuses to leave behind, though it is meant to stay.

    Examples:
        >>> aug = augd.Pipeline([augd.CenterCrop(2)], axes="YX", targets={"affine": augd.Keep()})
        >>> result = aug({"image": np.zeros((8, 8)), "affine": np.eye(4)})
        >>> result["image"].shape, result["affine"].shape
        ((2, 2), (4, 4))
    """
