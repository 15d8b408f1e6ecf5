"""SIGKILL a writer at a random moment. What it acknowledged survives, and its last write is whole or absent.

A seed fixes the writes and which of them is aimed at. The moment within that write is up to the clock.
"""

import multiprocessing
import signal
import time
from collections import Counter
from contextlib import nullcontext
from itertools import count as counting

import numpy as np

from .calls import watching
from .expected import check_recovery, trial
from .workload import SHAPE, Workload, connect, written

COUNT = 1000


def run(count, seed, folder):
    with trial("without a kill", folder / "trial") as own, connect(own / "db") as db:  # Writers inherit the imports.
        workload = Workload(seed, own)
        for kind in Workload.KINDS:
            workload.step(kind).act(db)
    outcomes, seconds = Counter(), {}
    for each in range(seed, seed + count):
        with trial(f"seed {each}", folder / "trial") as own:
            outcomes.update(kill(each, own, seconds))
    return outcomes


def kill(seed, folder, seconds):
    """`seconds` learns how long each kind of step takes, so that kills spread over all of it."""
    workload, path = Workload(seed, folder), folder / "db"
    target = int(workload.random.integers(8))
    steps = [workload.step() for _ in range(target + 3)]
    kinds = ["creation", *(step.kind for step in steps), "idle"]
    states = [{}, {}, *(step.after for step in steps)]
    hearing, telling = multiprocessing.Pipe(duplex=False)
    writer = multiprocessing.get_context("fork").Process(target=write, args=(path, steps, telling), daemon=True)
    writer.start()
    telling.close()
    with hearing:
        hearing.recv()
        for kind in kinds[:target]:
            seconds[kind] = hearing.recv()
        # A survivor inherits LMDB's lock table as the writer left it; the first to open a database resets that.
        with connect(path) if target and seed % 2 else nullcontext() as survivor:
            time.sleep(workload.random.random() * seconds.get(kinds[target], 0.005))
            writer.kill()
            writer.join()
            assert writer.exitcode == -signal.SIGKILL, "the writer failed by itself"
            done = target + len(list(remaining(hearing)))
            with survivor or connect(path) as db:
                landed = check_recovery(db, *states[done : done + 2])
    return [kinds[done], *["of which committed"] * landed]


def kill_at_each_call(seed, folder, kind):
    """The clock seldom hits the instant after one call, so aim at each write of one step. Needs `calls.preloaded`."""
    workload = Workload(seed, folder)
    first, step = workload.step("import"), workload.step(kind)
    landings = []
    for number in counting():
        with trial(f"seed {seed}, {kind}, write {number}", folder / "trial") as own, connect(own / "db") as survivor:
            first.act(survivor)
            writer = multiprocessing.get_context("fork").Process(target=die_in, args=(step, number, own / "db"))
            writer.start()
            writer.join()
            if writer.exitcode == 0:
                break
            assert writer.exitcode == -signal.SIGKILL, "the writer failed by itself"
            name, states = next(iter(first.after)), [first.after, step.after]
            if kind == "update":  # The survivor's next write must follow the dead one's, if that counts.
                survivor[name][-1] = 0
                lasts = [np.concatenate([each[name].latest[:-1], np.zeros((1, *SHAPE[1:]))]) for each in states]
                states = [written(each, name, last) for each, last in zip(states, lasts, strict=True)]
            survivor.sql("VACUUM")  # Nor may it take the dead one's array for abandoned, if that counts.
            landings.append(check_recovery(survivor, *states))
    return landings


def die_in(step, number, path):
    writes = counting()

    def strike(call):
        if call.kind == "write" and next(writes) == number:
            signal.raise_signal(signal.SIGKILL)

    with connect(path) as db, watching(path, "after", strike):
        step.act(db)


def write(path, steps, telling):
    def acknowledged(act, *arguments):
        began = time.monotonic()
        result = act(*arguments)
        telling.send(time.monotonic() - began)
        return result

    telling.send("ready")
    db = acknowledged(connect, path)
    for step in steps:
        acknowledged(step.act, db)
    signal.pause()


def remaining(hearing):
    try:
        while True:
            yield hearing.recv()
    except EOFError:
        return
