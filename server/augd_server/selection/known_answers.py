"""A small job for every kernel, with its answer from NumPy. Drivers have been seen to compile and then give garbage."""

import concurrent.futures
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from augd_protocol import plan
from augd_protocol.errors import DeviceError

from ..device.backend import Backend
from ..device.interface import Device
from ..device.transfer import Channel
from ..execution.threads import in_thread
from ..kernels.profiles import Profile
from . import rehearsal, transfers

Array = npt.NDArray[Any]
_Check = Callable[[Backend, Channel], None]

# Rows of whole vectors, at the border and inside, and a part of one.
_SHAPE = (1, 5, 6, 29)
_SHIFT = (0.25, -0.375, 0.625)
_TOLERANCE = 1e-3
_MEMORY = 2**24
# Threefry-2x32-20 under the key (1, 2), as normal variates for the first voxels of a frame.
_NOISE = (-1.8800, -0.2260, -0.6289, 0.3036, -1.7386, 0.1608, 0.3463, -0.9710, 0.2345)


class Question(NamedTuple):
    """Arrays are numbered through `inputs` and on through `answers` and `temporaries`. NaN is not checked."""

    about: str
    inputs: list[Array]
    stages: list[plan.Stage]
    answers: list[Array]
    temporaries: tuple[Array, ...] = ()
    interleaved: bool = False  # then inputs and answers are given as (Z, Y, X, channels)

    @property
    def job(self) -> plan.Job:
        def declare(array: Array, role: Literal["input", "output"]) -> plan.Array:
            shape = np.moveaxis(array, 3, 0).shape if self.interleaved else array.shape
            return plan.Array(array.dtype.name, shape, role, interleaved=self.interleaved)

        arrays = [declare(array, "input") for array in self.inputs]
        arrays += [declare(array, "output") for array in self.answers]
        arrays += [plan.Array(array.dtype.name, array.shape, "temporary") for array in self.temporaries]
        return plan.Job(arrays, self.stages)


def check(device: Device, profile: Profile) -> None:
    """Drives the device as a server does: in parts of one block, and from several threads at once."""
    backend = Backend(device, profile, 1, _MEMORY, in_one_block=True)
    checks: list[_Check] = [functools.partial(_ask, question) for question in questions()]
    checks += [transfers.check_gather] if backend.direct else [transfers.check_gather, transfers.check_copies]

    def work(channel: Channel, share: list[_Check]) -> None:
        try:
            for each in share:
                each(backend, channel)
        finally:
            channel.recover()

    count = 1 if backend.direct else 2
    threads = [in_thread(functools.partial(work, Channel(backend), checks[number::count])) for number in range(count)]
    concurrent.futures.wait(threads)
    for thread in threads:
        thread.result()


def _ask(question: Question, backend: Backend, channel: Channel) -> None:
    for frame, answer in zip(rehearsal.run(backend, channel, question.job, question.inputs).frames, question.answers):
        with np.errstate(invalid="ignore"):
            error = np.abs(frame.view(answer.dtype).astype(np.float64) - answer.ravel())
        if not ((error <= _TOLERANCE) | np.isnan(answer.ravel())).all():
            raise DeviceError(f"{backend.info.name} gave a wrong result for {question.about}")


def questions() -> Iterator[Question]:
    counts = np.arange(np.prod(_SHAPE)).reshape(_SHAPE)
    image, label = (counts**2 % 17).astype(np.float32), (counts % _SHAPE[3] // 3).astype(np.uint8)
    yield from _about_warps(image, label)
    yield from _about_intensity(image, label)
    yield from _about_fusion(image)
    yield from _about_interleaving(image)
    yield from _about_ranks_and_mixtures(image[:, :2, :3])


def _about_warps(image: Array, label: Array) -> Iterator[Question]:
    def nearest(array: Array) -> Array:
        return _shifted(array, lambda distance: distance < 0.5)

    def linear(array: Array) -> Array:
        return _shifted(array, lambda distance: np.maximum(1 - distance, 0))

    def catmull_rom(d: Array) -> Array:
        return np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (d < 2) * (((2.5 - 0.5 * d) * d - 4) * d + 2))

    def spline(sign: int) -> plan.Spline:
        """The same everywhere, so that it shifts, and its inverse shifts back."""
        control = np.tile(np.multiply(sign, _SHIFT), 5**3).astype("<f4").tobytes()
        return plan.Spline((5, 5, 5), control, (0.5, 0.4, 0.07), (0, 0, 0), inverse=sign < 0)

    def affine(scale: float, shift: plan.Vector = (0, 0, 0), shear: float = 0) -> plan.Affine:
        return plan.Affine(np.column_stack([scale * np.eye(3) + shear, shift]).ravel().tolist())

    wide = (image * 512).astype(np.int16)  # every weight is a multiple of 1/512
    inputs = [image, label, wide]
    layers = [plan.Layer(0, 3, "linear"), plan.Layer(0, 4, "cubic"), plan.Layer(1, 5, "nearest")]
    layers += [plan.Layer(1, 6, "vote"), plan.Layer(2, 7, "linear")]
    answers = [linear(image), _shifted(image, catmull_rom), nearest(label), nearest(label), linear(wide)]
    chains: dict[str, list[plan.Link]] = {
        "an affine warp": [affine(1, _SHIFT, 1e-12)],  # off the axes, for the general kernel
        "a warp along the axes": [affine(1, _SHIFT)],
        "an elastic warp": [spline(1), affine(1)],
        "an inverse warp": [spline(-1), affine(1)],
    }
    for about, links in chains.items():
        yield Question(about, inputs, [plan.Warp(links, "nearest", layers)], answers)
    # A constant border has loops of its own on a GPU, and a reflecting one on a CPU.
    inputs = [image, label, wide.astype(np.uint16), (image % 3).astype(np.uint8)]
    layers = [plan.Layer(0, 4, "linear"), plan.Layer(1, 5, "nearest"), plan.Layer(2, 6, "linear")]
    layers.append(plan.Layer(3, 7, "vote"))
    borders: dict[plan.Border, Any] = {"constant": "constant", "mirror": "reflect"}
    for border, mode in borders.items():
        padded = [np.pad(array, [(0, 0), (1, 1), (1, 1), (1, 1)], mode) for array in inputs]
        # On the CPU a vote among three ids takes another way than one between two.
        shares = linear(np.concatenate([padded[3] == id_ for id_ in range(3)]).astype(np.float32))
        answers = [linear(padded[0]), nearest(padded[1]), linear(padded[2]), shares.argmax(0)[None].astype(np.uint8)]
        answers = [answer[:, 1:-1, 1:-1, 1:-1] for answer in answers]
        for links in (chains["an affine warp"], chains["an elastic warp"]):
            yield Question(f"a {border} border", inputs, [plan.Warp(links, border, layers)], answers)
    vectors = np.concatenate([image, -image, image + 1])
    yield Question("turning vectors", [vectors], [plan.Turn(0, 1, [spline(1), affine(2)], 3)], [vectors / 2])


def _about_intensity(image: Array, label: Array) -> Iterator[Question]:
    frame = _SHAPE[1:]
    measured = np.full((1, 1, 1, plan.STATISTICS_WIDTH), np.nan, np.float32)
    measured.flat[[0, 1, 2, 5]] = image.size, image.min(), image.max(), image.std()
    stages: list[plan.Stage] = [
        plan.Statistics(0, 1),
        plan.Pointwise(0, 2, [plan.Operation("standardize", [[]], arrays=[1])], frame),
        plan.Pointwise(0, 3, [plan.Operation("gamma", [[0.5, 0]], arrays=[1])], frame),
    ]
    answers = [measured, (image - image.mean()) / image.std(), np.sqrt(image * image.max())]
    yield Question("statistics and gamma", [image], stages, answers)

    ramp = (np.arange(1100) % 256).astype(np.uint8).reshape(1, 1, 1, -1)
    stages = [plan.Pointwise(0, 1, [plan.Operation("linear", [[0.5, 1]])] * 3, ramp.shape[1:])]
    yield Question("a table of values", [ramp], stages, [ramp / np.float32(8) + 1.75])

    noise = np.array(_NOISE, np.float32).reshape(1, 1, 1, -1)
    add_noise = plan.Pointwise(0, 1, [plan.Operation("noise", [[1]], key=(1, 2))], (1, 1, noise.size))
    yield Question("noise", [np.zeros_like(noise)], [add_noise], [noise])

    relabelled = np.where(label == 2, np.uint8(200), label)
    yield Question("replacing ids", [label], [plan.Relabel(0, 1, [(bytes([2]), bytes([200]))])], [relabelled])

    # Too long to share a pass.
    padded = np.pad(image, [(0, 0), (0, 0), (0, 0), (16, 16)], "symmetric")
    blurred = 0.25 * padded[..., :-32] + 0.5 * image + 0.25 * padded[..., 32:]
    yield Question("a blur", [image], [plan.Filter(0, 1, 2, [[0.25, *[0] * 15, 0.5, *[0] * 15, 0.25]])], [blurred])

    thin = np.tile(image[..., :2], (1, 1, 2, 1))  # a CPU transposes rows this short
    lower = thin.take(np.arange(thin.shape[2]) + 1, 2, mode="clip")
    yield Question("a blur of short rows", [thin], [plan.Filter(0, 1, 1, [[0, 0.5, 0.5]])], [(thin + lower) / 2])

    halving = plan.Affine([1, 0, 0, 0, 0, 2, 0, 0.5, 0, 0, 2, 0.5])
    stages = [plan.Filter(0, 2, 1, [[0, 0.5, 0.5]]), plan.Filter(2, 3, 2, [[0, 0, 1]])]
    stages.append(plan.Warp([halving], "nearest", [plan.Layer(3, 1, "linear")]))
    rows = (image[:, :, :4:2] + 2 * image[:, :, 1:5:2] + image[:, :, 2::2]) / 4
    yield Question("antialiasing", [image], stages, [(rows[..., 1::2] + rows[..., 2::2]) / 2], (image, image))

    large, onward = np.tile(image[:, :1], (1, 1, 3, 1)), [[0.0] * 16 + [1.0]]
    turning = plan.Affine([1, 0, 0, 0, 0, 1, 1, 2, 0, 0, 1, 3.5])
    stages = [plan.Filter(0, 2, 1, onward), plan.Filter(2, 3, 2, onward)]
    stages.append(plan.Warp([turning], "nearest", [plan.Layer(3, 1, "linear")]))
    answer = large[:, :, 10:11, 11:13].mean(3, keepdims=True)
    yield Question("antialiasing under a turn", [large], stages, [answer], (large, large))

    middle_plane = np.repeat(image[:, 2:3], frame[0], axis=1)
    yield Question("low resolution", [image], [plan.Coarsen(0, 1, [(1, *frame[1:])], frame)], [middle_plane])

    difference = plan.Convolution(0, 1, 1, (1, 1, 3), np.array([0.5, 1, -1, 0], "<f4").tobytes(), 0.25)
    slopes = 0.5 + image.take(np.arange(frame[2]) - 1, 3, mode="clip") - image
    yield Question("a convolution", [image], [difference], [np.maximum(slopes, slopes / 4)])

    halves = np.full((2, frame[2]), 0.5, "<f4").tobytes()
    pairs = plan.Band(0, 1, 2, np.arange(frame[2], dtype="<i4").tobytes(), halves)
    yield Question("averages", [image], [pairs], [(image + image.take(np.arange(frame[2]) + 1, 3, mode="clip")) / 2])


def _about_fusion(image: Array) -> Iterator[Question]:
    image = np.tile(image[:, :2], (1, 1, 2, 2))  # long enough for a filter's unrolled loop, and to be measured in tiles
    weights, frame, blurred = (0.125, 0.25, 0.625), image.shape[1:], image
    for axis, length in enumerate(frame, start=1):
        taps = (blurred.take(np.arange(length) + step, axis, mode="clip") for step in (-1, 0, 1))
        blurred = np.sum([weight * tap for weight, tap in zip(weights, taps)], axis=0)
    measured = np.full((1, 1, 1, plan.STATISTICS_WIDTH), np.nan, np.float32)
    measured.flat[[0, 1, 2, 5]] = image.size, 2 * blurred.min(), 2 * blurred.max(), 2 * blurred.std()
    flip = plan.Affine(np.column_stack([-np.eye(3), np.subtract(frame, 1)]).ravel().tolist())
    stages: list[plan.Stage] = [
        plan.Filter(0, 3, 0, [list(weights)]),
        plan.Filter(3, 4, 1, [list(weights)]),
        plan.Filter(4, 5, 2, [list(weights)]),
        plan.Pointwise(5, 6, [plan.Operation("linear", [[2, 0]])], frame),
        plan.Statistics(6, 1),
        plan.Pointwise(6, 7, [plan.Operation("linear", [[1, 1]])], frame),
        plan.Warp([flip], "constant", [plan.Layer(7, 2, "nearest")]),
    ]
    yield Question("steps that share a pass", [image], stages, [measured, np.flip(2 * blurred + 1)], (image,) * 5)


def _about_interleaving(image: Array) -> Iterator[Question]:
    for channels, dtype in (2, "int16"), (3, "uint8"), (4, "uint16"), (5, "float32"):
        pixels = np.stack([image[0, :2] + channel for channel in range(channels)], axis=3).astype(dtype)
        scale = plan.Operation("linear", [[channel, 1] for channel in range(channels)], plan.Groups(1, channels))
        stage, answer = plan.Pointwise(0, 1, [scale], _SHAPE[1:]), (pixels * np.arange(channels) + 1).astype(dtype)
        yield Question(f"{channels} interleaved channels", [pixels], [stage], [answer], interleaved=True)
        pixels = np.stack([image[0] * 3 + channel for channel in range(channels)]).astype(np.uint8)
        shift = plan.Affine([1, 0, 0, 0, 0, 1, 1e-12, 0, 0, 0, 1, 1 / 3])  # ever so slightly off the axes
        shifted = ((2 * pixels.astype(int) + pixels.take(np.arange(_SHAPE[3]) + 1, 3, mode="clip")) / 3).round()
        warp = plan.Warp([shift], "nearest", [plan.Layer(0, 1, "linear")])
        pixels, answer = (np.moveaxis(array, 0, 3).astype(np.uint8, "C") for array in (pixels, shifted))
        yield Question(f"a warp of {channels} interleaved channels", [pixels], [warp], [answer], interleaved=True)


def _about_ranks_and_mixtures(image: Array) -> Iterator[Question]:
    # Small, large and square windows are ranked in different ways, and so are whole numbers.
    for height, width, array in (1, 3, image), (1, 51, image), (3, 3, image), (3, 3, image.astype(np.uint8)):
        padded = np.pad(array, [(0, 0), (0, 0), (height // 2,) * 2, (width // 2,) * 2], "symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (1, 1, height, width)).reshape(*image.shape, -1)
        middle = np.sort(windows)[..., height * width // 2]
        yield Question("a median", [array], [plan.Median(0, 1, [(1, height, width)])], [middle])

    thirds = np.arange(101, dtype=np.float32).reshape(1, 1, 1, -1) / 3
    found = np.array([101, 10 / 3, 30, 1 / 6, 0, 0, 0, 0], np.float32).reshape(1, 1, 1, -1)
    yield Question("percentiles", [thirds], [plan.Percentiles(0, 1, (10.5, 90))], [found])

    stages: list[plan.Stage] = [
        plan.Circular(0, axis, axis, [[0.0, 1.0] + [0.0] * (image.shape[1 + axis] - 2)]) for axis in (1, 2)
    ]
    yield Question("a circular filter", [image], stages, [np.roll(image, 1, axis) for axis in (2, 3)])

    line = np.resize(image, (1, 1, 1, 512))  # long enough for a CPU to take its Fourier transform
    shift = plan.Circular(0, 1, 2, [[0.0, 1.0] + [0.0] * 510])
    yield Question("a long circular filter", [line], [shift], [np.roll(line, 1)])

    rgb = np.concatenate([image, 16 - image, image / 2])
    yield Question("hue", [rgb], [plan.Recolor(0, 1, "hue", [[16, 1 / 3, 1]])], [np.roll(rgb, 1, axis=0)])


def _shifted(array: Array, weight_at: Callable[[Array], Array]) -> Array:
    """The array read at _SHIFT past each index, with its edge voxels repeated beyond it."""
    result = array.astype(np.float64)
    for axis, shift in enumerate(_SHIFT, start=1):
        indices = np.arange(array.shape[axis])
        taps = (
            weight_at(np.abs(step - shift)) * result.take(indices + step, axis, mode="clip") for step in range(-2, 3)
        )
        result = np.sum(list(taps), axis=0)
    return result.astype(array.dtype)
