"""Real DataLoaders."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

import augd
from augd.torch import AugmentedDataset
from tests.support.servers import Server, has_exited, run_script, wait_until
from tests.support.systems import WINDOWS, with_method

IMAGE = np.random.default_rng(0).random((40, 40), np.float32)
STEPS = [augd.Rotate(), augd.Elastic(2, 3)]
MANY, EPOCHS = (2, 2) if WINDOWS else (4, 3)  # a spawned worker takes seconds to start


class Calling(torch.utils.data.Dataset):
    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.pipeline(IMAGE)


def epoch_bytes(loader):
    return [row.numpy().tobytes() for batch in loader for row in batch]


PRIVATE_PROGRAM = """
import sys, numpy as np, torch, augd
from tests.support.systems import has_loaded_opencl

aug = augd.Pipeline([augd.Elastic(5), augd.Lambda(lambda sample, rng: sample)], axes="YX")

class Images(torch.utils.data.Dataset):
    def __init__(self, aug):
        self.aug = aug
    def __len__(self):
        return 10
    def __getitem__(self, index):
        image = self.aug(np.random.default_rng(index).random((100, 100), np.float32))
        loaded = "pyopencl" in sys.modules or has_loaded_opencl()
        return image, loaded, augd.status()["pid"]

if __name__ == "__main__":
    if {parent_first}:
        aug(np.ones((100, 100), np.float32))
    loader = torch.utils.data.DataLoader(Images(aug), num_workers={workers}, multiprocessing_context="{method}")
    rows = [row for epoch in range({epochs}) for row in loader]
    assert len({{image.numpy().tobytes() for image, _, _ in rows}}) == 10 * {epochs}
    assert not any(loaded for _, loaded, _ in rows)
    print(*{{int(pid) for _, _, pid in rows}} | {{augd.status()["pid"]}})
"""


@pytest.mark.parametrize(
    ("method", "workers", "parent_first", "epochs"),
    [
        with_method("fork", 2, True, 1),
        with_method("fork", 4, False, 2),
        with_method("spawn", 4, False, 1),
        with_method("forkserver", 4, False, 1),
    ],
)
def test_workers_share_one_private_server_and_never_load_opencl(
    runtime_folder, tmp_path, method, workers, parent_first, epochs
):
    code = PRIVATE_PROGRAM.format(method=method, workers=workers, parent_first=parent_first, epochs=epochs)
    (pid,) = run_script(code, tmp_path).stdout.split()
    wait_until(lambda: has_exited(int(pid)), what="the private server to end with its program")


def test_every_pickled_copy_of_a_wrapped_dataset_has_all_its_transforms(server):
    dataset = AugmentedDataset([IMAGE], augd.Pipeline(STEPS, axes="YX"), keyed=True)
    dataset.set_epoch(1)
    expected = dataset.pipeline(IMAGE, key=(1, 0))
    for each in [*(pickle.loads(pickle.dumps(dataset)) for _ in range(4)), dataset]:
        assert list(each.pipeline.transforms) == STEPS
        assert_array_equal(each[0], expected)
        assert_array_equal(each[-1], expected)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("wrapped", [False, True])
def test_no_two_workers_or_epochs_draw_alike(server, wrapped, seed, persistent):
    aug = augd.Pipeline(STEPS, axes="YX", seed=seed)
    dataset = AugmentedDataset([IMAGE] * 16, aug) if wrapped else Calling(aug)
    loader = DataLoader(dataset, 2, num_workers=MANY, persistent_workers=persistent)
    assert len({row for _ in range(EPOCHS) for row in epoch_bytes(loader)}) == 16 * EPOCHS


def test_a_seeded_run_repeats(server):
    def run(seed):
        dataset, generator = Calling(augd.Pipeline(STEPS, axes="YX", seed=seed)), torch.Generator().manual_seed(0)
        return epoch_bytes(DataLoader(dataset, 2, num_workers=2, generator=generator))

    assert run(4) == run(4) != run(5)


def test_keyed_draws_depend_on_neither_workers_nor_batches_nor_the_server():
    with Server() as server:
        dataset = AugmentedDataset([IMAGE] * 16, augd.Pipeline(STEPS, axes="YX", server=server.address), keyed=True)
        dataset.set_epoch(3)
        first, *others = (
            epoch_bytes(DataLoader(dataset, 1 + workers, num_workers=workers)) for workers in (0, 1, MANY)
        )
        server.restart()
        others.append(epoch_bytes(DataLoader(dataset, 3)))
    assert len(set(first)) == 16
    assert others == [first] * 3


@pytest.mark.parametrize("method", [with_method("fork"), "spawn"])
def test_set_epoch_reaches_persistent_workers_of_a_copy(server, method):
    dataset = copy.deepcopy(AugmentedDataset([IMAGE] * 4, augd.Pipeline(STEPS, axes="YX"), keyed=True))
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, multiprocessing_context=method)
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        assert epoch_bytes(loader) == [dataset.pipeline(IMAGE, key=(epoch, index)).tobytes() for index in range(4)]


def test_a_sampler_can_tell_repeats_apart(server):
    dataset = AugmentedDataset([IMAGE], augd.Pipeline(STEPS, axes="YX"), keyed=True)
    dataset.set_epoch(0)
    first, second = (epoch_bytes(DataLoader(dataset, 2, sampler=[(0, n), (0, n + 1)])) for n in (0, 1))
    assert len({*first, *second}) == 3


def test_a_batch_of_small_samples_is_one_request(server):
    dataset = Subset(AugmentedDataset([IMAGE] * 40, augd.Pipeline(STEPS, axes="YX")), range(32))
    before = server.status()
    assert next(iter(DataLoader(dataset, 32))).shape == (32, 40, 40)
    after = server.status()
    assert (after["requests"] - before["requests"], after["samples"] - before["samples"]) == (1, 32)


def reversed_and_scaled(samples):
    samples[0]["image"] = 2 * samples[0]["image"]
    return default_collate(samples[:1] + samples[:0:-1])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("collate", [default_collate, reversed_and_scaled])
def test_whole_batches_collate_as_single_samples_do(server, workers, collate):
    samples = [
        {"image": IMAGE + index, "label": torch.full((40, 40), index), "extra": {"mask": IMAGE > 0.5, "id": index}}
        for index in range(7)
    ]
    dataset = AugmentedDataset(samples, augd.Pipeline(STEPS, axes="YX"), keyed=True)
    dataset.set_epoch(0)
    whole, single = (
        list(DataLoader(d, 3, num_workers=workers, collate_fn=collate)) for d in (dataset, ConcatDataset([dataset]))
    )
    assert [type(batch) for batch in whole] == [dict] * 3
    torch.testing.assert_close(whole, single, rtol=0, atol=0)


@pytest.mark.parametrize("container", [tuple, list])
def test_the_stock_collate_does_not_copy_a_batch(server, container, monkeypatch):
    aug = augd.Pipeline(STEPS, axes="YX", targets=(augd.Image(), augd.Keep()))
    dataset = AugmentedDataset([container([IMAGE, 5])] * 3, aug, keyed=True)
    dataset.set_epoch(0)
    monkeypatch.delattr(torch, "stack")
    ((images, classes),) = DataLoader(Subset(dataset, range(3)), 3)
    assert_array_equal(images, [dataset[index][0] for index in range(3)])
    assert classes.tolist() == [5, 5, 5]


def test_samples_of_different_shapes_reach_a_collate_function_whole(server):
    dataset = AugmentedDataset(
        [{"image": IMAGE[:n]} for n in (40, 30, 40)], augd.Pipeline([augd.Shift(0.5)], axes="YX")
    )
    (batch,) = DataLoader(dataset, 3, num_workers=1, collate_fn=list)
    for index, sample in enumerate(batch):
        assert_array_equal(sample["image"], dataset[index]["image"])


def test_errors_keep_their_type_across_a_loader():
    with pytest.raises(augd.InvalidInput, match="does not match axes"):
        list(DataLoader(Calling(augd.Pipeline([], axes="ZYX")), num_workers=1))
    with pytest.raises(augd.ServerUnavailable, match=r"nobody\.sock"):
        list(DataLoader(Calling(augd.Pipeline(STEPS, axes="YX", timeout=0.2)), num_workers=1))
