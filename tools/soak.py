"""Many clients on one server, with both being killed: `make soak`.

Every sample is checked against SciPy. One client in four reads through a DataLoader with workers. Half of all clients
use `augd.share`, and write to some of those arrays through torch, before their workers start or in them.

The server is killed in the first round only, so that one process lives through the other two, and its memory and
descriptors after each can be compared.
"""

import argparse
import collections
import contextlib
import gc
import itertools
import mmap
import multiprocessing
import os
import random
import signal
import tempfile
import time
import warnings
from multiprocessing import resource_tracker

import numpy as np
import psutil
import torch
from scipy import ndimage
from torch.utils.data import DataLoader, default_collate

import augd
from augd._transport.memory import WORTH_A_PLACE
from augd.torch import AugmentedDataset
from augd_protocol.limits import MIB
from tests.support.servers import Server, short_folder
from tests.support.traffic import footprint

warnings.filterwarnings("ignore", "The given NumPy array is not writable")

ROUNDS = (0, 0.5, 0.7, 1)
MOST_GROWTH = 16 * MIB
DESCRIPTOR_SLACK = 16  # ZeroMQ closes a lost connection in the background
EPOCH = 1000  # samples in one loader, which keeps a long run's memory small


def make_image(index, shaped_as):
    """About one in ten is large enough to be read and written in place, and to be kept on a GPU."""
    shape = np.random.default_rng(shaped_as).integers(
        *((256, 300) if shaped_as % 10 == 1 or shaped_as % 50 == 0 else (8, 40)), 2
    )
    return np.random.default_rng(index).random(shape, np.float32)


def write(image, index):
    """To one row or to all of it, and as torch does, whatever NumPy's read-only flag says."""
    torch.from_numpy(image)[index % len(image) if index % 2 else ...].mul_(-1)


def in_batches(indices):
    start = 0
    while start < len(indices):
        yield indices[start : (start := start + 1 + indices[start] % 7 % 4)]


def through_calls(pipeline, indices, shares):
    """Yields each sample's index, its input as a plain array, and its result."""
    for batch in in_batches(indices):
        plain = [make_image(index, index) for index in batch]
        images = augd.share(plain) if shares else plain
        for index, image, twin in zip(batch, images, plain, strict=True):
            if shares and index % 3 == 0:
                if image.nbytes >= WORTH_A_PLACE:
                    check(pipeline, index, twin, pipeline(image, key=(0, index)))  # so the server knows the old values
                write(image, index)
                write(twin, index)
        yield from zip(batch, plain, pipeline.batch(images, keys=[(0, index) for index in batch]), strict=True)


class WrittenAsRead:
    def __init__(self, images, written):
        self._images = images
        self._written = written

    def __getitem__(self, index):
        if index in self._written:
            write(self._images[index], index)
        return {"image": self._images[index]}


def through_a_loader(pipeline, indices, shares, **options):
    """As `through_calls`. Some batches are held for a while, and must not change as the workers reuse memory."""
    batches = list(in_batches(indices))
    # Runs of batches share a shape, or no memory could be reused.
    shaped_as = {index: batches[number // 20 * 20][0] for number, batch in enumerate(batches) for index in batch}
    plain = {index: make_image(index, shaped_as[index]) for index in indices}
    images = augd.share(plain) if shares else plain
    here, in_workers = ({index for index in indices if shares and index % 9 == rest} for rest in (0, 1))
    for index in here:
        write(images[index], index)
        write(plain[index], index)
    dataset = AugmentedDataset(WrittenAsRead(images, in_workers), pipeline, keyed=True)
    dataset.set_epoch(0)
    held = collections.deque(maxlen=3)
    loader = DataLoader(dataset, batch_sampler=batches, num_workers=2, **options)
    for number, (batch, collated) in enumerate(zip(batches, loader, strict=True)):
        results = collated["image"].numpy()
        if number % 5 == 0:
            held.append((results, results.copy()))
        assert all(np.array_equal(*pair) for pair in held), "a batch changed while it was held"
        for index, result in zip(batch, results, strict=True):
            if shares:  # and it is dropped while the workers still hold it
                assert np.array_equal(images.pop(index), plain[index]), f"shared array {index} has changed"
            if index in in_workers:
                write(plain[index], index)
            yield index, plain[index], result


def check(pipeline, index, image, result):
    backward = np.linalg.inv(pipeline.draw(image, key=(0, index)).matrix)
    expected = 2 * ndimage.affine_transform(image, backward, order=1, mode="nearest") + 1
    assert result.shape == image.shape, f"sample {index} has the wrong shape"
    assert np.abs(result - expected).max() < 2e-3, f"sample {index} is wrong"


def client(address, indices, verified, seat):
    """Works through `indices`, and ends with a traceback at the first wrong sample or error."""
    os.setpgid(0, 0)
    os.environ["AUGD_TRANSPORT"] = "frames" if seat % 4 == 0 else "shared"
    steps = [augd.Rotate((-180, 180)), augd.Scale((0.8, 1.2)), augd.Brightness(2, 1)]
    pipeline = augd.Pipeline(steps, axes="YX", border="nearest", server=address, timeout=120)
    shares = seat % 8 < 4
    if seat % 4 == 1:
        options = {"collate_fn": None if seat % 16 < 12 else lambda rows: default_collate(rows)}
        if seat == 9:  # its workers are given the arrays as spawned ones are, but need not each import torch
            multiprocessing.set_forkserver_preload(["augd.torch", "tests.support.traffic"])
            options["multiprocessing_context"] = "forkserver"
        epochs = (indices[start : start + EPOCH] for start in range(0, len(indices), EPOCH))
        results = (each for epoch in epochs for each in through_a_loader(pipeline, epoch, shares, **options))
    else:
        results = through_calls(pipeline, indices, shares)
    first_descriptors = None
    for index, image, result in results:
        check(pipeline, index, image, result)
        verified[index] += 1
        first_descriptors = first_descriptors or psutil.Process().num_fds()
    assert psutil.Process().num_fds() <= (first_descriptors or 2**20) + DESCRIPTOR_SLACK, "a client leaks descriptors"


def kill_with_workers(process):
    """Each client leads a process group, which holds its loader's workers."""
    if process.exitcode is None:
        process.kill()
        with contextlib.suppress(ProcessLookupError):  # it had no group yet
            os.killpg(process.pid, signal.SIGKILL)
    process.join()


class Soak:
    def __init__(self, server, options):
        self.verified = np.frombuffer(mmap.mmap(-1, options.samples), np.uint8)  # shared with the clients
        self.kills = {"client": 0, "server": 0}
        self._server = server
        self._options = options
        self._chooser = random.Random(0)
        self._deadline = time.monotonic() + (options.seconds or 1200 + options.samples / 150)
        self._clients = {}

    def run_round(self, start, stop, victims):
        """Each victim is killed at its own point in the round, and replaced."""
        self._chooser.shuffle(victims)
        due = [(0.8 * (stop - start) * (number + 1) / len(victims), kind) for number, kind in enumerate(victims)]
        try:
            for seat in range(self._options.clients):
                self._start_client(seat, start, stop)
            while running := self._running():
                assert time.monotonic() < self._deadline, "out of time"
                assert self._server.process.poll() is None, self._server.log.read_text()
                if not due or np.count_nonzero(self.verified[start:stop]) < due[0][0]:
                    time.sleep(0.05)
                elif due.pop(0)[1] == "server":
                    self._server.restart()
                    self.kills["server"] += 1
                else:
                    seat = self._chooser.choice(running)
                    self._kill_client(seat)
                    self._start_client(seat, start, stop)
                    self.kills["client"] += 1
        finally:
            for process in self._clients.values():
                kill_with_workers(process)

    def _running(self):
        statuses = {seat: process.exitcode for seat, process in self._clients.items()}
        assert not any(statuses.values()), f"a client failed: {statuses}"
        return [seat for seat, status in statuses.items() if status is None]

    def _start_client(self, seat, start, stop):
        left = [index for index in range(start + seat, stop, self._options.clients) if not self.verified[index]]
        arguments = self._server.address, left, self.verified, seat
        self._clients[seat] = multiprocessing.get_context("fork").Process(target=client, args=arguments)
        self._clients[seat].start()

    def _kill_client(self, seat):
        kill_with_workers(self._clients[seat])
        assert self._clients[seat].exitcode in (0, -signal.SIGKILL), "a client failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"samples": 100_000, "clients": 32, "client-kills": 50, "server-kills": 10}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=int, help="after which it counts as hung; by default, as the samples need")
    parser.add_argument("--profile", default="auto")
    options = parser.parse_args()
    torch.set_num_threads(1)
    # One that outlives the killed clients removes their semaphores, and need not say so.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    resource_tracker.ensure_running()
    gc.freeze()  # or each forked process would walk, and so copy, all that torch has imported

    with short_folder() as folder, Server(f"--profile={options.profile}", AUGD_RUNTIME_DIR=folder) as server:
        tempfile.tempdir = folder  # killed workers leave their sockets' folders behind
        soak, levels = Soak(server, options), []
        for begin, end in itertools.pairwise(ROUNDS):
            victims = ["client"] * (round(end * options.client_kills) - round(begin * options.client_kills))
            victims += ["server"] * (0 if begin else options.server_kills)
            soak.run_round(round(begin * options.samples), round(end * options.samples), victims)
            levels.append(footprint(server, settle=2))
            memory, descriptors = levels[-1]
            print(
                f"{np.count_nonzero(soak.verified)} samples verified, {soak.kills['client']} client kills, "
                f"{soak.kills['server']} server kills; server: {memory / MIB:.1f} MiB, {descriptors} descriptors",
                flush=True,
            )
    assert (soak.verified == 1).all(), "samples were lost or repeated"
    assert soak.kills == {"client": options.client_kills, "server": options.server_kills}, "too few samples to kill in"
    assert levels[2][0] < levels[1][0] + MOST_GROWTH, "the server's memory grows"
    assert levels[2][1] <= levels[1][1], "the server leaks descriptors"
    print("passed")


if __name__ == "__main__":
    main()
