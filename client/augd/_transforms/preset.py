"""For adapters: steps whose numbers another library has drawn. They act on every image, and check nothing."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from augd_protocol import plan

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Row, Three
from .._geometry.box import Box, Floats, Triple, lift
from .._geometry.links import Dense, DenseField, Singles
from .._geometry.run import Run
from .._planning.effects import Effect, Measured, as_row, groups_of, rows_for
from .._planning.planned_array import PlannedArray
from .base import Transform


@configuration
class PresetMove(Transform):
    """Index p of a grid of `shape` reads the position `backward @ (p + field[:, p])`.

    With `clips` it starts a new run, so that all beyond the present grid is border.
    """

    backward: Floats = dataclasses.field(metadata={"array": True})
    shape: tuple[int, ...]
    clips: bool = False
    field: Singles | None = dataclasses.field(default=None, metadata={"array": True})

    def _draw(self, builder: DrawBuilder) -> None:
        if self.clips:
            builder.end_run()
        builder.move(np.linalg.inv(self.backward).astype(np.float64), shape=self.shape)
        if self.field is not None:
            builder.displace(Dense(DenseField(self.field.reshape(len(self.field), *lift(self.shape, 1)))))


@configuration
class PresetAreaResize(Transform):
    """As torch's mode "area", to a `shape` that is not the present one."""

    shape: tuple[int, ...]

    def _draw(self, builder: DrawBuilder) -> None:
        builder.end_run()
        builder.move(np.diag([*np.divide(self.shape, builder.grid.shape), 1]), shape=self.shape)
        builder.end_run()
        cast(Run, builder.steps[-1]).averaged = True


class _Separable(NamedTuple):
    lengths: Three
    numbers: list[float]  # each axis's weights in turn, and then the amount of any sharpening


class _Filtering(Effect[_Separable]):
    """A separable filter, or with an amount `x + amount * (x - filtered)`."""

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box.grown([int(length) // 2 for length in self.drawn(step)[0].lengths]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        (lengths, rest), sharp = self.drawn(step)[0], image.on_device()
        for axis, length in enumerate(map(int, lengths)):
            weights, rest = rest[:length], rest[length:]
            if weights != [1]:
                source, target = image.advance("float32")
                image.job.stages.append(plan.Filter(source, target, axis, [weights], zeros=True))
        if rest:
            image.add_operation(plan.Operation("sharpen", [rest], plan.Groups(), [sharp], origin=image.box.start))


class _InDeviations(NamedTuple):
    factor: float
    offset: float


class _Standardized(Measured[_InDeviations]):
    """The operation acts on the standardised image, which is then put back on its own scale."""

    renews_values = False

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        rows, groups = rows_for(step, image.entry), groups_of(image.entry, step.per)
        image.add_operation(plan.Operation("standardize", [[] for _ in rows], groups, inputs))
        standard = image.statistics(groups)
        image.add_operation(plan.Operation(self.operation, rows, groups))
        image.add_operation(plan.Operation("restore", [[] for _ in rows], groups, [standard, *inputs]))


# No public transform has these two, with which adapters match other libraries.
_FILTER = _Filtering("given_filter", _Separable)
_Standardized("linear_in_deviations", _InDeviations, operation="linear")


@configuration
class PresetIntensity(Transform):
    """The effect of this `kind`, with one row of numbers or one for each channel.

    `per="C"` takes statistics for each channel, and `number` is the key of any noise.
    """

    kind: str
    rows: Sequence[Sequence[float]]
    per: str = ""
    number: int = 0

    _ends_run = True

    @classmethod
    def of_filter(cls, weights: Sequence[Sequence[float]], sharpen: float | None = None) -> "PresetIntensity":
        """Odd-length weights for each spatial axis. Beyond its ends the image is 0."""
        by_axis = [[1.0]] * (3 - len(weights)) + list(weights)
        numbers = [*itertools.chain(*by_axis), *([] if sharpen is None else [sharpen])]
        return cls(_FILTER.kind, [as_row(_Separable(list(map(len, by_axis)), numbers))])

    @property
    def _step(self) -> IntensityStep:
        rows: list[Row] = [list(map(float, row)) for row in self.rows]
        drawn_per = "C" if len(rows) > 1 else ""
        return IntensityStep(self.kind, [rows], self.per or drawn_per, drawn_per, None, number=self.number)

    def _draw(self, builder: DrawBuilder) -> None:
        builder.add(self._step)
