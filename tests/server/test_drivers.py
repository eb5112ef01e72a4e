"""What the trial catches, and what drivers are told."""

import os
import tracemalloc

import numpy as np
import pytest

from augd_server.device import transfer
from augd_server.device.backend import Backend
from augd_server.device.native import device as native
from augd_server.device.opencl import environment
from augd_server.device.pool import Arena
from augd_server.kernels import profiles, programs
from tests.support.drivers import as_gpus
from tests.support.servers import Server
from tests.support.traffic import blur, command


@pytest.mark.parametrize(
    "how",
    [
        "copy raises",
        "copy ignores its offset",
        "finish raises",
        "upload ignores its offset",
        "download ignores its offset",
        "parts ignore their start",
        "only the main thread works",
    ],
)
def test_the_trial_catches_a_device_that_cannot_move_bytes(how, opencl, tmp_path):
    doctor = command("doctor", **as_gpus(tmp_path, opencl, 1, f"break_transfers({how!r})"))
    assert "FAILED" in doctor.stdout.splitlines()[1]
    assert "will use device 1" in doctor.stdout


@pytest.mark.parametrize(("handicap", "index"), [("slow_the_card()", 1), ("slow_the_cpu_device()", 0)])
def test_an_integrated_gpu_serves_only_if_it_wins_the_race(handicap, index, opencl, tmp_path):
    variables = as_gpus(tmp_path, opencl, 1, "report(unified_memory=True)", handicap)
    with Server(**variables) as server:
        blur(server.address)
        status = server.status()
        assert (status["device_index"], status["fallbacks"], status["gpu_failure"]) == (index, 0, None)
        assert "WARNING" not in server.log.read_text()
    if index:
        assert "will use device 1" in command("doctor", **variables).stdout
        with Server("--device=gpu", **variables) as server:
            assert server.status()["device_index"] == 0


@pytest.mark.parametrize(("modes", "device", "index"), [((3, 0), "auto", 1), ((3, 3), "auto", 2), ((3, 3), "gpu", 0)])
def test_a_card_in_exclusive_process_mode_is_left_to_the_training(modes, device, index, opencl, tmp_path):
    with Server(f"--device={device}", **as_gpus(tmp_path, opencl, 2, f"be_nvidias{modes}")) as server:
        assert server.status()["device_index"] == index
        assert server.log.read_text().count("exclusive-process mode") == index


def test_programs_are_kept_for_a_driver_that_keeps_none_and_a_damaged_one_is_built_again(opencl, tmp_path):
    with Server(**as_gpus(tmp_path, opencl, 1, "keep_no_programs()")) as server:
        assert len((tmp_path / "builds").read_text().split()) == len(programs.PROGRAMS)  # by the trial alone
        server.ask_to_stop()
        server.process.wait(60)
        damaged = next(tmp_path.glob("augd/program-*"))
        damaged.write_bytes(damaged.read_bytes()[:-99])
        blur(server.start().address)
        assert (server.status()["device"], server.status()["fallbacks"]) == ("card 0", 0)
        assert len((tmp_path / "builds").read_text().split()) == len(programs.PROGRAMS) + 1


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "CUDA" not in name})
    return os.environ


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({}, None),
        ({"GPU_DEVICE_ORDINAL": "1"}, "1"),
        ({"CUDA_VISIBLE_DEVICES": "2, 0"}, "2,0"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "-1"),
        ({"CUDA_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "3"}, "3"),
        ({"HIP_VISIBLE_DEVICES": "1,2", "GPU_DEVICE_ORDINAL": "2,3"}, "2"),
    ],
)
def test_amds_driver_is_shown_only_the_cards_that_pytorch_is(given, shown, variables):
    variables |= given
    environment.prepare_to_list()
    assert (variables.get("GPU_DEVICE_ORDINAL"), variables["PYOPENCL_NO_CACHE"]) == (shown, "1")


def test_nvidias_cache_moves_out_of_a_home_that_cannot_be_written(variables, tmp_path):
    (tmp_path / "home").touch()
    variables["XDG_CACHE_HOME"] = str(tmp_path / "home")
    environment.prepare(1)
    assert variables["CUDA_CACHE_PATH"].startswith(variables["AUGD_RUNTIME_DIR"])


@pytest.mark.parametrize("shape", [(3, 40, 300, 400), (1, 1, 3, 2**21 + 5)])
def test_a_view_with_gaps_goes_straight_to_the_staging_buffers(shape, rng):
    view = rng.integers(0, 2**32, shape, np.uint32)[:, :, 1:, ::-1]
    backend = Backend(native.NativeDevice(native.describe(0), profiles.GPU, 1), profiles.GPU, 1, 2**28)
    channel, arena, back = transfer.Channel(backend), Arena(view.nbytes + 128), np.zeros_like(view, order="C")
    backend.allocate(arena)
    tracemalloc.start()
    try:
        channel.upload(arena, [transfer.Piece(128, view)])
        assert tracemalloc.get_traced_memory()[1] < transfer.STAGING_BYTES
    finally:
        tracemalloc.stop()
    channel.download(arena, [transfer.Piece(128, back)])
    np.testing.assert_array_equal(back, view)
