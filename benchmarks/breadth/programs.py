"""The programs that are raced: for a form, augd's steps and the stages that do the same work without it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import augd

from . import intensity as it
from . import kinds
from . import spatial as sp
from .forms import Data

CONTROL = {"Compose", "Lambda", "MatrixTransform", "OneOf", "Transform"}

ANY = Data()
PAIR = Data(labels=(False, True))
LABELLED = Data(labels=(True,))
SQUARE = PAIR._replace(square=True)
PLANE = Data(ndims=(2,))
RGB = Data((2,), ("uint8", "uint8", "float32"), ("last", "last", "first"), (3,))
PHOTO = Data((2,), ("uint8",), ("last",), (3,))
MRI = Data(dtypes=("int16", "float32", "float32", "float64"), layouts=("first", "none"))
SCAN = Data((3,), ("int16", "float32"), ("first", "none"), (1,), (True,))
CELLS = Data((2,), ("uint8", "uint16", "float32"), labels=(True,))
VOLUME = Data((3,), layouts=("first", "none"), sizes=("large",))
STACK = PAIR._replace(ndims=(3,), layouts=("first", "none"), sizes=("large",), sides=((8, 40), (160, 320), (160, 320)))
SECTIONS = PAIR._replace(ndims=(3,), layouts=("first", "none"))
SLIDE = PHOTO._replace(sizes=("large",), sides=((1500, 3000),) * 2)
TILE = LABELLED._replace(ndims=(2,), sizes=("small",), sides=((56, 72),) * 2, square=True)

FACTOR, ZOOM, GAMMA, SIGMA, HUE = (0.75, 1.25), (0.8, 1.25), (0.7, 1.5), (0.5, 1.5), (-0.05, 0.05)
IMAGENET = {"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}


class Program(NamedTuple):
    name: str
    data: Data
    steps: Callable  # from a form to augd's transforms
    stages: Callable  # from a form to the alternative's stages
    is_film: bool = False  # the form's Z axis is time


def _side(f, share):
    return round(share * min(f.shape))


def _cube(f, share):
    return (_side(f, share),) * f.ndim


def _level(f, low, high):
    return low * f.white, high * f.white


def _matrix(f):
    """A fixed turn and zoom about the centre."""
    matrix, centre = np.eye(f.ndim + 1), (np.array(f.shape) - 1) / 2
    matrix[:-1, :-1] += 0.2 * (np.tri(f.ndim, k=-1) - np.tri(f.ndim).T / 2)
    matrix[:-1, -1] = centre - matrix[:-1, :-1] @ centre
    return matrix


def _field(f):
    return 3 * np.sin(np.indices(f.shape, np.float32)[::-1] / 12)


def _given(arguments, f):
    return arguments(f) if callable(arguments) else arguments


def _one(name, data, arguments, stage):
    """One transform, named by the first word of `name`. Its `arguments` may be a function of the form."""
    transform = getattr(augd, name.split()[0])
    return Program(name, data, lambda f: [transform(*_given(arguments, f))], lambda f: [stage(f)])


def _like(name, data, arguments, counterpart):
    """One transform, whose counterpart takes the same arguments."""
    return _one(name, data, arguments, lambda f: counterpart(*_given(arguments, f)))


# fmt: off
STEPS = [
    _like("RandomCrop", PAIR, lambda f: [f.part(0.6)], sp.crop),
    _one("RandomCrop on foreground", LABELLED, lambda f: [f.part(0.5), "label"],
         lambda f: sp.crop(f.part(0.5), None, 1)),
    _one("CenterCrop", PAIR, lambda f: [f.part(0.8)], lambda f: sp.crop(f.part(0.8), f.part(0.1))),
    _one("Crop", PAIR, lambda f: [f.part(0.2), f.part(0.7)], lambda f: sp.crop(f.part(0.7), f.part(0.2))),
    _one("Pad", PAIR, [None, 32], lambda f: sp.pad(32)),
    _one("Flip", PAIR, [], lambda f: sp.reorder(flips=True)),
    _one("Rot90", SQUARE, [], lambda f: sp.reorder(turns=True)),
    _one("Transpose", SQUARE, [], lambda f: sp.reorder(transposes=True)),
    _one("Rotate", PAIR, [(-30, 30)], lambda f: sp.warp(30)),
    _one("Scale", PAIR, [ZOOM], lambda f: sp.warp(scale=ZOOM)),
    _one("Shift", PAIR, [(-6, 6)], lambda f: sp.warp(shift=6)),
    _one("Shear", PAIR, [(-0.2, 0.2)], lambda f: sp.warp(shear=0.2)),
    _one("Affine", PAIR, lambda f: [_matrix(f)], lambda f: sp.warp(fixed=np.linalg.inv(_matrix(f)))),
    _one("Elastic", PAIR, lambda f: [_side(f, 0.04)], lambda f: sp.warp(elastic=_side(f, 0.04))),
    _like("Deform", PAIR, lambda f: [_field(f)], sp.deform),
    _like("Resize", PAIR, lambda f: [f.part(0.7)], sp.resize),
    _one("Resample", PAIR, [0.75], lambda f: sp.resize(f.part(1 / 0.75))),
    _like("Relabel", LABELLED, [{1: 2, 3: 0}], sp.relabel),
    _like("Normalize", ANY, [], it.normalize),
    _like("Rescale", ANY, [], it.rescale),
    _like("Rescale by percentiles", ANY, [(1, 99.8)], it.rescale),
    _like("Window", ANY, lambda f: _level(f, 0.2, 0.8), it.window),
    _like("Clip", ANY, lambda f: _level(f, 0.2, 0.8), it.clip),
    _like("Brightness", ANY, lambda f: [FACTOR, _level(f, -0.1, 0.1)], it.brightness),
    _like("Contrast", ANY, [FACTOR], it.contrast),
    _like("Gamma", ANY, [GAMMA], it.gamma),
    _like("HistogramShift", ANY, [8], it.histogram_shift),
    _like("BiasField", ANY, [0.3], it.bias_field),
    _like("BrightnessGradient", ANY, lambda f: [_level(f, -0.3, 0.3), max(f.shape) / 2], it.brightness_gradient),
    _like("LocalGamma", ANY, lambda f: [GAMMA, max(f.shape) / 2], it.local_gamma),
    _like("Noise", ANY, lambda f: [_level(f, 0.01, 0.1)], it.noise),
    _like("ShotNoise", ANY, lambda f: [(20 / f.white, 200 / f.white)], it.shot_noise),
    _one("RicianNoise", MRI, lambda f: [_level(f, 0.01, 0.1)], lambda f: it.noise(_level(f, 0.01, 0.1), rician=True)),
    _like("Blur", ANY, [SIGMA], it.blur),
    _like("Sharpen", ANY, [(0.5, 2), 1], it.sharpen),
    _like("Median", ANY, [3], it.median),
    _like("LowResolution", ANY, [(0.5, 1)], it.low_resolution),
    _like("Cutout", ANY, lambda f: [f.part(0.2), (1, 4)], it.cutout),
    _like("DropPlanes", ANY, [(1, 3)], it.drop_planes),
    _one("ZeroWhere", LABELLED, ["label", 0], lambda f: it.zero_where(0)),
    _like("Color", RGB, [HUE, FACTOR], it.color),
    _like("Stain", RGB, [0.1, 0.1], it.stain),
    _like("Ghosting", MRI, [(4, 10), (0.5, 1)], it.ghosting),
    _like("Spike", MRI, [(0.1, 0.5)], it.spike),
    _like("Gibbs", MRI, [(0.4, 0.8)], it.gibbs),
    _one("Motion", MRI, [(-10, 10), (-5, 5)], lambda f: it.motion(10, 5)),
    # The same transforms, on the data that they often meet.
    _like("Gamma on uint8", PHOTO._replace(sizes=("large",)), [GAMMA], it.gamma),
    _like("Blur on uint8", PHOTO._replace(sizes=("large",)), [SIGMA], it.blur),
    _like("Blur wide", PLANE._replace(sizes=("large",)), [(4, 8)], it.blur),
    _like("Median 3 on uint8", PHOTO._replace(sizes=("large",)), [3], it.median),
    _like("Median 5 on a plane", PLANE._replace(layouts=("none",), sizes=("large",)), [5], it.median),
    _like("Brightness on a volume", VOLUME, [FACTOR], it.brightness),
    _like("Cutout on a volume", VOLUME, lambda f: [f.part(0.2), (1, 4)], it.cutout),
    _like("Resize antialiased", SLIDE, [(224, 224), True], sp.resize),
    _one("Rotate a stack in its plane", STACK, [(-180, 180), "YX"], lambda f: sp.warp(180, in_plane=True)),
    _one("Elastic with grid=10", PAIR._replace(ndims=(3,), layouts=("first", "none")),
         lambda f: [min(f.shape) / 50, 10], lambda f: sp.warp(elastic=min(f.shape) / 50, knots=10)),
]

RECIPES = [
    Program("pathology", PHOTO,
        lambda f: [augd.RandomCrop(_cube(f, 0.7)), augd.Flip(), augd.Rot90(), augd.Color(HUE, FACTOR),
                   augd.Brightness(FACTOR), augd.Normalize(**IMAGENET)],
        lambda f: [sp.crop(_cube(f, 0.7)), sp.reorder(flips=True, turns=True), it.color(HUE, FACTOR),
                   it.brightness(FACTOR), it.standardize(**IMAGENET)]),
    Program("2D microscopy", CELLS,
        lambda f: [augd.RandomCrop(_cube(f, 0.7)), augd.Rotate((-180, 180)), augd.Scale(ZOOM),
                   augd.Elastic(_side(f, 0.03)), augd.Rescale((1, 99.8)), augd.Gamma(GAMMA), augd.Noise((0, 0.05))],
        lambda f: [sp.warp(180, ZOOM, elastic=_side(f, 0.03), size=_cube(f, 0.7)), it.rescale((1, 99.8)),
                   it.gamma(GAMMA), it.noise((0, 0.05))]),
    Program("RGB affine with a mask", PHOTO._replace(labels=(True,)),
        lambda f: [augd.Rotate((-30, 30)), augd.Scale(ZOOM), augd.Shift((-10, 10))],
        lambda f: [sp.warp(30, ZOOM, 10)]),
    Program("photo classification", PHOTO._replace(sizes=("large",), sides=((330, 440),) * 2),
        lambda f: [augd.RandomCrop(_cube(f, 0.8)), augd.Resize(224), augd.Flip(), augd.Contrast(FACTOR),
                   augd.Normalize(**IMAGENET)],
        lambda f: [sp.crop(_cube(f, 0.8)), sp.resize((224, 224)), sp.reorder(flips=True), it.contrast(FACTOR),
                   it.standardize(**IMAGENET)]),
    Program("CT patch", SCAN,
        lambda f: [augd.RandomCrop(f.part(0.7), "label", 0.33), augd.Rotate((-20, 20)), augd.Scale(ZOOM),
                   augd.Window(*_level(f, 0.2, 0.8)), augd.Brightness(FACTOR), augd.Noise((0, 0.05))],
        lambda f: [sp.warp(20, ZOOM, size=f.part(0.7), p_foreground=0.33), it.window(*_level(f, 0.2, 0.8)),
                   it.brightness(FACTOR), it.noise((0, 0.05))]),
    Program("MRI patch without a warp", SCAN._replace(layouts=("first",), channels=(2, 4)),
        lambda f: [augd.RandomCrop(f.part(0.8)), augd.Flip(), augd.Normalize(), augd.Brightness(FACTOR, (-0.1, 0.1))],
        lambda f: [sp.crop(f.part(0.8)), sp.reorder(flips=True), it.normalize(), it.brightness(FACTOR, (-0.1, 0.1))]),
    Program("flips and turns of a pair", TILE,
        lambda f: [augd.Flip(), augd.Rot90()],
        lambda f: [sp.reorder(flips=True, turns=True)]),
]

# For other kinds of training. They are raced against plain torch or NumPy, and are left out of the mean.
KINDS = [
    Program("Shift for each section", SECTIONS, lambda f: [augd.Shift((-6, 6), per="Z")],
        lambda f: [kinds.each_plane(shift=6)]),
    Program("Rotate for each section", SECTIONS, lambda f: [augd.Rotate((-10, 10), per="Z")],
        lambda f: [kinds.each_plane(10)]),
    Program("Scale for each frame", SECTIONS, lambda f: [augd.Scale((0.9, 1.1), per="T")],
        lambda f: [kinds.each_plane(zoom=0.1)], is_film=True),
    Program("Flip of time", SECTIONS, lambda f: [augd.Flip("T", 1)], lambda f: [kinds.flip_time()], is_film=True),
    Program("RandomCrop with min_share", LABELLED, lambda f: [augd.RandomCrop(f.part(0.25), "label", min_share=0.6)],
        lambda f: [kinds.crop_with_share(f.part(0.25), 0.6)]),
    _one("DropPlanes of channels", Data(layouts=("first",), channels=(2, 4)), [1, "C"],
        lambda f: kinds.drop_channels()),
    _one("Synthesize", LABELLED._replace(dtypes=("float32",), channels=(1,)), ["label"], lambda f: kinds.synthesize()),
    Program("LowResolution averaged", ANY, lambda f: [augd.LowResolution((0.2, 0.8), average=True)],
        lambda f: [kinds.thick_slices((0.2, 0.8))]),
    _like("RandomConvolution", ANY, [], kinds.random_convolution),
]
# fmt: on

PROGRAMS = STEPS + RECIPES + KINDS


def unraced():
    """The public transforms that have no program of their own."""
    public = {name: getattr(augd, name) for name in augd.__all__}
    transforms = {name for name, each in public.items() if isinstance(each, type) and issubclass(each, augd.Transform)}
    return sorted(transforms - CONTROL - {program.name for program in PROGRAMS})
