"""`predict` against a plain sliding window over whole arrays."""

import dataclasses
import itertools
import weakref

import nibabel as nib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import augd
from augd.torch import _blending, _prediction, predict
from tests.support.scans import ORIENTATIONS, VOLUME, assert_overlays, save

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture
def in_small_pieces(monkeypatch):
    """So that a small image meets every border between parts, cells and groups."""
    for module, name, size in [(_prediction, "PART", (3, 7, 9)), (_blending, "CELL", (4, 5, 6))]:
        monkeypatch.setattr(module, f"_{name}", size)
        monkeypatch.setattr(module, f"_FLAT_{name}", (1, *size[1:]))
    monkeypatch.setattr(_blending, "_MOST_BYTES", 2**13)


def network(ndim, channels=2, classes=3):
    torch.manual_seed(0)
    return (torch.nn.Conv2d, torch.nn.Conv3d)[ndim - 2](channels, classes, 3, padding=1)


def sliding_window(model, image, patch, overlap, flips=()):
    margins = [(max(size - n, 0) // 2, (max(size - n, 0) + 1) // 2) for size, n in zip(patch, image.shape[1:])]
    padded = np.pad(image, [(0, 0), *margins])
    bells = [np.maximum(np.exp(-32 * ((np.arange(size) - (size - 1) / 2) / size) ** 2), 1e-3) for size in patch]
    weight, total, weights = np.prod(np.meshgrid(*bells, indexing="ij"), 0), 0, np.zeros(padded.shape[1:])
    starts = [
        {*range(0, n - size, max(1, int(size * (1 - overlap)))), n - size} for n, size in zip(weights.shape, patch)
    ]
    for corner in itertools.product(*starts):
        window = tuple(slice(at, at + size) for at, size in zip(corner, patch))
        for count in range(len(flips) + 1):
            for axes in itertools.combinations(flips, count):
                seen = torch.from_numpy(np.flip(padded[:, *window], axes).copy())
                scores = np.flip(model(seen[None])[0].detach().numpy(), axes)
                total = total + np.pad(
                    scores * weight, [(0, 0), *((w.start, n - w.stop) for w, n in zip(window, weights.shape))]
                )
                weights[window] += weight
    return (total / weights)[:, *(slice(low, low + n) for (low, _), n in zip(margins, image.shape[1:]))]


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize("seed", range(24))
def test_scores_and_ids_are_those_of_whole_arrays(seed):
    rng = np.random.default_rng(seed)
    spatial = ["ZYX", "YX", "XYZ"][seed % 3]
    ndim = len(spatial)
    image = rng.normal(size=(2, *rng.integers(9, 26, ndim))).astype(np.float32)
    choices = [
        augd.Resample(rng.uniform(0.8, 2.5, ndim).tolist()),
        augd.Normalize(),
        augd.Flip("X", p=1),
        augd.CenterCrop(12),
        augd.Rotate(25, axes="YX"),
        augd.Pad(20),
        augd.Rot90(1, spatial[0] + spatial[-1]),
    ]
    steps = [choices[number] for number in rng.permutation(len(choices))[: seed % 4]]
    pipeline = augd.Pipeline(steps, axes="C" + spatial, spacing=1, targets=augd.Image(axes="C" + spatial))
    patch, overlap, flips = rng.integers(6, 15, ndim).tolist(), [0, 0.25, 0.5][seed // 3 % 3], spatial[: seed // 8]
    model, draw = network(ndim), pipeline.draw(image)
    if any(np.greater(patch, draw.shape)):
        draw = dataclasses.replace(pipeline, transforms=[*steps, augd.Pad(patch)]).draw(image)
    blended = sliding_window(model, draw(image), patch, overlap, range(1, 1 + len(flips)))
    expected = draw.invert(blended.astype(np.float32), augd.Scores())
    options = {"patch": patch, "overlap": overlap, "flips": flips, "batch_size": 1 + seed % 5}
    scores = predict(model, image, pipeline, output="scores", **options)
    assert_allclose(scores, expected, atol=1e-4)
    assert_array_equal(predict(model, image, pipeline, **options), scores.argmax(0).astype(np.uint8), strict=True)


def test_a_resampled_prediction_is_scipys(rng):
    image = rng.normal(size=(1, 12, 20, 16)).astype(np.float32)
    pipeline = augd.Pipeline([augd.Resample(1)], axes="CZYX", spacing=(2, 1, 0.5))
    zoom = {"order": 1, "grid_mode": True, "mode": "nearest"}
    expected = ndimage.zoom(ndimage.zoom(image, (1, 2, 1, 0.5), **zoom) ** 2, (1, 0.5, 1, 2), **zoom)
    assert_allclose(predict(torch.square, image, pipeline, patch=8, output="scores"), expected, atol=1e-5)


@pytest.mark.parametrize("codes", ORIENTATIONS)
def test_an_identity_model_returns_its_input_in_every_orientation(codes, tmp_path):
    scan = augd.io.read(source := save(tmp_path / "a.nii", codes=codes), axes="CZYX")
    scores = predict(torch.nn.Identity(), scan, patch=(4, 8, 3), flips="ZX", output="scores")
    augd.io.write(written := tmp_path / "b.nii", scores, like=scan)
    assert_overlays(written, source)
    assert_allclose(nib.load(written).get_fdata(), nib.load(source).get_fdata(), rtol=1e-5)
    ids = predict(lambda x: torch.nn.functional.one_hot(x[:, 0].long(), 300).movedim(-1, 1), scan, patch=4)
    assert_array_equal(ids, VOLUME)


@pytest.mark.parametrize(
    ("steps", "flips"), [([], "X"), ([], "YX"), ([augd.Flip("X", p=1)], ""), ([augd.Flip("Y", p=1)], "X")]
)
def test_left_stays_left(steps, flips):
    """As a model that was trained with `swap` does, this one calls the kidney 1 that an unmirrored image has so."""
    y, x = np.mgrid[:8, :8].astype(np.float32)

    def model(batch):
        is_upright = bool((batch[0, 0, 0, 0] < batch[0, 0, -1, 0]) == (batch[0, 1, 0, 0] < batch[0, 1, 0, -1]))
        is_first = (batch[:, 1] < 4) == is_upright
        return torch.stack([0.6 + 0 * is_first, is_first, ~is_first], 1)

    targets = {"image": augd.Image(), "label": augd.Label(swap=[(1, 2)])}
    ids = predict(model, np.stack([y, x]), augd.Pipeline(steps, axes="CYX", targets=targets), flips=flips)
    assert_array_equal(ids, np.where(x < 4, 1, 2))


def test_each_patch_runs_once_in_eval_mode_and_the_modes_come_back():
    model = torch.nn.Sequential(torch.nn.BatchNorm3d(1), torch.nn.Dropout(), network(3, 1)).double()
    model[1].eval()
    seen = []
    model.register_forward_hook(lambda *call: seen.append((len(call[2]), model[0].training, call[2].requires_grad)))
    ids = predict(model, torch.ones(16, 16, 24), patch=8, batch_size=4)
    assert seen == [(1, False, False)] + [(4, False, False)] * 11
    assert (type(ids), ids.shape, model[0].training, model[1].training) == (torch.Tensor, (16, 16, 24), True, False)


def test_channels_that_lie_last_and_models_with_several_outputs(rng):
    picture, pipeline = rng.integers(0, 255, (20, 30, 3), np.uint8), augd.Pipeline([], axes="YXC")
    for model in (lambda x: [x, x[..., ::2]], lambda x: {"out": x, "aux": None}):
        assert_allclose(predict(model, picture, pipeline, patch={"X": 7}, output="scores"), picture, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"model": lambda x: x[..., 1:]}, "whose size the model keeps"),
        ({"model": lambda x: x[:, :1]}, "one channel"),
        ({"model": lambda x: x * np.nan}, "NaN"),
        ({"model": lambda x: None}, "returned a NoneType"),
        ({"image": "a.nii"}, "augd.io.read"),
        ({"pipeline": augd.Pipeline([augd.RandomCrop(4)], axes="CYX")}, "only that patch"),
        ({"pipeline": augd.Pipeline([], axes="TYX")}, "one frame at a time"),
        ({"patch": (4, 0)}, "patch must be"),
        ({"overlap": 1}, "overlap must be"),
        ({"flips": "Z"}, "flips must be"),
        ({"output": "probabilities"}, "output must be"),
    ],
)
def test_what_cannot_be_predicted(changes, complaint):
    with pytest.raises(augd.InvalidInput, match=complaint):
        predict(**({"model": torch.nn.Identity(), "image": np.ones((2, 8, 8), np.float32)} | changes))


def test_a_module_inside_a_function_is_in_eval_mode_too():
    held = {"model": torch.nn.BatchNorm2d(2)}
    scores = predict(lambda x: held["model"](x), np.full((2, 4, 4), 9.0), output="scores")
    assert_allclose(scores, 9, rtol=1e-4)
    assert (held["model"].training, held["model"].running_mean.tolist()) == (True, [0, 0])
    exported = torch.export.export(network(2), (torch.ones(1, 2, 4, 4),)).module()
    assert predict(exported, np.ones((2, 9, 9)), patch=4).shape == (9, 9)


def test_a_small_image_is_padded_with_its_fill_and_a_random_pipeline_is_warned_of():
    seen, targets = [], {"image": augd.Image(fill=400)}
    pipeline = augd.Pipeline([augd.Window(0, 400)], axes="YX", targets=targets, spacing="spacing")
    predict(
        lambda x: seen.append(x) or x, augd.io.Scan(np.zeros((1, 1)), "YX"), pipeline, patch=(1, 3), output="scores"
    )
    assert seen[0].ravel().tolist() == [1, 0, 1]
    with pytest.warns(augd.AugdWarning, match="is random"):
        predict(torch.nn.Identity(), np.ones((2, 4, 4)), augd.Pipeline([augd.Rotate()], axes="CYX"))


@pytest.mark.parametrize(("steps", "patch"), [([], 16), ([augd.Pad(16)], None)])
def test_padding_is_not_blended_into_the_edge(steps, patch):
    pipeline = augd.Pipeline([augd.Resize(6), *steps], axes="YX")
    assert_allclose(predict(torch.nn.Identity(), np.ones((24, 24)), pipeline, patch=patch, output="scores"), 1, 1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("kind", ["compiled", "held and compiled", "method", "frozen", "unassigned"])
def test_models_as_people_wrap_them(kind, rng):
    model, image = network(2), rng.random((2, 6, 6), np.float32)
    expected = model(torch.from_numpy(image)).detach()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    held = [compiled]
    wrapped = {
        "compiled": lambda: lambda x: compiled(x),
        "held and compiled": lambda: lambda x: held[0](x),
        "method": lambda: model.double().forward,
        "frozen": lambda: torch.jit.freeze(torch.jit.script(model.eval())),
        "unassigned": lambda: lambda x: model(x) if len(x) else scores,
    }[kind]()
    scores = predict(wrapped, image, output="scores")
    assert_allclose(scores, expected, atol=1e-6)


def test_a_module_inside_compiled_code_is_in_eval_mode_too():
    class Wrapper:
        def __init__(self):
            self.held = [torch.nn.BatchNorm2d(2)]

        def run(self, x):
            return self.held[0](x)

    compiled = torch.compile((wrapper := Wrapper()).run, backend="eager")
    for model in (compiled, lambda x: compiled(x)):
        assert_allclose(predict(model, np.full((2, 4, 4), 9.0), output="scores"), 9, rtol=1e-4)
    assert (wrapper.held[0].training, wrapper.held[0].num_batches_tracked) == (True, 0)


def test_what_else_a_trainer_holds_does_not_matter():
    class Settings:
        __slots__ = ()

        def __getattr__(self, name):
            raise KeyError(name)

    class Trainer:
        def __init__(self):
            self.spare, self.net = torch.nn.Linear(1, 1, device="meta"), torch.nn.BatchNorm2d(2)
            self.parent, self.settings = weakref.proxy(set()), Settings()

        def __call__(self, x):
            return self.net(x)

    assert_allclose(predict(Trainer(), np.full((2, 4, 4), 9.0), output="scores"), 9, rtol=1e-4)


def test_a_module_behind_a_proxy_runs_in_eval_mode_and_its_own_dtype():
    net = torch.nn.BatchNorm2d(2).double()
    assert_allclose(predict(weakref.proxy(net), np.full((2, 4, 4), 9.0), output="scores"), 9, rtol=1e-4)
    assert (net.training, net.num_batches_tracked) == (True, 0)


@pytest.mark.parametrize("hold", [lambda net: net, weakref.proxy], ids=["itself", "proxy"])
def test_a_function_gets_its_batch_on_the_device_of_the_module_that_it_names(hold):
    net, devices = torch.nn.Conv2d(2, 2, 1, device="meta"), []
    held = hold(net)

    def model(x):
        devices.append(held(x).device.type + " " + x.device.type)
        return torch.ones(x.shape)

    predict(model, np.ones((2, 4, 4)))
    assert devices == ["meta meta"]


def test_what_a_proxy_runs_besides_its_module_is_in_eval_mode_too():
    net, head = torch.nn.Identity(), torch.nn.BatchNorm2d(2)

    class Proxy:
        __class__ = type(net)

        def __getattr__(self, name):
            return getattr(net, name)

        def __call__(self, x):
            return head(net(x))

    assert_allclose(predict(Proxy(), np.full((2, 4, 4), 9.0), output="scores"), 9, rtol=1e-4)
    assert (head.training, head.num_batches_tracked) == (True, 0)
