"""A draw in the making. Transforms add to the builder, which folds neighbouring spatial steps into runs."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from augd_protocol import plan
from augd_protocol.errors import InvalidInput, LimitExceeded

from .._forking import cached_property
from .._geometry import links
from .._geometry.box import Floats, Triple, lift, lift_matrix
from .._geometry.inside import shift_inside
from .._geometry.links import Dense, Linear, Link, Spline, Within
from .._geometry.placing import Allows, Patch, Steer, product_of
from .._geometry.planes import Planes
from .._geometry.run import LARGEST_SIGMA, Run
from .._geometry.zoom import Zoom, common_unit
from .._samples.frames import cut_frames
from .._samples.sample import Sample
from .maps import runs_on_last_frames
from .overlap import FirstView
from .steps import FramesStep, IntensityStep, LambdaStep, RelabelStep, Step

Note = tuple[str, dict[str, Any]]

_IDENTITY = np.eye(4)
_ROUNDING = 1e-9
_SHARP = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Grid:
    """The voxels that the content lies on at some point in a pipeline."""

    axes: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    @cached_property
    def bounds(self) -> Within:
        return Within(lift(self.shape, 1))


grid_of = functools.lru_cache(maxsize=256)(Grid)


class PendingField(NamedTuple):
    """A field that waits for its run's last grid.

    Both functions take a grid, and for each of its axes the axis that it was when the field was listed.
    """

    draw: Callable[[Grid, list[int]], Spline | None]
    reach: Callable[[Grid, list[int]], list[float]]  # the most voxels that it can move along each axis


class _Unsettled(NamedTuple):
    """A crop that must hold no fill, and so waits to see the rest of its run."""

    place: int  # in the history
    anywhere: bool
    note: dict[str, Any]


class _Held(Struct):
    """A crop that may still move, once all that comes after it is known."""

    place: int  # in the history
    steer: Steer
    note: dict[str, Any]
    frame: float  # the time frame that matters, or NaN
    is_promised: bool  # so that a later crop's own steering must not take its place
    allows: Allows | None = None
    cuts: tuple[FramesStep, ...] = ()  # after it
    run: Run | None = None  # once that has ended
    links: slice | None = None  # the run's, in the history
    until: tuple[int, Within] | None = None  # where a later crop chose a place of its own, and the grid there


class DrawBuilder:
    # A column for each axis of the grid: its step in physical space, where the sample knows more than `spacing` says.
    frame: Floats | None = None
    ran_lambda = False  # so that later steps may meet other entries than the sample's
    _held: _Held | None = None
    _unsettled: _Unsettled | None = None
    warped = False  # whether a step may have moved the data out of line with the grid
    resized = False
    flat_axis_left: str | None = None  # an axis of length 1 along which a warp has moved the data
    zooms: Sequence[Zoom] = ()  # of the other grids that the draw must suit
    unit: Triple = (1, 1, 1)  # sizes and starts are multiples of this, so that they are whole on those grids
    meant_to_give_signs: tuple[IntensityStep, ...] = ()  # by their transforms' ranges, whatever was drawn

    def __init__(
        self,
        rng: "np.random.Generator",
        sample: Sample,
        grid: Grid,
        spacing_known: bool,
        beside: FirstView | None = None,
    ) -> None:
        self.rng = rng
        self.sample = sample
        self.grid = grid
        self.source_shape = grid.shape
        self.spacing_known = spacing_known
        self.beside = beside  # which this draw must overlap
        self.matrix = _IDENTITY
        self.steps: list[Step] = []
        self.notes: list[Note] = []
        # Every move so far, with the bounds of the input, of each crop and of each run. Only matrices point forwards.
        self._history: list[Link] = []
        self._run_starts: list[int] = []  # places in the history
        self._start_run()

    def _start_run(self) -> None:
        self._first_grid = self.grid
        self._run_starts.append(len(self._history))
        self._history.append(self.grid.bounds)
        self._run_matrix = self._forward = _IDENTITY  # since the run began, and since its last dense field
        self._backward: list[Link] = []
        self._fields: list[tuple[PendingField, int]] = []  # each with its place in the history
        self._sigmas = self._least_sigmas = _SHARP
        self._framed = False

    def suit_zooms(self, declared: Sequence[Zoom]) -> None:
        """A replay may bring an entry that this sample lacks, so all count, unless one of them cannot fit this grid."""
        fit = all(zoom.whole_shape(self.grid.shape) for zoom in declared)
        self.zooms = declared if fit else list({entry.zoom: None for entry in self.sample.arrays if entry.zoom})
        self.unit = common_unit(self.zooms)

    @property
    def units(self) -> tuple[int, ...]:
        """`unit`, for each axis of the grid."""
        return self.unit[-len(self.grid.axes) :]

    def note(self, transform: object, **drawn: Any) -> None:
        """Records what was drawn, for the draw's repr."""
        self.notes.append((type(transform).__name__, drawn))

    def move(self, matrix: Floats, shape: tuple[int, ...] = (), spacing: tuple[float, ...] = ()) -> None:
        """Adds a homogeneous map from this grid's indices to the next one's. Without a `shape`, it is a warp."""
        lifted, grid = matrix if len(matrix) == 4 else lift_matrix(matrix), self.grid
        self._history.append(Linear(lifted))
        if not shape:
            self.warped = True
            if 1 in grid.shape:
                self._watch_flat_axes(np.abs(lifted - np.diag(lifted.diagonal()))[:3].max(axis=1))
        self._forward = _after(self._forward, lifted)
        self._run_matrix = _after(self._run_matrix, lifted) if self._backward else self._forward
        if shape:
            if self.frame is not None:
                self.frame = self.frame @ np.linalg.inv(lifted[-len(grid.axes) - 1 : 3, -len(grid.axes) - 1 : 3])
            if max(shape) > plan.MAX_AXIS:
                raise LimitExceeded(
                    f"the output's shape would be {shape}, and the limit for an axis is {plan.MAX_AXIS}: "
                    "check the sizes and spacings"
                )
            self.grid = grid_of(grid.axes, shape, spacing or grid.spacing)

    def keep_to_grid(self) -> None:
        """Later crops find their place inside the present grid, though the run can still read beyond it."""
        self._history.append(self.grid.bounds)

    def keep_crop_inside(self, anywhere: bool) -> None:
        """The crop just added will move to where the run reads no fill: to any such place, or to the nearest."""
        self._unsettled = _Unsettled(len(self._history) - 2, anywhere, self.notes[-1][1])

    def steer_crop(self, steer: Steer | None, note: dict[str, Any], frame: float, is_promised: bool) -> None:
        """The crop just added will move as `steer` says, when the draw is complete."""
        self._held = steer and _Held(len(self._history) - 2, steer, note, frame, is_promised)

    def let_go_of_crop(self) -> None:
        """What comes next may lose what it was placed for."""
        if (held := self._held) and held.until is None:
            held.until = len(self._history), self.grid.bounds
            if held.is_promised:
                self.settle_crop()
                self._held = None
                self._steer(held)

    def _move_crop(self, place: int, note: dict[str, Any], shift: Floats) -> None:
        start = lift(note["start"], 0) + shift
        note["start"] = tuple(int(each) if each % 1 == 0 else each for each in start[-len(note["start"]) :].tolist())
        matrix = _IDENTITY.copy()
        matrix[:3, 3] = -start
        self._history[place] = Linear(matrix)
        if place >= self._run_starts[-1]:
            self._follow_history()

    def settle_crop(self) -> None:
        """Fixes the place of a crop that was waiting."""
        if self._unsettled is None:
            return
        (place, anywhere, note), self._unsettled = self._unsettled, None
        self._backward_so_far()  # refuses a map that has no inverse
        taps = 1 + any(getattr(entry.target, "interpolation", "") == "cubic" for entry in self.sample.arrays)
        shape, rng = self.grid.bounds.shape, self.rng if anywhere else None
        shift, allows = shift_inside(self._history, place, self._run_starts, shape, taps, rng, self.zooms, self.unit)
        if self._held and self._held.place == place:
            start = np.array(lift(note["start"], 0))
            self._held.allows = lambda starts: allows(starts - start)
        self._move_crop(place, note, shift)

    def _follow_history(self) -> None:
        """Works out the present run again."""
        self._run_matrix = self._forward = _IDENTITY
        self._backward = []
        for link in self._history[self._run_starts[-1] :]:
            if isinstance(link, Linear):
                self._forward, self._run_matrix = (
                    _after(self._forward, link.matrix),
                    _after(self._run_matrix, link.matrix),
                )
            elif isinstance(link, Dense | Planes):
                self._backward, self._forward = [link, *self._backward_so_far()], _IDENTITY

    def cut_frames(self, cut: FramesStep) -> None:
        """It goes just after the last step that cares: one that draws, measures, or would relabel new frames.

        No step but a Lambda cares for their order, so a flip costs no round trip of its own.
        """
        if cut == FramesStep(0, cut.total, cut.total):
            return
        is_inside = 0 <= cut.start <= cut.total - cut.count
        passed = (Run, RelabelStep, IntensityStep) if cut.reverse else (Run, RelabelStep) if is_inside else Run
        place = len(self.steps)
        while place and isinstance(step := self.steps[place - 1], passed):
            place -= 1
            if isinstance(step, Run):
                step.backward = links.on_frames(step.backward, cut.sources)
            elif isinstance(step, IntensityStep):
                step.rows = step.rows[::-1]
        self.steps.insert(place, cut)
        self._history, self._backward = (links.on_frames(each, cut.sources) for each in (self._history, self._backward))
        if self._held:
            self._held.frame = cut.number_of(self._held.frame)
            self._held.cuts += (cut,) * (self._held.until is None)
        self.sample = self.sample.like(cut_frames(self.sample, cut.sources, None))

    def if_cut(self, cut: FramesStep) -> "tuple[DrawBuilder, Patch]":
        """For a search alone: this builder as it would be after that cut along T, and the crop just added."""
        trial = copy.copy(self)
        trial.steps, trial._history = [*self.steps, cut], links.on_frames(self._history, cut.sources)
        trial.sample = self.sample.like(cut_frames(self.sample, cut.sources, None))
        place = len(self._history) - 2
        return trial, Patch(trial._losing(0, place), [*trial._losing(place, None), self.grid.bounds])

    def keep_edges(self) -> None:
        self._framed = self.resized = True

    def smooth_first(self, sigmas: Floats) -> None:
        """Blurs images at the run's input, by what `sigmas` on this grid's axes come to there."""
        self._sigmas = lift(np.hypot(self._sigmas, self._at_input(sigmas)).tolist(), 0.0)

    def smooth_what_is_skipped(self) -> None:
        """Blurs them along the axes that the run's resizing has shrunk by more than 2 in all."""
        if max(self.grid.spacing) <= 2 * min(self._first_grid.spacing):
            return
        first = [self._first_grid.spacing[axis] for axis in self._axes_since(self._run_starts[-1])]
        shrunk = np.divide(self.grid.spacing, first)
        if shrunk.max() > 2 + _ROUNDING:
            sigmas = self._at_input(np.where(shrunk > 2 + _ROUNDING, (shrunk - 1) / 2 / shrunk, 0))
            self._least_sigmas = lift(np.clip(sigmas, self._least_sigmas, LARGEST_SIGMA).tolist(), 0.0)

    def _at_input(self, sigmas: Floats) -> Floats:
        self._backward_so_far()  # refuses a map that has no inverse
        variances: Floats = np.linalg.inv(self._run_matrix[:3, :3]) ** 2 @ np.square(lift(sigmas.tolist(), 0.0))
        return np.sqrt(variances)

    def displace(self, backward: Dense | Planes) -> None:
        self._backward = [backward, *self._backward_so_far()]
        self._forward = _IDENTITY
        self._history.append(backward)
        self.warped = True
        if isinstance(backward, Dense):
            self._watch_flat_axes(backward.field.reach)

    def deform_last(self, field: PendingField) -> None:
        self._fields.append((field, len(self._history)))

    def reach_of_fields(self) -> list[float]:
        """The most voxels that the fields which are still waiting can move along each axis."""
        reaches = [field.reach(self.grid, self._axes_since(place)) for field, place in self._fields]
        return [sum(reach[axis] for reach in reaches) for axis in range(len(self.grid.axes))]

    def add(self, step: IntensityStep | RelabelStep | LambdaStep) -> None:
        self.end_run()
        self.steps.append(step)
        self.ran_lambda |= isinstance(step, LambdaStep)

    def directions(self) -> Floats | None:
        """The step along each of the present grid's axes, as a column of (left-right, front-back, foot-head)."""
        if (geometry := self.sample.geometry) is None or not geometry.is_anatomical:
            return None
        self._backward_so_far()  # refuses a map that has no inverse
        spatial = slice(3 - len(self.grid.axes), 3)
        directions: Floats = geometry.steps @ np.linalg.inv(self._run_matrix @ self.matrix)[spatial, spatial]
        return directions

    def back_to_input(self) -> list[Link]:
        """The chain from the present grid to the sample's grid."""
        earlier = [link for run in reversed(runs_on_last_frames(self.steps, None)) for link in run.backward]
        return [*self._backward_so_far(), *earlier]

    @property
    def has_moved(self) -> bool:
        return len(self._history) > len(self._run_starts)

    @property
    def is_as_given(self) -> bool:
        """Whether the sample's voxels and ids are, and a crop may start at any of them."""
        return not (self.has_moved or self.zooms or self._fields) and RelabelStep not in map(type, self.steps)

    def from_input(self) -> list[Link]:
        """The chain from the sample's grid to the present grid, with the bounds of each grid that holds the data."""
        self._backward_so_far()  # refuses a map that has no inverse
        return list(map(_forwards, self._history))

    def end_run(self) -> None:
        if self._run_matrix is _IDENTITY and not self._backward and not self._fields:
            return
        splines: list[Link] = []
        for field, place in self._fields:
            if spline := field.draw(self.grid, self._axes_since(place)):
                splines.append(spline)
        self._history += splines
        if self._unsettled:
            self.settle_crop()
        backward = [*reversed(splines), *self._backward_so_far()]
        if self._backward:
            backward = links.simplify(backward)
        sigmas = self._sigmas
        if self._least_sigmas is not _SHARP:
            sigmas = lift(list(map(max, sigmas, self._least_sigmas)), 0.0)
        run = Run(self._first_grid.bounds.shape, self.grid.bounds.shape, backward, self._framed, sigmas)
        if (held := self._held) and held.run is None:
            held.run, held.links = run, slice(self._run_starts[-1], len(self._history))
        if (held and held.run is run) or not run.is_identity:
            self.steps.append(run)
            self.matrix = _after(self.matrix, self._run_matrix)
        self._start_run()

    def finish(self) -> None:
        self.end_run()
        if self._held:
            self._steer(self._held)
            self._held = None  # its search refers back to this builder, and such a cycle would keep the sample alive

    def _losing(self, start: int, stop: int | None) -> list[Link]:
        """A part of the history, forwards, with only the bounds beyond which data is lost."""
        return [
            _forwards(link)
            for place, link in enumerate(self._history[start:stop], start)
            if not isinstance(link, Within) or place in self._run_starts
        ]

    def _steer(self, held: _Held) -> None:
        stop, *last = held.until or (None,)
        chain = self._losing(held.place, stop) + last
        if not math.isnan(held.frame):
            chain = links.at_frame(chain, held.frame)
        cut = FramesStep.joined(held.cuts)
        patch = Patch(self._losing(0, held.place), chain, held.allows, cut.sources if cut else None)
        shift, run = held.steer(patch), held.run
        if shift is not None:
            self._move_crop(held.place, held.note, shift)
        if shift is not None and run and held.links:
            # The history's frames are numbered as the last are, and the run's may not be.
            planes = (link for link in run.backward if isinstance(link, Planes))
            run.backward = links.simplify(
                [
                    link.inverted() if isinstance(link, Linear) else next(planes) if isinstance(link, Planes) else link
                    for link in self._history[held.links][::-1]
                    if not isinstance(link, Within)
                ]
            )
            self.steps[self.steps.index(run)] = run = dataclasses.replace(run)  # which forgets what it worked out
            self.matrix = product_of(self._history[: self._run_starts[-1]])
        if run and run.is_identity:
            self.steps.remove(run)

    def _axes_since(self, place: int) -> list[int]:
        """For each axis of the grid, the axis that it was at a place in the history."""
        ndim = len(self.grid.axes)
        sources = list(range(ndim))
        for link in self._history[place:]:
            if isinstance(link, Linear):
                sources = [sources[axis] for axis in _axis_order(link.matrix[3 - ndim : 3, 3 - ndim : 3].tolist())]
        return sources

    @property
    def deep_axes(self) -> str:
        """Those along which the run has more than one plane to read. A crop's one plane has more."""
        grid = self.grid
        if 1 not in grid.shape:
            return grid.axes
        reads_flat = self._run_matrix[3 - len(grid.axes) : 3, :3][:, np.equal(self._first_grid.bounds.shape, 1)]
        return "".join(name for name, n, flat in zip(grid.axes, grid.shape, reads_flat) if n > 1 or not flat.any())

    def _watch_flat_axes(self, movements: Floats) -> None:
        for name, movement in zip(self.grid.axes, movements[-len(self.grid.axes) :]):
            if movement > _ROUNDING and name not in self.deep_axes:
                self.flat_axis_left = name

    def _backward_so_far(self) -> list[Link]:
        if self._forward is _IDENTITY:
            return [Linear(_IDENTITY), *self._backward]
        matrix = Linear(self._forward).inverted()
        if not math.hypot(*matrix.matrix.ravel().tolist()) < 1e30:
            raise InvalidInput(
                "the spatial transforms flatten the image, or their matrix is not finite: check their values"
            )
        return [matrix, *self._backward]


def _forwards(link: Link) -> Link:
    """Of the history."""
    return link if isinstance(link, Linear | Within) else link.inverted()


def _axis_order(rows: list[list[float]]) -> tuple[int, ...]:
    """The input axis that each output axis comes from. Axes stay as they are unless the matrix rules that out."""
    for order in itertools.permutations(range(len(rows))):
        if min([abs(row[axis]) for row, axis in zip(rows, order)]) > _ROUNDING:
            return order
    return tuple(range(len(rows)))


def _after(first: Floats, second: Floats) -> Floats:
    return second if first is _IDENTITY else second.dot(first)
