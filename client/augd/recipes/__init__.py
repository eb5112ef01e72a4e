"""The training augmentation of nnU-Net, StarDist, Cellpose and SynthSeg, as ready-made pipelines.

Each function returns an ordinary `Pipeline` of public transforms. To change one, build a new pipeline from its
`transforms`, `axes` and `targets`, or `save` it and edit the file.
"""

from ._cells import cellpose, stardist
from ._nnunet import nnunet, nnunet_da5
from ._synthseg import synthseg

__all__ = ["cellpose", "nnunet", "nnunet_da5", "stardist", "synthseg"]

# Users' pickles then hold only public names, and private modules are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
