"""The cache behind `Cases` is never stale or half written, whatever happens to it."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import augd
from augd.io import Cases
from tests.support.scans import VOLUME, save
from tests.support.servers import environment
from tests.support.systems import WINDOWS, not_on_windows, open_descriptors

LARGE = np.tile(VOLUME, (20, 10, 10))
PROGRAM = """
import os, sys, augd

def note(sample, rng):
    with open("decoded", "a") as log:
        log.write(f"{sample['image'].min()}\\n")
    return sample

prepare = augd.Pipeline([augd.Lambda(note)], axes="ZYX")
exec(sys.argv[1])
cases = augd.io.Cases({"image": "images"}, axes="ZYX", cache="cache", prepare=prepare)
print([int(sample["image"].min()) for sample in cases])
"""


def folder_of(count, volume=VOLUME):
    for number in range(count):
        save(f"images/{number:02}.nii.gz", volume + number)


def build(**arguments):
    return Cases({"image": "images"}, **({"axes": "ZYX", "cache": "cache"} | arguments))


def start(first=""):
    command = [sys.executable, "-c", PROGRAM, first]
    return subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def decoded():
    return sorted(map(int, Path("decoded").read_text().split()))


def entries():
    return sorted(Path("cache").glob("*/??/*"))


def test_ranks_that_start_together_decode_each_file_once_and_change_none():
    folder_of(30)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("images").iterdir()}
    for _ in range(2):
        assert {rank.communicate()[0] for rank in [start() for _ in range(3)]} == {f"{list(range(30))}\n"}
        assert decoded() == list(range(30))
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("images").iterdir()}


def test_a_kill_in_the_middle_of_a_write_leaves_nothing_that_counts():
    folder_of(3)
    killed = start("augd.io._case_file._write_values = lambda file, *_: (file.flush(), os._exit(9))")
    killed.communicate()
    assert (killed.returncode, entries()) == (9, [])
    assert list(Path("cache").glob("*/unfinished/*"))
    assert start().communicate()[0] == "[0, 1, 2]\n"
    assert list(Path("cache").glob("*/unfinished/*")) == []


@not_on_windows("it has no limit on a file's size to stand in for a full disk")
def test_a_full_disk_is_named_and_loses_nothing():
    folder_of(2)
    save("images/02.nii.gz", LARGE + 2)
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))"
    assert "LimitExceeded: cannot write to the cache" in start(full).communicate()[1]
    assert (len(entries()), list(Path("cache").glob("*/unfinished/*"))) == (2, [])
    assert start().communicate()[0] == "[0, 1, 2]\n"
    assert decoded() == [0, 1, 2, 2]


@pytest.mark.parametrize("harm", ["delete", "empty", "cut", "scramble"])
def test_it_can_be_harmed_while_it_is_in_use(harm):
    folder_of(2)
    cases = build()
    for entry in entries():
        data = entry.read_bytes()
        entry.write_bytes({"cut": data[:-200], "scramble": bytes(range(256)) * 4}.get(harm, b""))
    if harm == "delete":
        shutil.rmtree("cache")
    assert_array_equal([sample["image"] for sample in cases], [VOLUME, VOLUME + 1])


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time():
    path = Path(save("images/a.nii"))
    cases, then = build(), path.stat()
    save("b.nii", VOLUME + 1)
    os.utime("b.nii", ns=(then.st_atime_ns, then.st_mtime_ns))
    os.replace("b.nii", path)
    assert_array_equal([cases[0]["image"], build()[0]["image"]], [VOLUME + 1] * 2)
    assert len(entries()) == 1


def test_a_change_to_a_file_beside_the_named_one_is_noticed():
    save("images/a.img")
    build()
    Path("images/a.img").write_bytes((VOLUME + 1).tobytes())
    assert_array_equal(build()[0]["image"], VOLUME + 1)


@pytest.mark.parametrize(
    "source",
    [
        "step = augd.Brightness(offset={})",
        "step = augd.Lambda(lambda sample, rng: {{'image': sample['image'] + {}}})",
        "AMOUNT = np.array([{}])\nstep = augd.Lambda(lambda sample, rng: {{'image': sample['image'] + AMOUNT}})",
        "def add(image): return image + {}\nstep = augd.Lambda(lambda sample, rng: {{'image': add(sample['image'])}})",
        "own = type(np)('own')\nown.K = {}\nstep = augd.Lambda(lambda sample, _: {{'image': sample['image'] + own.K}})",
        "class A:\n K = {}\nclass B(A): pass\nstep = augd.Lambda(lambda own, _: {{'image': own['image'] + B.K}})",
        "class Add:\n def __call__(self, own, _): return {{'image': own['image'] + {}}}\nstep = augd.Lambda(Add())",
        *(
            setup + "\nstep = augd.Lambda(lambda own, _: {{'image': " + result + "}})"
            for setup, result in [
                ("import enum\nchosen = enum.Enum('Amount', 'A B')({})", "own['image'] + chosen.value"),
                ("both = [[1], [2]]\npair = [both[{} - 1], both]", "own['image'] + pair[0][0]"),
                (
                    "import types\nheld = types.SimpleNamespace(a=np.zeros(9999))\nheld.a[99] = {}",
                    "own['image'] + held.a[99]",
                ),
                ("class A:\n __slots__ = 'k'\na = A()\na.k = {}", "own['image'] + a.k"),
                ("import operator\nadd = operator.methodcaller('__add__', {})", "add(own['image'])"),
                (
                    "import SimpleITK\nf = SimpleITK.ShiftScaleImageFilter()\nf.SetShift({})",
                    "own['image'] + f.GetShift()",
                ),
                ("def f(): pass\nf.k = {}", "own['image'] + f.k"),
                ("class A(dict): pass\na = A()\na.k = {}", "own['image'] + a.k"),
                ("class A(dict): __getattr__ = dict.__getitem__\na = A(k={})", "own['image'] + a.k"),
                ("class A(dict): __getattr__ = lambda s, k: s.get(k, A())\na = A(k={})", "own['image'] + a.k"),
                ("import numba\nadd = numba.njit(lambda x: x + {})", "add(own['image'])"),
            ]
        ),
    ],
)
def test_a_changed_prepare_is_noticed_and_the_same_one_is_not_run_again(source):
    if WINDOWS and "numba" in source:
        pytest.skip("the Windows environment has no numba")
    folder_of(1)
    for amount in (1, 2, 1):
        exec(source.format(amount), names := {"augd": augd, "np": np, "__name__": "__main__"})
        prepare = augd.Pipeline([names["step"]], axes="ZYX", timeout=50 + len(entries()))
        assert_array_equal(build(prepare=prepare)[0]["image"], VOLUME + amount)
    assert len(entries()) == 2


def prepared_by(setup, amount):
    """By a function that adds `amount`, in a program of its own."""
    source = f"import random\n{setup}\ndef add(sample, _): return {{'image': sample['image'] + {amount}}}"
    exec(source, names := {"np": np, "__name__": "__main__"})
    return names["add"]


@pytest.mark.parametrize(
    ("setup", "amount"),
    [
        ("rng = np.random.default_rng({})", "rng.random()"),
        ("rng = np.random.default_rng(2**127 + {})", "rng.random()"),
        ("rng = np.random.default_rng(0)\nrng.random({})", "rng.random()"),
        ("draw = np.random.default_rng({}).random", "draw()"),
        ("held = [np.random.RandomState({})]", "held[0].rand()"),
        ("rng = random.Random({})", "rng.random()"),
        ("class A: pass\na = A()\na.rng = np.random.default_rng({})", "a.rng.random()"),
        ("class A: rng = random.Random({})", "A.rng.random()"),
        (
            "import monai.transforms as mt\nf = mt.Compose([mt.RandShiftIntensity(9, prob=1)]).set_random_state({})",
            "float(f(np.zeros(1)))",
        ),
    ],
)
def test_a_changed_seed_is_noticed_and_the_same_one_is_not_run_again(setup, amount):
    folder_of(1)
    for seed in (1, 2, 1):
        add, twin = (prepared_by(setup.format(seed), amount) for _ in range(2))
        found = build(prepare=augd.Pipeline([augd.Lambda(add)], axes="ZYX"))[0]["image"]
        np.testing.assert_allclose(found, twin({"image": VOLUME}, None)["image"], rtol=1e-6)
    assert len(entries()) == 2


@pytest.mark.parametrize(
    "setup",
    [
        "import monai.transforms as mt\nheld = mt.Compose([mt.Compose([mt.Identity()])])",
        "class A: pass\nheld = A()\nheld.rngs = np.random.default_rng(), np.random.RandomState()",
        "from scipy.stats import norm as held\nnp.random.seed()",
        "held = random.random, np.random.rand\nheld[0](), held[1]()",
        "import augd\nheld = augd.Pipeline([augd.Flip()], axes='YX')\nheld(np.eye(2))",
    ],
)
def test_a_generator_that_is_merely_at_hand_does_not_count(setup):
    folder_of(1)
    for _ in range(2):
        build(prepare=augd.Pipeline([augd.Lambda(prepared_by(setup, "(held is None)"))], axes="ZYX"))
    assert len(entries()) == 1


@pytest.mark.parametrize("volume", [VOLUME, np.tile(LARGE, (2, 1, 1))], ids=["read", "mapped"])
def test_a_write_to_a_sample_reaches_no_other(volume):
    folder_of(1, volume)
    cases = build()
    before, kept = open_descriptors(), [cases[0] for _ in range(20)]
    assert WINDOWS or open_descriptors() < before + len(kept)
    torch.from_numpy(cases[0]["image"]).zero_()
    assert_array_equal(cases[0]["image"], volume)


def test_the_default_cache_drops_what_has_long_been_unused(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    folder_of(1)
    build(cache=None)
    build(cache=None, axes="XYZ")
    old, _ = Path("cache").glob("*/used")
    os.utime(old, (0, 0))
    build(cache=None, axes="CZYX")
    assert (len(entries()), old.parent.exists()) == (2, False)


def test_a_cache_among_the_images_is_no_case_and_a_pickle_outlives_it():
    folder_of(1)
    build(cache="images/cache")
    stored = pickle.dumps(build(cache="images/cache"))
    shutil.rmtree("images/cache")
    assert [sample["name"] for sample in pickle.loads(stored)] == ["00"]


def test_a_package_that_is_installed_again_is_noticed(tmp_path):
    folder_of(1)
    site = tmp_path / "site-packages"
    (record := site / "own-1.dist-info" / "RECORD").parent.mkdir(parents=True)
    record.with_name("METADATA").write_text("Name: own\nVersion: 1\n")
    use = f"sys.path.append({str(site)!r}); import own; prepare = augd.Pipeline([augd.Lambda(own.add)], axes='ZYX')"
    for amount in (1, 20):
        (site / "own.py").write_text(f"K = {amount}\ndef add(sample, rng): return {{'image': sample['image'] + K}}")
        record.write_text(f"own.py,sha256={amount},70\n")
        assert start(use).communicate()[0].strip() == f"[{VOLUME.min() + amount}]"
