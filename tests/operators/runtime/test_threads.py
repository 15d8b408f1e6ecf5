import gc
import os
import sys
import threading
from itertools import count

import pytest

from arraydb_operators.runtime import threads
from arraydb_operators.runtime.threads import OrderedMap, interruptibly
from arraydb_storage.cancel import check_cancelled


def squares(tasks, workers):
    results = []
    OrderedMap(lambda task: task * task, range(tasks), lambda task, result: results.append(result)).run(workers)
    return results


def test_the_caller_works_alone_where_no_thread_can_be_started(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threads, "start_new_thread", refuse)
    monkeypatch.setattr(threads._Helper, "idle", [])
    assert squares(20, 4) == [task * task for task in range(20)]
    assert interruptibly(lambda: 7) == 7


def test_helpers_run_beside_the_caller_and_are_used_again():
    together, seen = threading.Barrier(3), set()

    def meet(task):
        seen.add(threading.get_ident())
        together.wait(60)

    for _ in range(10):
        OrderedMap(meet, range(3), lambda task, result: None).run(3)
    assert len(seen) == 3


def test_a_failure_stops_a_helper_that_waits():
    caller, together = threading.get_ident(), threading.Barrier(2)

    def work(task):
        together.wait(60)
        while threading.get_ident() != caller:
            check_cancelled()
            os.sched_yield()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        OrderedMap(work, range(2), lambda task, result: None).run(2)


def test_ctrl_c_at_every_call_and_return_ends_the_map():
    """Python runs a signal's handler on entering a function, and after a call."""

    def strike(frame, event, argument):
        if event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    gc.collect()  # Python ignores an interrupt in the callback of a weak reference, which earlier tests' garbage has.
    for moment in count():
        events = count()
        try:
            sys.setprofile(strike)
            squares(12, 3)
            sys.setprofile(None)
        except KeyboardInterrupt:
            assert squares(12, 3) == [task * task for task in range(12)]
        else:
            assert next(events) <= moment, "the interrupt was swallowed"
            break
    assert moment > 20
