"""augmend 0.1.3's interface on an augd server: write `from augd import augmend` in place of `import augmend`.

Parameters are drawn here, in the order that augmend draws them, so a seed means what it means there. Steps that
interpolate, filter or make noise then run as a pipeline. The others are single NumPy operations, which cost less
than a request would. Like every adapter, this imports only augd's public names and `_seam`.
"""

from . import transforms
from ._chains import Augmend, Choice
from .transforms import (
    AdditiveNoise,
    BaseTransform,
    ChoiceTransform,
    ConcatenateTransform,
    CutOut,
    DropEdgePlanes,
    DropPlanes,
    Elastic,
    Flip,
    FlipRot90,
    GaussianBlur,
    Identity,
    IntensityScaleShift,
    IsotropicScale,
    Lambda,
    RandomCrop,
    Rotate,
    Scale,
    Shift,
    TransformTree,
)

__all__ = [
    "AdditiveNoise",
    "Augmend",
    "BaseTransform",
    "Choice",
    "ChoiceTransform",
    "ConcatenateTransform",
    "CutOut",
    "DropEdgePlanes",
    "DropPlanes",
    "Elastic",
    "Flip",
    "FlipRot90",
    "GaussianBlur",
    "Identity",
    "IntensityScaleShift",
    "IsotropicScale",
    "Lambda",
    "RandomCrop",
    "Rotate",
    "Scale",
    "Shift",
    "TransformTree",
]

# Users' pickles then hold only public names, and private modules are free to move.
for _name in (*transforms.__all__, "Augmend", "Choice"):
    globals()[_name].__module__ = __name__
