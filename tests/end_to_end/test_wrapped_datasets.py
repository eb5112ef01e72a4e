"""AugmentedDataset hides nothing: not from a collate function, a subclass, a sampler or the dataset that it wraps."""

import copy
import multiprocessing
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import augd
from augd.torch import AugmentedDataset
from tests.support.loading import TAG, adding_ten, naming_twice
from tests.support.systems import needs_fork

FLIP = augd.Pipeline([augd.Flip()], axes="YX")
CROP = augd.Pipeline([augd.RandomCrop(2)], axes="YX")
RAMP = np.arange(10**6, dtype=np.float32).reshape(1000, 1000)  # each crop of it is different
WORKERS = pytest.mark.parametrize("workers", [0, 1])


def numbered(count=4):
    return [{"image": np.full((4, 4), index, np.float32)} for index in range(count)]


def numbers(loader, key="image"):
    return [int(image[0, 0]) for batch in loader for image in batch[key]]


def crops(epoch, count=4):
    return [int(CROP(RAMP, key=(epoch, index))[0, 0]) for index in range(count)]


def ramps(count=4, keyed=True):
    return AugmentedDataset([{"image": RAMP}] * count, CROP, keyed=keyed)


@WORKERS
def test_tree_map_reaches_every_sample(workers):
    loader = DataLoader(AugmentedDataset(numbered(), FLIP), 2, num_workers=workers, collate_fn=adding_ten)
    assert numbers(loader) == [10, 11, 12, 13]


@WORKERS
def test_an_entry_under_two_names_is_collated_twice(workers):
    (batch,) = DataLoader(AugmentedDataset(numbered(), FLIP), 4, num_workers=workers, collate_fn=naming_twice)
    batch["image"].zero_()
    assert numbers([batch], "target") == [0, 1, 2, 3]


def test_a_collator_that_is_registered_for_a_type_sees_plain_samples(monkeypatch):
    def collate_dicts(samples, *, collate_fn_map):
        return [sample["image"].flags.owndata for sample in samples]

    monkeypatch.setitem(default_collate_fn_map, dict, collate_dicts)
    assert list(DataLoader(AugmentedDataset(numbered(), FLIP), 4)) == [[True] * 4]


def test_a_batch_can_be_resized_as_a_plain_one_can():
    (batch,) = DataLoader(AugmentedDataset(numbered(), FLIP), 4)
    assert batch["image"].resize_(5, 4, 4)[:4, 0, 0].tolist() == [0, 1, 2, 3]


class Brighter(AugmentedDataset):
    def __getitem__(self, index):
        return {"image": super().__getitem__(index)["image"] + 10}


class BrighterBothWays(AugmentedDataset):
    def __getitem__(self, index):
        return {"image": super().__getitem__(index)["image"] + 10}

    def __getitems__(self, indices):
        return [{"image": sample["image"] + 10} for sample in super().__getitems__(indices)]


@WORKERS
@pytest.mark.parametrize("subclass", [Brighter, BrighterBothWays])
def test_a_subclass_changes_each_sample_once(workers, subclass):
    assert numbers(DataLoader(subclass(numbered(), FLIP), 2, num_workers=workers)) == [10, 11, 12, 13]


class Batched(list):
    def __getitems__(self, indices):
        return [list.__getitem__(self, index) for index in indices]


class Reversed(Batched):
    def __getitem__(self, index):
        return super().__getitem__(3 - index)


class Collating(Batched):
    def __getitems__(self, indices):
        return default_collate(super().__getitems__(indices))


class Doubling(Batched):
    def __getitems__(self, indices):
        return 2 * super().__getitems__(indices)


@pytest.mark.parametrize(
    ("kind", "expected"), [(Reversed, [3, 2, 1, 0]), (Collating, [0, 1, 2, 3]), (Doubling, [0, 1, 0, 1, 2, 3, 2, 3])]
)
def test_no_sample_of_a_dataset_that_reads_batches_is_lost(kind, expected):
    assert numbers(DataLoader(AugmentedDataset(kind(numbered()), FLIP), 2)) == expected


def test_a_batch_that_does_not_match_its_indices_cannot_be_keyed():
    dataset = AugmentedDataset(Doubling(numbered()), FLIP, keyed=True)
    dataset.set_epoch(0)
    with pytest.raises(augd.InvalidInput, match="does not give one sample for each index"):
        list(DataLoader(dataset, 4))


@WORKERS
@pytest.mark.parametrize("missing", [None, (None, None), {"image": None}])
def test_a_missing_sample_reaches_the_collate_function(workers, missing):
    dataset = AugmentedDataset([missing, {"image": RAMP}, missing, missing], CROP, keyed=True)
    dataset.set_epoch(2)
    (first, second), rest = DataLoader(dataset, 2, num_workers=workers, collate_fn=list)
    assert [first, *rest, dataset[0]] == [missing] * 4
    assert second["image"][0, 0] == crops(2)[1]


class Curriculum(list):
    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        return {"image": np.full((4, 4), self.epoch, np.float32)}


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}])
def test_set_epoch_reaches_the_wrapped_dataset(options):
    dataset = AugmentedDataset(Curriculum(range(2)), FLIP)
    loader = DataLoader(dataset, 2, **options)
    for epoch in (3, 4, 0):
        dataset.set_epoch(epoch)
        assert dataset.dataset.epoch == epoch
        assert numbers(loader) == [epoch] * 2


def test_a_set_epoch_that_needs_other_arguments_is_left_to_its_owner():
    class Scheduled(Curriculum):
        def set_epoch(self, epoch, total):
            self.epoch = epoch / total

    dataset = AugmentedDataset(Scheduled(), FLIP)
    dataset.set_epoch(1)
    assert dataset.dataset.epoch is None


@pytest.mark.parametrize("options", [{}, {"keyed": True}])
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("between", [lambda x: x, lambda x: Subset(x, range(64)), lambda x: ConcatDataset([x])])
def test_nested_flips_do_not_cancel(between, seed, options):
    flip = augd.Pipeline([augd.Flip("X")], axes="YX", seed=seed)
    inner = AugmentedDataset([{"image": RAMP[:2, :2]}] * 64, flip, **options)
    outer = AugmentedDataset([], flip, **options)
    outer.dataset = between(inner)
    inner.set_epoch(0)
    outer.set_epoch(0)
    flipped = numbers(DataLoader(outer, 8))
    assert set(flipped) == {0, 1}
    assert (numbers(DataLoader(outer, 3)) == flipped) == bool(options)


def in_a_child(function, meanwhile=lambda: None):
    """The result of `function` in a forked process, which waits for `meanwhile` to run in this one."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: (theirs.recv(), theirs.send(function())))
    child.start()
    theirs.close()
    meanwhile()
    ours.send("go")
    result = ours.recv()
    child.join()
    return result


@needs_fork
def test_a_rank_that_inherits_the_dataset_leads_its_own_workers_and_nobody_else():
    dataset = ramps()
    dataset.set_epoch(1)

    def rank():
        loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True)
        before = numbers(loader)
        dataset.set_epoch(7)
        return before, numbers(loader)

    assert in_a_child(rank) == (crops(1), crops(7))
    assert numbers(DataLoader(dataset, 2)) == crops(1)


@needs_fork
def test_a_process_that_is_no_worker_must_set_its_own_epoch():
    dataset = ramps()
    dataset.set_epoch(1)

    def evaluate():
        with pytest.raises(augd.InvalidInput, match="call set_epoch in this process too"):
            dataset[0]
        dataset.set_epoch(1)
        return numbers(DataLoader(dataset, 2))

    assert in_a_child(evaluate, lambda: dataset.set_epoch(2)) == crops(1)


def test_a_shallow_copy_has_its_own_epoch():
    dataset = ramps()
    dataset.set_epoch(1)
    copy.copy(dataset).set_epoch(2)
    assert numbers(DataLoader(dataset, 2)) == crops(1)


def test_a_subclass_with_its_own_state_can_be_copied():
    class Reopening(AugmentedDataset):
        def __getstate__(self):
            return vars(self) | {"file": None}

    dataset = Reopening([{"image": RAMP}] * 4, CROP, keyed=True)
    dataset.set_epoch(1)
    twin = copy.deepcopy(dataset)
    dataset.set_epoch(2)
    assert numbers(DataLoader(twin, 2)) == crops(1)


class ByLast(list):
    """As YOLOX's, whose sampler yields (mosaic, index)."""

    def __getitem__(self, index):
        return super().__getitem__(index[-1] if isinstance(index, tuple | list) else index)


@pytest.mark.parametrize("prefix", [(True,), (np.True_,), (1, 2)])
def test_a_tuple_that_is_no_index_and_repeat_cannot_be_keyed(prefix):
    dataset = AugmentedDataset(dict.fromkeys([1], numbered()[0]), FLIP, keyed=True)
    with pytest.raises(augd.InvalidInput, match=r"\(index, repeat\).*keyed=False"):
        dataset[*prefix, 0]


@pytest.mark.parametrize("batch_size", [2, None])
@pytest.mark.parametrize("make_index", [lambda n: (True, n), lambda n: (1, n), lambda n: ["large", n]])
def test_any_index_reaches_the_dataset_whole(make_index, batch_size):
    dataset = AugmentedDataset(ByLast(numbered()), augd.Pipeline([augd.Flip()], axes="YX", seed=0))
    dataset.set_epoch(0)
    loader = DataLoader(dataset, batch_size, sampler=list(map(make_index, range(4))))
    assert torch.cat([batch["image"][..., 0, 0].reshape(-1) for batch in loader]).tolist() == [0, 1, 2, 3]


def test_each_sample_in_a_slice_of_a_list_has_its_own_draw():
    assert len({sample["image"][0, 0] for sample in AugmentedDataset([{"image": RAMP}] * 4, CROP)[1:]}) == 3


def test_bad_indices_and_arguments_name_the_fix():
    dataset = AugmentedDataset({"a": numbered()[0]}, FLIP, keyed=True)
    dataset.set_epoch(0)
    with pytest.raises(augd.InvalidInput, match="keyed=False"):
        dataset["a"]
    with pytest.raises(augd.InvalidInput, match="True or False"):
        ramps(keyed="no")


def prepared(loader):
    from accelerate.data_loader import prepare_data_loader  # here, since every spawned worker imports this module

    return prepare_data_loader(loader, num_processes=1, process_index=0)


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("epoch", [None, 0])
@pytest.mark.parametrize("prepare", [lambda loader: loader, prepared], ids=["plain", "accelerate"])
def test_reads_with_replacement_all_differ_in_every_epoch(prepare, epoch, seed):
    dataset = AugmentedDataset([{"image": RAMP[:2, :2]}] * 4, augd.Pipeline([TAG], axes="YX", seed=seed))
    loader = prepare(DataLoader(dataset, 10, sampler=WeightedRandomSampler([1] * 4, 200)))
    if epoch is not None:
        dataset.set_epoch(epoch)
    assert len({tag for _ in range(3) for batch in loader for tag in batch["draw"].tolist()}) == 600


@pytest.mark.parametrize("seed", [None, 0])
def test_two_runs_under_accelerate_are_alike_only_with_a_seed(seed):
    def run():
        dataset = AugmentedDataset([{"image": RAMP}] * 4, augd.Pipeline(CROP.transforms, axes="YX", seed=seed))
        return numbers(prepared(DataLoader(dataset, 2, num_workers=1, generator=torch.Generator().manual_seed(0))))

    assert (run() == run()) == (seed is not None)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_keyed_draws_depend_on_the_epoch_and_the_index_alone(options):
    dataset, other = ramps(), ramps()
    assert len(set(numbers(DataLoader(dataset, 2, sampler=[0, 0, 0, (0, 1)], **options)))) == 4
    for each in (dataset, other):
        each.set_epoch(0)
    validation = DataLoader(dataset, 2, **options)
    assert numbers(validation) == numbers(validation) == crops(0)
    assert numbers(DataLoader(ConcatDataset([dataset, other, dataset]), 2, **options)) == crops(0) * 3
    assert len(set(numbers(DataLoader(dataset, 2, sampler=[(0, n) for n in np.arange(4)], **options)))) == 4
    loader = prepared(DataLoader(dataset, 2, **options))
    assert numbers(loader) + numbers(loader) == crops(0) + crops(1)


def test_lightning_keys_each_epoch_in_persistent_workers():
    import lightning

    dataset, seen = ramps(), []

    class Module(lightning.LightningModule):
        def train_dataloader(self):
            dataset.set_epoch(self.current_epoch)  # the workers start before the first on_train_epoch_start
            return DataLoader(dataset, 2, num_workers=1, persistent_workers=True)

        def on_train_epoch_start(self):
            dataset.set_epoch(self.current_epoch)

        def training_step(self, batch):
            seen.extend(numbers([batch]))

        def configure_optimizers(self):
            return None

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        lightning.Trainer(accelerator="cpu", max_epochs=3, barebones=True).fit(Module())
    assert seen == crops(0) + crops(1) + crops(2)
