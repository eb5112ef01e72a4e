"""Trains a small network to find discs in noise, on samples augmented by the server that AUGD_SERVER names."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import augd
from augd.torch import AugmentedDataset

EPOCHS = 5


def noisy_disc(rng: np.random.Generator) -> dict[str, np.ndarray]:
    y, x = np.indices((96, 96)) - rng.uniform(32, 64, (2, 1, 1))
    label = (np.hypot(y, x) < rng.uniform(10, 20)).astype(np.uint8)
    return {"image": rng.normal(label, 0.5)[None].astype(np.float32), "label": label}


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    aug = augd.Pipeline(
        [augd.Flip(), augd.Rotate(), augd.Scale((0.8, 1.2)), augd.Elastic(3), augd.RandomCrop(64), augd.Noise(0.1)],
        axes="CYX",
    )
    dataset = AugmentedDataset([noisy_disc(rng) for _ in range(64)], aug)
    loader = DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2, persistent_workers=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 2, 3, padding=1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(EPOCHS):
        dataset.set_epoch(epoch)
        losses = []
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"].to(device)), batch["label"].to(device).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

    status = augd.status()
    print(f"{status['samples']} samples on {status['device']}, {status['memory']['shared']} bytes of shared memory")


if __name__ == "__main__":
    main()
