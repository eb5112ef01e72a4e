"""Whatever passes validation, or fails it, a real server survives."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from augd_protocol import messages
from augd_protocol.plan import Job
from tests.support.plans import HostileJob, copy_job, inputs_for
from tests.support.wire import Wire

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def soil(wire, byte):
    """Leaves another client's bytes all through the memory that the next request will use."""
    job = copy_job((1, 1, 1024, 1024))
    wire.run([job], [bytes([byte]) * 2**20])


@settings(seeded, max_examples=50)
@given(st.integers(0, 2**32))
def test_hostile_numbers_give_bytes_that_owe_nothing_to_a_reused_buffer_or_the_transport(each_profile, seed):
    chooser = random.Random(seed)
    jobs = [HostileJob(chooser, longest=chooser.choice([19, 150])).build() for _ in range(3)]
    inputs = inputs_for(jobs, seed)
    with Wire(each_profile.address) as wire, Wire(each_profile.address) as other:
        soil(other, 0x00)
        in_frames = wire.run(jobs, inputs)
        soil(other, 0xC3)
        assert wire.run(jobs, inputs) == in_frames
        soil(other, 0x7F)
        assert wire.run_shared(jobs, inputs) == in_frames


@settings(seeded, max_examples=50)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=3))
def test_junk_is_refused_and_the_connection_still_works(server, frames):
    with Wire(server.address) as wire:
        assert wire.ask(frames[0], frames[1:]).error in ("InvalidInput", "LimitExceeded")
        assert wire.run([copy_job()], [bytes(range(32))]) == [bytes(range(32))]


def test_a_job_with_nothing_in_it_is_done(each_profile):
    with Wire(each_profile.address) as wire:
        assert wire.run([Job([], [])], []) == []


def test_a_request_is_refused_before_hello_and_with_the_wrong_frames_or_region(server):
    jobs = [copy_job()]
    with Wire(server.address, greet=False) as wire:
        assert "hello first" in wire.ask(messages.Submit(7, jobs), [bytes(32)]).message
    with Wire(server.address) as wire:
        assert "frames do not match" in wire.ask(messages.Submit(1, jobs), [bytes(31)]).message
        assert "not shared" in wire.ask(messages.Submit(2, jobs, bytes(range(16)))).message
        token, _ = wire.share(4096)
        refusal = wire.ask(messages.Submit(3, [copy_job((1, 1, 1, 2049))], token))
        assert (refusal.id, refusal.message) == (3, "the plan needs 4352 bytes, and its region has 4096")


class LargeJob(HostileJob):
    """Its arrays fill the CPU's largest units of work, for which the kernels keep room on the stack."""

    def _grid(self):
        return self._choose([1, 1, 3]), self._choose([3, 130]), self._choose([3, 130, 530])


@pytest.mark.parametrize("kind", ["warp", "coarsen", "shrinking", "median", "filter"])
def test_large_arrays_give_the_same_bytes_twice(server, kind):
    with Wire(server.address) as wire:
        for seed in range(200):
            jobs = [LargeJob(random.Random(seed)).build([kind])]
            inputs = inputs_for(jobs, seed)
            assert wire.run(jobs, inputs) == wire.run(jobs, inputs), seed
