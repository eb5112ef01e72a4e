"""The one driver, which takes a batch of draws and their samples to results.

    plan > allocate > run > rebuild

It goes a request at a time. The device is busy with one while the next is planned and copied, and the server's limits
are checked before a request's arrays are copied. Most batches take one round. A Lambda, which runs here, adds another,
and so does a cut along T.
"""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from augd_protocol.errors import InvalidInput
from augd_protocol.limits import Limits
from augd_protocol.plan import Array, Job

from ._drawing.data import DrawData
from ._drawing.randomness import digest
from ._drawing.steps import FramesStep, IntensityStep, LambdaStep, PlannedStep
from ._geometry import coordinates, links
from ._geometry.placing import product_of
from ._geometry.planes import Planes
from ._geometry.run import Run
from ._planning.effects import effect_of, made_by
from ._planning.job_builder import HeaderTooSmall, HostArray, values_of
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
from ._sharing.pools import is_any_shared
from ._sharing.results import ResultBlock
from ._transport.memory import WORTH_A_PLACE, Bytes, InPlace
from ._transport.request import Lost, PendingRequest, TimedOut
from ._transport.session import Session, seconds
from ._warning import loader_workers

# Small samples share a request up to these. Beyond them, it pays more to overlap copying with computing.
_REQUEST_BYTES, _REQUEST_JOBS = 8 * 2**20, 256
_AMONG_WORKERS = 32 * 2**20  # where the others keep the server busy meanwhile
_USUAL_HEADER = Limits().max_header
_ENDINGS = (LambdaStep, FramesStep)
_PLANNED = frozenset(get_args(PlannedStep))
_NO_BUFFERS: Iterator[Bytes] = iter(())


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
        unfinished = list(itertools.filterfalse(Task.rebuild, unfinished))
    return [task.result for task in tasks]


def _requests(tasks: Sequence["Task"], session: Session["Task"]) -> Iterator[PendingRequest["Task"]]:
    jobs: list[Job] = []
    owners, size = [], 0
    most = _AMONG_WORKERS if len(tasks) > 1 and loader_workers() > 1 else _REQUEST_BYTES
    for task in tasks:
        planned = task.plan(session)
        if planned is None or planned.job is None:
            continue
        jobs.append(planned.job)
        owners.append(task)
        size += planned.size
        if size >= most or len(jobs) == _REQUEST_JOBS:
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
            was_lost = request.was_lost
            for task, job in zip(request.owners, request.placed_jobs):
                task.collect(job.arrays, outputs, was_lost)
            seconds["copy out"] += time.perf_counter() - began
    except (Lost, TimedOut) as mishap:
        session.recover(mishap)


def _send(session: Session["Task"], request: PendingRequest["Task"]) -> None:
    places = map(Task.places, request.owners, itertools.repeat(request.was_lost))
    inputs = session.stage(request, list(places) if session.takes_places(request) else [])
    if inputs is not None:
        began = time.perf_counter()
        for task, job in zip(request.owners, request.placed_jobs):
            task.write_inputs(job.arrays, inputs)
        seconds["copy in"] += time.perf_counter() - began
        session.send(request)


class Task:
    """A sample on its way through a draw."""

    result: Any = None
    _next_step = _lambda_seed = 0
    _has_met_swaps = False
    # Of the steps up to the next Lambda or cut along T, which is their `_ending`:
    _ending: LambdaStep | FramesStep | None = None
    _off_scale: Collection[Path] = ()  # the images that they leave on another scale than their fill's

    def __init__(self, draw: DrawData, sample: Sample, allocator: Allocator = NEW_ARRAYS) -> None:
        self.draw = draw
        self._sample = self._given = sample
        self._allocator = self._last_allocator = allocator
        self._spacing = draw.source.spacing
        self._jobs: list[PlannedJob] = []  # those of this round that are still to be collected
        self._results: dict[Path, Any] = {}
        self._allocated: dict[int, tuple[AnyArray, InPlace | None]] = {}  # by the present job's arrays

    def plan(self, session: Session["Task"]) -> PlannedJob | None:
        """The next job. If the last needs only the host, it waits: its copies would make later planning run cold."""
        if not self._jobs:
            self._plan_round(session)
        while len(self._jobs) > 1 and self._jobs[0].job is None:
            self.collect([], _NO_BUFFERS, False)
        return self._jobs[0] if self._jobs else None

    def places(self, was_lost: bool) -> dict[int, InPlace]:
        """Where the server can read the job's inputs as they are, and write its outputs as results."""
        planned, allocator, places = self._jobs[0], self._allocator, {}
        if planned.size >= WORTH_A_PLACE and is_any_shared():
            places = self._places_of_inputs()
        if planned.part is None and not was_lost:
            for number, output in planned.outputs.items():
                if output.nbytes >= allocator.worth_a_place and output.is_result:
                    if number not in self._allocated:
                        self._allocated[number] = allocator.allocate_in_place(*output.wanted)
                    if place := self._allocated[number][1]:
                        places[number] = place
        return places

    def _places_of_inputs(self) -> dict[int, InPlace]:
        planned, places = self._jobs[0], {}
        assert planned.job is not None
        sources = list(planned.sources)
        for at, (each, source) in enumerate(zip(planned.inputs, sources)):
            if planned.job.arrays[each.number].nbytes < WORTH_A_PLACE or each.sent_as != each.dtype:
                continue
            if isinstance(source, HostArray):
                if source.entry is None or not source.entry.is_shared:
                    continue
                source = sources[at] = source.load()
            if place := each.place_of(source):
                places[each.number] = place
        self._jobs[0] = replace(planned, sources=sources)
        return places

    def write_inputs(self, arrays: list[Array], buffers: Iterator[Bytes]) -> None:
        planned = self._jobs[0]
        for each, source in zip(planned.inputs, planned.sources):
            if arrays[each.number].place is None:
                each.write(values_of(source), next(buffers))

    def collect(self, arrays: list[Array], buffers: Iterator[Bytes], was_lost: bool) -> None:
        """Copies a job's outputs out of the transport's buffers, and the host's arrays out of the sample."""
        planned, allocator, results = self._jobs.pop(0), self._allocator, self._results
        if planned.part is not None:
            planned.part.keep(planned, buffers)
            return
        # A lost server may yet write to what was allocated for it.
        allocated, self._allocated = {} if was_lost else self._allocated, {}
        for number, output in planned.outputs.items():
            result, place = allocated.get(number) or (allocator.allocate(*output.wanted), None)
            if place and isinstance(place.file, ResultBlock):
                place.file.is_answered = True
            if arrays[number].place is None:
                output.write_bytes(next(buffers), result)
            results[output.wanted[0]] = result if output.is_as_allocated else output.hand_back(result)
        for output, source in planned.on_host:
            result = allocator.allocate(*output.wanted)
            output.write(values_of(source), result)
            results[output.wanted[0]] = result if output.is_as_allocated else output.hand_back(result)

    def rebuild(self) -> bool:
        """Once a round's jobs are answered, puts its results in the sample's containers, and runs its Lambda.

        Says whether the task is finished.
        """
        if self._jobs:
            if len(self._jobs) > 1 or self._jobs[0].job is not None:
                return False
            self.collect([], _NO_BUFFERS, False)
        ending = self._ending
        if not isinstance(ending, FramesStep):
            spacing = self.draw.output.spacing if ending is None else ending.spacing
            if spacing != self._spacing and self.draw.spacing_key is not None:
                self._spacing = spacing
                self._results |= self._spacing_entry(self.draw.spacing_key)
        if ending is not None:
            self._sample = self._after(ending, self._sample.rebuild(self._results))
            return False
        if self._given.geometry is not None:
            self._results |= self._with_affines()
        self.result = self._sample.rebuild(self._results)
        return True

    def _cut(self, sample: Sample, step: FramesStep, *, before_swap: bool = False) -> Sample:
        check_frames(sample, step.total, self.draw.spacing_key)
        if step.reverse:
            refuse_vectors(sample, reverses_time=True)
        return sample.like(cut_frames(sample, step.sources, self.draw.border, before_swap=before_swap))

    def _next_steps(self, swap_ids: bool) -> list[PlannedStep]:
        """Those up to the next ending."""
        steps: list[PlannedStep] = []
        self._ending, self._results = None, {}
        for step in self.draw.steps[self._next_step :]:
            self._next_step += 1
            if isinstance(step, FramesStep) and all(_may_follow(each, step) for each in steps):
                self._sample = self._cut(self._sample, step, before_swap=swap_ids)
            elif isinstance(step, _ENDINGS):
                self._ending = step
                break
            elif isinstance(step, IntensityStep) and step.maker is not None:
                steps += step.maker[0]._fitted(step, self._sample, digest(self._lambda_seed, self._next_step))
            else:
                steps.append(step)
        self._allocator = self._last_allocator if self._ending is None else NEW_ARRAYS
        return steps

    def _plan_round(self, session: Session["Task"]) -> None:
        draw = self.draw
        swap_ids = False
        if self._sample.swaps and not self._has_met_swaps:  # a Lambda may have made the first entry that has one
            self._has_met_swaps = True
            swap_ids = _mirror(draw.steps[self._next_step :]) if self._next_step else draw.mirrors
        steps: list[Any] = draw.steps if _PLANNED.issuperset(map(type, draw.steps)) else self._next_steps(swap_ids)
        sample = self._sample
        for step in steps:
            if type(step) is Run and (sample.left_behind or len(step.backward) > 1):
                _check_run(step, sample)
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

    def _spacing_entry(self, key: str) -> dict[Path, Any]:
        found = find_spacing(self._sample.value, key)
        return {} if found is None else {found[0]: spacing_like(found[1], self._spacing, self.draw.output.axes)}


def _mirror(steps: Sequence[Any]) -> bool:
    chain = [link for step in steps if isinstance(step, Run) for link in step.backward]
    return bool(np.linalg.det(product_of(chain)) < 0)


def _may_follow(step: PlannedStep, cut: FramesStep) -> bool:
    """Whether it maps all frames' values alike, so that those which the cut drops need not be read."""
    if not isinstance(step, IntensityStep) or len(step.rows) > 1 or not 0 <= cut.start <= cut.total - cut.count:
        return False
    return effect_of(step).scale is not None and not effect_of(step).measures and step.reference is None


def _check_run(run: Run, sample: Sample) -> None:
    if sample.left_behind:
        left_behind.refuse(sample.left_behind)
    if Planes in map(type, run.backward):
        refuse_vectors(sample)
        if frames := links.frames_in(run.backward):
            require_frames(sample, frames)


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
