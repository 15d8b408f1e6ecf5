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
