"""nnU-Net trainers that augment their training patches with augd.

Run `augd nnunet install` once, so that nnU-Net finds them by name. They choose patches with nnU-Net's own code, and
return its own form of batch. Importing this package imports nnunetv2, which must be 2.6 or later.
"""

from .._nnunet_release import too_old_for

if _complaint := too_old_for("nnUNetTrainerAugd"):
    raise ImportError(_complaint)

from ._trainers import AugdMixin, nnUNetTrainerAugd, nnUNetTrainerAugdDA5, nnUNetTrainerAugdNoMirroring

__all__ = ["AugdMixin", "nnUNetTrainerAugd", "nnUNetTrainerAugdDA5", "nnUNetTrainerAugdNoMirroring"]
