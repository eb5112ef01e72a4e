import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
