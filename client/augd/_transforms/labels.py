"""Steps that read or change a label's ids."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from augd_protocol import plan
from augd_protocol.plan import MAX_ROW

from .._declaring import configuration
from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, Nothing, RelabelStep, Row
from .._geometry.box import Box, Triple
from .._planning.effects import Pointwise, groups_of, rows_for, unchanged
from .._planning.planned_array import PlannedArray
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .._samples.sample import Sample
from .._samples.targets import Label
from .intensity import Intensity, Selective
from .parameters import is_whole


@configuration
class Relabel(Selective):
    """Replaces ids in labels.

    All ids are replaced at once, so `{1: 2, 2: 1}` exchanges two classes. Ids that are not listed stay as they are. Use
    it to merge classes, or to make a label's fill into background, as in `Relabel({-1: 0})`.

    The label keeps its dtype, which must be able to hold the new ids. The spatial transforms on either side of it are
    not fused, so list it before or after all of them.

    Args:
        ids: A dict from old ids to new ids, or a list of `(old, new)` pairs. It may have up to 8,192 of them.
        only: The keys of the labels to change. By default it changes all labels.
        p: The probability that the transform is applied.

    Examples:
        >>> label = np.array([[0, 1, 2, 3]], np.uint8)
        >>> aug = augd.Pipeline([augd.Relabel({2: 1, 3: 2})], axes="YX")
        >>> print(aug({"label": label})["label"])
        [[0 1 1 2]]
    """

    ids: Mapping[int, int] | Sequence[tuple[int, int]]

    _fixed_by = ()

    def _validate(self) -> None:
        pairs = tuple(self.ids.items()) if isinstance(self.ids, Mapping) else self.ids
        valid = isinstance(pairs, tuple) and all(
            isinstance(pair, tuple) and len(pair) == 2 and all(map(is_whole, pair)) for pair in pairs
        )
        if not valid or len(dict(pairs)) != len(pairs) or len(pairs) > MAX_ROW:
            self._fail(f"ids must map up to {MAX_ROW} different whole numbers to whole numbers, such as {{-1: 0}}")
        self._set("ids", pairs)

    @property
    def _step(self) -> RelabelStep:
        return RelabelStep(list(dict(self.ids).items()), self._names)

    def _acts_on(self, entry: ArrayEntry) -> bool:
        return self._step.applies_to(entry)

    def _draw(self, builder: DrawBuilder) -> None:
        builder.add(self._step)
        builder.note(self, ids=self._step.pairs)


class _Masking(Pointwise[Nothing]):
    """An operation on the voxels where the step's reference, a label, has the id `step.number`."""

    reference_argument = ("label", Label)
    renews_values = False

    def reads_of_reference(self, box: Box, grid: Triple) -> Box:
        return box

    def emit(self, step: IntensityStep, image: PlannedArray, reference: PlannedArray | None, inputs: list[int]) -> None:
        assert reference is not None
        rows, groups = rows_for(step, image.entry), groups_of(image.entry, step.per)
        if dtypes.holds(reference.dtype, step.number):
            bits = dtypes.scalar(step.number, reference.dtype).tobytes()
            label, origin = reference.on_grid_of(image)
            image.add_operation(plan.Operation(self.operation, rows, groups, [label], bits=bits, origin=origin))


@configuration
class ZeroWhere(Intensity):
    """Sets images to 0 wherever a label has a given id.

    The result is `np.where(label == value, 0, x)`. List it last, to clear the background again after noise and other
    intensity transforms have changed it. nnU-Net does that outside the brain, with `ZeroWhere("label", -1)`.

    It is an intensity transform, so an integer image comes back as float32.

    Args:
        label: The key of a label. If that has several channels, the first is used.
        value: The id at which the images become 0.
        channels: The indices along C of the channels to change. By default it changes all channels.
        only: The keys of the images to change. By default it changes all images.
        per: It must stay `None`, since nothing is drawn or measured. Use `channels`.
        p_channel: It must stay 1.
        p: The probability that the transform is applied.

    Examples:
        >>> image = np.array([[5, 6, 7, 8]], np.float32)
        >>> sample = {"image": image, "mask": np.array([[0, 1, 1, 0]])}
        >>> aug = augd.Pipeline([augd.ZeroWhere("mask", 0)], axes="YX")
        >>> print(aug(sample)["image"])
        [[0. 6. 7. 0.]]
    """

    label: Hashable
    value: int
    channels: Sequence[int] | None = None

    _effect = _Masking("mask", Nothing, at_zoom=unchanged)
    _fixed_by = ()

    def _validate(self) -> None:
        if not is_whole(self.value):
            self._fail(f"value must be a label's id, which is a whole number, not {self.value!r}")
        listed = isinstance(self.channels, tuple) and all(is_whole(index) and index >= 0 for index in self.channels)
        if self.channels is not None and not listed:
            self._fail(f"channels must list indices of 0 or more, not {self.channels!r}")
        if self.per is not None:
            self._fail("`per` has no effect, since nothing is drawn or measured: choose channels with `channels`")

    def _check_entries(self, sample: Sample) -> None:
        super()._check_entries(sample)
        if self.channels and max(self.channels) >= (count := self._counts(sample, "C")[1]):
            self._fail(f"channels={self.channels} goes past the image's last channel: use indices below {count}")

    def _row(self, builder: DrawBuilder, shown: list[Any]) -> Row:
        """For a channel beyond those that `_draw` has listed."""
        return None

    def _draw(self, builder: DrawBuilder) -> None:
        rows: list[Row] = [[]]
        if self.channels is not None:
            count = max(self._counts(builder.sample, "C")[1], max(self.channels, default=0) + 1)
            rows = [[] if channel in self.channels else None for channel in range(count)]
        per = "" if self.channels is None else "C"
        self._add_step(IntensityStep(self._effect.kind, [rows], per, per, self._names, self.label, self.value), builder)
        builder.note(self, label=self.label, value=self.value)
