"""Use augd inside MONAI.

`convert` speeds up a `Compose` that you already have, and `Augmentd` runs an augd pipeline as a dictionary transform.
"""

from ._collation import collate
from ._convert import convert
from ._transform import Augmentd

__all__ = ["Augmentd", "collate", "convert"]

Augmentd.__module__ = collate.__module__ = __name__  # which users' pickles then name
