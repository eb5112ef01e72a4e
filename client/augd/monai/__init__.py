"""MONAI: a pipeline as a dictionary transform that keeps affines true, and that Invertd can undo.

Like every adapter, it imports only augd's public names and `_seam`.
"""

from ._transform import Augmentd

__all__ = ["Augmentd"]

Augmentd.__module__ = __name__  # which users' pickles then name
