"""Key folders with awkward names."""

import pytest

import augd
from augd_server.keys import generate
from tests.support.servers import Server, free_port
from tests.support.traffic import shift


def test_a_key_folders_name_is_not_a_pattern(tmp_path, monkeypatch):
    ours, lookalike = tmp_path / "run[1]", tmp_path / "run1"
    for folder in (ours, lookalike):
        generate(folder, ["client"])
    (lookalike / "client/server.key").write_bytes((ours / "client/server.key").read_bytes())
    address = f"tcp://127.0.0.1:{free_port()}"
    with Server("--bind", address, "--keys", str(ours / "server")):
        monkeypatch.setenv("AUGD_CLIENT_KEYS", str(lookalike / "client"))
        with pytest.raises(augd.ServerUnavailable, match="refused the connection"):
            augd.status(address, timeout=60)
        monkeypatch.setenv("AUGD_CLIENT_KEYS", str(ours / "client"))
        shift(address)
