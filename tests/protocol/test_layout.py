import random

import pytest

import augd
from augd_protocol.layout import lay_out
from augd_protocol.limits import Limits, format_size
from augd_protocol.plan import Array, Job
from tests.support.plans import HostileJob, check_placement, copy_job


def test_inputs_come_first_then_outputs_each_aligned_and_temporaries_take_no_room():
    first = [Array("uint16", (1, 1, 1, 3), "output"), Array("uint8", (1, 1, 1, 129), "input")]
    second = [Array("float32", (9, 9, 9, 9), "temporary"), Array("int64", (2, 1, 2, 4), "input")]
    layout = lay_out([Job(first, []), Job(second, [])])
    assert layout.inputs == [(0, 129), (256, 384)]
    assert layout.outputs == [(384, 390)]
    assert (layout.input_bytes, layout.output_bytes, layout.total_bytes) == (384, 128, 512)


@pytest.mark.parametrize(("name", "amount"), [("max_request", 256), ("max_output", 512), ("max_stages", 2)])
def test_a_request_may_reach_a_limit_but_not_pass_it(name, amount):
    jobs = [copy_job((1, 1, 1, 128), (1, 1, 2, 128))] * 2
    Limits(**{name: amount}).check_request(jobs, lay_out(jobs))
    with pytest.raises(augd.LimitExceeded, match=f"--{name.replace('_', '-')}.*AUGD_{name.upper()}"):
        Limits(**{name: amount - 1}).check_request(jobs, lay_out(jobs))


def test_empty_jobs_count_toward_the_stages():
    jobs = [Job([], [])] * 3
    with pytest.raises(augd.LimitExceeded, match="--max-stages"):
        Limits(max_stages=2).check_request(jobs, lay_out(jobs))


def test_the_check_of_placement_notices_scratch_that_is_too_small(monkeypatch):
    jobs = [HostileJob(random.Random(0)).build(["statistics"])]
    check_placement(jobs)
    monkeypatch.setattr("augd_server.lowering.scratch._room", lambda dtype, shape: 4)
    with pytest.raises(AssertionError, match="Placed"):
        check_placement(jobs)


def test_sizes_are_shown_in_the_largest_unit_that_fits():
    assert list(map(format_size, [1023, 1536, 2**20, 2**32])) == ["1023 B", "1.5 KiB", "1 MiB", "4 GiB"]
