"""A training through a card that fails halfway, or has already: `python -m tests.support.card_job FAULT [scans]`.

Four workers load without a break, and every sample is checked. It prints the server's last status.
"""

import contextlib
import json
import os
import pickle
import sys
import time
import warnings

import numpy as np
from torch.utils.data import DataLoader

import augd
from tests.golden import cases
from tests.support.faults import Faults

NNUNET = cases.CASES["nnunet"]


class Endless:
    """Goes round the nnU-Net recipe's golden keys, and some draws of each of the demo's scans."""

    def __init__(self, with_scans):
        self.rounds = [("nnunet", NNUNET.pipeline, augd.share(NNUNET.sample()), key) for key in NNUNET.keys]
        if with_scans:
            from examples import demo

            for scan in (make(0) for make in (demo.nuclei, demo.tissue, demo.chest)):
                self.rounds += [(scan.title, scan.pipeline, augd.share(scan.sample), key) for key in range(3)]

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        _, pipeline, sample, key = self.rounds[index % len(self.rounds)]
        return pipeline(sample, key=key)


def check_scan(result, expected):
    """Against the CPU device, from which a position that is within rounding of a tie may differ."""
    for name, array in result.items():
        differences = np.abs(array.astype(float) - expected[name])
        assert array.dtype == expected[name].dtype
        assert differences.max() <= 1 if name == "image" else differences.astype(bool).mean() < 1e-4


def main(fault, *options):
    faults, dataset = Faults(os.environ["FAULTS"]), Endless("scans" in options)
    scans = pickle.loads((faults.folder / "scans").read_bytes()) if "scans" in options else {}
    augd.Pipeline([augd.Blur(1)], axes="YX")(np.zeros((4, 4)))  # a worker would start the same server
    batches, pinned = enumerate(DataLoader(dataset, None, num_workers=4)), np.load(cases.FOLDER / "nnunet.npz")

    def train_until(condition):
        """And then for a whole round."""
        deadline, left = time.monotonic() + 200, len(dataset.rounds)
        for index, batch in batches:
            number, result = index % len(dataset.rounds), {name: value.numpy() for name, value in batch.items()}
            if number < len(NNUNET.keys):
                cases.check_result(NNUNET, result, pinned, number)
            else:
                check_scan(result, scans[number])
            with contextlib.suppress(augd.ServerUnavailable):  # a driver has ended it
                status = augd.status(timeout=60)
                if not (left := left - condition(status)):
                    return status
            if time.monotonic() > deadline:
                break
        raise TimeoutError(status)

    def is_on_card(status):
        return (status["device"], status["profile"], status["gpu_failure"]) == ("card 0", "gpu", None)

    if not faults.is_set(fault):
        assert train_until(is_on_card)["fallbacks"] == 0
        faults.set(fault)
    failed = train_until(lambda status: status["gpu_failure"] is not None)
    assert (failed["platform"], failed["errors"]) == ("augd", 0)
    assert failed["fallbacks"] > 0
    faults.clear(fault)
    recovered = train_until(is_on_card)
    assert train_until(is_on_card)["fallbacks"] == recovered["fallbacks"]
    print(json.dumps(recovered | {"failure": failed["gpu_failure"]}))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    main(*sys.argv[1:])
