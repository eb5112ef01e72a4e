"""Takes class scores back through a draw one box of the input at a time, so that neither grid's are ever whole."""

import dataclasses
from typing import Any

import numpy as np

from ._drawing import swaps
from ._drawing.data import DrawData
from ._geometry import links
from ._geometry.box import Box, lift
from ._geometry.links import Linear
from ._geometry.run import Run
from ._run import Task, run
from ._samples.dtypes import AnyArray
from ._samples.sample import Pairs, Sample
from ._samples.targets import Scores


class InverseInParts:
    """Scores are (C, *spatial), and boxes have three axes. It leaves the exchange of `pairs` to its caller."""

    def __init__(self, draw: DrawData) -> None:
        self._axes = "C" + draw.source.axes
        self._target = Scores(axes=self._axes, swap=[])
        self._inverse = draw.inverse(self._target)
        self._runs = [step for step in self._inverse.steps if isinstance(step, Run)]
        self.is_identity = not self._runs
        self.mirrors = draw.mirrors
        self.input_shape, self.output_shape = lift(draw.source.shape, 1), lift(draw.output.shape, 1)
        blank = Sample({"scores": np.zeros((1,) * len(self._axes))}, {"scores": Scores()}, self._axes)
        swaps.follow_labels(blank, draw.targets, labels_too=True, after=draw.steps)
        self.pairs: Pairs = blank.swaps.get(("scores",), ())

    def reads(self, part: Box) -> Box:
        """The box of the draw's output that a part of its input needs."""
        box = part if self.is_identity else Box.of(part.shape)
        for each in reversed(self._runs_to(part)):
            box = each.reads(box).within(each.readable)
        return box

    def apply(self, scores: Any, part: Box) -> AnyArray:
        """`scores` may be read by slicing, and then only within `reads(part)`."""
        data = dataclasses.replace(self._inverse, steps=list(self._runs_to(part)), spacing_key=None)
        result: AnyArray = run([Task(data, Sample(scores, self._target, self._axes))])[0]
        return result

    def _runs_to(self, part: Box) -> list[Run]:
        if self.is_identity:
            return []
        *earlier, last = self._runs
        shift = np.eye(4)
        shift[:3, 3] = part.start
        backward = links.simplify([Linear(shift), *last.backward])
        return [*earlier, dataclasses.replace(last, shape=part.shape, backward=backward, live=None)]
