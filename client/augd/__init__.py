"""Augment images and volumes on a GPU, from any DataLoader worker, through one server.

To follow a sample, start at `_pipeline.py`. `_drawer.py` reads it and draws, and `_run.py` is the driver.
The client may import `augd_protocol`, and never the server.
"""

import importlib
from typing import Any

from augd_protocol import RELEASE
from augd_protocol.errors import AugdError, DeviceError, InvalidInput, LimitExceeded, ServerUnavailable

from . import _stored
from ._draw import Draw
from ._pipeline import Pipeline
from ._samples.locations import Locations, locations
from ._samples.targets import Boxes, Image, Keep, Label, Points, Scores, Target, Vectors
from ._share import share
from ._transforms.base import Transform
from ._transforms.colour import Color, Stain
from ._transforms.control import Compose, Lambda, OneOf
from ._transforms.convolution import RandomConvolution
from ._transforms.crops import CenterCrop, Crop, Pad
from ._transforms.degradation import BiasField, Blur, LowResolution
from ._transforms.erasing import Cutout, DropPlanes
from ._transforms.fields import Deform, Elastic
from ._transforms.labels import Relabel, ZeroWhere
from ._transforms.local import BrightnessGradient, LocalGamma, Median, Sharpen
from ._transforms.matrices import Affine, MatrixTransform, Scale, Shear, Shift
from ._transforms.mri import Ghosting, Gibbs, Motion, Spike
from ._transforms.noise import Noise, RicianNoise, ShotNoise
from ._transforms.normalizing import Normalize
from ._transforms.parameters import LogUniform, Split
from ._transforms.random_crop import RandomCrop
from ._transforms.reorder import Flip, Rot90, Transpose
from ._transforms.resizing import Resample, Resize
from ._transforms.rotation import Rotate
from ._transforms.scaling import Rescale, Window
from ._transforms.synthesis import Synthesize
from ._transforms.values import Brightness, Clip, Contrast, Gamma, HistogramShift
from ._transport.control import status
from ._warning import AugdWarning

__version__ = RELEASE

__all__ = [
    "Affine",
    "AugdError",
    "AugdWarning",
    "BiasField",
    "Blur",
    "Boxes",
    "Brightness",
    "BrightnessGradient",
    "CenterCrop",
    "Clip",
    "Color",
    "Compose",
    "Contrast",
    "Crop",
    "Cutout",
    "Deform",
    "DeviceError",
    "Draw",
    "DropPlanes",
    "Elastic",
    "Flip",
    "Gamma",
    "Ghosting",
    "Gibbs",
    "HistogramShift",
    "Image",
    "InvalidInput",
    "Keep",
    "Label",
    "Lambda",
    "LimitExceeded",
    "LocalGamma",
    "Locations",
    "LogUniform",
    "LowResolution",
    "MatrixTransform",
    "Median",
    "Motion",
    "Noise",
    "Normalize",
    "OneOf",
    "Pad",
    "Pipeline",
    "Points",
    "RandomConvolution",
    "RandomCrop",
    "Relabel",
    "Resample",
    "Rescale",
    "Resize",
    "RicianNoise",
    "Rot90",
    "Rotate",
    "Scale",
    "Scores",
    "ServerUnavailable",
    "Sharpen",
    "Shear",
    "Shift",
    "ShotNoise",
    "Spike",
    "Split",
    "Stain",
    "Synthesize",
    "Target",
    "Transform",
    "Transpose",
    "Vectors",
    "Window",
    "ZeroWhere",
    "locations",
    "recipes",
    "share",
    "status",
]

_stored.register(map(globals().get, __all__))


def __getattr__(name: str) -> Any:
    """Lets the modules that stand on this one, such as `augd.torch`, be used after a plain `import augd`."""
    if name in ("augmend", "io", "monai", "nnunet", "ray", "recipes", "torch", "torchio"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
