"""Intensity transforms that add noise."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, LambdaStep
from .._planning.effects import Noisy, effect_of, unchanged
from .._planning.planned_array import PlannedArray
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .intensity import Drawn, Intensity
from .parameters import NOT_NEGATIVE, POSITIVE, Value, draw


class _Deviation(NamedTuple):
    sigma: float


# A negative value comes back positive, as in other libraries.
_FOLDING = Noisy("folding_rician", _Deviation, operation="rician", at_zoom=unchanged)
_FOLDING.transform_name = "RicianNoise"
_MOST_SEARCHED = 2**22  # voxels. A larger image is sampled, since a patch must not cost a pass over its volume


class _FoldingUnlessSigned(Noisy[_Deviation]):
    """For images that differ, or a large lazy one. A few blocks prove nothing, so what a job reads is searched too."""

    def outline(self, step: IntensityStep) -> Hashable:
        return None

    def add_stages(self, step: IntensityStep, arrays: Sequence[PlannedArray]) -> None:
        for image in arrays:
            if step.applies_to(image.entry):
                is_signed = image.entry.path in step.unfolded or _reads_signs(image)
                (RicianNoise._effect if is_signed else _FOLDING).add_stages(step, [image])


_FOLDING_UNLESS_SIGNED = _FoldingUnlessSigned("folding_rician_unless_signed", _Deviation, at_zoom=unchanged)
_FOLDING_UNLESS_SIGNED.transform_name = "RicianNoise"


class _Light(NamedTuple):
    photons: float


@configuration
class _Noisy(Intensity):
    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        step.number = int(builder.rng.integers(2**63))
        return step


@configuration
class Noise(_Noisy):
    """Adds Gaussian noise.

    The result is `x + sigma * n`, where `n` is a standard normal number that is independent in every voxel, channel and
    image. Nothing is clipped. After `Normalize`, `Noise((0, 0.1))` is typical.

    Args:
        sigma: The standard deviation, in the image's own units: a number or a range. It is not the variance.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.Noise(2)], axes="YX")
        >>> noisy = aug(np.full((512, 512), 100, np.float32))
        >>> print(f"mean {noisy.mean():.1f}, standard deviation {noisy.std():.1f}")
        mean 100.0, standard deviation 2.0
    """

    sigma: Value

    _effect = Noisy("noise", _Deviation, at_zoom=unchanged, undershoots=True)

    def _validate(self) -> None:
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return Drawn(_Deviation(draw(self.sigma, builder.rng)))


@configuration
class RicianNoise(_Noisy):
    """Adds the noise of an MRI magnitude image.

    The result is `sqrt((x + a) ** 2 + b ** 2)`, where `a` and `b` are Gaussian noise that is independent in every
    voxel. In bright regions it is close to Gaussian noise, and it raises a background of 0 to a mean of `1.25 * sigma`.

    An image that comes with values below 0, or gets them from its fill, a rescaling, `Contrast` or
    `BrightnessGradient`, is no magnitude. Those values get `a` alone.

    After `Rescale()`, `RicianNoise((0, 0.05))` is typical.

    Args:
        sigma: The standard deviation of `a` and of `b`, in the image's own units: a number or a range.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> aug = augd.Pipeline([augd.RicianNoise(2)], axes="YX")
        >>> background = aug(np.zeros((512, 512), np.float32))
        >>> print(f"mean {background.mean():.1f}, negative values: {np.sum(background < 0)}")
        mean 2.5, negative values: 0
    """

    sigma: Value

    _effect = Noisy("rician", _Deviation, operation="rician_from_zero", at_zoom=unchanged)

    def _validate(self) -> None:
        self._require_value("sigma", NOT_NEGATIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return Drawn(_Deviation(draw(self.sigma, builder.rng)))

    def _finish(self, step: IntensityStep, builder: DrawBuilder) -> IntensityStep:
        images = list(filter(self._acts_on, builder.sample.arrays))
        unfolded = tuple(image.path for image in images if not _folds(image, builder))
        if len(unfolded) < len(images):
            is_sure = not (unfolded or any(_is_sampled(image) and not image.is_in_memory for image in images))
            step.kind, step.unfolded = (_FOLDING if is_sure else _FOLDING_UNLESS_SIGNED).kind, unfolded
        return super()._finish(step, builder)


def _folds(image: ArrayEntry, builder: DrawBuilder) -> bool:
    """What ringing or other noise has taken below 0 in a magnitude image comes back positive."""
    earlier = [each for each in builder.steps if isinstance(each, IntensityStep) and each.applies_to(image)]
    return any(effect_of(each).undershoots for each in earlier) and not (
        LambdaStep in map(type, builder.steps)
        or any(each in builder.meant_to_give_signs or effect_of(each).may_give_signs(each) for each in earlier)
        or _has_signs(image)
    )


def _has_signs(image: ArrayEntry) -> bool:
    fill = image.target._fill
    if not isinstance(fill, str) and np.min(fill) < 0:
        return True
    if image.dtype.startswith("uint"):
        return False
    return bool((image.probe() < 0).any()) if _is_sampled(image) else image.minimum() < 0


def _is_sampled(image: ArrayEntry) -> bool:
    return not image.dtype.startswith("uint") and image.channels * math.prod(image.shape) > _MOST_SEARCHED


def _reads_signs(image: PlannedArray) -> bool:
    """It is taken to, if an earlier job has made its values."""
    sources = image.job.sources
    if image.host is not None and image.host.entry is image.entry and image.host not in sources:
        host = image.host = image.host.loaded()
    elif (number := next((n for n, each in enumerate(sources) if each.entry is image.entry), None)) is not None:
        host = sources[number] = sources[number].loaded()
    else:
        return True
    return (values := host.load()).size > 0 and dtypes.least_finite(values, host.dtype) < 0


@configuration
class ShotNoise(_Noisy):
    """Adds Poisson noise, as if the image had been recorded with few photons.

    The result is `poisson(x * photons) / photons`, independently in every voxel. Its mean is `x` and its standard
    deviation is `sqrt(x / photons)`, so fewer photons give more noise. Where `x * photons` is 32 or more, the Poisson
    distribution is approximated by a normal one that is corrected for skew and kurtosis.

    Values of 0 or less stay as they are, so list it ahead of `Normalize`. For an image that runs from 0 to 1,
    `ShotNoise((20, 200))` is typical.

    Args:
        photons: The expected number of photons at a value of 1, above 0: a number or a range.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own draw.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        With 4 photons for each unit, values come in multiples of a quarter:

        >>> aug = augd.Pipeline([augd.ShotNoise(4)], axes="YX")
        >>> noisy = aug(np.ones((512, 512), np.float32))
        >>> print(np.unique(noisy.round(2))[:5])
        [0.   0.25 0.5  0.75 1.  ]
        >>> print(f"mean {noisy.mean():.1f}, standard deviation {noisy.std():.1f}")
        mean 1.0, standard deviation 0.5
    """

    photons: Value

    _effect = Noisy("shot", _Light, at_zoom=unchanged)

    def _validate(self) -> None:
        self._require_value("photons", POSITIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        return Drawn(_Light(draw(self.photons, builder.rng)))
