"""The crop that draws its own place."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from augd_protocol.plan import MAX_AXIS

from .._configuration import FrozenDict, thaw
from .._drawing.builder import DrawBuilder
from .._forking import preload
from .._geometry import links
from .._geometry.box import lift
from .._geometry.links import Within
from .._geometry.placing import Placing
from .base_crop import BaseCrop
from .parameters import CHANCE, Interval, Sizes, is_number

if TYPE_CHECKING:
    from .._drawing.centres import Centre

_JITTER = Interval("from 0 to 0.5, a share of the patch's size", 0, 0.5)


@dataclass(frozen=True, repr=False, eq=False)
class RandomCrop(BaseCrop):
    """A patch of `size` voxels, anywhere on the data with equal chance.

    After a warp it follows the data, wherever the warp has taken it. A patch with a chosen centre is moved inside the
    data, as far as it still holds that voxel. Where there is nothing to choose from, the patch is uniform.

    Args:
        size: A number, one for each spatial axis, or a dict by axis, which may name T.
        foreground: Names a label (its voxels above 0), points or `Locations`, on one of which the patch is centred.
        p_foreground: The chance of that.
        per_class: First pick among the ids present with equal chance, so that small classes are seen.
        ratios: The chance of centring on each id of `foreground`, 0 included, among the ids present.
        within: Names an entry. A centre that is not on foreground is drawn from its voxels above 0.
        weights: Names an entry. The centre is drawn in proportion to it.
        jitter: Moves the patch off its centre by whole voxels, up to this share of its size on each axis.
        inside: Places the patch so that it holds no fill, whatever the run's warps, if the array is large enough.

    Example: `RandomCrop(96, "label", ratios={0: 1, 1: 1, 2: 2}, within="body")`.
    """

    size: Sizes
    foreground: Hashable | None = None
    p_foreground: float = 1
    per_class: bool = False
    _: KW_ONLY
    ratios: Mapping[int, float] | None = None
    within: Hashable | None = None
    weights: Hashable | None = None
    jitter: float = 0
    inside: bool = False

    _sizes = ("size",)

    def _validate(self) -> None:
        self._require_size("size")
        self._require_number("p_foreground", CHANCE)
        self._require_number("jitter", _JITTER)
        self._require_flags("per_class", "inside")
        for name in ("foreground", "within", "weights"):
            key = getattr(self, name)
            if isinstance(key, dict) or (
                isinstance(key, tuple) and not all(isinstance(part, str | int) for part in key)
            ):
                self._fail(f"{name} must be the key of an entry in the sample, and not its values")
        if self.foreground is None and (self.per_class or self.p_foreground != 1):
            self._fail("per_class and p_foreground need `foreground`, the key of a label or points entry")
        if self.foreground is not None and self.weights is not None:
            self._fail("weights and foreground both choose the centre: drop one of them")
        if self.jitter and not self._has_centre:
            self._fail("jitter moves a patch off a chosen centre, and needs `foreground`, `within` or `weights`")
        if self.ratios is not None:
            self._check_ratios()

    def _check_ratios(self) -> None:
        if self.foreground is None or self.per_class or self.p_foreground != 1:
            self._fail("ratios needs `foreground`, and takes the place of per_class and p_foreground")
        ratios = self.ratios if isinstance(self.ratios, dict) else {}
        # A pipeline file's keys are text.
        by_id = {
            int(id_) if isinstance(id_, str) and id_.removeprefix("-").isdecimal() else id_: each
            for id_, each in ratios.items()
        }
        valid = all(hasattr(id_, "__index__") and is_number(ratio) and ratio >= 0 for id_, ratio in by_id.items())
        if not valid or not any(by_id.values()) or len(by_id) != len(ratios):
            self._fail(
                f"ratios must map whole ids to numbers of 0 or more, not all 0, such as {{0: 1, 1: 2}}, "
                f"not {thaw(self.ratios)!r}"
            )
        self._set("ratios", FrozenDict({int(id_): ratio for id_, ratio in sorted(by_id.items())}))

    @property
    def _has_centre(self) -> bool:
        return not (self.foreground is None and self.within is None and self.weights is None)

    def _draw(self, builder: DrawBuilder) -> None:
        builder.settle_crop()
        size, grid = self._size(self.size, builder), builder.grid
        placing = (
            Placing(builder.from_input(), lift(size, 1), builder.resized, builder.unit) if builder.warped else None
        )
        if placing is not None and placing.is_just(lift(grid.shape, 1)):
            placing = None
        centre = self._centre(builder, beyond_grid=placing is not None) if self._has_centre else None
        if centre is not None:
            start = self._start_around([math.floor(along + 0.5) for along in centre.position], size, builder, placing)
        elif self.inside:
            start = [0] * len(size)
        elif placing is None:
            start = [_anywhere(builder, *each) for each in zip(grid.shape, size, builder.units)]
        else:
            start = placing.anywhere(builder.rng)[-len(size) :]
        self._cut(builder, start, size)
        if self.inside:
            builder.keep_crop_inside(anywhere=centre is None)
        if count := self._along_time(self.size):
            total = self._frames(builder)
            if centre is None or math.isnan(centre.frame):
                self._cut_frames(builder, _anywhere(builder, total, count), count)
            else:
                self._cut_frames(builder, self._around(builder, math.floor(centre.frame + 0.5), total, count), count)

    def _centre(self, builder: DrawBuilder, beyond_grid: bool) -> "Centre | None":
        preload("augd._drawing.centres")  # on first use, to keep `import augd` light
        from .._drawing.centres import Search, source_named

        foreground, within, weights = (
            None if getattr(self, name) is None else source_named(builder, getattr(self, name), name)
            for name in ("foreground", "within", "weights")
        )
        on_foreground = foreground is not None and builder.rng.random() < self.p_foreground
        if not on_foreground and within is None and weights is None:
            return None
        if beyond_grid:
            search = Search(builder, builder.from_input())
        else:
            search = Search(builder, [*links.invert(builder.back_to_input()), Within(lift(builder.grid.shape, 1))])
        found = None
        if weights is not None:
            found = search.by_weights(weights, within)
        elif foreground is not None and self.ratios is not None:
            found = search.by_ratios(foreground, self.ratios, within)
        elif foreground is not None and on_foreground:
            found = search.per_class(foreground) if self.per_class else search.above_zero(foreground)
        return found or (None if within is None else search.above_zero(within))

    def _start_around(
        self, voxel: list[int], size: tuple[int, ...], builder: DrawBuilder, placing: Placing | None
    ) -> list[int]:
        if placing is None:
            start = [self._around(builder, *each) for each in zip(voxel, builder.grid.shape, size)]
        else:
            start = [self._jittered(builder, index, length) for index, length in zip(voxel, size)]
            start = placing.nearest_to(lift(start, 0))[-len(size) :]
        margins = _margins(builder, placing)
        return list(map(_on_unit, map(_holding, start, size, voxel, margins), size, voxel, margins, builder.units))

    def _around(self, builder: DrawBuilder, index: int, total: int, length: int) -> int:
        low, high = sorted((0, total - length))
        return _holding(min(max(self._jittered(builder, index, length), low), high), length, index, 0)

    def _jittered(self, builder: DrawBuilder, index: int, length: int) -> int:
        most = int(self.jitter * length)
        return index - length // 2 + (int(builder.rng.integers(-most, most + 1)) if most else 0)


def _anywhere(builder: DrawBuilder, total: int, length: int, unit: int = 1) -> int:
    low, high = sorted((0, (total - length) // unit))
    return int(builder.rng.integers(low, high + 1)) * unit


def _on_unit(start: int, length: int, index: int, margin: int, unit: int) -> int:
    """The multiple of `unit` just before the start, or the one just after if that holds `index` better."""
    before = start - start % unit
    is_too_early = before < start and before + length <= index + margin and before + unit <= index
    return before + unit if is_too_early else before


def _margins(builder: DrawBuilder, placing: Placing | None) -> list[int]:
    """How far a foreground voxel can end up, along each axis, from the voxel that is nearest to it now."""
    reaches = builder.reach_of_fields()
    oblique = [False] * 3 if placing is None else placing.oblique
    return [
        math.ceil(min(reach, MAX_AXIS)) + (reach > 0 or tilted)
        for reach, tilted in zip(reaches, oblique[-len(reaches) :])
    ]


def _holding(start: int, length: int, index: int, margin: int) -> int:
    """The nearest start that leaves `index` inside the patch, and `margin` from its ends if there is room."""
    margin = min(margin, (length - 1) // 2)
    return min(max(start, index + margin + 1 - length), index - margin)
