"""Turns stay short on a slow device, and grow on a fast one."""

from augd_protocol import plan
from augd_server.device.pace import Pace
from augd_server.kernels.profiles import GPU
from augd_server.lowering.launches import Launch, lower, slabs
from augd_server.lowering.table import Placed

WATCHDOG = 2


def slab_seconds(pace, seconds_a_voxel, kernel="warp"):
    spent = []
    for slab in slabs(Launch(kernel, 0, 1, 0, 2**26, 2.0**30), GPU.group, lambda: pace.turn_cost):
        spent.append(slab.cost * seconds_a_voxel)
        pace.record(slab.cost, spent[-1])
    return spent


def test_a_small_integrated_gpu_never_comes_near_its_watchdog():
    pace, speed = Pace(GPU.turn_cost), 0.5 / 2**27
    assert max(slab_seconds(pace, speed)) < 0.06
    # 48 iterations of four evaluations each, where the estimate allows for under three.
    assert max(slab_seconds(pace, 72 * speed, "chained_warp")) < WATCHDOG / 4


def test_a_fast_card_soon_gets_whole_turns_and_loses_them_when_it_slows():
    pace = Pace(GPU.turn_cost)
    assert len(slab_seconds(pace, 5e-11)) < 14
    assert pace.turn_cost == GPU.turn_cost
    assert max(slab_seconds(pace, 5e-9)[1:]) < 0.06


def test_slabs_cover_a_launch_exactly_while_the_pace_changes():
    pace, covered = Pace(GPU.turn_cost), 0
    for number, slab in enumerate(slabs(Launch("warp", 0, 1, 0, 2**20, 2.0**29), GPU.group, lambda: pace.turn_cost)):
        assert (slab.first_unit, slab.units % GPU.group) == (covered, 0)
        covered += slab.units
        pace.record(slab.cost, 1 if number % 3 == 2 else 1e-3)
    assert covered == 2**20


def test_a_thin_arrays_slabs_each_have_fewer_units_than_32_bits_count():
    arrays = [plan.Array("uint8", (1, 8192, 8192, 1), role) for role in ("input", "output")]
    placed = {number: Placed(0, array.dtype, array.shape) for number, array in enumerate(arrays)}
    [launch] = lower([plan.Job(arrays, [plan.Median(0, 1, [(27, 27, 1)])])], [placed], 0, GPU).launches
    assert launch.units > 2**32 > max(slab.units for slab in slabs(launch, GPU.group, lambda: GPU.turn_cost))
