"""Domain randomisation: an image made from a label."""

import math
from collections.abc import Hashable
from dataclasses import field
from typing import NamedTuple

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Names, Three
from .._forking import cached_property
from .._geometry.box import Box, Triple
from .._planning.effects import Noisy, groups_of, unchanged
from .._planning.planned_array import PlannedArray
from .._samples.entries import ArrayEntry, Path
from .._samples.sample import BY_KEY
from .._samples.targets import Image, Label, Target
from .base import Transform
from .control import OneOf
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, LogUniform, Split, Value, ends

SEEDS = 2**24  # which float32 holds exactly


class _Contrasts(NamedTuple):
    """A range is its low end, its median and its high end. The server draws from it for each id."""

    seed: float
    mean: Three
    is_mean_logarithmic: float
    std: Three
    is_std_logarithmic: float


def _as_numbers(value: Value) -> tuple[Three, bool]:
    low, high = ends(value) or (0, 0)
    if isinstance(value, LogUniform):
        return np.linspace(math.log(low), math.log(high), 3).tolist(), True
    return [low, value.at if isinstance(value, Split) else (low + high) / 2, high], False


class _Synthesizing(Noisy[_Contrasts]):
    reference_argument = ("label", Label)
    replaces_image = True

    def may_give_signs(self, step: IntensityStep) -> bool:
        return any(each.mean[0] < 0 and not each.is_mean_logarithmic for each in self.drawn(step))

    def outline(self, step: IntensityStep) -> Hashable:
        """An image is not read if all of it is replaced."""
        return tuple(row is None for frame in step.rows for row in frame), len(step.rows)

    def reads_of_reference(self, box: Box, grid: Triple) -> Box:
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        assert reference is not None
        frames = reference.entry.size_of("T")
        if reference.entry.channels != frames or frames not in (1, image.entry.size_of("T")):
            raise InvalidInput(
                f"Synthesize: {reference.entry.name} must hold one id for each voxel of {image.entry.name}, but it has "
                f"{reference.entry.channels} channels or frames: take the argmax of a one-hot label, or give the "
                "image the label's T axis"
            )
        label, origin = reference.on_grid_of(image)
        blank = plan.Operation(self.operation, [], groups_of(image.entry, step.per), [label], origin=origin)
        image.add_operation(image.renewed_by(self._with_values, self._with_values(blank, step, image.entry)))

    def _with_values(self, operation: plan.Operation, step: IntensityStep, entry: ArrayEntry) -> plan.Operation:
        made = super()._with_values(operation, step, entry)
        rows = [row and [entry.size_of("C"), *row] for row in made.rows]
        return plan.Operation(made.kind, rows, made.groups, made.arrays, made.key, origin=operation.origin)


@configuration
class Synthesize(Intensity):
    """Makes an image from a label, with a random contrast, as SynthSeg does.

    Each id, including 0 and the label's fill, draws its own `mean` and `std`. Its voxels become `mean + std * n`, where
    `n` is a standard normal number. Nothing is clipped. A model that is trained on such images works on any contrast.

    List it after the spatial transforms, and follow it with `BiasField`, `Blur` or `LowResolution`, as
    [`recipes.synthseg`][augd.recipes.synthseg] does. If the sample has no entry `into`, it gains one of float32, with
    the pipeline's axes and one channel. If it has one, that keeps its shape and gets new values. So `p=0.5` mixes
    synthetic images with real ones.

    Args:
        label: The key of a label of ids, of any dtype.
        mean: The mean of an id's voxels: a number or a range.
        std: Their standard deviation: a number or a range.
        into: The key of the image. Any other than `"image"` must be declared in the pipeline's `targets`.
        only: It must stay `None`. Use `into`.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own contrast.
        p_channel: With `per`, the probability that each channel or time point of an existing image is replaced.
        p: The probability that the transform is applied. Below 1, the sample must have the image.

    Examples:
        >>> aug = augd.Pipeline([augd.Synthesize("label", std=0)], axes="YX")
        >>> image = aug({"label": np.array([[0, 7, 7, 0, 2]])})["image"]
        >>> image.dtype, len(np.unique(image)), bool(image[0, 1] == image[0, 2])
        (dtype('float32'), 3, True)
    """

    label: Hashable
    mean: Value = (0, 1)
    std: Value = (0, 0.1)
    into: Hashable = field(default="image", kw_only=True)

    _effect = _Synthesizing("synthesize", _Contrasts, at_zoom=unchanged, undershoots=True)
    _rescales = True

    def _validate(self) -> None:
        self._require_value("mean", ANY)
        self._require_value("std", NOT_NEGATIVE)
        if not isinstance(self.into, str | int) or self.label in (None, self.into) or isinstance(self.label, dict):
            self._fail("label and into must be the keys of two entries, such as 'label' and 'image'")
        if self.only is not None:
            self._fail("it changes one image, so `only` has no effect: name that image with `into`")

    @property
    def _names(self) -> Names:
        return (self.into,)

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        own = next((target for path, target in targets if path in ((), (self.into,))), BY_KEY.get(self.into))
        if not (isinstance(own, Image) and own.intensity):
            self._fail(f"into={self.into!r} must be an image: write targets={{{self.into!r}: augd.Image()}}")
        if (source := dict(targets).get((self.label,))) is not None and not isinstance(source, Label):
            self._fail(f"label={self.label!r} must name a label, and its target is {source!r}")

    @cached_property
    def _ranges(self) -> tuple[Three, bool, Three, bool]:
        return *_as_numbers(self.mean), *_as_numbers(self.std)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        seed = int(builder.rng.integers(SEEDS))
        return Drawn(_Contrasts(seed, *self._ranges), {"seed": seed})

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        step.reference, step.number = self.label, int(builder.rng.integers(2**63))
        return step


def always_makes(transform: Transform, key: Hashable) -> bool:
    if isinstance(transform, Synthesize):
        return transform.into == key and transform.p == transform.p_channel == 1
    makes = [always_makes(each, key) for each in getattr(transform, "transforms", ())]
    return transform.p == 1 and (all if isinstance(transform, OneOf) else any)(makes)
