"""One job as kernel calls: which stages share a pass, and where the arrays between them lie."""

import operator

from augd_protocol import plan

from ..kernels.profiles import Profile
from . import fusion, interleaving, shrinking
from .calls import KernelCall
from .scratch import Scratch
from .stages import StageWriter
from .table import Placed, Table

_is_interleaved = operator.attrgetter("interleaved")
_NEVER_REWRITTEN = frozenset([plan.Warp, plan.Pointwise, plan.Median, plan.Coarsen, plan.Circular, plan.Band])


def lower_job(
    job: plan.Job, arrays: dict[int, Placed], profile: Profile, table: Table, scratch: Scratch
) -> list[KernelCall]:
    writer = StageWriter(profile, table, scratch, arrays)
    interleaves = any(map(_is_interleaved, arrays.values()))
    if len(job.stages) == 1 and len(arrays) == len(job.arrays):
        [stage] = job.stages
        takes_any_layout = (
            type(stage) is plan.Pointwise
            and len(stage.reads()) == 1
            and interleaving.is_written(stage, arrays[stage.source])
        )
        if takes_any_layout or (type(stage) in _NEVER_REWRITTEN and not interleaves):
            writer.write(stage)  # the usual job, which has nothing to fuse or to place
            return writer.calls
    if plan.Filter in map(type, job.stages):
        job = shrinking.folded(job, profile)
    steps, mirrors = fusion.fuse(job, profile)
    reads, last_read = [], {}
    for number, step in enumerate(steps):
        reads.append(read := step.reads())
        for index in read:
            last_read[index] = number
        if type(step) is plan.Statistics:
            writer.measured.add(step.source)
    given = set(arrays)  # those that do not lie in room of the job's own
    for number, (step, read) in enumerate(zip(steps, reads)):
        written = step.writes()
        kept = interleaving.kept(step, job, arrays, mirrors, profile) if interleaves else ()
        ending = set()
        for index in read:
            old = arrays[index]
            if old.interleaved and index not in kept and not interleaving.is_read(step, index, old):
                arrays[index] = scratch.take(old.dtype, old.shape)
                writer.write_copy(old, arrays[index], index)
                if index not in given:
                    scratch.release(old)
                given.discard(index)
            if last_read[index] == number and index not in given:
                ending.add(index)
        spare, to_interleave = None, {}
        if type(step) is plan.Pointwise and step.source in ending and _may_overwrite(step, job, mirrors):
            spare = arrays[step.source]
        for index in written:
            home, axes = mirrors.get(index) or (index, 0)
            if (own := arrays.get(home)) is None:
                arrays[home] = spare or scratch.take(job.arrays[home].dtype, job.arrays[home].shape, index in kept)
            elif own.interleaved and index not in kept and (home != index or not interleaving.is_written(step, own)):
                to_interleave[home], arrays[home] = own, spare or scratch.take(own.dtype, own.shape)
                given.discard(home)
            if arrays[home] is spare:
                ending.remove(read[0])
            if home != index:
                arrays[index] = arrays[home]._replace(mirrored=axes)
        writer.write(step)
        for index, output in to_interleave.items():
            writer.write_copy(arrays[index], output)
            if index not in last_read:
                ending.add(index)
        if ending and step is not steps[-1]:
            for index in sorted(ending):
                scratch.release(arrays[index])
    return writer.calls


def _may_overwrite(stage: plan.Pointwise, job: plan.Job, mirrors: dict[int, fusion.Mirror]) -> bool:
    """Working in place halves the memory that a pass touches."""
    alike = job.arrays[stage.source].dtype == job.arrays[stage.target].dtype
    return alike and stage.target not in mirrors and stage.reads().count(stage.source) == 1
