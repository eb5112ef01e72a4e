"""A draw in the making. Transforms add to it, and it folds neighbouring spatial steps into runs."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput, LimitExceeded

from ._geometry import links
from ._geometry.box import Floats, lift, lift_matrix
from ._geometry.links import Dense, Linear, Link, Spline
from ._geometry.run import Run
from ._samples.sample import Sample
from ._steps import Adjustment, Call, Replacement, Step

Note = tuple[str, dict[str, Any]]

_IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Frame:
    """The grid that the content is on at some point in a pipeline."""

    axes: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...]


class Draft:
    def __init__(self, rng: "np.random.Generator", sample: Sample, frame: Frame, spacing_known: bool) -> None:
        self.rng = rng
        self.sample = sample
        self.frame = frame
        self.spacing_known = spacing_known
        self.matrix = _IDENTITY
        self.steps: list[Step] = []
        self.notes: list[Note] = []
        self._start_run()

    def _start_run(self) -> None:
        self._source_shape = lift(self.frame.shape, 1)
        self._run_matrix = self._forward = _IDENTITY  # since the run began, and since its last dense field
        self._backward: list[Link] = []
        self._bends: list[Callable[[Frame], Spline | None]] = []
        self._sigmas = (0.0, 0.0, 0.0)
        self._framed = False

    def note(self, transform: object, **drawn: Any) -> None:
        """Records what was drawn, for the draw's repr."""
        self.notes.append((type(transform).__name__, drawn))

    def move(self, matrix: Floats, **changes: Any) -> None:
        """Adds a homogeneous map from this frame's indices to the next one's, which has `changes`."""
        lifted = lift_matrix(matrix)
        self._forward = _after(self._forward, lifted)
        self._run_matrix = _after(self._run_matrix, lifted) if self._backward else self._forward
        if changes:
            self.frame = dataclasses.replace(self.frame, **changes)
            if max(self.frame.shape) > plan.MAX_AXIS:
                raise LimitExceeded(f"the shape would be {self.frame.shape}, and no axis can pass {plan.MAX_AXIS}")

    def keep_edges(self) -> None:
        self._framed = True

    def smooth_first(self, sigmas: Floats) -> None:
        """Blurs images at the run's input, by what `sigmas` on this frame's axes come to there."""
        back = np.linalg.inv(self._run_matrix[:3, :3])
        variances = np.square(self._sigmas) + back**2 @ np.square(lift(sigmas.tolist(), 0.0))
        self._sigmas = lift(np.sqrt(variances).tolist(), 0.0)

    def displace(self, dense: Dense) -> None:
        self._backward = [dense, *self._backward_so_far()]
        self._forward = _IDENTITY

    def bend_last(self, draw_spline: Callable[[Frame], Spline | None]) -> None:
        """Defers a field until the run's last frame is known."""
        self._bends.append(draw_spline)

    def add(self, step: Adjustment | Replacement | Call) -> None:
        self.end_run()
        self.steps.append(step)

    def back_to_input(self) -> list[Link]:
        """The chain from the present frame to the sample's grid."""
        earlier = [link for step in reversed(self.steps) if isinstance(step, Run) for link in step.backward]
        return [*self._backward_so_far(), *earlier]

    def end_run(self) -> None:
        if self._run_matrix is _IDENTITY and not self._backward and not self._bends:
            return
        splines = [spline for bend in self._bends if (spline := bend(self.frame))]
        backward = links.simplify([*reversed(splines), *self._backward_so_far()])
        run = Run(self._source_shape, lift(self.frame.shape, 1), backward, self._framed, self._sigmas)
        if not run.is_identity:
            self.steps.append(run)
            self.matrix = _after(self.matrix, self._run_matrix)
        self._start_run()

    def _backward_so_far(self) -> list[Link]:
        try:
            matrix = Linear(self._forward).inverted()
        except np.linalg.LinAlgError:
            matrix = Linear(np.full((4, 4), np.nan))
        if not math.hypot(*matrix.matrix.ravel().tolist()) < 1e30:
            raise InvalidInput("the spatial steps flatten the image or send it to infinity: check their values")
        return [matrix, *self._backward]


def _after(first: Floats, second: Floats) -> Floats:
    return second if first is _IDENTITY else second @ first
