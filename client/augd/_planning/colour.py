"""The effect of steps that mix red, green and blue."""

from typing import Literal

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .effects import Effect, groups_of, rows_for
from .planned_array import PlannedArray


class Recoloring(Effect):
    """Each row is the stage's, but for a white of 0, which stands for that of the entry's dtype."""

    emits = frozenset({"recolor"})

    def __init__(self, kind: Literal["hue", "stain"]) -> None:
        super().__init__(kind)
        self._stage_kind = kind

    def check(self, entry: ArrayEntry) -> None:
        if entry.size_of("C") != 3:
            raise InvalidInput(
                f"{self.transform_name}: {entry.name} needs a C axis of red, green and blue, and has "
                f"{entry.size_of('C')} channels: check `axes`, or name the colour images with only=[...]"
            )

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        entry = image.entry
        self.check(entry)
        white = 1.0 if dtypes.is_float(entry.came_as) else float(dtypes.integer_range(entry.came_as)[1])
        rows = [row and [row[0] or white, *row[1:]] for row in rows_for(step, entry)]
        source, target = image.advance("float32")
        image.job.stages.append(plan.Recolor(source, target, self._stage_kind, rows, groups_of(entry, step.per)))
