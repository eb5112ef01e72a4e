"""Applies draws to samples."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from . import _transport
from ._geometry import coordinates, links
from ._geometry.run import Run
from ._planning.planner import Allocate, Planner, allocate_plainly
from ._planning.work import Work
from ._record import Record
from ._samples import dtypes
from ._samples.entries import Coordinates, Gridded, Path
from ._samples.sample import Sample
from ._samples.spacing import find_spacing, spacing_like
from ._samples.targets import Boxes, Image, Label, Vectors
from ._steps import Call, PlannedStep, takes_intensity


class Application:
    """One draw on one sample. A Lambda runs here in the worker, so each one divides the steps into legs."""

    def __init__(self, record: Record, sample: Sample, allocate: Allocate = allocate_plainly) -> None:
        self.record = record
        self.result: Any = None
        self.finished = False
        self._sample = sample
        self._allocate = allocate
        self._steps = iter(record.steps)
        self._call: Call | None = None
        self._is_first_leg = True
        self._spacing = record.source.spacing
        self._results: dict[Path, Any] = {}
        self._more_works: Iterator[Work] | None = None  # of a leg that takes several round trips

    def start_leg(self) -> Work | None:
        works = self._more_works or self._plan_leg()
        work = next(works, None)
        self._more_works = works if work is not None and work.is_part else None
        return work

    def _plan_leg(self) -> Iterator[Work]:
        steps: list[PlannedStep] = []
        self._call = None
        for step in self._steps:
            if isinstance(step, Call):
                self._call = step
                break
            steps.append(step)
        if self._sample.strays and any(isinstance(step, Run) for step in steps):
            for stray in self._sample.strays:
                stray.warn()
        self._results = {entry.path: _moved(entry, steps) for entry in self._sample.coordinates}
        entries = self._sample.gridded
        if not entries:
            return iter(())
        has_swaps = any(isinstance(entry.target, Label) and entry.target.swap for entry in entries)
        planner = Planner(
            {entry: self._final_dtype(entry) for entry in entries},
            steps,
            self.record.border,
            self._is_first_leg and has_swaps and self.record.mirrors,
        )
        return planner.works(self._allocate if self._call is None else allocate_plainly, self._results)

    def finish_leg(self) -> None:
        if self._more_works is not None:
            return
        self._is_first_leg = False
        if self._call is None:
            self.result = self._sample.rebuild(self._results | self._new_spacing(self.record.output.spacing))
            self.finished = True
            return
        record, value = self.record, self._sample.rebuild(self._results | self._new_spacing(self._call.spacing))
        grid = _grid(Sample(value, record.targets, record.axes))
        changed = self._call.function(value, np.random.default_rng(self._call.seed))
        if changed is None:
            raise InvalidInput("a Lambda returned None: its function must return the sample")
        self._sample = Sample(changed, record.targets, record.axes)
        if _grid(self._sample) != grid:
            raise InvalidInput(f"a Lambda must keep shapes, and changed the grid from {grid} to {_grid(self._sample)}")

    def _final_dtype(self, entry: Gridded) -> str:
        target = entry.target
        if isinstance(target, Image) and target.dtype is not None and self._call is None:
            return str(target.dtype)
        floated = isinstance(target, Vectors) or any(takes_intensity(entry, only) for only in self.record.floated)
        if isinstance(target, Image) and target.dtype is not None:
            # Ahead of a Lambda, nothing may be rounded away that the final dtype would keep.
            if dtypes.is_float(target.dtype) and not dtypes.is_float(entry.dtype):
                return "float64" if target.dtype == "float64" else "float32"
            floated |= target.fill != "min" and not dtypes.holds(entry.dtype, target.fill)
        return "float32" if floated and not dtypes.is_float(entry.dtype) else entry.dtype

    def _new_spacing(self, spacing: tuple[float, ...]) -> dict[Path, Any]:
        key, before, self._spacing = self.record.spacing_key, self._spacing, spacing
        found = None if key is None or spacing == before else find_spacing(self._sample.value, key)
        return {} if found is None else {found[0]: spacing_like(found[1], spacing, self.record.output.axes)}


def apply(applications: Sequence[Application]) -> list[Any]:
    """Finishes them all, with one round trip for each leg."""
    unfinished = applications
    while unfinished:
        record = unfinished[0].record
        _transport.run(_works(unfinished), record.server, record.timeout)
        for application in unfinished:
            application.finish_leg()
        unfinished = [application for application in unfinished if not application.finished]
    return [application.result for application in applications]


def _works(applications: Sequence[Application]) -> Iterator[Work]:
    """Plans lazily, so that the device is already busy with the first samples while later ones are planned."""
    return filter(None, (application.start_leg() for application in applications))


def _grid(sample: Sample) -> tuple[int, ...] | None:
    return sample.gridded[0].shape if sample.gridded else None


def _moved(entry: Coordinates, steps: Sequence[PlannedStep]) -> Any:
    runs = [step for step in steps if isinstance(step, Run)]
    chain = list(itertools.chain.from_iterable(links.invert(run.backward) for run in runs))
    grid = runs[-1].shape if runs else None
    if isinstance(entry.target, Boxes):
        return entry.hand_back(coordinates.move_boxes(entry.table, chain, entry.spatial), grid)
    return entry.hand_back(coordinates.move_points(entry.table, chain, len(entry.spatial)), grid)
