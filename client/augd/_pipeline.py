"""The pipeline: a list of transforms, and what they need to know about samples."""

import operator
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from . import _files, _hugging_face
from ._configuration import Configuration
from ._draw import Draw
from ._drawing.builder import DrawBuilder, Grid, grid_of
from ._drawing.data import DrawData
from ._drawing.overlap import FirstView
from ._drawing.randomness import entropy_of, generator, parse_key
from ._drawing.steps import Names
from ._drawing.swaps import follow_labels
from ._forking import cached_property
from ._geometry.box import Floats
from ._geometry.zoom import Zoom
from ._run import Task, run
from ._samples import left_behind
from ._samples.axes import parse_axes, parse_spacing, spatial_axes
from ._samples.blanks import with_blanks
from ._samples.carried_geometry import Geometry
from ._samples.entries import Path, describe
from ._samples.forms import form_of
from ._samples.sample import Sample, declared, holds_ids, parse_targets, zooms_in
from ._samples.spacing import find_spacing
from ._samples.targets import BORDERS, Image, Label
from ._transforms.base import Transform
from ._transforms.control import check_transforms
from ._transforms.crops import CenterCrop, Crop
from ._transforms.intensity import Intensity
from ._transforms.parameters import is_number
from ._transforms.random_crop import RandomCrop
from ._transforms.reorder import Rot90, Transpose
from ._transforms.resizing import Resample, Resize
from ._transforms.synthesis import Synthesize, always_makes
from ._transforms.zoom_checks import check_zoom
from ._transport.discovery import check_server
from ._warning import loader_worker, warn

_ONES = {2: (1.0, 1.0), 3: (1.0, 1.0, 1.0)}
_LABEL = Label()
_MOST_FORMS = 64
_SET_THE_SHAPE = (Crop, CenterCrop, RandomCrop, Resize)
_SQUARE = 1e-3  # the cosine between axes that are at right angles but for a header's rounding


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline(Configuration):
    """A list of transforms that augments samples, so that an image and its labels stay aligned.

    Call it on a sample. It makes one set of random choices, called a draw, and applies that to every entry. The kernels
    run in a server process, which starts by itself if none is running. A pipeline is immutable, it can be pickled and
    copied, and any number of threads may call it.

    Args:
        transforms: The transforms, in the order in which they are applied.
        axes: One letter for each array axis, in upper or lower case, such as `"YX"`, `"YXC"`, `"CZYX"` or `"TCYX"`.
            Two or three of Z, Y and X must be there, and they are the spatial axes. C is channels and T is time. Each
            position along any axis that is not spatial gets the same spatial transform. An array has either all of
            these axes or only the spatial ones, so a `ZYX` label goes with a `CZYX` image.
        targets: What each entry of a sample is, such as `{"ct": Image(), "organs": Label()}`. It is nested in the same
            way as the sample. Where it says nothing, a single array and the key `"image"` are images, and the keys
            `"label"`, `"mask"` and `"seg"` are labels. So is a single array of int64, uint64 or uint32, unless the
            pipeline has an intensity transform.
        spacing: The voxel size, in any unit: one number, or one for each spatial axis. It may also be the key of the
            entry that holds each sample's own voxel size, and that entry then comes back updated. With a spacing,
            angles are true in physical space, and lengths are in its unit. Axes that it names, as a dict, named
            tuple or record does, are matched by name. By default lengths are in voxels, and angles follow any affine or
            coordinates that the image carries. With a `Resample`, those give the spacing. An `augd.io.Scan`
            always gives its own.
        border: What lies beyond the edge of an array. `"constant"` is each target's `fill`. `"nearest"`, `"reflect"`,
            `"mirror"` and `"wrap"` extend the array itself, as the grid modes of `scipy.ndimage` do.
        seed: A whole number that makes the draws repeatable. Calls that have a `key` use 0 if this is None.
        server: `"ipc://PATH"`, `"tcp://HOST:PORT"` or `"private"`. By default it is `AUGD_SERVER` if that is set, then
            your daemon if it is running, and otherwise a private server that ends with your program.
        timeout: The seconds to wait for the server before raising `ServerUnavailable`.

    Examples:
        >>> aug = augd.Pipeline(
        ...     [augd.RandomCrop(32), augd.Flip(), augd.Rotate((-30, 30)), augd.Noise(0.1)],
        ...     axes="CZYX",
        ... )
        >>> image = np.ones((1, 64, 64, 64), np.float32)
        >>> label = np.ones((64, 64, 64), np.uint8)
        >>> result = aug({"image": image, "label": label, "name": "case 1"})
        >>> result["image"].shape, result["label"].shape, result["name"]
        ((1, 32, 32, 32), (32, 32, 32), 'case 1')
    """

    transforms: Sequence[Transform]
    _: KW_ONLY
    axes: str
    targets: Any = None
    spacing: Any = None
    border: plan.Border = "constant"
    seed: int | None = None
    server: str | None = None
    timeout: float = 60

    def _validate(self) -> None:
        check_transforms(self.transforms, "Pipeline")
        self._set("targets", parse_targets(self.targets))
        self._set("axes", parse_axes(self.axes))
        self._set("server", check_server(self.server))
        spatial = spatial_axes(self.axes)
        if self.spacing is not None and not isinstance(self.spacing, str):
            self._set("spacing", parse_spacing(self.spacing, spatial))
        if self.border not in BORDERS:
            self._fail(f"border must be one of {', '.join(BORDERS)}, not {self.border!r}")
        if self.seed is not None:
            if not hasattr(self.seed, "__index__"):
                self._fail(f"seed must be a whole number or None, not {self.seed!r}")
            self._set("seed", operator.index(self.seed))
        if not (is_number(self.timeout) and self.timeout > 0):
            self._fail(f"timeout must be a finite number of seconds above 0, not {self.timeout!r}")
        leaves = self._leaves()
        targets = [(path, target) for path, target in declared(self.targets) if target is not None]
        for number, leaf in enumerate(leaves):
            leaf._check_axes(spatial)
            leaf._check_layout(self.axes, targets)
            leaf._check_after(leaves[:number])
        for path, target in targets:
            if isinstance(target, Image | Label) and (zoom := target._zoom_on(spatial)):
                check_zoom(leaves, spatial, path, target, zoom)
        if not all(leaf._ends_run for leaf in leaves):
            _warn_of_unused_fill(self.border, self.targets)

    def __call__(self, sample: Any, *rest: Any, key: Any = None, spacing: Any = None) -> Any:
        """Augments one sample. The input is never changed.

        Args:
            sample: An array, or any nesting of mappings, dataclasses, tuples and lists that holds arrays.
            *rest: Further entries. `aug(image, target)`, as torchvision calls a transform, is `aug((image, target))`.
            key: An int, or a tuple of ints such as `(epoch, index)`. The random numbers then depend only on the
                pipeline's `seed` and this key. Without a key, every call makes a new draw.
            spacing: This sample's voxel size, which replaces the pipeline's `spacing`.

        Returns:
            The augmented sample, in the same containers. A tensor comes back as a tensor, a MetaTensor with its affine
            updated, and other arrays as NumPy arrays.

        Examples:
            >>> aug = augd.Pipeline([augd.Rotate()], axes="YX")
            >>> image = np.eye(16, dtype=np.float32)
            >>> np.array_equal(aug(image, key=(0, 7)), aug(image, key=(0, 7)))
            True
            >>> np.array_equal(aug(image, key=(0, 7)), aug(image, key=(1, 7)))
            False
        """
        if rest:
            if isinstance(sample, Mapping):
                raise InvalidInput(
                    "a mapping is a whole sample, so no other positional argument can follow it: pass the key as "
                    "key=..."
                )
            sample = (sample, *rest)
        if "datasets" in sys.modules and (rows := _hugging_face.rows_of(sample, sys._getframe(1))):
            keys = [None if key is None else (*parse_key(key), number) for number in range(len(rows))]
            return _hugging_face.columns_of(run([self._task(*each, spacing) for each in zip(rows, keys)]))
        return run([self._task(sample, key, spacing)])[0]

    def batch(self, samples: Sequence[Any], *, keys: Sequence[Any] | None = None) -> list[Any]:
        """Augments several samples, each with its own draw, and sends them to the server together.

        The values are those that one call for each sample would give, but it takes less time.

        Args:
            samples: A list of samples. Their shapes may differ.
            keys: One key for each sample. By default every sample gets a new draw.

        Returns:
            A list of the augmented samples, in order. They are not stacked.

        Examples:
            >>> aug = augd.Pipeline([augd.Resize(8)], axes="YX")
            >>> results = aug.batch([np.ones((20, 30)), np.ones((40, 10))], keys=[0, 1])
            >>> [result.shape for result in results]
            [(8, 8), (8, 8)]
        """
        if isinstance(samples, Mapping):
            raise InvalidInput("batch takes a list of samples, not a mapping: write batch([sample, ...])")
        samples = list(samples)
        if keys is not None and (not hasattr(keys, "__len__") or len(keys) != len(samples)):
            raise InvalidInput(f"keys must list one key for each of the {len(samples)} samples, not {keys!r}")
        every_key = [None] * len(samples) if keys is None else keys
        return run([self._task(sample, key) for sample, key in zip(samples, every_key)])

    def draw(self, sample: Any, *, key: Any = None, spacing: Any = None) -> Draw:
        """Makes the random choices for a sample without applying them. It needs no server.

        `aug.draw(sample, key=k)(sample)` gives the same result as `aug(sample, key=k)`.

        Args:
            sample: The sample to draw for. It gives the draw its input shape, and a crop may search it for foreground.
            key: An int or a tuple of ints, which fixes the random numbers as it does in a call.
            spacing: This sample's voxel size, which replaces the pipeline's `spacing`.

        Returns:
            A draw, which you can print, apply and invert.

        Examples:
            >>> aug = augd.Pipeline([augd.CenterCrop(4), augd.Rotate(30)], axes="YX")
            >>> draw = aug.draw(np.zeros((8, 8), np.float32))
            >>> draw.shape
            (4, 4)
        """
        return Draw(self._draw(self._read(sample), key, spacing))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the pipeline as a JSON file that you can read and edit, and that later releases will open.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            InvalidInput: The pipeline holds a `Lambda`, a class of your own, or `targets` whose keys are not strings.
                Pickle such a pipeline instead.

        Examples:
            >>> aug = augd.Pipeline([augd.Flip(), augd.Rotate((-30, 30))], axes="YX")
            >>> aug.save("aug.json")
            >>> augd.Pipeline.load("aug.json") == aug
            True
        """
        _files.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Pipeline":
        """Reads a pipeline file, whether `save` wrote it or you did. Loading never runs code.

        Args:
            path: The JSON file to read.

        Raises:
            InvalidInput: The file is not a valid pipeline. The message says where the mistake is.

        Examples:
            >>> from pathlib import Path
            >>> text = '{"format": 2, "axes": "YX", "transforms": [{"type": "Flip", "p": 1}]}'
            >>> _ = Path("flip.json").write_text(text, encoding="utf-8")
            >>> augd.Pipeline.load("flip.json")(np.array([[1, 2], [3, 4]]))
            array([[4, 3],
                   [2, 1]])
        """
        pipeline: Pipeline = _files.load(path)
        return pipeline

    def _leaves(self) -> list[Transform]:
        return [leaf for transform in self.transforms for leaf in transform._leaves()]

    # What the transforms alone decide is worked out once. A subclass may unpickle without it.
    @cached_property
    def _intensity_only(self) -> tuple[Names, ...]:
        return tuple({leaf._names: None for leaf in self._leaves() if isinstance(leaf, Intensity)})

    @cached_property
    def _synthesized(self) -> list[Hashable]:
        return [leaf.into for leaf in self._leaves() if isinstance(leaf, Synthesize)]

    @cached_property
    def _spacing_key(self) -> str | None:
        return self.spacing if isinstance(self.spacing, str) else None

    @cached_property
    def _zooms(self) -> list[Zoom]:
        return zooms_in(self.targets, spatial_axes(self.axes))

    @cached_property
    def _last_turn(self) -> tuple[Rot90 | Transpose, bool] | None:
        """A step that exchanges axes by chance after any that sets their sizes, and whether one does set them."""
        leaves = self._leaves()
        sized = max((n for n, leaf in enumerate(leaves) if isinstance(leaf, _SET_THE_SHAPE)), default=-1)
        turns = [
            leaf for leaf in leaves[sized + 1 :] if isinstance(leaf, Rot90 | Transpose) and leaf._swapped_by_chance
        ]
        return (turns[-1], sized >= 0) if turns else None

    @cached_property
    def _patterns(self) -> dict[Hashable, Sample | None]:
        """By their forms."""
        return {}

    @cached_property
    def _is_fixed(self) -> bool:
        return all(transform._is_fixed for transform in self.transforms)

    @cached_property
    def _fixed_draws(self) -> dict[Hashable, DrawData]:
        return {}

    def _read(self, value: Any, affines: Mapping[Path, Floats] | None = None) -> Sample:
        patterns, form = self._patterns, None if affines else form_of(value)
        if pattern := patterns.get(form):
            return pattern.with_values(value)
        sample = self._read_anew(value, affines)
        if form is not None and form not in patterns and len(patterns) < _MOST_FORMS:
            patterns[form] = sample.without_values(form)
        return sample

    def _read_anew(self, value: Any, affines: Mapping[Path, Floats] | None) -> Sample:
        targets = self.targets
        if targets is None and type(value) is not dict and not self._intensity_only and holds_ids(value):
            targets = _LABEL
        sample = Sample(value, targets, self.axes, affines=affines)
        for entry in sample.arrays:
            if entry.likelier_axes:
                entry.check_channels()
        if self._synthesized:
            sample = with_blanks(sample, targets, self._synthesized)
            for blank in (key for key in sample.blanks if not any(always_makes(step, key) for step in self.transforms)):
                raise InvalidInput(
                    f"the sample has no entry {blank!r}, and in some draws Synthesize does not make all of it: give "
                    "the sample that image, or leave `p` and `p_channel` at 1"
                )
        if sample.left_behind and not all(leaf._ends_run for leaf in self._leaves()):
            left_behind.refuse(sample.left_behind)
        if sample.has_scores:
            follow_labels(sample, targets)
        return sample

    def _task(self, value: Any, key: Any, spacing: Any = None) -> Task:
        sample = self._read(value)
        return Task(self._draw(sample, key, spacing), sample)

    def _draw(
        self,
        sample: Sample,
        key: Any,
        spacing: Any = None,
        first_step: Transform | None = None,
        beside: FirstView | None = None,
    ) -> DrawData:
        if not sample.arrays:
            raise InvalidInput(
                "the sample has no image or label, so its spatial shape is unknown: add one, or apply a Draw that "
                "was made from one"
            )
        first = sample.arrays[0]
        spacing = self.spacing if spacing is None else spacing
        if geometry := sample.geometry:
            is_missing = spacing is None or (isinstance(spacing, str) and not find_spacing(sample.value, spacing))
            if geometry.stated and is_missing:
                spacing = geometry.stated
            if spacing is None and any(isinstance(leaf, Resample) for leaf in self._leaves()):
                spacing = geometry.spacing
        voxel_size = _ONES[len(first.grid)] if spacing is None else _voxel_size(spacing, sample, first.spatial)
        source = grid_of(first.spatial, first.grid, voxel_size)
        fixed = None
        if self._is_fixed and sample.form and first_step is None and beside is None:
            fixed = sample.form, source, spacing is None, spacing if isinstance(spacing, str) else None
            if known := self._fixed_draws.get(fixed):
                if key is not None or self.seed is not None:
                    entropy_of(self.seed or 0, key)  # which checks the key, or counts the draw
                return known
        builder = DrawBuilder(generator(self.seed, key), sample, source, spacing is not None, beside)
        if geometry:
            builder.frame = _frame(geometry, None if spacing is None else source.spacing)
        if self._zooms:
            builder.suit_zooms(self._zooms)
        if first_step is not None:
            first_step._add_to(builder)
        for transform in self.transforms:
            transform._add_to(builder)
        builder.finish()
        if (turn := self._last_turn) and (turn[1] or loader_worker() is not None):
            _warn_of_uneven_shapes(turn[0], builder.grid)
        if builder.flat_axis_left and "constant" in [entry.target.border or self.border for entry in sample.arrays]:
            _warn_of_flat_axis(builder.flat_axis_left, source)
        data = DrawData(
            source=source,
            output=builder.grid,
            matrix=builder.matrix,
            steps=builder.steps,
            notes=builder.notes,
            axes=self.axes,
            targets=self.targets,
            border=self.border,
            intensity_only=self._intensity_only,
            spacing_key=spacing if isinstance(spacing, str) else self._spacing_key,
            server=self.server,
            timeout=self.timeout,
            took_ids_as_image=not first.path and isinstance(first.target, Image) and holds_ids(sample.value),
        )
        if fixed and not builder.flat_axis_left and len(self._fixed_draws) < _MOST_FORMS:
            self._fixed_draws[fixed] = data
        return data


def _voxel_size(spacing: Any, sample: Sample, spatial: str) -> tuple[float, ...]:
    if not isinstance(spacing, str):
        return parse_spacing(spacing, spatial)
    found = find_spacing(sample.value, spacing)
    if found is None:
        raise InvalidInput(
            f"spacing={spacing!r} names no entry of the sample: add that entry, or give the spacing as numbers"
        )
    return parse_spacing(found[1], spatial, f"the entry {spacing!r}")


def _frame(geometry: Geometry, spacing: tuple[float, ...] | None) -> Floats | None:
    """A spacing that is given replaces the sample's own, but not the angles between its axes."""
    if spacing is not None and not geometry.is_valid:
        return None
    directions = geometry.steps / geometry.spacing
    if np.abs(directions.T @ directions - np.eye(directions.shape[1])).max() > _SQUARE:
        return directions * (spacing or geometry.spacing)
    return None if spacing else np.diag(geometry.spacing)


def _warn_of_flat_axis(axis: str, source: Grid) -> None:
    others = source.axes.replace(axis, "")
    fix = f"Move the data only along {others}"
    warn(
        f"A warp moves the data along an axis of length 1, which is {axis}. The result is "
        f"blended with fill, or is all fill. {fix}, or use border='nearest'.",
    )


def _warn_of_unused_fill(default: str, targets: Any) -> None:
    for path, target in declared(targets):
        border = getattr(target, "border", None) or default
        if border != "constant" and getattr(target, "_fill", 0) != 0:
            warn(
                f"A fill is unused: {describe(path)} has fill={target.fill!r}, but border={border!r} takes what lies "
                "beyond the edge from the array itself. Write border='constant', or drop the fill.",
            )


def _warn_of_uneven_shapes(turn: Rot90 | Transpose, output: Grid) -> None:
    if len({length for axis, length in zip(output.axes, output.shape) if axis in (turn._swapped_by_chance or "")}) > 1:
        warn(
            f"Patches will differ in shape, and cannot be batched: {turn!r} exchanges axes of unequal length in some "
            "draws. Use a square patch, list the crop after it, or use Flip in its place."
        )
