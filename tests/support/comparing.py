"""For comparing random draws with another library's."""

import collections
import contextlib

import numpy as np
import torch
from scipy import stats

_UNLIKELY = 1e-4


@contextlib.contextmanager
def seeded(seed=0):
    """Seeds the global generators that other libraries draw from, and puts them back."""
    state, threads = np.random.get_state(), torch.get_num_threads()
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        np.random.seed(seed)
        torch.set_num_threads(1)  # on small arrays, its threads mostly wait for each other
        try:
            yield
        finally:
            np.random.set_state(state)
            torch.set_num_threads(threads)


def assert_same_distribution(ours, theirs):
    """Each column on its own. Rounding keeps float error from splitting a value that both often take."""
    ours, theirs = (np.reshape(values, (len(values), -1)).astype(float).round(4) for values in (ours, theirs))
    chances = stats.ks_2samp(ours, theirs, method="asymp").pvalue
    assert chances.min() > _UNLIKELY, f"column {chances.argmin()}: means {ours.mean(0)} and {theirs.mean(0)}"


def assert_same_frequencies(ours, theirs):
    ours, theirs = collections.Counter(ours), collections.Counter(theirs)
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([[ours[kind], theirs[kind]] for kind in ours]).pvalue > _UNLIKELY


def assert_chance(count, chance, trials):
    assert stats.binomtest(count, trials, chance).pvalue > _UNLIKELY, f"{count / trials} is not {chance}"
