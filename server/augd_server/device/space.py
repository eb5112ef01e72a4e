"""Which stretches of a range of addresses are free."""

import bisect
from collections.abc import Iterable


class Space:
    def __init__(self, size: int) -> None:
        self._gaps = [(0, size)]  # each one's start and stop, in order

    def has_room(self, size: int) -> bool:
        return any(stop - start >= size for start, stop in self._gaps)

    def take(self, size: int, *, from_top: bool) -> int:
        """The start of the lowest or the highest stretch of that size. There must be room."""
        numbers = range(len(self._gaps))[:: -1 if from_top else 1]
        number = next(each for each in numbers if self._gaps[each][1] - self._gaps[each][0] >= size)
        start, stop = self._gaps[number]
        rest = (start, stop - size) if from_top else (start + size, stop)
        self._gaps[number : number + 1] = [rest] if stop - start > size else []
        return stop - size if from_top else start

    def release(self, start: int, size: int) -> None:
        stop, number = start + size, bisect.bisect(self._gaps, (start,))
        if number < len(self._gaps) and self._gaps[number][0] == stop:
            _, stop = self._gaps.pop(number)
        if number and self._gaps[number - 1][1] == start:
            number -= 1
            start, _ = self._gaps.pop(number)
        self._gaps.insert(number, (start, stop))


def longest_gap(size: int, taken: Iterable[tuple[int, int]]) -> int:
    """Between stretches of a range, each of which is a start and a size."""
    longest = stop = 0
    for start, length in sorted(taken):
        longest, stop = max(longest, start - stop), start + length
    return max(longest, size - stop)
