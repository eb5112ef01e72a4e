"""An ordinary DDP script with checkpoints, which also writes down what each rank saw."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import augd
from augd.torch import AugmentedDataset

EPOCHS = 3
PIPELINE = augd.Pipeline([augd.Rotate(), augd.Noise(0.1)], axes="CYX", seed=3, timeout=200)
SAMPLES = [{"image": np.random.default_rng(n).random((1, 16, 16), np.float32), "index": n} for n in range(12)]


def digest(array):
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()


def unkeyed_digests():
    """One sample many times over, in this process and in workers, with every rank seeded alike."""
    torch.manual_seed(0)
    loader = DataLoader(AugmentedDataset(SAMPLES[:1] * 4, PIPELINE), num_workers=2)
    return [digest(batch["image"]) for batch in loader] + [digest(PIPELINE(SAMPLES[0])["image"])]


def main(folder, die_once):
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # A fresh store for each attempt, so that no rank can read the address of one that died.
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{folder}/group-{attempt}", rank=rank, world_size=world)

    def note(kind, **facts):
        with open(folder / f"rank-{rank}.jsonl", "a") as notes:
            print(json.dumps({"kind": kind, "rank": rank, "attempt": attempt, **facts}), file=notes)

    note("unkeyed", digests=unkeyed_digests())
    note("server", **augd.status())

    model = DistributedDataParallel(torch.nn.Conv2d(1, 1, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    checkpoint, first_epoch = folder / "checkpoint", 0
    if checkpoint.exists():
        first_epoch, weights = torch.load(checkpoint)
        model.load_state_dict(weights)

    dataset = AugmentedDataset(SAMPLES, PIPELINE, keyed=True)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=2, sampler=sampler, num_workers=2, persistent_workers=True)
    for epoch in range(first_epoch, EPOCHS):
        sampler.set_epoch(epoch)
        dataset.set_epoch(epoch)
        for batch in loader:
            for index, image in zip(batch["index"].tolist(), batch["image"]):
                note("sample", epoch=epoch, index=index, digest=digest(image))
            optimizer.zero_grad()
            model(batch["image"]).square().mean().backward()
            optimizer.step()
            if die_once and (attempt, rank, epoch) == (0, 1, 1):
                os.kill(os.getpid(), signal.SIGKILL)
        if rank == 0:
            torch.save((epoch + 1, model.state_dict()), checkpoint)
        dist.barrier()
    note("weights", digest=digest(model.module.weight.detach()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--die-once" in sys.argv)
