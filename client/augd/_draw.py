"""A draw: one sample's random choices, made but not applied."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from augd_protocol.errors import InvalidInput

from . import _inverse_fills
from ._configuration import PickledByCopyreg
from ._drawing import maps, swaps
from ._drawing.data import DrawData
from ._drawing.steps import IntensityStep
from ._geometry import links
from ._geometry.box import lift
from ._planning.effects import made_by
from ._run import Task, run
from ._samples import arrays
from ._samples.blanks import with_blanks
from ._samples.sample import Sample, by_position, declared, holds_ids, parse_targets
from ._samples.targets import Image, Label, Scores, Target, Vectors


class Draw(PickledByCopyreg):
    """The random choices for one sample, which have been made but not yet applied.

    `Pipeline.draw` makes one; do not build it yourself. Print it to see each transform that was chosen, with its
    values. Call it to apply it, or use `invert` to take a prediction back to the input. A draw never changes, and it
    can be pickled, so another process can replay it.

    Examples:
        >>> aug = augd.Pipeline([augd.CenterCrop(4), augd.Flip("X", p=1), augd.Rotate(30)], axes="YX")
        >>> aug.draw(np.zeros((8, 8), np.float32))
        <Draw YX (8, 8) -> (4, 4):
          CenterCrop(start=(2, 2), size=(4, 4))
          Flip(axes='X')
          Rotate(YX=30)>
    """

    def __init__(self, data: DrawData) -> None:
        self._data = data

    @property
    def matrix(self) -> npt.NDArray[np.float64]:
        """The affine part of the draw, as a homogeneous matrix from input indices to output indices.

        It is 3 x 3 in 2D and 4 x 4 in 3D, in the order of the spatial axes. It leaves out `Elastic` and `Deform`.

        Examples:
            >>> aug = augd.Pipeline([augd.Shift({"X": 3})], axes="YX")
            >>> matrix = aug.draw(np.zeros((8, 8), np.float32)).matrix
            >>> matrix @ [5, 1, 1]  # where the pixel at y = 5, x = 1 goes
            array([5., 4., 1.])
        """
        skipped = 3 - len(self._data.source.axes)
        return self._data.matrix[skipped:, skipped:].copy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the output along the spatial axes.

        Examples:
            >>> aug = augd.Pipeline([augd.RandomCrop((4, 6))], axes="CYX")
            >>> aug.draw(np.zeros((3, 8, 8), np.float32)).shape
            (4, 6)
        """
        return self._data.output.shape

    @property
    def spacing(self) -> tuple[float, ...]:
        """The voxel size of the output along the spatial axes, in the unit of the pipeline's `spacing`.

        Examples:
            >>> aug = augd.Pipeline([augd.Resize(4)], axes="YX", spacing=(0.5, 1.5))
            >>> aug.draw(np.zeros((8, 8), np.float32)).spacing
            (1.0, 3.0)
        """
        return self._data.output.spacing

    def __call__(self, sample: Any, targets: Any = None) -> Any:
        """Applies the draw. You may apply it any number of times, and to other samples than the one it was made for.

        Args:
            sample: A sample with the same spatial shape as the draw's input, or some of such a sample's entries.
            targets: What the sample's entries are, as for `invert`. By default they are the pipeline's `targets`, and a
                single array is what it would be to the pipeline.

        Raises:
            InvalidInput: The spatial shape differs, or a single array was given to a draw that treats images by their
                keys.

        Examples:
            >>> image = np.eye(16, dtype=np.float32)
            >>> draw = augd.Pipeline([augd.Rotate(), augd.Elastic(1)], axes="YX").draw(image)
            >>> np.allclose(draw(2 * image), 2 * draw(image))
            True
        """
        data, given = self._data, parse_targets(targets)
        targets = data.targets if given is None else given
        if given is None and arrays.rank(sample) and not isinstance(targets, Target):
            targets = Label() if holds_ids(sample) and not data.took_ids_as_image else None
            if targets is None:
                _require_one_kind_of_image(data)
        read = Sample(sample, targets, data.axes, extra_channels=given is not None)
        if given is None and (made := made_by(data.steps, read)):
            read = with_blanks(read, targets, made)
        if data.exchanges_ids:
            swaps.follow_labels(read, data.targets, labels_too=targets is not data.targets)
        if read.coordinates and data.mirrors:
            swaps.follow_landmarks(read, data.targets)
        return _apply_on_grid(dataclasses.replace(data, targets=targets), read, "is for")

    def invert(self, sample: Any, targets: Any = None) -> Any:
        """Takes a sample on the output grid, such as a model's prediction, back to the exact shape of the input.

        It undoes every spatial transform, including crops, resizing and deformations, and also a label's `swap`. It
        skips intensity transforms and `Relabel`. Wherever the output did not cover the input, the result is the
        target's `fill`, whatever its border, so a fill of NaN marks those places. The fill of the pipeline's own image
        follows a `Window` or another rescaling, as it does forwards.

        Flips, 90-degree rotations, transposes and crops are inverted bit for bit. Any other inverse interpolates once
        more. It restores positions, but not the detail that was lost.

        Args:
            sample: Arrays with the draw's output `shape`, or points or boxes on that grid. An array may have any number
                of channels. If the pipeline's `axes` has no C, one extra leading axis is taken as channels.
            targets: What the sample's entries are: `Label()` for ids, and `Scores()` for class scores. Both follow the
                `swap` of the pipeline's label. The default is the pipeline's `targets`. A single array is then a label
                if its integers cannot be one of the pipeline's images, and otherwise a plain `Image()`. If the
                pipeline's `targets` is one `Label`, `Scores` or `Vectors`, a single array uses that; if it is one
                `Image`, the array takes only `"nearest"`, `axes` and `zoom` from it.

        Raises:
            InvalidInput: The draw ran a `Lambda`, or has a `Deform` field that folds. `Elastic` never folds. Or the
                draw exchanged a label's `swap`, and an `Image` that is not the pipeline's own may be a prediction. Or
                the image's fill would show, and a `Normalize` or `Rescale` has measured a new scale for it.

        Examples:
            >>> draw = augd.Pipeline([augd.Crop((0, 1), 2)], axes="YX").draw(np.zeros((2, 4)))
            >>> scores = np.array([[1.0, 2.0], [3.0, 4.0]])
            >>> draw.invert(scores, augd.Image(fill=np.nan))
            array([[nan,  1.,  2., nan],
                   [nan,  3.,  4., nan]])
        """
        return self._from_output(sample, targets, self._data.inverse, "inverts from", self._data.targets)

    def transfer(self, x: Any, other: "Draw", target: Any = None) -> Any:
        """Takes `x` from this draw's output to the output of another draw of the same sample.

        It stands for `other(self.invert(x))` without the intensity transforms, but resamples once, and never makes the
        input's grid. Wherever the two outputs do not show the same part of the input, the result is the target's
        `fill`, so a fill of NaN marks those places. Use it to compare the features or predictions of two views.

        Args:
            x: Arrays with this draw's output `shape`, or points or boxes on that grid, as for `invert`.
            other: A draw for the same input grid. It may come from another pipeline.
            target: What `x` is, or its entries are, as for `invert`. A `swap` is applied if only one draw mirrors.

        Raises:
            InvalidInput: The draws are for different grids, either ran a `Lambda`, or this one cannot be inverted.

        Examples:
            >>> row = np.array([[10.0, 11, 12, 13, 14]])
            >>> left, right = (augd.Pipeline([augd.Crop((0, x), (1, 3))], axes="YX").draw(row) for x in (0, 1))
            >>> left.transfer(left(row), right, augd.Image(fill=np.nan))
            array([[11., 12., nan]])
        """
        if not isinstance(other, Draw):
            raise InvalidInput(f"`other` must be a Draw, not a {type(other).__name__}: write draw.transfer(x, other)")
        ours, theirs = self._data.source, other._data.source
        if (ours.axes, ours.shape) != (theirs.axes, theirs.shape):
            raise InvalidInput(
                f"this draw is for the grid {ours.axes} {ours.shape}, and the other for {theirs.axes} {theirs.shape}: "
                "make both from the same sample"
            )
        rival = other._data.targets if self._data.mirrors or other._data.mirrors else self._data.targets
        onward = functools.partial(self._data.transfer_to, other._data)
        return self._from_output(x, target, onward, "transfers from", rival)

    def coordinates(self, frame: int | None = None) -> npt.NDArray[np.float32]:
        """For each voxel of the output, the position in the input that it shows.

        The result has the shape `(number of spatial axes, *shape)`, as `scipy.ndimage.map_coordinates` takes it, and
        counts the input's indices. It includes every deformation, so it is the ground truth for registration. Subtract
        `np.indices(shape)` for a displacement. A voxel of fill has a position too, which may lie outside the input.

        Args:
            frame: A time frame of the output. It is needed only if a transform with `per="T"` was drawn.

        Raises:
            InvalidInput: The draw ran a `Lambda`.

        Examples:
            >>> from scipy import ndimage
            >>> image = np.random.default_rng(0).random((32, 32), np.float32)
            >>> draw = augd.Pipeline([augd.Rotate(), augd.Elastic(2)], axes="YX").draw(image)
            >>> moved = ndimage.map_coordinates(image, draw.coordinates(), order=1, mode="grid-constant")
            >>> np.allclose(moved, draw(image), atol=1e-3)
            True
        """
        data, ndim = self._data, len(self.shape)
        runs = maps.runs_on_last_frames(data.steps, "has no coordinates")
        frames = links.frames_in([link for each in runs for link in each.backward])
        if frame is not None and not (hasattr(frame, "__index__") and 0 <= frame < (frames or np.inf)):
            raise InvalidInput(f"frame must be the number of one of the output's time frames, from 0, not {frame!r}")
        corners, warp = maps.positions_as_run(runs, lift(self.shape, 1), frame)
        sample = Sample(corners[3 - ndim :].astype(np.float32), Image(border="nearest"), "CZYX")
        alone = dataclasses.replace(data, steps=[warp], intensity_only=(), spacing_key=None)
        positions: npt.NDArray[np.float32] = run([Task(alone, sample)])[0]
        return positions.reshape(ndim, *self.shape)

    def _from_output(
        self, sample: Any, targets: Any, onward: Callable[[Any], DrawData], relation: str, rival: Any
    ) -> Any:
        """`rival` is the targets of whatever else may have exchanged left and right."""
        data, given, is_lone = self._data, parse_targets(targets), arrays.rank(sample)
        has_rival = rival is not data.targets
        if given is None and (aligned := by_position(data.targets, sample)) != data.targets:
            data = dataclasses.replace(data, targets=aligned)
        targets = given if given is not None else _lone_target(data, sample) if is_lone else data.targets
        inverse = onward(targets)
        read = Sample(sample, inverse.targets, data.axes, extra_channels=True)
        if given is None and not is_lone:
            followed = _inverse_fills.rescaled(data, inverse.targets, read)
            if followed != inverse.targets:
                inverse.targets, first = followed, read
                read = Sample(sample, followed, data.axes, extra_channels=True)
                for entry, earlier in zip(read.arrays, first.arrays):
                    entry.has_lost_fill = earlier.has_lost_fill
        if has_rival:
            swaps.require_same_pairs(read, data.targets, rival)
        if inverse.mirrors and swaps.labels_swap(data.targets):
            swaps.refuse_unknown_images(read, data.targets)
            swaps.follow_labels(read, data.targets, labels_too=targets is not data.targets, after=data.steps)
        if read.coordinates and inverse.mirrors:
            swaps.follow_landmarks(read, data.targets)
        return _apply_on_grid(inverse, read, relation)

    def __repr__(self) -> str:
        data = self._data
        steps = [f"  {name}({', '.join(f'{k}={_show(v)}' for k, v in drawn.items())})" for name, drawn in data.notes]
        header = f"<Draw {data.source.axes} {data.source.shape} -> {data.output.shape}"
        return "\n".join([header + ":", *steps]) + ">" if steps else header + ": nothing fired>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Draw":
        return self  # it never changes


def _lone_target(data: DrawData, array: Any) -> Target | None:
    """The array may be a model's scores, so an image's dtype and fill do not carry over, nor axes that do not fit."""
    target, ndim = data.targets, len(data.source.axes)
    if not isinstance(target, Image | Label | Vectors):
        return Label() if _can_only_be_ids(data, array) else None
    shape, axes = getattr(array, "shape", ()), target.axes or data.axes
    sizes = dict(zip(axes, shape)) if len(shape) == len(axes) else {}
    zoom = target._zoom_on(data.source.axes)
    grid = data.output.shape if zoom is None else zoom.whole_shape(data.output.shape)
    fits = tuple(map(sizes.get, data.source.axes)) == grid
    own_axes = target.axes if fits else None
    if isinstance(target, Vectors):
        return target if fits and sizes.get("C") == ndim else None
    if isinstance(target, Label | Scores):
        return dataclasses.replace(target, axes=own_axes)
    if target.interpolation == "nearest" or _can_only_be_ids(data, array):
        return Image("nearest", axes=own_axes, zoom=target.zoom)
    return Image(axes=own_axes, zoom=target.zoom) if own_axes or zoom else None


def _can_only_be_ids(data: DrawData, array: Any) -> bool:
    """Intensity transforms make floats of the pipeline's images, unless those name a dtype."""
    has_floats = None in data.intensity_only and not any(
        getattr(each, "dtype", 0) for _, each in declared(data.targets)
    )
    return (holds_ids(array) and not data.took_ids_as_image) or (
        has_floats and "int" in str(getattr(array, "dtype", ""))
    )


def _require_one_kind_of_image(data: DrawData) -> None:
    """A lone array has no key, so it can only be treated as a plain image would be."""
    adjustments = [step for step in data.steps if isinstance(step, IntensityStep)]
    by_name = any(step.only is not None or step.reference is not None for step in adjustments)
    if by_name or any(type(target) is Image and target != Image() for _, target in declared(data.targets)):
        raise InvalidInput(
            "this draw treats entries by their keys, and a single array has none: pass a dict, such as {'image': array}"
        )


def _apply_on_grid(data: DrawData, sample: Sample, relation: str) -> Any:
    for entry in sample.arrays[:1]:
        if entry.grid != data.source.shape:
            raise InvalidInput(
                f"{entry.name} has spatial shape {entry.shape_in_words}, reading its axes as {entry.axes!r}, "
                f"but this draw {relation} the grid {data.source.shape}"
            )
    sample.require_canvas(data.source.shape)
    return run([Task(data, sample)])[0]


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name}={_show(item)}" for name, item in value.items()) + ")"
    if isinstance(value, tuple) and value and isinstance(is_still := value[-1], np.ndarray):
        # What was drawn for all planes at once. Making rows of it would take a sixth of a small draw.
        columns = {
            name: np.asarray(each).tolist() if np.ndim(each) else [each] * len(is_still)
            for name, each in value[0].items()
        }
        value = [None if still else {k: v[n] for k, v in columns.items()} for n, still in enumerate(is_still)]
    if isinstance(value, list | tuple):
        return "(" + ", ".join(map(_show, value)) + ")"
    return repr(value)
