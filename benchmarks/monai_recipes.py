"""MONAI's pipelines in MONAI's loader, as they are and with `augd.monai`'s `convert` and `collate`."""

import gc
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from monai.data import CacheDataset, DataLoader, Dataset
from monai.transforms import Compose

from augd.monai import collate, convert

from .host import cpu_seconds
from .monai_pipelines import RECIPES
from .tables import number, table

WORKERS = 2
AVERAGE_GAIN, LEAST_GAIN = 6, 3


def _pass(loader, server):
    """Patches a second, and the CPU ms that the trainer, the workers and the server spend on each."""
    pids = [os.getpid(), server.process.pid, *(worker.pid for worker in loader._iterator._workers)]
    started, cpu = time.perf_counter(), sum(map(cpu_seconds, pids))
    patches = sum(len(batch["image"]) for batch in loader)
    return patches / (time.perf_counter() - started), 1000 * (sum(map(cpu_seconds, pids)) - cpu) / patches


def _loader(recipe, scan, transform, **options):
    dataset = CacheDataset([scan], transform, progress=False) if recipe.is_cached else Dataset([scan], transform)
    seeds = torch.Generator().manual_seed(0)  # so that both loaders' rare steps fire on the same reads
    options |= {"batch_size": recipe.batch_size, "sampler": [0] * recipe.reads, "generator": seeds}
    loader = DataLoader(dataset, WORKERS, persistent_workers=True, **options)
    for _ in loader:  # starts the workers
        pass
    return loader


def race(recipe, server, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        scan, theirs = recipe.scan(Path(scratch)), Compose(recipe.steps())
        ours = convert(theirs, prefix=not recipe.is_cached)
        gc.freeze()  # or each worker's one walk over all that it inherited lands in some short pass
        loaders = {"MONAI": _loader(recipe, scan, theirs), "converted": _loader(recipe, scan, ours, collate_fn=collate)}
        passes = [[_pass(loader, server) for loader in loaders.values()] for _ in range(rounds)]
        gc.unfreeze()
    return {
        name: dict(zip(("rate", "cpu_ms"), map(statistics.mean, zip(*own)))) for name, own in zip(loaders, zip(*passes))
    }


def run(server, verdicts, rounds=2):
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    with mock.patch.dict(os.environ, AUGD_SERVER=server.address):
        found = {name: race(recipe, server, rounds) for name, recipe in RECIPES.items()}
    gains = {name: each["MONAI"]["cpu_ms"] / each["converted"]["cpu_ms"] for name, each in found.items()}
    rows = [
        [name, *(number(each[key]) for key in ("rate", "cpu_ms") for each in own.values()), f"{gains[name]:.1f}x"]
        for name, own in found.items()
    ]
    table("MONAI's pipelines", ["", "patches a second", "converted", "CPU ms a patch", "converted", "gain"], rows)
    average, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.get)
    verdicts.at_least("the CPU time of MONAI's pipelines, against their conversions'", average, AVERAGE_GAIN, "x")
    verdicts.at_least(f"the least of those gains ({worst})", gains[worst], LEAST_GAIN, "x")
    return found
