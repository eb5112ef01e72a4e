"""Moves a crop until what it was centred on outlasts all that comes after the crop."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from augd_protocol.errors import InvalidInput

from . import links
from .box import Floats, Triple
from .links import Corner, Linear, Link, Within
from .placing import Patch, product_of

Shows = Callable[[Floats], bool]  # whether any of some positions is on the same object as the point

_PASSES = 16  # moving inside one grid can move out of another, and a field is not linear
_ROUNDING = 1e-9
_SEEN = 0.499  # a position this near to a voxel's centre takes its id
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


def shift_to_hold(point: Corner, unit: Triple, shows: Shows | None, patch: Patch) -> Floats | None:
    """What to add to the crop's start, in multiples of `unit`, or None if it can stay."""
    chain = patch.chain
    if len(chain) <= 2 or _is_far_inside(chain, point):
        return None
    shift = np.zeros(3)
    with contextlib.suppress(InvalidInput):  # a Deform field that folds takes the point nowhere
        for _ in range(_PASSES):
            if (step := _step_inside(chain, np.array([point]), shift, shows)) is None:
                break
            step /= unit
            # Rounding must leave some step.
            shift += (
                np.where(np.abs(step) == np.abs(step).max(), np.sign(step) * np.ceil(np.abs(step)), step.round()) * unit
            )
    return shift if shift.any() else None


def shift_to_hold_whole(outline: Floats, unit: Triple, patch: Patch) -> Floats | None:
    """The same for an object, along each axis where it fits. Along any other, the patch stays within its span."""
    shift, chain = np.zeros(3), patch.chain
    grids = [
        (chain[:place], np.array(link.shape) - 0.5) for place, link in enumerate(chain) if isinstance(link, Within)
    ]
    with contextlib.suppress(InvalidInput):
        for _ in range(_PASSES):
            before = shift
            for way, ends in grids:
                moved = links.move(way, outline - shift)
                least, most = np.sort([moved.max(axis=0) - ends, moved.min(axis=0) + 0.5], axis=0)
                if np.abs(miss := np.clip(0, least, most)).max() > 1e-6:
                    step = np.linalg.solve(product_of(way)[:3, :3], miss) / unit
                    shift = shift + np.sign(step) * np.ceil(np.abs(step) - 1e-6) * unit
            if shift is before:
                break
    if patch.allows and shift.any():  # as far as it can go and hold no fill
        shifts = np.round(np.linspace(shift, 0, _PASSES) / unit) * unit
        shift = next(iter(shifts[patch.allows(patch.start + shifts)]), shifts[-1])
    return shift if shift.any() else None


def _is_far_inside(chain: Sequence[Link], point: Corner) -> bool:
    low = high = point
    for link in chain:
        if not isinstance(link, Within):
            low, high = link.bound(low, high)
        elif not all(1 <= a <= b <= n - 2 or a == b == 0 for a, b, n in zip(low, high, link.shape)):
            return False
    return True


def _step_inside(chain: Sequence[Link], point: Floats, shift: Floats, shows: Shows | None) -> Floats | None:
    """Towards the first grid that loses the point."""
    moved, linear = point - shift, np.eye(3)
    for place, link in enumerate(chain):
        moved = link.move(moved)
        if isinstance(link, Linear):
            linear = link.matrix[:3, :3] @ linear
        elif isinstance(link, Within):
            last = np.array(link.shape) - 1
            # Across a slanting edge, the voxels that sample the point's own may lie up to one further out.
            margin = np.minimum(1, last / 2)
            miss = moved[0] - np.clip(moved[0], margin, last - margin)
            is_beyond = (moved[0] < -0.5) | (moved[0] >= last + 0.5)
            if not is_beyond.any() and np.abs(miss).max() > _ROUNDING:
                around = np.clip(np.floor(moved) + _CORNERS, 0, last)
                read = links.move(links.invert(chain[:place]), around) + shift
                if np.abs(read - point).max(axis=1).min() <= _SEEN or (shows and shows(read)):
                    continue
            # Along an axis that only shrinks, another place would show a single voxel no better.
            is_bent = not all(isinstance(each, Linear | Within) for each in chain[:place])
            miss *= is_beyond | is_bent | ((np.abs(linear) > _ROUNDING).sum(axis=1) > 1)
            if np.abs(miss).max() > _ROUNDING:
                return np.linalg.solve(linear, miss).astype(np.float64)
    return None
