"""Transforms that hold other transforms, or a function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._drawing.builder import DrawBuilder
from .._drawing.steps import LambdaStep
from .base import Transform
from .parameters import is_number


def check_transforms(transforms: Any, owner: str) -> None:
    if not isinstance(transforms, tuple | list):
        raise InvalidInput(f"{owner}: transforms must be a list, such as [augd.Flip()], not {transforms!r}")
    for transform in transforms:
        if isinstance(transform, type):
            raise InvalidInput(f"{owner}: {transform.__name__} is a class: write {transform.__name__}(...)")
        if not isinstance(transform, Transform):
            raise InvalidInput(f"{owner}: {transform!r} is not an augd transform: wrap a function in augd.Lambda")


@dataclass(frozen=True, repr=False, eq=False)
class _Group(Transform):
    transforms: Sequence[Transform]

    def _validate(self) -> None:
        check_transforms(self.transforms, type(self).__name__)

    def _leaves(self) -> Iterator[Transform]:
        for transform in self.transforms:
            yield from transform._leaves()

    def _add_to(self, builder: DrawBuilder) -> None:
        if self._fires(builder):
            self._draw(builder)
        elif _would_end_run(self):
            builder.end_run()


def _would_end_run(transform: Transform) -> bool:
    """An intensity step ends a run even when it is passed over."""
    return any(leaf._ends_run for leaf in transform._leaves())


@dataclass(frozen=True, repr=False, eq=False)
class Compose(_Group):
    """Several transforms as one, to share a chance or to be one choice of a OneOf."""

    def _draw(self, builder: DrawBuilder) -> None:
        for transform in self.transforms:
            transform._add_to(builder)


@dataclass(frozen=True, repr=False, eq=False)
class OneOf(_Group):
    """Picks one transform, with chances in proportion to `weights`. That one's own `p` still applies."""

    weights: Sequence[float] | None = None

    def _validate(self) -> None:
        super()._validate()
        if not self.transforms:
            self._fail("there are no transforms to pick from")
        weights = self.weights
        if weights is not None and not (
            isinstance(weights, tuple)
            and len(weights) == len(self.transforms)
            and all(is_number(weight) and weight >= 0 for weight in weights)
            and any(weights)
        ):
            self._fail(f"weights must be {len(self.transforms)} numbers of 0 or more, not all 0, not {weights!r}")

    def _draw(self, builder: DrawBuilder) -> None:
        totals = np.cumsum(self.weights or [1] * len(self.transforms))
        chosen = self.transforms[np.searchsorted(totals, builder.rng.random() * totals[-1], "right")]
        chosen._add_to(builder)
        if _would_end_run(self) and not _would_end_run(chosen):
            builder.end_run()


@dataclass(frozen=True, repr=False, eq=False)
class Lambda(Transform):
    """Runs `function(sample, rng)` in the worker. It returns the sample, keeping shapes.

    Targets are copies that it may change in place; entries that pass through are the caller's own.
    The function is never sent to the server. cloudpickle carries it to spawned workers, so a lambda will do.
    """

    function: Callable[[Any, "np.random.Generator"], Any]

    _ends_run = True
    _rescales = True

    def _validate(self) -> None:
        if not callable(self.function):
            self._fail(f"function must be callable as function(sample, rng), not {self.function!r}")

    def _draw(self, builder: DrawBuilder) -> None:
        builder.add(LambdaStep(self.function, int(builder.rng.integers(2**63)), builder.grid.spacing))
        builder.note(self, function=getattr(self.function, "__name__", type(self.function).__name__))
