"""Where the voxels of a zoomed grid lie, from the rule that its outer edges are those of the sample's grid."""

import numpy as np


def per_axis(zoom, ndim):
    factors = [zoom.get(axis, 1) for axis in "ZYX"[-ndim:]] if isinstance(zoom, dict) else zoom
    return np.broadcast_to(factors, ndim).astype(np.float64)


def own_shape(shape, zoom):
    return tuple(round(length) for length in (per_axis(zoom, len(shape)) * shape).tolist())


def centres(shape, zoom):
    """(ndim, *own shape) positions on the sample's grid."""
    edges = [np.linspace(-0.5, n - 0.5, count + 1) for n, count in zip(shape, own_shape(shape, zoom))]
    return np.array(np.meshgrid(*[(each[:-1] + each[1:]) / 2 for each in edges], indexing="ij"))


def own_positions(positions, zoom):
    factors = per_axis(zoom, len(positions)).reshape(-1, *[1] * (positions.ndim - 1))
    return (positions + 0.5) * factors - 0.5
