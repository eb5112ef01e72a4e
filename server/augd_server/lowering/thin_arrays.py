"""Filters and medians of arrays with very short rows, such as a stack of a few slices that has those last.

The CPU's kernels pay for each row. So they work on a copy whose Y and X are exchanged.
"""

from msgspec.structs import replace

from augd_protocol import plan

from .fusion import Filters
from .table import Placed

Neighbouring = plan.Filter | plan.Median | Filters

_LONGEST_ROW, _LEAST_ASPECT = 24, 4
_EXCHANGED = (0, 2, 1)


def is_thin(array: Placed) -> bool:
    _, _, y, x = array.shape
    return x <= _LONGEST_ROW and y >= _LEAST_ASPECT * x and not array.interleaved


def transposed(step: Neighbouring) -> Neighbouring:
    if isinstance(step, Filters):
        return Filters([replace(stage, axis=_EXCHANGED[stage.axis]) for stage in step.stages])
    if isinstance(step, plan.Filter):
        return replace(step, axis=_EXCHANGED[step.axis])
    return replace(step, sizes=[(z, x, y) for z, y, x in step.sizes])
