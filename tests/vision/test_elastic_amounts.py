"""The conversions of `alpha` and `sigma` in docs/switching.md give fields as strong as the other libraries'."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import augd

pytestmark = pytest.mark.usefixtures("server")

SIZE, ALPHA = 256, 20
RAMP = np.tile(np.arange(SIZE, dtype=np.float32), (SIZE, 1))


def our_deviation(factor, sigma):
    step = augd.Elastic(factor * ALPHA / sigma, grid=round(1 + SIZE / (1.7 * sigma)), units="voxels")
    aug = augd.Pipeline([step], axes="YX")
    return np.std([aug.draw(RAMP, key=key).coordinates()[1] - RAMP for key in range(8)])


def deviation_in_the_middle(ramps, sigma):
    middle = slice(3 * sigma, -3 * sigma)
    return np.std((np.array(ramps) - RAMP)[:, middle, middle])


@pytest.mark.parametrize("sigma", [6, 20])
def test_torchvision(sigma):
    torch.manual_seed(0)
    ramps = [v2.ElasticTransform(ALPHA, sigma)(torch.from_numpy(RAMP)[None])[0].numpy() for _ in range(8)]
    assert our_deviation(0.21, sigma) == pytest.approx(deviation_in_the_middle(ramps, sigma), 0.2)


@pytest.mark.parametrize("sigma", [6, 20])
@pytest.mark.parametrize(("noise", "factor"), [("gaussian", 0.17), ("uniform", 0.42)])
def test_albumentations(noise, factor, sigma, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or its import asks PyPI
    import albumentations

    theirs = albumentations.Compose(
        [albumentations.ElasticTransform(ALPHA, sigma, noise_distribution=noise, p=1)], seed=0
    )
    ramps = [theirs(image=RAMP)["image"] for _ in range(8)]
    assert our_deviation(factor, sigma) == pytest.approx(deviation_in_the_middle(ramps, sigma), 1 / 3)
