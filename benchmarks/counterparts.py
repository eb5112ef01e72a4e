"""Single steps beside their counterparts in other libraries, from a DataLoader with a worker for each core.

The cost of a sample is the CPU time of the loader, its workers and the server. A cheap step is timed by what it adds:
to a pipeline that warps for augd, and to a loader that does nothing for the counterpart.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import augd
import augd.torch

from .host import cpu_seconds
from .loaders import CORES, Contender, Samples
from .tables import number, table
from .workloads import WORKLOADS

TARGET = 2
# Two runs of one pipeline differ by this share, so no step is said to add less.
_RESOLUTION = 0.03
_WARP = augd.Rotate((-30, 30))


class Data(NamedTuple):
    axes: str
    batch: int
    make: Callable[[int], dict]  # a sample, from a seed
    targets: dict | None = None


def _volume(seed):
    """Positive inside a body, and 0 around it."""
    image = WORKLOADS["volume"].sample(seed)["image"]
    return {"image": np.maximum(image + 0.5, 0)}


def _masked_volume(seed):
    sample = _volume(seed)
    return sample | {"mask": (sample["image"] > 0.2).astype(np.uint8)}


def _picture(seed):
    planes = [WORKLOADS["plane"].sample(3 * seed + colour)["image"][0] for colour in range(3)]
    return {"image": (140 + 40 * np.stack(planes, -1)).clip(0, 255).astype(np.uint8)}


def _float_picture(seed):
    return {"image": _picture(seed)["image"] / np.float32(255)}


VOLUME, MASKED = Data("CZYX", 1, _volume), Data("CZYX", 1, _masked_volume)
PICTURE = Data("YXC", 8, _picture, {"image": augd.Image(dtype="uint8")})
FLOAT_PICTURE = Data("YXC", 8, _float_picture)


class Race(NamedTuple):
    name: str
    step: augd.Transform
    counterparts: dict  # functions from a sample to a sample, by name
    data: Data = VOLUME
    is_cheap: bool = False


def _monai(name, *arguments, **options):
    import monai.transforms

    step = getattr(monai.transforms, name)(*arguments, **options)
    monai.data.set_track_meta(False)
    return {f"MONAI {name}": lambda sample: sample | {"image": step(sample["image"])}}


def _torchio(name, *arguments, **options):
    import torchio

    step, kinds = getattr(torchio, name)(*arguments, **options), {"image": torchio.ScalarImage}

    def augment(sample):
        images = {key: kinds.get(key, torchio.LabelMap)(tensor=array) for key, array in sample.items()}
        return sample | {"image": step(torchio.Subject(images))["image"].data}

    return {f"TorchIO {name}": augment}


def _batchgenerators(module, name, *arguments, **options):
    step = getattr(importlib.import_module(f"batchgeneratorsv2.transforms.{module}"), name)(*arguments, **options)
    # It works in place, so it is given a copy.
    return {f"batchgeneratorsv2 {name}": lambda sample: step(image=torch.tensor(sample["image"]))}


def _albumentations(name, **options):
    import albumentations

    step = getattr(albumentations, name)(p=1, **options)
    return {f"Albumentations {name}": lambda sample: step(image=sample["image"])}


def _monai_dict(name, keys, *arguments, **options):
    """A dictionary transform. The crops give a list of one sample."""
    import monai.transforms

    step = getattr(monai.transforms, name)(keys, *arguments, **options)
    monai.data.set_track_meta(False)

    def augment(sample):
        result = step(sample)
        return {key: (result[0] if isinstance(result, list) else result)[key] for key in keys}

    return {f"MONAI {name}": augment}


def _patch_races():
    keys, labelled = ("image", "label"), Data("CZYX", 4, WORKLOADS["volume"].sample)
    classes = _monai_dict("RandCropByLabelClassesd", keys, "label", 64, [1, 1, 2, 2], 4, warn=False)
    yield Race("RandomCrop(ratios)", augd.RandomCrop(64, "label", ratios={0: 1, 1: 1, 2: 2, 3: 2}), classes, labelled)
    body = _monai_dict("RandCropByPosNegLabeld", keys, "label", 64, image_key="image")
    yield Race("RandomCrop(within)", augd.RandomCrop(64, "label", 0.5, within="image"), body, labelled)
    weighted = _monai_dict("RandWeightedCropd", keys[:1], "image", (64,) * 3)
    yield Race("RandomCrop(weights)", augd.RandomCrop(64, weights="image"), weighted, VOLUME._replace(batch=4))
    padded = _monai_dict("SpatialPadd", keys[:1], 144) | _torchio("Pad", 8)
    yield Race("Pad", augd.Pad(144), padded)


def _scaling_races():
    nonzero = _monai("NormalizeIntensity", nonzero=True)
    yield Race("Normalize(nonzero)", augd.Normalize(nonzero=True), nonzero)
    yield Race("Normalize(mask)", augd.Normalize(mask="mask"), _torchio("ZNormalization", "mask"), MASKED)
    given = _monai("NormalizeIntensity", 0.5, 2.0)
    yield Race("Normalize(mean, std)", augd.Normalize(mean=0.5, std=2), given, is_cheap=True)
    yield Race("Rescale()", augd.Rescale(), _monai("ScaleIntensity"), is_cheap=True)
    percentiles = _monai("ScaleIntensityRangePercentiles", 1, 99, 0, 1, clip=True)
    percentiles |= _torchio("RescaleIntensity", percentiles=(1, 99))
    yield Race("Rescale((1, 99))", augd.Rescale((1, 99), clip=True), percentiles)
    window = _monai("ScaleIntensityRange", 0, 2, -1, 1, clip=True)
    yield Race("Window(to)", augd.Window(0, 2, to=(-1, 1)), window, is_cheap=True)


def _local_races():
    sharpen = _monai("GaussianSharpen", 0.0, 1.0, 1.0) | _batchgenerators("noise.sharpen", "SharpeningTransform")
    yield Race("Sharpen", augd.Sharpen(1), sharpen)
    yield Race("Median(3)", augd.Median(3), _batchgenerators("noise.median_filter", "MedianFilterTransform", 3))
    yield Race("HistogramShift", augd.HistogramShift(10), _monai("RandHistogramShift", 10, prob=1))
    bump = {"scale": (20, 128), "loc": (-0.5, 1.5)}
    gamma = _batchgenerators("local.local_gamma", "LocalGammaTransform", **bump)
    yield Race("LocalGamma", augd.LocalGamma((0.5, 1), (20, 128)), gamma, is_cheap=True)
    gradient = _batchgenerators(
        "local.brightness_gradient", "BrightnessGradientAdditiveTransform", mean_centered=False, **bump
    )
    yield Race("BrightnessGradient", augd.BrightnessGradient(1, (20, 128)), gradient, is_cheap=True)
    rician = _monai("RandRicianNoise", 1, std=0.1) | _batchgenerators("noise.rician", "RicianNoiseTransform")
    yield Race("RicianNoise", augd.RicianNoise((0, 0.1)), rician)


def _colour_races():
    jitter = _albumentations("ColorJitter", brightness=(1, 1), contrast=(1, 1), saturation=(0.7, 1.3), hue=(-0.1, 0.1))
    jitter |= _albumentations("HueSaturationValue", val_shift_limit=0)
    for dtype, data in {"uint8": PICTURE, "float32": FLOAT_PICTURE}.items():
        yield Race(f"Color, {dtype}", augd.Color((-0.1, 0.1), (0.7, 1.3)), jitter, data, is_cheap=True)
    stain = _albumentations("HEStain", method="preset", preset="ruifrok", augment_background=True)
    yield Race("Stain", augd.Stain(0.2, 0.2), stain, PICTURE)


def _mri_races():
    yield Race("Ghosting", augd.Ghosting((4, 10), (0.5, 1)), _torchio("RandomGhosting"))
    yield Race("Spike", augd.Spike((1, 3)), _torchio("RandomSpike") | _monai("RandKSpaceSpikeNoise", 1, (12, 13)))
    yield Race("Gibbs", augd.Gibbs((0.4, 0.8)), _monai("RandGibbsNoise", 1, (0.4, 0.8)))
    yield Race("Motion", augd.Motion((-10, 10), (-10, 10)), _torchio("RandomMotion"))


GROUPS = [_patch_races, _scaling_races, _local_races, _colour_races, _mri_races]


@functools.cache
def _samples(data_maker):
    return [data_maker(seed) for seed in range(4)]


def _cpu_ms(datasets, batch, server, rounds, seconds):
    """For each dataset, the least of some rounds. They alternate."""

    def start(dataset):
        dataset[0]  # so that the workers are forked warm
        contender = Contender(dataset, batch)
        contender.use_workers(CORES)
        contender.run(1)
        samples, spent = contender.run(1)
        return contender, samples / spent * seconds

    def measure(contender, samples):
        pids = [os.getpid(), server.process.pid, *(worker.pid for worker in contender.loader._iterator._workers)]
        before = sum(map(cpu_seconds, pids))
        count, _ = contender.run(samples)
        return 1000 * (sum(map(cpu_seconds, pids)) - before) / count

    started = {name: start(dataset) for name, dataset in datasets.items()}
    passes = [[measure(*each) for each in started.values()] for _ in range(rounds)]
    return dict(zip(started, map(min, zip(*passes))))


def measure(race, server, rounds=3, seconds=0.4):
    samples, data = _samples(race.data.make), race.data

    def ours(*steps):
        pipeline = augd.Pipeline(steps, axes=data.axes, targets=data.targets, server=server.address, seed=0)
        dataset = augd.torch.AugmentedDataset(Samples(samples), pipeline, keyed=True)
        dataset.set_epoch(0)  # so that every pass warps alike
        return dataset

    datasets = {name: Samples(samples, augment) for name, augment in race.counterparts.items()}
    if race.is_cheap:
        datasets |= {"augd": ours(_WARP, race.step), "warp": ours(_WARP), "loader": Samples(samples)}
    else:
        datasets["augd"] = ours(race.step)
    ms = _cpu_ms(datasets, data.batch, server, rounds, seconds)
    fastest = min(race.counterparts, key=ms.get)
    added = max(ms["augd"] - ms.get("warp", 0), _RESOLUTION * ms["augd"])
    return {"augd_ms": added, "counterpart": fastest, "counterpart_ms": ms[fastest] - ms.get("loader", 0)}


def run(server, verdicts, names=()):
    """Prints the table, for the races whose names start with one of `names`, or for all."""
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    found, rows = {}, []
    for race in (race for group in GROUPS for race in group() if race.name.startswith(tuple(names) or "")):
        print(f"{race.name}...", file=sys.stderr, flush=True)
        ours, name, theirs = (result := measure(race, server)).values()
        found[race.name] = result
        verdicts.at_least(f"{race.name} against {name}", theirs / ours, TARGET, "x")
        timed = "added" if race.is_cheap else "whole"
        rows.append([race.name, timed, number(ours), name, number(theirs), f"{number(theirs / ours)}x"])
    table("CPU ms a sample, from a DataLoader", ["", "timed", "augd", "fastest counterpart", "its time", "lead"], rows)
    return found
