"""The base of intensity steps: which images they act on, and for which channels they draw."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder, Grid
from .._drawing.randomness import digest
from .._drawing.steps import IntensityStep, Names, Row, takes_intensity
from .._planning.effects import Effect, as_row
from .._samples.entries import ArrayEntry
from .._samples.sample import Sample
from .base import Transform
from .parameters import CHANCE


class Drawn(NamedTuple):
    values: Any  # of the type that the transform's effect names
    shown: dict[str, Any] | None = None  # what a printed draw shows, if not the values themselves


@configuration
class Selective(Transform):
    """A step that ends a run, and acts on the entries in `only`, or else on all of its kind."""

    only: Sequence[Hashable] | None = dataclasses.field(default=None, kw_only=True)

    _ends_run = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.only, str | int):
            self._set("only", (self.only,))
        if self.only is not None and not (isinstance(self.only, tuple) and self.only):
            self._fail(f"only must list the keys of entries, such as ['image'], not {self.only!r}")

    @property
    def _names(self) -> Names:
        return None if self.only is None else tuple(self.only)

    def _acts_on(self, entry: ArrayEntry) -> bool:
        raise NotImplementedError

    def _add_to(self, builder: DrawBuilder) -> None:
        if not (builder.ran_lambda and isinstance(self, Intensity)):
            self._check_entries(builder.sample)
        builder.end_run()
        if self._fires(builder):
            self._draw(builder)

    def _check_entries(self, sample: Sample) -> None:
        for name in self.only or ():
            if not any(isinstance(entry, ArrayEntry) and self._acts_on(entry) for entry in sample.named(name)):
                held = ", ".join(f"{entry.name} as {entry.target!r}" for entry in sample.arrays)
                self._fail(
                    f"only={name!r} names no entry that this transform can change: check the key and its target. "
                    f"The sample has {held}"
                )


@configuration
class Intensity(Selective):
    """Images share the drawn parameters.

    `per` ("C", "T" or "TC") draws, and takes statistics, for each channel or frame. `p_channel` is then the
    chance for each of those, once the step has fired.
    """

    per: str | None = dataclasses.field(default=None, kw_only=True)
    p_channel: float = dataclasses.field(default=1, kw_only=True)

    _effect: ClassVar[Effect[Any]]
    _is_random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per is not None:
            per = {"C": "C", "T": "T", "TC": "TC", "CT": "TC"}.get(str(self.per).upper())
            if per is None:
                self._fail(f"per must be 'C', 'T', 'TC' or None, not {self.per!r}")
            self._set("per", per)
        self._require_number("p_channel", CHANCE)
        if self.p_channel != 1 and self.per is None:
            self._fail("p_channel needs `per`: add per='C' to pick channels, or per='T' to pick time points")

    @property
    def _chosen_effect(self) -> Effect[Any]:
        """For a transform whose arguments choose among several."""
        return self._effect

    @property
    def _is_fixed(self) -> bool:
        return self.p_channel == 1 and super()._is_fixed

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        raise NotImplementedError

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        """Adds whatever the step needs besides its rows."""
        return step

    def _acts_on(self, entry: ArrayEntry) -> bool:
        return takes_intensity(entry, self._names)

    def _draw(self, builder: DrawBuilder) -> None:
        per = self.per or ""
        drawn_per = per if self._is_random or self.p_channel != 1 else ""
        shown: list[Any] = []
        if drawn_per:
            frames, channels = self._counts(builder.sample, drawn_per)
            rows = [[self._row(builder, shown) for _ in range(channels)] for _ in range(frames)]
        else:
            rows = [[self._row(builder, shown)]]
        if builder.ran_lambda or shown.count(None) < len(shown):
            self._add_step(
                self._finish(IntensityStep(self._chosen_effect.kind, rows, per, drawn_per, self._names), builder),
                builder,
            )
            builder.note(self, **({f"per_{drawn_per}": shown} if drawn_per else shown[0]))

    def _add_step(self, step: IntensityStep, builder: DrawBuilder) -> None:
        if builder.ran_lambda and (step.drawn_per or not all(map(builder.sample.named, self.only or ()))):
            grid = builder.grid
            step.maker = self, grid.axes, grid.shape, grid.spacing
        builder.add(step)

    def _counts(self, sample: Sample, drawn_per: str) -> list[int]:
        """Of the frames and the channels that need a row."""
        images = list(filter(self._acts_on, sample.arrays)) if drawn_per else []
        return [max((image.size_of(axis) for image in images), default=1) if axis in drawn_per else 1 for axis in "TC"]

    def _row(self, builder: DrawBuilder, shown: list[Any]) -> Row:
        if self.p_channel != 1 and builder.rng.random() >= self.p_channel:
            shown.append(None)
            return None
        values, note = self._draw_values(builder)
        shown.append(values._asdict() if note is None else note)
        return as_row(values)

    def _fitted(self, step: IntensityStep, sample: Sample, seed: int) -> list[IntensityStep]:
        """The step for the images that a Lambda with this seed returned, or none if it leaves them all alone."""
        assert step.maker is not None
        self._check_entries(sample)
        frames, channels = map(max, self._counts(sample, step.drawn_per), (len(step.rows), len(step.rows[0])))
        rows = [list(frame) for frame in step.rows] + [[] for _ in range(len(step.rows), frames)]
        for number, frame in enumerate(rows):
            for channel in range(len(frame), channels):
                rng = np.random.default_rng(digest(seed, number, channel))
                frame.append(self._row(DrawBuilder(rng, sample, Grid(*step.maker[1:]), spacing_known=True), []))
        is_idle = all(row is None for frame in rows for row in frame)
        return [] if is_idle else [dataclasses.replace(step, rows=rows)]
