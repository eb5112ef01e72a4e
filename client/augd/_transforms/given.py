"""For adapters: steps whose numbers another library has drawn. They act on every image, and check nothing."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Row
from .._geometry.box import Floats, lift
from .._geometry.bspline import Singles
from .._geometry.links import Dense, DenseField
from .._planning.effects import effect_of
from .._planning.given import GIVEN_FILTER, filter_row
from .base import Transform


@dataclass(frozen=True, repr=False, eq=False)
class GivenMove(Transform):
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


@dataclass(frozen=True, repr=False, eq=False)
class GivenRows(Transform):
    """The effect of this `kind`, with one row of numbers or one for each channel.

    `per="C"` takes statistics for each channel, and `number` is the key of any noise.
    """

    kind: str
    rows: Sequence[Sequence[float]]
    per: str = ""
    number: int = 0

    _ends_run = True

    @classmethod
    def of_filter(cls, weights: Sequence[Sequence[float]], sharpen: float | None = None) -> "GivenRows":
        """Odd-length weights for each spatial axis. The image is reflected at its ends."""
        return cls(GIVEN_FILTER.kind, [filter_row([[1.0]] * (3 - len(weights)) + list(weights), sharpen)])

    @property
    def _step(self) -> IntensityStep:
        rows: list[Row] = [list(map(float, row)) for row in self.rows]
        drawn_per = "C" if len(rows) > 1 else ""
        return IntensityStep(self.kind, [rows], self.per or drawn_per, drawn_per, None, number=self.number)

    @property
    def _features(self) -> frozenset[str]:
        return effect_of(self._step).emits

    def _draw(self, builder: DrawBuilder) -> None:
        builder.add(self._step)
