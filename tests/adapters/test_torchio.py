"""Against the real TorchIO. An image whose values are world coordinates shows whether an affine is true."""

import importlib
import pickle
import sys

import monai.data
import numpy as np
import pytest
import torch
import torchio as tio

import augd
from augd.monai import Augmentd
from augd.torchio import Augment

pytestmark = pytest.mark.usefixtures("server")

SHAPE = (20, 24, 12)
# Its axes run posterior, superior and left.
AFFINE = np.array([[0, 0, -2.5, 9], [-1, 0, 0, 4], [0, 1.5, 0, -7], [0, 0, 0, 1]])
WARP = [augd.Flip(), augd.Rotate((-20, 20)), augd.Scale((0.9, 1.2)), augd.RandomCrop(10)]


def world(affine, shape):
    return (np.tensordot(affine[:3, :3], np.indices(shape), 1) + affine[:3, 3, None, None, None]).astype(np.float32)


def make_subject(shape=SHAPE, affine=AFFINE, **more):
    ids = torch.arange(np.prod(shape), dtype=torch.int16).reshape(1, *shape)
    images = {
        "where": tio.ScalarImage(tensor=world(affine, shape), affine=affine),
        "ids": tio.LabelMap(tensor=ids, affine=affine),
        "copy": tio.ScalarImage(tensor=ids.float(), affine=affine),
    }
    return tio.Subject(images | more)


def augment(steps, **options):
    return Augment(augd.Pipeline(steps, **{"axes": "CXYZ"} | options))


def assert_aligned(subject):
    assert subject.ids.data.dtype == torch.int16
    assert torch.equal(subject.ids.data.float(), subject["copy"].data)


@pytest.mark.parametrize(
    ("shape", "axes", "steps"),
    [
        (SHAPE, "CXYZ", WARP),
        (SHAPE, "ZYX", [augd.Rot90(), augd.Transpose(), augd.Resample(2), augd.CenterCrop(6)]),
        ((20, 24, 1), "CXY", WARP),
    ],
)
def test_the_affine_stays_true_and_the_input_is_unchanged(shape, axes, steps):
    subject, transform = make_subject(shape), augment(steps, axes=axes, targets=augd.Image(fill=np.nan))
    for _ in range(5):
        result = transform(subject)
        seen = ~result.where.data.isnan().numpy()
        assert seen.mean() > 0.3
        np.testing.assert_allclose(
            result.where.data[seen], world(result.where.affine, result.spatial_shape)[seen], atol=1e-3
        )
        np.testing.assert_array_equal(result.ids.affine, result.where.affine)
    np.testing.assert_array_equal(subject.where.affine, AFFINE)
    assert (subject.spatial_shape, subject.history) == (shape, [])


def test_lengths_are_millimetres():
    moved = augment([augd.Shift({"Z": 5})])(make_subject()).ids.data
    assert torch.equal(moved[..., 2:], make_subject().ids.data[..., :-2])


def test_kinds_of_image_set_the_targets_and_other_entries_follow_or_stay():
    ones = {"tensor": torch.ones(1, *SHAPE), "affine": AFFINE}
    more = {"chance": tio.Image(type=tio.SAMPLING_MAP, **ones), "atlas": tio.ScalarImage(tensor=torch.ones(1, 2, 2, 2))}
    subject = make_subject(**more, marks=np.array([[1.0, 2, 3]]), age=41, near=augd.locations(np.ones(SHAPE)))
    steps = [augd.Flip("X", p=1), augd.RandomCrop(SHAPE, "near"), augd.Brightness(2)]
    result = augment(steps, targets={"atlas": augd.Keep(), "marks": augd.Points()})(subject)
    assert torch.equal(result["copy"].data, 2 * result.ids.data.float())
    assert (result.chance.data.max(), result.atlas.data.max(), result.age, "near" in result) == (1, 1, 41, False)
    assert result.marks.tolist() == [[18, 2, 3]]
    untouched = Augment(augd.Pipeline([augd.Brightness(2)], axes="CXYZ"), exclude=["copy"])(make_subject())
    assert_aligned(untouched)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_queues_workers_keep_images_aligned_and_never_repeat(method, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "Process", torch.multiprocessing.get_context(method).Process)
    monkeypatch.setattr(torch.multiprocessing, "Queue", torch.multiprocessing.get_context(method).Queue)
    monkeypatch.setattr(torch.multiprocessing, "Event", torch.multiprocessing.get_context(method).Event)
    warp = augment([augd.Rotate((-30, 30)), augd.Elastic(1)], targets={"copy": augd.Image("nearest")})
    dataset = tio.SubjectsDataset([make_subject()] * 6, transform=tio.Compose([warp, tio.RandomFlip()]))
    queue = tio.Queue(dataset, 6, 1, tio.UniformSampler(SHAPE), num_workers=2 if method == "fork" else 1)
    patches = [queue[index] for index in range(6)]
    for patch in patches:
        assert_aligned(patch)
    assert len({patch.ids.data.numpy().tobytes() for patch in patches}) == 6


def test_torchs_seed_repeats_the_draws_and_ranks_differ(monkeypatch):
    def result(transform):
        torch.manual_seed(0)
        return transform(make_subject()).where.data

    transform = augment(WARP)
    first = result(transform)
    assert torch.equal(first, result(pickle.loads(pickle.dumps(transform))))
    monkeypatch.setenv("RANK", "1")
    assert not torch.equal(first, result(transform))


def test_the_history_replays_and_takes_a_prediction_back():
    subject = make_subject()
    result = tio.Compose([augment([augd.Flip(p=1), augd.Rot90(1, "XZ"), augd.Pad(26), augd.Noise(1)]), tio.Pad(1)])(
        subject
    )
    assert torch.equal(result.get_composed_history()(subject).where.data, result.where.data)
    result.add_image(tio.LabelMap(tensor=torch.cat([result.ids.data] * 2), affine=result.ids.affine), "prediction")
    restored = result.apply_inverse_transform()
    assert torch.equal(restored.prediction.data[1:], subject.ids.data)
    np.testing.assert_allclose(restored.prediction.affine, AFFINE, atol=1e-9)


def test_a_bare_tensor_and_a_nan_pass_as_in_any_transform():
    tensor = torch.full((1, *SHAPE), torch.nan)
    assert augment([augd.Rotate((-9, 9)), augd.Normalize()], border="nearest")(tensor).isnan().all()


@pytest.mark.parametrize(("name", "axis"), [("LR", 3), ("AP", 1), ("si", 2), ("IS", 2)])
def test_an_anatomical_flip_follows_the_affine_in_torchio_and_monai(name, axis):
    ids = make_subject().ids.data
    assert torch.equal(augment([augd.Flip(name, p=1)])(make_subject()).ids.data, ids.flip(axis))
    theirs = tio.Flip(name.upper())(make_subject()).ids.data
    assert torch.equal(theirs, ids.flip(axis))
    steps = [augd.Rot90(1, "XZ"), augd.Brightness(), augd.Flip(name, p=1), augd.Rot90(-1, "XZ")]
    tracked = monai.data.MetaTensor(ids, affine=torch.tensor(AFFINE))
    assert torch.equal(Augmentd(augd.Pipeline(steps, axes="CXYZ"))({"label": tracked})["label"], ids.flip(axis))


def test_an_anatomical_flip_never_guesses():
    aug = augd.Pipeline([augd.Flip("LR", p=0)], axes="CXYZ")
    for call in (aug, Augmentd(aug)):
        with pytest.raises(augd.InvalidInput, match="'LR' needs an affine"):
            call({"image": torch.zeros(1, 2, 2, 2)})
    with pytest.raises(augd.InvalidInput, match="a slice across that direction"):
        augment([augd.Flip("LR")], axes="CXY")(make_subject((4, 4, 1)))


def test_what_cannot_be_right_is_refused():
    other = tio.LabelMap(tensor=torch.zeros(1, *SHAPE), affine=AFFINE @ np.diag([-1, 1, 1, 1]))
    with pytest.raises(augd.InvalidInput, match=r"'other'\] has an affine that reverses the X"):
        augment(WARP)(make_subject(other=other))
    with pytest.raises(augd.InvalidInput, match="has 12 slices, and the pipeline is 2D"):
        augment(WARP, axes="CXY")(make_subject())
    with pytest.raises(augd.InvalidInput, match="channels first"):
        augment(WARP, axes="XYZC")


def test_the_manuals_strengths_match_torchios_fields():
    def root_mean_square(transform, image, change, count):
        torch.manual_seed(0)
        return np.sqrt(np.mean([change(transform(image).data).numpy() for _ in range(count)]))

    affine = np.diag([8, 8, 8, 1.0])
    grid = tio.ScalarImage(tensor=world(affine, (24,) * 3), affine=affine)
    theirs, ours = (
        root_mean_square(each, grid, lambda moved: (moved - grid.data)[:, 2:-2, 2:-2, 2:-2].square().mean(), 20)
        for each in (tio.RandomElasticDeformation(7, 7.5), augment([augd.Elastic(0.45 * 7.5, grid=5)]))
    )
    assert ours == pytest.approx(theirs, rel=0.1)
    ones = tio.ScalarImage(tensor=torch.ones(1, 16, 16, 16))
    theirs, ours = (
        root_mean_square(each, ones, lambda biased: biased.log().var(), 150)
        for each in (tio.RandomBiasField(0.5), augment([augd.BiasField(4.5 * 0.5)]))
    )
    assert ours == pytest.approx(theirs, rel=0.1)


def test_an_image_with_a_zoom_keeps_a_true_affine():
    finer = AFFINE @ np.array([[0.5, 0, 0, -0.25], [0, 0.5, 0, -0.25], [0, 0, 1, 0], [0, 0, 0, 1]])
    fine = tio.ScalarImage(tensor=world(finer, (40, 48, 12)), affine=finer)
    subject = tio.Subject(fine=fine, where=make_subject()["where"])
    steps = [augd.Flip(), augd.Rotate((-20, 20)), augd.RandomCrop(6, inside=True)]
    result = augment(steps, targets={"fine": augd.Image(zoom=(2, 2, 1))})(subject)
    assert (result["fine"].spatial_shape, result["where"].spatial_shape) == ((12, 12, 6), (6, 6, 6))
    for image in result.get_images():
        np.testing.assert_allclose(image.numpy(), world(image.affine, image.spatial_shape), atol=1e-3)
    np.testing.assert_allclose(result.apply_inverse_transform()["fine"].affine, finer, atol=1e-6)


def test_one_image_under_several_names_moves_once_for_each_that_is_included():
    image = tio.ScalarImage(tensor=world(AFFINE, SHAPE), affine=AFFINE)
    flip = Augment(augd.Pipeline([augd.Flip("X", p=1)], axes="CXYZ"), exclude=["kept"])
    result = flip(tio.Subject(source=image, target=image, kept=image))
    for each in (result.source, result.target, result.kept):
        np.testing.assert_allclose(each.data, world(each.affine, SHAPE), atol=1e-4)
    assert torch.equal(result.kept.data, image.data)
    assert torch.equal(result.source.data, image.data.flip(1))


def test_torchio_2_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(tio, "__version__", "2.0.0a2")
    monkeypatch.delitem(sys.modules, "augd.torchio")
    with pytest.raises(ImportError, match="2.0.0a2 is installed.*torchio<2"):
        importlib.import_module("augd.torchio")


def test_a_synthesized_image_lies_where_its_label_does():
    label, pipeline = torch.ones(1, *SHAPE, dtype=torch.uint8), augd.recipes.synthseg(8, axes="CXYZ")
    subject = Augment(pipeline)(tio.Subject(label=tio.LabelMap(tensor=label, affine=AFFINE)))
    tracked = {"label": monai.data.MetaTensor(label, affine=torch.from_numpy(AFFINE))}
    old = tio.Subject(image=tio.ScalarImage(tensor=label), label=tio.LabelMap(tensor=label, affine=AFFINE))
    for result in (subject, Augment(pipeline, include=["label"])(old), Augmentd(pipeline)(tracked), pipeline(tracked)):
        assert result["image"].shape == (1, 8, 8, 8)
        np.testing.assert_allclose(result["image"].affine, result["label"].affine)
        assert not np.allclose(result["image"].affine, AFFINE)


@pytest.mark.parametrize("name", ["t1", "image", "mask", "other"])
def test_a_replayed_history_goes_by_the_type_of_each_image(name):
    ids = torch.zeros(1, 12, 12, 12)
    ids[:, 3:9, 4:8, 2:7] = 5
    history = augment([augd.Rotate(20)])(tio.Subject(t1=tio.ScalarImage(tensor=ids))).get_composed_history()
    assert history(tio.Subject({name: tio.LabelMap(tensor=ids)}))[name].data.unique().tolist() == [0, 5]
    assert len(history(tio.Subject({name: tio.ScalarImage(tensor=ids)}))[name].data.unique()) > 20


def test_a_replayed_history_makes_the_synthesized_image_again():
    subject = tio.Subject(seg=tio.LabelMap(tensor=torch.arange(64).reshape(1, 4, 4, 4) % 3))
    result = augment([augd.Synthesize("seg")])(subject)
    assert torch.equal(result.get_composed_history()(subject).image.data, result.image.data)
