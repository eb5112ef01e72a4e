"""Everything that a draw decided, and the settings that applying it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from augd_protocol import plan

from .._geometry.box import Floats
from .._geometry.run import inverse_runs
from .._samples.sample import without_borders
from .builder import Grid, Note
from .maps import cuts_of, runs_on_last_frames, transfer_steps
from .steps import Names, Step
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
        runs = inverse_runs(runs_on_last_frames(self.steps, "cannot be inverted"))
        steps: list[Step] = [*runs, *(cut.inverted() for cut in reversed(cuts_of(self.steps)))]
        return self._onward(self.source, np.eye(4), steps, targets)

    def transfer_to(self, other: "DrawData", targets: Any) -> "DrawData":
        source, shape = self.output.bounds.shape, other.output.bounds.shape
        steps = transfer_steps(self.steps, other.steps, source, shape)
        return self._onward(other.output, other.matrix, steps, targets)

    def _onward(self, grid: Grid, matrix: Floats, steps: Sequence[Step], targets: Any) -> "DrawData":
        """From this draw's output to a grid to which `matrix` takes the input."""
        return replace(
            self, source=self.output, output=grid, matrix=matrix @ np.linalg.inv(self.matrix), steps=list(steps),
            targets=without_borders(targets), border="constant", intensity_only=(),
        )  # fmt: skip
