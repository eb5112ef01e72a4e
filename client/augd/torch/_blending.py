"""Sums the scores of patches, holding only those that a part of the result still needs.

The model's grid is cut into cells. A cell is made when a patch first touches it, and its memory goes to another once
the last part that reads it is done. If those that are alive together would pass a limit, the parts are divided into
groups that start afresh, so the patches along a division run twice.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .._for_adapters import AnyArray, Box
from ._patches import Index, Patches, common, within

_MOST_BYTES = 2**30
_CELL, _FLAT_CELL = (8, 48, 192), (1, 192, 384)
_NEVER = np.iinfo(np.int32).max


class Part(NamedTuple):
    box: Box  # of the result
    reads: Box  # of the model's grid


class Blender:
    """A lazy array of the blended scores, as (C, *spatial). It holds those of the part that `parts` has just given."""

    dtype = np.dtype(np.float32)

    def __init__(self, patches: Patches, ndim: int, first: torch.Tensor) -> None:
        """`first` has the scores of the first patch."""
        self.shape = (first.shape[1], *patches.grid[-ndim:])
        self._patches, self._device = patches, first.device
        self._first: torch.Tensor | None = first
        self._cell = tuple(map(min, _FLAT_CELL if patches.size[0] == 1 else _CELL, patches.grid))
        self._counts = [-(-length // side) for length, side in zip(patches.grid, self._cell)]
        self._cells: dict[Index, torch.Tensor] = {}
        self._spare: list[torch.Tensor] = []

    def parts(
        self, parts: list[Part], scores_of: Callable[[Sequence[Index]], torch.Tensor], batch_size: int
    ) -> Iterator[Part]:
        """`scores_of` gives (N, C, Z, Y, X) for some patches."""
        for group, needed_by, last_reader in self._groups(parts):
            order = np.argsort(needed_by, axis=None, kind="stable")[: np.count_nonzero(needed_by < _NEVER)]
            queue: list[Index] = list(zip(*(each.tolist() for each in np.unravel_index(order, needed_by.shape))))
            done = 0
            for number, part in enumerate(group):
                while done < len(queue) and needed_by[queue[done]] <= number:
                    known, self._first = None if any(queue[done]) else self._first, None
                    batch = queue[done : done + (batch_size if known is None else 1)]
                    for index, scores in zip(batch, scores_of(batch) if known is None else known):
                        self._add(index, scores, last_reader, number)
                    done += len(batch)
                yield part
                for cell in self._cells_in(part.reads):
                    if last_reader[cell] == number:
                        self._spare.append(self._cells.pop(cell))

    def __getitem__(self, window: tuple[slice, ...]) -> AnyArray:
        channels, *ranges = (cut.indices(length)[:2] for cut, length in zip(window, self.shape))
        shape = [stop - start for start, stop in (channels, *ranges)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        values = self.read(Box.spanning([(0, 1), *ranges][-3:]))
        return values[slice(*channels)].reshape(shape)

    def read(self, box: Box) -> AnyArray:
        values = torch.empty((self.shape[0], *box.shape), dtype=torch.float32, device=self._device)
        for cell in self._cells_in(box):
            own = self._box_of(cell)
            shared = common(box, own)
            values[:, *within(shared, box)] = self._cells[cell][:, *within(shared, own)]
        return values.cpu().numpy()

    def _add(self, index: Index, scores: torch.Tensor, last_reader: AnyArray, number: int) -> None:
        box = self._patches.box_of(index)
        z, y, x = (torch.from_numpy(each).to(self._device) for each in self._patches.weights_of(index))
        weights = z[:, None, None] * (y[:, None] * x)
        for cell in self._cells_in(box):
            if last_reader[cell] < number:
                continue
            if cell not in self._cells:
                self._cells[cell] = self._new_cell()
            own = self._box_of(cell)
            shared = common(box, own)
            window = within(shared, box)
            self._cells[cell][:, *within(shared, own)].addcmul_(scores[:, *window], weights[window])

    def _new_cell(self) -> torch.Tensor:
        if self._spare:
            return self._spare.pop().zero_()
        return torch.zeros((self.shape[0], *self._cell), dtype=torch.float32, device=self._device)

    def _groups(self, parts: list[Part]) -> Iterator[tuple[list[Part], AnyArray, AnyArray]]:
        """Each with the first part that needs each patch, and the last that reads each cell."""
        parts = sorted(parts, key=lambda part: [cut.stop for cut in self._patches.touching(part.reads)])
        needed_by, last_reader = np.full(self._patches.counts, _NEVER), np.full(self._counts, -1)
        for number, part in enumerate(parts):
            needs = needed_by[self._patches.touching(part.reads)]
            np.minimum(needs, number, out=needs)
            last_reader[self._window(part.reads)] = number
        halves = self._halves(parts) if self._most_bytes(needed_by, last_reader) > _MOST_BYTES else []
        for half in halves:
            yield from self._groups(half)
        if not halves:
            yield parts, needed_by, last_reader

    def _most_bytes(self, needed_by: AnyArray, last_reader: AnyArray) -> int:
        made_by: AnyArray = np.full(self._counts, _NEVER)
        for index in map(tuple, np.argwhere(needed_by < _NEVER).tolist()):
            made = made_by[self._window(self._patches.box_of(index))]
            np.minimum(made, needed_by[index], out=made)
        is_read, length = last_reader >= 0, last_reader.max() + 2
        changes = np.bincount(made_by[is_read], minlength=length) - np.bincount(
            last_reader[is_read] + 1, minlength=length
        )
        return int(changes.cumsum().max()) * self.shape[0] * math.prod(self._cell) * self.dtype.itemsize

    def _halves(self, parts: list[Part]) -> list[list[Part]]:
        """Not along the first axis, on which cells are dropped anyway. None if they would share most patches."""
        starts = np.array([part.reads.start for part in parts])
        spreads = np.ptp(starts, axis=0)[1:] / self._patches.size[1:]
        if spreads.max() < 1:
            return []
        along = starts[:, 1 + spreads.argmax()]
        is_low = along <= (along.min() + along.max()) / 2
        return [list(itertools.compress(parts, each)) for each in (is_low, ~is_low)]

    def _window(self, box: Box) -> tuple[slice, ...]:
        return tuple(slice(start // side, -(-stop // side)) for (start, stop), side in zip(box.ranges, self._cell))

    def _cells_in(self, box: Box) -> Iterator[Index]:
        return itertools.product(*(range(cut.start, cut.stop) for cut in self._window(box)))

    def _box_of(self, cell: Index) -> Box:
        return Box.spanning([(at * side, (at + 1) * side) for at, side in zip(cell, self._cell)])
