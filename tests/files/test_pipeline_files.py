import dataclasses
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import augd
from tests.files import everything
from tests.files.saving import as_saved_today

# These pipelines set every argument, whether or not it has an effect.
pytestmark = pytest.mark.filterwarnings("ignore:A fill is unused")

GOLDEN = Path(__file__).with_name("format-1.json")
with pytest.warns(augd.AugdWarning, match="A fill is unused"):
    SMALL = augd.Pipeline(
        [augd.Flip("X"), augd.OneOf([augd.Rotate((-30, 30)), augd.Shift({"Y": 2.5}, units="voxels")])],
        axes="YX",
        targets={"Größe": augd.Image("cubic", fill=float("nan"), dtype="float32")},
        border="reflect",
    )
SMALL_TEXT = """{
  "format": 1,
  "axes": "YX",
  "targets": {
    "Größe": {"type": "Image", "interpolation": "cubic", "fill": "nan", "dtype": "float32"}
  },
  "border": "reflect",
  "transforms": [
    {"type": "Flip", "axes": "X"},
    {"type": "OneOf", "transforms": [
      {"type": "Rotate", "degrees": [-30, 30]}, {"type": "Shift", "amount": {"Y": 2.5}, "units": "voxels"}]}
  ]
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "aug.json"


@pytest.fixture
def load(path):
    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return augd.Pipeline.load(path)

    return load


def test_the_golden_file_opens_equal():
    assert augd.Pipeline.load(GOLDEN) == everything.PIPELINE


def test_clip_is_saved_and_pickled(path):
    pipeline = augd.Pipeline([augd.Clip(-1000, (300, 500.5), per="C")], axes="CYX")
    pipeline.save(path)
    assert path.read_text() == as_saved_today(GOLDEN.with_name("clip.json"))
    assert augd.Pipeline.load(path) == pipeline == pickle.loads(pickle.dumps(pipeline))


def test_the_scaling_colour_and_mri_steps_are_saved_and_pickled(path):
    everything.INTENSITY.save(path)
    assert path.read_text() == as_saved_today(GOLDEN.with_name("intensity.json"))
    assert augd.Pipeline.load(path) == everything.INTENSITY == pickle.loads(pickle.dumps(everything.INTENSITY))


def test_the_steps_for_other_kinds_of_training_are_saved_and_pickled(path):
    pipeline = augd.Pipeline.load(golden := GOLDEN.with_name("kinds.json"))
    pipeline.save(path)
    assert path.read_text() == golden.read_text()
    assert pickle.loads(pickle.dumps(pipeline)) == pipeline


def test_saving_writes_the_golden_file(path):
    everything.PIPELINE.save(path)
    assert path.read_text() == as_saved_today(GOLDEN)


def test_the_golden_files_name_every_transform_and_target():
    kinds = {name: getattr(augd, name) for name in augd.__all__}
    public = {
        n for n, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, augd.Transform | augd.Target)
    }
    named = {name for file in GOLDEN.parent.glob("*.json") for name in re.findall(r'"type": "(\w+)"', file.read_text())}
    assert public - named == {"Lambda", "MatrixTransform", "Target", "Transform"}


def test_the_defaults_that_format_1_leaves_out_keep_their_values():
    """Equality cannot show this, since a changed default would change both sides."""
    defaults = json.loads(GOLDEN.with_name("format-1-defaults.json").read_text())
    assert len(defaults) > 30
    for name, expected in defaults.items():
        actual = {field.name: field.default for field in dataclasses.fields(getattr(augd, name))}
        changed = {"antialias": None} if name in ("Resize", "Resample") else {}
        assert {key: actual[key] for key in expected} == expected | changed, name


def test_resizing_that_was_stored_in_format_1_is_not_antialiased(load):
    steps = '[{"type": "resize", "size": 4}, {"type": "OneOf", "transforms": [{"type": "Resample", "spacing": 9}]}]'
    for version, antialias in ((1, False), (2, None)):
        meant = augd.Pipeline([augd.Resize(4, antialias), augd.OneOf([augd.Resample(9, antialias)])], axes="YX")
        assert load(f'{{"format": {version}, "axes": "YX", "transforms": {steps}}}') == meant
        assert pickle.loads(pickle.dumps(meant)) == meant
    assert pickle.loads(GOLDEN.with_name("resizing-1.pickle").read_bytes()) == load(
        f'{{"format": 1, "axes": "YX", "transforms": {steps}}}'
    )


def test_what_format_2_added_is_saved_and_pickled(path):
    targets = {"scores": augd.Scores(fill=float("nan"), swap=[(1, 2)]), "phase": augd.Label(axes="T")}
    pipeline = augd.Pipeline([augd.Resize(4), augd.Resample(2, antialias=False)], axes="TYX", targets=targets)
    pipeline.save(path)
    assert path.read_text() == GOLDEN.with_name("format-2.json").read_text()
    assert augd.Pipeline.load(path) == pipeline == pickle.loads(pickle.dumps(pipeline))


def test_a_loaded_pipeline_gives_the_same_bytes(server, rng):
    shape = everything.SHAPE
    sample = {
        "ct": rng.uniform(-200, 400, (2, *shape)).astype(np.float32),
        "weights": rng.random(shape),
        "seg": rng.integers(4, size=(1, *shape)),
        "flow": rng.random((*shape, 3)),
        "marks": (np.array([[1.0, 1, 1]]), np.array([[0.0, 0, 0, 2, 2, 1]])),
    }
    loaded, built = (
        dataclasses.replace(pipeline, server=None)(sample, key=3)
        for pipeline in (augd.Pipeline.load(GOLDEN), everything.PIPELINE)
    )
    assert loaded["ct"].shape == (2, 10, 10, 10)
    np.testing.assert_equal(loaded, built)


@pytest.mark.parametrize(
    "pipeline",
    [
        SMALL,
        augd.Pipeline([], axes="yxc"),
        augd.Pipeline([], axes="YX", targets={}),
        augd.Pipeline([augd.Noise(1, only=[0])], axes="YX", targets=(augd.Image(), None, augd.Label())),
        augd.Pipeline([augd.Noise(1, only=[("a", 0)])], axes="YX", targets={"a": [augd.Image()], "type": None}),
        augd.Pipeline([augd.Resample(1)], axes="XYZ", targets=augd.Image(dtype=np.uint8), spacing="Pixdim"),
        augd.Pipeline([], axes="YX", targets={"type": {"type": augd.Label(fill=2**64 - 1)}, "fill": augd.Keep()}),
        augd.Pipeline([augd.Rotate(np.float32(0.1)), augd.CenterCrop(np.array([3, 4]))], axes="YX", seed=np.int8(3)),
        augd.Pipeline([augd.RandomCrop(3, "nan")], axes="YX", targets={"nan": augd.Label(), 'a"\n\\': augd.Image()}),
        augd.recipes.nnunet((20, 160, 160), masked_channels=[0]),
    ],
)
def test_round_trip(pipeline, path):
    pipeline.save(str(path))
    assert augd.Pipeline.load(str(path)) == pipeline
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["format"] == 2


def in_capitals(text):
    return re.sub(r'"[A-Za-z0-9]+"', lambda word: word[0].upper(), text)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SMALL_TEXT, id="plain"),
        pytest.param(SMALL_TEXT.encode("utf-8-sig"), id="BOM"),
        pytest.param(SMALL_TEXT.encode("utf-16"), id="PowerShell"),
        pytest.param(SMALL_TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param("\n\n" + SMALL_TEXT.replace("  ", "\t") + " \n", id="tabs"),
        pytest.param(SMALL_TEXT.replace('"YX"', '" YX "').replace('"cubic"', '"cubic "'), id="spaces"),
        pytest.param(in_capitals(SMALL_TEXT), id="capitals"),
        pytest.param(SMALL_TEXT.lower().replace("größe", "Größe"), id="small letters"),
        pytest.param(json.dumps(json.loads(SMALL_TEXT), sort_keys=True), id="sorted"),
        pytest.param(SMALL_TEXT.replace('"nan"', "NaN").replace("30]", "3e1]").replace(": 1,", ": 1.0,"), id="numbers"),
        pytest.param(SMALL_TEXT.replace('"axes": "X"', '"axes": "X", "p": 0.5'), id="default spelled out"),
    ],
)
def test_files_as_people_save_them(content, load):
    assert load(content) == SMALL


def test_whole_numbers_may_have_a_point(load):
    loaded = load('{"format": 2, "axes": "YX", "seed": 3.0, "transforms": [{"type": "Resize", "size": [96.0, 1e2]}]}')
    assert loaded == augd.Pipeline([augd.Resize((96, 100))], axes="YX", seed=3)


def test_relabel_takes_an_object(load):
    loaded = load('{"format": 1, "axes": "YX", "transforms": [{"type": "Relabel", "ids": {"-1": 0, "7": 2}}]}')
    assert loaded.transforms == (augd.Relabel({-1: 0, 7: 2}),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Rotate"', '"Rotat"', "transforms[1].transforms[0]: 'Rotat' is not a transform. Did you mean 'Rotate'?"),
        ('"degrees"', '"degree"', "transforms[0]: 'degree' is not a setting of Rotate. Did you mean 'degrees'?"),
        ('"border"', '"boarder"', "the top level: 'boarder' is not a setting of Pipeline. Did you mean 'border'?"),
        ('"Image"', '"Imgae"', "targets.Größe: 'Imgae' is not a target. Did you mean 'Image'?"),
        ('"Flip"', '"Label"', "transforms[0]: 'Label' is not a transform"),
        ('"type": "Flip"', '"tpye": "Flip"', "transforms[0]: there is no 'type': is 'tpye' a misspelling of it?"),
        ('"type": "Flip"', '"type": "Flip", "Type": "Rot90"', "transforms[0]: 'type' is given twice"),
        ('"type": "Image", ', "", 'targets.Größe: there is no \'type\': add one, such as {"type": "Image"}'),
        ('"Größe": {', '"label": "Label", "b": {', 'targets.label: "Label" is not a target: write an object'),
        ('{"type": "Flip", "axes": "X"}', '"Flip"', 'transforms[0]: "Flip" is not a transform: write an object'),
        ("[-30, 30]", '{"low": -30, "high": 30}', "transforms[1].transforms[0].degrees: there is no 'type'"),
        ("[-30, 30]", "[30, -30]", "transforms[1].transforms[0]: Rotate: degrees must be"),
        ("[-30, 30]", '"30"', "Rotate: degrees must be a finite number"),
        ('"amount": {"Y": 2.5}, ', "", "transforms[1].transforms[1]: Shift needs 'amount'"),
        ('"reflect"', '"reflct"', "border must be one of constant, nearest, reflect, mirror, wrap, not 'reflct'"),
        ('"axes": "X"', '"axes": "X", "axes": "Y"', "'axes' is given twice"),
        ('"axes": "X"', '"axes": "X", "AXES": "Y"', "transforms[0]: 'axes' is given twice"),
        ('"format": 1', '"format": 3', "format is 3, and this release reads 2: upgrade augd"),
        ('"format": 1', '"format": "1"', '"1" is not a format number: write "format": 2'),
        ('"format": 1', '"fromat": 1', "there is no 'format': is 'fromat' a misspelling of it?"),
        ('"format": 1,', "", 'add "format": 2'),
        ('"YX",', '"YX", // the plane', "line 3, column 17"),
        ('"YX"', "\u201cYX\u201d", "line 3, column 11"),
        ("2.5", "2,5", "line 11"),
        ("]}\n  ]", "]},\n  ]", "no comma after a last item"),
    ],
)
def test_a_mistake_is_reported_with_its_place(old, new, message, load, path):
    assert old in SMALL_TEXT
    with pytest.raises(augd.InvalidInput, match=re.escape(message)) as caught:
        load(SMALL_TEXT.replace(old, new))
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "line 1"), ("[]", "one object"), ("[" * 10**5, "too deeply"), (SMALL_TEXT.encode("cp1252"), "UTF-8")],
    ids=["empty", "list", "deep", "cp1252"],
)
def test_other_files_are_refused(content, message, load):
    with pytest.raises(augd.InvalidInput, match=message):
        load(content)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list) and path[-1:] != ("field",):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


ANY_JSON = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 0.5, 10**400, float("inf"), float("nan"), "", "X", "nan", "Flip", "a,b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "X", "1"]), inner),
    max_leaves=4,
)


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(places(json.loads(GOLDEN.read_text())))[1:]), ANY_JSON)
def test_any_wrong_value_is_refused_or_round_trips(tmp_path_factory, place, value):
    document = holder = json.loads(GOLDEN.read_text())
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(document))
    try:
        pipeline = augd.Pipeline.load(path)
    except augd.InvalidInput:
        return
    pipeline.save(path)
    assert augd.Pipeline.load(path) == pipeline


@pytest.mark.parametrize(
    "name", ["Lambda", "os.mkdir", "status", "recipes", "Transform", "MatrixTransform", "Pipeline"]
)
def test_a_file_names_only_built_in_transforms(name, load):
    with pytest.raises(augd.InvalidInput, match=r"transforms\[0\]: .*(is code|is not a transform)"):
        load(json.dumps({"format": 1, "axes": "YX", "transforms": [{"type": name}]}))


def test_a_pickle_is_never_opened(load, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    for protocol in (0, pickle.HIGHEST_PROTOCOL):
        with pytest.raises(augd.InvalidInput):
            load(pickle.dumps(MakesFolder(), protocol))
    assert not (tmp_path / "ran").exists()


class Flip(augd.Flip):
    """A user's class that only shares a name with a built-in one."""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transforms": [augd.OneOf([augd.Lambda(lambda sample, rng: sample)])]}, "Lambda is code"),
        ({"transforms": [Flip()]}, "Flip is code"),
        ({"transforms": [], "targets": {1: augd.Image()}}, "use string keys"),
    ],
)
def test_what_json_cannot_hold_is_refused_and_leaves_the_old_file(settings, message, path):
    path.write_text("old")
    with pytest.raises(augd.InvalidInput, match=message):
        augd.Pipeline(axes="YX", **settings).save(path)
    assert path.read_text() == "old"


def test_the_size_limit_holds_both_ways(path):
    with pytest.raises(augd.LimitExceeded, match="256 MiB"):
        augd.Pipeline([augd.Deform(np.zeros((2, 2400, 2400), np.float32))], axes="YX").save(path)
    with path.open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(augd.LimitExceeded, match="256 MiB"):
        augd.Pipeline.load(path)
