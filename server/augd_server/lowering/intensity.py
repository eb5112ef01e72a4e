"""The stages that rank voxels or convolve whole axes, as kernel calls."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from fractions import Fraction

from augd_protocol import plan

from ..kernels import networks, records
from ..kernels.profiles import GPU, MEDIAN_KEYS, Profile
from . import fourier
from .calls import KernelCall, on_boxes, on_runs, on_tiles
from .scratch import Scratch
from .table import DTYPES, Placed, Table, as_one_channel, packed_groups

_Median, _Circular = map(records.packer, ("Median", "Circular"))
_Band, _Convolution = map(records.packer, ("Band", "Convolution"))
_Tally, _Narrow = map(records.packer, ("Tally", "Narrow"))

_SEARCH_WORDS = 4 * 2048 + 12  # a `Search` in percentiles.cl
_DIGITS = {"uint8": 1, "int8": 1, "uint16": 2, "int16": 2}  # a float has 3
_FEW_SEARCHES, _MOST_TURNS = 8, 64
_MARGIN = 16  # the widest vector
_NETWORK_COST = 0.1  # of a neighbour, in linear samples
_WARP = 32  # work-items that a GPU runs in step
# In linear samples. A median may count its whole window for each of 32 bits, which a GPU does 32 keys at a time.
_TERM_COST, _NEIGHBOUR_COST, _KEY_COST = 0.02, 0.5, 0.06


def median(stage: plan.Median, source: Placed, target: Placed, table: Table, profile: Profile) -> KernelCall:
    # As many as the keys under their windows leave room for, in whole warps if that is several.
    fits = min(profile.group, *(MEDIAN_KEYS // (z * y) - x + 1 for z, y, x in stage.sizes))
    span = fits - fits % _WARP or fits
    sizes = table.add_numbers("i", [length for size in stage.sizes for length in size])
    source, target, apart = as_one_channel(source, target)
    record = _Median(
        source=source.packed,
        target=target.packed,
        groups=packed_groups(stage.groups),
        sizes=sizes,
        span=span,
        apart=apart,
    )
    window = max(map(math.prod, stage.sizes))
    if profile is GPU:
        return on_boxes("median", table.add(record), target.shape, (1, 1, span), 2 + _KEY_COST * window, profile.group)
    cost = window * (_NETWORK_COST if _has_networks(stage) else _NEIGHBOUR_COST)
    return on_tiles("median", table.add(record), target.shape, cost, profile)


def _has_networks(stage: plan.Median) -> bool:
    return all(y == x and (z * y, x) in networks.WINDOWS for z, y, x in stage.sizes)


def circular(stage: plan.Circular, arrays: Mapping[int, Placed], table: Table, profile: Profile) -> KernelCall:
    def packed(index: int | None) -> bytes:
        return records.ABSENT if index is None else arrays[index]._replace(shape=shape, steps=None).packed

    source = arrays[stage.source]
    channels, z, y, x = source.shape
    shape = (channels, 1, z, y * x) if stage.axis == 0 else source.shape
    length, along_x = source.shape[1 + stage.axis], stage.axis == 2
    folds = 2 - length % 2
    size = 0 if profile is GPU or None in stage.weights else fourier.size_for(length)
    if size:
        rows = table.add(fourier.numbers(stage.weights, size))
    else:
        rows = table.add_rows([row and _by_distance(row, along_x, profile is GPU) for row in stage.weights])
    record = _Circular(
        source=packed(stage.source),
        target=packed(stage.target),
        addend=packed(stage.addend),
        original=packed(stage.original),
        groups=packed_groups(stage.groups),
        keeps_bad=stage.keeps_bad,
        along_x=along_x,
        folds=folds,
        transform=size,
        rows=rows,
        gains=table.add_numbers("f", [sum(row or ()) for row in stage.weights]),
    )
    if size:
        lines = (1, fourier.LINES, length) if along_x else (1, length, fourier.LINES)
        return on_boxes("circular", table.add(record), shape, lines, 1 + size / length, 1)
    folded = (*shape[:3], x // folds) if along_x else (*shape[:2], length // folds, shape[3])
    cost = folds + _TERM_COST * length
    if profile is GPU:
        return on_runs("circular", table.add(record), folded, 1 + along_x, cost)
    return on_tiles("circular", table.add(record), folded, cost, profile)


def _by_distance(weights: list[float], rising: bool, in_pairs: bool) -> list[float]:
    """For each fold, its weights at every distance that a term can have, and a margin for whole vectors to be read."""
    length = len(weights)
    folds = 2 - length % 2
    if folds == 1:
        rows = [weights * 2] + [[0.0] * 2 * length] * in_pairs
    else:
        halves = list(zip(weights, weights[length // 2 :]))
        sums, differences = [(a + b) / 2 for a, b in halves], [(a - b) / 2 for a, b in halves]
        rows = [sums * 2, [*map(operator.neg, differences), *differences]]
    rows = [row[:: 1 if rising else -1] + [0.0] * _MARGIN for row in rows]
    return list(itertools.chain.from_iterable(zip(*rows) if in_pairs else rows))


@functools.lru_cache(maxsize=64)
def _as_share(percentile: float) -> int:
    return round(Fraction(percentile) * 2**62 / 100)


def percentiles(
    stage: plan.Percentiles, source: Placed, target: Placed, table: Table, scratch: Scratch, profile: Profile
) -> Iterator[KernelCall]:
    channels, voxels, groups = source.shape[0], math.prod(source.shape[1:]), stage.groups
    team, length = profile.group, profile.tallied
    parts, bins_cost = -(-voxels // length), _SEARCH_WORDS / 8
    # A search takes more room than a small group's voxels do, so such groups take turns.
    at_once = min(max(channels * voxels // _SEARCH_WORDS, -(-groups.count // _MOST_TURNS), _FEW_SEARCHES), groups.count)
    room = scratch.take("uint32", (at_once, 1, 1, _SEARCH_WORDS))
    shares = list(map(_as_share, stage.percentiles))
    digits = _DIGITS.get(source.dtype, 3)
    for first, digit in itertools.product(range(0, groups.count, at_once), range(-1, digits)):
        count = min(at_once, groups.count - first)
        searches = room._replace(shape=(count, *room.shape[1:])).packed
        if digit >= 0:
            record = _Tally(
                source=source.packed,
                searches=searches,
                groups=packed_groups(groups),
                round=digit,
                first=first,
                parts=parts,
                length=length,
            )
            teams = channels // groups.count * count * parts
            yield KernelCall("tally", table.add(record), teams * team, (min(length, voxels) + bins_cost) / team)
        record = _Narrow(
            searches=searches,
            target=target.packed,
            shares=shares,
            round=digit,
            is_last=digit == digits - 1,
            dtype=DTYPES[source.dtype],
            first=first,
        )
        yield KernelCall("narrow", table.add(record), count * team, bins_cost / team)
    scratch.release(room)


def band(stage: plan.Band, source: Placed, target: Placed, table: Table, profile: Profile) -> KernelCall:
    taps = len(stage.weights) // len(stage.starts)
    record = _Band(
        source=source.packed,
        target=target.packed,
        groups=packed_groups(stage.groups),
        axis=stage.axis,
        taps=taps,
        starts=table.add(stage.starts),
        weights=table.add(stage.weights),
    )
    return on_tiles("band", table.add(record), target.shape, 0.5 + taps / 5, profile)


def convolution(stage: plan.Convolution, source: Placed, target: Placed, table: Table, profile: Profile) -> KernelCall:
    record = _Convolution(
        source=source.packed,
        target=target.packed,
        groups=packed_groups(stage.groups),
        inputs=stage.inputs,
        outputs=target.shape[0] * stage.inputs // source.shape[0],
        size=stage.size,
        leak=min(max(stage.leak, -1e30), 1e30),
        weights=table.add(stage.weights),
    )
    cost = 0.5 + stage.inputs * math.prod(stage.size) / 10
    return on_tiles("convolution", table.add(record), target.shape, cost, profile)
