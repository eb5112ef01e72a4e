from types import SimpleNamespace

import pytest

from augd_server.net.admission import Admission, Ticket
from augd_server.net.peers import Peer


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("augd_server.net.admission.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def tickets(*sizes):
    return [Ticket(Peer(bytes([number])), number, size) for number, size in enumerate(sizes)]


def test_requests_are_admitted_up_to_the_cap_and_none_passes_one_that_waits(clock):
    admission, (first, large, small) = Admission(10), tickets(6, 5, 1)
    assert [admission.admit(ticket) for ticket in (first, large, small)] == [True, False, False]
    assert (admission.parked, admission.parked_by(large.peer), list(admission.invitations())) == (2, 1, [])
    admission.release(first.size)
    assert list(admission.invitations()) == [large, small]
    assert admission.admit(small)
    assert admission.admit(large)
    assert admission.queued_bytes == 6


@pytest.mark.parametrize("end", ["it expires", "its client leaves"])
def test_room_is_held_for_an_invitation_until(clock, end):
    admission, (first, invited, last) = Admission(10), tickets(10, 10, 10)
    for ticket in (first, invited, last):
        admission.admit(ticket)
    admission.release(first.size)
    assert list(admission.invitations()) == [invited]
    clock.now = 4
    assert list(admission.invitations()) == []
    clock.now, invited.peer.open = (6, True) if end == "it expires" else (4, False)
    assert list(admission.invitations()) == [last]
    assert admission.queued_bytes == 10


def test_a_client_that_left_is_not_invited_and_one_that_sent_twice_is_invited_once(clock):
    admission, (first, gone, twice) = Admission(10), tickets(10, 4, 4)
    for ticket in (first, gone, twice, twice):
        admission.admit(ticket)
    gone.peer.open = False
    admission.release(first.size)
    assert list(admission.invitations()) == [twice]
    assert admission.queued_bytes == 4
