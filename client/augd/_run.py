"""The one driver, which takes a batch of draws and their samples to results.

    plan > allocate > run > rebuild

It goes a request at a time. The device is busy with one while the next is planned and copied, and the server's limits
are checked before a request's arrays are copied. Most batches take one round. A Lambda, which runs here, adds another,
and so does a cut along T.
"""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import InvalidInput
from augd_protocol.limits import Limits

from ._drawing.data import DrawData
from ._drawing.randomness import digest
from ._drawing.steps import FramesStep, IntensityStep, LambdaStep, PlannedStep
from ._geometry import coordinates, links
from ._geometry.planes import Planes
from ._geometry.run import Run
from ._planning.effects import made_by
from ._planning.job_builder import HeaderTooSmall
from ._planning.kept_plans import plan_jobs
from ._planning.outputs import NEW_ARRAYS, Allocator, PlannedJob
from ._planning.planner import Circumstances
from ._samples import carried_geometry, containers, left_behind, one_hot
from ._samples.blanks import with_blanks
from ._samples.dtypes import AnyArray
from ._samples.entries import ArrayEntry, CoordinateEntry, Path
from ._samples.frames import check_frames, cut_frames, refuse_vectors, require_frames
from ._samples.sample import Pairs, Sample
from ._samples.spacing import find_spacing, spacing_like
from ._samples.targets import Boxes, Image, Label
from ._sharing.results import ResultBlock
from ._transport.memory import WORTH_A_PLACE, Bytes, InPlace
from ._transport.request import Lost, PendingRequest, TimedOut
from ._transport.session import Session, seconds

# Small samples share a request up to these. Beyond them, it pays more to overlap copying with computing.
_REQUEST_BYTES, _REQUEST_JOBS = 8 * 2**20, 256
_USUAL_HEADER = Limits().max_header
_ENDINGS = (LambdaStep, FramesStep)


def run(tasks: Sequence["Task"]) -> list[Any]:
    """Gives each task's result. All use the server that the first one's draw names."""
    unfinished = tasks
    while unfinished:
        session: Session[Task] = Session(tasks[0].draw.server, tasks[0].draw.timeout)
        with session:
            for request in _requests(unfinished, session):
                session.unsent.append(request)
                while session.unsent:
                    _advance(session)
            while session.unsent or session.in_flight:
                _advance(session)
        for task in unfinished:
            task.rebuild()
        unfinished = [task for task in unfinished if not task.is_finished]
    return [task.result for task in tasks]


def _requests(tasks: Sequence["Task"], session: Session["Task"]) -> Iterator[PendingRequest["Task"]]:
    jobs: list[plan.Job] = []
    owners, size = [], 0
    for task in tasks:
        planned = task.plan(session)
        if planned is None or planned.job is None:
            continue
        jobs.append(planned.job)
        owners.append(task)
        size += planned.size
        if size >= _REQUEST_BYTES or len(jobs) == _REQUEST_JOBS:
            yield PendingRequest(jobs, owners)
            jobs, owners, size = [], [], 0
    if jobs:
        yield PendingRequest(jobs, owners)


def _advance(session: Session["Task"]) -> None:
    """Sends one request if a slot is free, or else takes one reply."""
    try:
        if request := session.admit():
            _send(session, request)
        elif answered := session.receive():
            began, (request, outputs) = time.perf_counter(), answered
            for task, buffers in zip(request.owners, outputs):
                task.collect(buffers, request.was_lost)
            seconds["copy out"] += time.perf_counter() - began
    except (Lost, TimedOut) as mishap:
        session.recover(mishap)


def _send(session: Session["Task"], request: PendingRequest["Task"]) -> None:
    may_place = request.layout.total_bytes >= WORTH_A_PLACE and session.takes_places(request)
    inputs = session.stage(request, [task.places(request.was_lost) for task in request.owners] if may_place else [])
    if inputs is not None:
        began = time.perf_counter()
        for task, buffers in zip(request.owners, inputs):
            task.write_inputs(buffers)
        seconds["copy in"] += time.perf_counter() - began
        session.send(request)


class Task:
    """A sample on its way through a draw."""

    def __init__(self, draw: DrawData, sample: Sample, allocator: Allocator = NEW_ARRAYS) -> None:
        self.draw = draw
        self.result: Any = None
        self.is_finished = False
        self._sample = self._given = sample
        self._last_allocator = allocator
        self._spacing = draw.source.spacing
        self._next_step = self._lambda_seed = 0
        # Of the steps up to the next Lambda or cut along T, which is their `_ending`:
        self._ending: LambdaStep | FramesStep | None = None
        self._is_first = True
        self._off_scale: Collection[Path] = ()  # the images that they leave on another scale than their fill's
        self._jobs: list[PlannedJob] = []  # those that are still to be collected
        self._results: dict[Path, Any] = {}
        # Of the present job, by its arrays:
        self._loaded: dict[int, AnyArray] = {}
        self._allocated: dict[int, tuple[AnyArray, InPlace | None]] = {}

    def plan(self, session: Session["Task"]) -> PlannedJob | None:
        """The next job for the server, or None if the host can finish this round alone."""
        if not self._jobs:
            self._plan_round(session)
        while self._jobs and self._jobs[0].job is None:
            self.collect([], False)
        return self._jobs[0] if self._jobs else None

    def places(self, was_lost: bool) -> dict[int, InPlace]:
        """Where the server can read the job's inputs as they are, and write its outputs as results."""
        planned, allocator, places = self._jobs[0], self._allocator, {}
        assert planned.job is not None
        if planned.size < WORTH_A_PLACE:
            return {}
        arrays = planned.job.arrays
        for each in planned.inputs:
            if (
                arrays[each.number].nbytes >= WORTH_A_PLACE
                and each.sent_as == each.host.dtype
                and each.host.entry is not None
                and each.host.entry.is_shared
            ):
                self._loaded[each.number] = each.host.load()
                places[each.number] = each.place_of(self._loaded[each.number])
        if planned.part is None and not was_lost:
            for number, output in planned.outputs.items():
                if arrays[number].nbytes >= WORTH_A_PLACE and output.is_result:
                    if number not in self._allocated:
                        self._allocated[number] = output.allocate_in_place(allocator)
                    places[number] = self._allocated[number][1]
        return {number: place for number, place in places.items() if place}

    def write_inputs(self, buffers: Sequence[Bytes | None]) -> None:
        for each, buffer in zip(self._jobs[0].inputs, buffers):
            values = self._loaded.pop(each.number, None)
            if buffer is not None:
                each.write(each.host.load() if values is None else values, buffer)

    def collect(self, buffers: Sequence[Bytes | None], was_lost: bool) -> None:
        """Copies a job's outputs out of the transport's buffers, and the host's arrays out of the sample."""
        planned, allocator = self._jobs.pop(0), self._allocator
        # A lost server may yet write to what was allocated for it.
        allocated = {}
        for number, (array, place) in () if was_lost else self._allocated.items():
            allocated[number] = array
            if place and isinstance(place.file, ResultBlock):
                place.file.is_answered = True
        self._allocated = {}
        left = [
            (output, None if buffer is None else output.values_in(buffer), allocated.get(number))
            for (number, output), buffer in zip(planned.outputs.items(), buffers)
        ]
        for output, values, result in itertools.chain(
            left, ((each, host.load(), None) for each, host in planned.on_host)
        ):
            if planned.part is not None:
                assert values is not None
                planned.part.keep(output, values)
                continue
            result = output.allocate(allocator) if result is None else result
            if values is not None:
                output.write(values, result)
            self._results[output.entry.path] = output.entry.hand_back(result, output.result_dtype)

    @property
    def _allocator(self) -> Allocator:
        return self._last_allocator if self._ending is None else NEW_ARRAYS

    def rebuild(self) -> None:
        """Once a round's jobs are collected, puts its results in the sample's containers, and runs its Lambda."""
        if self._jobs:
            return
        ending = self._ending
        if not isinstance(ending, FramesStep):
            spacing = self.draw.output.spacing if ending is None else ending.spacing
            if spacing != self._spacing:
                self._spacing = spacing
                self._results |= self._spacing_entry()
        if ending is None and self._given.geometry is not None:
            self._results |= self._with_affines()
        value = self._sample.rebuild(self._results)
        if ending is None:
            self.result, self.is_finished = value, True
        else:
            self._sample = self._after(ending, value)

    def _cut(self, sample: Sample, step: FramesStep, *, before_swap: bool = False) -> Sample:
        check_frames(sample, step.total, self.draw.spacing_key)
        if step.reverse:
            refuse_vectors(sample, reverses_time=True)
        return sample.like(cut_frames(sample, step.sources, self.draw.border, before_swap=before_swap))

    def _plan_round(self, session: Session["Task"]) -> None:
        draw = self.draw
        swap_ids = self._is_first and bool(self._sample.swaps) and draw.mirrors
        steps: list[PlannedStep] = []
        self._ending, self._is_first = None, False
        for step in draw.steps[self._next_step :]:
            self._next_step += 1
            if isinstance(step, FramesStep) and not steps:
                self._sample = self._cut(self._sample, step, before_swap=swap_ids)
            elif isinstance(step, _ENDINGS):
                self._ending = step
                break
            elif isinstance(step, IntensityStep) and step.maker is not None:
                steps += step.maker[0]._fitted(step, self._sample, digest(self._lambda_seed, self._next_step))
            else:
                steps.append(step)
        sample = self._sample
        if sample.left_behind and any(isinstance(step, Run) for step in steps):
            left_behind.refuse(sample.left_behind)
        for step in steps:
            if isinstance(step, Run) and len(step.backward) > 1 and Planes in map(type, step.backward):
                refuse_vectors(sample)
                if frames := links.frames_in(step.backward):
                    require_frames(sample, frames)
        self._results = {}
        for entry in sample.coordinates:
            swap = sample.swaps.get(entry.path, ()) if swap_ids else ()
            self._results[entry.path] = _moved(entry, steps, swap, None if self._ending else draw.output.shape)
        entries, max_header = sample.arrays, _USUAL_HEADER
        if sample.may_be_one_hot:
            entries = [_as_ids_if_needed(entry, bool(sample.swaps.get(entry.path))) for entry in entries]
        swaps = tuple(sample.swaps.items()) if swap_ids else ()
        while entries and not self._jobs:
            given = Circumstances(draw.border, draw.intensity_only, self._ending is not None, swaps, max_header)
            try:
                self._jobs = plan_jobs(entries, steps, given)
                self._off_scale = self._jobs[-1].off_scale
            except HeaderTooSmall as error:  # this server may allow more than is usual
                session.limits().check(
                    "max_header", error.needed, f"the part of the request's header for {error.cause}'s weights"
                )
                max_header = session.limits().max_header

    def _after(self, ending: LambdaStep | FramesStep, value: Any) -> Sample:
        """Only the job that rescaled an image could rescale its fill. A Lambda may change or restore the scale."""
        sample = self._sample.like(value)
        lost = {*self._off_scale, *(entry.path for entry in sample.arrays if entry.has_lost_fill)}
        suited = {entry.path for entry in sample.arrays if 0 < _outsizes(entry) <= 2}
        if isinstance(ending, LambdaStep):
            self._lambda_seed = ending.seed
            sample = _run_lambda(ending, sample.made_of(containers.unshared(value, self._given.value)))
            sample = with_blanks(sample, self.draw.targets, made_by(self.draw.steps[self._next_step :], sample))
        for entry in sample.arrays:
            entry.has_lost_fill = _outsizes(entry) > (
                2 if entry.path in lost else 20 if entry.path in suited else np.inf
            )
        return sample if isinstance(ending, LambdaStep) else self._cut(sample, ending)

    def _with_affines(self) -> dict[Path, Any]:
        first = 3 - len(self.draw.source.axes)
        matrix, placed = self.draw.matrix[first:, first:], {}
        for entry in filter(carried_geometry.is_meta_tensor, self._given.arrays):
            if entry.affine is not None and entry.path in self._results:
                affine, source = carried_geometry.moved_affine(entry, entry.affine, matrix), entry.source
                placed[entry.path] = carried_geometry.with_affine(
                    self._results[entry.path], type(source), source, affine
                )
        return placed

    def _spacing_entry(self) -> dict[Path, Any]:
        key = self.draw.spacing_key
        found = None if key is None else find_spacing(self._sample.value, key)
        return {} if found is None else {found[0]: spacing_like(found[1], self._spacing, self.draw.output.axes)}


def _as_ids_if_needed(entry: ArrayEntry, has_swap: bool) -> ArrayEntry:
    acts_on_ids = isinstance(entry.target, Label) and (entry.target.smooth or has_swap)
    return one_hot.for_moving(entry, has_swap) if acts_on_ids else entry


def _outsizes(entry: ArrayEntry) -> float:
    """How many times larger its fill is than any of its values."""
    fill = entry.target._fill
    if fill in (0, "min") or not isinstance(entry.target, Image):
        return 0
    return float(np.abs(fill).max() / (np.nanmax(np.abs(entry.probe()), initial=0) or np.inf))


def _run_lambda(step: LambdaStep, before: Sample) -> Sample:
    grid = _grid(before)
    changed = step.function(before.value, np.random.default_rng(step.seed))
    if changed is None:
        raise InvalidInput("a Lambda returned None: its function must return the sample")
    sample = before.made_of(changed)
    if _grid(sample) != grid:
        raise InvalidInput(
            f"a Lambda must keep shapes, but this one changed the spatial shape from {grid} to {_grid(sample)}: use a "
            "crop, Pad or Resize for that"
        )
    return sample


def _grid(sample: Sample) -> tuple[int, ...] | None:
    return sample.arrays[0].grid if sample.arrays else None


def _moved(entry: CoordinateEntry, steps: Sequence[PlannedStep], swap: Pairs, output: tuple[int, ...] | None) -> Any:
    """`output` is the draw's last grid, if these are its last steps."""
    runs, target = [step for step in steps if isinstance(step, Run)], entry.target
    chain = list(itertools.chain.from_iterable(links.invert(run.backward) for run in runs))
    if isinstance(target, Boxes):
        clip_to = output if target.clip else None
        moved = coordinates.move_boxes(entry.table, chain, entry.spatial, target.shape == "ellipsoid", clip_to)
    else:
        moved = entry.table.copy()
        moved[:, entry.columns] = coordinates.move_points(entry.positions, chain, len(entry.spatial), entry.frames)
    return entry.hand_back(entry.swapped(moved, swap), runs[-1].shape if runs else None)
