"""Other libraries' ways to do the work of the intensity transforms, as stages like those of `spatial`.

Arithmetic keeps uint8, and gives float32 for 16-bit integers. Filters and erasing keep any dtype, and normalising gives
floats.
"""

import functools
import math
import os
import random
from random import uniform

import cv2
import numpy as np
import torch
from scipy import fft, ndimage

from .spatial import along_z, by_plane, cast, depth, flat, resized, scaled, stage, warp

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

_rng = np.random.Generator(np.random.SFC64(0))
# The optical densities of haematoxylin, eosin and DAB, from Ruifrok and Johnston.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def on_image(**ways):
    return {name: lambda sample, way=way: sample | {"image": way(sample["image"])} for name, way in ways.items() if way}


def _result(f):
    return f.dtype if f.dtype == np.uint8 else f.floating


def _floats(f, x):
    return x.astype(f.floating, copy=False)


def _extremes(x):
    return cv2.minMaxLoc(flat(x))[:2] if x.dtype.kind != "f" else (float(x.min()), float(x.max()))


def _look_up(f, x, curve, dtype):
    table = cast(curve(np.arange(f.white + 1, dtype=np.float32)[None]), dtype)
    return cv2.LUT(flat(x), table).reshape(x.shape) if f.dtype == np.uint8 else table[0].take(x, mode="clip")


def _linear(f, draw, dtype, limits=None):
    """`draw(x)` gives a factor and an offset."""

    def clipped(y):
        return y.clip(*limits, out=y) if limits else y

    def arithmetic(x, factor, offset):
        y = np.multiply(x, float(factor), dtype=f.floating)
        y += float(offset)
        return clipped(y)

    def table(x):
        factor, offset = draw(x)
        return _look_up(f, x, lambda values: arithmetic(values, factor, offset), dtype)

    return on_image(
        NumPy=lambda x: cast(arithmetic(x, *draw(x)), dtype),
        OpenCV=lambda x: clipped(scaled(x, *draw(x), dtype)),
        table=f.dtype == np.uint8 and table,
    )


@stage
def brightness(f, factor, offset=(0, 0)):
    return _linear(f, lambda x: (uniform(*factor), uniform(*offset)), _result(f))


@stage
def contrast(f, factor):
    return _linear(f, lambda x: ((drawn := uniform(*factor)), (1 - drawn) * cv2.mean(flat(x))[0]), _result(f))


@stage
def normalize(f):
    def draw(x):
        mean, std = (each.item() for each in cv2.meanStdDev(flat(x)))
        return 1 / std, -mean / std

    return _linear(f, draw, f.floating)


@stage
def standardize(f, mean, std):
    """With a given mean and standard deviation for each channel."""
    mean, std = np.array(mean, f.floating), np.array(std, f.floating)
    tables = (np.arange(256, dtype=f.floating)[:, None, None] - mean) / std
    mean, factor = (each.reshape(f.full([1] * f.ndim)) for each in (mean, 1 / std))

    def arithmetic(x):
        y = x - mean
        y *= factor
        return y

    return on_image(
        NumPy=arithmetic, OpenCV=f.dtype == np.uint8 and f.layout == "last" and (lambda x: cv2.LUT(x, tables))
    )


def _stretch(low, high):
    return 1 / (high - low), -low / (high - low)


@stage
def rescale(f, percentiles=None):
    def draw(x):
        return _stretch(*(np.percentile(x, percentiles) if percentiles else _extremes(x)))

    return _linear(f, draw, f.floating)


@stage
def window(f, low, high):
    return _linear(f, lambda x: _stretch(low, high), f.floating, (0, 1))


@stage
def clip(f, low, high):
    limits = np.array([low, high], f.dtype)
    return on_image(NumPy=lambda x: x.clip(*limits))


def _gamma(x, low, high, exponent, power=np.power):
    y = np.subtract(x, low, dtype=np.result_type(x.dtype, np.float32))
    y *= 1 / (high - low)
    power(np.abs(y, out=y), exponent, out=y)
    y *= high - low
    y += low
    return y


def _torch_power(x, exponent, out):
    torch.from_numpy(out).log_().mul_(exponent).exp_()


def _curves(f, draw, **functions):
    """Ways to apply `function(x, *draw(x))`, and a table of the first function for integers."""

    def table(x):
        drawn, function = draw(x), next(iter(functions.values()))
        return _look_up(f, x, lambda values: function(values, *drawn), _result(f))

    ways = {name: lambda x, each=each: cast(each(x, *draw(x)), _result(f)) for name, each in functions.items()}
    return on_image(**ways, table=f.dtype.kind != "f" and table)


@stage
def gamma(f, exponent):
    with_torch = functools.partial(_gamma, power=_torch_power)
    return _curves(f, lambda x: (*_extremes(x), uniform(*exponent)), NumPy=_gamma, torch=with_torch)


@stage
def histogram_shift(f, points):
    def draw(x):
        old = np.linspace(*_extremes(x), points)
        new = old.copy()
        for index in range(1, points - 1):
            new[index] = uniform(new[index - 1], old[index + 1])
        return old, new

    return _curves(f, draw, NumPy=np.interp)


def _spread(f, field):
    """A field over the grid, for every channel. NumPy broadcasts slowly along a short last axis."""
    return cv2.merge([flat(field)] * f.channels).reshape(f.full(f.shape)) if f.layout == "last" else field


@stage
def bias_field(f, amount):
    powers = [torch.linspace(-1, 1, n)[:, None] ** torch.arange(4) for n in f.shape]

    def way(x):
        field = torch.empty((4,) * f.ndim).uniform_(-amount / 4, amount / 4)
        for axis in reversed(range(f.ndim)):
            field = powers[axis] @ field.reshape(4**axis, 4, -1)
        return cast(x * _spread(f, field.exp_().numpy().reshape(f.shape)), _result(f))

    return on_image(torch=way)


def _bump(f, sigma, height=1):
    lines = [np.exp(-0.5 * ((np.arange(n, dtype=np.float32) - n * uniform(-0.5, 1.5)) / sigma) ** 2) for n in f.shape]
    low, high = (math.prod(float(pick(line)) for line in lines) for pick in (np.min, np.max))
    lines[0] *= height / (high - low)
    field = functools.reduce(np.multiply.outer, lines)
    field -= height * low / (high - low)
    return _spread(f, field)


@stage
def brightness_gradient(f, amount, sigma):
    return on_image(NumPy=lambda x: cast(x + _bump(f, sigma, uniform(*amount)), _result(f)))


@stage
def local_gamma(f, exponent, sigma):
    def way(x, power):
        y = _gamma(x, *_extremes(x), uniform(*exponent), power)
        y -= x
        y *= _bump(f, sigma)
        y += x
        return cast(y, _result(f))

    return on_image(NumPy=lambda x: way(x, np.power), torch=lambda x: way(x, _torch_power))


@stage
def noise(f, sigma, rician=False):
    def way(normal, x):
        drawn = uniform(*sigma)
        y = cv2.addWeighted(
            flat(x), 1, normal(flat(x).shape), drawn, 0, dtype=depth(f.floating if rician else _result(f))
        )
        if rician:
            y = cast(cv2.magnitude(y, _floats(f, normal(y.shape)) * drawn), _result(f))
        return y.reshape(x.shape)

    normals = {
        "NumPy": lambda shape: _rng.standard_normal(shape, np.float32),
        "OpenCV": lambda shape: cv2.randn(np.empty(shape, np.float32), 0, 1),
        "torch": lambda shape: torch.randn(shape).numpy(),
    }
    return on_image(**{name: functools.partial(way, normal) for name, normal in normals.items()})


@stage
def shot_noise(f, photons):
    def way(poisson, x):
        drawn = uniform(*photons)
        return scaled(poisson(scaled(x, drawn, 0, f.floating)), 1 / drawn, 0, _result(f))

    return on_image(
        NumPy=functools.partial(way, lambda rates: _rng.poisson(rates).astype(np.float32)),
        torch=functools.partial(way, lambda rates: torch.poisson(torch.from_numpy(rates)).numpy()),
    )


def _blurs(f):
    """Functions of an image and a sigma. The filter ends at 4 sigmas, as augd's does."""

    def blur(x, sigma, fixed_point):
        width, edge = 2 * int(4 * sigma + 0.5) + 1, {"borderType": cv2.BORDER_REFLECT}
        weights = cv2.getGaussianKernel(width, sigma)
        separable = functools.partial(cv2.sepFilter2D, ddepth=-1, kernelX=weights, kernelY=weights, **edge)
        gaussian = functools.partial(cv2.GaussianBlur, ksize=(width, width), sigmaX=sigma, **edge)
        x = by_plane(f, gaussian if fixed_point else separable, x)
        return x if f.ndim == 2 else along_z(f, functools.partial(separable, kernelX=np.ones(1)), x)

    return {
        "OpenCV": functools.partial(blur, fixed_point=True),
        "OpenCV sepFilter2D": functools.partial(blur, fixed_point=False),
        "SciPy": lambda x, sigma: ndimage.gaussian_filter(x, sigma, axes=f.spatial),
    }


@stage
def blur(f, sigma):
    return on_image(**{name: lambda x, way=way: way(x, uniform(*sigma)) for name, way in _blurs(f).items()})


@stage
def sharpen(f, amount, sigma):
    def way(blur, x):
        drawn, blurred = uniform(*amount), flat(blur(x, sigma))
        return cv2.addWeighted(flat(x), 1 + drawn, blurred, -drawn, 0, dtype=depth(_result(f))).reshape(x.shape)

    return on_image(**{name: functools.partial(way, blur) for name, blur in _blurs(f).items()})


@stage
def median(f, size):
    if f.ndim == 2:  # a median is one of its inputs, so float32 loses no more than it does in augd
        narrow, way = np.float32 if f.dtype.kind == "f" else f.dtype, functools.partial(cv2.medianBlur, ksize=size)
        return on_image(OpenCV=lambda x: by_plane(f, way, x.astype(narrow, copy=False)).astype(f.dtype, copy=False))

    def by_sorting(x):
        padded = np.pad(x, f.full([(size // 2,) * 2] * 3, (0, 0)), "symmetric")
        boxes = np.lib.stride_tricks.sliding_window_view(padded, (size,) * 3, f.spatial).reshape(*x.shape, -1)
        boxes = boxes.astype(f.floating, copy=False)  # which NumPy sorts with SIMD on any CPU
        boxes.sort()
        return boxes[..., size**3 // 2].astype(f.dtype)

    return on_image(NumPy=by_sorting, SciPy=lambda x: ndimage.median_filter(x, size, axes=f.spatial))


@stage
def low_resolution(f, factor):
    def way(x):
        return resized(f, resized(f, x, f.part(uniform(*factor)), cv2.INTER_NEAREST), f.shape, cv2.INTER_LINEAR)

    return on_image(OpenCV=way)


@stage
def cutout(f, size, count):
    def way(x):
        x = x.copy()
        for _ in range(random.randint(*count)):
            starts = [random.randint(0, n - length) for n, length in zip(f.shape, size)]
            x[f.full([slice(at, at + length) for at, length in zip(starts, size)], slice(None))] = 0
        return x

    return on_image(NumPy=way)


@stage
def drop_planes(f, count):
    def way(x):
        x, axis = x.copy(), random.choice(f.spatial)
        x.swapaxes(0, axis)[random.sample(range(x.shape[axis]), random.randint(*count))] = 0
        return x

    return on_image(NumPy=way)


@stage
def zero_where(f, value):
    def way(sample):
        kept = _spread(f, (sample["label"] != value).view(np.uint8))
        return sample | {"image": sample["image"] * kept}

    return {"NumPy": way}


def _interleaved(f, **ways):
    """Colour needs the channels together, so planar ones are merged. The result is a view in the input's layout."""
    if f.layout == "first":
        ways = {name: lambda x, way=way: way(cv2.merge(list(x))).transpose(2, 0, 1) for name, way in ways.items()}
    return on_image(**ways)


def _albumentations(name, **options):
    import albumentations

    step = getattr(albumentations, name)(p=1, **options)
    return lambda x: step(image=x)["image"]


@stage
def color(f, hue, saturation):
    def way(x):
        hsv, turn, factor = cv2.cvtColor(x, cv2.COLOR_RGB2HSV), uniform(*hue) % 1, uniform(*saturation)
        if f.dtype == np.uint8:
            values = np.arange(256)
            tables = np.stack([(values + 180 * turn) % 180, np.minimum(values * factor, 255), values], -1)
            cv2.LUT(hsv, tables.astype(np.uint8)[None], hsv)
        else:  # OpenCV wraps a hue above 360
            cv2.transform(hsv, np.array([[1, 0, 0, 360 * turn], [0, factor, 0, 0], [0, 0, 1, 0]]), hsv)
            return cv2.max(flat(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)), 0.0).reshape(x.shape)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)

    return _interleaved(f, OpenCV=way, Albumentations=_albumentations("HueSaturationValue", val_shift_limit=0))


@stage
def stain(f, sigma, bias):
    logs, unmix = np.log(np.arange(1, 257, dtype=np.float32) / 256), np.linalg.inv(_STAINS)

    def way(x):
        mixed = (unmix * _rng.uniform(1 - sigma, 1 + sigma, 3)) @ _STAINS
        matrix = np.column_stack([mixed.T, _rng.uniform(-bias, bias, 3) @ _STAINS])
        y = cv2.LUT(x, logs) if f.dtype == np.uint8 else cv2.log(scaled(x, 255 / 256, 1 / 256, np.float32))
        y = scaled(cv2.exp(cv2.transform(y, matrix)), 256 * f.white / 255, -f.white / 255, f.dtype)
        return y if f.dtype == np.uint8 else y.clip(0, 1, out=y)

    preset = _albumentations("HEStain", method="preset", preset="ruifrok", augment_background=True)
    return _interleaved(f, OpenCV=way, Albumentations=preset)


@stage
def ghosting(f, count, intensity):
    def way(x):
        axis = random.choice(f.spatial)
        spectrum = fft.rfft(_floats(f, x), axis=axis)
        step = random.randint(*count)
        spectrum.swapaxes(0, axis)[step::step] *= 1 - uniform(*intensity)
        return cast(fft.irfft(spectrum, x.shape[axis], axis, overwrite_x=True), _result(f))

    return on_image(SciPy=way)


@stage
def spike(f, intensity):
    def way(x):
        waves = [np.exp(2j * np.pi * random.randrange(n) / n * np.arange(n)).astype(np.complex64) for n in f.shape]
        waves[0] *= uniform(*intensity) * cv2.norm(flat(x), cv2.NORM_L1) / x.size
        return cast(x + _spread(f, functools.reduce(np.multiply.outer, waves).real), _result(f))

    return on_image(NumPy=way)


@stage
def gibbs(f, keep):
    def way(x):
        spectrum, drawn = fft.rfftn(_floats(f, x), axes=f.spatial), uniform(*keep)
        for axis, n in zip(f.spatial, f.shape):
            kept = int(drawn * (n // 2))
            spectrum.swapaxes(0, axis)[kept + 1 : n - kept] = 0
        return cast(fft.irfftn(spectrum, f.shape, f.spatial, overwrite_x=True), _result(f))

    return on_image(SciPy=way)


@stage
def motion(f, degrees, shift):
    """Two moves. The real part of the result mixes each band with its mirror image, so half of k-space is enough."""
    move = warp(degrees, shift=shift)(f)["OpenCV" if f.ndim == 2 else "torch"]

    def way(x):
        x, axis = _floats(f, x), random.choice(f.spatial)
        spectrum, edge = fft.rfft(x, axis=axis), x.shape[axis] // 6
        moved = move({"image": x})["image"] + move({"image": x})["image"]
        spectrum.swapaxes(0, axis)[edge:] = fft.rfft(moved, axis=axis).swapaxes(0, axis)[edge:] / 2
        return cast(fft.irfft(spectrum, x.shape[axis], axis, overwrite_x=True), _result(f))

    return on_image(SciPy=way)
