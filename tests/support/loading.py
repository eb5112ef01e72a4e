"""Parts of DataLoaders, in a module that spawned workers can import."""

import contextlib
from pathlib import Path

import torch
from torch.utils._pytree import tree_map
from torch.utils.data import Dataset, default_collate

import augd

# A step that needs no server, and writes down which draw a sample had.
TAG = augd.Lambda(lambda sample, rng: sample | {"draw": int(rng.integers(2**62))})
STRATEGIES = sorted(torch.multiprocessing.get_all_sharing_strategies())


@contextlib.contextmanager
def sharing(strategy):
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(strategy)
    try:
        yield
    finally:
        torch.multiprocessing.set_sharing_strategy(before)


def memory_of(tensor):
    """The inode of the file in memory that holds it, on Linux."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, _, _, _, inode, *_ = line.split()
        start, stop = (int(each, 16) for each in addresses.split("-"))
        if start <= tensor.data_ptr() < stop:
            assert int(inode), "it is not in shared memory"
            return int(inode)
    raise AssertionError("it is not mapped")


class UseStrategy:
    def __init__(self, strategy):
        self.strategy = strategy

    def __call__(self, worker):
        torch.multiprocessing.set_sharing_strategy(self.strategy)


class KeepRows:
    """A collate function that keeps a view of each batch's second sample, and reports what all its views hold now."""

    def __init__(self, collate):
        self.collate, self.kept = collate, []

    def __call__(self, samples):
        self.kept.append(samples[1]["image"][2:])
        return self.collate(samples), [float(row[0, 0]) for row in self.kept]


class KeyedCalls(Dataset):
    """What AugmentedDataset must equal."""

    def __init__(self, samples, pipeline, epoch):
        self.samples, self.pipeline, self.epoch = samples, pipeline, epoch

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.pipeline(self.samples[index], key=(self.epoch, index))


def adding_ten(samples):
    return default_collate(tree_map(lambda leaf: leaf + 10 if hasattr(leaf, "shape") else leaf, samples))


def naming_twice(samples):
    for sample in samples:
        sample["target"] = sample["image"]
    return default_collate(samples)


def doubling(samples):
    return default_collate([tree_map(lambda leaf: leaf * 2, sample) for sample in samples])


def twice(samples):
    """One entry under two names, one of which is then changed."""
    first, second = default_collate([(sample, sample) for sample in samples])
    return tree_map(lambda leaf: leaf.zero_(), first), second


def collated_and_loose(samples):
    """Changes the batch, and reads the samples afterwards."""
    return tree_map(lambda leaf: leaf.add_(1), default_collate(samples)), samples


def changing_afterwards(samples):
    batch = default_collate(samples)
    tree_map(lambda leaf: leaf.__imul__(0) if hasattr(leaf, "shape") else leaf, samples[-1])
    return batch


def reordering(samples):
    return default_collate(samples[:1] + samples[:0:-1])


COLLATES = [list, doubling, twice, collated_and_loose, changing_afterwards, reordering]
