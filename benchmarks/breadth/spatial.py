"""Other libraries' ways to do the work of the spatial transforms.

A stage takes the form of its input and gives its ways by name. A way is a function from a sample to a sample, and may
give views. None changes its input, and none converts the layout: OpenCV reads interleaved channels as they are, and
planar ones plane by plane.
"""

import functools
import itertools
import math
import random

import cv2
import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch.nn import functional


def stage(function):
    """Turns `function(form, *arguments)` into `function(*arguments)(form)`."""
    return lambda *arguments, **options: lambda form: function(form, *arguments, **options)


def cast(x, dtype):
    """Rounds and saturates, if `dtype` is an integer one."""
    if x.dtype == dtype or np.dtype(dtype).kind == "f":
        return x.astype(dtype, copy=False)
    return scaled(x, 1, 0, dtype)


def flat(x):
    """As a matrix of one channel, for OpenCV's pointwise functions."""
    return x.reshape(-1, math.prod(x.shape[-2:]) if x.ndim > 2 else x.shape[-1])


def depth(dtype):
    return getattr(cv2, f"CV_{8 * np.dtype(dtype).itemsize}{np.dtype(dtype).kind.replace('i', 's').upper()}")


def scaled(x, factor, offset, dtype):
    """`x * factor + offset` and the cast, in one pass."""
    matrix = flat(x)
    return cv2.addWeighted(matrix, float(factor), matrix, 0, float(offset), dtype=depth(dtype)).reshape(x.shape)


def by_plane(f, function, x, size=None):
    """Calls OpenCV's `function(plane, dst=...)` for each YX plane. `size` is that of the resulting planes."""
    lead = x.ndim - 2 - (f.layout == "last" and x.ndim > f.ndim)
    out = np.empty((*x.shape[:lead], *(size or x.shape[lead : lead + 2]), *x.shape[lead + 2 :]), x.dtype)
    for index in itertools.product(*map(range, x.shape[:lead])):
        function(x[index], dst=out[index])
    return out


def along_z(f, function, x, length=None):
    """Calls OpenCV's `function(matrix, dst=...)` on each volume, as a matrix with a row for each plane."""
    lead = int(f.layout == "first" and x.ndim > f.ndim)
    out = np.empty((*x.shape[:lead], length or x.shape[lead], *x.shape[lead + 1 :]), x.dtype)
    for source, result in zip(x, out) if lead else [(x, out)]:
        function(source.reshape(len(source), -1), dst=result.reshape(len(result), -1))
    return out


def through_torch(f, function, x):
    """Calls `function` on a floating view or copy of `x` as a batch of one, with the channels first."""
    tensor = torch.from_numpy(x.astype(np.result_type(x.dtype, np.float32), copy=False))
    if x.ndim == f.ndim:
        return cast(function(tensor[None, None])[0, 0].numpy(), x.dtype)
    axis = f.axes.index("C")
    return np.moveaxis(cast(function(tensor.movedim(axis, 0)[None])[0].numpy(), x.dtype), 0, axis)


def _axes(f, name):
    return f.spatial if name == "image" else tuple(range(f.ndim))


def _entries(function, draw=tuple):
    """A way that draws once, and calls `function(array, name, *drawn)` for each entry."""

    def way(sample):
        drawn = draw()
        return {name: function(x, name, *drawn) for name, x in sample.items()}

    return way


def cut(f, sample, start, size):
    box = tuple(slice(first, first + length) for first, length in zip(start, size))
    return {name: x[f.full(box, slice(None)) if name == "image" else box] for name, x in sample.items()}


def place(f, sample, size, p_foreground):
    """Where a patch starts."""
    if random.random() >= p_foreground:
        return [random.randint(0, n - length) for n, length in zip(f.shape, size)]
    # Counting by rows finds a voxel without listing them all.
    rows = sample["label"].reshape(len(sample["label"]), -1)
    [row] = random.choices(range(len(rows)), [cv2.countNonZero(each) + 1e-9 for each in rows])
    voxels = np.flatnonzero(rows[row] > 0)
    centre = (row, *np.unravel_index(random.choice(voxels) if len(voxels) else 0, f.shape[1:]))
    return [min(max(at - length // 2, 0), n - length) for at, n, length in zip(centre, f.shape, size)]


@stage
def crop(f, size, start=None, p_foreground=0):
    return {"NumPy": lambda sample: cut(f, sample, start or place(f, sample, size, p_foreground), size)}


@stage
def pad(f, multiple):
    widths = [(-n % multiple // 2, -n % multiple - -n % multiple // 2) for n in f.shape]
    ways = {"NumPy": _entries(lambda x, name: np.pad(x, f.full(widths, (0, 0)) if name == "image" else widths))}
    if f.ndim == 2:
        size = [n + sum(width) for n, width in zip(f.shape, widths)]

        def border(plane, dst):
            cv2.copyMakeBorder(plane, *widths[0], *widths[1], cv2.BORDER_CONSTANT, dst)

        ways["OpenCV"] = _entries(lambda x, name: by_plane(f, border, x, size))
    return ways


@stage
def reorder(f, flips=False, turns=False, transposes=False):
    """Flips, quarter turns in YX and permutations of the axes, merged into one copy."""

    def draw():
        order = random.sample(range(f.ndim), f.ndim) if transposes else list(range(f.ndim))
        mirrored = [flips and random.random() < 0.5 for _ in order]
        if turns and (k := random.randrange(4)):
            order[-2:] = order[-2:][:: -1 if k % 2 else 1]
            mirrored[-2:] = mirrored[-2] ^ (k < 3), mirrored[-1] ^ (k > 1)
        return order, [axis for axis in range(f.ndim) if mirrored[axis]]

    def permuted(x, axes, order):
        full = list(range(x.ndim))
        full[axes[0] : axes[-1] + 1] = [axes[axis] for axis in order]
        return x.transpose(full)

    def with_numpy(x, name, order, mirrored):
        axes = _axes(f, name)
        return np.flip(permuted(x, axes, order), [axes[axis] for axis in mirrored])

    def with_torch(x, name, order, mirrored):
        axes, signed = _axes(f, name), x.view(np.int16) if x.dtype == np.uint16 else x
        tensor = torch.from_numpy(permuted(signed, axes, order))
        return (tensor.flip([axes[axis] for axis in mirrored]) if mirrored else tensor).numpy().view(x.dtype)

    def with_opencv(x, name, order, mirrored):
        axes, y = _axes(f, name), f.ndim - 2
        swapped = order[-2] > order[-1]
        x = permuted(x, axes, [*order[:-2], *sorted(order[-2:])])
        x = np.flip(x, axes[0]) if y and 0 in mirrored else x
        code = {(True, True): -1, (True, False): 0, (False, True): 1}.get((y in mirrored, y + 1 in mirrored))

        def plane(source, dst):
            source = cv2.transpose(source, dst) if swapped else source
            if code is not None:
                cv2.flip(source, code, dst)

        size = [f.shape[axis] for axis in order[-2:]]
        return by_plane(f, plane, x, size) if swapped or code is not None else x

    ways = {"NumPy": with_numpy, "torch": with_torch, "OpenCV": with_opencv}
    return {name: _entries(way, draw) for name, way in ways.items()}


def _interpolation(name):
    return cv2.INTER_LINEAR if name == "image" else cv2.INTER_NEAREST


def _remap(f, sample, grid):
    """`grid` has x, y and z in its last axis: in voxels in 2D, and from -1 to 1 in 3D."""

    def entry(x, name):
        if f.ndim == 2:
            remap = functools.partial(cv2.remap, map1=grid.numpy(), map2=None, interpolation=_interpolation(name))
            return by_plane(f, remap, x, grid.shape[:2])
        mode = "bilinear" if name == "image" else "nearest"
        return through_torch(f, lambda t: functional.grid_sample(t, grid[None].to(t), mode, align_corners=True), x)

    return {name: entry(x, name) for name, x in sample.items()}


def _to_grid(f, places):
    """From indices in the order of the axes."""
    places = places if f.ndim == 2 else places * (2 / (np.array(f.shape) - 1)) - 1
    return torch.from_numpy(places[..., ::-1].astype(np.float32, order="C"))


@stage
def deform(f, field):
    grid = _to_grid(f, np.moveaxis(np.indices(f.shape) + field, 0, -1))
    return {"OpenCV" if f.ndim == 2 else "torch": lambda sample: _remap(f, sample, grid)}


@stage
def warp(
    f,
    degrees=0,
    scale=None,
    shift=0,
    shear=0,
    elastic=0,
    knots=5,
    size=None,
    p_foreground=0,
    in_plane=False,
    fixed=None,
):
    """One linear resampling for a random crop, an affine map and an elastic field, or for a `fixed` matrix."""
    size, moved = size or f.shape, range(f.ndim)[-2 if in_plane else 0 :]
    centre = (np.array(size) - 1) / 2

    def draw(sample):
        """The matrix and the offset that take an output index to an input index."""
        if fixed is not None:
            return fixed[:-1, :-1], fixed[:-1, -1]
        matrix = np.eye(f.ndim) / (random.uniform(*scale) if scale else 1)
        for first, second in itertools.combinations(moved, 2) if degrees or shear else ():
            angle, turn = math.radians(random.uniform(-degrees, degrees)), np.eye(f.ndim)
            turn[first, first] = turn[second, second] = math.cos(angle)
            turn[first, second], turn[second, first] = random.uniform(-shear, shear) - math.sin(angle), math.sin(angle)
            matrix = matrix @ turn
        start = [at + random.uniform(-shift, shift) for at in place(f, sample, size, p_foreground)]
        return matrix, start + centre - matrix @ centre

    def affine(x, name, rows, size):
        flags = _interpolation(name) | cv2.WARP_INVERSE_MAP
        return by_plane(f, functools.partial(cv2.warpAffine, M=rows, dsize=size[::-1], flags=flags), x, size)

    def by_planes(sample):
        matrix, offset = draw(sample)
        rows = np.column_stack([matrix[:-3:-1, :-3:-1], offset[:-3:-1]])
        sample = {name: affine(x, name, rows, size[-2:]) for name, x in sample.items()}
        if f.ndim == 2 or in_plane:
            return sample
        places = np.arange(size[0]) * matrix[0, 0] + offset[0]
        return {name: along_z(f, _blend(places, name), x, size[0]) for name, x in sample.items()}

    knots = knots if elastic else 2
    coarse = np.stack(np.meshgrid(*[np.linspace(0, n - 1, knots) for n in size], indexing="ij"), -1)
    spline = CubicSpline(np.linspace(0, 1, knots), np.eye(knots))
    bases = [torch.from_numpy(spline(np.linspace(0, 1, n))).float() for n in size]

    def by_grid(sample):
        """The map is made at the knots, and a matrix product for each axis enlarges it."""
        matrix, offset = draw(sample)
        grid = _to_grid(f, (coarse + np.random.uniform(-elastic, elastic, coarse.shape)) @ matrix.T + offset)
        for axis in reversed(range(f.ndim)):
            grid = bases[axis] @ grid.reshape(knots**axis, knots, -1)
        return _remap(f, sample, grid.reshape(*size, f.ndim))

    ways = {"OpenCV remap" if f.ndim == 2 else "torch": by_grid}
    if not elastic and (f.ndim == 2 or in_plane or not (degrees or shear or fixed is not None)):
        ways["OpenCV"] = by_planes
    return ways


def _blend(places, name):
    """Interpolates between the rows of a matrix, with zeros beyond them."""

    def blend(rows, dst):
        for place, out in zip(places.tolist() if name == "image" else np.rint(places).tolist(), dst):
            below, share = int(place // 1), place % 1
            first, second = (
                (0 <= row < len(rows)) * weight for row, weight in [(below, 1 - share), (below + 1, share)]
            )
            cv2.addWeighted(rows[below % len(rows)], first, rows[(below + 1) % len(rows)], second, 0, out)

    return blend


def resized(f, x, size, interpolation):
    """With OpenCV, in the planes and then along Z."""
    x = by_plane(f, functools.partial(cv2.resize, dsize=size[:-3:-1], interpolation=interpolation), x, size[-2:])
    if f.ndim == 2:
        return x
    return along_z(f, lambda rows, dst: cv2.resize(rows, dst.shape[::-1], dst, 0, 0, interpolation), x, size[0])


@stage
def resize(f, size, antialias=False):
    """Each library antialiases with its own filter: a box in OpenCV, and a triangle in torch."""
    smooth, linear = cv2.INTER_AREA if antialias else cv2.INTER_LINEAR, "bilinear" if f.ndim == 2 else "trilinear"

    def with_torch(x, name):
        options = {"mode": linear, "antialias": antialias} if name == "image" else {"mode": "nearest-exact"}
        return through_torch(f, lambda tensor: functional.interpolate(tensor, size, **options), x)

    return {
        "OpenCV": _entries(lambda x, name: resized(f, x, size, smooth if name == "image" else cv2.INTER_NEAREST_EXACT)),
        "torch": _entries(with_torch),
    }


@stage
def relabel(f, ids):
    table = np.array([ids.get(old, old) for old in range(256)], np.uint8)
    return {"OpenCV": lambda sample: sample | {"label": cv2.LUT(flat(sample["label"]), table).reshape(f.shape)}}
