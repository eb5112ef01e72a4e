"""Reads a pipeline's samples and makes their draws."""

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from ._configuration import PUBLIC
from ._drawing.builder import DrawBuilder, Grid, grid_of
from ._drawing.data import DrawData
from ._drawing.overlap import FirstView
from ._drawing.randomness import entropy_of, generator
from ._drawing.swaps import follow_labels
from ._geometry.box import Floats
from ._run import Task
from ._samples import left_behind
from ._samples.axes import parse_spacing, spatial_axes
from ._samples.blanks import with_blanks
from ._samples.carried_geometry import Geometry
from ._samples.entries import Path
from ._samples.forms import form_of
from ._samples.sample import Sample, holds_ids, zooms_in
from ._samples.spacing import find_spacing
from ._samples.targets import Image, Label
from ._transforms.base import Transform
from ._transforms.crops import CenterCrop, Crop
from ._transforms.intensity import Intensity
from ._transforms.random_crop import RandomCrop
from ._transforms.reorder import Rot90, Transpose
from ._transforms.resizing import Resample, Resize
from ._transforms.synthesis import Synthesize, always_makes
from ._warning import loader_worker, warn

_ONES = {2: (1.0, 1.0), 3: (1.0, 1.0, 1.0)}
_LABEL = Label()
_MOST_FORMS = 64
_MOST_AT_ONCE = 2**21  # voxels of the samples in the making, since a crop's search keeps its mask until the end
_SET_THE_SHAPE = (Crop, CenterCrop, RandomCrop, Resize)
_SQUARE = 1e-3  # the cosine between axes that are at right angles but for a header's rounding

# A draw's sample, grid and spacing, and the key under which it is kept if it is fixed.
_Start = tuple[Sample, Grid, Any, Hashable]
Arguments = tuple[Sequence[Transform], str, Any, Any, plan.Border, int | None, str | None, float]
arguments_of = operator.attrgetter("transforms", "axes", "targets", "spacing", "border", "seed", "server", "timeout")


class Drawer:
    """It has a pipeline's arguments, what follows from those alone, and what earlier samples' forms have decided."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.transforms, self.axes, self.targets, self.spacing, self.border, self.seed, self.server, self.timeout = (
            arguments
        )
        self.leaves = leaves = leaves_of(self.transforms)
        self._intensity_only = tuple({leaf._names: None for leaf in leaves if isinstance(leaf, Intensity)})
        self._synthesized = [leaf.into for leaf in leaves if isinstance(leaf, Synthesize)]
        self._spacing_key = self.spacing if isinstance(self.spacing, str) else None
        self._zooms = zooms_in(self.targets, spatial_axes(self.axes))
        self._last_turn = _last_turn(leaves)
        self._is_fixed = all(transform._is_fixed for transform in self.transforms)
        # Users' own transforms may pass values to each other, and so must finish one sample before the next.
        self._most_at_once = _MOST_AT_ONCE if all(type(leaf) in PUBLIC.values() for leaf in leaves) else 0
        self._patterns: dict[Hashable, Sample | None] = {}  # by their forms
        self._fixed_draws: dict[Hashable, DrawData] = {}

    def read(self, value: Any, affines: Mapping[Path, Floats] | None = None) -> Sample:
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
        if sample.left_behind and not all(leaf._ends_run for leaf in self.leaves):
            left_behind.refuse(sample.left_behind)
        if sample.has_scores:
            follow_labels(sample, targets)
        return sample

    def tasks(self, values: Sequence[Any], keys: Sequence[Any], spacing: Any = None) -> list[Task]:
        samples = list(map(self.read, values))
        return list(map(Task, self.draws(samples, keys, spacing), samples))

    def draws(
        self,
        samples: Sequence[Sample],
        keys: Sequence[Any],
        spacing: Any = None,
        first_step: Transform | None = None,
        beside: FirstView | None = None,
    ) -> list[DrawData]:
        """Each transform draws for many samples in turn, while the processor still has its code at hand."""
        transforms = self.transforms if first_step is None else (first_step, *self.transforms)
        is_fixed, voxels = self._is_fixed and not (first_step or beside), 0
        draws: list[Any] = []
        begun: list[tuple[int, DrawBuilder, _Start]] = []
        for sample, key in zip(samples, keys, strict=True):
            draws.append(made := self._begin(sample, key, spacing, beside, is_fixed))
            if type(made) is tuple:
                begun.append((len(draws) - 1, *made))
                voxels += math.prod(made[0].source_shape)
            if begun and (voxels > self._most_at_once or len(draws) == len(samples)):
                for transform in transforms:
                    for _, builder, _ in begun:
                        transform._add_to(builder)
                for _, builder, _ in begun:
                    builder.finish()
                for number, builder, start in begun:
                    draws[number] = self._end(builder, *start)
                begun, voxels = [], 0
        return draws

    def _begin(
        self, sample: Sample, key: Any, spacing: Any, beside: FirstView | None, is_fixed: bool
    ) -> DrawData | tuple[DrawBuilder, _Start]:
        """A draw that is known already, or else a builder."""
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
            if spacing is None and any(isinstance(leaf, Resample) for leaf in self.leaves):
                spacing = geometry.spacing
        voxel_size = _ONES[len(first.grid)] if spacing is None else _voxel_size(spacing, sample, first.spatial)
        source = grid_of(first.spatial, first.grid, voxel_size)
        fixed = None
        if is_fixed and sample.form:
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
        return builder, (sample, source, spacing, fixed)

    def _end(self, builder: DrawBuilder, sample: Sample, source: Grid, spacing: Any, fixed: Hashable) -> DrawData:
        first = sample.arrays[0]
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


def leaves_of(transforms: Sequence[Transform]) -> list[Transform]:
    return [leaf for transform in transforms for leaf in transform._leaves()]


def _last_turn(leaves: list[Transform]) -> tuple[Rot90 | Transpose, bool] | None:
    """A step that exchanges axes by chance after any that sets their sizes, and whether one does set them."""
    sized = max((n for n, leaf in enumerate(leaves) if isinstance(leaf, _SET_THE_SHAPE)), default=-1)
    turns = [leaf for leaf in leaves[sized + 1 :] if isinstance(leaf, Rot90 | Transpose) and leaf._swapped_by_chance]
    return (turns[-1], sized >= 0) if turns else None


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


def _warn_of_uneven_shapes(turn: Rot90 | Transpose, output: Grid) -> None:
    if len({length for axis, length in zip(output.axes, output.shape) if axis in (turn._swapped_by_chance or "")}) > 1:
        warn(
            f"Patches will differ in shape, and cannot be batched: {turn!r} exchanges axes of unequal length in some "
            "draws. Use a square patch, list the crop after it, or use Flip in its place."
        )
