"""One entry's array on its way through a job."""

import functools
from typing import NamedTuple, TypeVar

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput, LimitExceeded

from .._forking import cached_property
from .._geometry.box import Box, Triple
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .dtype_rule import DtypeRule, is_arithmetic, sampling_method
from .job_builder import HostArray, JobBuilder, Renew, affine_on_wire
from .outputs import Output

_MOST_OPERATIONS = 64
Made = TypeVar("Made")


class SameScale(NamedTuple):
    """New limits for a fill, on a scale that a step has only clipped or stretched a little."""

    low: float
    high: float


class Stretched(SameScale):
    """The same, after a constant factor or offset that is more than a jitter."""


def suits(fill: dtypes.Fill, limits: tuple[float, float]) -> bool:
    return not any(each < limits[0] or each > limits[1] for each in (fill if isinstance(fill, tuple) else (fill,)))


def follows_from_here(fill: dtypes.Fill, before: tuple[float, float] | None, after: object) -> bool:
    """Whether a fill was on the new scale that a step stretches, and so follows no earlier step."""
    return isinstance(after, Stretched) and type(before) is tuple and suits(fill, before)


class PlannedArray:
    """It holds the part `box` of a grid of `shape`: on the host until a stage writes it, then on the device."""

    # A fill that is a number follows the operations that rescale the image, unless it already suits their scale.
    is_fill_off_scale = was_filled = was_filled_on_other_scale = may_be_rescaled = False
    fill_limits: tuple[float, float] | None = None
    _rescalings: tuple[plan.Operation, ...] = ()

    def __init__(self, entry: ArrayEntry, job: JobBuilder, rule: DtypeRule, border: plan.Border) -> None:
        self.entry = entry
        self.job = job
        self.rule = rule
        self.border = entry.target.border or border
        self.shape = entry.whole.stop
        self.box = entry.whole
        self.dtype = entry.dtype
        self.host: HostArray | None = None
        self.changed = False  # whether its least value may no longer be the entry's
        self._index: int | None = None
        self._operations: list[plan.Operation] = []
        self._statistics: dict[tuple[int, plan.Groups], int] = {}

        self.method = sampling_method(entry.target)
        fill = entry.target._fill
        self.fills_with_minimum = fill == "min"
        self._fill: dtypes.Fill = 0 if isinstance(fill, str) else fill
        self.has_scaled_fill = self._fill != 0 and self.border == "constant" and self._fill == self._fill
        if not dtypes.holds(rule.result, self._fill):
            raise InvalidInput(
                f"{entry.name} is {rule.result}, which cannot hold fill={fill}: change the fill, or convert the "
                "array to a dtype that holds it"
            )

    @cached_property
    def _minimum(self) -> float:
        return self.entry.minimum()

    def fill(self, is_reached: bool) -> dtypes.Fill:
        """Finding a minimum reads the whole array, so that is left undone where no fill can be seen."""
        if not (self.fills_with_minimum and is_reached):
            return self._fill
        if self.changed and self.host is not None:
            return dtypes.least_finite(self.host.load(), self.dtype)
        return self._minimum

    def follow_with_fill(self, limits: tuple[float, float] | None) -> None:
        """The last operation maps values alone. If that is to a new scale, a fill there would lie within `limits`."""
        if follows_from_here(self._fill, self.fill_limits, limits):
            self._rescalings = ()
        self._rescalings += (self._operations[-1],)
        if limits is not None:
            self.fill_limits = limits
            self.was_filled_on_other_scale |= self.was_filled and not isinstance(limits, SameScale)
            self.is_fill_off_scale = not suits(self._fill, limits)

    def show_fill(self) -> None:
        """Call if a run reaches the fill."""
        self.entry.require_fill()
        if self.was_filled_on_other_scale and not self.is_fill_off_scale:
            raise InvalidInput(
                f"{self.entry.name} would be padded with fill={self._fill} both before and after it is rescaled, and "
                "one number cannot suit both scales: list the spatial transforms together, or write fill='min'"
            )
        self.was_filled = True

    def fill_on_device(self) -> int | None:
        """Statistics whose minimum is the fill, if only the device can know that."""
        if self.is_fill_off_scale:
            shape = self.entry.channels, 1, 1, 1
            fills = HostArray(functools.partial(np.resize, np.array(self._fill, np.float32), shape), "float32")
            source, target = self.job.add_input(fills, "float32", shape), self.job.add_array("float32", shape)
            self.job.stages.append(plan.Pointwise(source, target, list(self._rescalings), (1, 1, 1)))
            return self._measure(target, plan.Groups(1, self.entry.channels))
        if self.fills_with_minimum and self.changed and self.host is None and is_arithmetic(self.dtype):
            return self.statistics(plan.Groups())
        return None

    def as_output(self, is_whole: bool) -> Output:
        """The output `is_whole` if the rest of its grid is to be filled."""
        final, fill = self.rule.result, None
        if is_whole and self.box.shape != self.shape:
            held_as = self.entry.dtype if self.fills_with_minimum else final
            fill = dtypes.convert(np.atleast_1d(dtypes.stored_fill(self.fill(True), held_as)), held_as, final)
        return Output(self.entry, self.shape, self.box, self.dtype, final, fill)

    def hold_on_host(self, host: HostArray) -> None:
        self.host, self.dtype, self._index = host, host.dtype, None

    def start_blank(self, shape: Triple, box: Box) -> None:
        """Drops its values for zeros, which the device spreads from one voxel."""
        one = self.entry.channels, 1, 1, 1
        source = self.job.add_input(HostArray(functools.partial(np.zeros, one, np.float32), "float32"), "float32", one)
        self.shape, self.box, self.dtype, self.host = shape, box, "float32", None
        self._index = self.job.add_array("float32", (self.entry.channels, *box.shape))
        spread = plan.Layer(source, self._index, "nearest")
        self.job.stages.append(plan.Warp([plan.Affine(np.eye(3, 4).ravel().tolist())], "constant", [spread]))

    def convert_on_host(self, dtype: str) -> None:
        assert self.host is not None
        source = self.dtype
        self.hold_on_host(self.host.then(lambda values: dtypes.convert(values, source, dtype), dtype))

    def make_room_for_fill(self) -> None:
        """Before bits are copied: a fill of -1 suits a uint8 image that is on its way to float32."""
        if self.host is not None and not dtypes.holds(self.dtype, self._fill):
            self.convert_on_host(self.rule.to_hold_fill)

    def on_device(self) -> int:
        """The job's array that holds the present values."""
        if self._index is None:
            assert self.host is not None
            dtype = self.rule.to_send(self.dtype)
            self._index = self.job.add_input(self.host, dtype, (self.entry.channels, *self.box.shape))
            self.dtype = dtype
        if self._operations:
            operations, self._operations = self._operations, []
            source, target = self.advance("float32")
            self.job.stages.append(plan.Pointwise(source, target, operations, self.shape, self.box.start))
        return self._index

    def on_grid_of(self, image: "PlannedArray") -> tuple[int, Triple]:
        """For reading voxel by voxel: an array of the job on the image's grid, and the index at which it starts."""
        source, zoom = self.on_device(), self.entry.zoom_over(image.entry)
        if zoom is None:
            return source, self.box.start
        target = self.job.add_array(self.dtype, (self.entry.channels, *image.box.shape))
        self.job.add_nearest(source, target, affine_on_wire(zoom.matrix, image.box.start, self.box.start))
        return target, image.box.start

    def advance(self, dtype: str | None, box: Box | None = None) -> tuple[int, int]:
        """Declares the array that the next stage writes. Returns that stage's source and target."""
        source = self.on_device()
        self.host, self.dtype, self.box = None, dtype or self.dtype, box or self.box
        self._index = self.job.add_array(self.dtype, (self.entry.channels, *self.box.shape))
        return source, self._index

    def renewed_by(self, renew: Renew | None, made: Made) -> Made:
        """Notes how a stage or an operation of the present step gets another draw's numbers. A warp needs no help."""
        self.job.renewals[id(made)] = renew, self.job.step_number, self.entry
        return made

    def add_operation(self, operation: plan.Operation) -> None:
        """Neighbouring operations share one pass, which is added when their result is first needed."""
        self.require_addressable()
        if self._index is None or len(self._operations) == _MOST_OPERATIONS:
            self.on_device()
        self.host = None
        self._operations.append(operation)

    def require_addressable(self) -> None:
        """For stages that are told where in its grid a box lies."""
        if max(self.shape) > plan.MAX_AXIS:
            raise LimitExceeded(
                f"{self.entry.name} has an axis of {max(self.shape)} voxels, and the limit for an intensity transform "
                f"is {plan.MAX_AXIS}: put a crop before that transform"
            )

    def statistics(self, groups: plan.Groups) -> int:
        return self._measure(self._measurable(), groups)

    def statistics_after(self, operation: plan.Operation, groups: plan.Groups) -> int:
        """Of what the operation would make of the array, which stays as it is."""
        self.require_addressable()
        source, changed = self._measurable(), self.job.add_array("float32", (self.entry.channels, *self.box.shape))
        self.job.stages.append(plan.Pointwise(source, changed, [operation], self.shape, self.box.start))
        return self._measure(changed, groups)

    def _measurable(self) -> int:
        return self.on_device() if is_arithmetic(self.rule.to_send(self.dtype)) else self._float_copy()

    def _measure(self, source: int, groups: plan.Groups) -> int:
        if (source, groups) not in self._statistics:
            target = self.job.add_statistics(groups)
            self.job.stages.append(plan.Statistics(source, target, groups))
            self._statistics[source, groups] = target
        return self._statistics[source, groups]

    def _float_copy(self) -> int:
        """For measuring an array whose own bits must stay as they are."""
        if self.host is None:
            raise InvalidInput(
                f"{self.entry.name} is {self.dtype} with interpolation='nearest', so its statistics cannot be "
                "computed after a resampling: convert it to float32, or put Normalize first"
            )
        return self.job.add_input(self.host, "float32", (self.entry.channels, *self.box.shape))
