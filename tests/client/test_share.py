"""`augd.share`: the same results with no copy, and memory that lasts exactly as long as its holders."""

import copy
import dataclasses
import errno
import multiprocessing
import os
import pickle
import threading

import cloudpickle
import h5py
import numpy as np
import pytest
import torch
import xarray
from torch.utils.data import DataLoader

import augd
from augd._forking import no_forks
from augd._sharing import pools
from tests.support import sharing
from tests.support.servers import Server, run_script, wait_until
from tests.support.systems import WINDOWS, needs_fork, not_on_windows

WARP = [augd.Rotate((-40, 40)), augd.Elastic(2)]
MIB = 2**20
frees_single_pages = not_on_windows("Windows frees shared memory only as a whole, as tests/windows checks")


@pytest.fixture
def sample(rng):
    return {"image": rng.random((2, 64, 72, 80), np.float32), "label": rng.integers(0, 5, (64, 72, 80), np.int16)}


@pytest.fixture
def copies(monkeypatch):
    """The size of each input that the client copies for the server."""
    if WINDOWS and not pools._writes_show():  # as under Wine. Nothing here writes.
        monkeypatch.setattr(pools, "_writes_show", lambda: True)
    return sharing.count_copies(monkeypatch)


def assert_same(found, expected):
    for name in expected:
        assert type(found[name]) is type(expected[name])
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def pages_held(pool):
    return os.fstat(pool.descriptor).st_blocks * 512


@pytest.mark.parametrize(
    "steps",
    [
        WARP,
        [*WARP, augd.RandomCrop(44)],
        [augd.RandomCrop(48), augd.Flip("ZYX", p=1), augd.Gamma((0.7, 1.4)), augd.Blur(1)],
        [augd.Transpose(p=1), augd.Normalize(), augd.Scale((0.8, 1.2))],
    ],
)
def test_shared_arrays_give_a_plain_arrays_results_and_are_not_copied(each_profile, sample, copies, steps):
    aug, shared = augd.Pipeline(steps, axes="CZYX"), augd.share(sample)
    results = [aug(shared, key=key) for key in range(3)]
    assert copies == []
    for key, result in enumerate(results):
        assert_same(result, aug(sample, key=key))
        assert result["image"].flags.writeable


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    ("axes", "view", "is_in_place"),
    [
        ("ZYX", lambda array: array[1, ::-1, 3:, ::2], True),
        ("ZYXC", lambda array: array.reshape(64, 72, 80, 2), True),
        ("CZYX", lambda array: np.asarray(array)[:, 5:], True),
        ("CZYX", lambda array: torch.from_numpy(array), True),
        ("CZYX", lambda array: np.broadcast_to(array[:1], (3, 64, 72, 80)), True),
        ("TCYX", lambda array: array, True),
        ("TCYX", lambda array: array[:, :20], False),
        ("CZYX", lambda array: array.view(np.uint8).view(">i2")[..., ::2], False),
        ("CZYX", lambda array: array.view(np.uint8)[..., 1:-1].view(np.int16), False),
        ("CZYX", lambda array: array.view(bool), False),
    ],
)
def test_any_view_gives_the_same_results(each_profile, sample, copies, axes, view, is_in_place):
    aug = augd.Pipeline([augd.Rotate((-40, 40))], axes=axes, targets=augd.Label())
    result = aug(view(augd.share(sample["image"])), key=0)
    assert (copies == []) == is_in_place
    np.testing.assert_array_equal(result, aug(view(sample["image"]), key=0), strict=True)


@pytest.mark.parametrize("border", ["constant", "wrap", "reflect"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float64", "int64", ">u2"])
def test_every_dtype_and_border_gives_the_same_results(server, rng, dtype, border):
    values = np.asfortranarray(rng.integers(0, 3, (500, 600))).astype(dtype)
    plain, aug = (
        {"image": values, "label": values},
        augd.Pipeline([*WARP, augd.RandomCrop(400)], axes="YX", border=border),
    )
    shared = augd.share(plain)
    assert shared["image"] is shared["label"]
    np.testing.assert_array_equal(shared["image"], values)
    assert_same(aug(shared, key=1), aug(plain, key=1))


def test_a_sample_keeps_its_containers_and_whatever_is_no_array(tmp_path):
    @dataclasses.dataclass
    class Case:
        scans: tuple
        notes: dict

    with h5py.File(tmp_path / "file.h5", "w") as file:
        stored = file.create_dataset("image", data=np.arange(24).reshape(2, 3, 4), chunks=(1, 3, 4))
        notes = {"name": "a", "tags": np.array(["x"]), "none": np.zeros((0, 3))}
        shared = augd.share(Case((stored, [np.ones(3)]), notes))
    assert shared.scans[0].tolist() == np.arange(24).reshape(2, 3, 4).tolist()
    assert [bool(pools.locate(array)) for array in (shared.scans[0], shared.scans[1][0])] == [True, True]
    assert (shared.notes["name"], shared.notes["none"].shape) == ("a", (0, 3))
    assert shared.notes["tags"] is notes["tags"]
    assert augd.share(shared).scans[0] is shared.scans[0]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"image": torch.zeros(3, 3)}, r"sample\['image'\] is a tensor.*\.numpy\(\)"),
        (xarray.DataArray(np.zeros((3, 3))), "DataArray.*only its values"),
        (np.ma.zeros((3, 3)), "masked"),
        ("image.tif", "this str has none"),
    ],
)
def test_what_would_lose_something_is_refused(value, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        augd.share(value)


def test_contents_cannot_change_and_what_is_computed_from_them_is_plain():
    source = np.arange(6.0).reshape(2, 3)
    shared = augd.share(source)
    source += 1
    with pytest.raises(ValueError, match="read-only"):
        shared[0] = 9
    with pytest.raises(ValueError, match="WRITEABLE"):
        shared.flags.writeable = True
    for derived in (shared + 0, shared.copy(), shared.astype(int), copy.deepcopy(shared)):
        derived += 1
        np.testing.assert_array_equal(derived, source)
    assert (type(shared + 0), type(shared.sum())) == (np.ndarray, np.float64)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("shape", [(4, 4), (256, 256)])
def test_an_unbatched_loader_makes_a_tensor_of_it(shape):
    [sample] = DataLoader([augd.share({"weights": np.ones(shape, np.float32)})], batch_size=None)
    assert type(sample["weights"]) is torch.Tensor


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps, multiprocessing.reduction.ForkingPickler.dumps])
def test_a_pickle_holds_the_values_and_names_nothing_of_augd(dumps):
    data = bytes(dumps(augd.share(np.arange(6))[::-2]))
    assert b"augd" not in data
    assert pickle.loads(data).tolist() == [5, 3, 1]


@frees_single_pages
def test_pages_are_freed_with_the_last_view_and_no_neighbour_is_touched():
    before, array, after = (augd.share(np.full(MIB + 1, value, np.uint8)) for value in (1, 2, 3))
    pool, view = pools.locate(array)[0], array[5:]
    held = pages_held(pool)
    del array
    assert (pages_held(pool), view.min()) == (held, 2)
    del view
    assert held - pages_held(pool) >= MIB
    assert (before.min(), after.min()) == (1, 3)


@frees_single_pages
def test_dropping_an_array_cannot_deadlock_with_a_fork():
    kept, held = augd.share(np.ones(MIB)), [augd.share(np.ones(MIB, np.uint8)) for _ in range(2)]
    pool, dropper = pools.locate(kept)[0], threading.Thread(target=held.clear, daemon=True)
    full = pages_held(pool)
    with no_forks:  # as a fork holds it, while it waits for logging's lock
        dropper.start()
        dropper.join(30)
        assert not dropper.is_alive()
    augd.share(np.ones(MIB))
    assert full - pages_held(pool) >= 2 * MIB


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("last", ["child", "parent", "killed child"])
@frees_single_pages
def test_a_child_gets_the_memory_itself_which_lasts_until_both_let_go(method, last):
    context = multiprocessing.get_context(method)
    kept, held = augd.share(np.ones(MIB)), [augd.share(np.full(MIB, 7, np.uint8))[::-1]]
    pool, (ours, theirs) = pools.locate(kept)[0], context.Pipe()
    child = context.Process(target=sharing.hold, args=(held, kept, theirs), daemon=True)
    child.start()
    assert ours.recv() == os.fstat(pool.descriptor).st_ino
    full = pages_held(pool)
    if last == "parent":
        assert sharing.ask(ours, "drop") == 0
        assert held[0].sum() == 7 * MIB
    held.clear()
    if last != "parent":
        assert sharing.ask(ours, "sum") == 7 * MIB
    if last == "child":
        assert sharing.ask(ours, "drop") == 0
    else:
        child.kill()
        child.join()
        augd.share(np.ones(MIB))
    assert full - pages_held(pool) >= MIB
    assert kept.sum() == MIB
    if last == "child":
        child.kill()
        child.join()


@needs_fork
def test_replacing_arrays_that_a_child_holds_takes_a_few_tries_each(monkeypatch):
    monkeypatch.setattr(pools, "_pools", pools._Pools())
    held = [augd.share(np.ones(2**16, np.uint8)) for _ in range(300)]
    pool, tries = pools.locate(held[0])[0], []
    give_up, full = pool.claims.give_up, pages_held(pool)
    monkeypatch.setattr(pool.claims, "give_up", lambda *pages: tries.append(pages) or give_up(*pages))
    with sharing.child("fork", held):
        for number in range(len(held)):
            held[number] = augd.share(np.ones(2**16, np.uint8))
    assert len(tries) < 20 * len(held)
    augd.share(np.ones(1))
    assert pages_held(pool) < 1.01 * full


@frees_single_pages
@pytest.mark.parametrize("size", [3, 400, 4100, 33_000])
def test_small_arrays_take_about_their_own_size_and_give_it_back(monkeypatch, size):
    monkeypatch.setattr(pools, "_pools", pools._Pools())
    kept = augd.share(np.ones(MIB, np.uint8))
    held = [augd.share(np.full(size, number % 256, np.uint8)) for number in range(500)]
    pool = pools.locate(kept)[0]
    assert pages_held(pool) - MIB < 1.2 * 500 * max(size, 16)
    assert all((array == number % 256).all() for number, array in enumerate(held))
    held.clear()
    assert pages_held(pool) == MIB


def test_the_server_keeps_no_copy_of_small_arrays_whose_neighbours_are_yet_to_come(each_profile):
    aug, held = augd.Pipeline([augd.Brightness(2)], axes="YX"), []
    for value in (1, 2, 3):
        held.append(augd.share(np.full(512, value, np.float32)))
        assert (aug(np.broadcast_to(held[-1], (512, 512))) == 2 * value).all()


def test_a_small_crop_whose_rows_lie_far_apart_is_copied(server, copies):
    wide = augd.share(np.ones((256, 2**15), np.float32))
    assert (augd.Pipeline([augd.CenterCrop(256), augd.Brightness(2)], axes="YX")(wide) == 2).all()
    assert len(copies) == 1


def test_the_server_lets_go_with_the_array_and_a_restarted_one_gets_it_again(sample, copies, monkeypatch):
    monkeypatch.setattr(pools, "_pools", pools._Pools())
    with Server() as server:
        aug, shared = augd.Pipeline(WARP, axes="CZYX", server=server.address), augd.share(sample)
        first = aug(shared, key=0)
        server.restart()
        assert_same(aug(shared, key=0), first)
        assert copies == []
        without = server.status()["memory"]["shared"] - sum(array.nbytes for array in shared.values())
        del shared
        wait_until(lambda: server.status()["memory"]["shared"] <= without, 20, what="the server to unmap the pool")


def test_a_handle_that_the_server_does_not_know_is_passed_again(server, sample, copies, monkeypatch):
    from augd._transport.memory import Handles

    add, wrong = Handles.add, [bytes(range(16))]
    monkeypatch.setattr(Handles, "add", lambda self, file, handle: add(self, file, wrong.pop() if wrong else handle))
    monkeypatch.setattr(pools, "_pools", pools._Pools())
    aug, shared = augd.Pipeline(WARP, axes="CZYX"), augd.share(sample)
    results = [aug(shared, key=0) for _ in range(2)]
    assert (copies, wrong) == ([], [])
    assert_same(results[1], aug(sample, key=0))


@pytest.mark.parametrize("obstacle", ["frames", "no memfd", "no locks"])
def test_where_memory_cannot_be_shared_it_works_as_any_array(sample, monkeypatch, obstacle):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "not here")

    with monkeypatch.context() as patch:
        patch.setattr(pools, "_pools", pools._Pools())
        if obstacle != "frames":
            patch.setattr("augd._system." + ("sealed_memory" if obstacle == "no memfd" else "first_claims"), refuse)
        shared = augd.share(sample)
        patch.setenv("AUGD_TRANSPORT", "frames" if obstacle == "frames" else "shared")
        patch.setattr("augd._system.sealed_memory", sharing.sealed_memory)
        with Server() as server:
            aug = augd.Pipeline(WARP, axes="CZYX", server=server.address)
            assert_same(aug(shared, key=0), aug(sample, key=0))
    assert not shared["image"].flags.writeable


THOUSANDS = """
import resource, numpy as np, augd, augd.torch, psutil
from torch.utils.data import DataLoader
from augd._sharing import pools

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    pools._SMALLEST_POOL = 2**16
    arrays = [augd.share(np.full((8, 8) if number % 500 else (256, 256), number, np.float32)) for number in range(4000)]
    assert psutil.Process().num_fds() < 64
    dataset = augd.torch.AugmentedDataset(arrays, augd.Pipeline([augd.Brightness(2)], axes="YX"))
    loader = DataLoader(dataset, sampler=[0, 1, 3500, 3999], num_workers=1, multiprocessing_context="spawn")
    assert [batch.unique().tolist() for batch in loader] == [[0], [2], [7000], [7998]]
"""


@not_on_windows("Windows has no limit on descriptors")
def test_thousands_fit_in_few_descriptors_and_reach_a_spawned_worker(server, tmp_path):
    run_script(THOUSANDS, tmp_path)
