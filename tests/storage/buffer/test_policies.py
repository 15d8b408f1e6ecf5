from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest

from arraydb_storage import BufferPool


@dataclass(frozen=True)
class Numbered:
    number: int
    log: list = field(compare=False)
    nbytes = 64

    def load(self, frame):
        self.log.append(("load", self.number))
        return self.nbytes

    def prefetch(self):
        self.log.append(("prefetch", self.number))


def replay(policy, frames, trace, *, laps=1, declared=True):
    log = []
    pages = [Numbered(number, log) for number in trace]
    reservation = BufferPool(frames * Numbered.nbytes).reserve(policy)
    with reservation.declare(pages if declared else [], cyclic=laps > 1):
        for page in pages * laps:
            with reservation.pin(page):
                pass
    return reservation.counters, log


def loads(log):
    return [number for event, number in log if event == "load"]


def simulated_loads(frames, trace, victim):
    resident, loaded = [], []
    for number in trace:
        if number in resident:
            resident.remove(number)
        else:
            loaded.append(number)
            if len(resident) == frames:
                resident.pop(victim)
        resident.append(number)
    return loaded


def fewest_misses(frames, trace):
    """Tries every victim at every miss."""

    @cache
    def best(position, resident):
        while position < len(trace) and trace[position] in resident:
            position += 1
        if position == len(trace):
            return 0
        choices = [resident] if len(resident) < frames else [resident - {victim} for victim in resident]
        return 1 + min(best(position + 1, kept | {trace[position]}) for kept in choices)

    return best(0, frozenset())


def random_cases(length):
    rng = np.random.default_rng(length)
    return [(int(rng.integers(1, 6)), rng.integers(0, rng.integers(2, 9), length).tolist()) for _ in range(40)]


@pytest.mark.parametrize(("policy", "victim"), [("lru", 0), ("mru", -1)])
def test_recency_policies_match_a_simulation(policy, victim):
    for frames, trace in random_cases(100):
        assert loads(replay(policy, frames, trace)[1]) == simulated_loads(frames, trace, victim)


def test_forward_is_lru_when_nothing_is_declared():
    for frames, trace in random_cases(300):
        assert loads(replay("forward", frames, trace, declared=False)[1]) == simulated_loads(frames, trace, 0)


@pytest.mark.parametrize(("length", "laps"), [(20, 1), (150, 1), (6, 5), (25, 6)])
def test_forward_makes_the_fewest_misses_possible(length, laps):
    for frames, trace in random_cases(length):
        assert replay("forward", frames, trace, laps=laps)[0].misses == fewest_misses(frames, trace * laps)


@pytest.mark.parametrize("policy", ["lru", "mru"])
def test_read_ahead_never_adds_an_eviction(policy):
    for frames, trace in random_cases(50):
        assert replay(policy, frames, trace)[0] == replay(policy, frames, trace, declared=False)[0]


def test_read_ahead_asks_once_for_each_page_before_its_turn():
    _, log = replay("forward", 2, range(600))
    assert [number for event, number in log if event == "prefetch"] == list(range(1, 600))
    assert all(log.index(("prefetch", number)) < log.index(("load", number - 1)) for number in range(1, 600))


def test_an_enclosing_declaration_stays_in_force():
    for frames, trace in random_cases(30):
        pages = [Numbered(number, []) for number in trace]
        reservation = BufferPool(frames * Numbered.nbytes).reserve()
        with reservation.declare(pages):
            for page in pages:
                with reservation.declare([page]), reservation.pin(page):
                    pass
        assert reservation.counters.misses == fewest_misses(frames, trace)


def test_a_pass_that_overflows_the_pool_keeps_its_first_pages_and_drops_older_ones():
    log, reservation = [], BufferPool(4 * Numbered.nbytes).reserve()
    for numbers in [10, 11], range(8), range(8):
        log.clear()
        with reservation.declare(pages := [Numbered(number, log) for number in numbers]):
            for page in pages:
                with reservation.pin(page):
                    pass
    assert loads(log) == [3, 4, 5, 6]


class Large(Numbered):
    nbytes = 1 << 23


@pytest.mark.parametrize(
    ("trace", "scan", "misses"),
    [
        (range(16), True, [16, 16, 0]),
        (range(15), True, [15, 0, 0]),
        (range(16), False, [16, 0, 0]),
        ([*range(16), 0, 1], True, [16, 14, 0]),
    ],
)
def test_a_large_scan_is_kept_from_its_second_time(trace, scan, misses):
    pool, pages, counters = BufferPool(1 << 28), [Large(number, []) for number in trace], []
    for _ in misses:
        reservation = pool.reserve()
        with reservation.declare(pages, scan=scan):
            for page in pages:
                with reservation.pin(page):
                    pass
        counters.append(reservation.counters)
    assert [each.misses for each in counters] == misses
    assert counters[0].peak_bytes == (misses[0] - max(0, misses[1] - 1)) * Large.nbytes
