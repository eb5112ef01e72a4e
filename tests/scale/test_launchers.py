"""joblib, Lightning, and the variables by which launchers tell a process its rank."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import augd
from tests.scale.isolation import run_isolated
from tests.support.servers import Server, has_exited, run_script, short_folder, wait_until

CORES = len(os.sched_getaffinity(0))

JOBLIB = """
import json, os, joblib, numpy as np, augd
pipeline = augd.Pipeline([augd.Noise(1)], axes="YX", seed=0)

def work(key):
    noise = pipeline(np.zeros((4, 4), "float32"), key=key)
    return noise.tobytes().hex(), augd.status()["pid"], os.getpid()

results = joblib.Parallel(2)(joblib.delayed(work)(key) for key in [*range(4), *[None] * 12])
joblib.externals.loky.get_reusable_executor().shutdown()
print(json.dumps([results, [work(key) for key in range(4)]]))
"""


def test_joblibs_workers_share_the_programs_server_and_no_stream(runtime_folder):
    workers, program = json.loads(run_script(JOBLIB, runtime_folder).stdout)
    assert program[0][2] not in {pid for *_, pid in workers}
    assert [noise for noise, *_ in workers[:4]] == [noise for noise, *_ in program]
    assert len({noise for noise, *_ in workers}) == 16
    (server,) = {pid for _, pid, _ in workers + program}
    wait_until(lambda: has_exited(server))


LIGHTNING = """
import json, os, sys
from pathlib import Path
import augd, lightning
from tests.support.traffic import shift

def train(fabric):
    shift(None)
    Path(sys.argv[1], f"rank-{fabric.global_rank}").write_text(json.dumps(augd.status()))
    fabric.barrier()

os.environ.pop("OMP_NUM_THREADS", None)
lightning.Fabric(accelerator="cpu", devices=2, strategy=sys.argv[2]).launch(train)
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_two_lightning_ranks_divide_the_cores(strategy):
    with short_folder() as folder:
        Path(folder, "train.py").write_text(LIGHTNING)
        run_isolated([sys.executable, f"{folder}/train.py", folder, strategy], folder=folder, AUGD_DEVICE="cpu")
        ranks = [json.loads(Path(folder, f"rank-{rank}").read_text()) for rank in range(2)]
    assert ranks[0]["pid"] != ranks[1]["pid"]
    assert [rank["cpu_threads"] for rank in ranks] == [max(1, CORES // 2)] * 2


@pytest.mark.parametrize("none", ["-1", ""])
def test_a_local_rank_that_means_none_leaves_the_daemon_in_use(none, runtime_folder, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", none)
    with Server("--bind", f"ipc://{runtime_folder}/augd.sock") as daemon:
        assert augd.status()["pid"] == daemon.process.pid


def test_without_ranks_a_private_server_has_every_core(runtime_folder):
    code = "import augd, tests.support.traffic as t; t.shift(None); print(augd.status()['cpu_threads'])"
    variables = {"LOCAL_RANK": "-1", "LOCAL_WORLD_SIZE": "-1", "WORLD_SIZE": "8", "AUGD_DEVICE": "cpu"}
    assert int(run_script(code, runtime_folder, **variables).stdout) == CORES


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ("WORLD_SIZE=8", 1),
        ("LOCAL_RANK=0 OMP_NUM_THREADS=1", 1),
        ("LOCAL_RANK=1 WORLD_SIZE=8 LOCAL_WORLD_SIZE=2", 2),
        ("LOCAL_RANK=1 WORLD_SIZE=8", 8),
        ("LOCAL_RANK=1 WORLD_SIZE=8 SLURM_NNODES=2 SLURM_NTASKS=2", 4),
        ("LOCAL_RANK=1 WORLD_SIZE=8 SLURM_NNODES=2 SLURM_NTASKS=8 SLURM_CPUS_PER_TASK=4", 1),
    ],
)
def test_how_many_ranks_share_the_cores(variables, ranks, monkeypatch):
    from augd._environment import ranks_sharing_cores

    monkeypatch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
    assert ranks_sharing_cores() == ranks


def test_a_rank_that_is_no_number_is_named(runtime_folder, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "$SLURM_LOCALID")
    with pytest.raises(augd.InvalidInput, match="LOCAL_RANK must be a whole number"):
        augd.status()


def first_draw(variables, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
        patch.setattr("augd._drawing.randomness._counts", {})
        return augd.Pipeline([augd.Rotate()], axes="YX", seed=0).draw(np.ones((4, 4))).matrix.tobytes()


def test_ranks_without_a_global_number_share_no_stream(monkeypatch):
    """As in a Lightning rank's spawned workers, which have no process group."""
    for task in ("", "SLURM_PROCID=0"):
        places = [f"{task} NODE_RANK={node} LOCAL_RANK={rank}" for node in range(2) for rank in range(2)]
        assert len({first_draw(place, monkeypatch) for place in places}) == 4


def test_a_rank_of_minus_one_draws_as_no_rank_does(monkeypatch):
    assert first_draw("RANK=-1 LOCAL_RANK=-1", monkeypatch) == first_draw("", monkeypatch)
