"""What results should be, in float64, from SciPy and plain NumPy. It shares no arithmetic with augd."""

import itertools

import numpy as np
from scipy import ndimage

from augd._geometry.links import Spline

SCIPY_MODE = {
    "constant": "grid-constant",
    "wrap": "grid-wrap",
    "nearest": "nearest",
    "reflect": "reflect",
    "mirror": "mirror",
}
PAD_MODE = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


def splines_of(draw):
    (run,) = draw._data.steps
    return [link for link in run.backward if isinstance(link, Spline)]


def spline_field(spline, positions):
    """A drawn field at (ndim, ...) positions, by SciPy's B-spline on the control points."""
    ndim = len(positions)
    counts, shape = spline.control.shape[-ndim:], spline.shape[-ndim:]
    knots = [
        1 + np.clip(along, 0, n - 1) * (count - 3) / (n - 1) if count > 1 else 0 * along
        for along, count, n in zip(positions, counts, shape)
    ]
    control = spline.control[-ndim:].reshape(ndim, *counts).astype(np.float64)
    return np.array([ndimage.map_coordinates(c, knots, order=3, prefilter=False, mode="nearest") for c in control])


def source_positions(draw):
    """Where each output voxel of a one-run draw reads, as (ndim, *shape)."""
    positions = np.indices(draw.shape, np.float64)
    for spline in splines_of(draw) if draw._data.steps else ():
        positions = positions + spline_field(spline, positions)
    back = np.linalg.inv(draw.matrix)
    return np.einsum("ij,j...->i...", back[:-1, :-1], positions) + back[:-1, -1].reshape(-1, *[1] * len(positions))


def at_indices(array, indices, border, fill):
    """The array at whole indices, with np.pad saying what lies beyond it."""
    inside, folded = True, []
    for along, n in zip(indices, array.shape):
        margin = int(np.abs(along).max()) + 1
        inside = inside & (along >= 0) & (along < n)
        folded.append(np.pad(np.arange(n), margin, PAD_MODE.get(border, "edge"))[along + margin])
    values = array[tuple(folded)]
    return np.where(inside, values, np.array(fill).astype(array.dtype)) if border == "constant" else values


def nearest(array, positions, border="constant", fill=0):
    return at_indices(array, np.floor(positions + 0.5).astype(int), border, fill)


def linear(array, positions, border="constant", fill=0):
    return ndimage.map_coordinates(array.astype(np.float64), positions, order=1, mode=SCIPY_MODE[border], cval=fill)


def _taps(array, positions, offsets, kernel, border, fill):
    first = np.floor(positions).astype(int)
    for offset in itertools.product(offsets, repeat=array.ndim):
        indices = first + np.reshape(offset, (-1, *[1] * (positions.ndim - 1)))
        yield at_indices(array, indices, border, fill), kernel(np.abs(positions - indices)).prod(axis=0)


def cubic(array, positions, border="constant", fill=0):
    """Keys' cubic convolution with a = -1/2, which is Catmull-Rom."""

    def kernel(d):
        return np.where(d <= 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)

    taps = _taps(array.astype(np.float64), positions, range(-1, 3), kernel, border, fill)
    return sum(values * weights for values, weights in taps)


def vote(array, positions, border="constant", fill=0):
    """The id with the most linear weight, and how far ahead of the next it is."""
    ids = np.unique(np.append(array, np.array(fill).astype(array.dtype)))
    taps = list(_taps(array, positions, range(2), lambda d: 1 - d, border, fill))
    totals = np.array([sum((values == id_) * weights for values, weights in taps) for id_ in ids])
    ranked = np.sort(totals, axis=0)
    return ids[totals.argmax(axis=0)], ranked[-1] - (ranked[-2] if len(ids) > 1 else 0)


def clear_of_ties(positions, margin=1e-3):
    """Where float32 and float64 must agree on the nearest voxel."""
    return (np.abs(positions - np.floor(positions) - 0.5) > margin).all(axis=0)


def threefry(key, first, second):
    """Threefry-2x32-20, from its paper's description."""
    words = [np.array(first, np.uint64), np.array(second, np.uint64)]
    schedule, mask = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA], 0xFFFFFFFF
    a, b = (words[0] + schedule[0]) & mask, (words[1] + schedule[1]) & mask
    for number in range(20):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[number % 8]
        a = (a + b) & mask
        b = ((b << turn | b >> (32 - turn)) & mask) ^ a
        if number % 4 == 3:
            injection = number // 4 + 1
            a, b = (a + schedule[injection % 3]) & mask, (b + schedule[(injection + 1) % 3] + injection) & mask
    return a, b
