"""A run: neighbouring spatial steps, folded into one resampling."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._forking import cached_property
from . import links
from .box import Box, Triple, minus
from .links import Corner, Dense, Linear, Link, Range, Within

LARGEST_SIGMA = 1000  # voxels, of any blur
_ROUNDING = 1e-9
_TIE = 1e-7
_SMALL = 2**17
_FAR = 2.0**40


@dataclass(eq=False)
class Run:
    source_shape: Triple
    shape: Triple
    backward: list[Link]  # takes an output index to the position that it reads
    framed: bool = False  # edge voxels reach the grid's outer edge undimmed
    antialias: tuple[float, float, float] = (0, 0, 0)  # sigmas for images, on the source's axes
    live: Box | None = None  # all beyond this is known to be fill
    averaged: bool = False  # it is a lone resizing, as by torch's mode "area"
    content: Range | None = None  # the outer edges of the data in its source, if padding lies around that

    @cached_property
    def whole_voxels(self) -> list[tuple[int, int, int]] | None:
        """If the run only moves whole voxels: for each source axis, its (output axis, direction, offset)."""
        if len(self.backward) > 1 or not isinstance(self.backward[0], Linear) or any(self.antialias):
            return None
        moves = []
        for z, y, x, offset in self.backward[0].matrix.tolist()[:3]:
            axis, along = (0, z) if z * z > 0.5 else (1, y) if y * y > 0.5 else (2, x)
            departure = abs(abs(along) - 1) + (abs(z) + abs(y) + abs(x) - abs(along))
            if not departure <= _ROUNDING or abs(offset - (whole := round(offset))) > 1e3 * _ROUNDING:
                return None
            moves.append((axis, 1 if along > 0 else -1, whole))
        return moves

    @cached_property
    def window(self) -> tuple[tuple[Any, ...], Triple] | None:
        """If its output is a view of its source: the index of that, and the output axis of each source axis."""
        if (moves := self.whole_voxels) is None:
            return None
        index: list[Any] = [...]
        for (axis, direction, first), length in zip(moves, self.source_shape):
            end = first + direction * self.shape[axis]
            if not (0 <= first < length and -1 <= end <= length):
                return None
            index.append(slice(first, end if end >= 0 else None, direction))
        return tuple(index), (moves[0][0], moves[1][0], moves[2][0])

    @cached_property
    def zoomed(self) -> dict[tuple[float, float, float], "Run"]:
        """The same run on other grids, as far as `Zoom.of_run` has worked it out."""
        return {}

    @cached_property
    def readable(self) -> Box:
        """The source's voxels that are not padding, which must not be blended into the edge."""
        if self.content is None or self.whole_voxels is not None:
            return Box.of(self.source_shape)
        return _centres_within(*self.content).clipped(self.source_shape)

    def extended(self, box: Box) -> Box:
        """A readable box, and a voxel more if the data ends beyond it, inside a voxel that holds padding."""
        if self.content is None or self.whole_voxels is not None:
            return box
        touched = [(math.floor(low + 0.5001), math.ceil(high + 0.4999)) for low, high in zip(*self.content)]
        grown = box.grown((1, 1, 1)).within(Box.spanning(touched))
        return box if grown.within(self.readable) == grown else grown

    @property
    def is_identity(self) -> bool:
        return self.shape == self.source_shape and self.whole_voxels == [(0, 1, 0), (1, 1, 0), (2, 1, 0)]

    @property
    def keeps_every_voxel(self) -> bool:
        """Whether it only reorders or pads its source."""
        if self.window:
            return math.prod(self.shape) == math.prod(self.source_shape)
        whole = Box.of(self.source_shape)
        return self.whole_voxels is not None and self.reads(Box.of(self.shape)).clipped(self.source_shape) == whole

    @property
    def has_sharp_edges(self) -> bool:
        """Whether its source fills a box of the output, and is nowhere blended with what lies around that."""
        if not (self.framed and len(self.backward) == 1 and isinstance(self.backward[0], Linear)):
            return self.whole_voxels is not None
        return bool(np.count_nonzero(np.abs(self.backward[0].matrix[:3, :3]) > _ROUNDING) == 3)

    @property
    def reads_all(self) -> bool:
        """Of a run that resamples: whether its whole output reads as far as every end of its source."""
        if self.is_small_for(self.shape):
            return True
        start, stop = self._reached_by_all
        return max(start) <= 0 and min(minus(stop, self.source_shape)) >= 0

    @cached_property
    def _reached_by_all(self) -> Box:
        return reached(self.backward, Box.of(self.shape))

    def is_small_for(self, output: Triple) -> bool:
        """Sending all of a small source costs less than working out which part to send."""
        return math.prod(self.source_shape) <= min(_SMALL, math.prod(output))

    def reads(self, box: Box) -> Box:
        """The source voxels on either side of every position that a box of the output reads."""
        if self.averaged:
            return Box.of(self.source_shape)
        if self.whole_voxels is None:
            if self.is_small_for(box.shape):
                return Box((-1, -1, -1), minus(self.source_shape, (-1, -1, -1)))
            return self._reached_by_all if box == ((0, 0, 0), self.shape) else reached(self.backward, box)
        starts, stops = box
        ranges = []
        for axis, sign, at in self.whole_voxels:
            start, stop = starts[axis], stops[axis]
            ranges.append((at + start, at + stop) if sign > 0 else (at + 1 - stop, at + 1 - start))
        return Box.spanning(ranges)


def reached(chain: Sequence[Link], box: Box) -> Box:
    return covering(*links.bound(chain, box.start, minus(box.stop, (1, 1, 1))))


def covering(low: Corner, high: Corner) -> Box:
    # The device rounds to float32, and may land a little further out.
    ranges = []
    for first, last in zip(low, high):
        slack = 0 if first == last == 0 else 0.01 + 1e-6 * min(last - first, _FAR)
        ranges.append((math.floor(max(first - slack, -_FAR)), math.ceil(min(last + slack, _FAR)) + 1))
    return Box.spanning(ranges)


def forward_chain(runs: Sequence[Run]) -> list[Link]:
    """From the first input to the last output, with the bounds of each output."""
    chain: list[Link] = []
    for run in runs:
        for link in run.backward:
            if isinstance(link, Dense):
                link.require_unfolded()
        chain += [*links.invert(run.backward), Within(run.shape)]
    return chain


def content_of(runs: Sequence[Run]) -> Range | None:
    """The outer edges of the data in the last output, if the last runs put padding around it and keep to the axes."""
    sharp = list(itertools.takewhile(operator.attrgetter("has_sharp_edges"), reversed(runs)))[::-1]
    if not sharp:
        return None
    low, high = links.bound_of_grid([], sharp[0].source_shape)
    for run in sharp:
        # On the device, a position that is just on an edge rounds up along the source of the run that samples it.
        tie = 0 if run.whole_voxels else _TIE
        low, high = links.bound(forward_chain([run]), [at - tie for at in low], [at - tie for at in high])
    inside = _centres_within(low, high)
    return None if inside == Box.of(runs[-1].shape) or min(inside.shape) < 1 else (low, high)


def _centres_within(low: Corner, high: Corner) -> Box:
    return Box.spanning([(math.ceil(first), math.floor(last) + 1) for first, last in zip(low, high)])


def inverse_runs(runs: Sequence[Run]) -> list[Run]:
    """Runs that take the last output back to the first input, with fill wherever some run lost it."""
    if all(run.whole_voxels for run in runs):
        return [Run(run.shape, run.source_shape, links.invert(run.backward)) for run in reversed(runs)]
    if runs[-1].keeps_every_voxel:  # cutting its padding off first leaves the rest a simpler map
        return [*inverse_runs(runs[-1:]), *inverse_runs(runs[:-1])]
    chain, first, last = forward_chain(runs), runs[0], runs[-1]
    seen = covering(*links.bound_of_grid(links.invert(chain), last.shape))
    # The framed border does the work of the last bounds.
    backward = links.simplify(chain[:-1])
    live = seen.clipped(first.source_shape)
    return [Run(last.shape, first.source_shape, backward, framed=True, live=live, content=content_of(runs))]
