"""One augmend program, an Elastic of a 100 x 100 image and its label, on augmend and on `augd.augmend`."""

import os
import statistics
from unittest import mock

import torch
from torch.utils.data import TensorDataset

import augd.augmend

from .loaders import CORES, Contender, Samples
from .workloads import AMOUNT, KNOTS, WORKLOADS

OURS, THEIRS = "augd.augmend", "augmend"


def program(library):
    workload = WORKLOADS["tiny"]
    samples = [workload.sample(seed) for seed in range(4)]
    tensors = (torch.cat([torch.from_numpy(sample[name]) for sample in samples]) for name in ("image", "label"))
    aug = library.Augmend()
    aug.add([library.Elastic(grid=KNOTS, amount=AMOUNT, order=order) for order in (1, 0)])
    return Contender(Samples(aug.torch_wrap(TensorDataset(*tensors))), workload.batch)


def race(server_address, rounds, seconds):
    """As `loaders.race`. Each library has the number of workers that suits it best, and at least one a core."""
    import augmend

    torch.set_num_threads(1)  # as in a worker; a parent that has used OpenMP's threads cannot safely fork
    contenders = {OURS: program(augd.augmend), THEIRS: program(augmend)}
    with mock.patch.dict(os.environ, AUGD_SERVER=server_address):
        for contender in contenders.values():
            contender.find_best_workers(contender.rate_on_one_core(), seconds, (CORES, 2 * CORES))
        for _ in range(rounds):
            for contender in contenders.values():
                contender.passes.append(contender.run(contender.rate * seconds))
    ratios = [ours / theirs for ours, theirs in zip(contenders[OURS].rates, contenders[THEIRS].rates)]
    return {
        "rates": {
            name: {
                "rate": statistics.median(each.rates),
                "workers": each.workers,
                "samples": sum(samples for samples, _ in each.passes),
            }
            for name, each in contenders.items()
        },
        "ratios": {
            "library": {"against": THEIRS, "ratio": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}
        },
    }
