"""Images that a sample lacks and a step will make. Until then each is an array of zeros that takes no memory."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .._geometry.box import lift
from . import arrays, carried_geometry, containers
from .sample import Sample, target_at


def with_blanks(sample: Sample, targets: Any, keys: Iterable[Hashable]) -> Sample:
    value = sample.value
    missing = [key for key in keys if not any(entry.path[:1] == (key,) for entry in sample.arrays)]
    if not (missing and sample.arrays):
        return sample
    if not isinstance(value, Mapping):
        raise InvalidInput(
            f"Synthesize adds the entry {missing[0]!r}, so the sample must be a dict, such as {{'label': label}}"
        )
    first, blanks = sample.arrays[0], {}
    for key in missing:
        target: Any = target_at(targets, (key,))
        zoom, grid = target._zoom_on(first.spatial), lift(first.grid, 1)
        sizes = dict(zip(first.spatial[::-1], (zoom.of_shape(grid) if zoom else grid)[::-1]))
        sizes["T"] = max(entry.size_of("T") for entry in sample.arrays)
        shape = [sizes.get(axis, 1) for axis in target.axes or sample.axes]
        zeros = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), shape, [0] * len(shape))
        blanks[key] = arrays.hand_back(zeros, "float32", first.is_tensor)
        if carried_geometry.is_meta_tensor(first) and first.affine is not None and zoom == first.zoom:
            blanks[key] = carried_geometry.with_affine(blanks[key], type(first.source), first.source, first.affine)
    whole = sample.like(containers.mapping_like(value, {**value, **blanks}))
    whole.blanks = tuple(missing)
    return whole
