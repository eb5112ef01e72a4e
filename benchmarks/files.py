"""From `.nii.gz` files to batches, and from a scan to its prediction, beside MONAI and TorchIO.

Each contender runs in a process of its own, which also shows its peak memory.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import augd
from tests.support.servers import environment

from .tables import number, table

SPACING, PATCH, CLASSES, WINDOW = (1.5, 1.5, 2), 96, 14, (-175, 250)
SCANS, PATCHES_PER_SCAN, WORKERS, EPOCHS = 6, 4, 2, 4
KEYS, MODES = ["image", "label"], ("bilinear", "nearest")


def make_scans(folder, rng):
    """Abdominal CTs of 512 x 512 x 90 to 130, with noise, which compresses about as well as a real scan does."""
    import nibabel

    for key in KEYS:
        (folder / key).mkdir()
    for case in range(SCANS):
        shape = (512, 512, rng.integers(90, 130))
        x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
        label = np.zeros(shape, np.uint8)
        for id_, (a, b, c) in enumerate(rng.uniform(-0.45, 0.45, (CLASSES - 1, 3)).astype(np.float32), 1):
            label[(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < 0.04] = id_
        noise = rng.integers(-30, 30, shape, np.int16)
        image = np.where(x**2 + y**2 < 1, np.where(x**2 + (y / 0.7) ** 2 < 0.8, 40, -1000) + noise + 9 * label, -1024)
        affine = np.diag([-rng.uniform(0.7, 0.9)] * 2 + [3, 1])
        for key, array in zip(KEYS, (image.astype(np.int16), label)):
            nibabel.save(nibabel.Nifti1Image(array, affine), folder / key / f"{case}.nii.gz")


def _listed(folder):
    return [{key: str(folder / key / path.name) for key in KEYS} for path in sorted((folder / "image").iterdir())]


def _augd_loader(folder, cache):
    from torch.utils.data import DataLoader

    prepare = augd.Pipeline([augd.Resample(SPACING), augd.Window(*WINDOW)], axes="CXYZ")
    cases = augd.io.Cases(_listed(folder), axes="CXYZ", prepare=prepare, cache=cache, repeat=PATCHES_PER_SCAN)
    steps = [
        augd.RandomCrop(PATCH, foreground="foreground", p_foreground=0.5),
        augd.Flip(),
        augd.Rotate((-15, 15), p=0.5),
        augd.Noise((0, 0.05), p=0.3),
    ]
    dataset = augd.torch.AugmentedDataset(cases, augd.Pipeline(steps, axes="CXYZ", spacing="spacing"))
    return DataLoader(dataset, PATCHES_PER_SCAN, shuffle=True, num_workers=WORKERS, persistent_workers=True)


def _monai_loader(folder, cache):
    import monai.transforms as mt
    from monai.data import DataLoader, PersistentDataset

    steps = [
        mt.LoadImaged(KEYS, ensure_channel_first=True),
        mt.Orientationd(KEYS, axcodes="RAS", labels=None),
        mt.Spacingd(KEYS, SPACING, mode=MODES),
        mt.ScaleIntensityRanged("image", *WINDOW, 0, 1, clip=True),
        mt.RandCropByPosNegLabeld(KEYS, "label", (PATCH,) * 3, num_samples=PATCHES_PER_SCAN),
        *(mt.RandFlipd(KEYS, 0.5, axis) for axis in range(3)),
        mt.RandRotated(KEYS, 0.26, 0.26, 0.26, prob=0.5, mode=MODES, dtype=np.float32),
        mt.RandGaussianNoised("image", 0.3, std=0.05),
    ]
    dataset = PersistentDataset(_listed(folder), mt.Compose(steps), cache)
    return DataLoader(dataset, shuffle=True, num_workers=WORKERS, persistent_workers=True)


def _torchio_loader(folder, cache):
    import torchio as tio

    steps = [
        tio.ToCanonical(),
        tio.Resample(SPACING),
        tio.RescaleIntensity((0, 1), in_min_max=WINDOW),
        tio.RandomFlip((0, 1, 2)),
        tio.RandomAffine(scales=0, degrees=15, p=0.5),
        tio.RandomNoise(std=(0, 0.05), p=0.3),
    ]
    subjects = [
        tio.Subject(image=tio.ScalarImage(each["image"]), label=tio.LabelMap(each["label"])) for each in _listed(folder)
    ]
    dataset = tio.SubjectsDataset(subjects, tio.Compose(steps))
    queue = tio.Queue(dataset, 100, PATCHES_PER_SCAN, tio.LabelSampler(PATCH), num_workers=WORKERS)
    return tio.SubjectsLoader(queue, batch_size=PATCHES_PER_SCAN)


def _epochs(name, folder):
    """The first includes building the dataset, and starting its workers."""
    __import__({"augd": "augd.torch", "MONAI": "monai", "TorchIO": "torchio"}[name])
    build, seconds = {"augd": _augd_loader, "MONAI": _monai_loader, "TorchIO": _torchio_loader}[name], []
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        loader = build(Path(folder), cache)
        for _ in range(2 if name == "TorchIO" else EPOCHS):  # its epochs are all alike
            assert sum(1 for _ in loader) == SCANS
            seconds.append(time.perf_counter() - started)
            started += seconds[-1]
    return {"first": seconds[0], "later": statistics.median(seconds[1:])}


def _prediction(name, planes, resamples):
    import torch

    scores = torch.rand(1, CLASSES, PATCH, PATCH, PATCH)
    image = np.random.default_rng(0).integers(-1000, 400, (int(planes), 512, 512, 1), np.int16).T.astype(np.float32)
    own = (0.8, 0.8, 2.5) if int(resamples) else SPACING

    def model(batch):
        return scores.clone()  # MONAI writes to it

    if name == "augd":
        __import__("augd.torch")
        started = time.perf_counter()
        pipeline = augd.Pipeline([augd.Resample(SPACING), augd.Window(*WINDOW)], axes="CXYZ", spacing=own)
        ids = augd.torch.predict(model, image, pipeline, patch=PATCH)
    else:
        import monai.transforms as mt
        from monai.data import MetaTensor
        from monai.inferers import sliding_window_inference

        started = time.perf_counter()
        steps = mt.Compose([mt.Spacingd("image", SPACING), mt.ScaleIntensityRanged("image", *WINDOW, 0, 1, clip=True)])
        sample = steps({"image": MetaTensor(image, affine=torch.diag(torch.tensor([*own, 1.0])))})
        [sample["scores"]] = sliding_window_inference(sample["image"][None], (PATCH,) * 3, 1, model, 0.5, "gaussian")
        [ids] = mt.AsDiscrete(argmax=True)(mt.Invertd("scores", steps, "image", nearest_interp=False)(sample)["scores"])
    assert ids.shape == image.shape[1:]
    seconds = time.perf_counter() - started
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage counts the parent's too
    return {"seconds": seconds, "gb": int(peak[1]) * 1024 / 1e9}


def _apart(server, function, *arguments):
    command = [sys.executable, "-m", __name__, function.__name__, *map(str, arguments)]
    done = subprocess.run(command, env=environment(AUGD_SERVER=server.address), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run(server, verdicts, seed):
    with tempfile.TemporaryDirectory() as folder:
        make_scans(Path(folder), np.random.default_rng(seed))
        epochs = {name: _apart(server, _epochs, name, folder) for name in ("augd", "MONAI", "TorchIO")}
    rows = [[name, *map(number, each.values())] for name, each in epochs.items()]
    table("Seconds an epoch, from .nii.gz files", ["", "the first", "later ones"], rows)
    ours, *others = epochs.values()
    for which, target in (("first", 2), ("later", 10)):
        gain = min(each[which] for each in others) / ours[which]
        verdicts.at_least(f"the {which} epoch from files, against the fastest other", gain, target, "x")
    predictions = {f"{name}, 120 planes": _apart(server, _prediction, name, 120, 1) for name in ("augd", "MONAI")}
    for title, resamples in (("augd, 300 planes", 1), ("augd, 300 planes that keep their spacing", 0)):
        predictions[title] = _apart(server, _prediction, "augd", 300, resamples)
    rows = [[name, *map(number, each.values())] for name, each in predictions.items()]
    table(f"Predicting {CLASSES} classes on planes of 512²", ["", "seconds", "peak GB"], rows)
    ours, theirs, *large = predictions.values()
    verdicts.at_least("`predict`, against MONAI's sliding window", theirs["seconds"] / ours["seconds"], 3, "x")
    verdicts.at_most("its memory, against MONAI's", ours["gb"] / theirs["gb"], 0.5, "x")
    verdicts.at_most("its memory for 512 x 512 x 300", max(each["gb"] for each in large), 2.5, " GB")
    return {"epochs": epochs, "predictions": predictions}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
