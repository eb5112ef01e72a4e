"""`augd nnunet`. Neither command imports nnU-Net or torch."""

import importlib.resources
import importlib.util
import shutil
import sys
from pathlib import Path

import click

from augd._nnunet_release import too_old_for

_FILE = "nnUNetTrainerAugd.py"


def _trainers() -> Path:
    return Path(str(importlib.resources.files("augd")), "nnunet", "trainers")


@click.group()
def nnunet() -> None:
    """Let nnU-Net find augd's trainers."""


@nnunet.command()
def install() -> None:
    """Add augd's trainers to nnU-Net's folder of trainers."""
    found = importlib.util.find_spec("nnunetv2")
    if found is None or found.origin is None:
        raise click.ClickException(
            f"nnunetv2 is not installed for {sys.executable}: run `pip install nnunetv2`, "
            "or install augd in nnU-Net's environment"
        )
    if complaint := too_old_for("nnUNetTrainerAugd"):
        raise click.ClickException(complaint)
    copy = Path(found.origin).parent / "training" / "nnUNetTrainer" / _FILE
    try:
        shutil.copyfile(_trainers() / _FILE, copy)
    except OSError as error:
        advice = f"set the environment variable nnUNet_extTrainer to {_trainers()} instead"
        if complaint := too_old_for("nnUNet_extTrainer"):
            advice += f". But {complaint}"
        raise click.ClickException(f"cannot write {copy} ({error.strerror}): {advice}") from None
    click.echo(f"Wrote {copy}\nTrain with: nnUNetv2_train DATASET CONFIGURATION FOLD -tr nnUNetTrainerAugd")
    if complaint := too_old_for("nnUNetTrainerAugdDA5"):
        click.echo(complaint)


@nnunet.command()
def path() -> None:
    """Print the folder of augd's trainers, for the environment variable nnUNet_extTrainer."""
    if complaint := too_old_for("nnUNet_extTrainer"):
        raise click.ClickException(f"{complaint}, or use `augd nnunet install`")
    click.echo(_trainers())
