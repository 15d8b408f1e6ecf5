import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from arraydb_storage import BufferPool, CancelledError, LimitError
from arraydb_storage.cancel import stop_signal


def test_tenants_that_grow_to_their_limits_all_finish_inside_the_pool():
    pool = BufferPool(8000)

    def tenant(seed):
        draw, reservation = random.Random(seed), pool.share(10**9).reserve()
        for _ in range(40):
            with ExitStack() as held:
                for _ in range(draw.randrange(1, 7)):
                    held.enter_context(reservation.allocate((draw.randrange(880),), "u1", "work"))
                    threading.Event().wait(1e-4)
        return reservation.counters.peak_bytes

    with ThreadPoolExecutor(12) as threads:
        assert 4000 < max(threads.map(tenant, range(12))) <= 8000


def test_large_work_waits_and_can_be_cancelled_while_small_work_passes():
    pool, stop = BufferPool(8000), threading.Event()
    first, second, third = (pool.share(6000, stop.set).reserve() for _ in range(3))

    def wait_for_turn():
        stop_signal.set(stop)
        with second.hold(3000, "work"):
            pass

    with first.hold(6000, "work"), ThreadPoolExecutor(1) as thread:
        with third.hold(400, "work"), pytest.raises(CancelledError):
            thread.submit(wait_for_turn).result()
        with pytest.raises(LimitError), first.hold(1, "work"):
            pass
