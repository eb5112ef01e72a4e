"""Steps that read or change a label's ids."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from augd_protocol.plan import MAX_ROW

from .._drawing.builder import DrawBuilder
from .._drawing.steps import IntensityStep, RelabelStep, Row
from .._planning.effects import Masking
from .._samples.entries import ArrayEntry
from .intensity import Intensity, Selective
from .parameters import is_whole


@dataclass(frozen=True, repr=False, eq=False)
class Relabel(Selective):
    """Replaces ids in every label, all at once. Like an intensity step, it ends a run.

    Example: `Relabel({-1: 0})`, or the same as pairs, `Relabel([(-1, 0)])`.
    """

    ids: Mapping[int, int] | Sequence[tuple[int, int]]

    def _validate(self) -> None:
        pairs = tuple(self.ids.items()) if isinstance(self.ids, Mapping) else self.ids
        valid = isinstance(pairs, tuple) and all(
            isinstance(pair, tuple) and len(pair) == 2 and all(map(is_whole, pair)) for pair in pairs
        )
        if not valid or len(dict(pairs)) != len(pairs) or len(pairs) > MAX_ROW:
            self._fail(f"ids must map up to {MAX_ROW} whole numbers to whole numbers, such as {{-1: 0}}")
        self._set("ids", pairs)

    @property
    def _step(self) -> RelabelStep:
        return RelabelStep(list(dict(self.ids).items()), self._names)

    def _acts_on(self, entry: ArrayEntry) -> bool:
        return self._step.applies_to(entry)

    def _draw(self, builder: DrawBuilder) -> None:
        builder.add(self._step)
        builder.note(self, ids=self._step.pairs)


@dataclass(frozen=True, repr=False, eq=False)
class ZeroWhere(Intensity):
    """Sets images to 0 wherever the entry `label`, in its first channel, equals `value`.

    `channels` limits that to some indices along C.
    """

    label: Hashable
    value: int
    channels: Sequence[int] | None = None

    _effect = Masking("mask")

    def _validate(self) -> None:
        if not is_whole(self.value):
            self._fail(f"value must be a whole number, not {self.value!r}")
        listed = isinstance(self.channels, tuple) and all(is_whole(index) and index >= 0 for index in self.channels)
        if self.channels is not None and not listed:
            self._fail(f"channels must list indices of 0 or more, not {self.channels!r}")
        if self.per is not None:
            self._fail("it draws nothing, so `per` means nothing here: use `channels`")

    def _draw(self, builder: DrawBuilder) -> None:
        rows: list[Row] = [[]]
        if self.channels is not None:
            count = max((entry.size_of("C") for entry in filter(self._acts_on, builder.sample.arrays)), default=1)
            if max(self.channels, default=0) >= count:
                self._fail(f"channels={self.channels} goes past the image's {count}")
            rows = [[] if channel in self.channels else None for channel in range(count)]
        per = "" if self.channels is None else "C"
        builder.add(IntensityStep(self._effect.kind, [rows], per, per, self._names, self.label, self.value))
        builder.note(self, label=self.label, value=self.value)
