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
AUGD_SHARED = "augd, from shared arrays"
OURS = (AUGD_SHARED, AUGD, AUGD_PLAIN)
CORES = len(os.sched_getaffinity(0))
RECIPE_DRAWS = 200
_FAR_BEHIND = 1.6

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

    def rate_on_one_core(self):
        """Also warms this process up, and so the workers that are forked from it."""
        self.dataset[0]
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < 0.3:
            self.dataset[count]
            count += 1
        return count / spent

    def find_best_workers(self, guess, seconds, choices):
        loaders = {}
        for workers in choices:
            self.use_workers(workers)
            self.run(1)
            samples, spent = self.run(guess * seconds)
            loaders[samples / spent] = workers, self.indices, self.loader
        self.rate = max(loaders)
        self.workers, self.indices, self.loader = loaders[self.rate]

    @property
    def rates(self):
        return [samples / seconds for samples, seconds in self.passes]


def contenders_for(workload, server, rivals, shared=True):
    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    samples, pipeline = [workload.sample(seed) for seed in range(4)], workload.pipeline(server=server)
    datasets = {AUGD: augd.torch.AugmentedDataset(Samples(samples), pipeline), AUGD_PLAIN: Samples(samples, pipeline)}
    if shared and workload.name != "tiny":  # whose arrays are too small to be read in place
        datasets = {AUGD_SHARED: augd.torch.AugmentedDataset(Samples(augd.share(samples)), pipeline)} | datasets
    for name, build in rivals.items():
        if augment := build(workload):
            datasets[name] = Samples(samples, augment)
    # Every kernel that the workload can reach is compiled before the clock starts.
    for key in range(60 if workload.is_recipe else 1):
        pipeline(samples[0], key=key)
    return {name: Contender(dataset, workload.batch) for name, dataset in datasets.items()}


def race(workload, server, rounds, seconds, choices=None, rivals=None):
    """Contenders alternate for some rounds. A library far behind the fastest gets one pass, with a worker a core."""
    rivals = rivals or {FUSED: peers.fused_torch, **peers.installed_libraries(), FLOOR: peers.floor}
    contenders = contenders_for(workload, server, rivals)
    libraries = [name for name in contenders if name in peers.LIBRARIES]
    alone = {name: contender.rate_on_one_core() for name, contender in contenders.items()}
    best = max((alone[name] for name in libraries), default=0)
    behind = [name for name in libraries if alone[name] * _FAR_BEHIND < best]
    for name, contender in contenders.items():
        if name in behind:
            contender.use_workers(CORES)
            contender.passes.append(contender.run(alone[name] * CORES * 2 * seconds))
            contender.loader = None
            continue
        # One core's rate says little of a loader's, so a short pass sets the length of the real ones.
        contender.use_workers(0)
        samples, spent = contender.run(24 if workload.is_recipe else 1)
        contender.find_best_workers(samples / spent, seconds, choices or (0, CORES, 2 * CORES))
    least = RECIPE_DRAWS / rounds if workload.is_recipe else 1
    for _ in range(rounds):
        for name, contender in contenders.items():
            if name not in behind:
                contender.passes.append(contender.run(max(contender.rate * seconds, least)))

    def rate(contender):
        samples, spent = map(sum, zip(*contender.passes))
        return samples / spent if workload.is_recipe else statistics.median(contender.rates)

    def ratio(name, ours=AUGD):
        each = [first / second for first, second in zip(contenders[ours].rates, contenders[name].rates)]
        middle = rate(contenders[ours]) / rate(contenders[name]) if workload.is_recipe else statistics.median(each)
        return {"ours": ours, "against": name, "ratio": middle, "low": min(each), "high": max(each)}

    fastest = max(libraries, key=lambda name: rate(contenders[name]), default=None)
    pairs = {"library": (fastest, AUGD), "fused": (FUSED, AUGD), "floor": (FLOOR, AUGD)}
    pairs |= {"library, in __getitem__": (fastest, AUGD_PLAIN), "library, shared": (fastest, AUGD_SHARED)}
    pairs |= {"floor, shared": (FLOOR, AUGD_SHARED)}
    return {
        "rates": {
            name: {"rate": rate(each), "workers": each.workers, "samples": sum(n for n, _ in each.passes)}
            for name, each in contenders.items()
        },
        "ratios": {kind: ratio(*pair) for kind, pair in pairs.items() if contenders.keys() >= set(pair)},
    }
