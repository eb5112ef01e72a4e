"""Intensity steps for RGB images."""

import math
from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple, lift
from .._planning.effects import Effect, groups_of, unchanged
from .._planning.planned_array import PlannedArray
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .._samples.sample import Sample
from .base import Transform
from .intensity import Drawn, Intensity
from .parameters import CHANCE, NOT_NEGATIVE, POSITIVE, Interval, Value, draw

# The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston, 2001).
_STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
_WORTH_READING = 2**22  # voxels


class _Mixture(NamedTuple):
    white: float  # 0 stands for the entry's own
    numbers: list[float]  # the hue and the saturation, or the matrix [M t] of optical densities


class _Recoloring(Effect[_Mixture]):
    renews_values = True

    def __init__(self, kind: Literal["hue", "stain"]) -> None:
        super().__init__(kind, _Mixture, at_zoom=unchanged)
        self._stage_kind = kind

    def check(self, entry: ArrayEntry) -> None:
        if entry.size_of("C") != 3:
            raise InvalidInput(
                f"{self.transform_name}: {entry.name} needs a C axis of red, green and blue, and has "
                f"{entry.size_of('C')} channels: check `axes`, or name the colour images with only=[...]"
            )

    def _white_of(self, entry: ArrayEntry) -> float:
        """Pictures are often held in a wider dtype than they have, so only their values show their scale."""
        if entry.came_as in ("bool", "int8", "uint8"):
            return dtypes.integer_range(entry.came_as)[1]
        values = entry.probe()
        # What could pass for black on a larger scale may have a few bright pixels that the probe stepped over.
        brightest = values.max()
        is_dark = not (brightest > 255 or (brightest > 0.25 and (values != np.trunc(values)).any()))
        if is_dark and entry.channels * math.prod(entry.shape) <= _WORTH_READING:
            values = dtypes.numbers(entry.read(Box.of(lift(entry.shape, 1))), entry.dtype)
        values = values[np.isfinite(values)]
        low, high, is_float = values.min(initial=0), values.max(initial=0), dtypes.is_float(entry.came_as)
        # Noise and cubic interpolation go a little beyond the ends.
        if is_float and -0.5 <= low <= high <= 2:
            return 1
        if (-0.1 * high <= low <= high < 300) if is_float else (0 <= low <= high <= 255):
            return 255
        # A slide is bright, so a dark one has fewer bits. A hue needs white only as a limit.
        if entry.came_as == "uint16" and (high >= 2**12 or self.kind == "hue"):
            return 2**16 - 1
        raise InvalidInput(
            f"{self.transform_name}: {entry.name} is {entry.came_as} with values from {low:.4g} to {high:.4g}, so its "
            "white is unknown: give it, as in white=4095 for 12 bits"
        )

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        self.check(image.entry)
        blank = plan.Recolor(*image.advance("float32"), self._stage_kind, [], groups_of(image.entry, step.per))
        image.job.stages.append(image.renewed_by(self._with_values, self._with_values(blank, step, image.entry)))

    def _with_values(self, stage: plan.Recolor, step: IntensityStep, entry: ArrayEntry) -> plan.Recolor:
        mixtures = self.by_group(step, entry)
        white = next((each.white for each in mixtures if each), 0) or float(self._white_of(entry))
        return replace(stage, rows=[[white, *each.numbers] if each else None for each in mixtures])


@configuration
class _ForRGB(Intensity):
    white: float | None = field(default=None, kw_only=True)

    _effect: ClassVar[_Recoloring]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.white is not None:
            self._require_number("white", POSITIVE)
        if self.per not in (None, "T"):
            self._fail(f"it mixes the channels, so per must be 'T' or None, not {self.per!r}")

    def _check_after(self, earlier: Sequence[Transform]) -> None:
        for step in earlier if self.white is None else ():
            theirs = getattr(step, "only", None)
            if step._rescales and (theirs is None or self.only is None or set(theirs) & set(self.only)):
                self._fail(
                    f"the value of white is unknown after {type(step).__name__}, which may rescale the image: give it, "
                    f"as in white=1, or list {type(self).__name__} first"
                )

    def _check_entries(self, sample: Sample) -> None:
        super()._check_entries(sample)
        for entry in filter(self._acts_on, sample.arrays):
            self._effect.check(entry)


@configuration
class Color(_ForRGB):
    """Changes the saturation and the hue of an RGB image.

    First each channel becomes `grey + saturation * (x - grey)`, where `grey` is `0.299 * R + 0.587 * G + 0.114 * B`.
    Then `hue` is added to the hue of the HSV colour model. Values stay between 0 and `white`, or no further outside
    than they were. A pixel with a NaN or an infinity in any channel is left alone.

    The image needs a C axis of red, green and blue. `Color(hue=(-0.05, 0.05), saturation=(0.7, 1.3))` is typical.

    Args:
        hue: The shift, as a fraction of the colour wheel from -0.5 to 0.5: a number or a range. A third takes red to
            green.
        saturation: A number or a range, 0 or more. 0 gives grey, and 1 changes nothing.
        white: The value of white. By default it is 255 for 8-bit values in any dtype, 1 for floats that run to 1, and
            65,535 for 16-bit values. Any other image is refused without it.
        only: The keys of the images to change. By default it changes all images.
        per: `"T"` gives each time point its own draw. The channels always share one.
        p_channel: With `per`, the probability that each time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> red = np.array([[[200, 50, 50]]], np.uint8)
        >>> aug = augd.Pipeline([augd.Color(hue=1 / 3)], axes="YXC")
        >>> print(aug(red).round())
        [[[ 50. 200.  50.]]]
        >>> aug = augd.Pipeline([augd.Color(saturation=0)], axes="YXC")
        >>> print(aug(red).round())
        [[[95. 95. 95.]]]
    """

    hue: Value = 0
    saturation: Value = 1

    _effect = _Recoloring("hue")

    def _validate(self) -> None:
        self._require_value("hue", Interval("from -0.5 to 0.5 (a fraction of the colour wheel)", -0.5, 0.5))
        self._require_value("saturation", NOT_NEGATIVE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        hue, saturation = draw(self.hue, builder.rng), draw(self.saturation, builder.rng)
        return Drawn(_Mixture(self.white or 0, [hue, saturation]), {"hue": hue, "saturation": saturation})


@configuration
class Stain(_ForRGB):
    """Varies the stains of an RGB histology image, which is also known as HED jitter.

    Each pixel's optical density, `-log((255 * x / white + 1) / 256)`, is separated into amounts of haematoxylin, eosin
    and DAB, by the stain vectors of scikit-image's `rgb_from_hed`. Each amount becomes `amount * factor + offset`, with
    a factor and an offset drawn for each stain, and is converted back to RGB. Values stay between 0 and `white`, or no
    further above `white` than they were. A pixel with a NaN or an infinity in any channel is left alone.

    The image needs a C axis of red, green and blue. `Stain(0.05, 0.05)` is light, and `Stain(0.2, 0.2)` is strong.

    Args:
        sigma: Each stain's factor is uniform from `1 - sigma` to `1 + sigma`. It is a number or a range, from 0 to 1.
        bias: Each stain's offset is uniform from `-bias` to `bias`, in optical density. It is a number or a range, from
            0 to 1.
        white: The value of white. By default it is 255 for 8-bit values in any dtype, 1 for floats that run to 1, and
            65,535 for 16-bit values. Any other image is refused without it.
        only: The keys of the images to change. By default it changes all images.
        per: `"T"` gives each time point its own draw. The channels always share one.
        p_channel: With `per`, the probability that each time point is changed.
        p: The probability that the transform is applied.

    Examples:
        Bare glass holds no stain, so without a `bias` only the tissue changes:

        >>> tile = np.array([[[255, 255, 255], [150, 80, 160]]], np.uint8)
        >>> aug = augd.Pipeline([augd.Stain(0.2, 0)], axes="YXC", seed=0)
        >>> glass, tissue = aug(tile)[0]
        >>> print(glass.round(), np.allclose(tissue, tile[0, 1]))
        [255. 255. 255.] False
    """

    sigma: Value
    bias: Value

    _effect = _Recoloring("stain")

    def _validate(self) -> None:
        self._require_value("sigma", CHANCE)
        self._require_value("bias", CHANCE)

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        rng, stains = builder.rng, np.array(_STAINS).T
        sigma, bias = draw(self.sigma, rng), draw(self.bias, rng)
        factors, offsets = rng.uniform(1 - sigma, 1 + sigma, 3), rng.uniform(-bias, bias, 3)
        affine = np.column_stack([stains * factors @ np.linalg.inv(stains), stains @ offsets])
        shown = {"factors": factors.tolist(), "offsets": offsets.tolist()}
        return Drawn(_Mixture(self.white or 0, affine.ravel().tolist()), shown)
