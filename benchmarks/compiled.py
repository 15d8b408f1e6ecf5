"""arraydb against the best C and C++ codes. Each runs if its variable names its program, which you build yourself.

- SPLATT: the program `splatt` of github.com/ShadenSmith/splatt.
- PLANC: the program `dense_distntf` of github.com/ramkikannan/planc.
- TUCKERMPI: the MPI program `sthosvd` of github.com/sandialabs/TuckerMPI.
- CALS: github.com/HPAC/CP-CALS is a library, so this is a program that calls its `cp_cals` once. The arguments are
  `FILE I J K RANK STARTS SWEEPS METHODS`. FILE holds float64 values in Fortran order. The program fits STARTS random
  models at each rank up to RANK, for exactly SWEEPS sweeps. METHODS has a digit for each mode, its `MTTKRP_METHOD`.
  It prints the lines `seconds S` for that call and `sweeps N`, and a line `fit F` for each model. It must leave
  the number of threads to OMP_NUM_THREADS: with OpenBLAS 0.3.34, some methods hang after CALS's `set_threads`.

MPIEXEC is the command that starts MPI programs, by default `mpiexec`. ROWS picks rows, as in `ROWS="PLANC 400"`.

A peer's time comes from its own clock, and leaves out loading and setting up. All its settings get a short trial, the
best two run in full, and the better run counts. A row has a ratio only if both sides made the same number of sweeps
and arraydb's fit is no worse than the peer's, within a margin for their different starts.
"""

import os
import re
import shlex
import struct
import subprocess
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from itertools import product
from statistics import mean
from typing import NamedTuple

import numpy as np

import arraydb
from arraydb_operators.runtime.threads import default_threads

from .arrays import Planted
from .measure import chosen, mean_ratio, per_sweep, scratch_folder, seconds, shape_text, table
from .sparse import counted, drawn, store

CORES = default_threads()
SWEEPS = 13
"""The twelve after the first are timed. They are a whole number of periods of a multi-sweep tree up to order 5."""


class Result(NamedTuple):
    seconds: float
    fit: float
    sweeps: int


class Contest(NamedTuple):
    """Each side is a function from a number of sweeps to a result. The peer has one for each of its settings."""

    ours: Callable
    settings: dict
    sweeps: int
    margin: float


def output_of(variable, folder, *arguments, processes=None):
    """Run a peer on all cores, and return what it printed. An MPI program is given a number of processes."""
    launcher = [*shlex.split(os.environ.get("MPIEXEC", "mpiexec")), "-n", processes] if processes else []
    threads = str(CORES // (processes or 1))
    environment = os.environ | {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
    command = [str(word) for word in (*launcher, os.environ[variable], *arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return done.stdout


def numbers(pattern, text):
    if not (found := re.findall(pattern, text)):
        raise RuntimeError(f"the peer printed nothing like {pattern}:\n{text[-1000:]}")
    return [float(each) for each in found]


def spaced(values):
    return " ".join(map(str, values))


def grids(order):
    """One process with many threads, or a process for each core, with the first or the last mode split among them."""
    ones = (1,) * (order - 1)
    return (1, *ones), (CORES, *ones), (*ones, CORES)


def layouts(x, folder):
    """Write `x` in each memory order. The peers read Fortran order, so to them C order has the modes reversed."""
    shapes = {"C": x.shape[::-1]} | ({"F": x.shape} if x.shape != x.shape[::-1] else {})
    for order in shapes:
        x.ravel(order).tofile(folder / f"{order}.bin")
    return shapes.items()


def our_sweep(array, rank, sweeps, **options):
    random = np.random.default_rng(1)
    start = [random.random((side, rank)) for side in array.shape]
    run = partial(arraydb.cp, array, rank, method="als", init=start, tol=0, **options)
    model = run(max_iter=sweeps)
    return Result(per_sweep(lambda count: run(max_iter=count), 1, sweeps), model.fit, model.iterations)


def splatt(db, folder, shape, rank, count, kind):
    cells = counted(shape, drawn(shape, count, kind == "skewed", np.random.default_rng(0)))
    *positions, values = (column.to_numpy() for column in cells.columns)
    with open(folder / "x.bin", "wb") as file:
        file.write(struct.pack("=iQQ", 0, 4, 8))  # A list of cells, and the widths of its integers and values.
        np.concatenate([[len(shape), *shape, len(values)], *positions]).astype(np.uint32).tofile(file)
        values.tofile(file)

    def theirs(setting, sweeps):
        options = f"-r {rank} -i {sweeps} -t {CORES} --tol 0 --seed 1 --nowrite {setting}"
        text = output_of("SPLATT", folder, "cpd", "x.bin", *options.split())
        times = numbers(r"its = +\d+ \((\S+)s\)", text)
        return Result(mean(times[1:]), numbers(r"Final fit: (\S+)", text)[0], len(times))

    settings = [f"--csf {copies}{tiling}" for copies in ("one", "two", "all") for tiling in ("", " --tile")]
    ours = partial(our_sweep, store(db, shape, cells), rank)
    return Contest(ours, {setting: partial(theirs, setting) for setting in settings}, SWEEPS, 1e-2)


def planc(db, folder, shape, rank):
    x = np.random.default_rng(0).random(shape)

    def theirs(order, sides, grid, sweeps):
        (folder / f"{order}.info").write_text(f"{len(sides)}\n{spaced(sides)}\n")
        options = f"-i {order}.bin -k {rank} -t {sweeps} -a 1 -e 1 --dimtree 1"  # Algorithm 1 is HALS.
        arguments = *options.split(), "-d", spaced(sides), "-p", spaced(grid)
        text = output_of("PLANC", folder, *arguments, processes=max(grid))
        times, errors = numbers(r"::time::(\S+?)::relative", text), numbers(r"::relative_error::([-+.\de]+)", text)
        return Result(np.diff(times).mean(), 1 - errors[-1], len(times))

    settings = {
        f"{order} order, grid {spaced(grid)}": partial(theirs, order, sides, grid)
        for (order, sides), grid in product(layouts(x, folder), grids(x.ndim))
    }
    return Contest(partial(our_sweep, db.create("x", x), rank, nonnegative=True), settings, SWEEPS, 1e-2)


def cals(db, folder, shape, rank, starts):
    # On noise the starts do not meet, so arraydb cannot drop one for approaching another.
    x = np.random.default_rng(0).uniform(-1, 1, shape)
    array = db.create("x", x)

    def ours(sweeps):
        def run():
            options = {"method": "als", "init": "random", "starts": starts, "tol": 0, "max_iter": sweeps}
            return [arraydb.cp(array, each, **options) for each in range(1, rank + 1)]

        models = run()
        return Result(seconds(run, 3), models[-1].fit, min(model.iterations for model in models))

    def theirs(order, sides, methods, sweeps):
        text = output_of("CALS", folder, f"{order}.bin", *sides, rank, starts, sweeps, methods)
        taken, fits, made = (numbers(rf"(?m)^{name} (\S+)", text) for name in ("seconds", "fit", "sweeps"))
        return Result(taken[0], max(fits), int(made[0]))

    settings = {
        f"{order} order, methods {methods}": partial(theirs, order, sides, methods)
        for (order, sides), methods in product(layouts(x, folder), map("".join, product("012", repeat=3)))
    }
    return Contest(ours, settings, 50, 3e-4)


def tuckermpi(db, folder, shape, rank):
    x = Planted(shape, rank).whole()
    run = partial(arraydb.tucker, db.create("x", x), [rank] * x.ndim, method="hosvd")

    def theirs(order, sides, grid, modes, _):
        (folder / "raw.txt").write_text(f"{order}.bin\n")
        options = {
            "Perform STHOSVD": "true",
            "Global dims": spaced(sides),
            "Ranks": spaced([rank] * x.ndim),
            "Grid dims": spaced(grid),
            "Decompose mode order": spaced(modes),
        }
        (folder / "paramfile.txt").write_text("".join(f"{name} = {value}\n" for name, value in options.items()))
        text = output_of("TUCKERMPI", folder, processes=max(grid))
        return Result(numbers(r"Total +: \S+ (\S+)", text)[0], 1 - numbers(r"Error bound: (\S+)", text)[0], 0)

    forward = tuple(range(x.ndim))
    settings = {
        f"{order} order, grid {spaced(grid)}, modes {spaced(modes)}": partial(theirs, order, sides, grid, modes)
        for (order, sides), grid in product(layouts(x, folder), grids(x.ndim))
        for modes in (forward, forward[::-1], sorted(forward, key=sides.__getitem__))
    }
    return Contest(lambda _: Result(seconds(run, 3), run().fit, 0), settings, 0, 1e-4)


PEERS = {
    "SPLATT": (splatt, "a sparse sweep", "{1:,} {2} events", [
        ((5000,) * 3, 16, 1_000_000, "uniform"),
        ((100_000,) * 3, 10, 5_000_000, "uniform"),
        ((20_000, 5000, 365), 10, 5_000_000, "skewed"),
        ((30_000, 800, 12_000), 32, 2_000_000, "skewed"),
        ((2000, 3000, 200, 50), 8, 2_000_000, "skewed"),
    ]),
    "PLANC": (planc, "a non-negative sweep", "", [
        ((400,) * 3, 10), ((400,) * 3, 50), ((90,) * 4, 16), ((36,) * 5, 16), ((900, 250, 120), 24),
        ((40, 150, 25, 180), 8),
    ]),
    "CALS": (cals, "50 sweeps of many starts at every rank up to the one shown", "{1} starts", [
        ((100,) * 3, 8, 10), ((50, 200, 60), 6, 6), ((160, 120, 140), 5, 8),
    ]),
    "TUCKERMPI": (tuckermpi, "ST-HOSVD", "", [((400,) * 3, 16), ((60,) * 4, 10), ((450, 110, 200), 24)]),
}  # fmt: skip
"""For each variable: what sets up a contest, the work, how to describe a case, and the cases."""


def cases_of(name):
    """Each chosen case's label, and its arguments."""
    *_, details, cases = PEERS[name]
    for shape, *rest in cases:
        label = ", ".join(filter(None, [shape_text(shape), f"rank {rest[0]}", details.format(*rest)]))
        if chosen(f"{name} {label}"):
            yield label, (shape, *rest)


@contextmanager
def contest_of(name, case):
    with scratch_folder(2) as folder, arraydb.connect(memory_limit="4GB") as db:
        yield PEERS[name][0](db, folder, *case)


def at_its_best(contest):
    """The peer's result and its setting."""
    finalists = sorted(contest.settings, key=lambda setting: contest.settings[setting](3).seconds)[:2]
    return min((contest.settings[setting](contest.sweeps), setting) for setting in finalists)


def main():
    for name, (_, work, *_) in PEERS.items():
        if name not in os.environ:
            print(f"\n{name} is not set, so that peer does not run.")
            continue
        columns = "Array", "arraydb (s)", "Peer (s)", "Its best setting", "arraydb's fit", "Peer's fit", "Ratio"
        row, ratios = table(f"{name}: {work}", *columns), []
        for label, case in cases_of(name):
            with contest_of(name, case) as contest:
                ours, (theirs, setting) = contest.ours(contest.sweeps), at_its_best(contest)
            alike = ours.sweeps == theirs.sweeps == contest.sweeps and ours.fit >= theirs.fit - contest.margin
            ratios.append(theirs.seconds / ours.seconds if alike else float("nan"))
            row(label, ours.seconds, theirs.seconds, setting, f"{ours.fit:.5f}", f"{theirs.fit:.5f}", ratios[-1])
        row("Geometric mean", *[""] * 5, mean_ratio(ratios))
