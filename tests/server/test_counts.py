"""The GPU profile's kernels fit a GPU, by Oclgrind's counts. These repeat exactly, so they are no timings."""

import os
import shutil

import pytest

from tests.support import counting

pytestmark = pytest.mark.skipif(
    not (shutil.which("g++") and os.path.isdir("/usr/include/oclgrind")) and os.environ.get("CI") != "true",
    reason="needs Debian's oclgrind, liboclgrind-dev, opencl-c-headers and g++",
)


def test_every_step_keeps_to_its_counts():
    with counting.counter() as count:
        counts = {name: count(case) for name, case in counting.CASES.items()}
    missed = [(what, value, most) for what, value, most in counting.targets(counts) if not 0 < value <= most]
    assert missed == []
