"""Everything that a draw decided, and the settings that applying it needs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._geometry.box import Floats
from .._geometry.run import Run, inverse_runs
from .._samples.sample import without_borders
from .builder import Grid, Note
from .steps import FramesStep, LambdaStep, Names, Step
from .swaps import labels_swap


@dataclass(eq=False)
class DrawData:
    source: Grid
    output: Grid
    matrix: Floats  # 4 x 4, from input to output indices
    steps: list[Step]
    notes: list[Note]
    axes: str
    targets: Any
    border: plan.Border
    intensity_only: tuple[Names, ...]  # the `only` of each intensity step in the pipeline, fired or not
    spacing_key: str | None
    server: str | None
    timeout: float
    took_ids_as_image: bool = False  # it was drawn for a single image whose dtype is one of ids

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.matrix) < 0)

    @property
    def exchanges_ids(self) -> bool:
        return labels_swap(self.targets) and self.mirrors

    def inverse(self, targets: Any) -> "DrawData":
        if any(isinstance(step, LambdaStep) for step in self.steps):
            raise InvalidInput(
                "this draw cannot be inverted: it ran a Lambda, and augd cannot know what the function did. Apply "
                "the function outside the pipeline"
            )
        runs: list[Step] = [*inverse_runs([step for step in self.steps if isinstance(step, Run)])]
        runs += [
            FramesStep(-cut.start, cut.total, cut.count) for cut in self.steps[::-1] if isinstance(cut, FramesStep)
        ]
        matrix = np.linalg.inv(self.matrix).astype(np.float64)
        return replace(
            self, source=self.output, output=self.source, matrix=matrix, steps=runs, targets=without_borders(targets),
            border="constant", intensity_only=(),
        )  # fmt: skip
