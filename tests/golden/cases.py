"""Keyed draws of every transform, and their results, as a release gave them. It needs only NumPy and augd.

`python -m tests.golden.cases NAME...` pins those cases with the augd that it imports. Pin a released case again only to
correct a wrong result, and name it in the commit.
"""

import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import augd

FOLDER = Path(__file__).with_name("keyed")
# Devices round float32 differently. This is a share of the image's largest magnitude.
IMAGE_TOLERANCE = 1e-4
# Matrices, control points and bias weights pass through BLAS, whose last bits depend on the processor.
_DERIVED = {"matrix", "matrices", "control", "reach", "bias", "motion", "stain", "gradient", "local_gamma"}
_DERIVED_TOLERANCE = 1e-5

PLANE, VOLUME = (13, 18), (6, 8, 11)


class Case(NamedTuple):
    pipeline: augd.Pipeline
    shape: tuple
    keys: tuple = (1, (2, 3))
    stride: int = 1  # large results are pinned on every so many voxels

    def sample(self):
        """Made from whole numbers, so that it is the same on every processor."""
        grid = np.indices(self.shape)
        smooth = sum((3 + 2 * axis) * along for axis, along in enumerate(grid)) % 64
        image = ((smooth + grid.prod(axis=0) % 7) / 16).astype(np.float32)
        label = (sum(along * 4 // n for along, n in zip(grid, self.shape)) % 4).astype(np.int8)
        if any(hasattr(step, "white") for step in self.pipeline.transforms):
            image = np.stack([image, 3 - image / 2, image[..., ::-1] / 2])
        elif "C" in self.pipeline.axes:
            image = np.stack([image, 3 - image / 2][: 4 - len(self.shape)])
        sample = {"image": image, "label": label}
        for name, array in sample.items():
            zoom = getattr((self.pipeline.targets or {}).get(name), "zoom", 1)
            sample[name] = np.kron(array, np.ones((zoom,) * len(self.shape), array.dtype))
        if "points" in (self.pipeline.targets or {}):
            sample["points"] = np.array([[n / 3 for n in self.shape], [n / 2 + 0.25 for n in self.shape]])
        return sample

    def thinned(self, array):
        return array if self.stride == 1 else array[(..., *[slice(None, None, self.stride)] * len(self.shape))]


class Squash(augd.MatrixTransform):
    def linear(self, rng, axes):
        return np.diag([rng.uniform(0.5, 1) if axis == "Y" else 1 for axis in axes])


def jitter(sample, rng):
    return sample | {"image": sample["image"] + np.float32(rng.random())}


def _steps(shape):
    ndim = len(shape)
    field = (np.indices(shape)[::-1] % 5 - 2) * np.float32(0.17)
    warp = [augd.Rotate((-30, 30)), augd.Elastic(0.6, grid=3)]
    return {
        "Affine": [augd.Affine(np.eye(ndim, ndim + 1) + np.arange(ndim * (ndim + 1)).reshape(ndim, -1) / 97)],
        "BiasField": [augd.BiasField((0.1, 0.5), per="C")],
        "Blur": [augd.Blur((0.5, 1.5), isotropic=False, per="C")],
        "Brightness": [augd.Brightness((0.5, 2), (-1, 1), per="C", p_channel=0.7)],
        "BrightnessGradient": [augd.BrightnessGradient((-2, 2), (3, 9), per="C")],
        "CenterCrop": [augd.CenterCrop(9)],
        "Clip": [augd.Clip((0.5, 1), (2, 3), per="C")],
        "Color": [augd.Color((-0.3, 0.3), (0.5, 1.5), white=4)],
        "Compose": [augd.Compose([augd.Flip(), augd.Brightness((0.5, 2))], p=0.9)],
        "Contrast": [augd.Contrast(augd.Split(0.5, 2), keep_range=True)],
        "Crop": [augd.Crop(-2, 7)],
        "Cutout": [augd.Cutout(3, (1, 3), value=-1)],
        "Deform": [augd.Deform(field)],
        "DropPlanes": [augd.DropPlanes((1, 2))],
        "DropPlanes-channels": [augd.DropPlanes((0, 1), "C", value=-1)],
        "Elastic": [augd.Elastic((0.3, 0.8), grid=4)],
        "Flip": [augd.Flip()],
        "Gamma": [augd.Gamma((0.7, 1.5)), augd.Gamma((0.7, 1.5), invert=True, keep_stats=True, per="C")],
        "Ghosting": [augd.Ghosting((2, 4), (0.5, 1), per="C")],
        "Gibbs": [augd.Gibbs((0.3, 0.8))],
        "HistogramShift": [augd.HistogramShift((4, 8), per="C")],
        "Lambda": [augd.Shift((-1, 1)), augd.Lambda(jitter), augd.Flip()],
        "LocalGamma": [augd.LocalGamma((1.5, 3), (3, 9))],
        "LowResolution": [augd.LowResolution((0.4, 0.9))],
        "LowResolution-average": [augd.LowResolution((0.3, 0.9), average=True, per="C")],
        "MatrixTransform": [Squash()],
        "Median": [augd.Median({"Y": 3, "X": 4})],
        "Motion": [augd.Motion((-10, 10), (-2, 2), (1, 3), per="C")],
        "Noise": [augd.Noise((0.1, 0.5))],
        "Normalize": [augd.Normalize(per="C")],
        "Normalize-given": [augd.Normalize(mean=1, std=3), augd.Normalize(mean=1, std=2, mask="label")],
        "Normalize-mask": [augd.Normalize(mask="label", per="C")],
        "Normalize-nonzero": [
            augd.ZeroWhere("label", 1),
            augd.Normalize(nonzero=True),
            augd.Normalize(mean=1, std=2, nonzero=True),
        ],
        "OneOf": [augd.OneOf([augd.Rotate(), augd.Noise(0.2), augd.Flip()], [2, 2, 1])],
        "Pad": [augd.Pad(12, 4)],
        "RandomConvolution": [augd.RandomConvolution()],
        "RandomCrop-share": [augd.RandomCrop(4, "label", min_share=0.9)],
        "RandomCrop-ratios": [augd.RandomCrop(5, "label", ratios={0: 1, 2: 3}, within="image", jitter=0.4)],
        "RandomCrop-inside": [augd.RandomCrop(4, weights="image", inside=True), augd.Scale(augd.LogUniform(0.9, 1.2))],
        "RandomCrop": [augd.RandomCrop(5)],
        "RandomCrop-foreground": [augd.Flip(), augd.RandomCrop(5, "label", 0.9, per_class=True)],
        "RandomCrop-then-warp": [augd.RandomCrop(6, "label"), *warp],
        "Relabel": [augd.Relabel({1: 2, 2: -1})],
        "Resample": [augd.Resample(1.4, antialias=True)],
        "Rescale": [augd.Rescale(to=(-1, 1))],
        "Rescale-percentiles": [augd.Rescale((2.5, 90), clip=True, per="C")],
        "Resize": [augd.Resize(9)],
        "RicianNoise": [augd.RicianNoise((0.1, 0.5))],
        "Rot90": [augd.Rot90()],
        "Rotate": [augd.Rotate((-40, 40))],
        "Rotate-uniform": [augd.Rotate()],
        "Scale": [augd.Scale((0.7, 1.4), isotropic=False)],
        "Sharpen": [augd.Sharpen((0.5, 2), (0.5, 1.5), per="C")],
        "Shear": [augd.Shear((-0.3, 0.3))],
        "Shift": [augd.Shift((-3, 3))],
        "ShotNoise": [augd.ShotNoise((5, 20))],
        "Spike": [augd.Spike((0.1, 0.5), (1, 3))],
        "Stain": [augd.Stain(0.2, 0.1, white=4)],
        "Synthesize": [augd.Synthesize("label", per="C")],
        "Transpose": [augd.Transpose()],
        "Window": [augd.Window((0.5, 1), (2, 3))],
        "Window-to": [augd.Window((0.5, 1), (2, 3), to=(-1, 1), clip=False)],
        "ZeroWhere": [augd.ZeroWhere("label", 2, [0])],
    }


def _cases():
    cases = {}
    for shape in (PLANE, VOLUME):
        ndim, marks = len(shape), {"points": augd.Points()}
        common = {"axes": "C" + "ZYX"[-ndim:], "spacing": (1.25, 1, 0.75)[-ndim:], "seed": 11}
        for name, steps in _steps(shape).items():
            cases[f"{name}-{ndim}d"] = Case(augd.Pipeline(steps, targets=marks, **common), shape)
        for border, interpolation in zip(("nearest", "reflect", "mirror", "wrap"), ("cubic", "nearest") * 2):
            targets = marks | {"image": augd.Image(interpolation), "label": augd.Label(smooth=True)}
            steps = [augd.Rotate((-40, 40)), augd.Scale((0.6, 0.9)), augd.Elastic(0.5, grid=3)]
            cases[f"border-{border}-{ndim}d"] = Case(
                augd.Pipeline(steps, targets=targets, border=border, **common), shape
            )
        steps = [augd.Rotate((-40, 40)), augd.Elastic(0.5, grid=3), augd.RandomCrop(5, "label"), augd.Blur(0.6)]
        zoomed = marks | {"image": augd.Image(zoom=2), "label": augd.Label(zoom=3)}
        cases[f"zoom-{ndim}d"] = Case(augd.Pipeline([*steps, augd.BiasField(0.3)], targets=zoomed, **common), shape)
        own = marks | {"image": augd.Image(border="reflect"), "label": augd.Label(fill=-1)}
        cases[f"own-borders-{ndim}d"] = Case(augd.Pipeline(steps[:2], targets=own, **common), shape)
    steps = [augd.Rotate((-40, 40)), augd.Scale((0.6, 0.9), isotropic=False), augd.Elastic(0.5, grid=3)]
    for name, target in (("channel-fills", augd.Image(fill=(5, -2))), ("unstretched", augd.Vectors(stretch=False))):
        cases[f"{name}-2d"] = Case(augd.Pipeline(steps, axes="CYX", targets={"image": target}, seed=11), PLANE)
    steps = [augd.Shift((-2, 2), per="Z"), augd.Rotate((-9, 9), per="Z", p_channel=0.5)]
    cases["sections-3d"] = Case(augd.Pipeline(steps, targets=marks, **common), VOLUME)
    readme = [augd.Flip(), augd.Rotate((-30, 30)), augd.Scale((0.8, 1.2)), augd.Elastic(5), augd.RandomCrop(96)]
    cases["readme"] = Case(augd.Pipeline(readme, axes="ZYX"), (128, 128, 128), stride=7)
    crop_first = augd.Pipeline([readme[-1], *readme[:-1]], axes="ZYX")
    cases["readme-crop-first"] = Case(crop_first, (128, 128, 128), stride=7)
    cases["nnunet"] = Case(augd.recipes.nnunet((24, 32, 32), masked_channels=[0]), (30, 41, 45), tuple(range(24)), 5)
    return cases


CASES = _cases()


def pin(name):
    case, arrays = CASES[name], {}
    for number, key in enumerate(case.keys):
        draw = case.pipeline.draw(case.sample(), key=key)
        arrays[f"{number} draw"] = np.frombuffer(pickle.dumps(draw), np.uint8)
        arrays |= {f"{number} {entry}": case.thinned(value) for entry, value in draw(case.sample()).items()}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


def check_draws(name):
    case = CASES[name]
    with np.load(FOLDER / f"{name}.npz") as pinned:
        for number, key in enumerate(case.keys):
            then, now = pickle.loads(pinned[f"{number} draw"].tobytes()), case.pipeline.draw(case.sample(), key=key)
            _assert_same(now.__reduce_ex__(4)[1], then.__reduce_ex__(4)[1], exactly=True)


def check_results(name):
    """Both a fresh keyed call and the release's own pickled draw must give the release's result."""
    case, sample = CASES[name], CASES[name].sample()
    with np.load(FOLDER / f"{name}.npz") as pinned:
        for number, key in enumerate(case.keys):
            for result in (case.pipeline(sample, key=key), pickle.loads(pinned[f"{number} draw"].tobytes())(sample)):
                check_result(case, result, pinned, number)


def check_result(case, result, pinned, number):
    image = pinned[f"{number} image"]
    assert result["image"].dtype == image.dtype
    assert_allclose(case.thinned(result["image"]), image, 0, IMAGE_TOLERANCE * np.abs(image).max())
    assert_array_equal(case.thinned(result["label"]), pinned[f"{number} label"], strict=True)
    if "points" in (case.pipeline.targets or {}):
        assert_allclose(result["points"], pinned[f"{number} points"], 0, 1e-4)


def _assert_same(now, then, exactly):
    if isinstance(then, dict):
        assert now.keys() == then.keys()
        for name in then.keys() - {"function"}:
            _assert_same(now[name], then[name], exactly and not {name, then.get("kind")} & _DERIVED)
    elif isinstance(then, list | tuple):
        for pair in zip(now, then, strict=True):
            _assert_same(*pair, exactly)
    elif not exactly and isinstance(then, float | np.ndarray):
        assert_allclose(now, then, _DERIVED_TOLERANCE, 1e-9)
    else:
        assert_array_equal(now, then)


if __name__ == "__main__":
    from tests.golden import cases  # so that pickles name this module, and not __main__

    for each in sys.argv[1:]:
        cases.pin(each)
