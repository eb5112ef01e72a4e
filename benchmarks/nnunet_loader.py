"""What a sample costs inside nnU-Net's trainer: its stock loader against that of nnUNetTrainerAugd."""

import os
import tempfile
from unittest import mock

from .host import cpu_seconds
from .tables import number, table

PATCH, CASE = (128, 128, 128), (256, 256, 256)
# A sample's cost depends on which steps fire, so a fair mean takes many. The stock trainer's are slow.
STOCK_SAMPLES, AUGD_SAMPLES = 100, 300


def cpu_ms(dataset, kind, server, samples):
    """By process, for the batches of one real worker, from the case's files to the queue."""
    training, validation = dataset.feeds(kind, workers=1)
    validation._finish()
    try:
        pids = {"worker": training._processes[0].pid, "server": server.process.pid}
        # Batches that were made before the clock starts would count as free.
        while not (training._queue.empty() and training.results_loop_queue.empty()):
            next(training)
        next(training)
        before, count = {name: cpu_seconds(pid) for name, pid in pids.items()}, 0
        while count < samples:
            count += len(next(training)["data"])
        return {name: 1000 * (cpu_seconds(pid) - before[name]) / count for name, pid in pids.items()}
    finally:
        training._finish()


def run(server, verdicts):
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    from augd.nnunet import nnUNetTrainerAugd
    from tests.support.nnunet import Preprocessed, make_case

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AUGD_SERVER=server.address):
        dataset = Preprocessed(folder, PATCH, (make_case(CASE, 1, seed) for seed in range(2)), levels=5)
        found = {
            kind.__name__: cpu_ms(dataset, kind, server, samples)
            for kind, samples in ((nnUNetTrainer, STOCK_SAMPLES), (nnUNetTrainerAugd, AUGD_SAMPLES))
        }
    rows = [[name, *map(number, [*parts.values(), sum(parts.values())])] for name, parts in found.items()]
    table("CPU ms a sample in nnU-Net's loader, 128³", ["", "worker", "server", "all"], rows)
    stock, ours = (sum(parts.values()) for parts in found.values())
    verdicts.at_least("nnU-Net's stock loader's CPU time, against augd's", stock / ours, 6, "x")
    return found
