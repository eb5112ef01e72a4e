"""The dtypes that an entry has on its way. All of them are decided here.

1. The result has the image's `dtype` if it names one. Otherwise it keeps the entry's, but integers become float32 in
   vectors, and in images that any of the pipeline's intensity steps applies to, fired or not.
2. An entry keeps its bits until a step computes with it. Arithmetic is in float32, and the device reads only dtypes
   that float32 holds exactly, so the host converts any other as it sends it.
3. Values are rounded once: by the last stage if it can write the result's dtype, and otherwise by the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

from augd_protocol import plan

from .._drawing.steps import IntensityStep, Names, PlannedStep, takes_intensity
from .._geometry.run import Run
from .._samples import dtypes
from .._samples.entries import ArrayEntry
from .._samples.targets import Image, Label, Target, Vectors


def is_arithmetic(dtype: str) -> bool:
    return dtypes.on_wire(dtype) in plan.ARITHMETIC_DTYPES


class DtypeRule(NamedTuple):
    start: str  # what the host converts the entry to before the first step
    result: str
    computes: bool  # whether any step does arithmetic on the entry

    @property
    def to_hold_fill(self) -> str:
        """For an entry whose present dtype cannot."""
        return "float32" if self.computes else self.result

    def to_send(self, present: str) -> str:
        return "float32" if self.computes and not is_arithmetic(present) else present

    def to_write_last(self, present: str) -> str:
        """For a stage whose values nothing else reads."""
        return self.result if present == "float32" and self.result in plan.ARITHMETIC_DTYPES else present


def dtype_rule(
    entry: ArrayEntry, steps: Sequence[PlannedStep], intensity_only: Sequence[Names], before_lambda: bool
) -> DtypeRule:
    result = _result_dtype(entry, intensity_only, before_lambda)
    start = _as_float(entry.dtype) if isinstance(entry.target, Vectors) else entry.dtype
    return DtypeRule(start, result, _computes(entry, steps, result))


def _result_dtype(entry: ArrayEntry, intensity_only: Sequence[Names], before_lambda: bool) -> str:
    target = entry.target
    if isinstance(target, Image) and target.dtype is not None:
        if not before_lambda:
            return str(target.dtype)
        # Ahead of a Lambda, nothing may be rounded away that the final dtype would keep.
        if dtypes.is_float(target.dtype) and not dtypes.is_float(entry.dtype):
            return "float64" if target.dtype == "float64" else "float32"
        if (fill := target._fill) != "min" and not dtypes.holds(entry.dtype, fill):
            return _as_float(entry.dtype)
    if isinstance(target, Vectors) or any(takes_intensity(entry, only) for only in intensity_only):
        return _as_float(entry.dtype)
    return entry.dtype


def _as_float(dtype: str) -> str:
    return dtype if dtypes.is_float(dtype) else "float32"


def _computes(entry: ArrayEntry, steps: Sequence[PlannedStep], result: str) -> bool:
    method = sampling_method(entry.target)
    # An image that is on its way to float32 goes early, so that a later run can measure its minimum.
    is_measured = result == "float32" and entry.target._fill == "min"
    for step in steps:
        if isinstance(step, Run) and (
            interpolates(method, entry.own_run(step)) or (is_measured and step is not steps[-1])
        ):
            return True
        if isinstance(step, IntensityStep) and step.applies_to(entry):
            return True
    return False


def sampling_method(target: Target) -> plan.Method:
    if isinstance(target, Label):
        return "vote" if target.smooth else "nearest"
    return target.interpolation if isinstance(target, Image) else "linear"


def interpolates(method: plan.Method, run: Run) -> bool:
    """Whether the run blends values, and does not just copy their bits."""
    return run.whole_voxels is None and method in ("linear", "cubic")
