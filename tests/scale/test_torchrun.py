"""Two real torchrun jobs: two ranks on one node, of which one is killed, and an unbroken one on two nodes."""

import json
import os
import sys
from pathlib import Path

from augd.torch import AugmentedDataset
from tests.scale.ddp_program import EPOCHS, PIPELINE, SAMPLES, digest
from tests.scale.isolation import run_isolated
from tests.support.servers import Server, short_folder

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]


def run_job(*nodes, arguments=()):
    """What the ranks noted, by kind."""
    with short_folder() as folder:
        commands = [[*TORCHRUN, *flags, "-m", "tests.scale.ddp_program", folder, *arguments] for flags in nodes]
        run_isolated(*commands, folder=folder, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        lines = [line for path in sorted(Path(folder).glob("*.jsonl")) for line in path.read_text().splitlines()]
    notes = {}
    for note in map(json.loads, lines):
        notes.setdefault(note["kind"], []).append(note)
    return notes


def pick(notes, *names):
    return [tuple(note[name] for name in names) for note in notes]


def without_torchrun(monkeypatch):
    dataset, found = AugmentedDataset(SAMPLES, PIPELINE, keyed=True), set()
    with Server() as server:
        monkeypatch.setenv("AUGD_SERVER", server.address)
        for epoch in range(EPOCHS):
            dataset.set_epoch(epoch)
            found |= {(epoch, index, digest(dataset[index]["image"])) for index in range(len(dataset))}
    return found


def test_ranks_nodes_and_a_restart(monkeypatch):
    """One test, since the jobs are slow and are judged against each other."""
    restarted = run_job(["--nproc-per-node=2", "--max-restarts=1"], arguments=["--die-once"])
    two_nodes = run_job(*(["--nnodes=2", f"--node-rank={node}"] for node in range(2)))

    # Each rank has one private server, which served its workers too. The ranks of a node divide its cores.
    cores = len(os.sched_getaffinity(0))
    facts = ("rank", "attempt", "cpu_threads")
    half = max(1, cores // 2)
    assert pick(restarted["server"], *facts) == [(r, attempt, half) for r in (0, 1) for attempt in (0, 1)]
    assert pick(two_nodes["server"], *facts) == [(0, 0, cores), (1, 0, cores)]
    for job in (restarted, two_nodes):
        assert set(pick(job["server"], "private", "samples")) == {(True, 5)}
        assert len(set(pick(job["server"], "pid"))) == len(job["server"])

    # Ranks that are seeded alike draw differently, and a rank's draws repeat in another run.
    draws = [draw for note in two_nodes["unkeyed"] for draw in note["digests"]]
    assert len(set(draws)) == len(draws) == 10
    assert [draw for note in restarted["unkeyed"] if note["attempt"] == 0 for draw in note["digests"]] == draws

    # After set_epoch, bytes depend on neither rank nor world size.
    expected = without_torchrun(monkeypatch)
    assert len({image for _, _, image in expected}) == EPOCHS * len(SAMPLES)
    assert sorted(pick(two_nodes["sample"], "epoch", "index", "digest")) == sorted(expected)
    assert set(pick(restarted["sample"], "epoch", "index", "digest")) == expected

    # The job that resumed from its checkpoint ends with the weights of the unbroken one.
    assert set(pick(restarted["sample"], "attempt", "epoch")) == {(0, 0), (0, 1), (1, 1), (1, 2)}
    weights = pick(restarted["weights"] + two_nodes["weights"], "digest")
    assert weights == weights[:1] * 4
