"""augd's nnU-Net trainers give the batches that nnU-Net's own do."""

import collections
import pickle
import random
import re
import types

import numpy as np
import pytest
import torch
from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.deep_supervision_downsampling import DownsampleSegForDSTransform
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5 import nnUNetTrainerDA5
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoDA import nnUNetTrainerNoDA
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import (
    nnUNetTrainer_onlyMirror01,
)
from scipy import stats

import augd
from augd.nnunet import AugdMixin, nnUNetTrainerAugd, nnUNetTrainerAugdDA5, nnUNetTrainerAugdNoMirroring
from augd.nnunet._targets import Finishing
from tests.support.loading import memory_of
from tests.support.nnunet import CLASSES, REGIONS, Preprocessed, make_case
from tests.support.pages import code_of
from tests.support.servers import ROOT
from tests.support.systems import needs_memfd

pytestmark = pytest.mark.usefixtures("server")

CUBE = (16, 16, 16)
CONFIGURATIONS = {
    "3d": {},
    "2d": {"patch": (16, 24)},
    "dummy 2d": {"patch": (6, 24, 24), "levels": 2},
    "regions": {"labels": REGIONS},
    "ignore": {"labels": CLASSES | {"ignore": 3}},
    "regions and ignore": {"labels": REGIONS | {"ignore": 3}},
    "masked": {"masked": [False, True]},
    "cascade": {"cascade": True},
    "all at once": {"labels": REGIONS | {"ignore": 3}, "masked": [True, False], "cascade": True},
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    class Datasets(dict):
        def __missing__(self, name):
            options = {"patch": CUBE} | CONFIGURATIONS[name]
            ignore = "ignore" in options.get("labels", ())
            # One case is smaller than the patch, and one is larger than the region that it is cut from.
            cases = [make_case(shape, 2, seed, ignore) for seed, shape in enumerate([(11, 21, 14), (30, 37, 40)])]
            return self.setdefault(name, Preprocessed(tmp_path_factory.mktemp("nnunet"), cases=cases, **options))

    return Datasets()


@pytest.fixture(autouse=True)
def _seeded_and_quick(monkeypatch):
    seed(0)
    # nnU-Net's loader would search the process for thread pools before each batch.
    monkeypatch.setattr("nnunetv2.training.dataloading.data_loader.threadpool_limits", lambda **_: torch.no_grad())
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def tensors(batch):
    return [batch["data"], *(batch["target"] if isinstance(batch["target"], list) else [batch["target"]])]


def form(batch):
    layouts = [(type(each), each.dtype, each.shape, each.stride()) for each in tensors(batch)]
    return [(key, type(value)) for key, value in batch.items()], layouts, len(batch["keys"])


def without_chance(ours, theirs, *warp):
    """Leaves both loaders only the steps that draw nothing, and the warp that is given. Returns their spatial step."""
    old = ours.transforms
    certain = [step for step in old.transforms if isinstance(step, augd.CenterCrop | augd.ZeroWhere | augd.Relabel)]
    ours.transforms = augd.Pipeline([*warp, *certain], axes=old.axes, targets=old.targets)
    for steps in (theirs.transforms.transforms, ours._finishing.other_steps):
        steps[:] = [step for step in steps if not isinstance(step, RandomTransform | MirrorTransform)]
    [spatial] = [step for step in theirs.transforms.transforms if isinstance(step, SpatialTransform)]
    spatial.p_rotation = spatial.p_scaling = 0
    return spatial


def pairs(ours, theirs, count):
    """Batches from equal seeds. Their transforms are kept from using up the numbers that place the next patch."""
    transforms = theirs.transforms

    def aside(**sample):
        state = np.random.get_state()
        result = transforms(**sample)
        np.random.set_state(state)
        return result

    theirs.transforms = aside
    for number in range(count):
        yield [(seed(number), next(loader))[1] for loader in (ours, theirs)]


@pytest.mark.parametrize("supervised", [True, False])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_with_no_step_firing_a_seed_gives_nnunets_own_batch(datasets, name, supervised):
    settings = {"enable_deep_supervision": supervised, "probabilistic_oversampling": not supervised}
    ours, theirs = (datasets[name].loader(kind, **settings) for kind in (nnUNetTrainerAugd, nnUNetTrainer))
    without_chance(ours, theirs)
    for got, wanted in pairs(ours, theirs, 8):
        assert form(got) == form(wanted)
        assert list(got["keys"]) == list(wanted["keys"])
        assert all(map(torch.equal, tensors(got), tensors(wanted)))


@pytest.mark.parametrize("name", ["2d", "dummy 2d", "all at once"])
def test_a_warp_sees_fill_beyond_the_case_and_beyond_nnunets_region(datasets, name):
    ours, theirs = (datasets[name].loader(kind) for kind in (nnUNetTrainerAugd, nnUNetTrainer))
    for loader in (ours, theirs):  # where the margin is odd, the two are half a voxel apart
        loader.patch_size = loader.patch_size + np.subtract(loader.patch_size, loader.final_patch_size) % 2
    axes = "ZYX" if name == "all at once" else "YX"
    spatial = without_chance(ours, theirs, augd.Rotate(25, "YX"), augd.Scale(1.37, axes, inverse=True))
    spatial.p_rotation = spatial.p_scaling = 1
    spatial.rotation, spatial.scaling = (lambda image, dim: -np.radians(25) * (dim == 0 or axes == "YX")), 1.37
    for got, wanted in pairs(ours, theirs, 6):
        assert form(got) == form(wanted)
        for mine, stock in zip(tensors(got)[:2], tensors(wanted)):
            assert ((mine.float() - stock.float()).abs() > 1e-3).float().mean() < 3e-3  # ties between ids


@pytest.mark.parametrize("kinds", [(nnUNetTrainerAugd, nnUNetTrainer), (nnUNetTrainerAugdDA5, nnUNetTrainerDA5)])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_augmented_batches_have_nnunets_form_and_targets(datasets, name, kinds):
    ours, theirs = (datasets[name].feeds(kind) for kind in kinds)
    assert form(next(ours[1])) == form(next(theirs[1]))
    wanted, coarsen = form(next(theirs[0])), theirs[0].data_loader.transforms.transforms[-1]
    for _ in range(6):
        batch = next(ours[0])
        assert form(batch) == wanted
        assert batch["data"].isfinite().all()
        assert set(batch["data"][:, 2:].unique().tolist()) <= {0, 1}
        assert set(batch["target"][0].unique().tolist()) <= {0, 1, 2, 3}
        for levels in zip(*batch["target"]):
            assert all(map(torch.equal, levels, coarsen(segmentation=levels[0])["segmentation"]))


@pytest.mark.parametrize("scales", [[1, 0.5, 0.25], [[1, 1 / 3], [0.5, 1 / 6]], [[1, 1], [0.4, 0.7]], [0.5]])
def test_supervision_targets_at_any_scale(scales, rng):
    label, coarsen = rng.integers(0, 99, (1, 12, 24), np.int16), DownsampleSegForDSTransform(scales)
    _, got = Finishing(ComposeTransforms([RemoveLabelTansform(-1, 0), coarsen]), (12, 24))(label, label)
    wanted = coarsen(segmentation=torch.from_numpy(label))["segmentation"]
    assert [level.tolist() for level in got] == [level.tolist() for level in wanted]


def test_places_and_foreground_are_distributed_as_nnunets(tmp_path):
    image, label = make_case((24, 40, 48), 1, 0)
    dataset = Preprocessed(tmp_path, (8, 8, 8), [(image, label)], batch=30, levels=2)
    found = []
    for kind in (nnUNetTrainerAugd, nnUNetTrainer):
        loader, starts = dataset.loader(kind), []
        place = loader.get_bbox
        loader.get_bbox = lambda *given, place=place, starts=starts: (starts.append(box := place(*given)), box)[1]
        batches = [next(loader) for _ in range(15)]
        labels, images = (torch.cat([tensors(batch)[number] for batch in batches]).flatten(1) for number in (1, 0))
        shares = [(labels == each).float().mean(1) for each in (1, 2)]
        found.append([*np.array(starts)[:, 0].T, *shares, images.mean(1), images.std(1)])
        assert (labels > 0).any(1).reshape(15, 30)[:, 20:].all(), "the last third of a batch is on foreground"
    assert min(stats.ks_2samp(*pair).pvalue for pair in zip(*found)) > 1e-3


def steps_of(loader, count):
    """The draws that a loader's pipeline makes, each as its steps' names and their values as text."""
    size = tuple(loader.patch_size[loader.patch_size_was_2d :])
    sample = {"image": np.zeros((1, *size), np.float32), "label": np.zeros((1, *size), np.int16)}
    draws = (repr(loader.transforms.draw(sample, key=key)) for key in range(count))
    return [step for draw in draws for step in re.findall(r"^  (\w+)\((.*)\)", draw, re.MULTILINE)]


def test_steps_fire_as_often_as_nnunets(datasets):
    count, fired = 1500, collections.Counter()
    names = {"GaussianNoise": "Noise", "GaussianBlur": "Blur", "MultiplicativeBrightness": "Brightness"}
    names["SimulateLowResolution"] = "LowResolution"
    sample = {"image": torch.zeros(1, 2, 2, 2)}
    for step in datasets["3d"].loader(nnUNetTrainer).transforms.transforms:
        if isinstance(step, RandomTransform):
            name = type(step.transform).__name__.removesuffix("Transform")
            for _ in range(count):
                if step.get_parameters(**sample)["apply_transform"]:
                    drawn = step.transform.get_parameters(**sample)
                    chosen = np.asarray(drawn["apply_mask" if name == "GaussianNoise" else "apply_to_channel"])
                    fired[names.get(name, name)] += int(chosen.sum()) if chosen.dtype == bool else len(chosen)
        elif isinstance(step, SpatialTransform):
            for matrix in (step.get_parameters(**sample)["affine"] for _ in range(count)):
                fired["Rotate"] += matrix is not None and matrix[0, 1] != 0
                fired["Scale"] += matrix is not None and abs(np.linalg.det(matrix) - 1) > 1e-9
        elif isinstance(step, MirrorTransform):
            fired["Flip"] = sum(len(step.get_parameters(**sample)["axes"]) > 0 for _ in range(count))
    ours = collections.Counter(name for name, _ in steps_of(datasets["3d"].loader(nnUNetTrainerAugd), count))
    assert ours.keys() - {"CenterCrop", "Relabel"} == fired.keys()
    for name, theirs in fired.items():
        assert stats.fisher_exact([[n, count - n] for n in (ours[name], theirs)]).pvalue > 1e-3, name


def turning(rotation):
    class Turning(nnUNetTrainerAugd):
        def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self):
            return rotation, *super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()[1:]

    return Turning


@pytest.mark.parametrize(
    ("name", "rotation", "degrees"),
    [("3d", (-0.1, 0.1), (-5.73, 5.73)), ("2d", (0, 0.5), (-28.65, 0)), ("dummy 2d", 0.5, (-28.65, -28.65))],
)
def test_the_trainers_own_rotation_is_used(datasets, name, rotation, degrees):
    turns = [text for step, text in steps_of(datasets[name].loader(turning(rotation)), 400) if step == "Rotate"]
    angles = [float(angle) for text in turns for angle in re.findall(r"=(-?[\d.]+(?:e-\d+)?)", text)]
    assert len(angles) == len(turns) * (3 if name == "3d" else 1)
    np.testing.assert_allclose([min(angles), max(angles)], degrees, atol=0.1 + 0.05 * np.ptp(degrees))


class TwoMirrors(AugdMixin, nnUNetTrainer_onlyMirror01):
    pass


@pytest.mark.parametrize(
    ("kind", "name", "axes", "in_prediction"),
    [
        (nnUNetTrainerAugd, "3d", "ZYX", (0, 1, 2)),
        (nnUNetTrainerAugdNoMirroring, "3d", "", None),
        (TwoMirrors, "3d", "ZY", (0, 1)),
        (TwoMirrors, "2d", "Y", (0,)),
    ],
)
def test_the_trainers_own_mirroring_is_used(datasets, monkeypatch, kind, name, axes, in_prediction):
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    trainer = datasets[name].trainer(kind)
    flips = [text for step, text in steps_of(trainer.get_dataloaders()[0].data_loader, 40) if step == "Flip"]
    assert set(re.findall("[ZYX]", "".join(flips))) == set(axes)
    assert trainer.inference_allowed_mirroring_axes == in_prediction


def test_only_what_a_draw_needs_is_read(datasets):
    ours, theirs = (datasets["3d"].loader(kind) for kind in (nnUNetTrainerAugd, nnUNetTrainer))
    without_chance(ours, theirs)
    cases, sizes = ours._dataset, []

    class Watched:
        def __init__(self, array):
            self.array, self.shape = array, array.shape

        def __getitem__(self, box):
            sizes.append((part := self.array[box]).shape[1:])
            return part

    def load_case(name):
        image, label, *rest = cases.load_case(name)
        return Watched(image), Watched(label), *rest

    ours._dataset = types.SimpleNamespace(load_case=load_case)
    for _ in range(10):
        next(ours)
    assert len(sizes) == 10 * 2 * 2
    assert tuple(np.max(sizes, 0)) == CUBE


# When batchgenerators stops its workers, its thread may still be taking a batch from one.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_workers_hand_over_whole_batches_and_draw_apart(datasets):
    wanted = form(next(datasets["regions"].loader(nnUNetTrainer)))
    training, validation = datasets["regions"].feeds(nnUNetTrainerAugd, workers=2)
    try:
        batches = [next(training) for _ in range(12)]
    finally:
        training._finish()
        validation._finish()
    assert all(form(batch) == wanted for batch in batches)
    assert len({batch["data"].numpy().tobytes() for batch in batches}) == 12
    assert all(batch["target"][0][1, 0].any() for batch in batches)


@needs_memfd
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("name", ["regions", "3d"])
def test_a_worker_reuses_the_memory_of_dropped_batches_and_of_no_others(datasets, name):
    loader = datasets[name].loader(nnUNetTrainerAugd)
    feed = NonDetMultiThreadedAugmenter(loader, None, 1, 1, seeds=[5], wait_time=0.002)
    try:
        kept, copies, files = [], [], set()
        for number in range(24):
            batch = tensors(next(feed))
            kept += batch if number < 2 else []
            copies += [tensor.clone() for tensor in batch]
            files |= {memory_of(tensor) for tensor in batch}
    finally:
        feed._finish()
    seed(5)
    wanted = [tensor for _ in range(24) for tensor in tensors(next(loader))]
    assert all(map(torch.equal, copies + kept, wanted + wanted))
    assert len(files) < len(copies) / 2


def test_a_pickled_loader_gives_the_same_batches(datasets):
    loader = datasets["all at once"].loader(nnUNetTrainerAugd)
    got, wanted = ((seed(1), next(each))[1] for each in (pickle.loads(pickle.dumps(loader)), loader))
    assert all(map(torch.equal, tensors(got), tensors(wanted)))


def test_the_pages_own_trainer(datasets):
    names = {}
    exec(code_of(ROOT / "docs/nnunet.md", "a trainer"), names)
    loader = datasets["all at once"].loader(names["nnUNetTrainerElastic"])
    assert isinstance(loader.transforms.transforms[0], augd.Elastic)
    wanted = form(next(datasets["all at once"].loader(nnUNetTrainer)))
    assert all(form(next(loader)) == wanted for _ in range(10))


class OwnTransforms(AugdMixin, nnUNetTrainerNoDA):
    pass


class OwnLoaders(nnUNetTrainer):
    def get_dataloaders(self):
        raise AssertionError


class HiddenLoaders(AugdMixin, OwnLoaders):
    pass


class NoCrop(nnUNetTrainerAugd):
    def get_augd_pipeline(self, patch_size, **options):
        return augd.Pipeline([augd.Flip()], axes="CZYX")


class NoEnd(NoCrop):
    @staticmethod
    def get_training_transforms(*arguments, **options):
        return ComposeTransforms([])


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (OwnTransforms, "nnUNetTrainerNoDA has its own get_training_transforms.*get_augd_pipeline"),
        (HiddenLoaders, "override the get_dataloaders of OwnLoaders"),
        (NoCrop, r"patch size is \(16, 16, 16\)"),
        (NoEnd, "RemoveLabelTansform"),
        (turning(lambda **_: 0), "an angle or a range"),
        (turning((0, 0.5)), "a symmetric range"),
    ],
)
def test_what_augd_cannot_follow_is_refused(datasets, kind, message):
    with pytest.raises(augd.InvalidInput, match=message):
        datasets["3d"].loader(kind)


def test_the_mixin_must_come_first():
    with pytest.raises(augd.InvalidInput, match="put AugdMixin first"):
        type("Backwards", (nnUNetTrainerDA5, AugdMixin), {})


def test_da5_alone_refuses_the_release_before_its_transforms_were_rewritten(datasets, tmp_path, monkeypatch):
    (record := tmp_path / "nnunetv2-2.6.4.dist-info").mkdir()
    (record / "METADATA").write_text("Name: nnunetv2\nVersion: 2.6.4\n")
    monkeypatch.syspath_prepend(tmp_path)
    datasets["2d"].feeds(nnUNetTrainerAugd)
    with pytest.raises(augd.InvalidInput, match="DA5 needs nnunetv2 2.7 or later, and 2.6.4 is installed"):
        datasets["2d"].feeds(nnUNetTrainerAugdDA5)


def test_a_narrow_case_with_many_channels_is_taken_as_it_is(tmp_path):
    loader = Preprocessed(tmp_path, patch=(16, 16), cases=[make_case((3, 20, 4), 24, 0)]).loader(nnUNetTrainerAugd)
    assert next(loader)["data"].shape[1:] == (24, 16, 16)
