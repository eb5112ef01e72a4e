"""A whole request as launches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from augd_protocol import plan
from augd_protocol.layout import aligned

from ..kernels.profiles import WORTH_A_THREAD, Profile
from ..kernels.programs import BY_KERNEL, WHOLE_JOBS
from .calls import KernelCall
from .jobs import lower_job
from .scratch import Scratch
from .stages import StageWriter
from .table import Placed, Table

_MOST_RECORDS = 2**15  # NVIDIA allows 65,535 work-groups in the second dimension
# Inverting a field that folds can take 70 times the usual work, and a slab must still end before a GPU's watchdog.
_MAY_SOLVE, _SOLVING_SHARE = ("chained_warp", "positions"), 1 / 8
_KERNELS = {name: number for number, name in enumerate(BY_KERNEL)}
_LARGEST_WHOLE_JOB = 2**21  # in voxels sampled, or words of scratch. A larger one outgrows a core's cache


class Launch(NamedTuple):
    """Some units of one kernel, on each of the records that `directory` lists.

    For `WHOLE_JOBS`, a unit is a job, and `records` is the most threads that may run them.
    """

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
def lower(
    jobs: Sequence[plan.Job], arrays: Sequence[dict[int, Placed]], reserved: int, profile: Profile, threads: int = 0
) -> Lowered:
    """`arrays` places each job's inputs and outputs, some of which may be in the first `reserved` bytes of scratch.

    `threads` are those of the built-in device, whose launches cost little. Its jobs take turns in the same scratch.
    """
    table, calls, end = Table(), [], reserved
    for job, placed in zip(jobs, arrays):
        scratch = Scratch(reserved if threads else end)
        calls.append(lower_job(job, placed.copy(), profile, table, scratch))
        if scratch.size > end:
            end = scratch.size
    if not threads:
        return Lowered(table, end, _in_waves(calls, table, profile))
    numbers: list[int] = []
    starts, cost, most = [0], 0.0, 0.0
    for own in calls:
        own_cost = 0.0
        for kernel, record, units, unit_cost in own:
            numbers += record, _KERNELS[kernel], units
            own_cost += units * unit_cost
        starts.append(4 * len(numbers))
        cost, most = cost + own_cost, max(most, own_cost)
    threads = min(threads, max(1, int(cost / WORTH_A_THREAD)))
    if reserved or max(most, end / 4) > _LARGEST_WHOLE_JOB or len(jobs) < threads or not numbers:
        return Lowered(table, end, [_shared_launch([call], table, profile) for own in calls for call in own])
    first = table.add_numbers("I", numbers)
    directory = table.add_numbers("I", [end, *map(first.__add__, starts)])
    return Lowered(table, end * threads, [Launch(WHOLE_JOBS, directory, threads, 0, len(jobs), cost)])


def _in_waves(calls: list[list[KernelCall]], table: Table, profile: Profile) -> list[Launch]:
    """Jobs that are at the same kernel share a launch."""
    launches = []
    for wave in itertools.zip_longest(*calls):
        # A launch is as wide as its widest record, so only calls of about one width share it.
        alike: dict[tuple[str, int], list[KernelCall]] = {}
        for call in filter(None, wave):
            alike.setdefault((call.kernel, call.units.bit_length()), []).append(call)
        for members in alike.values():
            for start in range(0, len(members), _MOST_RECORDS):
                launches.append(_shared_launch(members[start : start + _MOST_RECORDS], table, profile))
    return launches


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
