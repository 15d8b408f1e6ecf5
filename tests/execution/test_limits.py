"""Past each limit in the manual, a statement is refused with little memory; long work stops when it is told to."""

import threading

import numpy as np
import pytest

from arraydb import CancelledError, LimitError
from arraydb_storage import Grid
from arraydb_storage.cancel import stop_signal
from campaigns.watched import cap_memory, connect, tally

HUGE = "build(<v: double> [i=0:99999{0}; j=0:99999{0}], i)"
DOUBLING = ", ".join(f"a{n + 1} AS (SELECT i, p.v + q.v AS v FROM a{n} p JOIN a{n} q USING (i))" for n in range(40))
PAST = {
    "size": (lambda: "SELECT " + "1, " * 10**6 + "1", "1 MB"),
    "size, with semicolons": (lambda: "SELECT " + "';', " * 10**6 + "1", "1 MB"),
    "brackets": (lambda: "SELECT " + "1, " * 300_000 + "(" * 65, "nesting"),
    "signs": (lambda: "SELECT " + "NOT " * 200_000 + "1", "nesting"),
    "chain": (lambda: "SELECT " + "1+" * 500_000 + "1", "256 chained"),
    "joins": (lambda: "FROM x" + " JOIN x USING (i)" * 50_000, "64 joins"),
    "columns": (lambda: "SELECT " + "1," * 10_000 + "1", "10,000 columns"),
    "case": (lambda: "SELECT " + "CASE " * 30 + "v" + " WHEN 1 THEN 1 WHEN 2 THEN 2 END" * 30 + " FROM x", "steps"),
    "with": (lambda: f"WITH a0 AS (FROM x), {DOUBLING} FROM a40", "2,000 steps"),
    "replace": (lambda: "SELECT " + "replace(" * 12 + "'a'" + ", 'a', 'aaaaaaaaaa')" * 12, "computed text"),
    "concat": (lambda: "SELECT 'a' a0" + "".join(f", a{n} || a{n} a{n + 1}" for n in range(40)), "computed text"),
    "order": (lambda: "CREATE ARRAY z <v: int> [" + "i=0:0; " * 100_000 + "i=0:0]", "24 dimensions"),
    "chunk size": (lambda: f"CREATE ARRAY z AS {HUGE.format(':0:100000')}", "smaller chunks"),
    "chunks stored": (lambda: f"CREATE ARRAY z AS {HUGE.format(':0:1')}", "larger chunks"),
    "chunks read": (lambda: f"SELECT sum(v) FROM {HUGE.format('999')}", "larger chunks"),
}


@pytest.mark.parametrize("limit", PAST)
def test_refused_under_a_memory_cap(tmp_path, limit):
    text, cause = PAST[limit]
    with connect(tmp_path) as db:  # The child inherits what this imports.
        db.sql("SELECT sum(v) FROM build(<v: double> [i=0:1], i)").fetchall()

    def prepare(folder, watchdog):
        db = connect(folder)
        db.sql("CREATE ARRAY x AS build(<v: double> [i=0:1], i)")

        def trial(random):
            cap_memory(200 << 20)
            with pytest.raises(LimitError, match=cause):
                db.sql(text()).fetchall()
            return ", ".join(db)

        return trial

    assert tally(prepare, 1, 0, tmp_path) == {"x": 1}


@pytest.mark.parametrize(
    "listing", [lambda grid: grid.spans, Grid.boxes, lambda grid: grid.overlaps((range(10**4),))], ids=range(3)
)
def test_listing_many_chunks_can_be_cancelled(listing):
    (stop := threading.Event()).set()
    token = stop_signal.set(stop)
    try:
        with pytest.raises(CancelledError):
            list(listing(Grid.regular([10**4], [1])))
    finally:
        stop_signal.reset(token)


@pytest.mark.parametrize("box", [(range(3, 95), range(7)), (range(0, 99, 30), range(6, 7)), (range(0), range(7))])
def test_chunks_are_counted_without_a_list(box):
    grid = Grid.regular((100, 7), (10, 3))
    assert grid.count_in(box) == len(list(grid.overlaps(box)))


@pytest.mark.parametrize("read", ["fetchall", "to_arrow", "to_numpy"])
def test_an_interrupt_between_two_batches_is_not_lost(db, monkeypatch, read):
    result = db.sql("FROM build(<v: double> [i=0:9], i) ORDER BY v")
    monkeypatch.setattr(result, "_measured", lambda run: db.interrupt())
    with pytest.raises(CancelledError):
        getattr(result, read)()


def test_many_arrays_merge(db):
    db["x"] = [1, 2]
    assert db.sql(f"merge({', '.join(['x'] * 300)})").fetchall() == [(0, 1), (1, 2)]


def test_a_result_of_too_many_results_is_refused(db):
    result = db.create("x", [1, 2])
    with pytest.raises(LimitError, match="nested too deeply"):
        for _ in range(1000):
            result = db.sql("SELECT v + 1 AS v FROM ?", [result])
        result.fetchall()


def test_more_attributes_than_python_has_frames(db):
    assert db.create("wide", np.ones(2, [(f"c{number}", "i1") for number in range(1100)]))[1]["c1099"] == 1
