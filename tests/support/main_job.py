"""What a user does on any system, as a program: `python -m tests.support.main_job`. It prints its last server's pid.

It starts private servers, and its four workers are spawned.
"""

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader

import augd
from augd.torch import AugmentedDataset
from tests.golden import cases
from tests.support.loading import KeyedCalls
from tests.support.pages import PAGES, code_of

NNUNET = cases.CASES["nnunet"]


class Golden:
    def __init__(self, sample):
        self.sample = sample

    def __len__(self):
        return len(NNUNET.keys)

    def __getitem__(self, index):
        return NNUNET.pipeline(self.sample, key=NNUNET.keys[index])


def run_the_readmes_example():
    variables = {}
    exec(code_of(PAGES[0]), variables)
    assert variables["aug"] == cases.CASES["readme-crop-first"].pipeline
    cases.check_draws("readme-crop-first")
    cases.check_results("readme-crop-first")


def load_the_golden_results_and_kill_the_server_halfway(sample):
    first = augd.status()["pid"]
    with np.load(cases.FOLDER / "nnunet.npz") as pinned:
        for number, result in enumerate(DataLoader(Golden(sample), None, num_workers=4)):
            cases.check_result(NNUNET, {name: value.numpy() for name, value in result.items()}, pinned, number)
            if number == 8:
                psutil.Process(first).kill()
    assert number == len(NNUNET.keys) - 1
    assert augd.status()["pid"] != first


def load_whole_batches(sample):
    dataset = AugmentedDataset([sample] * 24, NNUNET.pipeline, keyed=True)
    loader = DataLoader(dataset, 2, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        expected = DataLoader(KeyedCalls([sample] * 24, NNUNET.pipeline, epoch), 2)
        torch.testing.assert_close(list(loader), list(expected), rtol=0, atol=0)


if __name__ == "__main__":
    torch.multiprocessing.set_start_method("spawn")
    run_the_readmes_example()
    shared = augd.share(NNUNET.sample())
    load_the_golden_results_and_kill_the_server_halfway(shared)
    load_whole_batches(shared)
    print(augd.status()["memory"]["shared"], augd.status()["pid"])
