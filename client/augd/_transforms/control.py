"""Transforms that hold other transforms, or a function."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._declaring import configuration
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


@configuration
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


@configuration
class Compose(_Group):
    """Groups several transforms, so that they share one probability or form one choice of a `OneOf`.

    The transforms are applied in order, and each one's own `p` still counts. Grouping does not stop spatial transforms
    from being fused. A `Pipeline` takes a plain list, so it needs no `Compose` around its transforms.

    Args:
        transforms: The transforms, in order.
        p: The probability that the group is applied.

    Examples:
        The image is either both mirrored and brightened, or left as it is:

        >>> both = augd.Compose([augd.Flip("X", p=1), augd.Brightness(10)], p=0.5)
        >>> aug = augd.Pipeline([both], axes="YX", seed=0)
        >>> image = np.array([[1, 2]], np.float32)
        >>> sorted({tuple(aug(image, key=key)[0].tolist()) for key in range(40)})
        [(1.0, 2.0), (20.0, 10.0)]
    """

    def _draw(self, builder: DrawBuilder) -> None:
        for transform in self.transforms:
            transform._add_to(builder)


@configuration
class OneOf(_Group):
    """Applies one transform, picked at random from a list.

    Transform `i` is picked with probability `weights[i] / sum(weights)`. Its own `p` then still counts, so picking
    `Flip("X")` mirrors only half of the time. Use it for alternatives that should not pile up, such as a blur or a
    sharpening, and for arguments that cannot be ranges, as in `OneOf([Median(3), Median(5)])`.

    Args:
        transforms: The transforms to pick from. Use `Compose` to make one choice of several transforms.
        weights: The relative odds of each transform, 0 or more. By default they are equal.
        p: The probability that any transform is picked.

    Examples:
        >>> either = augd.OneOf([augd.CenterCrop(2), augd.Pad(8)], weights=[2, 1])
        >>> aug = augd.Pipeline([either], axes="YX", seed=0)
        >>> sorted({aug(np.zeros((4, 4)), key=key).shape for key in range(60)})
        [(2, 2), (8, 8)]
    """

    weights: Sequence[float] | None = None

    def _validate(self) -> None:
        super()._validate()
        if not self.transforms:
            self._fail("there are no transforms to pick from: list at least one")
        weights = self.weights
        if weights is not None and not (
            isinstance(weights, tuple)
            and len(weights) == len(self.transforms)
            and all(is_number(weight) and weight >= 0 for weight in weights)
            and any(weights)
        ):
            self._fail(
                f"weights must list one number for each transform ({len(self.transforms)} here), with none negative "
                f"and at least one above 0, not {weights!r}"
            )

    def _draw(self, builder: DrawBuilder) -> None:
        totals = np.cumsum(self.weights or [1] * len(self.transforms))
        chosen = self.transforms[np.searchsorted(totals, builder.rng.random() * totals[-1], "right")]
        chosen._add_to(builder)
        if _would_end_run(self) and not _would_end_run(chosen):
            builder.end_run()


@configuration
class Lambda(Transform):
    """Calls a Python function of your own in the middle of a pipeline.

    The function runs in the calling process, such as a DataLoader worker, and is never sent to the server. It gets the
    sample as the earlier transforms left it. Its entries are copies, which it may change in place.

    A `Lambda` between transforms that run on the server costs one more round trip, and the spatial transforms on either
    side of it are not fused. A pipeline that holds one cannot be saved as a pipeline file, and a draw in which one ran
    cannot be inverted. It does pickle, even with a `lambda`, so it reaches spawned workers.

    Args:
        function: It is called as `function(sample, rng)`, and must return the sample with its spatial shape unchanged.
            `rng` is a `np.random.Generator` that is seeded from the draw. Take all random numbers from it, so that
            seeds and keys repeat the result.
        p: The probability that the transform is applied.

    Examples:
        >>> def shuffle_channels(sample, rng):
        ...     return sample | {"image": rng.permutation(sample["image"])}
        >>> aug = augd.Pipeline([augd.Lambda(shuffle_channels)], axes="CYX", seed=0)
        >>> sample = {"image": np.array([1, 2]).reshape(2, 1, 1)}
        >>> images = [aug(sample, key=key)["image"] for key in range(40)]
        >>> sorted({tuple(image.ravel().tolist()) for image in images})
        [(1, 2), (2, 1)]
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
