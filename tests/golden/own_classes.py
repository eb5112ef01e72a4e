"""What users' own classes and augmend programs pickled as in the first release, which wrote these two files."""

import dataclasses
import pickle
from pathlib import Path

import cloudpickle
import numpy as np

import augd
from augd import augmend

SUBCLASSES = Path(__file__).with_name("subclasses-1.pickle")
AUGMEND = Path(__file__).with_name("augmend-1.pickle")


@dataclasses.dataclass(frozen=True)
class Stretch(augd.MatrixTransform):
    most: float

    def linear(self, rng, axes):
        return np.diag([rng.uniform(1, self.most) for _ in axes])


class Wobble(augd.Deform):
    pass


class Bright(augd.Brightness):
    pass


class OwnPipeline(augd.Pipeline):
    pass


def pipeline():
    steps = [Stretch(1.5, p=0.9), Wobble(0.3 * np.sin(np.indices((12, 14)))), Bright((0.5, 2), only=["image"])]
    return OwnPipeline(steps, axes="YX", seed=4)


def subclasses_by_value():
    """cloudpickle writes out a class of `__main__`, as for Ray or joblib, and names the module of its base."""
    bases = [kind for name in augd.__all__ if isinstance(kind := getattr(augd, name), type)]
    bases += [getattr(augmend, name) for name in augmend.__all__]
    return [type(f"Own{base.__name__}", (base,), {"__module__": "__main__"}) for base in bases]


def double(x, rng):
    return 2 * x


class Negate(augmend.BaseTransform):
    def __init__(self):
        super().__init__({"by": -1}, self.scale)

    def scale(self, x, rng, by):
        return by * x


def augmend_program():
    aug = augmend.Augmend(rng=np.random.RandomState(1))
    for step in (
        augmend.Flip() + augmend.FlipRot90(),
        augmend.Rotate() | augmend.Shift(amount=2),
        augmend.Choice(augmend.Scale(amount=(0.9, 1.1)), augmend.IsotropicScale(amount=(0.9, 1.1)), weights=[1, 2]),
        augmend.Elastic(amount=1),
        augmend.GaussianBlur(1),
        augmend.AdditiveNoise(0.1),
        augmend.IntensityScaleShift(),
        augmend.CutOut(2, 1),
        augmend.DropPlanes(),
        augmend.DropEdgePlanes(),
        augmend.Identity(),
        augmend.Lambda(double),
        Negate(),
        augmend.RandomCrop((8, 8)),
    ):
        aug.add(step, 0.95)
    return aug.torch_wrap([np.arange(144, dtype=np.float32).reshape(12, 12)])


if __name__ == "__main__":
    from tests.golden import own_classes as here  # so that pickles name this module, and not __main__

    for file, data in (
        (SUBCLASSES, cloudpickle.dumps((here.pipeline(), here.subclasses_by_value()), 4)),
        (AUGMEND, pickle.dumps(here.augmend_program(), 4)),
    ):
        with file.open("xb") as new:
            new.write(data)
