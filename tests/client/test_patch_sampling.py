"""Where RandomCrop centres its patches. Each voxel of an image holds its own index, so a patch shows where it was."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
import zarr
from scipy import stats

import augd
from tests.files.saving import as_saved_today
from tests.support.servers import ROOT

SHAPE = (6, 40, 50)
INDEX = np.arange(np.prod(SHAPE), dtype=np.int32).reshape(SHAPE)
LABEL = np.zeros(SHAPE, np.int16)
LABEL[1:5, 10:30, 10:30], LABEL[2, 15:17, 15:17], LABEL[5, 35, 45], LABEL[0, 0] = 1, 2, 3, -1
BODY = np.zeros(SHAPE, bool)
BODY[:, 5:32, 5:32] = True
KEPT = {"body": augd.Keep(), "map": augd.Keep()}


def centres(steps, count=600, targets=KEPT, **entries):
    aug = augd.Pipeline(steps, axes="ZYX", targets=targets)
    sample = {"image": INDEX, "label": LABEL} | entries
    return np.array([patch["image"].item() for patch in aug.batch([sample] * count, keys=range(count))])


def assert_drawn_with(found, odds):
    counts = collections.Counter(found.tolist())
    assert counts.keys() <= odds.keys()
    expected = np.array(list(odds.values())) * len(found) / sum(odds.values())
    assert stats.chisquare([counts[key] for key in odds], expected).pvalue > 1e-3


@pytest.mark.parametrize("where", [LABEL, augd.locations(LABEL), augd.locations(LABEL[None], axes="CZYX")])
@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({"ratios": {0: 1, 1: 2, 2: 5, 3: 0, 9: 100}}, {0: 1, 1: 2, 2: 5}),
        ({"ratios": {-1: 1, 3: 1}}, {-1: 1, 3: 1}),
        ({"per_class": True}, {1: 1, 2: 1, 3: 1}),
    ],
)
def test_ids_are_drawn_with_their_odds_among_those_present(where, options, odds):
    found = centres([augd.RandomCrop(1, "where", **options)], targets={"where": augd.Label()}, where=where)
    assert_drawn_with(LABEL.flat[found], odds)


def test_locations_weigh_ids_by_their_true_counts_and_not_by_those_kept():
    label = np.zeros(SHAPE, np.uint8)
    label[0], label[1:4] = 1, 2
    assert_drawn_with(label.flat[centres([augd.RandomCrop(1, "where")], where=augd.locations(label, 5))], {1: 1, 2: 3})


@pytest.mark.parametrize("label", [LABEL, augd.locations(LABEL)])
@pytest.mark.parametrize("body", [BODY, augd.locations(BODY)])
def test_background_comes_from_within_the_body(label, body):
    targets = KEPT | {"where": augd.Label()}
    found = centres(
        [augd.RandomCrop(1, "where", ratios={0: 1, 3: 1}, within="body")], 300, targets, where=label, body=body
    )
    assert_drawn_with(LABEL.flat[found], {0: 1, 3: 1})
    background = found[LABEL.flat[found] == 0]
    assert BODY.flat[background].all()
    assert len(set(background)) > 100


@pytest.mark.parametrize("options", [{}, {"foreground": "label", "p_foreground": 0}, {"foreground": "none"}])
def test_within_serves_whenever_the_centre_is_not_on_foreground(options):
    entries = {"body": BODY, "none": np.zeros(SHAPE, np.uint8)}
    found = centres([augd.RandomCrop(1, within="body", **options)], targets=KEPT | {"none": augd.Label()}, **entries)
    assert BODY.flat[found].all()
    assert_drawn_with(found // (40 * 50), dict.fromkeys(range(6), 1))


@pytest.mark.parametrize("target", [augd.Keep(), augd.Image()])
def test_weights_give_each_voxel_its_share(target, monkeypatch):
    monkeypatch.setattr("augd._samples.entries._SLAB_VOXELS", 4000)
    weights, odds = np.zeros(SHAPE, np.float32), {0: 0.5, 777: 1.0, 778: 2.0, 11999: 4.0}
    weights.flat[list(odds)] = list(odds.values())
    assert_drawn_with(centres([augd.RandomCrop(1, weights="map")], targets={"map": target}, map=weights), odds)
    limited = centres(
        [augd.RandomCrop(1, weights="map", within="body")], 300, KEPT | {"map": target}, map=weights, body=BODY
    )
    assert_drawn_with(limited, {777: 1, 778: 2})
    cropped = [augd.Crop(0, (1, 16, 28)), augd.RandomCrop(1, weights="map")]
    assert_drawn_with(centres(cropped, 300, {"map": target}, map=weights), {0: 1, 777: 2})


def test_with_nothing_to_choose_from_the_patch_is_uniform():
    for crop in (augd.RandomCrop(1, weights="map"), augd.RandomCrop(1, "label", ratios={7: 1}, within="map")):
        assert_drawn_with(centres([crop], map=np.zeros(SHAPE)) // (40 * 50), dict.fromkeys(range(6), 1))


def test_a_relabel_before_the_crop_renames_the_ids_of_locations_too():
    steps = [augd.Relabel({1: 0, 3: 2}), augd.RandomCrop(1, "where")]
    assert_drawn_with(LABEL.flat[centres(steps, 200, where=augd.locations(LABEL))], {2: 4, 3: 1})


def test_jitter_moves_the_patch_by_whole_voxels_with_equal_chance():
    label = np.zeros((60, 60), np.uint8)
    label[30, 30] = 1
    aug = augd.Pipeline([augd.RandomCrop((9, 16), "label", jitter=0.25)], axes="YX")
    found = np.array([np.argwhere(aug({"label": label}, key=key)["label"])[0] for key in range(500)])
    assert_drawn_with(found[:, 0], dict.fromkeys(range(2, 7), 1))
    assert_drawn_with(found[:, 1], dict.fromkeys(range(4, 13), 1))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "bool"])
@pytest.mark.parametrize("ids", [4, 300])
def test_locations_hold_true_counts_and_a_fair_share_of_each_ids_voxels(rng, monkeypatch, dtype, ids):
    monkeypatch.setattr("augd._samples.locations._SLAB_VOXELS", 2000)
    label = rng.integers(0, ids, SHAPE).astype(dtype)
    found = pickle.loads(pickle.dumps(augd.locations(zarr.array(label, chunks=(2, 16, 16)), 30)))
    assert (found.shape, found.counts) == (SHAPE, dict(zip(*np.unique(label, return_counts=True))))
    for id_, voxels in found.voxels.items():
        assert len(set(map(tuple, voxels))) == len(voxels) == min(30, found.counts[id_])
        assert (label[tuple(voxels.T)] == id_).all()
    assert_drawn_with(np.concatenate(list(found.voxels.values()))[:, 0], dict.fromkeys(range(6), 1))


def test_a_foreground_patch_from_a_large_zarr_volume_reads_only_its_own_chunks(server):
    class Counting(zarr.storage.MemoryStore):
        reads = collections.Counter()  # noqa: RUF012

        async def get(self, key, *arguments, **options):
            self.reads[key] += "/c/" in key
            return await super().get(key, *arguments, **options)

    group = zarr.open_group(Counting())
    sample = {
        name: group.create_array(name, shape=(256,) * 3, chunks=(32,) * 3, dtype="uint8") for name in ("image", "label")
    }
    sample["label"][110:114, 110:114, 110:114] = 1
    sample["where"] = augd.locations(sample["label"])
    Counting.reads.clear()
    patch = augd.Pipeline([augd.RandomCrop(12, "where"), augd.Rotate()], axes="ZYX")(sample, key=0)
    assert patch["label"].any()
    assert +Counting.reads == {"image/c/3/3/3": 1, "label/c/3/3/3": 1}


def test_locations_are_left_out_of_any_container_and_the_input_keeps_them():
    @dataclasses.dataclass
    class Case:
        label: object
        where: object

    where, aug = augd.locations(LABEL), augd.Pipeline([augd.RandomCrop(3, "where")], axes="ZYX")
    nested = collections.OrderedDict(label=LABEL, more=collections.OrderedDict(where=where, name="a"))
    for result in (aug(nested), aug.draw(nested)(nested), aug(augd.share(nested))):
        assert (type(result["more"]), result["more"]) == (collections.OrderedDict, {"name": "a"})
    assert nested["more"]["where"] is where
    assert aug(Case(LABEL, where)).where is None
    with pytest.raises(augd.InvalidInput, match="under a key of their own"):
        aug({"label": LABEL, "list": [where]})


@pytest.mark.parametrize(
    ("options", "entries", "complaint"),
    [
        (
            {"foreground": "where"},
            {"where": augd.locations(LABEL[1:])},
            r"label of shape \(5, 40, 50\), but .* \(6, 40, 50\)",
        ),
        ({"weights": "map"}, {"map": -np.ones(SHAPE)}, "finite and 0 or more"),
        ({"weights": "map"}, {"map": np.full(SHAPE, np.nan)}, "finite and 0 or more"),
        ({"weights": "where"}, {"where": augd.locations(LABEL)}, "not Locations"),
        ({"within": "body"}, {"body": BODY[1:]}, "on the sample's grid"),
        ({"within": "bdoy"}, {}, "within='bdoy' must name exactly one entry"),
    ],
)
def test_a_sample_that_does_not_suit_the_crop_is_refused(options, entries, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        centres([augd.RandomCrop(1, **options)], 1, **entries)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: augd.RandomCrop(8, ratios={0: 1}), "ratios needs `foreground`"),
        (lambda: augd.RandomCrop(8, "label", 0.5, ratios={0: 1}), "takes the place of"),
        (lambda: augd.RandomCrop(8, "label", per_class=True, ratios={0: 1}), "takes the place of"),
        (lambda: augd.RandomCrop(8, "label", ratios=[1, 2]), "must map whole ids"),
        (lambda: augd.RandomCrop(8, "label", ratios={0: 0}), "not all 0"),
        (lambda: augd.RandomCrop(8, "label", ratios={0: 1, 1: -1}), "0 or more"),
        (lambda: augd.RandomCrop(8, "label", weights="map"), "drop one"),
        (lambda: augd.RandomCrop(8, "label", jitter=0.6), "from 0 to 0.5"),
        (lambda: augd.RandomCrop(8, jitter=0.1), "needs `foreground`"),
        (lambda: augd.RandomCrop(8, weights=np.ones((2, 2))), "not its values"),
        (lambda: augd.Pad(), "needs `size`, `multiple`"),
        (lambda: augd.Pad(multiple=0), "1 or more"),
        (lambda: augd.LogUniform(0, 2), "0 < low <= high"),
        (lambda: augd.locations(LABEL, 0), "1 or more"),
        (lambda: augd.Locations((4, 4), {1: 1}, {1: [[0, 4]]}), r"indices within the shape \(4, 4\)"),
    ],
)
def test_bad_arguments_fail_at_once(build, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        build()


def test_the_new_options_are_saved_and_pickled(tmp_path):
    steps = [
        augd.RandomCrop({"T": 2, "X": 8}, "label", ratios={0: 1, -1: 2.5}, within="body", jitter=0.2, inside=True),
        augd.RandomCrop(4, weights="map"),
        augd.Scale(augd.LogUniform(0.5, 2)),
        augd.Pad({"Y": 9}, 4),
    ]
    aug = augd.Pipeline(steps, axes="TYX", targets={"tracks": augd.Points(axes="TYX")})
    aug.save(tmp_path / "aug.json")
    assert (tmp_path / "aug.json").read_text() == as_saved_today(ROOT / "tests/files/patches.json")
    assert augd.Pipeline.load(tmp_path / "aug.json") == aug == pickle.loads(pickle.dumps(aug))


def test_log_uniform_has_a_uniform_logarithm():
    aug = augd.Pipeline([augd.Scale(augd.LogUniform(0.25, 8))], axes="YX")
    factors = [aug.draw(LABEL[0], key=key).matrix[0, 0] for key in range(500)]
    assert stats.kstest(factors, stats.loguniform(0.25, 8).cdf).pvalue > 1e-3


@pytest.mark.parametrize("degrees", [(-0.26, 0.26), (0, np.pi), {"YX": (-3.14, 3.14)}, np.pi / 2, (-0.5, 0.5)])
def test_a_rotation_in_radians_warns(degrees):
    with pytest.warns(augd.AugdWarning, match="looks like radians"):
        augd.Rotate(degrees)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("degrees", [(-1, 1), (-3, 3), (-5, 5), (0, 0), (-2.5, 2.5), 0.3, 90, (-180, 180), None])
def test_a_rotation_in_degrees_does_not(degrees):
    assert augd.Rotate(degrees).degrees == degrees


@pytest.mark.parametrize("order", "CF")
def test_every_one_of_a_few_scattered_voxels_is_as_likely_a_centre(order):
    chosen = np.array([0, 2999, 3000, 5999, 6000, 7777, INDEX.size - 1])
    label = np.isin(INDEX, chosen).astype(np.uint8, order)
    found, counts = np.unique(centres([augd.RandomCrop(1, "label")], label=label), return_counts=True)
    assert found.tolist() == chosen.tolist()
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("options", [{}, {"per_class": True}, {"ratios": {0: 1, 2: 3}}, {"within": "mask"}], ids=str)
@pytest.mark.parametrize("shape", [(150, 130, 90), (1500, 1100)])
def test_the_order_of_a_large_labels_memory_changes_no_draw(shape, options, rng):
    label = np.zeros(shape, np.uint8)
    label.flat[rng.integers(label.size, size=300)] = rng.integers(1, 4, 300)
    aug = augd.Pipeline([augd.RandomCrop(3, "label", **options)], axes="XYZ"[: len(shape)])
    samples = [{"label": each, "mask": each + 1} for each in (label, np.asfortranarray(label))]
    for key in range(6):
        assert len({repr(aug.draw(sample, key=key)) for sample in samples}) == 1
