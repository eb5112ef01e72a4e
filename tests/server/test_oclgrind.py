"""Every kernel on a simulated device that reports invalid accesses and races."""

import contextlib
import os
import random
import re
import shutil
import sys

import numpy as np
import pytest

import augd
from augd_server.kernels import profiles, programs
from augd_server.selection import known_answers
from tests.support.faults import Faults
from tests.support.plans import STAGE_KINDS, HostileJob, copy_job, filter_job, inputs_for, placed_copy
from tests.support.servers import Server
from tests.support.wire import Wire

pytestmark = pytest.mark.skipif(
    shutil.which("oclgrind") is None and os.environ.get("CI") != "true", reason="needs Debian's oclgrind"
)
# Optimizing and inlining bring in LLVM intrinsics that Oclgrind cannot interpret.
UNOPTIMIZED = "-w -cl-opt-disable -Dalways_inline="
ROUNDS = int(os.environ.get("OCLGRIND_ROUNDS", "4"))


@contextlib.contextmanager
def simulated(profile, folder, **variables):
    """A server, and a function that returns what Oclgrind has reported."""
    command = ["oclgrind", "--data-races", "--uniform-writes", "--build-options", UNOPTIMIZED]
    command += [sys.executable, "-m", "tests.support.oclgrind"]
    flags = f"--profile={profile}", "--device=0", "--log-level=error", "--memory=64M"
    with Server(*flags, command=command, FAULTS=str(folder), XDG_CACHE_HOME=str(folder), **variables) as server:
        assert "Oclgrind" in server.status()["device"]
        try:
            yield server, lambda: re.sub(r"\d+ warnings? generated\.\n", "", server.log.read_text())
        finally:
            print(server.log.read_text()[:5000])


def run_real_pipelines(address, rng):
    sample = {
        "image": rng.random((2, 3, 9), np.float32),
        "label": rng.integers(0, 4, (3, 9)),
        "flow": rng.random((2, 3, 9), np.float32),
    }
    targets = {"image": augd.Image(fill="min"), "label": augd.Label(smooth=True), "flow": augd.Vectors()}
    targets |= {"colour": augd.Image(fill=(1, 2)), "directions": augd.Vectors(stretch=False)}
    sample |= {"colour": sample["image"], "directions": sample["flow"]}
    steps = [augd.Rotate(20), augd.Elastic(0.1, grid=4), augd.Gamma(2), augd.Blur(0.6), augd.LowResolution(0.5)]
    draw = augd.Pipeline(steps, axes="CYX", targets=targets, server=address, timeout=120).draw(sample, key=0)
    assert np.isfinite(draw.invert(draw(sample))["image"]).all()


def run_work_that_teams_share(address, rng):
    """Each needs several teams, or more of a team than one round of its members."""
    plane = rng.random((1, 35, 37), np.float32)
    for step, image in [
        (augd.Blur(1), plane),
        (augd.Blur(4), plane[:, :9, :9]),
        (augd.Median(3), rng.random((1, 1, 131), np.float32)),
        (augd.Median(7), plane[:, :2]),
        (augd.Resize((5, 9)), plane),
        (augd.Resize((36, 29)), plane),
        (augd.Gibbs(0.5), rng.random((1, 1, 256), np.float32)),
        (augd.Gibbs(0.5), rng.random((1, 256, 1), np.float32)),
        (augd.Rescale((1, 99)), plane),
        (augd.Normalize(), rng.random((20, 1, 130), np.float32)),
        (augd.Rotate(20), rng.random((11, 3, 3), np.float32)),
    ]:
        assert np.isfinite(augd.Pipeline([step], axes="CYX", server=address, timeout=120)(image)).all()
    turned = augd.Pipeline([augd.Resize(2), augd.Rotate(20)], axes="CYX", server=address, timeout=120)
    assert np.isfinite(turned(plane)).all()


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_no_kernel_strays_or_races(profile, tmp_path, rng):
    with simulated(profile, tmp_path) as (server, report), Wire(server.address) as wire:
        run_real_pipelines(server.address, rng)
        run_work_that_teams_share(server.address, rng)
        for shape in [(1, 1, 1, profiles.CPU.tile_x + 3), (1, 1, profiles.CPU.tile_y + 1, 2)]:
            jobs = [copy_job(shape), filter_job(shape, weights=3)]
            assert wire.run(jobs, inputs_for(jobs)) == inputs_for(jobs)
        whole = np.arange(60, dtype=np.uint8).reshape(2, 2, 3, 5)
        handle, _ = wire.handle(whole.tobytes())
        for view in (whole[::-1, :, ::-1, ::-1], whole.transpose(3, 1, 2, 0), whole[1:]):
            assert wire.run([placed_copy(handle, view, whole)], []) == [view.tobytes()]
        for question in known_answers.questions():
            # These take ways that random plans seldom do.
            if question.temporaries or question.interleaved or "table" in question.about:
                wire.run([question.job], [array.tobytes() for array in question.inputs])
        assert report() == ""
        for seed in range(ROUNDS):
            chooser = random.Random(seed)
            # One stage to a request puts its arrays at the ends of the buffer, and a batch lets jobs race.
            batches = [[HostileJob(chooser).build([kind])] for kind in (*STAGE_KINDS, "warp", "warp", "pointwise")]
            for jobs in [*batches, [HostileJob(chooser).build() for _ in range(2)]]:
                (wire.run if seed % 2 else wire.run_shared)(jobs, inputs_for(jobs, seed))
                assert report() == "", jobs
    assert set(Faults(tmp_path).launches()) == set(programs.kernels_of(profiles.BY_NAME[profile]))


@pytest.mark.parametrize(("bug", "complaint"), [("OVERRUN", "Invalid write"), ("COLLIDE", "data race")])
def test_a_planted_bug_is_reported(bug, complaint, tmp_path):
    with simulated("cpu", tmp_path, **{bug: "1"}) as (server, report), Wire(server.address) as wire:
        jobs = [copy_job(), copy_job()]
        wire.run_shared(jobs, inputs_for(jobs))
        assert complaint in report()
