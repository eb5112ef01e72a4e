"""TorchIO: a transform that runs a pipeline on a subject's images together.

Like every adapter, it imports only augd's public names and `_seam`.
"""

from ._transform import Augment

__all__ = ["Augment"]

Augment.__module__ = __name__  # which users' pickles then name
