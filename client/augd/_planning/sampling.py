"""How an entry is sampled between voxels."""

from augd_protocol import plan

from .._geometry.run import Run
from .._samples.targets import Image, Label, Target


def sampling_method(target: Target) -> plan.Method:
    if isinstance(target, Label):
        return "vote" if target.smooth else "nearest"
    return target.interpolation if isinstance(target, Image) else "linear"


def interpolates(method: plan.Method, run: Run) -> bool:
    """Whether the run blends values, and does not just copy their bits."""
    return run.whole_voxels is None and method in ("linear", "cubic")
