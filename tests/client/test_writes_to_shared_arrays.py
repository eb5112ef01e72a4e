"""A write that ignores NumPy's read-only flag acts on a shared array as it would on a plain one."""

import errno
import itertools
import pickle

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import augd
from augd._sharing import pools
from tests.support import sharing
from tests.support.systems import not_on_windows, with_method

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")

MIB = 2**20


def doubling():
    return augd.Pipeline([augd.Brightness(2)], axes="YX")


@pytest.mark.parametrize("shape", [(8, 8), (300, 301)])
@pytest.mark.parametrize("written", [np.s_[:], np.s_[0, 0], np.s_[-1, -1], np.s_[5, 3]])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::-1], np.s_[5:, 3:]])
def test_a_pipeline_sees_it_though_the_server_has_read_the_array_before(each_profile, rng, shape, written, view):
    plain, aug = rng.random(shape, np.float32), doubling()
    shared = augd.share(plain)
    for _ in range(2):
        np.testing.assert_array_equal(aug(shared[view]), 2 * plain[view])
        for array in (plain, shared):
            torch.from_numpy(array)[written].div_(255)


@pytest.mark.parametrize("order", [np.s_[:], np.s_[::-1, ::-1, ::-1, ::-1]])
def test_a_crop_sees_it_in_each_of_its_corners(server, order):
    aug = augd.Pipeline([augd.Brightness(2)], axes="CZYX")
    for corner in itertools.product([0, -1], repeat=4):
        box = np.s_[:, 1:4, 7:57, 3:500]
        shared = augd.share(np.zeros((2, 5, 256, 512), np.float32))
        torch.from_numpy(shared)[box][corner].add_(1)
        assert aug(shared[box][order]).sum() == 2


def test_it_is_seen_by_a_pickle_and_by_sharing_again(server):
    shared = augd.share(np.ones((300, 300), np.float32))
    torch.from_numpy(shared).add_(1)
    assert (pickle.loads(pickle.dumps(shared)) == 2).all()
    again = augd.share(shared)
    assert again is not shared
    assert (doubling()(again) == 4).all()


def test_it_leaves_earlier_and_later_neighbours_alone():
    held = []
    for number in range(300):
        held.append(augd.share(np.full(101, number, np.float32)))
        if number % 7 == 0:
            torch.from_numpy(held[-1]).neg_()
    assert [set(array.tolist()) for array in held] == [{n if n % 7 else -n} for n in range(300)]


@not_on_windows("Wine does not say which pages were written")
def test_only_what_is_written_is_copied(server, monkeypatch):
    shared, copies = augd.share(np.ones((2, 512, 512), np.float32)), sharing.count_copies(monkeypatch)
    torch.from_numpy(shared)[1].add_(1)
    assert [doubling()(plane).mean() for plane in shared] == [2, 4]
    assert len(copies) == 1


@not_on_windows("Wine does not count a process's own pages")
def test_the_written_pages_are_freed_with_the_array():
    def own_memory():
        return (memory := psutil.Process().memory_info()).rss - memory.shared

    kept, shared = augd.share([np.ones(MIB), np.ones(32 * MIB, np.uint8)])
    torch.from_numpy(shared).add_(1)
    before = own_memory()
    del shared
    assert before - own_memory() > 24 * MIB
    assert kept.all()


@pytest.mark.parametrize("system", ["can tell", "refuses to tell", "never sees a write"])
@pytest.mark.parametrize("method", [with_method("fork"), "spawn"])
def test_a_child_sees_what_was_written_before_it_started_and_nothing_later(server, monkeypatch, method, system):
    def is_written(*_):
        if system == "refuses to tell":
            raise OSError(errno.EACCES, "not here")
        return False

    if system != "can tell":
        monkeypatch.setattr("augd._system.PrivateView.is_written", is_written)
        monkeypatch.setattr(pools, "_writes_show", pools._writes_show.__wrapped__)
    held = augd.share([np.ones((size, size), np.float32) for size in (512, 512, 4)])
    for array in held[1:]:
        torch.from_numpy(array)[-1, -1].add_(1)
    assert [doubling()(array)[-1, -1] for array in held] == [2, 4, 4]
    with sharing.child(method, held) as pipe:
        for array in held:
            torch.from_numpy(array).zero_()
        assert sharing.ask(pipe, "sum") == 2 * 512**2 + 4**2 + 2


class Scaling:
    """Each read halves its worker's array."""

    def __init__(self):
        self.image = augd.share(np.full((512, 512), 16, np.float32))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return doubling()(torch.from_numpy(self.image).div_(2)).unique()


@pytest.mark.parametrize("method", [with_method("fork"), "spawn"])
def test_a_workers_write_is_its_own(server, method):
    dataset, workers = Scaling(), 2 if method == "fork" else 1
    assert (doubling()(dataset.image) == 32).all()
    loader = DataLoader(dataset, num_workers=workers, multiprocessing_context=method)
    assert [batch.item() for batch in loader] == [16 / 2 ** (index // workers) for index in range(4)]
    assert (doubling()(dataset.image) == 32).all()


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=not_on_windows("Windows cannot fork"))])
def test_monais_transforms_give_what_they_give_on_a_plain_array(server, rng, workers):
    monai = pytest.importorskip("monai.transforms")
    steps = [
        monai.NormalizeIntensity(),
        monai.NormalizeIntensity(nonzero=True),
        monai.NormalizeIntensity(channel_wise=True),
        monai.ScaleIntensity(channel_wise=True),
        monai.StdShiftIntensity(0.5, channel_wise=True),
        monai.ScaleIntensityFixedMean(0.5),
        monai.ClipIntensityPercentiles(5, 95),
        monai.RandCoarseDropout(2, 8, fill_value=0, prob=1),
        monai.RandCoarseShuffle(2, 8, prob=1),
        monai.RandRicianNoise(prob=1, channel_wise=True),
        monai.SignalFillEmpty(),
    ]
    plain, aug = rng.random((2, 256, 256), np.float32), augd.Pipeline([augd.Brightness(2)], axes="CYX")

    def compare(batch):
        [(step, arrays)], results = batch, []
        for array in arrays:
            result = monai.Compose([step]).set_random_state(0)(array)
            results.append([aug(np.asarray(result)), aug(array)])
        np.testing.assert_array_equal(*results, err_msg=str(step))
        return not np.array_equal(arrays[1], plain)

    cases = [(step, [plain.copy(), augd.share(plain)]) for step in steps]
    assert sum(DataLoader(cases, num_workers=workers, collate_fn=compare)) >= 3, "these no longer write in place"
