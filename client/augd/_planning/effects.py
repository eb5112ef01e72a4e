"""What an intensity step does: the box that it reads, the stages that it emits, and what a zoom does to its values.

Each transform holds its effect, and writes that effect's `kind` into the steps that it draws. Pickled draws store the
kind, so it never changes. The effects here serve many transforms, and the others are beside their own.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Generic, NamedTuple, get_origin

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._drawing.randomness import digest
from .._drawing.steps import IntensityStep, Row, Step, Three, V
from .._geometry.box import Box, Triple
from .._geometry.zoom import Zoom
from .._samples.entries import ArrayEntry, is_named
from .._samples.sample import Sample
from .._samples.targets import Image, Target
from .planned_array import PlannedArray

_MOST_ROWS_KEPT = 64
_ALL_CHANNELS = plan.Groups()
_BY_KIND: dict[str, "Effect[Any]"] = {}


def effect_of(step: IntensityStep) -> "Effect[Any]":
    if step.kind not in _BY_KIND:
        raise InvalidInput(
            f"this draw has a transform of kind {step.kind!r}, which this release does not have: upgrade augd"
        )
    return _BY_KIND[step.kind]


def as_row(values: tuple[Any, ...]) -> list[float]:
    row: list[float] = []
    for value in values:
        if type(value) is float:
            row.append(value)
        elif isinstance(value, list | tuple):
            row += map(float, value)
        elif value is not None:
            row.append(float(value))
    return row


def reader_of(values: type[V]) -> Callable[[Sequence[float]], V]:
    places: list[int | slice] = []
    start = 0
    kind: Any
    for kind in values.__annotations__.values():
        places.append(
            slice(start, None) if get_origin(kind) is list else slice(start, start + 3) if kind == Three else start
        )
        start += 3 if kind == Three else 1

    def read(row: Sequence[float]) -> V:
        made: V = values(*[row[place] if type(place) is slice or place < len(row) else None for place in places])  # type: ignore[arg-type]
        return made

    return read


def made_by(steps: Sequence[Step], sample: Sample) -> list[Hashable]:
    """The keys of the images that these steps make from nothing but a label that the sample has."""
    replacing = (step for step in steps if isinstance(step, IntensityStep) and effect_of(step).replaces_image)
    whole = (step for step in replacing if all(None not in frame for frame in step.rows))
    return [key for step in whole if sample.named(step.reference) for key in step.only or ()]


class ZoomedGrid(NamedTuple):
    zoom: Zoom
    plain: Triple  # its shape at zoom 1
    shape: Triple


AtZoom = Callable[[V, ZoomedGrid], V]
Limits = tuple[float, float] | None
Scale = Callable[[V, Limits], Limits]


def limits_around(first: float, second: float, is_bounded: bool) -> tuple[float, float]:
    """Where a fill suits a scale. That includes -1 beside values from 0 to 1, and the tails of unclipped values."""
    margin = 1 if is_bounded else 10
    return min(first, second) - margin, max(first, second) + margin


def unchanged(values: V, grid: ZoomedGrid) -> V:
    """The `at_zoom` of values among which there is no length or position."""
    return values


class Effect(abc.ABC, Generic[V]):
    """`values` names the numbers in a row, and `at_zoom` restates them for a grid. Without it, a zoom is refused.

    A fill follows an effect that has a `scale`. That takes the values between which a fill would lie, if they are
    known, and gives those on the image's new scale, or None if the scale stays. One that `undershoots` may take a
    magnitude image a little below 0, as noise and ringing do.
    """

    measures = False  # whether it takes statistics of a whole array
    replaces_image = False  # whether its result owes nothing to the image's values
    renews_values = False  # whether it passes all that depends on a step's values to `PlannedArray.renewed_by`
    # The argument that names another entry for it to read, and the target that this entry must have.
    reference_argument: tuple[str, type[Target]] = ("reference", Image)

    def __init__(
        self,
        kind: str,
        values: type[V],
        *,
        at_zoom: AtZoom[V] | None = None,
        scale: Scale[V] | None = None,
        undershoots: bool = False,
    ) -> None:
        assert kind not in _BY_KIND, f"two effects are of kind {kind!r}"
        self.kind = self.transform_name = kind
        self.at_zoom = at_zoom
        self.scale = scale
        self.undershoots = undershoots
        self.read = reader_of(values)
        _BY_KIND[kind] = self

    def __set_name__(self, transform: type, attribute: str) -> None:
        self.transform_name = transform.__name__  # for messages

    def drawn(self, step: IntensityStep) -> list[V]:
        """For every frame and channel that the step changes."""
        return [self.read(row) for frame in step.rows for row in frame if row is not None]

    def limits_after(self, step: IntensityStep, before: Limits) -> Limits:
        return self.scale and self.scale(self.drawn(step)[0], before)

    def may_give_signs(self, step: IntensityStep) -> bool:
        """Whether values below 0 may be meant after it."""
        if self.scale is None:
            return False
        limits = self.scale(self.drawn(step)[0], None)
        is_open_below = limits is not None and limits[0] < -1  # a scale that ends at 0 admits a fill of -1
        return is_open_below or any(number < 0 for frame in step.rows for row in frame for number in row or ())

    def by_group(self, step: IntensityStep, entry: ArrayEntry) -> list[V | None]:
        return [None if row is None else self.read(row) for row in rows_for(step, entry)]

    def outline(self, step: IntensityStep) -> Hashable:
        """Equal for steps whose values lead to the same stages, or None if no plan with this step is worth keeping."""
        if self.renews_values:
            return ()
        if len(step.rows) * len(step.rows[0]) > _MOST_ROWS_KEPT:
            return None
        return step.number, *[tuple([(row and tuple(row)) or row is None for row in frame]) for frame in step.rows]

    @abc.abstractmethod
    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        """The part of an image that `box` of its result depends on."""

    def reads_of_reference(self, box: Box, grid: Triple) -> Box:
        """The same for the entry `step.reference`, if there is one."""
        return Box.of(grid)

    def read_inputs(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None) -> list[int]:
        """The job's arrays that `emit` reads besides the image. They are taken before the step changes any image."""
        return []

    @abc.abstractmethod
    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        """Adds the stages for one image, which holds at least the box that `reads` asked for."""

    def boxes_before(
        self, step: IntensityStep, after: dict[PlannedArray, Box], grid: Triple
    ) -> dict[PlannedArray, Box]:
        """What each array must hold before the step, for it to hold `after` once the step is done."""
        before = dict(after)
        for image, box in after.items():
            if step.applies_to(image.entry):
                own = image.entry.own_shape(grid)
                before[image] = before[image].union(self.reads(self._step_for(image, step, own), box, own))
                if (reference := self._reference(step, after)) is not None:
                    under, theirs = reference.entry.box_under(image.entry, box), reference.entry.own_shape(grid)
                    before[reference] = before[reference].union(self.reads_of_reference(under, theirs))
        return before

    def add_stages(self, step: IntensityStep, arrays: Sequence[PlannedArray]) -> None:
        images = [array for array in arrays if step.applies_to(array.entry)]
        reference = self._reference(step, arrays) if images else None
        # The reference may be one of the images that are about to change.
        steps = [self._step_for(image, step, image.shape) for image in images]
        inputs = [self.read_inputs(own_step, image, reference) for image, own_step in zip(images, steps)]
        for image, own_step, own_inputs in zip(images, steps, inputs):
            image.changed = True
            self.emit(own_step, image, reference, own_inputs)

    def follow_with_fills(self, step: IntensityStep, arrays: Sequence[PlannedArray]) -> None:
        for image in arrays if self.scale else ():
            if self.scale and image.has_scaled_fill and step.applies_to(image.entry):
                image.may_be_rescaled = True
                image.follow_with_fill(self.limits_after(step, image.fill_limits))

    def require_zoomable(self, image: str) -> None:
        if self.at_zoom is None:
            raise InvalidInput(
                f"{self.transform_name} cannot act on {image}, which has a zoom: leave that image out with only=[...], "
                "or with intensity=False"
            )

    def _step_for(self, image: PlannedArray, step: IntensityStep, own_grid: Triple) -> IntensityStep:
        """The step with its lengths in the image's own voxels. It was drawn in those of zoom 1."""
        zoom = image.entry.zoom
        if zoom is None:
            return step
        self.require_zoomable(image.entry.name)
        assert self.at_zoom is not None
        zoomed = ZoomedGrid(zoom, zoom.inverse.of_shape(own_grid), own_grid)
        rows = [[row and as_row(self.at_zoom(self.read(row), zoomed)) for row in frame] for frame in step.rows]
        return dataclasses.replace(step, rows=rows)

    def _reference(self, step: IntensityStep, arrays: Collection[PlannedArray]) -> PlannedArray | None:
        if step.reference is None:
            return None
        argument, target = self.reference_argument
        given = f"{self.transform_name}: {argument}={step.reference!r}"
        found = [array for array in arrays if is_named(array.entry.path, step.reference)]
        if len(found) != 1 or not isinstance(found[0].entry.target, target):
            raise InvalidInput(f"{given} must name one entry of the sample that is an augd.{target.__name__}")
        if found[0].entry.empty_shape:
            raise InvalidInput(f"{given} names {found[0].entry.name}, which is empty: name another entry")
        return found[0]


class Pointwise(Effect[V]):
    """One of the server's operations, by default that called `kind`, which maps each voxel by the step's values."""

    renews_values = True

    def __init__(
        self,
        kind: str,
        values: type[V],
        *,
        operation: str | None = None,
        at_zoom: AtZoom[V] | None = None,
        scale: Scale[V] | None = None,
        undershoots: bool = False,
    ) -> None:
        super().__init__(kind, values, at_zoom=at_zoom, scale=scale, undershoots=undershoots)
        self.operation = operation or kind

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        blank = plan.Operation(self.operation, [], groups_of(image.entry, step.per), inputs)
        image.add_operation(image.renewed_by(self._with_values, self._with_values(blank, step, image.entry)))

    def _with_values(self, operation: plan.Operation, step: IntensityStep, entry: ArrayEntry) -> plan.Operation:
        rows, key = rows_for(step, entry), self.key(step, entry)
        return plan.Operation(operation.kind, rows, operation.groups, operation.arrays, key)

    def key(self, step: IntensityStep, entry: ArrayEntry) -> tuple[int, int]:
        """The key of the operation's random numbers."""
        return 0, 0


class Noisy(Pointwise[V]):
    """An operation with random numbers of its own for each image, whichever others are in the sample."""

    def key(self, step: IntensityStep, entry: ArrayEntry) -> tuple[int, int]:
        return divmod(digest(step.number, tuple(map(str, entry.path))) % 2**64, 2**32)


class Measured(Pointwise[V]):
    """An operation that is given the statistics of the whole image, or of the step's reference."""

    measures = True

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return Box.of(grid) if step.reference is None else box

    def read_inputs(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None) -> list[int]:
        measured = reference or image
        check_groups(image.entry, measured.entry, step.per)
        return [measured.statistics(groups_of(measured.entry, step.per))]


def groups_of(entry: ArrayEntry, per: str) -> plan.Groups:
    if not per:
        return _ALL_CHANNELS
    return plan.Groups(entry.size_of("C") if per == "T" else 1, math.prod(map(entry.size_of, per)))


def check_groups(image: ArrayEntry, reference: ArrayEntry, per: str) -> None:
    theirs, ours = (tuple(map(entry.size_of, per)) for entry in (reference, image))
    if theirs != ours and math.prod(theirs) != 1:
        raise InvalidInput(
            f"with per={per!r}, {image.name} has the lengths {ours} along those axes, but its reference, "
            f"{reference.name}, has {theirs}: drop `per`, or name a reference with the same channels"
        )


def rows_for(step: IntensityStep, entry: ArrayEntry) -> list[Row]:
    """A row for each of the entry's groups."""
    if not step.per:
        return step.rows[0][:1]
    frames, channels = (entry.size_of(axis) if axis in step.per else 1 for axis in "TC")
    if not step.drawn_per:
        return [step.rows[0][0]] * (frames * channels)
    if frames > len(step.rows) or channels > len(step.rows[0]):
        raise InvalidInput(
            f"this draw has values for {len(step.rows)} time frames and {len(step.rows[0])} channels, but "
            f"{entry.name} has {frames} and {channels}: make the draw from the sample that has the most"
        )
    return [row for frame in step.rows[:frames] for row in frame[:channels]]
