"""Plans the replacement of ids: on the host while a label is there, and otherwise as a stage."""

from collections.abc import Sequence

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._samples import dtypes
from .._samples.targets import Label
from .planned_array import PlannedArray


def add_swap(array: PlannedArray, pairs: Sequence[tuple[int, int]]) -> None:
    """Exchanges a label's ids, or the channels of scores, while they are on the host."""
    entry, both_ways = array.entry, [pair for a, b in pairs for pair in ((a, b), (b, a))]
    if isinstance(entry.target, Label):
        return add_relabel(array, both_ways)
    count, partners = entry.size_of("C"), dict(both_ways)
    if not partners.keys() <= set(range(count)):
        raise InvalidInput(
            f"{entry.name} has {count} channels along C, so not every id in swap={list(pairs)} has one: give it "
            "Scores(swap=[...]) with the pairs of its own channels, or with none"
        )
    assert array.host is not None
    order = [partners.get(channel, channel) for channel in range(count)]
    return array.hold_on_host(array.host.then(lambda values: values.take(order, -4)))


def add_relabel(array: PlannedArray, pairs: Sequence[tuple[int, int]]) -> None:
    dtype = array.dtype
    pairs = [(old, new) for old, new in pairs if dtypes.holds(dtype, old)]
    for _, new in pairs:
        if not dtypes.holds(dtype, new):
            raise InvalidInput(
                f"{array.entry.name} is {dtype}, which cannot hold the id {new}: convert it to a wider dtype"
            )
    if not pairs:
        return
    if array.host is not None:
        array.hold_on_host(array.host.then(lambda values: dtypes.replace_ids(values, dtype, pairs)))
    else:
        bits = [(dtypes.scalar(old, dtype).tobytes(), dtypes.scalar(new, dtype).tobytes()) for old, new in pairs]
        array.job.stages.append(plan.Relabel(*array.advance(None), bits))
