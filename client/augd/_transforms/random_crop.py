"""The crop that draws its own place."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY

import numpy as np

from augd_protocol.plan import MAX_AXIS

from .._configuration import FrozenDict, thaw
from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.centres import Centre, Search
from .._drawing.crop_sources import source_named
from .._drawing.maps import cuts_of
from .._drawing.shares import ForegroundShare, first_frame
from .._drawing.steps import FramesStep
from .._geometry import links
from .._geometry.box import lift
from .._geometry.holding import shift_to_hold, shift_to_hold_whole
from .._geometry.patch_room import PatchRoom
from .._geometry.placing import Patch, Starts, Steer
from .._samples.entries import ArrayEntry, Path, describe, is_named
from .._samples.targets import Boxes, Points, Target, Vectors
from .base import BaseCrop
from .parameters import CHANCE, Interval, Sizes, is_number

_JITTER = Interval("from 0 to 0.5, as a fraction of the patch's size", 0, 0.5)


@configuration
class RandomCrop(BaseCrop):
    """Cuts out a patch at a random place, which can be steered towards the foreground.

    By default every position inside the data is equally likely. With `foreground`, `within` or `weights`, it draws a
    voxel, centres the patch on it, and then moves the patch inside the data as far as it still holds that voxel. It
    moves again if a later spatial transform would take the voxel out of the result. If there is no such voxel, the
    position is uniform. An axis that is shorter than `size` is padded with fill.

    After a rotation or scaling, it follows the data to wherever that has moved it. List it ahead of the intensity
    transforms, so that only the patch is read and processed. When the foreground is small, centring a third of the
    patches on it is typical: `RandomCrop(128, "label", p_foreground=0.33, per_class=True)`.

    The search for a voxel sees the input's values, and not what an intensity transform or a `Lambda` changed. It does
    see the ids that an earlier `Relabel` gives. It reads the whole entry, unless you give it precomputed `Locations`.
    Two limits apply to those: a `Relabel` that has `only` does not change their ids, and if both `foreground` and
    `within` are `Locations`, a background centre avoids only the foreground voxels that they kept.

    Args:
        size: The size in voxels: a number, one for each spatial axis, or a dict by axis. It is never a range. A dict
            may name T, to crop in time, and an axis that it leaves out keeps its length.
        foreground: The key of a label, of points, of boxes or of `Locations`. The patch is centred on one of its voxels
            above 0 that is not the label's `fill`, or on one of its points or boxes. It holds that box whole along each
            axis where it fits, even after later spatial transforms.
        p_foreground: The probability that a patch is centred on the foreground.
        per_class: Whether to first pick one of the ids present, with equal probability, so that small classes are seen
            as often as large ones.
        ratios: The relative odds of centring on each id of `foreground`, such as `{0: 1, 1: 1, 2: 2}`, among the ids
            present. It may include 0, and other ids are never picked. It replaces `per_class` and `p_foreground`.
        within: The key of a mask, such as the body, or of its `Locations`. A centre that is not on the foreground is
            one of its voxels above 0. With `ratios`, such a centre also has the id 0.
        weights: The key of a map whose values are finite and not negative. The centre is drawn in proportion to the sum
            of its channels, and only inside `within` if that is given. It replaces `foreground`.
        jitter: Moves the patch off its chosen centre by whole voxels, up to this fraction of its size along each axis.
            It is at most 0.5.
        inside: Whether to place the patch so that it holds no fill, allowing for all the spatial transforms that it is
            fused with. The array must be large enough for that. It goes before holding the chosen voxel, so an object
            in a corner can be missed.
        min_share: The least part of the patch that is foreground, from 0 to 1, by the label `foreground` or else by
            the mask `within`. The patch is then not centred, but lies at any place that has as much, or else at one of
            the fullest. A warped patch's share is estimated on 4,096 points, and a rare place can be missed after
            a warp, or among more than 16 clips along T. A label in memory is searched in another way than a lazy one,
            so a key gives them different patches.
        p: The probability that the transform is applied.

    Examples:
        >>> label = np.zeros((100, 100), np.uint8)
        >>> label[70, 20] = 1
        >>> aug = augd.Pipeline([augd.RandomCrop(3, foreground="label")], axes="YX")
        >>> print(aug({"label": label})["label"])
        [[0 0 0]
         [0 1 0]
         [0 0 0]]

        With `inside=True`, even a rotated patch holds no fill:

        >>> aug = augd.Pipeline([augd.RandomCrop(32, inside=True), augd.Rotate()], axes="YX")
        >>> print(aug(np.full((64, 64), 9, np.uint8)).min())
        9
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
    min_share: float = 0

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
        self._require_number("min_share", CHANCE)
        if self.min_share and (self.foreground is None) == (self.within is None):
            self._fail("min_share needs one of `foreground` and `within`, to say what counts")
        if self.min_share and (self.per_class or self.ratios or self.jitter or self.weights is not None):
            self._fail(
                "min_share chooses no centre, so per_class, ratios, weights and jitter have no effect: drop them"
            )

    def _check_layout(self, axes: str, targets: list[tuple[Path, Target]]) -> None:
        if not (self.min_share or self.per_class or self.ratios):
            return
        name = self.within if self.foreground is None else self.foreground
        need = "min_share counts voxels" if self.min_share else "per_class and ratios need ids"
        for path, target in targets:
            if isinstance(target, Points | Boxes | Vectors) and is_named(path, name):
                self._fail(f"{need}, and {describe(path)} is {target!r}: name a label")

    def _check_ratios(self) -> None:
        if self.foreground is None or self.per_class or self.p_foreground != 1:
            self._fail(
                "ratios needs `foreground`, and takes the place of per_class and p_foreground: give the key of a "
                "label, and leave those two out"
            )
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
        builder.let_go_of_crop()
        size, grid = self._size(self.size, builder), builder.grid
        room = PatchRoom(builder.from_input(), lift(size, 1), builder.resized, builder.unit) if builder.warped else None
        if room is not None and room.is_just(lift(grid.shape, 1)):
            room = None
        is_centred = self._has_centre and not self.min_share and builder.beside is None
        centre = self._centre(builder, beyond_grid=room is not None) if is_centred else None
        has_share = self.min_share > 0 and builder.beside is None and builder.rng.random() < self.p_foreground
        count = self._along_time(self.size)

        def starts() -> Starts:
            return room.starts() if room else _starts(grid.shape, size, builder)

        share = self._share(builder, starts) if has_share and not count else None
        if share and not self.inside and builder.is_as_given and (found := share.upright_start(lift(size, 1))):
            start = found[-len(size) :]
        elif centre is not None:
            start = self._start_around([math.floor(along + 0.5) for along in centre.position], size, builder, room)
        elif self.inside:
            start = [0] * len(size)
        elif room is None:
            start = list(map(_anywhere, [builder] * 3, grid.shape, size, builder.units))
        else:
            start = room.anywhere(builder.rng)[-len(size) :]
        self._cut(builder, start, size)
        if self.inside:
            builder.keep_crop_inside(anywhere=centre is None)
        note, frame = builder.notes[-1][1], math.nan if centre is None else centre.frame
        if count:
            first = self._first_frame(builder, frame, count, starts if has_share else None)
            self._cut_frames(builder, first, count)
            frame -= first
        steer: Steer | None = None
        if builder.beside:
            steer = functools.partial(builder.beside.shift_of, starts(), builder.rng)
        elif has_share:
            steer = share or self._share(builder, starts)
        elif centre is not None and centre.outline is not None:
            steer = functools.partial(shift_to_hold_whole, centre.outline, builder.unit)
        elif centre is not None and not self.inside:
            steer = functools.partial(shift_to_hold, lift(centre.position, 0.0), builder.unit, centre.shows)
        if steer or self.inside:
            builder.steer_crop(steer, note, frame, is_promised=self.min_share > 0 or builder.beside is not None)

    def _first_frame(self, builder: DrawBuilder, frame: float, count: int, starts: Callable[[], Starts] | None) -> int:
        """`starts` are given if the clip must have a share of foreground."""
        total = self._frames(builder)
        if builder.beside and (frames := builder.beside.clip_of(count)):
            so_far = FramesStep.joined(cuts_of(builder.steps)) or FramesStep(0, total, total)
            return int(min(so_far.number_of(frames[end]) for end in (0, -1)))
        if starts is not None and count < total:

            def search(cut: FramesStep) -> tuple[ForegroundShare, Patch]:
                trial, patch = builder.if_cut(cut)
                return self._share(trial, starts), patch

            return first_frame(search, count, total, builder.rng)
        if math.isnan(frame):
            return _anywhere(builder, total, count)
        return self._around(builder, math.floor(frame + 0.5), total, count)

    def _share(self, builder: DrawBuilder, starts: Callable[[], Starts]) -> ForegroundShare:
        name = "within" if self.foreground is None else "foreground"
        entry = source_named(builder, getattr(self, name), name)
        if not isinstance(entry, ArrayEntry):
            self._fail(f"min_share counts every voxel, so `{name}` must name a label or a mask, and not Locations")
        return ForegroundShare(entry, Search(builder, []).reader(entry), self.min_share, starts, builder.rng)

    def _centre(self, builder: DrawBuilder, beyond_grid: bool) -> Centre | None:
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
            moves = links.invert(builder.back_to_input()) if builder.has_moved else []
            search = Search(builder, [*moves, builder.grid.bounds])
        found = None
        if weights is not None:
            found = search.by_weights(weights, within)
        elif foreground is not None and self.ratios is not None:
            found = search.by_ratios(foreground, self.ratios, within)
        elif foreground is not None and on_foreground:
            found = search.per_class(foreground) if self.per_class else search.above_zero(foreground)
        return found or (None if within is None else search.above_zero(within))

    def _start_around(
        self, voxel: list[int], size: tuple[int, ...], builder: DrawBuilder, room: PatchRoom | None
    ) -> list[int]:
        if room is None:
            start = [self._around(builder, *each) for each in zip(voxel, builder.grid.shape, size)]
        else:
            start = [self._jittered(builder, index, length) for index, length in zip(voxel, size)]
            start = room.nearest_to(lift(start, 0))[-len(size) :]
        margins = _margins(builder, room)
        return list(map(_on_unit, map(_holding, start, size, voxel, margins), size, voxel, margins, builder.units))

    def _around(self, builder: DrawBuilder, index: int, total: int, length: int) -> int:
        low, high = sorted((0, total - length))
        return _holding(min(max(self._jittered(builder, index, length), low), high), length, index, 0)

    def _jittered(self, builder: DrawBuilder, index: int, length: int) -> int:
        most = int(self.jitter * length)
        return index - length // 2 + (int(builder.rng.integers(-most, most + 1)) if most else 0)


def _starts(shape: tuple[int, ...], size: tuple[int, ...], builder: DrawBuilder) -> Starts:
    room = np.subtract(lift(shape, 1), lift(size, 1), dtype=np.float64)
    return Starts(np.minimum(room, 0), np.maximum(room, 0), builder.unit)


def _anywhere(builder: DrawBuilder, total: int, length: int, unit: int = 1) -> int:
    room = (total - length) // unit
    return int(builder.rng.integers(room + 1) if room >= 0 else builder.rng.integers(room, 1)) * unit


def _on_unit(start: int, length: int, index: int, margin: int, unit: int) -> int:
    """The multiple of `unit` just before the start, or the one just after if that holds `index` better."""
    before = start - start % unit
    is_too_early = before < start and before + length <= index + margin and before + unit <= index
    return before + unit if is_too_early else before


def _margins(builder: DrawBuilder, room: PatchRoom | None) -> list[int]:
    """How far a foreground voxel can end up, along each axis, from the voxel that is nearest to it now."""
    reaches = builder.reach_of_fields()
    oblique = [False] * 3 if room is None else room.oblique
    return [
        math.ceil(min(reach, MAX_AXIS)) + (reach > 0 or tilted)
        for reach, tilted in zip(reaches, oblique[-len(reaches) :])
    ]


def _holding(start: int, length: int, index: int, margin: int) -> int:
    """The nearest start that leaves `index` inside the patch, and `margin` from its ends if there is room."""
    margin = min(margin, (length - 1) // 2)
    return min(max(start, index + margin + 1 - length), index - margin)
