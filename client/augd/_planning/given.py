"""Effects that no public transform has, with which adapters match other libraries."""

from collections.abc import Sequence

from augd_protocol import plan

from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple
from .effects import Effect, Measured, first_row, groups_of, rows_for
from .planned_array import PlannedArray


def filter_row(weights: Sequence[Sequence[float]], sharpen: float | None) -> list[float]:
    """Three lengths, then the weights of each of the three axes, then the amount of any sharpening."""
    amount = [] if sharpen is None else [sharpen]
    return [*map(len, weights), *(weight for along in weights for weight in along), *amount]


class GivenFilter(Effect):
    """A separable filter, or with an amount `x + amount * (x - filtered)`. It has one row, from `filter_row`."""

    emits = frozenset({"filter", "pointwise", "sharpen"})

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box.grown([int(length) // 2 for length in first_row(step)[:3]]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        row, sharp = first_row(step), image.on_device()
        rest = row[3:]
        for axis, length in enumerate(map(int, row[:3])):
            weights, rest = rest[:length], rest[length:]
            if weights != [1]:
                source, target = image.advance("float32")
                image.job.stages.append(plan.Filter(source, target, axis, [weights]))
        if rest:
            image.add_operation(plan.Operation("sharpen", [rest], plan.Groups(), [sharp], origin=image.box.start))


class InDeviations(Measured):
    """The operation acts on the standardised image, which is then put back on its own scale."""

    @property
    def emits(self) -> frozenset[str]:
        return super().emits | {"standardize", "restore"}

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        rows, groups = rows_for(step, image.entry), groups_of(image.entry, step.per)
        image.add_operation(plan.Operation("standardize", [[] for _ in rows], groups, inputs))
        standard = image.statistics(groups)
        image.add_operation(plan.Operation(self.operation, rows, groups))
        image.add_operation(plan.Operation("restore", [[] for _ in rows], groups, [standard, *inputs]))


GIVEN_FILTER = GivenFilter("given_filter")
LINEAR_IN_DEVIATIONS = InDeviations("linear_in_deviations", operation="linear")
