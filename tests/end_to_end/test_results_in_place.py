"""The server writes results straight into a batch's memory, which is never trusted after a request is given up."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import augd
from augd._for_adapters import read_sample, run, task
from augd._planning.outputs import Output
from augd.torch import AugmentedDataset, _batch_memory
from augd.torch._collation import Collator
from tests.support.faults import COMMAND, Faults
from tests.support.loading import KeyedCalls
from tests.support.servers import Server, wait_until

IMAGES = [np.random.default_rng(seed).random((256, 256), np.float32) for seed in range(2)]


def into_a_batch(pipeline):
    """As in a worker. Gives the batch's tensor, and the block that the server was told of."""
    batch = Collator(len(IMAGES), for_another_process=True)
    batch.samples = run(
        [task(pipeline, read_sample(pipeline, image), 0, allocator=batch.row(row)) for row, image in enumerate(IMAGES)]
    )
    sent = default_collate([batch])
    tensor = pickle.loads(ForkingPickler.dumps(sent))
    return tensor, batch.stacks[()].block


def forbid_copies(worker):
    Output.write = Output.write_bytes = None


@pytest.fixture(autouse=True)
def no_blocks(monkeypatch):
    monkeypatch.setattr(_batch_memory, "_blocks", [])


@pytest.mark.parametrize("hold", [np.asarray, augd.share])
def test_a_loader_gives_keyed_calls_results_and_its_workers_copy_none(each_profile, rng, hold):
    samples = [
        {"image": hold(rng.random((2, 56, 56, 56), np.float32)), "label": hold(rng.integers(0, 9, (56,) * 3, np.int16))}
        for _ in range(7)
    ]
    pipeline = augd.Pipeline([augd.Rotate((-30, 30)), augd.RandomCrop(48), augd.Noise(0.1)], axes="CZYX")
    expected = list(DataLoader(KeyedCalls(samples, pipeline, 0), 2))
    dataset = AugmentedDataset(samples, pipeline, keyed=True)
    dataset.set_epoch(0)
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, worker_init_fn=forbid_copies)
    for batches in (loader, list(loader)):
        for batch, wanted in zip(batches, expected, strict=True):
            torch.testing.assert_close(batch, wanted, rtol=0, atol=0)


def test_results_that_need_the_hosts_help_still_arrive(server, rng):
    samples = [{"image": rng.random((300, 300, 3)), "label": rng.random((300, 600))[:, ::2] > 0.5} for _ in range(4)]
    pipeline = augd.Pipeline([augd.Rotate((-30, 30)), augd.CenterCrop(400)], axes="YXC")
    dataset = AugmentedDataset(samples, pipeline, keyed=True)
    dataset.set_epoch(0)
    expected = list(DataLoader(KeyedCalls(samples, pipeline, 0), 2))
    torch.testing.assert_close(list(DataLoader(dataset, 2, num_workers=1)), expected, rtol=0, atol=0)


def test_an_answered_batchs_memory_is_used_again(server):
    pipeline = augd.Pipeline([augd.Brightness(2)], axes="YX")
    assert into_a_batch(pipeline)[1] is into_a_batch(pipeline)[1]


def test_a_kernel_that_outlives_its_timeout_cannot_write_into_a_later_batch(tmp_path):
    faults = Faults(tmp_path)
    with Server(command=COMMAND, FAULTS=str(tmp_path)) as server:
        with faults.holding():
            slow = augd.Pipeline([augd.Blur(2)], axes="YX", server=server.address, timeout=0.2)
            while not faults.is_held():
                with pytest.raises(augd.ServerUnavailable):
                    into_a_batch(slow)
            tensor, _ = into_a_batch(augd.Pipeline([augd.Brightness(2)], axes="YX", server=server.address))
        wait_until(lambda: not server.status()["queue"]["requests"])
    np.testing.assert_array_equal(tensor, 2 * np.stack(IMAGES))


def test_after_a_lost_server_the_batch_is_in_fresh_memory_and_the_old_is_never_reused(monkeypatch):
    from augd._transport.connection import ServerConnection
    from augd._transport.request import Lost

    receive, losses = ServerConnection.receive, []

    def lose_once(connection, deadline):
        if losses:
            raise losses.pop()
        return receive(connection, deadline)

    monkeypatch.setattr(ServerConnection, "receive", lose_once)
    with Server() as server:
        pipeline = augd.Pipeline([augd.Brightness(2)], axes="YX", server=server.address)
        into_a_batch(pipeline)
        losses.append(Lost())
        tensor, block = into_a_batch(pipeline)
        block.memory[:] = 0xFF  # as a server that only seemed lost might
        np.testing.assert_array_equal(tensor, 2 * np.stack(IMAGES))
        assert into_a_batch(pipeline)[1] is not block


@pytest.mark.parametrize("step", [augd.Rotate((10, 30)), augd.Gamma((0.5, 2)), augd.Blur(1)], ids=repr)
def test_pictures_with_their_channels_last_are_written_into_the_batch(each_profile, rng, step):
    pictures, pipeline = list(rng.integers(0, 256, (3, 210, 220, 3), np.uint8)), augd.Pipeline([step], axes="YXC")
    dataset = AugmentedDataset(pictures, pipeline, keyed=True)
    dataset.set_epoch(0)
    loader = DataLoader(dataset, 3, num_workers=1, worker_init_fn=forbid_copies)
    torch.testing.assert_close(list(loader), list(DataLoader(KeyedCalls(pictures, pipeline, 0), 3)), rtol=0, atol=0)
