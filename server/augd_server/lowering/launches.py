"""A whole request as launches. Jobs that are at the same kernel share one."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from augd_protocol import plan
from augd_protocol.layout import aligned

from ..kernels.profiles import Profile
from . import fusion, shrinking
from .calls import KernelCall
from .scratch import Scratch
from .stages import StageWriter
from .table import Placed, Table

_MOST_RECORDS = 2**15  # NVIDIA allows 65,535 work-groups in the second dimension
# Inverting a field that folds can take 70 times the usual work, and a slab must still end before a GPU's watchdog.
_MAY_SOLVE, _SOLVING_SHARE = ("chained_warp", "positions"), 1 / 8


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


def lower(jobs: Sequence[plan.Job], arrays: Sequence[dict[int, Placed]], reserved: int, profile: Profile) -> Lowered:
    """`arrays` places each job's inputs and outputs, some of which may be in the first `reserved` bytes of scratch."""
    table, scratch = Table(), Scratch(reserved)
    calls = [_lower_job(job, dict(placed), profile, table, scratch) for job, placed in zip(jobs, arrays)]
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
    directory = table.add_numbers("I", [call.record for call in calls])
    units = aligned(max(call.units for call in calls), profile.group)
    return Launch(calls[0].kernel, directory, len(calls), 0, units, units * sum(call.unit_cost for call in calls))


def _lower_job(
    job: plan.Job, arrays: dict[int, Placed], profile: Profile, table: Table, scratch: Scratch
) -> list[KernelCall]:
    scratch.start_job()
    writer = StageWriter(profile, table, scratch, arrays)
    if len(job.stages) == 1 and isinstance(job.stages[0], plan.Warp) and len(arrays) == len(job.arrays):
        writer.write(job.stages[0])  # the usual job, which has nothing to fuse or to place
        return writer.calls
    job = shrinking.folded(job, profile)
    steps, mirrors = fusion.fuse(job, profile)
    last_read = {index: number for number, step in enumerate(steps) for index in fusion.reads(step)}
    writer.measured = {step.source for step in steps if isinstance(step, plan.Statistics)}
    for number, step in enumerate(steps):
        read = fusion.reads(step)
        ending = {index for index in read if last_read[index] == number and job.arrays[index].role == "temporary"}
        if isinstance(step, plan.Pointwise) and step.source in ending and _may_overwrite(step, job, mirrors):
            arrays[step.target] = arrays[step.source]
            ending.remove(step.source)
        for index in fusion.writes(step):
            home, axes = mirrors.get(index, (index, 0))
            if home not in arrays:
                arrays[home] = scratch.take(job.arrays[home].dtype, job.arrays[home].shape)
            if home != index:
                arrays[index] = arrays[home]._replace(mirrored=axes)
        writer.write(step)
        for index in sorted(ending):
            scratch.release(arrays[index])
    return writer.calls


def _may_overwrite(stage: plan.Pointwise, job: plan.Job, mirrors: dict[int, fusion.Mirror]) -> bool:
    """Working in place halves the memory that a pass touches."""
    alike = job.arrays[stage.source] == job.arrays[stage.target]
    return alike and stage.target not in mirrors and plan.reads(stage).count(stage.source) == 1
