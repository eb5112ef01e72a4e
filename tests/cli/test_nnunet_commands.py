"""`augd nnunet`, on a stand-in for nnU-Net's folders. tests/installed/test_nnunet_training.py has the real ones."""

import importlib.util
import sys

import pytest
from click.testing import CliRunner

from augd_cli import main

NAMES = ["nnUNetTrainerAugd", "nnUNetTrainerAugdDA5", "nnUNetTrainerAugdNoMirroring"]


def augd_nnunet(command):
    return CliRunner().invoke(main, ["nnunet", command])


@pytest.fixture
def trainers(tmp_path, monkeypatch):
    (folder := tmp_path / "nnunetv2/training/nnUNetTrainer").mkdir(parents=True)
    (tmp_path / "nnunetv2/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "nnunetv2", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    return folder


def test_install_writes_one_file_that_needs_augd_only_for_augds_trainers(trainers, monkeypatch):
    results = [augd_nnunet("install") for _ in range(2)]
    [file] = trainers.iterdir()
    assert [(result.exit_code, str(file) in result.output) for result in results] == [(0, True)] * 2
    monkeypatch.setitem(sys.modules, "augd.nnunet", None)
    spec = importlib.util.spec_from_file_location("installed", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert not hasattr(module, "nnUNetTrainerDA5")
    with pytest.raises(ImportError, match="augd"):
        module.nnUNetTrainerAugd  # noqa: B018


def test_install_names_the_other_way_where_it_cannot_write(trainers):
    trainers.rmdir()
    result = augd_nnunet("install")
    assert result.exit_code == 1
    assert f"nnUNet_extTrainer to {augd_nnunet('path').output.strip()} " in result.output


def state_release(folder, release):
    (record := folder / f"nnunetv2-{release}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: nnunetv2\nVersion: {release}\n")


@pytest.mark.parametrize(
    ("release", "installs", "has_da5", "has_path"),
    [("2.5.2", False, False, False), ("2.6.0", True, False, False), ("2.7.0", True, True, False),
     ("2.10", True, True, True)],
)  # fmt: skip
def test_each_command_refuses_a_release_that_it_cannot_serve(trainers, tmp_path, release, installs, has_da5, has_path):
    state_release(tmp_path, release)
    install, path = augd_nnunet("install"), augd_nnunet("path")
    assert (install.exit_code == 0, any(trainers.iterdir())) == (installs, installs)
    assert ("nnunetv2>=2.6" in install.output) == (not installs)
    assert ("DA5 needs nnunetv2 2.7" in install.output) == (installs and not has_da5)
    assert (path.exit_code == 0, "nnunetv2>=2.8" not in path.output) == (has_path, has_path)


def test_the_other_way_is_offered_with_the_release_that_it_needs(trainers, tmp_path):
    state_release(tmp_path, "2.7.0")
    trainers.rmdir()
    assert "nnUNet_extTrainer needs nnunetv2 2.8" in augd_nnunet("install").output


def test_the_trainers_refuse_an_old_release_by_name(trainers, tmp_path, monkeypatch):
    state_release(tmp_path, "2.5.2")
    monkeypatch.delitem(sys.modules, "augd.nnunet", raising=False)
    with pytest.raises(ImportError, match="needs nnunetv2 2.6 or later, and 2.5.2 is installed"):
        importlib.import_module("augd.nnunet")


def test_install_without_nnunet(monkeypatch):
    monkeypatch.setitem(sys.modules, "nnunetv2", None)
    result = augd_nnunet("install")
    assert result.exit_code == 1
    assert "pip install nnunetv2" in result.output


@pytest.mark.parametrize("name", NAMES)
def test_nnunets_search_of_the_printed_folder_finds_each_trainer(name):
    from nnunetv2.utilities.find_class_by_name import recursive_find_python_class

    import augd.nnunet

    folder = augd_nnunet("path").output.rstrip("\n")
    found = recursive_find_python_class(folder, name, None, cleanup_imports_from_base_folder=True)
    assert found is getattr(augd.nnunet, name)
    assert found.__name__ == name
