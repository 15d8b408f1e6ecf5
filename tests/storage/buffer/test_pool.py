import errno
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from arraydb_storage import BufferPool, CorruptionError, Counters, InputOutputError, LimitError, QueryError, SpillFile

every_policy = pytest.mark.parametrize("policy", ["forward", "lru", "mru"])


class Filled(NamedTuple):
    byte: int
    nbytes: int = 100

    def load(self, frame):
        frame[:] = self.byte
        os.sched_yield()
        return self.nbytes

    def prefetch(self):
        pass


class Unreadable(Filled):
    def load(self, frame):
        raise CorruptionError("unreadable")


def touch(reservation, page):
    with reservation.pin(page) as data:
        assert data.tobytes() == bytes([page.byte]) * page.nbytes
        return data


def test_counters():
    reservation = BufferPool(250).reserve("lru")
    for byte in [1, 2, 1, 3, 2]:
        touch(reservation, Filled(byte))
    assert reservation.counters == Counters(hits=1, misses=4, evictions=2, bytes_read=400, peak_bytes=200)


def test_reservations_share_pages_but_not_counters():
    pool = BufferPool(1000)
    first, second = pool.reserve(), pool.reserve("mru")
    touch(first, Filled(1))
    touch(second, Filled(1))
    assert [(r.counters.hits, r.counters.misses) for r in (first, second)] == [(0, 1), (1, 0)]


@every_policy
def test_pages_of_any_size_stay_inside_the_budget(policy):
    rng = np.random.default_rng(0)
    pages = [Filled(byte, int(rng.integers(0, 400_000))) for byte in range(30)]
    reservation = BufferPool(1_000_000).reserve(policy)
    for number in rng.integers(0, 30, 200):
        touch(reservation, pages[number])
    assert max(page.nbytes for page in pages) <= reservation.counters.peak_bytes <= 1_000_000


@every_policy
def test_a_pinned_page_is_not_evicted(policy):
    reservation = BufferPool(200).reserve(policy)
    with reservation.pin(Filled(7)) as data:
        touch(reservation, Filled(7))
        for byte in range(5):
            touch(reservation, Filled(byte))
        assert (data == 7).all()
        assert not data.flags.writeable


@pytest.mark.parametrize("nbytes", [100, 1 << 19])
def test_frames_are_reused(nbytes):
    reservation = BufferPool(nbytes).reserve()
    first = touch(reservation, Filled(1, nbytes))
    assert np.shares_memory(first, touch(reservation, Filled(2, nbytes)))
    with reservation.allocate((nbytes // 4,), "f4", "scratch") as scratch:
        assert np.shares_memory(first, scratch)


def test_a_full_pool_refuses_and_recovers():
    reservation = BufferPool(200).reserve()
    with reservation.pin(Filled(1)), reservation.pin(Filled(2)), pytest.raises(LimitError, match="raise memory_limit"):
        touch(reservation, Filled(3))
    touch(reservation, Filled(3, 200))


def test_working_memory_pushes_pages_out():
    pool = BufferPool(300)
    reservation = pool.reserve()
    for byte in range(3):
        touch(reservation, Filled(byte))
    with reservation.hold(150, "factors"):
        assert (reservation.counters.evictions, pool.used, pool.held) == (2, 250, 150)
        with pytest.raises(LimitError, match="the core"), reservation.allocate((20,), "f8", "the core"):
            pass
        assert reservation.counters.evictions == 2
    assert (pool.used, pool.held) == (100, 0)


def test_a_failed_load_is_not_cached():
    reservation = BufferPool(100).reserve()
    with pytest.raises(CorruptionError):
        touch(reservation, Unreadable(1))
    touch(reservation, Filled(1))
    assert reservation.counters.misses == 2


def test_an_unknown_policy_gets_a_suggestion():
    with pytest.raises(QueryError, match="did you mean 'forward'"):
        BufferPool(100).reserve("froward")


@every_policy
def test_threads_share_a_small_pool(policy):
    reservation = BufferPool(600).reserve(policy)
    pages = [Filled(byte) for byte in np.random.default_rng(0).integers(0, 12, 1000).tolist()]
    with reservation.declare(pages), ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda page: touch(reservation, page), pages))
    counters = reservation.counters
    assert (counters.hits + counters.misses, counters.bytes_read) == (1000, 100 * counters.misses)
    assert counters.peak_bytes <= 600


def fill(reservation, page, byte):
    with reservation.pin(page, write=True) as data:
        data[:] = byte


@every_policy
def test_written_pages_come_back_from_the_spill_file(tmp_path, policy):
    reservation = BufferPool(4000).reserve(policy)

    def count_up(seed):
        pages, expected = [spill.page(1000) for _ in range(5)], [0] * 5
        for page in pages:
            fill(reservation, page, 0)
        for number in np.random.default_rng(seed).integers(0, 5, 200):
            with reservation.pin(pages[number], write=True) as data:
                assert (data == expected[number]).all()
                data += 1
            expected[number] += 1

    with SpillFile(reservation, tmp_path) as spill, ThreadPoolExecutor(3) as threads:
        list(threads.map(count_up, range(3)))
    assert reservation.counters.bytes_spilled == 1000 * reservation.counters.evictions > 0
    assert list(tmp_path.iterdir()) == []


def test_only_dirty_pages_in_use_are_written_back(tmp_path):
    reservation = BufferPool(100).reserve()
    with SpillFile(reservation, tmp_path) as spill:
        page = spill.page(100)
        fill(reservation, page, 9)
        for _ in range(3):
            touch(reservation, Filled(1))
            with reservation.pin(page) as data:
                assert (data == 9).all()
        fill(reservation, page, 8)
    touch(reservation, Filled(1))
    assert reservation.counters.bytes_spilled == 100


def test_a_failed_spill_loses_nothing(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    reservation = BufferPool(100).reserve()
    with SpillFile(reservation, tmp_path) as spill:
        page = spill.page(100)
        fill(reservation, page, 9)
        with monkeypatch.context() as patch, pytest.raises(InputOutputError, match="No space"):
            patch.setattr(os, "pwrite", full)
            touch(reservation, Filled(1))
        touch(reservation, Filled(1))
        with reservation.pin(page) as data:
            assert (data == 9).all()


def test_a_damaged_spill_file_is_noticed(tmp_path):
    reservation = BufferPool(100).reserve()
    with SpillFile(reservation, tmp_path) as spill:
        page = spill.page(100)
        fill(reservation, page, 9)
        touch(reservation, Filled(1))
        os.pwrite(spill.file.fileno(), b"x", 50)
        with pytest.raises(CorruptionError), reservation.pin(page):
            pass
