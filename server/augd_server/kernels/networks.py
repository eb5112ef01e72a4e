"""The comparisons that find the usual windows' medians, as macros for median_network.cl.

A column is a window's voxels at one X. Each is sorted once, for all the windows that hold it. A window then merges all
but one of its columns, and picks the median from those two sorted lists. Merging is Batcher's odd-even merge.
"""

import functools
from collections.abc import Sequence

# The voxels in a column, and the columns.
WINDOWS = (3, 3), (5, 5), (7, 7), (9, 3), (25, 5)


class _Network:
    """Keys are named by C expressions."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[str, str, str]] = {}

    def step(self, function: str, a: str, b: str) -> str:
        name = f"k{len(self._steps)}"
        self._steps[name] = function, a, b
        return name

    def merged(self, a: Sequence[str], b: Sequence[str]) -> list[str]:
        if not a or not b:
            return [*a, *b]
        if len(a) == len(b) == 1:
            return [self.step("LOWER", a[0], b[0]), self.step("HIGHER", a[0], b[0])]
        (first, *evens), odds = self.merged(a[::2], b[::2]), self.merged(a[1::2], b[1::2])
        pairs = [key for odd, even in zip(odds, evens) for key in self.merged([odd], [even])]
        return [first, *pairs, *evens[len(odds) :], *odds[len(evens) :]]

    def all_merged(self, lists: Sequence[list[str]]) -> list[str]:
        half = len(lists) // 2
        return self.merged(self.all_merged(lists[:half]), self.all_merged(lists[half:])) if half else lists[0]

    def macro(self, name: str, results: Sequence[str]) -> str:
        """It has only the steps that reach a result."""
        needed, lines = set(results), [f"PUT({number}, {key});" for number, key in enumerate(results)]
        for key, (function, a, b) in reversed(self._steps.items()):
            if key in needed:
                needed |= {a, b}
                lines.insert(0, f"Keys {key} = {function}({a}, {b});")
        return f"#define {name} {' '.join(lines)}\n"


def _sorting(depth: int) -> str:
    network = _Network()
    return network.macro(f"SORT_{depth}", network.all_merged([[f"VOXEL({row})"] for row in range(depth)]))


def _selecting(depth: int, width: int) -> str:
    network, middle = _Network(), depth * width // 2
    last, *others = [[f"RANKED({column}, {rank})" for rank in range(depth)] for column in range(width)]
    rest = network.all_merged(others)
    # The median is the least of the greatest keys, over every way to take just over half from the two lists' starts.
    greatest = [network.step("HIGHER", key, rest[middle - 1 - rank]) for rank, key in enumerate(last)]
    median = functools.reduce(functools.partial(network.step, "LOWER"), greatest, rest[middle])
    return network.macro(f"SELECT_{depth}", [median])


@functools.cache
def source() -> str:
    listed = " ".join(f"F({depth}, {width})" for depth, width in WINDOWS)
    return f"#define EACH_WINDOW(F) {listed}\n" + "".join(_sorting(each[0]) + _selecting(*each) for each in WINDOWS)
