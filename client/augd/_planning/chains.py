"""Writes a run's links for the wire, in coordinates that stay small."""

import numpy as np

from augd_protocol import plan

from .._geometry.box import Box, Floats, Triple, lift, minus
from .._geometry.links import Dense, Linear, Spline, Within
from .._geometry.run import Run, covering
from .work import HostArray, JobBuilder


def chain_on_wire(run: Run, job: JobBuilder, output: Box, source_origin: Triple) -> list[plan.Link]:
    """Takes indices within `output` to positions counted from `source_origin`. Fields are added to the job."""
    low, high = np.array(output.start, np.float64), np.array(output.stop) - 1.0
    origin = output.start
    chain: list[plan.Link] = []
    for link in run.backward:
        is_last = link is run.backward[-1]
        if isinstance(link, Spline):
            chain.append(_spline(link, origin))
        elif isinstance(link, Dense):
            chain.append(_field(link, job, covering(low, high), origin))
        elif isinstance(link, Within):
            chain.append(_bounds(link.shape, 0.5, origin))
        if not is_last:
            low, high = link.bound(low, high)
        if isinstance(link, Linear):
            after = source_origin if is_last else lift([int(min(max(end, 0), plan.MAX_AXIS)) for end in low], 0)
            rows = link.matrix[:3].round() if run.whole_voxels else link.matrix[:3].copy()
            rows[:, 3] += rows[:, :3] @ origin - after
            chain.append(plan.Affine(rows.ravel().tolist()))
            origin = after
    return chain


def _vector(values: Floats) -> plan.Vector:
    z, y, x = values.tolist()
    return z, y, x


def _bounds(shape: Triple, margin: Floats | float, origin: Triple) -> plan.Bounds:
    first = -np.array(origin, np.float64)
    return plan.Bounds(_vector(first - margin), _vector(first + shape - 1 + margin))


def _spline(spline: Spline, origin: Triple) -> plan.Spline:
    control, scale = spline.control.transpose(1, 2, 3, 0), spline.scale
    return plan.Spline(
        lift(control.shape[:3], 1),
        control.astype("<f4", copy=False).tobytes(),
        _vector(scale),
        _vector(scale * origin),
        spline.inverse,
        # What starts this far out cannot end inside the frame, and need not be solved.
        _bounds(spline.shape, spline.reach + 0.51, origin) if spline.inverse else None,
    )


def _field(dense: Dense, job: JobBuilder, read_at: Box, origin: Triple) -> plan.Field:
    values = dense.field.values
    shape = lift(values.shape[1:], 1)
    box = Box.of(shape) if dense.inverse else read_at.grown((1, 1, 1)).clipped(shape)
    host = HostArray(lambda: box.part_of(values), "float32")
    return plan.Field(
        job.add_input(host, "float32", (len(values), *box.shape)), minus(box.start, origin), dense.inverse
    )
