"""Sends real images through a DataLoader with several workers, and draws what comes out.

The images ship inside scikit-image and nibabel, so nothing is downloaded.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import nibabel
import numpy as np
import skimage
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

import augd

BATCH_SIZE = 8
SHOWN = 5


@dataclass
class Copies(Dataset):
    """One sample many times over. The pipeline is called in the worker, like any other transform."""

    title: str
    sample: dict[str, np.ndarray]
    pipeline: augd.Pipeline
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self.pipeline(self.sample, key=index)


def cell(length: int) -> Copies:
    image = skimage.data.cell()[214:534, 230:550]
    label = (image > skimage.filters.threshold_otsu(image)).astype(np.uint8)
    transforms = [augd.Flip(), augd.Rotate(), augd.Scale((0.8, 1.3)), augd.Elastic(18), augd.RandomCrop(256)]
    pipeline = augd.Pipeline(transforms, axes="YX", border="reflect", seed=1)
    return Copies("cell, with a label", {"image": image, "label": label}, pipeline, length)


def tissue(length: int) -> Copies:
    transforms = [
        augd.Flip(),
        augd.Rotate(),
        augd.Scale((0.6, 1)),
        augd.Elastic(12),
        augd.RandomCrop(256),
        augd.Gamma((0.8, 1.25), per="C"),
    ]
    pipeline = augd.Pipeline(transforms, axes="YXC", targets={"image": augd.Image(dtype="uint8")}, border="reflect")
    return Copies("stained tissue", {"image": skimage.data.immunohistochemistry()}, pipeline, length)


def brain(length: int) -> Copies:
    scan = nibabel.load(files("nibabel") / "tests/data/anatomical.nii")
    transforms = [augd.Flip("X"), augd.Rotate((-15, 15)), augd.Elastic(3), augd.Resample(1), augd.BiasField((0, 0.4))]
    pipeline = augd.Pipeline(transforms, axes="XYZ", spacing=scan.header.get_zooms(), border="reflect")
    # The array is big-endian and in Fortran order, and goes in as it is.
    return Copies("brain MRI volume", {"image": np.asarray(scan.dataobj)}, pipeline, length)


def run(dataset: Copies, workers: int) -> dict[str, torch.Tensor]:
    """Goes through the dataset, prints the rate, and returns the first batch."""
    loader = DataLoader(dataset, batch_size=BATCH_SIZE, num_workers=workers)
    first = None
    start = time.perf_counter()
    with tqdm(desc=dataset.title, total=len(dataset), unit=" samples", leave=False) as progress:
        for batch in loader:
            first = first or batch
            progress.update(len(batch["image"]))
    rate = len(dataset) / (time.perf_counter() - start)
    size = " x ".join(map(str, first["image"].shape[1:]))
    print(f"  {dataset.title:<20} {size:>14} {rate:>7.0f} samples a second")
    return first


def draw(rows: list[tuple[Copies, dict[str, torch.Tensor]]], path: Path) -> None:
    figure = Figure(figsize=(2 * (SHOWN + 1), 2.15 * len(rows)), layout="constrained")
    for number, (panels, (dataset, batch)) in enumerate(zip(figure.subplots(len(rows), SHOWN + 1), rows)):
        after = [{key: values[index].numpy() for key, values in batch.items()} for index in range(SHOWN)]
        low, high = np.percentile(dataset.sample["image"], [0.1, 99.9])
        for column, (panel, sample) in enumerate(zip(panels, [dataset.sample, *after])):
            image = sample["image"]
            if dataset.pipeline.axes == "XYZ":
                image = np.rot90(image[:, :, image.shape[2] // 2])
            panel.imshow(image, cmap="gray", vmin=low, vmax=high)
            if "label" in sample:
                panel.contour(sample["label"], [0.5], colors="orange", linewidths=1)
            panel.set(xticks=[], yticks=[], ylabel="" if column else dataset.title)
            if number == 0:
                panel.set_title(f"after, draw {column}" if column else "before")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1024, help="of each image (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=4, help="DataLoader workers (default: %(default)s)")
    parser.add_argument("--output", type=Path, default="out/demo.png", help="the picture (default: %(default)s)")
    options = parser.parse_args()
    if options.samples < SHOWN or options.workers < 0:
        parser.error(f"--samples must be {SHOWN} or more, and --workers 0 or more")

    # More workers than cores does no harm here: they spend their time waiting for the server.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    datasets = [make(options.samples) for make in (cell, tissue, brain)]
    print("Starting. On a GPU, the first run compiles kernels, which can take a minute.", flush=True)
    for dataset in datasets:
        dataset[0]  # starts the server and compiles, which would otherwise count against the rate
    status = augd.status()
    print(f"Device: {status['device']} ({status['device_kind'].upper()}), shared by {options.workers} workers")
    draw([(dataset, run(dataset, options.workers)) for dataset in datasets], options.output)
    print(f"Before and after: {options.output}")


if __name__ == "__main__":
    try:
        main()
    except augd.AugdError as error:
        raise SystemExit(f"augd: {error}") from None
