from dataclasses import dataclass, field

import pytest

from augd_server.device.pool import Pool
from augd_server.execution.scheduler import Scheduler


@dataclass(eq=False)
class Request:
    client: str
    memory: int = 1
    alone: bool = False
    cancelled: bool = False
    retries: int = 1  # so that it gets no spare room
    arena: object = None
    borrowed: list = field(default_factory=list)


class WouldWait(Exception):
    pass


@pytest.fixture
def scheduler():
    def wait():
        raise WouldWait

    scheduler = Scheduler(Pool(10))
    scheduler._changed.wait = wait
    return scheduler


def added(scheduler, *requests):
    for request in requests:
        scheduler.add(request)
    return requests


def all_that_can_start(scheduler):
    started = []
    try:
        while True:
            started.append(scheduler.take())
    except WouldWait:
        return started


def test_clients_go_in_rotation_and_each_ones_requests_in_order(scheduler):
    a1, a2, a3, b1, b2, c1 = added(scheduler, *map(Request, "aaabbc"))
    assert all_that_can_start(scheduler) == [a1, b1, c1, a2, b2, a3]


def test_a_paused_request_keeps_its_arena_and_goes_after_other_clients(scheduler):
    long, later, other = added(scheduler, *map(Request, "aab"))
    arena = scheduler.take().arena
    scheduler.pause(long)
    assert all_that_can_start(scheduler) == [other, long, later]
    assert long.arena is arena


def test_small_requests_do_not_pass_a_large_one_that_waits_for_room(scheduler):
    running, large, small = added(scheduler, Request("a", 5), Request("b", 8), Request("c", 1))
    assert all_that_can_start(scheduler) == [running]
    assert not scheduler.start_now(Request("d"))
    scheduler.release(running)
    assert all_that_can_start(scheduler) == [large, small]


def test_a_request_marked_alone_has_the_device_to_itself(scheduler):
    before, alone, after = added(scheduler, Request("a"), Request("b", alone=True), Request("c"))
    for request in (before, alone, after):
        assert all_that_can_start(scheduler) == [request]
        scheduler.release(request)


def test_a_cancelled_request_takes_no_memory_and_unblocks_the_line(scheduler):
    running, large, small = added(scheduler, Request("a", 5), Request("b", 8), Request("c", 1))
    assert all_that_can_start(scheduler) == [running]
    large.cancelled = True
    assert all_that_can_start(scheduler) == [large, small]
    assert large.arena is None


def test_a_request_starts_at_once_only_with_room_and_beside_none_that_is_alone(scheduler):
    first, second = Request("a", 6), Request("b", 6)
    assert [scheduler.start_now(each) for each in (Request("c", alone=True), first, second)] == [False, True, False]
    scheduler.release(first)
    [alone] = added(scheduler, Request("c", alone=True))
    assert all_that_can_start(scheduler) == [alone]
    assert not scheduler.start_now(second)


def test_a_closed_scheduler_gives_nothing(scheduler):
    scheduler.add(Request("a"))
    scheduler.close()
    assert scheduler.take() is None
