"""A Python error in the server fails the request that met it, and nothing else."""

import sys

import pytest

import augd
from tests.support.servers import Server
from tests.support.traffic import shift

BUGGY = """
from augd_cli import main
from augd_server.execution import attempt
from augd_server.net import activity
from augd_server.selection import known_answers

known_answers.check = lambda *_: None

def fail_once(owner, name):
    real = getattr(owner, name)
    def buggy(*_):
        setattr(owner, name, real)
        raise KeyError("planted")
    setattr(owner, name, buggy)

fail_once({}, {!r})
main()
"""


@pytest.mark.parametrize(("owner", "method"), [("attempt.Attempt", "run_turn"), ("activity.Activity", "record")])
def test_the_request_fails_and_the_daemon_goes_on(owner, method):
    with Server(command=[sys.executable, "-c", BUGGY.format(owner, method)]) as server:
        with pytest.raises(augd.AugdError, match="server bug: KeyError.*planted"):
            shift(server.address, timeout=20)
        shift(server.address)
        status = server.status()
        assert (status["samples"], status["errors"], status["memory"]["in_use"]) == (1, 1, 0)
        assert "Traceback" in server.log.read_text()
