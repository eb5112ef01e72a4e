"""Which device serves, and what happens to one that does not work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import augd
from augd_server.device.interface import DeviceInfo
from augd_server.device.native import device as native
from augd_server.device.native import library
from augd_server.kernels import profiles, programs
from augd_server.lowering import launches
from augd_server.selection import advice, choice, known_answers
from augd_server.selection.trial import Listing
from tests.support.drivers import as_gpus
from tests.support.servers import ROOT, Server, has_exited, run_script, wait_until
from tests.support.traffic import command, shift

CPU = ("cpu", "augd", 16, True)
NVIDIA = ("gpu", "NVIDIA CUDA", 82, False)
AMD_INTEGRATED, RADEON = ("gpu", "AMD", 6, True), ("gpu", "AMD", 48, False)
INTEL_INTEGRATED, ARC = ("gpu", "Intel(R) OpenCL Graphics", 96, True), ("gpu", "Intel(R) OpenCL Graphics", 512, False)
FPGA, POCL = ("other", "Intel(R) FPGA Emulation", 16, True), ("cpu", "Portable Computing Language", 16, True)


def listed(*devices):
    return [
        DeviceInfo(index, "card", kind, platform, "1", 2**30, 2**28, units, unified)
        for index, (kind, platform, units, unified) in enumerate(devices)
    ]


@pytest.mark.parametrize(
    ("devices", "wanted", "rank", "order"),
    [
        ([AMD_INTEGRATED, RADEON, CPU], "auto", None, [1, 0, 2]),
        ([AMD_INTEGRATED, ARC, CPU], "auto", None, [1, 0, 2]),
        ([ARC, NVIDIA, INTEL_INTEGRATED, CPU], "gpu", None, [1, 0, 2]),
        ([FPGA, POCL, CPU], "auto", None, [2, 1, 0]),
        ([POCL, NVIDIA, CPU], "cpu", 1, [2, 0]),
        ([POCL, CPU], "gpu", None, []),
        ([POCL, NVIDIA, CPU], "0", 1, [0]),
        ([CPU], "1", None, []),
        ([NVIDIA, NVIDIA, CPU], "auto", None, [0, 1, 2]),
        ([INTEL_INTEGRATED, NVIDIA, NVIDIA, CPU], "auto", 3, [2, 1, 0, 3]),
        ([AMD_INTEGRATED, RADEON, CPU], "auto", 1, [1, 0, 2]),
        # A rank stays on its own card, though another is larger.
        ([NVIDIA, ("gpu", "NVIDIA CUDA", 132, False), CPU], "gpu", 0, [0, 1]),
    ],
)
def test_the_order_in_which_devices_are_tried(devices, wanted, rank, order):
    assert [device.index for device in choice.candidates(listed(*devices), wanted, rank)] == order


@pytest.mark.parametrize(
    ("name", "kernel"),
    [(name, kernel) for name, profile in profiles.BY_NAME.items() for kernel in programs.kernels_of(profile)],
)
def test_the_known_answers_notice_any_kernel_that_does_nothing(name, kernel, monkeypatch):
    profile = profiles.BY_NAME[name]
    device = native.NativeDevice(native.describe(0), profile, 1)
    known_answers.check(device, profile)
    launch = native.NativeQueue.launch
    monkeypatch.setattr(launches, "_LARGEST_WHOLE_JOB", -1)  # each launch then names its kernel
    monkeypatch.setattr(native.NativeQueue, "launch", lambda q, each, *rest: each == kernel or launch(q, each, *rest))
    with pytest.raises(augd.DeviceError, match="wrong result"):
        known_answers.check(device, profile)


PROGRAM = """
import json, augd, numpy as np
image = np.arange(12.0).reshape(3, 4)
assert (augd.Pipeline([augd.Rot90(1), augd.Brightness(2)], axes="YX")(image) == 2 * np.rot90(image)).all()
print(json.dumps(augd.status()))
"""


def private_server_of_a_program(folder, **variables):
    result = run_script(PROGRAM, folder, **variables)
    status = json.loads(result.stdout)
    wait_until(lambda: has_exited(status["pid"]), what="the private server to exit")
    return status, result.stderr


def test_a_gpu_that_works_is_preferred_and_ranks_take_them_in_turn(opencl, tmp_path, runtime_folder):
    gpus = as_gpus(tmp_path, opencl, 2)
    status, said = private_server_of_a_program(tmp_path, **gpus)
    assert (status["device"], status["profile"], status["cpu_threads"], said) == ("card 0", "gpu", None, "")
    assert private_server_of_a_program(tmp_path, **gpus, LOCAL_RANK="3")[0]["device"] == "card 1"
    assert private_server_of_a_program(tmp_path, **gpus, AUGD_DEVICE="cpu")[0]["device_index"] == 2


@pytest.mark.parametrize(("name", "is_chosen"), [("Radeon", True), ("Microsoft Basic Render Driver", False)])
def test_the_gpu_that_windows_emulates_is_not_preferred_to_the_cpu(name, is_chosen, opencl, tmp_path):
    code = f"""
import pyopencl
from augd_server.device.opencl.device import list_devices
pyopencl.Device.name, pyopencl.Device.type = {name!r}, pyopencl.device_type.GPU
print(list_devices()[0].kind)
"""
    (kind,) = run_script(code, tmp_path, **opencl).stdout.split()
    first, _ = choice.candidates(listed((kind, "OpenCLOn12", 1, False), CPU), "auto", None)
    assert (first.index == 0) == is_chosen


def test_a_card_that_gives_wrong_answers_is_passed_over_for_the_next_with_a_warning(opencl, tmp_path, runtime_folder):
    status, said = private_server_of_a_program(tmp_path, **as_gpus(tmp_path, opencl, 2, "miscompile_cubic(0)"))
    assert status["device"] == "card 1"
    assert said.count("card 0 gave a wrong result for an") == 1


@pytest.mark.parametrize("function", ["get_platforms", "Context"])
def test_the_cpu_serves_when_a_driver_aborts(function, opencl, tmp_path):
    broken = as_gpus(tmp_path, opencl, 1, f"abort_in({function!r})")
    with Server(**broken) as server:
        shift(server.address)
        assert server.status()["platform"] == "augd"
        assert "status -6" in server.log.read_text()
    refusal = command("serve", "--device=gpu", "--bind", server.address, **broken)
    assert (refusal.returncode, "status -6" in refusal.stderr) == (1, True)


def test_out_of_resources_from_an_allocation_is_retried(opencl, tmp_path):
    with Server(
        "--device=gpu", "--memory=1G", **as_gpus(tmp_path, opencl, 1, "run_out_of_resources('enqueue_copy', 2)")
    ) as server:
        shift(server.address, shape=(2000, 2000))
        assert server.log.read_text().count("freed the pool") == 2


def test_nvidias_library_is_found_on_the_library_path_with_no_icd_file(opencl, tmp_path):
    (icd,) = Path(opencl["OCL_ICD_VENDORS"]).glob("*.icd")
    driver, folder = Path(icd.read_text().strip()), tmp_path / "lib"
    folder.mkdir()
    (folder / "libnvidia-opencl.so.1").symlink_to(driver)
    # PoCL, which stands in for it, looks for its parts beside itself.
    (folder / "pocl").symlink_to(driver.parent / "pocl")
    (tmp_path / "share").symlink_to(driver.parents[1] / "share")
    with Server("--device=0", "--profile=gpu", LD_LIBRARY_PATH=f"{folder}:{driver.parent}") as server:
        assert server.status()["platform"] != "augd"
        shift(server.address)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the server, and the variables under which it is the one that runs."""
    shutil.copytree(ROOT / "server/augd_server", tmp_path / "augd_server", ignore=shutil.ignore_patterns("__pycache__"))
    others = [str(ROOT / name) for name in ("client", "protocol", "cli")]
    return tmp_path / "augd_server", {"PYTHONPATH": ":".join([str(tmp_path), *others])}


@pytest.mark.parametrize("changed", ["kernels/sampling.cl", "device/native/vector_math.h"])
def test_a_library_built_from_other_sources_is_refused(changed, checkout, runtime_folder):
    package, variables = checkout
    with (package / changed).open("a") as source:
        source.write("// changed\n")
    doctor, serve = command("doctor", **variables), command("serve", **variables)
    assert doctor.returncode == serve.returncode == 1
    assert "built from other sources. In a checkout, run `make kernels`" in doctor.stdout
    assert "built from other sources" in serve.stderr


def test_with_no_library_opencl_serves_the_cpu(checkout, opencl):
    package, variables = checkout
    (package / "device/native" / library.TARGETS[library.host_name()].file_name).unlink()
    with Server("--device=cpu", "--profile=gpu", **variables, **opencl) as server:
        assert (server.status()["device_index"], server.status()["device_kind"]) == (0, "cpu")
        assert "is missing" in server.log.read_text()
        shift(server.address)


def test_doctor_needs_no_driver_and_no_tools():
    doctor = command("doctor", PATH="")
    assert doctor.returncode == 0
    assert "ok: every kernel gave the known answers" in doctor.stdout


@pytest.mark.parametrize(
    ("platform", "failure", "fix"),
    [
        ("Portable Computing Language", "error: unknown target CPU 'generic'", "--device cpu"),
        ("Portable Computing Language", "Could not create top directory for cache", "POCL_CACHE_DIR"),
        ("NVIDIA CUDA", "clCreateContext failed: INVALID_DEVICE", "exclusive-process"),
        ("NVIDIA CUDA", "clCreateContext failed: OUT_OF_RESOURCES", "may be full"),
        ("NVIDIA CUDA", "card could not compile warp: clBuildProgram failed: BUILD_PROGRAM_FAILURE", "libnvidia-nvvm"),
    ],
)
def test_known_driver_failures_get_their_own_advice(platform, failure, fix, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", "/nonexistent")
    assert fix in advice.for_failure(*listed(("gpu", platform, 1, False)), failure)


def test_a_missing_gpu_is_explained_by_what_is_on_the_host(monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "5.15-microsoft-standard-WSL2")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_MPS_PIPE_DIRECTORY"):
        monkeypatch.setenv(name, "")
    reasons = advice.for_missing_gpu(Listing([], "libnvidia-opencl.so.1"))
    for reason, word in zip(reasons, ["WSL2", "MPS", "CUDA_VISIBLE_DEVICES"], strict=True):
        assert word in reason
    assert advice.for_missing_gpu(Listing(listed(NVIDIA))) == []


def test_results_do_not_depend_on_the_number_of_threads(rng):
    image = rng.random((70, 90, 150), np.float32)
    results = []
    for flags, variables in [(["--threads=7"], {"POCL_MAX_PTHREAD_COUNT": "1"}), ([], {"POCL_MAX_PTHREAD_COUNT": "1"})]:
        with Server(*flags, **variables) as server:
            steps = [augd.Rotate(20), augd.Elastic(2), augd.Gamma(2), augd.Blur(1), augd.Noise(1)]
            aug = augd.Pipeline(steps, axes="ZYX", server=server.address)
            results.append((server.status()["cpu_threads"], aug.batch([image] * 3, keys=range(3))))
    assert [threads for threads, _ in results] == [7, 1]
    np.testing.assert_array_equal(results[0][1], results[1][1])
