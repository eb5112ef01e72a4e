"""Effects that sharpen an image, or take medians of it."""

from augd_protocol import plan

from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple, lift
from .effects import Effect, columns, groups_of, rows_for
from .filters import add_blur, radius
from .planned_array import PlannedArray


class Sharpening(Effect):
    """Each row is a sigma for Z, Y and X, and the amount."""

    emits = frozenset({"filter", "pointwise", "sharpen"})

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box.grown([radius(max(sigmas)) for sigmas in columns(step)[:3]]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        rows, groups, sharp = rows_for(step, image.entry), groups_of(image.entry, step.per), image.on_device()
        add_blur(image, [row or (0, 0, 0) for row in rows], groups)
        amounts = [row and row[3:] for row in rows]
        image.add_operation(plan.Operation("sharpen", amounts, groups, [sharp], origin=image.box.start))


class MedianFilter(Effect):
    """Each row is the window's size along Z, Y and X."""

    emits = frozenset({"median"})

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box.grown([int(max(sizes)) // 2 for sizes in columns(step)]).clipped(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        sizes = [lift([int(n) for n in row or (1, 1, 1)], 1) for row in rows_for(step, image.entry)]
        source, target = image.advance("float32")
        image.job.stages.append(plan.Median(source, target, sizes, groups_of(image.entry, step.per)))
