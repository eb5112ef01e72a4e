"""The pipeline that format-1.json holds. Neither ever changes: what a later release adds gets a file of its own."""

import warnings

import numpy as np

import augd

SHAPE = (2, 3, 4)

with warnings.catch_warnings(action="ignore", category=augd.AugdWarning):  # some of its fills are unused
    PIPELINE = augd.Pipeline(
        [
            augd.Deform(np.linspace(-0.3, 0.3, 72, dtype=np.float32).reshape(3, *SHAPE), p=0.9),
            augd.Resample({"Z": 0.25, "Y": 0.125, "X": 0.125}, antialias=True),
            augd.Flip("YX", p=0.25),
            augd.Rot90((0, 2), "ZY"),
            augd.Transpose("YX"),
            augd.Rotate({"YX": (-180, 180), "ZY": 10}),
            augd.Scale(augd.Split(0.7, 1.4, at=1.1), "YX", isotropic=False, inverse=True),
            augd.Shift({"X": (-2, 2.5)}, units="voxels"),
            augd.Shear((-0.1, 0.1), "XY"),
            augd.Affine([[1, 0, 0, 0.5], [0, 1, 0.1, 0], [0, 0, 1, -1]]),
            augd.Elastic((0, 0.1), grid=(3, 4, 4), axes="YX"),
            augd.Crop((-1, 0, 2), 18),
            augd.CenterCrop({"Z": 16}),
            augd.RandomCrop((12, 14, 14), foreground="seg", p_foreground=0.33, per_class=True),
            augd.Resize(10, antialias=True),
            augd.Brightness((0.9, 1.1), 0.01, per="C", p_channel=0.5),
            augd.Contrast((0.8, 1.2), keep_range=True, only=["ct"]),
            augd.Gamma(augd.Split(0.7, 1.5), invert=True, keep_stats=True),
            augd.Window(-100, (200, 300)),
            augd.OneOf([augd.Noise((0, 0.1)), augd.Compose([augd.ShotNoise(100), augd.Blur(0.1)], p=0.5)], [3, 1]),
            augd.Blur({"Z": 0, "X": (0.5, 1)}, isotropic=False, units="voxels"),
            augd.LowResolution((0.5, 1), "YX"),
            augd.BiasField(0.3, "ZX"),
            augd.Cutout((1, 2, 3), (0, 2), value=-1),
            augd.DropPlanes(1, "Z"),
            augd.Normalize("ct"),
            augd.ZeroWhere("seg", -1, [0]),
            augd.Relabel({-1: 0, 7: 1}),
            # Files leave defaults out, so these must keep their meaning too.
            augd.Flip(),
            augd.Rot90(),
            augd.Rotate(),
        ],
        axes="CZYX",
        targets={
            "ct": augd.Image("cubic", fill="min", dtype="float16"),
            "weights": augd.Image("nearest", fill=float("nan"), intensity=False, axes="ZYX"),
            "seg": augd.Label(fill=-1, smooth=True, swap=[(2, 3)], axes="NZYX"),
            "flow": augd.Vectors("ZYXC"),
            "marks": (augd.Points(), augd.Boxes("xyzxyz")),
            "type": augd.Keep(),
        },
        spacing=(2.5, 0.8, 0.8),
        border="reflect",
        seed=7,
        server="private",
        timeout=120,
    )

INTENSITY = augd.Pipeline(
    [
        augd.Color((-0.1, 0.1), augd.Split(0.5, 2), per="T", p_channel=0.5),
        augd.Stain(0.05, (0, 0.1), white=4095),
        augd.Normalize(nonzero=True, mean=(1, 2, 3), std=2),
        augd.Normalize("other", mask=("masks", 0)),
        augd.Rescale((1, 99.8), (-1, 1), clip=True),
        augd.Window(0, (1, 2), to=(1, 0), clip=False),
        augd.Sharpen((0.5, 2), {"Y": 1, "X": (1, 2)}, units="voxels"),
        augd.Median((3, 5)),
        augd.HistogramShift((5, 10)),
        augd.LocalGamma((0.5, 2), (20, 100)),
        augd.BrightnessGradient(-1, {"X": 30}),
        augd.RicianNoise((0, 0.1), only="image"),
        augd.Ghosting((4, 10), 0.5, "Y"),
        augd.Spike((0.1, 1), (1, 3)),
        augd.Gibbs({"X": (0.4, 0.8)}),
        augd.Motion((-10, 10), (-5, 5), 3, "X", p=0.2),
    ],
    axes="TCYX",
)
