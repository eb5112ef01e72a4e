"""Augments real images in a DataLoader with several workers, prints the speed, and saves a before-and-after picture.

The nuclei and the CT are in data/, whose README.md credits them. The stained tissue ships with scikit-image, and is
from the Center for Microscopy and Molecular Imaging. Nothing is downloaded.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import skimage
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

import augd

DATA = Path(__file__).parent / "data"
BATCH_SIZE = 8
SHOWN = 5


@dataclass
class Copies(Dataset):
    """A dataset that repeats one sample. The pipeline is called in the worker, like any other transform."""

    title: str
    sample: dict[str, np.ndarray]
    pipeline: augd.Pipeline
    length: int
    window: tuple[float, float] = (0, 255)  # the values to show as black and white

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self.pipeline(self.sample, key=index)


def nuclei(length: int) -> Copies:
    sample = {"image": augd.io.read(DATA / "nuclei.tif").array, "label": augd.io.read(DATA / "nuclei-label.tif").array}
    transforms = [augd.RandomCrop(192), augd.Flip(), augd.Rotate(), augd.Scale((0.8, 1.3)), augd.Elastic(10)]
    pipeline = augd.Pipeline(transforms, axes="YX", border="reflect", seed=1)
    return Copies("nuclei, with masks", sample, pipeline, length, window=(0, 130))


def tissue(length: int) -> Copies:
    transforms = [
        augd.RandomCrop(256),
        augd.Flip(),
        augd.Rotate(),
        augd.Scale((0.6, 1)),
        augd.Elastic(12),
        augd.Stain(0.2, 0.05),
    ]
    pipeline = augd.Pipeline(transforms, axes="YXC", targets={"image": augd.Image(dtype="uint8")}, border="reflect")
    return Copies("stained tissue", {"image": skimage.data.immunohistochemistry()}, pipeline, length)


def chest(length: int) -> Copies:
    scan, label = (augd.io.read(DATA / name) for name in ("chest-ct.nii.gz", "chest-ct-label.nii.gz"))
    sample = {"image": scan.array, "label": label.array}
    pipeline = augd.Pipeline(
        [augd.CenterCrop((160, 128, 24)), augd.Rotate((-15, 15)), augd.Scale((0.8, 1.2)), augd.Elastic(8)],
        axes=scan.axes,
        spacing=scan.spacing,
        targets={"image": augd.Image(fill=-1000)},  # air, since the default of 0 is water on a CT
    )
    return Copies("chest CT, with organs", sample, pipeline, length, window=(-1000, 600))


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
    print(f"  {dataset.title:<22} {size:>14} {rate:>7.0f} samples a second")
    return first


def draw(rows: list[tuple[Copies, dict[str, torch.Tensor]]], path: Path) -> None:
    figure = Figure(figsize=(2 * (SHOWN + 1), 2.15 * len(rows)), layout="constrained")
    for number, (panels, (dataset, batch)) in enumerate(zip(figure.subplots(len(rows), SHOWN + 1), rows)):
        after = [{key: values[index].numpy() for key, values in batch.items()} for index in range(SHOWN)]
        low, high = dataset.window
        for column, (panel, sample) in enumerate(zip(panels, [dataset.sample, *after])):
            if dataset.pipeline.axes == "XYZ":  # show the middle slice, as a radiologist would
                sample = {key: np.rot90(volume[::-1, :, volume.shape[2] // 2]) for key, volume in sample.items()}
            panel.imshow(sample["image"], cmap="gray", vmin=low, vmax=high)
            if "label" in sample:
                outline = skimage.segmentation.find_boundaries(sample["label"], mode="inner")
                panel.imshow(np.where(outline[..., None], [1.0, 0.8, 0.0, 1.0], 0))  # yellow on transparent
            panel.set(xticks=[], yticks=[], ylabel="" if column else dataset.title)
            if number == 0:
                panel.set_title(f"after, draw {column}" if column else "before")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1024, help="samples per image (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=4, help="DataLoader workers (default: %(default)s)")
    parser.add_argument("--output", type=Path, default="out/demo.png", help="picture to save (default: %(default)s)")
    options = parser.parse_args()
    if options.samples < SHOWN or options.workers < 0:
        parser.error(f"--samples must be {SHOWN} or more, and --workers 0 or more")

    # More workers than cores does no harm here: they spend their time waiting for the server.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    datasets = [make(options.samples) for make in (nuclei, tissue, chest)]
    print("Starting. On a GPU, the first run compiles kernels, which can take a minute.", flush=True)
    for dataset in datasets:
        dataset[0]  # starts the server and compiles the kernels, so that this time is not measured
    print(f"Device: {augd.status()['device']}, shared by {options.workers} workers")
    draw([(dataset, run(dataset, options.workers)) for dataset in datasets], options.output)
    print(f"Before and after: {options.output}")


if __name__ == "__main__":
    try:
        main()
    except augd.AugdError as error:
        raise SystemExit(f"augd: {error}") from None
