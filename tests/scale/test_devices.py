"""Which device a rank's server takes, and how many cores."""

import json
import os

import pytest

from augd_server.device.choice import candidates
from augd_server.device.opencl import DeviceInfo
from tests.support.servers import Server, has_exited, run_script, wait_until

CORES = len(os.sched_getaffinity(0))
PROGRAM = """
import json, augd, numpy as np
image = np.arange(12.0).reshape(3, 4)
assert (augd.Pipeline([augd.Rot90(1), augd.Brightness(2)], axes="YX")(image) == 2 * np.rot90(image)).all()
print(json.dumps(augd.status()))
"""


def status_of_a_program(folder, **variables):
    variables = {"POCL_DEVICES": "pthread pthread pthread", "AUGD_DEVICE": "cpu"} | variables
    status = json.loads(run_script(PROGRAM, folder, **variables).stdout)
    if status["private"]:
        wait_until(lambda: has_exited(status["pid"]), what="the private server to exit")
    return status


def test_ranks_take_devices_in_turn_and_divide_the_cores(runtime_folder):
    def place(**variables):
        status = status_of_a_program(runtime_folder, **variables)
        return status["device_index"], status["cpu_threads"]

    first, threads = place()
    assert threads == CORES
    assert place(LOCAL_RANK="4", LOCAL_WORLD_SIZE="1000") == (first + 1, 1)
    assert place(LOCAL_RANK="1", AUGD_DEVICE=str(first + 2), POCL_MAX_PTHREAD_COUNT="3") == (first + 2, 3)
    assert place(SLURM_LOCALID="2", SLURM_CPUS_PER_TASK="1") == (first + 2, 1)
    # torchrun inside a SLURM task. The task's cores are its own, however many tasks the node has.
    assert place(LOCAL_RANK="1", SLURM_LOCALID="2", SLURM_NTASKS_PER_NODE="4") == (first + 1, CORES)


def test_a_rank_passes_over_the_daemon_unless_it_is_named(runtime_folder):
    with Server("--bind", f"ipc://{runtime_folder}/augd.sock") as daemon:
        assert status_of_a_program(runtime_folder)["pid"] == daemon.process.pid
        assert status_of_a_program(runtime_folder, LOCAL_RANK="0")["private"]
        named = status_of_a_program(runtime_folder, LOCAL_RANK="0", AUGD_SERVER=daemon.address)
        assert named["pid"] == daemon.process.pid


@pytest.mark.parametrize(
    ("wanted", "rank", "order"),
    [("auto", 0, [2, 1, 0]), ("auto", 1, [3, 1, 0]), ("gpu", 2, [2, 1]), ("cpu", 1, [0]), ("3", 0, [3]), ("4", 0, [])],
)
def test_ranks_spread_over_the_best_platform(wanted, rank, order):
    """PoCL offers no GPU, so this list of devices is made up."""
    listed = [("cpu", "PoCL"), ("gpu", "Intel(R) OpenCL Graphics"), ("gpu", "NVIDIA CUDA"), ("gpu", "NVIDIA CUDA")]
    devices = [
        DeviceInfo(index=index, name="", kind=kind, platform=platform, driver="", memory=1, largest_buffer=1)
        for index, (kind, platform) in enumerate(listed)
    ]
    assert [device.index for device in candidates(devices, wanted, rank)] == order
