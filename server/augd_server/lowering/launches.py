"""A whole request as launches. Jobs that are at the same kernel share one."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol import plan
from augd_protocol.layout import aligned

from ..kernels.profiles import Profile
from . import fusion, interleaving, shrinking
from .calls import KernelCall
from .scratch import Scratch
from .stages import StageWriter
from .table import Placed, Table

_MOST_RECORDS = 2**15  # NVIDIA allows 65,535 work-groups in the second dimension
# Inverting a field that folds can take 70 times the usual work, and a slab must still end before a GPU's watchdog.
_MAY_SOLVE, _SOLVING_SHARE = ("chained_warp", "positions"), 1 / 8
_is_interleaved = operator.attrgetter("interleaved")


class Launch(NamedTuple):
    """Some units of one kernel, on each of the records that `directory` lists."""

    kernel: str
    directory: int
    records: int
    first_unit: int
    units: int
    cost: float


class Lowered(NamedTuple):
    table: Table
    scratch_bytes: int
    launches: list[Launch]


@np.errstate(all="ignore")  # a job's numbers may be anything
def lower(jobs: Sequence[plan.Job], arrays: Sequence[dict[int, Placed]], reserved: int, profile: Profile) -> Lowered:
    """`arrays` places each job's inputs and outputs, some of which may be in the first `reserved` bytes of scratch."""
    table, scratch = Table(), Scratch(reserved)
    calls = [_lower_job(job, dict(placed), profile, table, scratch) for job, placed in zip(jobs, arrays)]
    if len(calls) == 1:
        return Lowered(table, scratch.size, [_shared_launch([call], table, profile) for call in calls[0]])
    launches = []
    for wave in itertools.zip_longest(*calls):
        # A launch is as wide as its widest record, so only calls of about one width share it.
        alike: dict[tuple[str, int], list[KernelCall]] = {}
        for call in filter(None, wave):
            alike.setdefault((call.kernel, call.units.bit_length()), []).append(call)
        for members in alike.values():
            for start in range(0, len(members), _MOST_RECORDS):
                launches.append(_shared_launch(members[start : start + _MOST_RECORDS], table, profile))
    return Lowered(table, scratch.size, launches)


def lower_gather(target: Placed, first: int, steps: tuple[int, ...], table: Table, profile: Profile) -> Launch:
    writer = StageWriter(profile, table, Scratch(0), {})
    writer.write_gather(target, first, steps)
    return _shared_launch(writer.calls, table, profile)


def slabs(launch: Launch, group: int, turn_cost: Callable[[], float]) -> Iterator[Launch]:
    """Cuts a launch into parts of at most about one turn each."""
    unit_cost, first = launch.cost / launch.units, 0
    share = _SOLVING_SHARE if launch.kernel in _MAY_SOLVE else 1
    if launch.cost < share * turn_cost():
        yield launch
        return
    while first < launch.units:
        units = min(aligned(max(1, int(share * turn_cost() / unit_cost)), group), launch.units - first)
        yield launch._replace(first_unit=first, units=units, cost=units * unit_cost)
        first += units


def _shared_launch(calls: list[KernelCall], table: Table, profile: Profile) -> Launch:
    kernels, records, widths, costs = zip(*calls)
    units = aligned(max(widths), profile.group)
    return Launch(kernels[0], table.add_numbers("I", records), len(calls), 0, units, units * sum(costs))


def _lower_job(
    job: plan.Job, arrays: dict[int, Placed], profile: Profile, table: Table, scratch: Scratch
) -> list[KernelCall]:
    scratch.start_job()
    writer = StageWriter(profile, table, scratch, arrays)
    interleaves = any(map(_is_interleaved, arrays.values()))
    if len(job.stages) == 1 and len(arrays) == len(job.arrays):
        [stage] = job.stages
        if (type(stage) is plan.Warp or type(stage) is plan.Pointwise) and not interleaves:
            writer.write(stage)  # the usual job, which has nothing to fuse or to place
            return writer.calls
    job = shrinking.folded(job, profile)
    steps, mirrors = fusion.fuse(job, profile)
    reads = [step.reads() for step in steps]
    last_read = {index: number for number, read in enumerate(reads) for index in read}
    writer.measured = {step.source for step in steps if type(step) is plan.Statistics}
    given = set(arrays)  # those that do not lie in room of the job's own

    def take_room(index: int) -> Placed:
        given.discard(index)
        arrays[index] = scratch.take(job.arrays[index].dtype, job.arrays[index].shape)
        return arrays[index]

    for number, (step, read) in enumerate(zip(steps, reads)):
        keeps = interleaves and arrays[read[0]].interleaved and interleaving.is_kept(step, profile)
        keeps = keeps and step.writes()[0] not in mirrors and _is_free_to_interleave(step.writes()[0], arrays)
        for index in read if interleaves and not keeps else ():
            if (old := arrays[index]).interleaved and not interleaving.is_read(step, index, old, profile):
                was_given = index in given
                writer.write_copy(old, take_room(index), index)
                if not was_given:
                    scratch.release(old)
        ending = {index for index in read if last_read[index] == number and index not in given}
        if type(step) is plan.Pointwise and step.source in ending and _may_overwrite(step, job, mirrors):
            arrays[step.target] = arrays[step.source]
            ending.remove(step.source)
        to_interleave = {}
        for index in step.writes():
            home, axes = mirrors.get(index, (index, 0))
            if home not in arrays:
                arrays[home] = take_room(home)._replace(interleaved=True) if keeps else take_room(home)
            elif (
                not keeps
                and arrays[home].interleaved
                and (home != index or not interleaving.is_written(step, index, arrays))
            ):
                to_interleave[home] = arrays[home]
                take_room(home)
            if home != index:
                arrays[index] = arrays[home]._replace(mirrored=axes)
        writer.write(step)
        for index, output in to_interleave.items():
            writer.write_copy(arrays[index], output)
            if index not in last_read:
                ending.add(index)
        for index in sorted(ending) if step is not steps[-1] else ():
            scratch.release(arrays[index])
    return writer.calls


def _is_free_to_interleave(index: int, arrays: dict[int, Placed]) -> bool:
    return index not in arrays or arrays[index].interleaved


def _may_overwrite(stage: plan.Pointwise, job: plan.Job, mirrors: dict[int, fusion.Mirror]) -> bool:
    """Working in place halves the memory that a pass touches."""
    source, target = job.arrays[stage.source], job.arrays[stage.target]
    alike = source.dtype == target.dtype and target.role == "temporary"
    return alike and stage.target not in mirrors and stage.reads().count(stage.source) == 1
