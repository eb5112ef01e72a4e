import random

from augd_server.device.pool import Pool

MIB = 2**20


def used(pool, size, **options):
    arena = pool.take(size, **options)
    arena.buffer = object()
    return arena


def kept(pool, key, size, wanted=None):
    """Borrows, fills and returns a shared array. Says whether it was there, was put there, or was turned away."""
    arena = pool.borrow(key, size, wanted or size)
    if arena is None:
        return "no"
    found, arena.filled = arena.filled, True
    pool.give_back(arena)
    return "hit" if found else "new"


def test_an_arena_is_reused_for_a_somewhat_larger_request_and_replaced_for_a_much_larger():
    pool = Pool(100 * MIB)
    first = used(pool, 8 * MIB)
    pool.give_back(first)
    assert pool.take(10 * MIB) is first
    pool.give_back(first)
    assert used(pool, 20 * MIB, exactly=True).size == pool.held == 20 * MIB


def test_a_request_waits_while_others_hold_the_room():
    pool = Pool(10 * MIB)
    first = used(pool, 6 * MIB, exactly=True)
    assert pool.take(5 * MIB) is None
    pool.give_back(first)
    assert pool.take(10 * MIB).size == 10 * MIB


def test_an_arena_that_was_never_allocated_is_not_kept():
    pool = Pool(10 * MIB)
    pool.give_back(pool.take(MIB))
    assert pool.held == 0


def test_the_least_recently_used_shared_array_makes_way():
    pool = Pool(30)
    assert [kept(pool, key, 10) for key in "abcadab"] == ["new", "new", "new", "hit", "new", "hit", "new"]


def test_small_parts_evict_nothing_until_they_have_cost_as_much_as_the_whole():
    pool = Pool(20)
    assert [kept(pool, key, 10, 4) for key in "abcccb"] == ["new", "new", "no", "no", "new", "hit"]


def test_a_shared_array_is_lent_only_once_filled_and_never_evicted_while_borrowed():
    pool = Pool(20)
    arena = pool.borrow("a", 10, 10)
    assert pool.borrow("a", 10, 10) is None
    assert pool.take(11) is None
    pool.give_back(arena)
    assert (pool.held, kept(pool, "a", 10), kept(pool, "over half", 11)) == (0, "new", "no")
    assert (pool.take(11, exactly=True).size, pool.kept_bytes) == (11, 0)


def test_no_order_of_events_passes_the_cap_or_loses_a_byte_or_lends_one_twice():
    chooser, pool, out, seen = random.Random(0), Pool(100 * MIB, alignment=4096), [], set()
    for _ in range(5000):
        if out and chooser.random() < 0.5:
            arena = out.pop(chooser.randrange(len(out)))
            arena.filled = arena.key is not None and (arena.filled or chooser.random() < 0.8)
            pool.give_back(arena)
        else:
            size = chooser.randint(1, 30) * 10**6
            if arena := pool.take(size) if chooser.random() < 0.5 else pool.borrow(size, size, 9 * MIB):
                assert arena.size >= size
                arena.buffer = object()
                out.append(arena)
                seen.add(arena)
        pool.free_dropped()
        seen = {arena for arena in seen if arena.buffer is not None}
        edges = [edge for each in sorted(seen, key=lambda a: a.start) for edge in (each.start, each.start + each.size)]
        assert [0, *edges, pool.cap] == sorted([0, *edges, pool.cap])
        assert not any(edge % 4096 for edge in edges)
        assert sum(arena.size for arena in set(out)) == pool.in_use <= pool.held == sum(arena.size for arena in seen)
    for arena in out:
        pool.give_back(arena)
    pool.free_idle()
    assert pool.held == pool.kept_bytes == 0
    assert pool.take(pool.cap).start == 0


def test_a_buffer_is_freed_only_once_the_pools_lock_is_free():
    pool, locked = Pool(10 * MIB), []

    class Buffer:
        def __del__(self):
            locked.append(pool._lock.locked())

    for size in (MIB, 5 * MIB):
        arena = pool.take(size)
        assert locked == []  # the scheduler holds its own lock around `take`
        arena.buffer = Buffer()
        pool.give_back(arena)
    pool.free_idle()
    assert locked == [False, False]
