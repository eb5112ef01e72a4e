"""Users' own transforms and pipelines copy, pickle and reach spawned workers."""

import copy
import dataclasses
import pickle
import threading

import numpy as np
import pytest

import augd
from tests.support.servers import run_script


@dataclasses.dataclass(frozen=True)
class Stretch(augd.MatrixTransform):
    factors: dict

    def linear(self, rng, axes):
        return np.diag([rng.uniform(*self.factors.get(axis, (1, 1))) for axis in axes])


class OwnShift(augd.Shift):
    pass


class OwnPipeline(augd.Pipeline):
    def __init__(self):
        steps = [Stretch({"Y": (1, 2)}), OwnShift({"x": (-3, 3)})]
        super().__init__(steps, axes="YX", targets={"views": [{"a": augd.Image()}]}, seed=1)
        self.notes = {"name": "own"}


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda aug: pickle.loads(pickle.dumps(aug))])
def test_a_clone_has_the_same_class_and_draws_and_is_immutable(clone):
    aug, sample = OwnPipeline(), {"views": [{"a": np.ones((8, 8))}]}
    cloned = clone(aug)
    assert (type(cloned), type(cloned.notes)) == (OwnPipeline, dict)
    assert (cloned.draw(sample, key=2).matrix == aug.draw(sample, key=2).matrix).all()
    with pytest.raises(TypeError):
        cloned.transforms[0].factors["X"] = (1, 2)


PROGRAM = """
import dataclasses, multiprocessing, numpy, augd

@dataclasses.dataclass(frozen=True)
class Mirror(augd.MatrixTransform):
    signs: dict

    def linear(self, rng, axes):
        return numpy.diag([self.signs[axis] for axis in axes])

class Own(augd.Pipeline):
    def __call__(self, image):
        return super().__call__({"x": image})["x"].tolist()

if __name__ == "__main__":
    aug = Own([Mirror({"Y": 1, "X": -1})], axes="YX", targets={"x": augd.Label()})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(aug, [numpy.array([[1, 2, 3]])]))
"""


def test_they_reach_a_spawned_worker(tmp_path):
    assert run_script(PROGRAM, tmp_path).stdout.strip() == "[[3, 2, 1]]"


class PlainSubclass(augd.Pipeline):
    pass


def test_a_subclass_pickles_the_same_before_and_after_its_calls():
    aug, image = PlainSubclass([augd.Pad(12)], axes="YX", targets=augd.Image(fill=1.5)), np.ones((8, 8), np.float32)
    before = pickle.dumps(aug)
    results = [aug(image) for _ in range(3)]
    assert pickle.dumps(aug) == before
    np.testing.assert_array_equal(pickle.loads(before)(image), results[0])


class Locking:
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


class LockedPipeline(augd.Pipeline, Locking):
    pass


class NamedLabel(augd.Label):
    __slots__ = ("name",)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_subclass_keeps_its_slots_its_own_state_and_a_reference_to_its_owner(duplicate):
    coarse = NamedLabel(zoom=0.5)
    coarse.name = "cells"
    coarse.owner = LockedPipeline([augd.RandomCrop(4)], axes="YX", targets={"image": augd.Image(), "coarse": coarse})
    coarse.owner.lock = threading.Lock()
    ids = np.arange(36).reshape(6, 6)
    twin, sample = duplicate(coarse), {"image": ids.repeat(2, 0).repeat(2, 1).astype(np.float32), "coarse": ids}
    assert twin.name == "cells"
    assert twin.owner.lock is not coarse.owner.lock
    for key in range(8):
        result = twin.owner(sample, key=key)
        np.testing.assert_array_equal(result["image"], result["coarse"].repeat(2, 0).repeat(2, 1))


def test_an_argument_that_a_subclass_sets_late_counts():
    class Seeded(augd.Pipeline):
        def __init__(self, seed):
            super().__init__([augd.Rotate()], axes="YX")
            self.draw(np.ones((8, 8)))
            object.__setattr__(self, "seed", seed)

    plain = augd.Pipeline([augd.Rotate()], axes="YX", seed=5)
    assert repr(Seeded(5).draw(np.ones((8, 8)), key=0)) == repr(plain.draw(np.ones((8, 8)), key=0))


def test_a_clones_first_call_adds_no_attribute():
    cloned = copy.deepcopy(OwnPipeline())
    before = set(vars(cloned))
    cloned.draw({"views": [{"a": np.ones((8, 8))}]})
    assert set(vars(cloned)) == before


def test_own_transforms_that_pass_a_value_on_see_one_sample_at_a_time(rng):
    signs = []

    class Mirror(augd.MatrixTransform):
        def linear(self, rng, axes):
            signs.append(rng.choice([-1, 1], 2))
            return np.diag(signs[-1])

    class Undo(augd.MatrixTransform):
        def linear(self, rng, axes):
            return np.diag(signs[-1])

    image = rng.random((4, 4))
    assert np.array_equal(augd.Pipeline([Mirror(), Undo()], axes="YX").batch([image] * 9, keys=range(9)), [image] * 9)


def test_a_mixins_new_runs_behind_a_subclass_with_slots():
    class Noting:
        def __new__(cls, *given):
            made = super().__new__(cls)
            vars(made)["given"] = given
            return made

    slotted = dataclasses.dataclass(type("Slotted", (augd.Rotate,), {}), frozen=True, slots=True)
    assert type("Both", (slotted, Noting), {})(30).given == (30,)
