"""Many clients on one server, with both being killed: `make soak`.

Every sample is checked against SciPy. The server is killed in the first round only, so that one process lives
through the other two, and its memory and descriptors after each can be compared.
"""

import argparse
import itertools
import mmap
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import psutil
from scipy import ndimage

import augd
from augd_protocol.limits import MIB
from tests.support.servers import Server, short_folder
from tests.support.traffic import footprint

ROUNDS = (0, 0.5, 0.7, 1)
MOST_GROWTH = 16 * MIB
DESCRIPTOR_SLACK = 16  # ZeroMQ closes a lost connection in the background


def make_image(index):
    rng = np.random.default_rng(index)
    return rng.random(rng.integers(8, 200 if index % 50 == 0 else 40, 2), np.float32)


def client(address, indices, verified, in_frames):
    """Works through `indices`, and ends with a traceback at the first wrong sample or error."""
    os.environ["AUGD_TRANSPORT"] = "frames" if in_frames else "shared"
    steps = [augd.Rotate((-180, 180)), augd.Scale((0.8, 1.2)), augd.Brightness(2, 1)]
    pipeline = augd.Pipeline(steps, axes="YX", border="nearest", server=address, timeout=120)
    first_descriptors = None
    while indices:
        keys, indices = indices[: (count := 1 + indices[0] % 7 % 4)], indices[count:]
        images = [make_image(key) for key in keys]
        for key, image, result in zip(keys, images, pipeline.batch(images, keys=keys), strict=True):
            backward = np.linalg.inv(pipeline.draw(image, key=key).matrix)
            expected = 2 * ndimage.affine_transform(image, backward, order=1, mode="nearest") + 1
            assert result.shape == image.shape, f"sample {key} has the wrong shape"
            assert np.abs(result - expected).max() < 2e-3, f"sample {key} is wrong"
            verified[key] += 1
        first_descriptors = first_descriptors or psutil.Process().num_fds()
    assert psutil.Process().num_fds() <= (first_descriptors or 2**20) + DESCRIPTOR_SLACK, "a client leaks descriptors"


class Soak:
    def __init__(self, server, options):
        self.verified = np.frombuffer(mmap.mmap(-1, options.samples), np.uint8)  # shared with the clients
        self.kills = {"client": 0, "server": 0}
        self._server = server
        self._options = options
        self._chooser = random.Random(0)
        self._deadline = time.monotonic() + options.seconds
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
                process.kill()
                process.join()

    def _running(self):
        statuses = {seat: process.exitcode for seat, process in self._clients.items()}
        assert not any(statuses.values()), f"a client failed: {statuses}"
        return [seat for seat, status in statuses.items() if status is None]

    def _start_client(self, seat, start, stop):
        left = [index for index in range(start + seat, stop, self._options.clients) if not self.verified[index]]
        arguments = self._server.address, left, self.verified, seat % 4 == 0
        self._clients[seat] = multiprocessing.get_context("fork").Process(target=client, args=arguments)
        self._clients[seat].start()

    def _kill_client(self, seat):
        self._clients[seat].kill()
        self._clients[seat].join()
        assert self._clients[seat].exitcode in (0, -signal.SIGKILL), "a client failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"samples": 100_000, "clients": 32, "client-kills": 50, "server-kills": 10, "seconds": 1800}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--profile", default="auto")
    options = parser.parse_args()

    with short_folder() as folder, Server(f"--profile={options.profile}", AUGD_RUNTIME_DIR=folder) as server:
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
