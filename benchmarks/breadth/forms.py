"""The shapes, dtypes and layouts of the samples, and how a seed draws them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

DTYPES = ("uint8", "uint8", "uint16", "int16", "float32", "float32", "float64")  # the common ones count twice
SIDES = {("small", 2): (64, 192), ("large", 2): (384, 1024), ("small", 3): (24, 56), ("large", 3): (72, 136)}
_BATCH_BYTES = 8 << 20


class Form(NamedTuple):
    shape: tuple[int, ...]  # of the spatial axes
    dtype: np.dtype
    layout: str  # where the channels are: "first", "last" or "none"
    channels: int
    label: bool

    def __str__(self):
        return f"{self.axes} {'x'.join(map(str, self.full(self.shape)))} {self.dtype}{' +label' * self.label}"

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def axes(self):
        return "".join(self.full("ZYX"[-self.ndim :], "C"))

    @property
    def spatial(self):
        """Where the spatial axes are in the image."""
        return tuple(index for index, letter in enumerate(self.axes) if letter != "C")

    @property
    def white(self):
        """The highest value. 16-bit data uses 12 bits, as scanners and cameras do."""
        return 1 if self.dtype.kind == "f" else 255 if self.dtype == np.uint8 else 4095

    @property
    def floating(self):
        return np.result_type(self.dtype, np.float32)

    @property
    def batch(self):
        fits = _BATCH_BYTES / (math.prod(self.shape) * self.channels * self.dtype.itemsize)
        return 2 ** min(max(int(math.log2(fits)), 1), 5)

    def full(self, spatial, channel=None):
        """Adds the channels' item to a tuple with one for each spatial axis."""
        channel = self.channels if channel is None else channel
        return {"first": (channel, *spatial), "last": (*spatial, channel), "none": tuple(spatial)}[self.layout]

    def part(self, share):
        return tuple(max(1, round(share * length)) for length in self.shape)

    def of(self, sample):
        """The form of what some steps have made of a sample of this form."""
        image = sample["image"]
        return self._replace(shape=tuple(image.shape[axis] for axis in self.spatial), dtype=image.dtype)

    def sample(self, rng):
        """Smooth blobs under some noise, and a uint8 label of four classes that has no channel axis."""

        def blobs():
            planes = np.stack([cv2.resize(plane, self.shape[:-3:-1]) for plane in rng.random((4, 6, 6), np.float32)])
            if self.ndim == 2:
                return planes[0]
            return cv2.resize(planes.reshape(4, -1), (planes[0].size, self.shape[0])).reshape(self.shape)

        image = np.stack([blobs() for _ in range(self.channels)], -1 if self.layout == "last" else 0)
        image = (0.9 * image + 0.1 * rng.random(image.shape, np.float32)) * self.white
        sample = {"image": image.reshape(self.full(self.shape)).astype(self.dtype)}
        if self.label:
            sample["label"] = np.digitize(blobs(), [0.6, 0.7, 0.8]).astype(np.uint8)
        return sample


class Data(NamedTuple):
    """The forms that a program suits. Each field lists what may be drawn."""

    ndims: tuple = (2, 3)
    dtypes: tuple = DTYPES
    layouts: tuple = ("first", "last", "none")
    channels: tuple = ()  # by default, what is common for the layout
    labels: tuple = (False,)
    sizes: tuple = ("small", "large")  # a row for each
    sides: tuple = ()  # a range for each axis, in place of the size's
    square: bool = False

    def draw(self, rng):
        """A form for each size. Where both 2D and 3D suit, one size gets each."""

        def pick(choices):
            return choices[rng.integers(len(choices))]

        for size, ndim in zip(self.sizes, np.resize(rng.permutation(self.ndims), len(self.sizes)).tolist()):
            shape = [int(rng.integers(low, high + 1)) for low, high in self.sides or [SIDES[size, ndim]] * ndim]
            layout = pick(self.layouts)
            common = {"first": (1, 1, 2, 3, 4), "last": (3, 3, 4) if ndim == 2 else (2, 3), "none": (1,)}[layout]
            shape = (shape[0],) * ndim if self.square else tuple(shape)
            dtype, channels = np.dtype(pick(self.dtypes)), pick(self.channels or common)
            yield size, Form(shape, dtype, layout, channels, pick(self.labels))
