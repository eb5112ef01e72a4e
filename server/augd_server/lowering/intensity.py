"""The stages that rank voxels, convolve whole axes or mix colours, as kernel calls."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from augd_protocol import plan

from ..kernels import records
from ..kernels.profiles import Profile
from .scratch import Scratch
from .table import Placed, Table

_Median, _Circular, _Recolor = map(records.packer, ("Median", "Circular", "Recolor"))
_Tally, _Narrow, _Groups = map(records.packer, ("Tally", "Narrow", "Groups"))

_SEARCH_WORDS = 4 * 2048 + 12  # a `Search` in percentiles.cl
_DIGITS = 3
_MARGINS = np.zeros((2, 16))  # the widest vector, for each fold
# In linear samples. A median may count its whole window for each of 32 bits, which a GPU reads again each time.
_TERM_COST, _NEIGHBOUR_COST, _COLOUR_COST = 0.02, 2, 8


class OnTiles(NamedTuple):
    """A kernel that is called on each tile of `shape`."""

    kernel: str
    record: bytes
    shape: tuple[int, ...]
    voxel_cost: float


def median(stage: plan.Median, source: Placed, target: Placed, table: Table) -> OnTiles:
    sizes = table.add_numbers("i", [length for size in stage.sizes for length in size])
    record = _Median(source=source.packed, target=target.packed, groups=_packed(stage.groups), sizes=sizes)
    return OnTiles("median", record, target.shape, _NEIGHBOUR_COST * max(map(math.prod, stage.sizes)))


def circular(stage: plan.Circular, source: Placed, target: Placed, addend: Placed | None, table: Table) -> OnTiles:
    channels, z, y, x = source.shape
    shape = (channels, 1, z, y * x) if stage.axis == 0 else source.shape
    length, along_x = source.shape[1 + stage.axis], stage.axis == 2
    folds = 2 - length % 2
    record = _Circular(
        source=source._replace(shape=shape, steps=None).packed,
        target=target._replace(shape=shape, steps=None).packed,
        addend=addend._replace(shape=shape, steps=None).packed if addend else records.ABSENT,
        groups=_packed(stage.groups),
        along_x=along_x,
        folds=folds,
        rows=table.add_rows([row and _by_distance(row, along_x) for row in stage.weights]),
    )
    folded = (*shape[:3], x // folds) if along_x else (*shape[:2], length // folds, shape[3])
    return OnTiles("circular", record, folded, folds + _TERM_COST * length)


def _by_distance(weights: list[float], rising: bool) -> list[float]:
    """For each fold, its weights at every distance that a term can have, and a margin for whole vectors to be read."""
    if len(weights) % 2:
        folds = np.array([weights * 2])
    else:
        with np.errstate(all="ignore"):
            first, second = np.reshape(weights, (2, -1)) / 2
            folds = np.block([[first + second, first + second], [second - first, first - second]])
    numbers: list[float] = np.hstack([folds[:, :: 1 if rising else -1], _MARGINS[: len(folds)]]).ravel().tolist()
    return numbers


def recolor(stage: plan.Recolor, source: Placed, target: Placed, table: Table) -> OnTiles:
    record = _Recolor(
        source=source.packed,
        target=target.packed,
        groups=_packed(stage.groups),
        of_stains=stage.kind == "stain",
        rows=table.add_rows(stage.rows),
    )
    return OnTiles("recolor", record, (target.shape[0] // 3, *target.shape[1:]), _COLOUR_COST)


def percentiles(
    stage: plan.Percentiles, source: Placed, target: Placed, table: Table, scratch: Scratch, profile: Profile
) -> Iterator[tuple[str, int, int, float]]:
    """Each call's kernel, record, units, and the cost of one."""
    channels, voxels, groups = source.shape[0], math.prod(source.shape[1:]), stage.groups
    # A CPU's work-item clears and adds up bins of its own, so it takes many voxels.
    length = profile.measured * (16 if profile.lanes > 1 else 1)
    parts = min(-(-voxels // (profile.group * length)) * profile.group, voxels)
    bins_cost = _SEARCH_WORDS / 8
    searches = scratch.take("uint32", (groups.count, 1, 1, _SEARCH_WORDS))
    shares = [round(Fraction(percentile) * 2**62 / 100) for percentile in stage.percentiles]
    for digit in range(-1, _DIGITS):
        if digit >= 0:
            record = _Tally(
                source=source.packed,
                searches=searches.packed,
                groups=_packed(groups),
                round=digit,
                parts=parts,
                length=length,
            )
            yield "tally", table.add(record), channels * parts, min(length, voxels) + bins_cost * (profile.lanes > 1)
        record = _Narrow(searches=searches.packed, target=target.packed, shares=shares, round=digit)
        yield "narrow", table.add(record), groups.count, bins_cost
    scratch.release(searches)


def _packed(groups: plan.Groups) -> bytes:
    return _Groups(stride=groups.stride, count=groups.count)
