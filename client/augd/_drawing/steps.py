"""What a draw is made of. Every number in these is final."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._geometry.run import Run
from .._samples.entries import ArrayEntry, Path, is_named
from .._samples.targets import Image, Label

Names = tuple[Hashable, ...] | None
Row = list[float] | None


def takes_intensity(entry: ArrayEntry, only: Names) -> bool:
    return isinstance(entry.target, Image) and entry.target.intensity and (only is None or _is_listed(entry, only))


def _is_listed(entry: ArrayEntry, only: Names) -> bool:
    return only is None or any(is_named(entry.path, name) for name in only)


@dataclass  # not frozen, which would triple the cost of making one
class IntensityStep:
    """An intensity step: a row of numbers for each [frame][channel], or None to leave that one alone.

    `drawn_per` names the axes that have rows of their own, and `per` those with statistics of their own.
    """

    kind: str  # names its effect, in `_planning.effects`
    rows: list[list[Row]]
    per: str
    drawn_per: str
    only: Names
    reference: Hashable | None = None
    number: int = 0  # the key of the noise, or the id that a mask looks for
    # After a Lambda, which may make other images: the transform and its grid, for the rows that those need.
    maker: tuple[Any, str, tuple[int, ...], tuple[float, ...]] | None = None
    unfolded: tuple[Path, ...] = ()  # the images that keep their signs under Rician noise, if only some do

    def applies_to(self, entry: ArrayEntry) -> bool:
        return takes_intensity(entry, self.only)


@dataclass(frozen=True)
class RelabelStep:
    """Ids in labels that become others, as (old, new)."""

    pairs: list[tuple[int, int]]
    only: Names

    def applies_to(self, entry: ArrayEntry) -> bool:
        return isinstance(entry.target, Label) and _is_listed(entry, self.only)


@dataclass(frozen=True)
class LambdaStep:
    """A Lambda, the seed of the generator that it is handed, and the voxel size at that point."""

    function: Callable[[Any, "np.random.Generator"], Any]
    seed: int
    spacing: tuple[float, ...]


@dataclass(frozen=True)
class FramesStep:
    """Keeps `count` frames from `start`, of `total`, and then may reverse them."""

    start: int
    count: int
    total: int
    reverse: bool = False

    @property
    def sources(self) -> range:
        """The old number of each new frame."""
        return range(self.start, self.start + self.count)[:: -1 if self.reverse else 1]

    def number_of(self, old: float) -> float:
        return (old - self.sources.start) * self.sources.step

    def inverted(self) -> "FramesStep":
        start = self.start + self.count - self.total if self.reverse else -self.start
        return FramesStep(start, self.total, self.count, self.reverse)

    @staticmethod
    def joined(steps: Sequence["FramesStep"]) -> "FramesStep | None":
        """All as one, which also keeps the frames that one of them drops and a later one pads again."""
        if not steps:
            return None
        first, last = 0, steps[-1].count - 1
        for old in (step.sources for step in reversed(steps)):
            first, last = old.start + old.step * first, old.start + old.step * last
        return FramesStep(
            min(first, last), steps[-1].count, steps[0].total, sum(step.reverse for step in steps) % 2 == 1
        )


PlannedStep = Run | IntensityStep | RelabelStep
Step = PlannedStep | LambdaStep | FramesStep


# An intensity step's values are a NamedTuple, which steps and kernels hold as a row of floats. A field is a number,
# `Three` numbers, or a list, which takes the rest of the row. One that is None is left off its end.
V = TypeVar("V", bound=tuple[Any, ...])
Three = Sequence[float]  # for Z, Y and X


class Nothing(NamedTuple):
    pass
