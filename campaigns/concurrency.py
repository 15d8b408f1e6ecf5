"""Threads and processes write, read and VACUUM one array at once, while more are forked from under them.

Each write adds 1 to the first row and to one other, so a version is whole only if its first row equals both the sum of
the others and its own number less one. A seed fixes what everyone does, and the scheduler the order.
"""

import multiprocessing
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import numpy as np

import arraydb

from .expected import PATIENCE_SECONDS, Entry, check_recovery, trial
from .workload import SHAPE, connect

COUNT = 100
_PROCESSES, _THREADS, _ACTIONS = 2, 2, 8


def run(count, seed, folder):
    outcomes = Counter()
    for each in range(seed, seed + count):
        with trial(f"seed {each}", folder / "trial") as own:
            outcomes += contend(each, own / "db")
    return outcomes


def contend(seed, path):
    context = multiprocessing.get_context("fork")
    with connect(path) as db, ThreadPoolExecutor(1) as beside:
        db.create("a", np.zeros(SHAPE), chunks=(1, *SHAPE[1:]))
        db["b"] = db["c"] = np.zeros(1)
        for action in ACTIONS:  # A child would wait for ever for a module that another thread was importing.
            action(db, "warm", random.Random(seed))
        done = Counter({("row", row): int(count) for row, count in enumerate(db["a"][:, 0, 0]) if row})
        done["transfers committed"] = int(db["b"][0])
        result, reports = db.sql("FROM a"), context.Queue()
        own = beside.submit(crowd, db, f"{seed}_parent")
        children = [
            context.Process(target=child, args=(db, result, path, f"{seed}_{number}", reports), daemon=True)
            for number in range(_PROCESSES)
        ]
        for process in children:
            process.start()
        for report in [own.result(), *(reports.get(timeout=PATIENCE_SECONDS / 2) for _ in children)]:
            if isinstance(report, Exception):
                raise report
            done += report
        for process in children:
            process.join()
        del result
        rows = [done.pop(("row", row), 0) for row in range(1, SHAPE[0])]
        values = np.broadcast_to(np.reshape([sum(rows), *rows], (-1, 1, 1)), SHAPE)
        assert db["b"][0] == db["c"][0] == done["transfers committed"], "a transaction's update was lost"
        db.sql("DROP ARRAY b; DROP ARRAY c; VACUUM a KEEP 1")
        check_recovery(db, {"a": Entry("array", {sum(rows) + 1: values})})
    return done


def child(inherited, result, path, name, reports):
    try:
        done = Counter()
        for use in (lambda: inherited.sql("UPDATE a SET v = -1"), lambda: inherited["a"][0], result.to_numpy):
            try:
                use()
            except arraydb.ConflictError as error:
                assert "fork" in str(error)
                done["refused after a fork"] += 1
            else:
                raise AssertionError("a forked child used its parent's connection")
        inherited.close()
        with connect(path) as db:
            reports.put(done + crowd(db, name))
    except Exception as error:
        reports.put(error)
        raise


def crowd(shared, name):
    def work(name):
        chance, done = random.Random(name), Counter()
        for action in chance.choices(ACTIONS, k=_ACTIONS):
            with nullcontext(shared) if chance.random() < 0.5 else connect(shared.database.store.path) as db:
                done.update([action.__name__, *(action(db, name, chance) or ())])
        return done

    with ThreadPoolExecutor(_THREADS) as threads:
        return sum(threads.map(work, [f"{name}_{number}" for number in range(_THREADS)]), Counter())


def update(db, name, chance):
    row = chance.randrange(1, SHAPE[0])
    db.sql("UPDATE a SET v = v + 1 WHERE d0 = 0 OR d0 = ?", [row])
    return [("row", row)]


def transfer(db, name, chance):
    """A transaction reads the counter `b` and writes it back plus 1, as it does with `c`, and updates `a`."""
    with connect(db.database.store.path) as own, suppress(arraydb.ConflictError):
        with own.transaction():
            for counter in "bc":
                own[counter][0] = own[counter][0] + 1
            written = update(own, name, chance)
        return [*written, "transfers committed"]


def read_counters(db, name, chance):
    with connect(db.database.store.path) as own, own.transaction():
        assert own["b"][0] == own["c"][0], "a transaction saw a part of another"


def read(db, name, chance):
    number, values = db["a"].version, db["a"][:]
    assert is_whole(values) and values[0, 0, 0] >= number - 1, "a read saw a torn or a stale version"


def read_late(db, name, chance):
    """A result keeps to its version, whatever is written and discarded before it is fetched."""
    number, result = db["a"].version, None
    with suppress(arraydb.NotFoundError):  # Another has discarded it already.
        result = db.sql(f"FROM a@{number}")
    written = update(db, name, chance)
    db.sql("VACUUM a KEEP 1")
    assert result is None or (is_whole(values := result.to_numpy()) and values[0, 0, 0] == number - 1)
    return written


def vacuum(db, name, chance):
    db.sql(chance.choice(["VACUUM", "VACUUM KEEP 1", "VACUUM a KEEP 2"]))


def copy_and_drop(db, name, chance):
    db.sql(f"CREATE ARRAY copy_{name} AS FROM a")
    assert is_whole(db[f"copy_{name}"][:]), "a copy is torn"
    del db[f"copy_{name}"]


def is_whole(values):
    return (values == values[:, :1, :1]).all() and (values[0] == values[1:].sum(axis=0)).all()


ACTIONS = update, update, read, read_late, vacuum, copy_and_drop, transfer, transfer, read_counters
