"""Samples a second out of a stock DataLoader."""

import math
import os
import statistics
import time
import warnings

import torch
from torch.utils.data import DataLoader, Dataset

import augd.torch

from . import peers

AUGD, AUGD_PLAIN, FUSED, FLOOR = "augd", "augd in __getitem__", "hand-fused torch", "floor"
CORES = len(os.sched_getaffinity(0))
RECIPE_DRAWS = 200
_FAR_BEHIND = 1.8

warnings.filterwarnings("ignore", "This DataLoader will create")


class Samples(Dataset):
    def __init__(self, samples, augment=None):
        self.samples = samples
        self.augment = augment

    def __len__(self):
        return 2**30

    def __getitem__(self, index):
        sample = self.samples[index % len(self.samples)]
        return self.augment(sample) if self.augment else sample


class Contender:
    """Workers persist, and each pass asks for a set number of batches, so that none is made ahead or left over."""

    def __init__(self, dataset, batch):
        self.dataset, self.batch = dataset, batch
        self.passes = []  # (samples, seconds)
        self.workers = self.loader = self.rate = None

    def use_workers(self, workers):
        self.workers, self.indices = workers, []
        self.loader = DataLoader(
            self.dataset, self.batch, sampler=self.indices, num_workers=workers, persistent_workers=workers > 0
        )

    def run(self, samples):
        step = self.batch * max(1, self.workers)
        self.indices[:] = range(step * max(1, math.ceil(samples / step)))
        began = time.perf_counter()
        for _ in self.loader:
            pass
        return len(self.indices), time.perf_counter() - began

    def warm_up(self):
        self.run(1)
        samples, seconds = self.run(1)
        return samples / seconds

    def find_best_workers(self, seconds, choices, least):
        rates = {}
        for workers in choices:
            self.use_workers(workers)
            rate = self.warm_up()
            wanted = max(rate * seconds, least)
            rates[workers] = rate if wanted <= len(self.indices) else (lambda n, s: n / s)(*self.run(wanted))
        self.use_workers(max(rates, key=rates.get))
        self.rate = rates[self.workers]
        self.run(1)

    @property
    def rates(self):
        return [samples / seconds for samples, seconds in self.passes]


def contenders_for(workload, server):
    samples, pipeline = [workload.sample(seed) for seed in range(4)], workload.pipeline(server=server)
    datasets = {AUGD: augd.torch.AugmentedDataset(Samples(samples), pipeline), AUGD_PLAIN: Samples(samples, pipeline)}
    for name, build in {FUSED: peers.fused_torch, **peers.installed_libraries(), FLOOR: peers.floor}.items():
        if augment := build(workload):
            datasets[name] = Samples(samples, augment)
    # Every kernel that the workload can reach is compiled before the clock starts.
    for key in range(60 if workload.is_recipe else 1):
        pipeline(samples[0], key=key)
    return {name: Contender(dataset, workload.batch) for name, dataset in datasets.items()}


def race(workload, server, rounds, seconds, choices=None, recipe_draws=RECIPE_DRAWS):
    """Contenders alternate for some rounds. Libraries far behind the fastest run in the first only."""
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    contenders = contenders_for(workload, server)
    least = recipe_draws / rounds if workload.is_recipe else 1
    for contender in contenders.values():
        contender.find_best_workers(seconds / 2, choices or (0, CORES, 2 * CORES), least)
    libraries = [name for name in contenders if name in peers.LIBRARIES]
    best = max((contenders[name].rate for name in libraries), default=0)
    for number in range(rounds):
        for name, contender in contenders.items():
            if number == 0 or name not in libraries or contender.rate * _FAR_BEHIND > best:
                contender.passes.append(contender.run(max(contender.rate * seconds, least)))

    def rate(contender):
        samples, spent = map(sum, zip(*contender.passes))
        return samples / spent if workload.is_recipe else statistics.median(contender.rates)

    def ratio(name):
        each = [ours / theirs for ours, theirs in zip(contenders[AUGD].rates, contenders[name].rates)]
        middle = rate(contenders[AUGD]) / rate(contenders[name]) if workload.is_recipe else statistics.median(each)
        return {"against": name, "ratio": middle, "low": min(each), "high": max(each)}

    fastest = max(libraries, key=lambda name: rate(contenders[name]), default=None)
    rivals = {"library": fastest, "fused": FUSED, "floor": FLOOR}
    return {
        "rates": {
            name: {"rate": rate(each), "workers": each.workers, "samples": sum(n for n, _ in each.passes)}
            for name, each in contenders.items()
        },
        "ratios": {kind: ratio(name) for kind, name in rivals.items() if name in contenders},
    }
