"""Three common MONAI recipes on synthetic scans, as they are and after `augd.monai.convert`."""

import copy
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import monai.transforms as mt
import nibabel
import numpy as np
import torch
from monai.data import CacheDataset, DataLoader

from augd.monai import convert
from examples import monai_spleen

from .host import cpu_seconds
from .tables import number, table

KEYS, MODES = ["image", "label"], ("bilinear", "nearest")
WORKERS = 2


def btcv(patch=96):
    return mt.Compose(
        [
            mt.LoadImaged(KEYS, ensure_channel_first=True),
            mt.ScaleIntensityRanged("image", a_min=-175, a_max=250, b_min=0, b_max=1, clip=True),
            mt.CropForegroundd(KEYS, source_key="image", allow_smaller=True),
            mt.Orientationd(KEYS, axcodes="RAS", labels=None),
            mt.Spacingd(KEYS, pixdim=(1.5, 1.5, 2), mode=MODES),
            mt.RandCropByPosNegLabeld(KEYS, "label", (patch,) * 3, pos=1, neg=1, num_samples=4, image_key="image"),
            *(mt.RandFlipd(KEYS, prob=0.1, spatial_axis=axis) for axis in range(3)),
            mt.RandRotate90d(KEYS, prob=0.1, max_k=3),
            mt.RandShiftIntensityd("image", offsets=0.1, prob=0.5),
        ]
    )


def brats(patch=(224, 224, 144)):
    return mt.Compose(
        [
            mt.LoadImaged(KEYS),
            mt.EnsureChannelFirstd("image"),
            mt.ConvertToMultiChannelBasedOnBratsClassesd("label"),
            mt.Orientationd(KEYS, axcodes="RAS", labels=None),
            mt.Spacingd(KEYS, pixdim=(1, 1, 1), mode=MODES),
            mt.RandSpatialCropd(KEYS, roi_size=patch, random_size=False),
            *(mt.RandFlipd(KEYS, prob=0.5, spatial_axis=axis) for axis in range(3)),
            mt.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
            mt.RandScaleIntensityd("image", factors=0.1, prob=1),
            mt.RandShiftIntensityd("image", offsets=0.1, prob=1),
        ]
    )


def spleen(patch=96):
    return monai_spleen.monai_recipe(patch)


def make_abdomen(folder, width=256):
    monai_spleen.make_scans(folder, 1, width)
    return monai_spleen.find_scans(folder, 1)[0]


def make_brain(folder, shape=(240, 240, 155)):
    """Four contrasts of a skull-stripped head, with a tumour of three nested classes."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
    brain = (x / 0.6) ** 2 + (y / 0.75) ** 2 + (z / 0.85) ** 2 < 1
    distance = np.sqrt((x - 0.2) ** 2 + y**2 + z**2)
    label = np.array([4, 1, 2, 0], np.uint8)[np.digitize(distance, [0.1, 0.18, 0.3])]
    tissue = 400 + 50 * np.random.default_rng(0).standard_normal((*shape, 4), np.float32) + 60.0 * label[..., None]
    scan = {key: str(folder / f"brain_{key}.nii") for key in KEYS}
    nibabel.save(nibabel.Nifti1Image((tissue * brain[..., None]).astype(np.int16), np.eye(4)), scan["image"])
    nibabel.save(nibabel.Nifti1Image(label, np.eye(4)), scan["label"])
    return scan


def _pass(loader, server):
    """Patches a second, and the CPU ms that workers and server spend on each."""
    pids = [server.process.pid, *(worker.pid for worker in loader._iterator._workers)]
    started, cpu = time.perf_counter(), sum(map(cpu_seconds, pids))
    patches = sum(len(batch["image"]) for batch in loader)
    return patches / (time.perf_counter() - started), 1000 * (sum(map(cpu_seconds, pids)) - cpu) / patches


def _race(recipe, scan, calls, server, rounds):
    theirs = CacheDataset([scan], recipe, progress=False)
    ours = copy.copy(theirs)  # the cached prefix is the same
    ours.transform = convert(recipe)
    loaders = {
        name: DataLoader(dataset, sampler=[0] * calls, num_workers=WORKERS, persistent_workers=True)
        for name, dataset in (("MONAI", theirs), ("converted", ours))
    }
    for loader in loaders.values():
        for _ in loader:  # starts the workers
            pass
    passes = [[_pass(loader, server) for loader in loaders.values()] for _ in range(rounds)]
    return {
        name: dict(zip(("rate", "cpu_ms"), map(statistics.median, zip(*own))))
        for name, own in zip(loaders, zip(*passes))
    }


def run(server, verdicts, rounds=3):
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, AUGD_SERVER=server.address):
        abdomen, brain = make_abdomen(Path(scratch)), make_brain(Path(scratch))
        found = {
            "BTCV": _race(btcv(), abdomen, 12, server, rounds),
            "BraTS": _race(brats(), brain, 4, server, rounds),
            "spleen": _race(spleen(), abdomen, 6, server, rounds),
        }
    rows = [
        [name, *(number(each[key]) for key in ("rate", "cpu_ms") for each in race.values())]
        for name, race in found.items()
    ]
    table("MONAI's recipes", ["", "patches a second", "converted", "CPU ms a patch", "converted"], rows)
    for name, race in found.items():
        gain = race["MONAI"]["cpu_ms"] / race["converted"]["cpu_ms"]
        verdicts.at_least(f"the {name} recipe's CPU time, against its conversion's", gain, 1, "x")
    return found
