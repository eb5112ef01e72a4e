"""MONAI: a pipeline as a dictionary transform that keeps affines true, and a converter for a Compose.

Like every adapter, it imports only augd's public names and `_seam`.
"""

from ._convert import convert
from ._transform import Augmentd

__all__ = ["Augmentd", "convert"]

Augmentd.__module__ = __name__  # which users' pickles then name
