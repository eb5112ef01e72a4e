"""What steps cost in the GPU profile, by Oclgrind's count of instructions and memory accesses.

It runs only the first and the last work-group of each launch, which makes full-sized arrays affordable. So the results
that come back are mostly unwritten, and only the counts mean anything.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import augd
from tests.support.faults import Faults, install
from tests.support.servers import Server

VOLUME, PLANE = (1, 128, 128, 128), (1, 512, 512)
# Inlining late, and recognising a rotation, would each bring in an LLVM intrinsic that Oclgrind cannot interpret.
_OPTIONS = "-w -Dnoinline=always_inline"
_ROTATION = "(b[s] << turn | b[s] >> (32u - turn))", "rotate(b[s], turn)"
# Enlarging keeps the corners, which are what is run, inside the image.
_ELASTIC = [augd.Rotate(10), augd.Scale(1.5), augd.Elastic(5)]


class Case(NamedTuple):
    steps: list
    shape: tuple = VOLUME
    dtype: str = "float32"
    target: augd.Target = augd.Image()
    inverts: bool = False
    channels_last: bool = False

    def array(self):
        numbers = np.random.default_rng(0).random(self.shape, np.float32)
        return numbers if self.dtype == "float32" else (200 * numbers).astype(self.dtype)

    def run(self, array, key, **options):
        spatial = "ZYX"[1 - array.ndim :]
        axes = spatial + "C" if self.channels_last else "C" + spatial
        pipeline = augd.Pipeline(self.steps, axes=axes, targets=self.target, **options)
        draw = pipeline.draw(array, key=key)
        return draw.invert(array) if self.inverts else draw(array)


CASES = {
    "elastic warp": Case(_ELASTIC),
    "elastic warp, uint16": Case(_ELASTIC, dtype="uint16", target=augd.Image(dtype="uint16")),
    "elastic warp, int16": Case(_ELASTIC, dtype="int16", target=augd.Image(dtype="int16")),
    "elastic warp, uint16 to float32": Case(_ELASTIC, dtype="uint16", target=augd.Image(dtype="float32")),
    "elastic warp, int16 to float32": Case(_ELASTIC, dtype="int16", target=augd.Image(dtype="float32")),
    "elastic warp, label": Case(_ELASTIC, dtype="uint8", target=augd.Label()),
    "elastic warp, smooth label": Case(_ELASTIC, dtype="uint8", target=augd.Label(smooth=True)),
    "elastic warp, 4 cubic channels": Case(_ELASTIC, (4, 128, 128, 128), target=augd.Image("cubic")),
    "elastic warp, 60 channels, 2D": Case(_ELASTIC, (60, 512, 512)),
    "elastic warp, 40 channels last, 2D": Case(_ELASTIC, (512, 512, 40), channels_last=True),
    "elastic warp, vectors": Case(_ELASTIC, (3, 128, 128, 128), target=augd.Vectors()),
    "elastic warp, inverted": Case([augd.Elastic(5)], inverts=True),
    "two elastic warps": Case([augd.Elastic(5), *_ELASTIC]),
    "Blur(1)": Case([augd.Blur(1)]),
    "Blur(1), 2D": Case([augd.Blur(1)], PLANE),
    "Blur(1.7)": Case([augd.Blur(1.7)]),
    "Blur(4)": Case([augd.Blur(4)]),
    "Blur(50), 2D": Case([augd.Blur(50)], PLANE),
    **{f"Median({size})": Case([augd.Median(size)]) for size in (3, 5, 7, 9)},
    **{f"Median({size}), 2D": Case([augd.Median(size)], PLANE) for size in (3, 5, 7, 27)},
    "Normalize": Case([augd.Normalize()]),
    "Normalize, 60 channels, 2D": Case([augd.Normalize()], (60, 512, 512)),
    "percentiles": Case([augd.Rescale((1, 99))]),
    "Gibbs": Case([augd.Gibbs(0.5)]),
    "Gibbs, 1024 by 1024": Case([augd.Gibbs(0.5)], (1, 1024, 1024)),
    "Resize by 4": Case([augd.Resize(32)]),
    "Resize by 64, 2D": Case([augd.Resize(16)], (1, 1024, 1024)),
    "LowResolution": Case([augd.LowResolution(0.7)]),
    "LowResolution, averaged": Case([augd.LowResolution(0.3, average=True)]),
    "RandomConvolution": Case([augd.RandomConvolution()]),
    "Gamma and noise": Case([augd.Gamma(0.8), augd.BiasField(0.3), augd.Noise(0.1), augd.ShotNoise(20)]),
    "Color, 2D": Case([augd.Color(0.2)], (3, 512, 512)),
    "Motion": Case([augd.Motion((-9, 9), (-2, 2))]),
    "Stain, 2D": Case([augd.Stain(0.2, 0.05)], (3, 512, 512)),
    "warp and Relabel, 5,000 ids": Case(
        [augd.Rotate(10), augd.Relabel({n: n + 1 for n in range(5000)})], dtype="int32", target=augd.Label()
    ),
}


class Count(NamedTuple):
    instructions: float  # for each voxel of each channel
    accesses: dict[str, int]  # by kernel, the most that one work-item made to any memory, private memory included


def targets(counts):
    """Each one's name, its value, and the most that it may be."""

    def ratio(name, other):
        return f"{name}, against {other}", counts[name].instructions / counts[other].instructions

    yield *ratio("Median(5)", "Median(3)"), 8
    yield *ratio("Median(7)", "Median(3)"), 25
    yield *ratio("elastic warp, int16", "elastic warp, uint16"), 1.02
    yield (
        "Blur(1), instructions a voxel",
        counts["Blur(1)"].instructions,
        1237 / 2,
    )  # of three plain passes, a voxel at a time
    for name, count in counts.items():
        yield f"{name}: accesses by one work-item", max(count.accesses.values()), 2000


@contextlib.contextmanager
def counter():
    """Gives a function from a `Case` to its `Count`."""
    with tempfile.TemporaryDirectory() as folder:
        plugin, counts, faults = Path(folder, "counting.so"), Path(folder, "counts"), Faults(folder)
        subprocess.run(
            ["g++", "-O2", "-fno-rtti", "-shared", "-fPIC", Path(__file__).with_suffix(".cpp"), "-o", plugin],
            check=True,
        )
        command = ["oclgrind", "--quick", "--global-mem-size", str(2**31), "--plugins", plugin]
        command += ["--build-options", _OPTIONS, sys.executable, "-m", __name__]
        variables = {"FAULTS": folder, "COUNTS": str(counts), "XDG_CACHE_HOME": folder}
        counts.touch()

        def count(case):
            array, before = case.array(), len(faults.launches())
            case.run(array, 0, server=server.address, timeout=280)
            assert "OCLGRIND FATAL" not in server.log.read_text(), server.log.read_text()
            total, accesses = 0, {}
            for kernel, line in list(zip(faults.launches(), counts.read_text().splitlines(), strict=True))[before:]:
                total += float(line.split()[0])
                accesses[kernel] = max(accesses.get(kernel, 0), int(line.split()[1]))
            return Count(total / array.size, accesses)

        with Server("--profile=gpu", "--device=0", "--memory=1G", command=command, **variables) as server:
            yield count


if __name__ == "__main__":
    from augd_cli import main
    from augd_server.device import pace
    from augd_server.kernels import programs
    from augd_server.selection import trial

    source = programs.Program.source
    programs.Program.source = lambda *arguments: source(*arguments).replace(*_ROTATION)
    pace.Pace.turn_cost = property(lambda _: 2**60, lambda *_: None)  # a launch is counted whole
    trial.check = lambda *_, **__: None
    install()
    main(prog_name="augd")
