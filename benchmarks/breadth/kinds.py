"""Plain torch's ways to do the steps of other kinds of training, as stages like those of `spatial`."""

import math
import random

import numpy as np
import torch
from torch.nn import functional

from .intensity import on_image
from .spatial import cast, cut, place, stage, through_torch


def _channels_first(f, function):
    """Gives floats, as an intensity step does."""
    return on_image(torch=lambda x: through_torch(f, function, x.astype(f.floating, copy=False)))


@stage
def each_plane(f, degrees=0, zoom=0, shift=0):
    """The planes are a batch, with a matrix each."""
    depth, *plane = f.shape

    def way(sample):
        turn, factor, y, x = 2 * torch.rand(4, depth) - 1
        turn, factor, aspect = turn * math.radians(degrees), 1 + factor * zoom, plane[0] / plane[1]
        cos, sin = factor * turn.cos(), factor * turn.sin()
        rows = [cos, -sin * aspect, x * 2 * shift / plane[1], sin / aspect, cos, y * 2 * shift / plane[0]]
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [depth, 1, *plane], align_corners=False)

        def moved(batch, mode):
            planes = batch[0].transpose(0, 1)
            return functional.grid_sample(planes, grid.to(batch.dtype), mode, align_corners=False).transpose(0, 1)[None]

        modes = {"image": "bilinear", "label": "nearest"}
        return {name: through_torch(f, lambda x, mode=modes[name]: moved(x, mode), x) for name, x in sample.items()}

    return {"torch": way}


@stage
def flip_time(f):
    def way(sample):
        return {name: np.flip(x, f.spatial[0] if name == "image" else 0) for name, x in sample.items()}

    return {"NumPy": way}


@stage
def crop_with_share(f, size, share):
    """It gives up after a hundred tries."""

    def way(sample):
        for _ in range(100):
            patch = cut(f, sample, place(f, sample, size, 0), size)
            if np.count_nonzero(patch["label"]) >= share * math.prod(size):
                break
        return patch

    return {"NumPy": way}


@stage
def drop_channels(f):
    def way(x):
        x = x.copy()
        x.swapaxes(0, f.axes.index("C"))[random.randrange(f.channels)] = 0
        return x

    return on_image(NumPy=way)


@stage
def synthesize(f):
    def way(sample):
        ids, (means, deviations) = torch.from_numpy(sample["label"]).int(), torch.rand(2, 256)
        image = torch.addcmul(means[ids], (deviations / 10)[ids], torch.randn(ids.shape))
        return sample | {"image": cast(image.numpy().reshape(f.full(f.shape)), f.floating)}

    return {"torch": way}


@stage
def thick_slices(f, factor):
    def thickened(batch):
        coarse = functional.interpolate(batch, f.part(random.uniform(*factor)), mode="area")
        return functional.interpolate(coarse, f.shape, mode="bilinear" if f.ndim == 2 else "trilinear")

    return _channels_first(f, thickened)


@stage
def random_convolution(f):
    convolve = functional.conv2d if f.ndim == 2 else functional.conv3d

    def mixed(batch):
        hidden, plain = (batch.float(),) * 2
        for number, width in enumerate([2, 2, 2, f.channels]):
            weights = torch.randn(width, hidden.shape[1], *[random.choice([1, 3])] * f.ndim)
            hidden = convolve(
                functional.leaky_relu_(hidden) if number else hidden, weights, torch.randn(width), 1, "same"
            )
        blend = plain.lerp(hidden, random.random())
        return blend.mul_(plain.norm() / blend.norm())

    return _channels_first(f, mixed)
