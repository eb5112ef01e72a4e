"""Intensity steps that map values. None of them assumes a range."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass

from .._draft import Draft
from .._steps import Adjustment
from .intensity import Drawn, Intensity
from .parameters import ANY, NOT_NEGATIVE, POSITIVE, Value, draw, ends


@dataclass(frozen=True, repr=False, eq=False)
class Brightness(Intensity):
    """`x * factor + offset`."""

    factor: Value = 1
    offset: Value = 0

    _kind = "linear"

    def _validate(self) -> None:
        self._require_value("factor", ANY)
        self._require_value("offset", ANY)

    def _draw_row(self, draft: Draft) -> Drawn:
        factor, offset = draw(self.factor, draft.rng), draw(self.offset, draft.rng)
        return [factor, offset], {"factor": factor, "offset": offset}


@dataclass(frozen=True, repr=False, eq=False)
class Contrast(Intensity):
    """`mean + (x - mean) * factor`, clipped to the image's former range if `keep_range`."""

    factor: Value
    keep_range: bool = False

    _kind = "contrast"

    def _validate(self) -> None:
        self._require_value("factor", NOT_NEGATIVE)
        self._require_flags("keep_range")

    def _draw_row(self, draft: Draft) -> Drawn:
        factor = draw(self.factor, draft.rng)
        return [factor, float(self.keep_range)], {"factor": factor}


@dataclass(frozen=True, repr=False, eq=False)
class Gamma(Intensity):
    """`min + range * ((x - min) / range) ** gamma`, on the image's own minimum and range.

    `invert` does so on the negated image. `keep_stats` then restores the mean and deviation.
    """

    gamma: Value
    invert: bool = False
    keep_stats: bool = False

    _kind = "gamma"

    def _validate(self) -> None:
        self._require_value("gamma", POSITIVE)
        self._require_flags("invert", "keep_stats")

    def _draw_row(self, draft: Draft) -> Drawn:
        gamma = draw(self.gamma, draft.rng)
        return [gamma, float(self.invert)], {"gamma": gamma}

    def _finish(self, step: Adjustment, draft: Draft) -> Adjustment:
        return dataclasses.replace(step, kind="gamma_keeping_statistics") if self.keep_stats else step


@dataclass(frozen=True, repr=False, eq=False)
class Normalize(Intensity):
    """`(x - mean) / deviation`, by each image's own statistics or by those of the entry `reference`.

    A deviation of 0 counts as 1, so a constant image becomes 0.
    """

    reference: Hashable | None = None

    _kind = "standardize"
    _is_random = False

    def _draw_row(self, draft: Draft) -> Drawn:
        return [], {} if self.reference is None else {"reference": self.reference}

    def _finish(self, step: Adjustment, draft: Draft) -> Adjustment:
        return dataclasses.replace(step, reference=self.reference)


@dataclass(frozen=True, repr=False, eq=False)
class Window(Intensity):
    """Clips to `low`..`high`, and maps that to 0..1."""

    low: Value
    high: Value

    _kind = "window"

    def _validate(self) -> None:
        self._require_value("low", ANY)
        self._require_value("high", ANY)
        if max(ends(self.low) or ()) >= min(ends(self.high) or ()):
            self._fail(f"low must be below high in every draw, and they are {self.low!r} and {self.high!r}")

    def _draw_row(self, draft: Draft) -> Drawn:
        low, high = draw(self.low, draft.rng), draw(self.high, draft.rng)
        return [low, high], {"low": low, "high": high}
