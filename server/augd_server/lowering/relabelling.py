"""The replacement of ids as a kernel call."""

from augd_protocol import plan

from ..kernels import records
from ..kernels.profiles import Profile
from .calls import KernelCall, on_tiles
from .table import Placed, Table

_Relabel = records.packer("Relabel")
_FEW_PAIRS = 8  # trying each takes less time than looking a voxel up
_SPARSEST = 16  # ids in a list of all, for each that changes
_PAIR_COST = 0.1


def lower(stage: plan.Relabel, source: Placed, target: Placed, table: Table, profile: Profile) -> KernelCall:
    pairs = sorted({source.words(old)[::-1]: source.words(new) for old, new in stage.pairs}.items())
    words = [word for (high, low), new in pairs for word in (low, high, *new)]
    is_listed = len(pairs) > _FEW_PAIRS and not any(words[1::2]) and words[-4] < _SPARSEST * len(pairs) + 256
    if is_listed:
        words = list(range(words[-4] + 1))
        for (_, old), (new, _) in pairs:
            words[old] = new
    record = _Relabel(
        source=source.packed,
        target=target.packed,
        table=table.add_numbers("I", words),
        pairs=len(pairs),
        listed=len(words) if is_listed else 0,
    )
    cost = 1 if is_listed else 0.5 + _PAIR_COST * min(len(pairs), 64)
    return on_tiles("relabel", table.add(record), target.shape, cost, profile)
