"""Whatever a plain dataset does in a loader, a wrapped one does too, and no two reads share a draw."""

import copy
import dataclasses
import inspect
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    WeightedRandomSampler,
    get_worker_info,
)
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader

import augd
import augd.augmend
from augd.torch import AugmentedDataset, AugmentedIterable
from tests.support.loading import TAG
from tests.support.systems import WINDOWS, needs_fork

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")  # torchdata calls it

TAGGING = augd.Pipeline([TAG], axes="YX")
SEEDED = dataclasses.replace(TAGGING, seed=24)


def sample(number):
    return {"image": np.zeros((2, 2), np.float32), "number": number}


def column(batches, name="number"):
    return [value for batch in batches for value in torch.as_tensor(batch[name]).reshape(-1).tolist()]


def wrap(dataset, pipeline=TAGGING):
    return (AugmentedIterable if isinstance(dataset, IterableDataset) else AugmentedDataset)(dataset, pipeline)


class Table(Dataset):
    """A sample's number tells of its index, the epoch, the dataset's generator and how many reads came before."""

    classes = ("cat", "dog")

    def __init__(self, count):
        self.count, self.rng, self.reads, self.epoch = count, np.random.default_rng(0), 0, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        return sample(hash((index, self.epoch, self.reads, int(self.rng.integers(99)), getattr(self, "worker", -1))))

    def set_epoch(self, epoch):
        self.epoch = epoch

    def reseed(self, seed):
        self.rng = np.random.default_rng(seed)
        return self

    def split(self):
        return {"train": Table(1), "test": Table(1)}

    def state_dict(self):
        return {"reads": self.reads, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.reads, self.rng.bit_generator.state = state["reads"], state["rng"]


def reseed(worker):
    dataset = get_worker_info().dataset
    dataset.rng = np.random.default_rng(worker + 1)
    dataset.worker = worker  # which it did not have


def reseed_by_method(worker):
    get_worker_info().dataset.reseed(worker + 1)


class Range(IterableDataset):
    def __init__(self, count):
        self.start, self.end = 0, count

    def __iter__(self):
        return map(sample, range(self.start, self.end))


def divide(worker):
    """As PyTorch's manual does."""
    info = get_worker_info()
    dataset = info.dataset
    share = -(-(dataset.end - dataset.start) // info.num_workers)
    dataset.start += worker * share
    dataset.end = min(dataset.start + share, dataset.end)


class Cursor:
    def __init__(self, numbers):
        self.numbers, self.done = numbers, 0

    def __next__(self):
        if self.done == len(self.numbers):
            raise StopIteration
        self.done += 1
        return sample(self.numbers[self.done - 1])

    def __iter__(self):
        return self

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class RangeWithCursor(Range):
    def __iter__(self):
        return Cursor(range(self.start, self.end))


class OwnCursor(Range, Cursor):
    def __iter__(self):
        self.numbers, self.done = range(self.start, self.end), 0
        return self


class RangeWithState(Range):
    done = 0

    def __iter__(self):
        for number in range(self.start + self.done, self.end):
            self.done += 1
            yield sample(number)
        self.done = 0

    state_dict, load_state_dict = Cursor.state_dict, Cursor.load_state_dict


def pipe(count):
    return IterableWrapper(range(count)).shuffle().sharding_filter().map(sample)


SAMPLERS = [
    lambda dataset: {},
    lambda dataset: {"shuffle": True},
    lambda dataset: {"sampler": WeightedRandomSampler([1, 2, 3, 4], 12)},
    lambda dataset: {"sampler": DistributedSampler(dataset, num_replicas=3, rank=1)},
    lambda dataset: {"sampler": [(1, n % 3) for n in range(12)]},
]
KINDS = [Table, Table, Table, Range, RangeWithCursor, OwnCursor, RangeWithState, pipe]


def training(number, wrapping):
    """The batches of two epochs, under a set-up that `number` decides. Some are broken off, and resumed."""
    choose = random.Random(number).choice
    kind, count, sampler = KINDS[number % len(KINDS)], choose([9, 14]), choose(SAMPLERS)
    workers = 0 if WINDOWS else choose([0, 1, 2])  # a spawned worker takes seconds to start
    options = {"batch_size": choose([None, 1, 3]), "num_workers": workers}
    options["persistent_workers"] = choose([False, workers > 0])
    set_up = choose([None, reseed, reseed_by_method] if kind is Table else [None] if kind is pipe else [divide])
    stop, epochs = choose([None, 1, 3]), choose([(None, None), (0, None), (0, 1)])
    pipeline = choose([TAGGING, SEEDED])

    def build():
        dataset = wrap(kind(count), pipeline) if wrapping else kind(count)
        loader = DataLoader if stop is None else StatefulDataLoader
        return dataset, loader(dataset, worker_init_fn=set_up, **options, **(sampler(dataset) if kind is Table else {}))

    def start(dataset, epoch):
        if epoch is not None and hasattr(dataset, "set_epoch"):
            dataset.set_epoch(epoch)

    torch.manual_seed(number)
    (dataset, loader), batches = build(), []
    if stop is not None:
        start(dataset, epochs[0])
        batches += itertools.islice(loader, stop)
        state = pickle.dumps(loader.state_dict())
        dataset, loader = build()
        loader.load_state_dict(pickle.loads(state))
    for epoch in epochs:
        start(dataset, epoch)
        batches += itertools.islice(loader, 99)  # a fault may make a stream endless
    return batches


@pytest.mark.parametrize("number", range(32))
def test_a_wrapped_dataset_gives_what_the_plain_one_does_each_with_its_own_draw(number):
    plain, wrapped = training(number, False), training(number, True)
    assert [column([batch]) for batch in wrapped] == [column([batch]) for batch in plain]
    assert len(set(column(wrapped, "draw"))) == len(column(plain))


def divide_a_range(worker):
    if isinstance(get_worker_info().dataset, Range):
        divide(worker)
    assert type(pickle.loads(pickle.dumps(get_worker_info().dataset))) is type(get_worker_info().dataset)


def ending_in_a_filter(count):
    return IterableWrapper(range(count)).map(sample).sharding_filter()


@needs_fork
@pytest.mark.parametrize("loader", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize(
    ("kind", "set_up"), [(Range, divide), (Range, divide_a_range), (pipe, None), (ending_in_a_filter, None)]
)
def test_a_stream_is_divided_among_workers_through_any_number_of_wrappers(loader, kind, set_up):
    for dataset in (wrap(kind(8)), wrap(wrap(kind(8)))):
        assert sorted(column(loader(dataset, num_workers=2, worker_init_fn=set_up))) == list(range(8))


def test_a_pipe_reaches_a_spawned_worker_as_a_pipe():
    dataset = wrap(pipe(8), augd.Pipeline([augd.Flip()], axes="YX"))
    assert sorted(column(DataLoader(dataset, num_workers=1, multiprocessing_context="spawn"))) == list(range(8))


def test_a_pipe_can_be_told_not_to_shuffle_and_can_be_extended():
    assert column(DataLoader(wrap(pipe(20)), shuffle=False)) == list(range(20))
    assert len(set(wrap(pipe(4)).map(lambda each: each["draw"]))) == 4


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Table, Range, RangeWithCursor, RangeWithState])
def test_a_seeded_run_resumes_with_the_draws_of_an_unbroken_one(kind, workers):
    first, second = (StatefulDataLoader(wrap(kind(20), SEEDED), 3, num_workers=workers) for _ in range(2))
    batches = iter(first)
    assert len(list(itertools.islice(batches, 3))) == 3
    state = copy.deepcopy(first.state_dict())
    rest = list(batches)
    second.load_state_dict(state)
    resumed = list(second)
    assert (column(resumed), column(resumed, "draw")) == (column(rest), column(rest, "draw"))


@needs_fork
def test_a_seeded_run_that_starts_again_further_on_does_not_repeat_its_draws():
    def run(epoch, indices):
        dataset = wrap(Table(8), SEEDED)
        dataset.set_epoch(epoch)
        seeded = torch.Generator().manual_seed(0)
        return column(DataLoader(dataset, 2, sampler=indices, num_workers=1, generator=seeded), "draw")

    assert len({*run(0, range(4)), *run(0, range(4, 8)), *run(1, range(4))}) == 12


def test_a_hugging_face_stream_resumes_and_sends_whole_batches(server):
    import datasets

    table = datasets.Dataset.from_list([sample(number) for number in range(20)])
    doubling = augd.Pipeline([augd.Brightness(2)], axes="YX")
    first, second, third = (
        AugmentedIterable(table.to_iterable_dataset(2).with_format("numpy"), doubling) for _ in "123"
    )
    loader, resumed = StatefulDataLoader(first, 5), StatefulDataLoader(second, 5)
    before = server.status()["requests"]
    assert column(itertools.islice(loader, 3)) == list(range(15))
    assert server.status()["requests"] - before == 3
    resumed.load_state_dict(loader.state_dict())
    third.load_state_dict(first.state_dict())
    assert column(resumed) == column(third) == list(range(15, 20))


@pytest.mark.parametrize("kind", [Range, RangeWithState])
def test_a_streams_class_says_whether_it_has_a_state(kind):
    """From Python 3.12, that is where torchdata looks."""
    for dataset in (wrap(kind(4)), pickle.loads(pickle.dumps(wrap(kind(4)))), copy.copy(wrap(kind(4)))):
        assert isinstance(dataset, AugmentedIterable)
        assert bool(inspect.getattr_static(dataset, "load_state_dict", None)) == (kind is RangeWithState)
        assert hasattr(dataset, "state_dict") == (kind is RangeWithState)


@pytest.mark.parametrize("wrapper", [wrap, lambda table: wrap(wrap(table)), augd.augmend.Augmend().torch_wrap])
def test_attributes_and_methods_are_the_datasets(wrapper):
    dataset = wrapper(table := Table(4))
    dataset.count, dataset.worker = 3, 0
    assert (dataset.classes, len(table), table.worker) == (("cat", "dog"), 3, 0)
    del dataset.worker
    assert not hasattr(dataset, "worker")
    assert dataset.reseed(1) is dataset
    assert isinstance(pickle.loads(pickle.dumps(dataset.reseed))(1), type(dataset))
    with pytest.raises(augd.InvalidInput, match=r"split\(\) makes a new dataset, which would not be augmented"):
        dataset.split()
    copy.copy(dataset).count = 1
    assert len(dataset) == 3
    dataset.load_state_dict(dataset.state_dict() | {"reads": 5})
    assert table.reads == 5


def test_a_subclass_keeps_its_own_attributes():
    class Repeating(AugmentedDataset):
        def __init__(self, dataset):
            super().__init__(dataset, TAGGING)
            self.count = 100

    dataset, on_a_list = Repeating(Table(4)), AugmentedDataset([], TAGGING)
    dataset.count += 1
    on_a_list.name = "training"
    assert (dataset.count, len(dataset), on_a_list.name) == (101, 4, "training")


class Holding(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return (each if isinstance(each, dict) else sample(each) for each in self.dataset)


def replace_inner(worker):
    held = get_worker_info().dataset
    while hasattr(held.dataset, "dataset"):
        held = held.dataset
    held.dataset = held.dataset[worker::2]


def count_steps(worker):
    del get_worker_info().dataset.dataset[: worker + 1]


def name_the_wrapped(worker):
    held = get_worker_info().dataset.wrapped_dataset
    held.dataset = held.dataset[worker::2]


def change_innermost(worker):
    held = get_worker_info().dataset
    while hasattr(held, "dataset"):
        held = held.dataset
    held[:] = held[worker::2]


@pytest.mark.parametrize("set_up", [replace_inner, change_innermost])
@pytest.mark.parametrize("wrappers", [0, 1, 2])
def test_a_stream_with_a_dataset_of_its_own_is_divided_as_the_plain_one_is(set_up, wrappers):
    stream = held = Holding(list(range(8)))
    for _ in range(wrappers):
        stream = wrap(stream, augd.Pipeline([augd.Flip()], axes="YX"))
    assert sorted(column(DataLoader(stream, num_workers=2, worker_init_fn=set_up))) == list(range(8))
    assert wrappers != 1 or stream.dataset is held


def test_a_fixed_number_of_steps_into_a_stream_with_its_own_dataset_is_refused():
    stream = wrap(Holding(list(range(8))))
    with pytest.raises(augd.InvalidInput, match="write `.wrapped_dataset`"):
        list(DataLoader(stream, num_workers=1, worker_init_fn=count_steps))
    assert sorted(column(DataLoader(stream, num_workers=2, worker_init_fn=name_the_wrapped))) == list(range(8))


@pytest.mark.filterwarnings("ignore:Downcasting array dtype")  # `map` stores pictures by way of lists
@pytest.mark.parametrize("how", ["transform", "function", "rebuilt", "map", "twice", "stream"])
def test_each_row_of_a_hugging_face_batch_has_its_own_draw(how):
    import datasets
    from PIL import Image

    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    features = datasets.Features(image=datasets.Image(), label=datasets.Image(), number=datasets.Value("int64"))
    rows = [{"image": Image.fromarray(ramp), "label": Image.fromarray(ramp), "number": n} for n in range(12)]
    table, aug = datasets.Dataset.from_list(rows, features), augd.Pipeline([augd.RandomCrop(2)], axes="YX")
    results = {
        "transform": lambda: table.with_transform(aug)[:],
        "function": lambda: table.with_transform(lambda batch: aug(batch, key=3))[:],
        "rebuilt": lambda: table.with_transform(lambda b: aug({**b, "image": list(map(np.array, b["image"]))}))[:],
        "twice": lambda: table.with_transform(dict).map(aug, batched=True).with_format(None)[:],
        "map": lambda: table.map(aug, batched=True)[:],
        "stream": lambda: next(table.to_iterable_dataset().map(aug, batched=True).iter(12)),
    }[how]()
    images, labels = (np.array(list(map(np.asarray, results[name]))) for name in ("image", "label"))
    assert (images.shape, results["number"]) == ((12, 2, 2), list(range(12)))
    assert np.array_equal(images, labels)
    assert len(set(images[:, 0, 0])) > 6


def test_one_row_of_hugging_face_has_its_own_spacing(server):
    import datasets
    from PIL import Image

    table = datasets.Dataset.from_dict({"image": [Image.new("L", (4, 4))], "spacing": [[2, 1]]})
    aug = augd.Pipeline([augd.Resample(1)], axes="YX", spacing="spacing")
    assert table.with_transform(aug)[0]["image"].shape == (8, 4)


def test_the_frames_in_one_row_of_hugging_face_share_their_draw():
    import datasets

    aug, ramp = augd.Pipeline([augd.RandomCrop(2)], axes="YX"), np.arange(256.0).reshape(16, 16)
    table = datasets.Dataset.from_dict({"number": [0, 1, 2]})
    table = table.with_transform(lambda batch: {"clip": [aug({"image": [ramp] * 3}) for _ in batch["number"]]})
    assert all(np.array_equal(clip["image"][0], clip["image"][2]) for clip in table[:2]["clip"])
    with pytest.raises(augd.InvalidInput, match="pass a tuple"):
        table[:3]


@pytest.mark.filterwarnings("ignore:Downcasting array dtype")
@pytest.mark.parametrize(
    "how", ["frames", "struct", "missing", "input columns", "numpy", "numpy column", "slice", "indices"]
)
def test_rows_of_hugging_face_have_their_own_draws_whatever_holds_their_pictures(how):
    import datasets
    from PIL import Image

    picture, kind = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)), datasets.Image()
    cell, kind = {"frames": ([picture] * 2, datasets.List(kind)), "struct": ({"a": picture}, {"a": kind})}.get(
        how, (picture, kind)
    )
    table = datasets.Dataset.from_dict(
        {"image": [None] * (how == "missing") + [cell] * 12}, datasets.Features(image=kind)
    )
    aug = augd.Pipeline([augd.RandomCrop(2)], axes="YX")
    cells = {
        "input columns": lambda: table.map(lambda image: aug({"image": image}), batched=True, input_columns="image")[:],
        "numpy": lambda: table.with_format("numpy").map(aug, batched=True)[:],
        "numpy column": lambda: table.with_format("numpy").map(lambda b: aug({"image": b["image"]}), batched=True)[:],
        "slice": lambda: AugmentedDataset(table, aug)[:12],
        "indices": lambda: AugmentedDataset(table, aug)[list(range(12))],
    }.get(how, lambda: table.with_transform(aug)[:])()["image"]
    assert (cells[0] is None) == (how == "missing")
    patches = [np.asarray(cell["a"] if how == "struct" else cell) for cell in cells[-12:]]
    assert {patch.shape[-2:] for patch in patches} == {(2, 2)}
    assert len({patch.tobytes() for patch in patches}) > 6


def test_one_row_of_hugging_face_is_never_split_or_passed_over():
    import datasets

    table = datasets.Dataset.from_dict({"caption": ["a", None]})
    aug, planes = augd.Pipeline([augd.RandomCrop(2)], axes="CYX"), np.arange(256.0).reshape(1, 16, 16).repeat(3, 0)

    def unwrapped(batch):
        del batch["caption"]
        batch["image"] = planes
        return {"image": [aug(batch)["image"]]}

    def with_frames(batch):
        batch["image"] = [(planes, planes)] * 2
        return aug(batch)

    def with_objects(batch):
        nested = {"input": {"image": planes}, "objects": [{"mask": planes[0]}] * 2}
        return {"image": [aug(nested)["input"]["image"] for _ in batch["caption"]]}

    assert np.ptp(table.with_transform(unwrapped)[0]["image"], axis=0).max() == 0
    assert np.shape(table.with_transform(with_frames)[:]["image"]) == (2, 2, 3, 2, 2)
    assert np.shape(table.with_transform(with_objects)[:]["image"]) == (2, 3, 2, 2)


def test_a_slice_of_hugging_face_is_stacked_or_else_lists_its_views():
    import datasets

    table = datasets.Dataset.from_dict({"image": np.ones((4, 8, 8), np.float32)}).with_format("torch")
    aug = augd.Pipeline([augd.RandomCrop(2)], axes="YX")
    assert AugmentedDataset(table, aug)[:3]["image"].shape == (3, 2, 2)
    assert list(map(len, AugmentedDataset(table, aug, views=2)[:3])) == [2] * 3


def test_a_missing_picture_passes_through_alone_and_rebuilt_rows_never_share_a_draw():
    import datasets

    table = datasets.Dataset.from_dict({"img": [None] * 3}, datasets.Features(img=datasets.Image()))
    aug = augd.Pipeline([augd.RandomCrop(2)], axes="YX", targets={"img": augd.Image()})
    assert table.with_transform(aug)[1] == {"img": None}
    assert table.add_column("label", [0, 1, 2]).with_transform(aug)[1] == {"img": None, "label": 1}
    with pytest.raises(augd.InvalidInput, match="pass a tuple"):
        table.map(lambda cells: aug({"img": [np.eye(4) for _ in cells]}), batched=True, input_columns="img")


@pytest.mark.parametrize(("image", "error"), [([[1, 2], [3, 4]], "needs an array"), ("a.png", "nothing to augment")])
def test_a_row_whose_image_is_no_array_is_refused_even_without_its_label(image, error):
    import datasets

    table = datasets.Dataset.from_dict({"image": [image], "label": [None]})
    with pytest.raises(augd.InvalidInput, match=error):
        table.with_transform(augd.Pipeline([augd.Flip(p=1)], axes="YX"))[0]


def test_a_missing_picture_passes_through_beside_its_file_name():
    import datasets

    table = datasets.Dataset.from_dict({"photo": [None], "image": ["a.png"]})
    aug = augd.Pipeline([augd.Flip(p=1)], axes="YX", targets={"photo": augd.Image()})
    assert table.with_transform(aug)[0] == {"photo": None, "image": "a.png"}
