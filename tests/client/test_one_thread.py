"""A draw wakes no BLAS thread, which would spin beside every worker."""

import sys

import pytest

from tests.support.servers import run_script

PROGRAM = """
import os, time
import numpy as np
import augd

def others():
    tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    return sum(int(open(f"/proc/self/task/{task}/schedstat").read().split()[2]) for task in tasks)

def settled():
    while (before := others()) != (time.sleep(0.2) or others()):
        pass
    return before

label = np.broadcast_to(np.uint8(1), (100, 100, 100))
steps = [augd.Rotate(), augd.Elastic(1, grid=16), augd.RandomCrop(90, "label"), augd.BiasField(0.3)]
draw = augd.Pipeline(steps, axes="ZYX", targets={"points": augd.Points()}).draw
before = settled()
draw({"image": label, "label": label})({"points": np.full((40_000, 3), 50.0)})
after = settled()
np.ones((500, 500)) @ np.ones((500, 500))
print(after - before, settled() - after)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the times that threads ran")
def test_a_fine_field_a_bias_field_and_many_points_wake_no_thread(tmp_path):
    by_draw, by_large_product = map(int, run_script(PROGRAM, tmp_path, OPENBLAS_NUM_THREADS="2").stdout.split())
    if not by_large_product:
        pytest.skip("this BLAS has no threads here")
    assert by_draw == 0
