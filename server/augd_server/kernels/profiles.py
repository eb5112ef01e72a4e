"""The two launch profiles: how work is cut up, and how data reaches the device."""

from dataclasses import dataclass

# What a GPU's work-group holds in local memory, of which every card has 32 KiB: a square's side, and a count.
FILTER_TILE, MEDIAN_KEYS = 32, 4096
MOST_INTERLEAVED = 512  # channels, as the protocol allows
WORTH_A_THREAD = 2**16  # voxels that a CPU samples in the time that waking a thread takes
_BY_ROWS = "pointwise", "relabel", "filter", "long_filter", "median"
_WIDE = "pointwise", "measure", "filter", "convolution", "shrink", "circular"
_SEPARABLE = "coarsen", "stretch"
_WIDE_WITH_AVX_512 = "warp", "chained_warp", *_SEPARABLE
# The most that their unit has on a CPU: rows or planes, and elements in a plane that is kept for the next.
SEPARABLE_ROWS, SEPARABLE_PLANE = 128, 8192


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    lanes: int  # voxels in a vector
    group: int  # work-items in a work-group; fixed, because some drivers compile again for each size
    tile_x: int
    tile_y: int
    solved_y: int  # tile_y where maps are inverted: each row starts from those above it, and may take many steps
    measured: int  # voxels that one work-item reduces to statistics
    merged: int  # partial statistics that one work-group merges
    tallied: int  # voxels that one work-group counts for percentiles
    threads: int  # requests on the device at once
    turn_cost: int  # the most work done for one client before the next has a turn, in voxels sampled
    fused_weights: int  # the longest filter that shares a pass with those along other axes: a power of two less 1

    def rows(self, kernel: str) -> int:
        return self.solved_y if kernel in ("chained_warp", "positions", "turn") else self.tile_y

    def columns(self, kernel: str) -> int:
        """Kernels that go by rows pay for each row of a tile, so those rows are long."""
        return self.tile_x * (1 if self.lanes == 1 else 4 if kernel in _SEPARABLE else 2 if kernel in _BY_ROWS else 1)

    def lanes_of(self, kernel: str, avx_512: bool = False) -> int:
        """Long chains of arithmetic gain from two vectors at once. Kernels that gather gain only from a wider one."""
        is_wide = kernel in _WIDE or (avx_512 and kernel in _WIDE_WITH_AVX_512)
        return 2 * self.lanes if self.lanes > 1 and is_wide else self.lanes

    def macros(self, kernel: str, avx_512: bool) -> list[str]:
        macros = {
            "LANES": self.lanes_of(kernel, avx_512),
            "GROUP": self.group,
            "TILE_X": self.columns(kernel),
            "TILE_Y": self.rows(kernel),
        }
        macros |= {"MEASURED": self.measured, "FUSED_WEIGHTS": self.fused_weights}
        macros |= {"FILTER_TILE": FILTER_TILE, "MEDIAN_KEYS": MEDIAN_KEYS}
        macros |= {"SEPARABLE_ROWS": SEPARABLE_ROWS, "SEPARABLE_PLANE": SEPARABLE_PLANE}
        macros |= {"MOST_INTERLEAVED": MOST_INTERLEAVED}
        return [f"-D{name}={value}" for name, value in macros.items()]


# Two threads let one request be prepared while another computes. Four keep upload, compute and download busy.
CPU = Profile(
    "cpu",
    lanes=8,
    group=1,
    tile_x=128,
    tile_y=32,
    solved_y=32,
    measured=4096,
    merged=64,
    tallied=2**16,
    threads=2,
    turn_cost=2**23,
    fused_weights=31,
)
GPU = Profile(
    "gpu",
    lanes=1,
    group=128,
    tile_x=1,
    tile_y=8,
    solved_y=4,
    measured=64,
    merged=2048,
    tallied=2**14,
    threads=4,
    turn_cost=2**27,
    fused_weights=15,
)
BY_NAME = {profile.name: profile for profile in (CPU, GPU)}


def for_device(kind: str, wanted: str = "auto") -> Profile:
    return BY_NAME.get(wanted, CPU if kind == "cpu" else GPU)
