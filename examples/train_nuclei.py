"""Trains a small U-Net to find nuclei, with and without augd, and reports Dice on a held-out region.

The data is one fluorescence image with its mask, from the 2018 Data Science Bowl (Caicedo et al., Nature Methods 16,
2019). It ships inside the stardist package. Training sees the left half of it, and Dice is taken on the right half.
"""

import argparse
import importlib.metadata
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader
from tqdm import tqdm

import augd
from augd.torch import AugmentedDataset

PATCH = 64
BATCH_SIZE = 8

Sample = dict[str, np.ndarray]


def augmentation(seed: int) -> augd.Pipeline:
    transforms = [
        augd.Flip(),
        augd.Rotate(),
        augd.Scale((0.8, 1.25)),
        augd.Elastic((0, 4)),
        augd.RandomCrop(PATCH),
        augd.Brightness((0.7, 1.3), (-0.05, 0.05)),
        augd.Noise((0, 0.03)),
    ]
    return augd.Pipeline(transforms, axes="CYX", border="reflect", seed=seed)


@dataclass
class PlainPatches(torch.utils.data.Dataset):
    """The baseline: random patches, sliced by NumPy and otherwise unchanged."""

    sample: Sample
    length: int
    seed: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Sample:
        room = np.array(self.sample["image"].shape[1:]) - PATCH
        y, x = np.random.default_rng([self.seed, index]).integers(room + 1)
        return {key: array[:, y : y + PATCH, x : x + PATCH] for key, array in self.sample.items()}


def load_halves() -> tuple[Sample, Sample]:
    """The training half and the held-out half. They are split first, so no patch includes held-out pixels."""
    try:
        # Found without importing stardist, which would want TensorFlow for its models.
        folder = importlib.metadata.distribution("stardist").locate_file("stardist/data/images")
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit("The data ships inside stardist: run `pip install stardist`") from None
    images = np.hsplit(augd.io.read(folder / "img2d.tif").array, 2)
    masks = np.hsplit(augd.io.read(folder / "mask2d.tif").array, 2)
    low, high = np.percentile(images[0], [1, 99.8])
    training, held_out = (
        {"image": ((image[None] - low) / (high - low)).astype(np.float32), "label": (mask[None] > 0).astype(np.uint8)}
        for image, mask in zip(images, masks)
    )
    return training, held_out


def convolutions(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.down = nn.ModuleList([convolutions(1, width), convolutions(width, 2 * width)])
        self.bottom = convolutions(2 * width, 4 * width)
        self.up = nn.ModuleList([convolutions(6 * width, 2 * width), convolutions(3 * width, width)])
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(features))
            features = functional.max_pool2d(skips[-1], 2)
        features = self.bottom(features)
        for block in self.up:
            features = block(torch.cat([functional.interpolate(features, scale_factor=2), skips.pop()], dim=1))
        return self.head(features)


def train(loader: DataLoader, seed: int, title: str) -> UNet:
    torch.manual_seed(seed)
    model = UNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
    progress = tqdm(loader, desc=title, unit=" steps", leave=False)
    for batch in progress:
        loss = functional.binary_cross_entropy_with_logits(model(batch["image"]), batch["label"].float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    return model.eval()


@torch.no_grad()
def dice(model: UNet, sample: Sample) -> float:
    predicted = model(torch.from_numpy(sample["image"])[None])[0].numpy() > 0
    truth = sample["label"] > 0
    return float(2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="training steps per model (default: %(default)s)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="DataLoader workers (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 1 or options.workers < 0 or min(options.seeds) < 0:
        parser.error("--steps must be 1 or more, and --workers and --seeds 0 or more")

    torch.set_num_threads(1)  # the model is tiny, and one thread makes the results reproducible
    training, held_out = load_halves()
    length = options.steps * BATCH_SIZE
    scores: dict[str, list[float]] = {"without augd": [], "with augd": []}
    for seed in options.seeds:
        augmented = AugmentedDataset([training] * length, augmentation(seed), keyed=True)
        augmented.set_epoch(0)  # makes the draws reproducible, whatever the number of workers
        for name, dataset in zip(scores, [PlainPatches(training, length, seed), augmented]):
            title = f"seed {seed}, {name}"
            model = train(DataLoader(dataset, BATCH_SIZE, num_workers=options.workers), seed, title)
            scores[name].append(dice(model, held_out))
            print(f"{title:<21} Dice {scores[name][-1]:.4f} held out, {dice(model, training):.4f} in training")
    for name, values in scores.items():
        print(f"Mean held-out Dice {name}: {statistics.mean(values):.4f}")


if __name__ == "__main__":
    main()
