"""Steps whose meaning depends on what stands before or after them."""

import numpy as np
import pytest

import augd


@pytest.mark.parametrize("size", [(5, 6), (1, 1)])
def test_vectors_in_a_patch_of_a_bent_frame_are_those_of_the_whole(each_profile, size):
    def run(*crop):
        steps = [augd.Elastic(1.5), augd.Brightness(), *crop]
        return augd.Pipeline(steps, axes="CYX", targets=augd.Vectors())(np.ones((2, 21, 17), np.float32), key=1)

    wanted = run()[:, 5 : 5 + size[0], 4 : 4 + size[1]]
    np.testing.assert_allclose(run(augd.Crop((5, 4), size)), wanted, atol=1e-4)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float32"])
def test_foreground_is_what_earlier_relabelling_leaves(per_class, dtype):
    label = np.full((30, 30), 5, dtype)
    label[12, 20] = 0
    steps = [augd.Relabel({5: 0, 0: 7, -1: 0}), augd.Relabel({7: 2}), augd.RandomCrop(3, "label", per_class=per_class)]
    for patch in augd.Pipeline(steps, axes="YX").batch([{"label": label}] * 10, keys=range(10)):
        assert patch["label"].tolist() == [[0, 0, 0], [0, 2, 0], [0, 0, 0]]
