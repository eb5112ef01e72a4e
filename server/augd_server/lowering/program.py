"""A whole request as launches. Jobs that are at the same kernel share one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augd_protocol import plan
from augd_protocol.layout import Extent, Layout, aligned

from ..device.pace import Pace
from ..device.profiles import Profile
from .records import Placed, Table
from .scratch import Scratch
from .stages import Call, StageWriter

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


class Program(NamedTuple):
    table: bytearray
    scratch_bytes: int
    launches: list[Launch]


def lower(jobs: Sequence[plan.Job], layout: Layout, profile: Profile) -> Program:
    table, scratch = Table(), Scratch()
    extents = {"input": iter(layout.inputs), "output": iter(layout.outputs)}
    calls = [_lower_job(job, extents, profile, table, scratch) for job in jobs]
    launches = []
    for wave in itertools.zip_longest(*calls):
        # A launch is as wide as its widest record, so only calls of about one width share it.
        alike: dict[tuple[str, int], list[Call]] = {}
        for call in filter(None, wave):
            alike.setdefault((call.kernel, call.units.bit_length()), []).append(call)
        for members in alike.values():
            for start in range(0, len(members), _MOST_RECORDS):
                launches.append(_shared_launch(members[start : start + _MOST_RECORDS], table, profile))
    return Program(table.data, scratch.size, launches)


def slabs(launch: Launch, group: int, pace: Pace) -> Iterator[Launch]:
    """Cuts a launch into parts of at most about one turn each."""
    unit_cost, first = launch.cost / launch.units, 0
    share = _SOLVING_SHARE if launch.kernel in _MAY_SOLVE else 1
    while first < launch.units:
        units = min(aligned(max(1, int(share * pace.turn_cost / unit_cost)), group), launch.units - first)
        yield launch._replace(first_unit=first, units=units, cost=units * unit_cost)
        first += units


def _shared_launch(calls: list[Call], table: Table, profile: Profile) -> Launch:
    directory = table.add_numbers("I", [call.record for call in calls])
    units = aligned(max(call.units for call in calls), profile.group)
    return Launch(calls[0].kernel, directory, len(calls), 0, units, units * sum(call.unit_cost for call in calls))


def _lower_job(
    job: plan.Job, extents: dict[str, Iterator[Extent]], profile: Profile, table: Table, scratch: Scratch
) -> list[Call]:
    scratch.start_job()
    arrays = {
        index: Placed(next(extents[array.role]).start, array.dtype, array.shape)
        for index, array in enumerate(job.arrays)
        if array.role != "temporary"
    }
    last_read = {index: number for number, stage in enumerate(job.stages) for index in plan.reads(stage)}
    writer = StageWriter(profile, table, scratch, arrays)
    for number, stage in enumerate(job.stages):
        for index in plan.writes(stage):
            if index not in arrays:
                arrays[index] = scratch.take(job.arrays[index].dtype, job.arrays[index].shape)
        writer.write(stage)
        for index in sorted(set(plan.reads(stage))):
            if last_read[index] == number and job.arrays[index].role == "temporary":
                scratch.release(arrays[index])
    return writer.calls
