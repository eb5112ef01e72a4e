"""Which release of nnU-Net each part of augd's trainers needs. The `augd` command asks without importing nnU-Net."""

import importlib.metadata
import re

_LEAST = {"nnUNetTrainerAugd": (2, 6), "nnUNetTrainerAugdDA5": (2, 7), "nnUNet_extTrainer": (2, 8)}


def too_old_for(part: str) -> str | None:
    """The complaint, if there is one. A bare folder of sources states no release, and passes."""
    try:
        found = importlib.metadata.version("nnunetv2")
    except importlib.metadata.PackageNotFoundError:
        return None
    if tuple(map(int, re.findall(r"\d+", found)[:2])) >= _LEAST[part]:
        return None
    least = "{}.{}".format(*_LEAST[part])
    return f'{part} needs nnunetv2 {least} or later, and {found} is installed: run `pip install "nnunetv2>={least}"`'
