"""Lets nnU-Net find augd's trainers. `augd nnunet install` copies this file, and deleting the copy undoes that."""


def __getattr__(name: str) -> object:
    # nnU-Net imports this file in its search for any trainer, and the others must still work if augd is removed.
    if name not in ("nnUNetTrainerAugd", "nnUNetTrainerAugdDA5", "nnUNetTrainerAugdNoMirroring"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import augd.nnunet

    return getattr(augd.nnunet, name)
