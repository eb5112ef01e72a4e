"""Use augd inside TorchIO.

`Augment` runs a pipeline on all the images of a `Subject` together.
"""

import torchio as _torchio

if int(_torchio.__version__.partition(".")[0]) >= 2:
    raise ImportError(
        f"augd.torchio needs TorchIO 1, and {_torchio.__version__} is installed, whose transforms and subjects have "
        'another interface: run `pip install "torchio<2"`'
    )

from ._transform import Augment

__all__ = ["Augment"]

Augment.__module__ = __name__  # which users' pickles then name
