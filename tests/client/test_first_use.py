"""A transform is a whole dataclass, however it is first used. Each test needs a Python that has not used it yet."""

import pytest

from tests.support.servers import run_script

START = "import dataclasses, inspect, threading, sys, typing, augd\n"
USES = {
    "list(inspect.signature(augd.Clip).parameters)": "['low', 'high', 'p', 'only', 'per', 'p_channel']",
    "typing.get_type_hints(augd.Elastic.__init__)['units']": "<class 'str'>",
    "[field.name for field in dataclasses.fields(augd.Deform)]": "['p', 'field']",
    "augd.Transform.p, augd.Rotate.per, hasattr(augd.Deform, 'field')": "1 None False",
    "dataclasses.replace(augd.Gamma(2), p=0.5)": "Gamma(gamma=2, p=0.5)",
    "dataclasses.make_dataclass('Own', [('more', int, 3)], bases=(augd.Blur,), frozen=True)(1).more": "3",
    "type('Own', (augd.MatrixTransform,), {'__init__': lambda self: None})().p": "1",
}


@pytest.mark.parametrize("use", USES)
def test_the_first_use(use, tmp_path):
    assert run_script(f"{START}print({use})", tmp_path).stdout.strip() == USES[use]


THREADS = """
sys.setswitchinterval(1e-6)
calls = [(augd.Rotate, 10), (augd.Blur, 1), (augd.Elastic, 2), (augd.RandomCrop, 8), (augd.Noise, 0.1)]
together, built = threading.Barrier(8), []

def build():
    for kind, argument in calls:
        together.wait(10)
        built.append(kind(argument, p=0.5))

threads = [threading.Thread(target=build) for _ in range(8)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print([built.count(kind(argument, p=0.5)) for kind, argument in calls])
"""


def test_by_many_threads_at_once(tmp_path):
    assert run_script(START + THREADS, tmp_path).stdout.strip() == "[8, 8, 8, 8, 8]"


UNPICKLED = """
class Own(augd.Blur):
    pass

blur = Own.__new__(Own)
vars(blur)["sigma"] = 2
match blur:
    case augd.Blur(sigma):
        print(sigma)
try:
    blur.sigma = 3
except dataclasses.FrozenInstanceError:
    print("frozen")
"""
MOCKED = """
from unittest import mock

with mock.patch.object(augd.Blur, "__init__", return_value=None) as init:
    dataclasses.fields(augd.Blur), augd.Blur("wrong")
print(init.call_count, augd.Blur(1).sigma)
"""


@pytest.mark.parametrize(("code", "printed"), [(UNPICKLED, ["2", "frozen"]), (MOCKED, ["1", "1"])], ids=["new", "mock"])
def test_with_no_call_of_its_own_init(code, printed, tmp_path):
    assert run_script(START + code, tmp_path).stdout.split() == printed
