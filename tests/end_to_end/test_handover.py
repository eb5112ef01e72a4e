"""Workers reuse the memory of batches that the consumer has dropped, and of no others."""

import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import augd
from augd.torch import AugmentedDataset

COUNT = 200


def numbered(kind=np.asarray):
    samples = [{"image": kind(np.full((8, 8), index, np.float32))} for index in range(COUNT)]
    return AugmentedDataset(samples, augd.Pipeline([augd.Flip()], axes="YX"))


def memory_of(tensor):
    return os.fstat(tensor.untyped_storage()._get_shared_fd()).st_ino


def test_dropped_batches_are_reused():
    seen = set()
    for number, batch in enumerate(DataLoader(numbered(), 2, num_workers=1)):
        assert batch["image"].flatten(1).unique(dim=1).flatten().tolist() == [2 * number, 2 * number + 1]
        seen.add(memory_of(batch["image"]))
    assert len(seen) < 10


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@pytest.mark.parametrize("every", [1, 7])
def test_a_kept_view_of_a_batch_never_changes(strategy, every):
    def use_strategy(_):
        torch.multiprocessing.set_sharing_strategy(strategy)

    loader = DataLoader(numbered(), 2, num_workers=1, worker_init_fn=use_strategy)
    kept = [batch["image"].numpy()[1, 3] for number, batch in enumerate(loader) if number % every == 0]
    assert [row[0] for row in kept] == list(range(1, COUNT, 2 * every))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_rows_that_a_collate_function_keeps_never_change(kind):
    kept = []

    def keep(samples):
        kept.append(samples[1]["image"][2:])
        return [float(row[0, 0]) for row in kept]

    *_, last = DataLoader(numbered(kind), 2, num_workers=1, collate_fn=keep)
    assert last == list(range(1, COUNT, 2))


def test_batches_arrive_where_there_is_no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    batches = [batch["image"][:, 0, 0] for batch in DataLoader(numbered(), 50, num_workers=1)]
    assert torch.cat(batches).tolist() == list(range(COUNT))
