"""Any loader gives, through AugmentedDataset, exactly what keyed calls in a plain dataset give."""

import collections
import copy
import random

import numpy as np
import pytest
import torch
from monai.data import ThreadDataLoader, list_data_collate
from torch.utils._pytree import tree_flatten, tree_map
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

import augd
from augd.torch import AugmentedDataset
from tests.support.loading import COLLATES, KeyedCalls, UseStrategy, sharing
from tests.support.systems import WINDOWS, with_method

COUNT = 23
STRATEGIES = ["file_system"] if WINDOWS else ["file_descriptor", "file_descriptor", "file_system"]
# Each form of sample, with its targets.
FORMS = [
    (lambda image, label, index: image, None),
    (lambda image, label, index: {"image": image, "more": {"label": label, "id": index}}, None),
    (lambda image, label, index: collections.OrderedDict(image=image, mask=label), None),
    (lambda image, label, index: (image, label, index), (augd.Image(), augd.Label(), augd.Keep())),
    (lambda image, label, index: [image, image], augd.Image()),
]
# What the consumer holds of a batch. A copy lets the batch itself go.
HOLDS = [
    copy.deepcopy,
    lambda leaf: leaf,
    lambda leaf: leaf.numpy() if torch.is_tensor(leaf) else leaf,
    lambda leaf: leaf.share_memory_() if torch.is_tensor(leaf) else leaf,
]
# A spawned worker takes seconds to start.
WORKERS = ["none", "fork", "fork", "fork", "threads"] * 12 + ["spawn", "forkserver"] + ["spawn"] * 6 * WINDOWS
SET_UPS = [with_method(workers, seed) for seed, workers in enumerate(WORKERS)]


def make_loader(choose, dataset, workers, **options):
    if workers == "none":
        return DataLoader(dataset, **options)
    if workers == "threads":
        return ThreadDataLoader(dataset, use_thread_workers=True, num_workers=choose([2, 3]), **options)
    return DataLoader(
        dataset,
        num_workers=choose([1, 2]) if workers == "fork" else 1,
        multiprocessing_context=workers,
        persistent_workers=choose([False, True]) or workers != "fork",
        prefetch_factor=choose([1, 2, 4]),
        worker_init_fn=UseStrategy(choose(STRATEGIES)),
        **options,
    )


def described(batch):
    leaves, structure = tree_flatten(batch)
    return structure, [type(leaf) for leaf in leaves]


def values(batch):
    return [(each.dtype, each.shape, each.tobytes()) for each in map(np.asarray, tree_flatten(batch)[0])]


@pytest.mark.parametrize(("workers", "seed"), SET_UPS)
def test_any_loader_gives_what_keyed_calls_give(server, seed, workers):
    chooser, rng = random.Random(seed), np.random.default_rng(seed)
    choose = chooser.choice
    (form, targets), kind = choose(FORMS), choose([np.asarray, torch.from_numpy])
    samples = [
        form(kind(rng.random((12, 14), np.float32)), kind(rng.integers(0, 9, (12, 14), np.int16)), index)
        for index in range(COUNT)
    ]
    steps = choose([[augd.Flip(), augd.RandomCrop(8)], [augd.Rotate(), augd.Noise(0.1)]])
    pipeline = augd.Pipeline(steps, axes="YX", targets=targets, seed=seed, server=server.address)
    collate = choose([default_collate, choose([*COLLATES, list_data_collate])])
    if seed in (WORKERS.index("spawn"), WORKERS.index("forkserver")):  # too few to leave reused memory to chance
        collate = default_collate
    options = {"batch_size": choose([1, 2, 5]), "sampler": chooser.sample(range(COUNT), COUNT), "collate_fn": collate}

    dataset = AugmentedDataset(samples, pipeline, keyed=True)
    outermost = choose([dataset, dataset, Subset(dataset, range(COUNT)), ConcatDataset([dataset])])
    loader = make_loader(choose, outermost, workers, **options)
    held, expected = [], []
    with sharing(choose(STRATEGIES)):
        for epoch in chooser.sample(range(9), 2):
            dataset.set_epoch(epoch)
            held += [(described(batch), tree_map(choose(HOLDS), batch)) for batch in loader]
            expected += DataLoader(KeyedCalls(samples, pipeline, epoch), **options)
    assert [description for description, _ in held] == list(map(described, expected))
    assert [values(batch) for _, batch in held] == list(map(values, expected))
