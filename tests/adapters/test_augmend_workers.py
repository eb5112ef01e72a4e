"""augd.augmend in other processes."""

import copy
import json
import pickle
import pickletools

import numpy as np
import pytest
import torch
from numpy.random import RandomState
from torch.utils.data import DataLoader, TensorDataset

from augd import augmend
from tests.support.servers import run_script

pytestmark = pytest.mark.usefixtures("server")

LOADER_PROGRAM = """
import json, os, sys
import numpy as np, torch
from augd import augmend

class Offset(augmend.BaseTransform):
    def __init__(self, by):
        super().__init__(default_kwargs=dict(by=by), transform_func=self.add)

    def add(self, x, rng, by):
        return x + by

def check(x, rng):
    assert not {"pyopencl", "augmend"} & sys.modules.keys()
    return x

if __name__ == "__main__":
    label = torch.arange(100 * 100).reshape(100, 100)
    aug = augmend.Augmend(rng=np.random.RandomState(0) if os.environ["RNG"] == "own" else None)
    aug.add([augmend.FlipRot90(), augmend.FlipRot90()])
    aug.add([augmend.Elastic(order=0, use_gpu=True), augmend.Elastic(order=0, use_gpu=True)])
    aug.add([Offset(1) + augmend.Lambda(lambda x, rng: 2 * x), augmend.Lambda(check)])
    data = aug.torch_wrap(torch.utils.data.TensorDataset(label.float().repeat(8, 1, 1), label.repeat(8, 1, 1)))
    data[0]
    method = os.environ["METHOD"]
    loader = torch.utils.data.DataLoader(
        data, batch_size=2, num_workers=4, multiprocessing_context=method, persistent_workers=method != "fork"
    )
    pairs = [pair for epoch in range(3) for batch in loader for pair in zip(*batch)]
    aligned = all(torch.equal(image, 2 * (label.float() + 1)) for image, label in pairs)
    print(json.dumps({"aligned": aligned, "different": len({label.numpy().tobytes() for _, label in pairs})}))
"""

POOL_PROGRAM = """
import multiprocessing, sys
import numpy as np
from augd import augmend

if __name__ == "__main__":
    image = np.random.default_rng(0).random((40, 40))
    for method in ("fork", "spawn"):
        for rng in (None, np.random.RandomState(0)):
            aug = augmend.Augmend(augmend.Rotate(), rng=rng)
            with multiprocessing.get_context(method).Pool(3) as pool:
                print(len({result.tobytes() for result in pool.map(aug, [image] * 12, chunksize=1)}))
    aug(image)
    print(sorted({"augmend", "pyopencl", "scipy", "torch"} & sys.modules.keys()))
"""


def wrapped(rng=None):
    aug = augmend.Augmend(rng=rng)
    aug.add([augmend.Elastic(), augmend.Elastic(order=0)])
    aug.add([augmend.Lambda(lambda x, rng: x + 1000), augmend.Identity()])
    aug.add(augmend.Choice([augmend.RandomCrop((20, 20))] * 2))
    label = torch.arange(900, dtype=torch.int32).reshape(30, 30).repeat(4, 1, 1)
    return aug.torch_wrap(TensorDataset(label.float(), label))


@pytest.mark.parametrize(("method", "rng"), [("fork", "global"), ("fork", "own"), ("spawn", "global")])
def test_workers_keep_arrays_aligned_and_never_repeat(method, rng, tmp_path):
    result = run_script(LOADER_PROGRAM, tmp_path, METHOD=method, RNG=rng)
    assert json.loads(result.stdout) == {"aligned": True, "different": 24}


def test_pool_workers_never_repeat_and_nothing_heavy_is_imported(tmp_path):
    assert run_script(POOL_PROGRAM, tmp_path).stdout.split() == ["12"] * 4 + ["[]"]


def test_every_copy_of_a_wrapped_dataset_and_the_original_keep_all_transforms():
    original = wrapped(RandomState(0))
    copies = [pickle.loads(pickle.dumps(original)) for _ in range(4)]
    copies += [pickle.loads(pickle.dumps(copies[0])), copy.deepcopy(original)]
    image, label = original[0]
    assert image.shape == (20, 20)
    assert image.min() >= 1000
    assert not torch.equal(image, image.round())
    for dataset in copies:
        assert (len(dataset), len(dataset.aug)) == (4, 3)
        assert all(map(torch.equal, dataset[0], (image, label)))


@pytest.mark.parametrize("seed", [None, 3])
def test_a_seeded_loader_repeats(seed):
    def epoch(loader_seed):
        dataset = wrapped(None if seed is None else RandomState(seed))
        generator = torch.Generator().manual_seed(loader_seed)
        loader = DataLoader(dataset, num_workers=2, generator=generator, multiprocessing_context="fork")
        return torch.cat([image for image, _ in loader])

    assert torch.equal(epoch(0), epoch(0))
    assert not torch.equal(epoch(0), epoch(1))


def test_a_wrapped_dataset_returns_tensors_of_its_own():
    image = torch.zeros(4, 5)
    aug = augmend.Augmend([augmend.Flip(), [augmend.Flip(), augmend.Identity()]])
    dataset = aug.torch_wrap([(image, [np.ones((4, 5), ">i2"), 3])])
    result, (label, number) = dataset[0]
    result += 1
    assert isinstance(dataset, torch.utils.data.Dataset)
    assert not image.any()
    assert (label.dtype, int(label.sum()), int(number)) == (torch.int16, 20, 3)
    assert augmend.Augmend(augmend.Flip()).torch_wrap([image])[0].shape == (4, 5)


def test_pickles_name_no_private_module():
    combined = {"Augmend", "BaseTransform", "Choice", "ChoiceTransform", "ConcatenateTransform", "TransformTree"}
    steps = [getattr(augmend, name)() for name in sorted(set(augmend.__all__) - combined)]
    _, (stored,) = augmend.Augmend(augmend.Choice(*steps), steps[0] + steps[1] | steps[2]).__reduce_ex__(5)
    texts = {argument for _, argument, _ in pickletools.genops(stored) if isinstance(argument, str)}
    assert {text for text in texts if text.startswith("augd")} == {"augd.augmend"}
