"""Which server a rank takes, and how many cores."""

import json
import os

from tests.support.servers import Server, has_exited, run_script, wait_until

CORES = len(os.sched_getaffinity(0))
PROGRAM = """
import json, augd, numpy as np
image = np.arange(12.0).reshape(3, 4)
assert (augd.Pipeline([augd.Rot90(1), augd.Brightness(2)], axes="YX")(image) == 2 * np.rot90(image)).all()
print(json.dumps(augd.status()))
"""


def status_of_a_program(folder, **variables):
    status = json.loads(run_script(PROGRAM, folder, **variables).stdout)
    if status["private"]:
        wait_until(lambda: has_exited(status["pid"]), what="the private server to exit")
    return status


def test_ranks_divide_the_cores(runtime_folder):
    def threads(**variables):
        return status_of_a_program(runtime_folder, **variables)["cpu_threads"]

    assert threads() == CORES
    assert threads(LOCAL_RANK="4", LOCAL_WORLD_SIZE="1000") == 1
    assert threads(LOCAL_RANK="1", LOCAL_WORLD_SIZE="2", POCL_MAX_PTHREAD_COUNT="3") == 3
    assert threads(SLURM_LOCALID="2", SLURM_CPUS_PER_TASK="1") == 1
    # torchrun inside a SLURM task. The task's cores are its own, however many tasks the node has.
    assert threads(LOCAL_RANK="1", SLURM_LOCALID="2", SLURM_NTASKS_PER_NODE="4") == CORES


def test_a_rank_passes_over_the_daemon_unless_it_is_named(runtime_folder):
    with Server("--bind", f"ipc://{runtime_folder}/augd.sock") as daemon:
        assert status_of_a_program(runtime_folder)["pid"] == daemon.process.pid
        assert status_of_a_program(runtime_folder, LOCAL_RANK="0")["private"]
        named = status_of_a_program(runtime_folder, LOCAL_RANK="0", AUGD_SERVER=daemon.address)
        assert named["pid"] == daemon.process.pid
