"""nnU-Net trainers whose training patches augd augments.

They place patches with nnU-Net's own code, and give its own form of batch. Importing this package imports nnunetv2.
"""

from ._trainers import AugdMixin, nnUNetTrainerAugd, nnUNetTrainerAugdDA5, nnUNetTrainerAugdNoMirroring

__all__ = ["AugdMixin", "nnUNetTrainerAugd", "nnUNetTrainerAugdDA5", "nnUNetTrainerAugdNoMirroring"]
