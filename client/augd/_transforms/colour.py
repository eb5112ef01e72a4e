"""Intensity steps for RGB images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from .._drawing.builder import DrawBuilder
from .._planning.colour import Recoloring
from .base import Transform
from .intensity import Drawn, Intensity
from .parameters import CHANCE, NOT_NEGATIVE, POSITIVE, Interval, Value, draw

# The optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston, 2001).
_STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))


@dataclass(frozen=True, repr=False, eq=False)
class _ForRGB(Intensity):
    white: float | None = field(default=None, kw_only=True)

    _effect: ClassVar[Recoloring]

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
                    f"after {type(step).__name__}, the dtype no longer says what white is: give its value, as in "
                    f"white=1, or list {type(self).__name__} first"
                )

    def _add_to(self, builder: DrawBuilder) -> None:
        for entry in filter(self._acts_on, builder.sample.arrays):
            self._effect.check(entry)
        super()._add_to(builder)


@dataclass(frozen=True, repr=False, eq=False)
class Color(_ForRGB):
    """`grey + saturation * (x - grey)`, kept within black and white; then the hue of HSV is turned.

    Grey is `0.299 R + 0.587 G + 0.114 B`.

    Args:
        hue: In turns, from -0.5 to 0.5. A third takes red to green.
        saturation: 0 gives grey, and 1 changes nothing.
        white: The value of white. By default it is 1 for an entry that came as floats, and else its dtype's maximum.

    Example: `Color(hue=(-0.05, 0.05), saturation=(0.7, 1.3))`.
    """

    hue: Value = 0
    saturation: Value = 1

    _effect = Recoloring("hue")

    def _validate(self) -> None:
        self._require_value("hue", Interval("from -0.5 to 0.5 turns", -0.5, 0.5))
        self._require_value("saturation", NOT_NEGATIVE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        hue, saturation = draw(self.hue, builder.rng), draw(self.saturation, builder.rng)
        return [float(self.white or 0), hue, saturation], {"hue": hue, "saturation": saturation}


@dataclass(frozen=True, repr=False, eq=False)
class Stain(_ForRGB):
    """Jitters the amounts of haematoxylin, eosin and DAB: each becomes `amount * factor + offset`.

    The amounts are those that explain the optical density, `-ln((255 x / white + 1) / 256)`. The result is kept within
    black and white.

    Args:
        sigma: Each stain's factor is uniform from `1 - sigma` to `1 + sigma`.
        bias: Each stain's offset is uniform from `-bias` to `bias`, in optical density.
        white: The value of white. By default it is 1 for an entry that came as floats, and else its dtype's maximum.

    Example: `Stain(0.05, 0.05)` is light, and `Stain(0.2, 0.2)` strong.
    """

    sigma: Value
    bias: Value

    _effect = Recoloring("stain")

    def _validate(self) -> None:
        self._require_value("sigma", CHANCE)
        self._require_value("bias", CHANCE)

    def _draw_row(self, builder: DrawBuilder) -> Drawn:
        rng, stains = builder.rng, np.array(_STAINS).T
        sigma, bias = draw(self.sigma, rng), draw(self.bias, rng)
        factors, offsets = rng.uniform(1 - sigma, 1 + sigma, 3), rng.uniform(-bias, bias, 3)
        affine = np.column_stack([stains * factors @ np.linalg.inv(stains), stains @ offsets])
        row = [float(self.white or 0), *affine.ravel().tolist()]
        return row, {"factors": factors.tolist(), "offsets": offsets.tolist()}
