"""The trainers, and how their settings become a pipeline."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from batchgenerators.dataloading.single_threaded_augmenter import SingleThreadedAugmenter
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5 import nnUNetTrainerDA5
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import nnUNetTrainerNoMirroring
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA

import augd

from .._nnunet_release import too_old_for
from ._loader import AugdDataLoader
from ._targets import Finishing


class AugdMixin:
    """Makes an nnU-Net trainer augment with augd. It must come first among the trainer's base classes.

    The mixin reads the rotation, dummy 2D, the initial patch size and the mirroring from the trainer's
    `configure_rotation_dummyDA_mirroring_and_inital_patch_size`. It also follows the trainer's oversampling and deep
    supervision. To change the transforms, override `get_augd_pipeline`.

    So that no setting is ignored, these trainers raise `InvalidInput`:

    - One that has its own `get_training_transforms`, unless it also defines `get_augd_pipeline`.
    - One whose base class has its own `get_dataloaders`.
    - One whose rotation is a function, or in 3D a range that is not symmetric about 0. Give it a symmetric range, and
      set the angles in `get_augd_pipeline`.

    Examples:
        >>> from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
        >>> class MyTrainer(augd.nnunet.AugdMixin, nnUNetTrainer):
        ...     pass
        >>> class Backwards(nnUNetTrainer, augd.nnunet.AugdMixin):
        ...     pass
        Traceback (most recent call last):
        augd.InvalidInput: Backwards would never use augd: put AugdMixin first among its bases
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        order = cls.__mro__
        if nnUNetTrainer in order[: order.index(AugdMixin)]:
            raise augd.InvalidInput(f"{cls.__name__} would never use augd: put AugdMixin first among its bases")

    def get_augd_pipeline(self, patch_size: Sequence[int], **options: Any) -> "augd.Pipeline":
        """Returns the pipeline that augments training patches. Override it to change the augmentation.

        The pipeline receives the region around the patch as `image` and `label`, and in a cascade also the previous
        stage's segmentation as `previous`. It must crop to `patch_size`, and replace the label -1 with 0. The trainer's
        own transforms that follow `RemoveLabelTansform` then run on the result.

        Args:
            patch_size: The patch size in the plans, in voxels.
            **options: The trainer's settings, as keyword arguments of `augd.recipes.nnunet`.

        Examples:
            >>> class nnUNetTrainerGentle(augd.nnunet.nnUNetTrainerAugd):
            ...     def get_augd_pipeline(self, patch_size, **options):
            ...         return super().get_augd_pipeline(patch_size, **options | {"degrees": 10})
        """
        owner = _definer("get_training_transforms", type(self).__mro__)
        if owner in (nnUNetTrainer, nnUNetTrainerDA5):
            recipe = augd.recipes.nnunet if owner is nnUNetTrainer else augd.recipes.nnunet_da5
            pipeline: augd.Pipeline = recipe(patch_size, **options)
            return pipeline
        raise augd.InvalidInput(
            f"{owner.__name__} has its own get_training_transforms, which augd cannot translate: define "
            f"get_augd_pipeline in {type(self).__name__}, and return the same transforms as an augd.Pipeline"
        )

    def get_dataloaders(self: Any) -> tuple[Any, Any]:
        """Starts the workers, and returns the sources of training and validation batches. nnU-Net calls this."""
        if isinstance(self, nnUNetTrainerDA5) and (complaint := too_old_for("nnUNetTrainerAugdDA5")):
            raise augd.InvalidInput(complaint)
        order = type(self).__mro__
        owner = _definer("get_dataloaders", order[order.index(AugdMixin) + 1 :])
        if owner is not nnUNetTrainer:
            raise augd.InvalidInput(
                f"AugdMixin would override the get_dataloaders of {owner.__name__}: "
                "derive from a trainer that does not define that method"
            )
        training, validation = _loaders(self)
        workers, pinned = get_allowed_n_proc_DA(), self.device.type == "cuda"
        if workers == 0:
            feeds = SingleThreadedAugmenter(training, None), SingleThreadedAugmenter(validation, None)
        else:
            # The numbers of workers and of waiting batches are nnU-Net's.
            options = {"pin_memory": pinned, "wait_time": 0.002}
            feeds = (
                NonDetMultiThreadedAugmenter(training, None, workers, max(6, workers // 2), **options),
                NonDetMultiThreadedAugmenter(validation, None, max(1, workers // 2), max(3, workers // 4), **options),
            )
        for feed in feeds:
            next(feed)  # starts its workers
        return feeds


class nnUNetTrainerAugd(AugdMixin, nnUNetTrainer):  # type: ignore[misc]
    """nnU-Net's default trainer, `nnUNetTrainer`, with the augmentation of `augd.recipes.nnunet`.

    Train with `nnUNetv2_train DATASET CONFIGURATION FOLD -tr nnUNetTrainerAugd`.

    Examples:
        Derive from it to change a setting, as you would from `nnUNetTrainer`:

        >>> class ShortTraining(augd.nnunet.nnUNetTrainerAugd):
        ...     def __init__(self, plans, configuration, fold, dataset_json, device):
        ...         super().__init__(plans, configuration, fold, dataset_json, device)
        ...         self.num_epochs = 100
        >>> [base.__name__ for base in ShortTraining.__mro__[1:4]]
        ['nnUNetTrainerAugd', 'AugdMixin', 'nnUNetTrainer']
    """


class nnUNetTrainerAugdNoMirroring(AugdMixin, nnUNetTrainerNoMirroring):  # type: ignore[misc]
    """The same as `nnUNetTrainerAugd`, with no mirroring in training or prediction.

    Train with `nnUNetv2_train DATASET CONFIGURATION FOLD -tr nnUNetTrainerAugdNoMirroring`.

    Examples:
        Derive from it to change a setting, as you would from `nnUNetTrainerNoMirroring`:

        >>> class ShortTraining(augd.nnunet.nnUNetTrainerAugdNoMirroring):
        ...     def __init__(self, plans, configuration, fold, dataset_json, device):
        ...         super().__init__(plans, configuration, fold, dataset_json, device)
        ...         self.num_epochs = 100
        >>> [base.__name__ for base in ShortTraining.__mro__[1:4]]
        ['nnUNetTrainerAugdNoMirroring', 'AugdMixin', 'nnUNetTrainerNoMirroring']
    """


class nnUNetTrainerAugdDA5(AugdMixin, nnUNetTrainerDA5):  # type: ignore[misc]
    """nnU-Net's `nnUNetTrainerDA5`, with the heavier augmentation of `augd.recipes.nnunet_da5`.

    Train with `nnUNetv2_train DATASET CONFIGURATION FOLD -tr nnUNetTrainerAugdDA5`, on nnU-Net 2.7 or later.

    Examples:
        Derive from it to change a setting, as you would from `nnUNetTrainerDA5`:

        >>> class ShortTraining(augd.nnunet.nnUNetTrainerAugdDA5):
        ...     def __init__(self, plans, configuration, fold, dataset_json, device):
        ...         super().__init__(plans, configuration, fold, dataset_json, device)
        ...         self.num_epochs = 100
        >>> [base.__name__ for base in ShortTraining.__mro__[1:4]]
        ['nnUNetTrainerAugdDA5', 'AugdMixin', 'nnUNetTrainerDA5']
    """


def _definer(method: str, classes: Sequence[type]) -> type:
    return next(kind for kind in classes if method in vars(kind))


def _loaders(trainer: Any) -> tuple[Any, Any]:
    """augd's loader for training, and nnU-Net's own for validation, which augments nothing."""
    if trainer.dataset_class is None:
        trainer.dataset_class = infer_dataset_class(trainer.preprocessed_dataset_folder)
    plan, labels = trainer.configuration_manager, trainer.label_manager
    size, scales = plan.patch_size, trainer._get_deep_supervision_scales()
    rotation, in_plane, region, mirrored = trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    labelling = {
        "is_cascaded": trainer.is_cascaded,
        "foreground_labels": labels.foreground_labels,
        "regions": labels.foreground_regions if labels.has_regions else None,
        "ignore_label": labels.ignore_label,
    }
    # Beyond the case's edge nnU-Net's labels are -1, whether or not a channel is masked.
    spatial = "ZYX"[-len(size) :]
    image, ids = augd.Image(axes=f"C{spatial}"), augd.Label(fill=-1, smooth=True)
    pipeline = trainer.get_augd_pipeline(
        tuple(map(int, size)),
        in_plane_only=bool(in_plane),
        mirror_axes="".join(spatial[axis] for axis in (() if mirrored is None else mirrored)),
        masked_channels=[channel for channel, masked in enumerate(plan.use_mask_for_norm or ()) if masked],
        degrees=_degrees(rotation, in_plane or len(size) == 2),
        targets={"image": image, "label": ids, **({"previous": ids} if trainer.is_cascaded else {})},
    )
    stock = trainer.get_training_transforms(
        size, rotation, scales, mirrored, in_plane, use_mask_for_norm=plan.use_mask_for_norm, **labelling
    )
    training, validation = trainer.get_tr_and_val_datasets()
    common = {
        "batch_size": trainer.batch_size,
        "final_patch_size": size,
        "label_manager": labels,
        "oversample_foreground_percent": trainer.oversample_foreground_percent,
        "probabilistic_oversampling": trainer.probabilistic_oversampling,
    }
    plain = trainer.get_validation_transforms(scales, **labelling)
    return (
        AugdDataLoader(training, patch_size=region, transforms=pipeline, finishing=Finishing(stock, size), **common),
        nnUNetDataLoader(validation, patch_size=size, transforms=plain, **common),
    )


def _degrees(radians: Any, in_plane: bool) -> tuple[float, float]:
    ends = (radians, radians) if isinstance(radians, numbers.Real) else radians
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise augd.InvalidInput(f"the trainer's rotation must be an angle or a range (low, high), not {radians!r}")
    low, high = map(math.degrees, ends)
    if not in_plane and not math.isclose(-low, high, abs_tol=1e-6):
        # Two of nnU-Net's three planes rotate the other way from augd's, so no one range would serve.
        raise augd.InvalidInput(
            f"the trainer's rotation in 3D must be a symmetric range, not {radians!r}: give it a range (-a, a), "
            "and set each plane's own angles in get_augd_pipeline"
        )
    return -high, -low
