"""A call's large results are written in place, in memory that is reused. They behave as ordinary arrays do."""

import multiprocessing

import numpy as np
import psutil
import pytest
import torch
from numpy.testing import assert_array_equal

import augd
from augd._planning.outputs import Output
from tests.support.faults import COMMAND, Faults
from tests.support.servers import Server, wait_until
from tests.support.systems import needs_fork, needs_memfd

IMAGE = np.random.default_rng(0).random((256, 256), np.float32)


def times(factor, image=IMAGE, **options):
    return augd.Pipeline([augd.Brightness(factor)], axes="YX", **options)(image)


@needs_memfd
def test_results_that_are_dropped_are_not_copied_out(server, monkeypatch):
    times(1)
    monkeypatch.setattr(Output, "write_bytes", None)
    for factor in range(2, 40):
        assert_array_equal(times(factor), factor * IMAGE)


@pytest.mark.parametrize("keep", [np.asarray, torch.from_numpy, memoryview, lambda result: result[::-1].T.T[::-1]])
def test_a_result_that_is_kept_never_changes(server, keep):
    kept = [keep(times(factor)) for factor in range(2, 40)]
    for factor, result in enumerate(kept, 2):
        assert_array_equal(np.asarray(result), factor * IMAGE)


@needs_memfd
def test_kept_results_of_many_sizes_take_few_descriptors(server):
    times(2)
    before = psutil.Process().num_fds()
    kept = [times(2, IMAGE[:rows]) for rows in range(150, 250) for _ in range(2)]
    assert psutil.Process().num_fds() - before < 40
    assert_array_equal(kept[-1], 2 * IMAGE[:249])


@needs_memfd
def test_results_that_are_kept_through_many_forks_take_few_descriptors_and_keep_what_was_written(server):
    kept, before = [times(2)], psutil.Process().num_fds()
    for epoch in range(8):
        kept += [times(2) for _ in range(16)]
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
        kept[1][0, epoch] = 7
    assert psutil.Process().num_fds() - before < 40
    assert_array_equal(kept[1][0, :8], 7)


@needs_fork
def test_after_a_fork_each_process_has_its_own_copy_of_a_result(server):
    def child():
        written[...] = 7
        parent_is_done.wait(60)
        assert_array_equal(changed, 3 * IMAGE)
        assert_array_equal(dropped, 4 * IMAGE)

    times(1)
    written, changed, dropped = times(2), times(3), times(4)
    context = multiprocessing.get_context("fork")
    parent_is_done, process = context.Event(), context.Process(target=child)
    process.start()
    changed[...], dropped = 0, None
    later = [times(5) for _ in range(4)]
    parent_is_done.set()
    process.join()
    assert process.exitcode == 0
    assert_array_equal(written, 2 * IMAGE)
    assert_array_equal(later, [5 * IMAGE] * 4)


def test_a_kernel_that_outlives_its_timeout_cannot_write_into_a_later_result(tmp_path):
    faults = Faults(tmp_path)
    with Server(command=COMMAND, FAULTS=str(tmp_path)) as server:
        times(1, server=server.address)
        with faults.holding():
            slow = augd.Pipeline([augd.Blur(2)], axes="YX", server=server.address, timeout=0.2)
            while not faults.is_held():
                with pytest.raises(augd.ServerUnavailable):
                    slow(IMAGE)
            results = [times(2, server=server.address) for _ in range(4)]
        wait_until(lambda: not server.status()["queue"]["requests"])
    assert_array_equal(results, [2 * IMAGE] * 4)
