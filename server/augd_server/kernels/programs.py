"""The kernels' sources, as the programs that every device compiles. The package's build reads this too.

Shapes and dtypes are data, so there are these programs and no more.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from . import networks
from .operations import EACH_OPERATION, FILES
from .profiles import GPU, Profile

SOURCES = Path(__file__).parent


class Program(NamedTuple):
    kernels: tuple[str, ...]
    files: tuple[str, ...]  # after lanes.cl, records.cl and arrays.cl

    def source(self, profile: Profile) -> str:
        stems = (stem.format(profile=profile.name) for stem in ("lanes", "records", "arrays", *self.files))
        written = networks.source() if "median" in self.kernels and profile.lanes > 1 else ""
        return EACH_OPERATION + written + joined(SOURCES / f"{stem}.cl" for stem in stems)

    def macros(self, profile: Profile, avx_512: bool = False) -> list[str]:
        return profile.macros(self.kernels[0], avx_512)


_WARPING = "warp", "rows", "interior", "block", "pixels", "warp_{profile}"
PROGRAMS = (
    Program(("warp",), ("sampling", "spline", "prefetch", *_WARPING)),
    Program(("chained_warp",), ("sampling", "spline", "prefetch", "chain", *_WARPING)),
    Program(("positions", "turn"), ("sampling", "spline", "prefetch", "chain", "turn")),
    Program(
        ("pointwise", "relabel"),
        ("sampling", "measuring", "random", *FILES, "colour", "channels", "bytewise", "pointwise", "relabel"),
    ),
    Program(("filter", "long_filter"), ("sampling", "team", "boxes", "prefetch", "rows", "filter", "filter_{profile}")),
    Program(
        ("coarsen", "stretch"),
        ("sampling", "boxes", "prefetch", "rows", "warp", "picking", "separable", "coarsen", "stretch"),
    ),
    Program(
        ("shrink", "band"),
        ("sampling", "boxes", "prefetch", "rows", "warp", "shrink_lines", "shrink_turned", "shrink", "band"),
    ),
    Program(("convolution",), ("convolution",)),
    Program(("measure", "merge", "gather", "transpose"), ("team", "measuring", "statistics", "gather")),
    Program(
        ("median", "tally", "narrow"),
        (
            "sampling",
            "team",
            "boxes",
            "prefetch",
            "rows",
            "median",
            "median_keys",
            "median_network",
            "median_{profile}",
            "percentiles",
        ),
    ),
    Program(
        ("circular",),
        ("sampling", "boxes", "prefetch", "rows", "circular", "circular_fourier", "circular_{profile}"),
    ),
)
BY_KERNEL = {kernel: program for program in PROGRAMS for kernel in program.kernels}
WHOLE_JOBS = "jobs"  # in place of a kernel: the built-in device then runs each job's calls in turn


def kernels_of(profile: Profile) -> list[str]:
    """Those that the profile launches."""
    return [kernel for kernel in BY_KERNEL if kernel != "stretch" or profile is not GPU]


def joined(files: Iterable[Path]) -> str:
    return "".join(f'#line 1 "{file.name}"\n{file.read_text("utf-8")}\n' for file in files)


def digest(profile: Profile) -> str:
    """Changes whenever a device would compile anything differently."""
    parts = [(program.source(profile), program.macros(profile)) for program in PROGRAMS]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
