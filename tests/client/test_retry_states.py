"""When a request is given up, for every short history of a server starting it and being lost."""

import itertools

import pytest

from augd._transport.request import PendingRequest, State


def test_a_request_is_given_up_exactly_when_it_has_crashed_the_server_twice_while_running_alone():
    given_up = 0
    for history in itertools.product(("started", "lost"), repeat=8):
        request, losses, crashes, is_running = PendingRequest([], []), 0, 0, False
        for event in history:
            if event == "started":
                request.on_started()
                is_running = losses > 0
            else:
                request.on_lost()
                losses, crashes, is_running = losses + 1, crashes + is_running, False
            assert (request.state is State.FIRST_TRY) == (losses == 0)
            assert (request.state is State.CRASHED_TWICE) == (crashes == 2)
            if crashes == 2:
                given_up += 1
                break
    assert given_up


@pytest.mark.parametrize("state", State)
def test_the_halves_of_a_lost_request_are_only_suspected(state):
    expected = State.FIRST_TRY if state is State.FIRST_TRY else State.SUSPECTED
    assert [half.state for half in PendingRequest([], [], state).halves()] == [expected] * 2
