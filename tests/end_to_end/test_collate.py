"""augd's collate function gives what torch's gives, in memory that is reused only once nobody holds it."""

import collections
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import augd
from augd.torch import AugmentedDataset, collate
from tests.support.loading import memory_of

Pair = collections.namedtuple("Pair", "first second")


def sample(index):
    image = np.full((2, 40, 50), index, np.float32)
    return {
        "image": image,
        "view": image.T[::2],
        "nested": Pair(torch.tensor(image).to(torch.uint8), [image[0] > 3, torch.tensor(index, dtype=torch.bfloat16)]),
        "mixed": np.zeros(3, np.int16 if index % 2 else np.float64),
        "empty": np.zeros((0, 4)),
        "scalar": np.array(index),
        "name": f"case {index}",
        "weight": index / 2,
    }


def doubling(samples):
    batch = collate(samples)
    batch["image"] *= 2
    return batch


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.is_contiguous()) == (theirs.dtype, True)
        assert torch.equal(ours, theirs)
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("function", [collate, doubling])
def test_batches_are_torchs_own_and_those_that_are_kept_stay_as_they_were(workers, function):
    samples, kept = list(map(sample, range(61))), {}

    def check(number, batch):
        expected = default_collate(samples[2 * number : 2 * number + 2])
        assert_same(batch, expected | {"image": expected["image"] * (2 if function is doubling else 1)})

    for number, batch in enumerate(DataLoader(samples, 2, num_workers=workers, collate_fn=function)):
        check(number, batch)
        if number % 4 == 0:
            kept[number] = batch | {"image": batch["image"].share_memory_() if number % 8 else batch["image"]}
    for item in kept.items():
        check(*item)


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at descriptors")
@pytest.mark.parametrize("function", [collate, doubling])
def test_a_worker_reuses_its_memory(function):
    loader = DataLoader([{"image": np.ones((40, 50))}] * 80, 2, num_workers=1, collate_fn=function)
    files = {memory_of(batch["image"]) for batch in loader}
    assert len(files) < 12


@pytest.mark.parametrize("after", [None, lambda result: result + 1])
def test_it_serves_a_wrapped_dataset(server, after):
    aug = augd.Pipeline([augd.Shift({"X": 0.5})], axes="YX")
    dataset = AugmentedDataset([np.full((200, 200), index, np.float32) for index in range(6)], aug, after=after)
    batches = list(DataLoader(dataset, 2, num_workers=1, collate_fn=collate))
    assert_same(batches, list(DataLoader(dataset, 2)))


def test_samples_of_different_shapes_get_torchs_own_error():
    with pytest.raises(RuntimeError, match="equal size|resize"):
        list(DataLoader([np.ones(2), np.ones(3)], 2, num_workers=1, collate_fn=collate))
