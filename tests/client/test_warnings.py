"""Warnings obey Python's filters, come from one worker, point at the caller, and say how to silence them."""

import inspect
import re
import warnings

import pytest

import augd
from tests.support.servers import run_script
from tests.support.systems import WINDOWS

PROGRAM = """
import warnings
import numpy as np
from torch.utils.data import DataLoader
import augd
from augd.torch import AugmentedDataset
{silence}
if __name__ == "__main__":
    dataset = AugmentedDataset([np.ones((4, 6))] * 8, augd.Pipeline([augd.Rot90()], axes="YX"))
    assert len(list(DataLoader(dataset, num_workers=2, multiprocessing_context={method!r}))) == 8
"""


def unused_fill(key="image"):
    augd.Pipeline([augd.Rotate()], axes="YX", border="wrap", targets={key: augd.Image(fill=1)})


def test_one_worker_warns_once_and_the_printed_filter_silences_it(tmp_path):
    method = "spawn" if WINDOWS else "fork"
    (silence,) = re.findall(
        "To silence this: (.*)", run_script(PROGRAM.format(method=method, silence=""), tmp_path).stderr
    )
    assert "AugdWarning" not in run_script(PROGRAM.format(method="spawn", silence=silence), tmp_path).stderr


@pytest.mark.parametrize(("action", "count"), [("always", 3), ("default", 1), ("ignore", 0)])
def test_pythons_filters_decide_how_often_a_warning_comes(action, count):
    with warnings.catch_warnings(record=True, action=action) as caught:
        for _ in range(3):
            unused_fill()
        warnings.simplefilter("error")
        with pytest.raises(augd.AugdWarning):
            unused_fill()
    line = inspect.getsourcelines(unused_fill)[1] + 1
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)] * count


@pytest.mark.parametrize("key", ["a\\b (1+1)", 'a "quote"'])
def test_the_printed_filter_silences_its_warning_and_no_other(key):
    with pytest.warns(augd.AugdWarning) as caught:
        unused_fill(key)
    with warnings.catch_warnings(record=True, action="always") as later:
        exec(str(caught[0].message).partition("To silence this: ")[2])
        unused_fill(key)
        unused_fill("other")
    assert ["other" in str(each.message) for each in later] == [True]
