"""`views`, `after` and AugmentedIterable."""

import collections
import copy
import dataclasses
import itertools
import pickle
import threading
import types

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import augd
from augd.torch import AugmentedDataset, AugmentedIterable

pytestmark = pytest.mark.usefixtures("server")

DOUBLE = augd.Pipeline([augd.Brightness(2)], axes="YX")
WARP = augd.Pipeline([augd.Rotate((-90, 90)), augd.Noise(0.1)], axes="YX")


class Counted(list):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


def images(count, size=8):
    return [{"image": np.random.default_rng(seed).random((size, size), np.float32)} for seed in range(count)]


@pytest.mark.parametrize(("workers", "size"), [(0, 8), (1, 8), (1, 200)])
def test_views_are_keyed_calls_on_a_sample_that_is_read_once(workers, size):
    samples = Counted(images(4, size))
    dataset = AugmentedDataset(samples, WARP, views=3, keyed=True)
    dataset.set_epoch(5)
    [batch] = DataLoader(dataset, 4, num_workers=workers)
    assert samples.reads == (0 if workers else 4)
    for view, index in itertools.product(range(3), range(4)):
        np.testing.assert_array_equal(
            batch[view]["image"][index], WARP(samples[index], key=(-1 - view, 5, index))["image"]
        )


@pytest.mark.parametrize("epoch", [None, 0])
def test_no_view_equals_another_or_a_repeat(epoch):
    viewed, plain = (AugmentedDataset(images(1), WARP, views=views, keyed=True) for views in (2, None))
    for dataset in (viewed, plain) if epoch is not None else ():
        dataset.set_epoch(epoch)
    results = [each for index in (0, (0, 0), (0, 1)) for each in (*viewed[index], plain[index])]
    assert len({result["image"].tobytes() for result in results}) == 9


def test_after_runs_on_each_view_in_a_spawned_worker_and_skips_missing_samples():
    def after(sample):
        return sample | {"sum": sample["image"].sum(), "in a worker": torch.utils.data.get_worker_info() is not None}

    samples = [*images(2), None]
    dataset = AugmentedDataset(samples, DOUBLE, views=2, after=lambda sample: after(sample))
    [[*items, missing]] = DataLoader(dataset, 3, num_workers=1, multiprocessing_context="spawn", collate_fn=list)
    assert missing is None
    found = [[(view["sum"], view["in a worker"]) for view in item] for item in items]
    assert found == [[((2 * sample["image"]).sum(), True)] * 2 for sample in samples[:2]]


@pytest.mark.parametrize("wrapper", [AugmentedDataset, AugmentedIterable])
@pytest.mark.parametrize("hold", [np.asarray, torch.from_numpy, augd.share])
def test_after_changes_only_its_own_copy_of_what_passes_through(wrapper, hold):
    def after(sample):
        sample["weights"] *= 0.9
        sample["notes"]["scales"][0] *= 0.9
        sample["notes"]["record"].scale *= 0.9
        sample["label"] += 1  # which no step touches
        return sample

    def values(sample):
        notes = sample["notes"]
        return float(sample["weights"][0]), notes["scales"][0], notes["record"].scale, int(sample["label"][0, 0])

    notes = {"scales": [1.0], "record": types.SimpleNamespace(scale=1.0), "cannot be copied": threading.Lock()}
    sample = images(1)[0] | {"weights": hold(np.ones(3)), "notes": notes, "label": np.zeros((8, 8), np.uint8)}
    views, (single,) = (
        next(iter(wrapper([sample], DOUBLE, views=2, after=after))),
        wrapper([sample], DOUBLE, after=after),
    )
    assert list(map(values, [*views, single])) == [(0.9, 0.9, 0.9, 1)] * 3
    assert values(sample) == (1, 1, 1, 0)


def test_views_share_no_entry():
    first, second = AugmentedDataset([images(1)[0] | {"weights": np.ones(3)}], DOUBLE, views=2)[0]
    assert not np.shares_memory(first["weights"], second["weights"])


def test_an_entry_that_after_names_twice_is_two_tensors():
    [batch] = DataLoader(AugmentedDataset(images(2), DOUBLE, after=lambda each: each | {"same": each["image"]}), 2)
    batch["same"].zero_()
    assert batch["image"].min() > 0


@pytest.mark.parametrize("wrapper", [AugmentedDataset, AugmentedIterable])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_keeps_its_views_and_after(wrapper, duplicate):
    dataset = duplicate(wrapper(images(1), DOUBLE, views=1, after=lambda sample: sample["image"].shape))
    assert next(iter(dataset)) == [(8, 8)]


@pytest.mark.parametrize("wrapper", [AugmentedDataset, AugmentedIterable])
def test_bad_arguments_name_the_cause(wrapper):
    for views in (0, 1.5, True, "2", 10**6):
        with pytest.raises(augd.InvalidInput, match="views must be None or a whole number from 1 to 1024"):
            wrapper([], DOUBLE, views=views)
    with pytest.raises(augd.InvalidInput, match="after must be a function"):
        wrapper([], DOUBLE, after="flows")
    with pytest.raises(augd.InvalidInput, match="returned None"):
        next(iter(wrapper(images(1), DOUBLE, after=lambda sample: None)))
    with pytest.raises(augd.InvalidInput, match="use Augmented"):
        wrapper(torch.utils.data.Dataset() if wrapper is AugmentedIterable else Stream(), DOUBLE)


class Stream(IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        worker = get_worker_info()
        for number in range(worker.id, 50, worker.num_workers):
            yield {"image": np.full((4, 4), number, np.float32), "epoch": self.epoch}


def test_a_stream_keeps_its_order_follows_the_epoch_and_shares_requests(server):
    dataset, before = AugmentedIterable(Stream(), DOUBLE), server.status()["requests"]
    loader = DataLoader(dataset, None, num_workers=2, persistent_workers=True)
    for epoch in (1, 2):
        dataset.set_epoch(epoch)
        assert [(int(each["image"][0, 0]), each["epoch"]) for each in loader] == [(2 * n, epoch) for n in range(50)]
    assert server.status()["requests"] - before <= 16


@dataclasses.dataclass
class Case:
    image: object
    notes: object


@pytest.mark.parametrize(
    "container", [dict, Case, collections.namedtuple("Pair", "image notes"), collections.OrderedDict]
)
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, Image.fromarray])
def test_a_stream_may_refill_one_sample(container, kind):
    def stream():
        sample = container(image=(image := kind(np.zeros((4, 4), np.float32))), notes=(notes := [np.zeros(1), 0]))
        for number in range(12):
            if kind is Image.fromarray:
                image.paste(number, (0, 0, 4, 4))
            else:
                image[:] = number
            notes[0][:] = notes[1] = number
            yield sample

    targets = {"image": augd.Image()} if container is not Case and issubclass(container, dict) else None
    targets = (augd.Image(), augd.Keep()) if issubclass(container, tuple) else targets
    found = []
    for sample in AugmentedIterable(stream(), augd.Pipeline([augd.Brightness(2)], axes="YX", targets=targets)):
        assert type(sample) is container
        image, notes = sample.values() if isinstance(sample, dict) else (sample.image, sample.notes)
        found.append((float(image[0, 0]), notes[0][0], notes[1]))
    assert found == [(2 * number, number, number) for number in range(12)]


@pytest.mark.parametrize("side", [4, 1600])
def test_a_refilled_target_stays_with_its_image_until_the_batch_is_made(side):
    def stream():
        sample = {"image": np.zeros((side, side), np.float32), "target": np.zeros(1), "notes": {}}
        for number in range(9):
            sample["image"][:] = sample["target"][:] = sample["notes"]["number"] = number
            yield sample

    samples = list(AugmentedIterable(stream(), augd.Pipeline([augd.CenterCrop(2)], axes="YX")))
    found = [(each["image"][0, 0], each["target"][0], each["notes"]["number"]) for each in samples]
    assert found == [(number,) * 3 for number in range(9)]


@pytest.mark.parametrize("after", [None, lambda sample: sample])
def test_a_row_that_passes_through_is_copied_without_its_table(after):
    table, slide = torch.zeros(1000, 4), types.SimpleNamespace()
    stream = ({"image": np.zeros((4, 4)), "target": row, "slide": slide} for row in table[:3])
    for sample in AugmentedIterable(stream, augd.Pipeline([augd.Flip()], axes="YX"), after=after):
        assert sample["target"].untyped_storage().nbytes() == 16
        assert (sample["slide"] is slide) == (after is None)


def test_a_lazy_sample_is_read_before_its_file_closes(tmp_path):
    def stream():
        for number in range(4):
            with h5py.File(tmp_path / "file.h5", "w") as file:
                yield file.create_dataset("image", data=np.full((4, 4), number, np.float32))

    assert [image[0, 0] for image in AugmentedIterable(stream(), DOUBLE)] == [0, 2, 4, 6]


def test_the_samples_before_a_fault_in_the_stream_are_delivered():
    def stream():
        yield from images(5)
        raise OSError("the disk is gone")

    results = iter(AugmentedIterable(stream(), DOUBLE))
    assert len(list(itertools.islice(results, 5))) == 5
    with pytest.raises(OSError, match="the disk is gone"):
        next(results)


@pytest.mark.parametrize("kind", [iter, itertools.cycle, lambda stream: iter(list(stream))])
def test_an_iterator_goes_on_where_a_pass_was_broken_off(kind):
    loader = DataLoader(AugmentedIterable(kind(np.full((2, 2), n, np.float32) for n in range(9)), DOUBLE), 3)
    assert [next(iter(loader))[:, 0, 0].tolist() for _ in range(3)] == [[0, 2, 4], [6, 8, 10], [12, 14, 16]]


def test_a_stream_without_a_length_is_true():
    assert AugmentedIterable(iter(images(1)), DOUBLE)
    assert AugmentedIterable(AugmentedIterable(Stream(), DOUBLE), DOUBLE)
    assert not AugmentedIterable([], DOUBLE)


def test_samples_with_locations_share_requests(server):
    stream = [sample | {"where": augd.locations(np.eye(8))} for sample in images(14)]
    before = server.status()["requests"]
    assert [list(item) for item in AugmentedIterable(stream, DOUBLE)] == [["image"]] * 14
    assert server.status()["requests"] - before == 3


def test_an_open_file_that_passes_through_stays_itself(tmp_path):
    np.savez(tmp_path / "notes.npz", weights=np.ones(3))
    aug = augd.Pipeline([augd.Flip()], axes="YX", targets={"notes": augd.Keep()})
    with np.load(tmp_path / "notes.npz") as notes:
        samples = [{"image": np.ones((4, 4), np.float32), "notes": notes}] * 2
        assert AugmentedDataset(samples, aug, after=lambda sample: sample)[0]["notes"] is notes
        assert all(sample["notes"] is notes for sample in AugmentedIterable(samples, aug))
