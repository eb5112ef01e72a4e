"""An image passed through a shallow network with random weights."""

import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from augd_protocol import plan
from augd_protocol.errors import InvalidInput

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep
from .._geometry.box import Box, Triple
from .._geometry.links import Singles
from .._planning.effects import Effect, groups_of, rows_for, unchanged
from .._planning.planned_array import PlannedArray
from .._samples.entries import ArrayEntry
from .intensity import Drawn, Intensity
from .parameters import is_whole
from .synthesis import SEEDS

_LEAK = 0.01
_MOST_KEPT = 64  # hidden channels of all networks, beyond which a larger kernel might not fit in the header


class _Network(NamedTuple):
    seed: float
    channels: float
    blend: float
    sizes: list[float]  # of each layer's kernel


def layers_of(network: Any, channels: int, grid: Triple) -> list[tuple[Singles, Singles]]:
    """For an image with that many channels, each layer's weights as (outputs, inputs, Z, Y, X), and its biases."""
    widths = channels, *[int(network.channels)] * (len(network.sizes) - 1), channels
    shapes, starts, pairs = _layout(widths, tuple(network.sizes), tuple(n > 1 for n in grid))
    # Unlike a Generator's numbers, raw ones are the same in every release.
    first, second = (np.random.PCG64(int(network.seed)).random_raw(pairs.size)[pairs] + 0.5) / 2.0**64
    normal = (np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second)).astype(np.float32)
    return [
        (normal[start + shape[0] : stop].reshape(shape), normal[start : start + shape[0]])
        for shape, start, stop in zip(shapes, starts, starts[1:])
    ]


@functools.lru_cache(maxsize=16)
def _layout(
    widths: tuple[int, ...], sizes: tuple[float, ...], is_long: tuple[bool, ...]
) -> tuple[list[tuple[int, ...]], list[int], Any]:
    """Each layer's shape, where its numbers start, and the two raw numbers that each is made from."""
    shapes = [
        (outputs, inputs, *(int(size) if each else 1 for each in is_long))
        for inputs, outputs, size in zip(widths, widths[1:], sizes)
    ]
    starts = [0, *itertools.accumulate(math.prod(shape) + shape[0] for shape in shapes)]
    pairs = [np.arange(2 * start, 2 * stop).reshape(2, -1) for start, stop in itertools.pairwise(starts)]
    return shapes, starts, np.hstack(pairs)


class _Convolving(Effect[_Network]):
    measures = True

    def may_give_signs(self, step: IntensityStep) -> bool:
        return True

    def outline(self, step: IntensityStep) -> Hashable:
        drawn = self.drawn(step)
        if not drawn or len(drawn) * drawn[0].channels > _MOST_KEPT:
            return None
        return drawn[0].channels, len(drawn[0].sizes), *[tuple(map(bool, frame)) for frame in step.rows]

    def reads(self, step: IntensityStep, box: Box, grid: Triple) -> Box:
        return Box.of(grid)

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        entry, job, groups = image.entry, image.job, groups_of(image.entry, step.per)
        mixed = 1 if "C" in step.per else entry.size_of("C")
        networks = self.by_group(step, entry)
        if not (some := next(filter(None, networks), None)):
            return
        if mixed > plan.MAX_MIXED:
            raise InvalidInput(
                f"RandomConvolution mixes up to {plan.MAX_MIXED} channels, and {entry.name} has {mixed}: write per='C'"
            )
        image.add_operation(plan.Operation("linear", [[1, 0]]))  # to float32
        before, (plain, last) = image.statistics(groups), image.advance("float32")
        source, widths = plain, [mixed, *[int(some.channels)] * (len(some.sizes) - 1), mixed]
        for number, (width, outputs) in enumerate(itertools.pairwise(widths)):
            side = int(max(each.sizes[number] for each in networks if each))
            taps = side ** sum(n > 1 for n in image.shape)
            job.make_room_for_weights(len(networks) * outputs * width * taps // 2, "RandomConvolution")
            is_last, shape = number == len(some.sizes) - 1, (entry.channels // mixed * outputs, *image.shape)
            target = last if is_last else job.add_array("float32", shape)
            leak, blocks = 1 if is_last else _LEAK, plan.Groups(1, groups.count)
            renew = functools.partial(self._with_weights, number, mixed, image.shape)
            blank = plan.Convolution(source, target, width, (1, 1, 1), b"", leak, blocks)
            job.stages.append(image.renewed_by(renew, renew(blank, step, entry)))
            source = target
        blend = self._with_blends(plan.Operation("sharpen", [], groups, [plain]), step, entry)
        image.add_operation(image.renewed_by(self._with_blends, blend))
        rows: list[list[float] | None] = [[] if each else None for each in networks]
        image.add_operation(plan.Operation("match_norm", rows, groups, [image.statistics(groups), before]))

    def _with_weights(
        self, number: int, mixed: int, grid: Triple, stage: plan.Convolution, step: IntensityStep, entry: ArrayEntry
    ) -> plan.Convolution:
        layers = [each[number] for each in self._networks(tuple(map(_frozen, rows_for(step, entry))), mixed, grid)]
        shape = max([weights.shape for weights, _ in layers])
        return replace(stage, size=shape[2:], weights=b"".join([_as_rows(*layer, shape) for layer in layers]))

    @functools.lru_cache(maxsize=1)  # noqa: B019, as each layer's stage asks for them, and an effect is never freed
    def _networks(self, rows: tuple[Any, ...], mixed: int, grid: Triple) -> list[list[tuple[Singles, Singles]]]:
        some = next(filter(None, rows))
        return [layers_of(self.read(row or some), mixed, grid) for row in rows]

    def _with_blends(self, operation: plan.Operation, step: IntensityStep, entry: ArrayEntry) -> plan.Operation:
        return replace(operation, rows=[[-each.blend if each else 0] for each in self.by_group(step, entry)])


def _frozen(row: list[float] | None) -> tuple[float, ...]:
    return tuple(row or ())


def _as_rows(weights: Singles, biases: Singles, shape: tuple[int, ...]) -> bytes:
    """For each output, its bias and then its weights, which zeros surround up to `shape`."""
    if weights.shape != shape:
        weights = np.pad(weights, [((wanted - n) // 2,) * 2 for wanted, n in zip(shape, weights.shape)])
    return np.concatenate((biases[:, None], weights.reshape(len(weights), -1)), 1, dtype="<f4").tobytes()


@configuration
class RandomConvolution(Intensity):
    """Gives an image a random texture and contrast, by a shallow network with random weights.

    This is the global intensity non-linear augmentation (GIN) of Ouyang et al., 2022, for training on one modality or
    scanner and testing on others. Each layer has a kernel of 1 or 3 voxels, standard normal weights and biases, and
    but for the last a leaky ReLU. The image's edge voxels are repeated beyond it. The result is
    `a * network(x) + (1 - a) * x` for a uniform `a`, scaled to the root mean square of `x`.

    It mixes up to 64 channels, and may give values of either sign. The biases suit values near 1, so list it after
    `Normalize`. A NaN or an infinity spreads to its neighbours.

    Args:
        layers: The number of convolutions, from 1 to 8.
        channels: The number of channels between them, from 1 to 64.
        only: The keys of the images to change. By default it changes all images.
        per: `"C"`, `"T"` or `"TC"` gives each channel, time point or both its own network. Channels are then not mixed
            if it has C.
        p_channel: With `per`, the probability that each channel or time point is changed.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
        >>> result = augd.Pipeline([augd.RandomConvolution()], axes="YX")(image)
        >>> np.allclose(result, image), bool(np.isclose(np.linalg.norm(result), np.linalg.norm(image), 1e-4))
        (False, True)
    """

    layers: int = 4
    channels: int = 2

    _effect = _Convolving("random_convolution", _Network, at_zoom=unchanged)

    def _validate(self) -> None:
        for name, most in (("layers", 8), ("channels", plan.MAX_MIXED)):
            if not (is_whole(count := getattr(self, name)) and 1 <= count <= most):
                self._fail(f"{name} must be a whole number from 1 to {most}, not {count!r}")

    def _draw_values(self, builder: DrawBuilder) -> Drawn:
        rng = builder.rng
        sizes = [3 if each < 0.5 else 1 for each in rng.random(self.layers).tolist()]
        network = _Network(int(rng.integers(SEEDS)), self.channels, rng.random(), [*sizes])
        return Drawn(network, {"seed": network.seed, "sizes": sizes, "blend": network.blend})
