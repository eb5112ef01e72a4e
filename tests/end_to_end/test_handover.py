"""Workers reuse the memory of batches that the consumer has dropped, and of no others."""

import errno
import functools
import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from monai.data import ThreadDataLoader, list_data_collate
from torch.utils.data import DataLoader, default_collate

import augd
from augd.torch import AugmentedDataset
from tests.support.loading import STRATEGIES, KeepRows, UseStrategy, memory_of, sharing
from tests.support.systems import needs_memfd

COUNT = 200


def numbered(kind=np.asarray, count=COUNT):
    samples = [{"image": kind(np.full((8, 8), index, np.float32))} for index in range(count)]
    return AugmentedDataset(samples, augd.Pipeline([augd.Flip()], axes="YX"))


@needs_memfd
def test_dropped_batches_are_reused():
    seen = set()
    for number, batch in enumerate(DataLoader(numbered(), 2, num_workers=1)):
        assert batch["image"].flatten(1).unique(dim=1).flatten().tolist() == [2 * number, 2 * number + 1]
        seen.add(memory_of(batch["image"]))
    assert len(seen) < 10


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("every", [1, 7])
def test_a_kept_view_of_a_batch_never_changes(strategy, every):
    loader = DataLoader(numbered(), 2, num_workers=1, worker_init_fn=UseStrategy(strategy))
    kept = [batch["image"].numpy()[1, 3] for number, batch in enumerate(loader) if number % every == 0]
    assert [row[0] for row in kept] == list(range(1, COUNT, 2 * every))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_rows_that_a_collate_function_keeps_never_change(kind):
    *_, (_, last) = DataLoader(numbered(kind), 2, num_workers=1, collate_fn=KeepRows(len))
    assert last == list(range(1, COUNT, 2))


@needs_memfd
@pytest.mark.parametrize("kind", [int, np.atleast_1d])
def test_samples_with_hundreds_of_entries_fit_the_usual_limit_on_descriptors(kind):
    def limit(_):
        psutil.Process().rlimit(psutil.RLIMIT_NOFILE, (psutil.Process().num_fds() + 1000,) * 2)

    samples = [{"image": np.ones((8, 8), np.float32), "tokens": list(map(kind, range(256)))}] * 12
    dataset = AugmentedDataset(samples, augd.Pipeline([augd.Flip()], axes="YX", targets={"tokens": augd.Keep()}))
    for batch in DataLoader(dataset, 2, num_workers=1, worker_init_fn=limit, timeout=30):
        assert torch.stack(batch["tokens"]).reshape(256, 2)[:, 1].tolist() == list(range(256))


@needs_memfd
def test_batches_arrive_where_there_is_no_memfd(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "memfd_create", refuse, raising=False)
    batches = [batch["image"][:, 0, 0] for batch in DataLoader(numbered(), 50, num_workers=1)]
    assert torch.cat(batches).tolist() == list(range(COUNT))


@needs_memfd
def test_batches_arrive_from_a_worker_whose_files_are_hidden():
    def refuse(path):
        raise PermissionError(errno.EACCES, "as after a change of user", path)

    loader = DataLoader(numbered(count=40), 2, num_workers=1, worker_init_fn=lambda _: setattr(os, "readlink", refuse))
    memories = {memory_of(batch["image"]): batch["image"][:, 0, 0].tolist() for batch in loader}
    assert list(memories.values()) == np.arange(40).reshape(20, 2).tolist()


@needs_memfd
@pytest.mark.parametrize("kind", [int, float, bool, np.int16, np.float64, lambda n: np.full(3, n), torch.tensor])
def test_what_passes_through_is_collated_as_usual_in_memory_that_is_reused(kind):
    samples = [sample | {"class": kind(index)} for index, sample in enumerate(numbered().dataset)]
    seen, loader = set(), DataLoader(AugmentedDataset(samples, numbered().pipeline), 2, num_workers=1)
    for batch, expected in zip(loader, DataLoader(samples, 2), strict=True):
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
        seen.add(memory_of(batch["class"]))
    assert len(seen) < 20


@needs_memfd
def test_batches_are_reused_under_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert len({memory_of(batch["image"]) for batch in DataLoader(numbered(), 5, num_workers=1)}) < 10


@pytest.mark.parametrize("collate", [list_data_collate, default_collate])
def test_workers_that_are_threads_get_their_own_samples(collate):
    loader = ThreadDataLoader(numbered(count=400), use_thread_workers=True, num_workers=4, collate_fn=collate)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(3):
            assert [int(batch["image"].max()) for batch in loader] == list(range(400))
    finally:
        sys.setswitchinterval(interval)


each_pair_of_strategies = pytest.mark.parametrize(
    ("consumer", "workers"), list(itertools.product(STRATEGIES, repeat=2))
)


@each_pair_of_strategies
def test_batches_that_the_consumer_shares_again_come_once_and_never_change(consumer, workers):
    with sharing(consumer):
        loader = DataLoader(numbered(count=40), 2, num_workers=1, worker_init_fn=UseStrategy(workers))
        kept = [batch["image"].share_memory_() for batch in loader]
    assert torch.cat(kept)[:, 0, 0].tolist() == list(range(40))


@each_pair_of_strategies
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_rows_that_are_kept_and_also_collated_never_change(consumer, workers, kind):
    keep = KeepRows(default_collate)
    with sharing(consumer):
        loader = DataLoader(numbered(kind, 40), 2, num_workers=1, collate_fn=keep, worker_init_fn=UseStrategy(workers))
        assert [rows for _, rows in loader][-1] == list(range(1, 40, 2))


@needs_memfd
def test_a_worker_lets_go_of_one_huge_batch():
    samples = [{"image": np.ones((side, side), np.float32)} for side in [2000] + [8] * 60]
    dataset = AugmentedDataset(samples, augd.Pipeline([augd.Flip()], axes="YX"))
    loader = DataLoader(dataset, num_workers=1, persistent_workers=True)
    assert [batch["image"].shape[1] for batch in loader] == [2000] + [8] * 60
    (worker,) = loader._iterator._workers
    mapped = [each.size for each in psutil.Process(worker.pid).memory_maps(grouped=False) if "augd-batch" in each.path]
    assert 0 < sum(mapped) < 2**20


def test_a_first_read_adds_no_attribute_that_monais_threads_could_be_walking(server):
    aug = augd.Pipeline([augd.Rotate()], axes="YX", targets=augd.Image())
    dataset = augd.torch.AugmentedDataset([np.ones((4, 4))], aug, keyed=True)
    dataset.set_epoch(0)
    names = [list(vars(each)) for each in (dataset, aug, aug.targets, *aug.transforms)]
    assert dataset[0].shape == (4, 4)
    assert [list(vars(each)) for each in (dataset, aug, aug.targets, *aug.transforms)] == names


@needs_memfd
def test_a_child_of_the_consumer_keeps_its_batch_when_the_consumer_lets_go():
    batches, (ours, theirs) = iter(DataLoader(numbered(), 2, num_workers=1)), multiprocessing.Pipe()
    held = [next(batches)["image"]]
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.recv() and theirs.send(held[0].tolist()))
    child.start()
    expected = held.pop().tolist()
    assert sum(1 for _ in batches) == COUNT // 2 - 1
    ours.send(True)
    assert ours.recv() == expected
    child.join()


@needs_memfd
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.float64])
def test_large_batches_arrive_aligned_for_huge_pages_and_hold_no_descriptors(dtype, server):
    samples = [((torch.arange(1500 * 1100).reshape(1500, 1100) % (index + 2)).to(dtype), index) for index in range(6)]
    aug = augd.Pipeline([augd.Shift(0.25)], axes="YX", targets=(augd.Image("nearest"), augd.Keep()))
    batches = list(DataLoader(AugmentedDataset(samples, aug), 2, num_workers=1))
    assert not any("augd-batch" in os.path.realpath(each) for each in Path("/proc/self/fd").iterdir())
    for images, indices in batches:
        assert images.data_ptr() % 2**21 == 0
        assert torch.equal(images, torch.stack([samples[index][0] for index in indices]))


@pytest.mark.parametrize("collate", [default_collate, functools.partial(augd.torch.collate)])
def test_a_numpy_view_outlives_the_sharing_of_its_batch(collate):
    views = []
    for batch in DataLoader(numbered(count=40), 2, num_workers=1, collate_fn=collate):
        views.append(batch["image"].numpy())
        batch["image"].share_memory_()
    assert np.concatenate(views)[:, 0, 0].tolist() == list(range(40))
