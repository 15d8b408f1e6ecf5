"""Sparse `DEFAULT 0` arrays: ALS sweeps and default fits against pyttb, and a volume of 10^15 under 512 MB."""

import numpy as np
import pyarrow
import pyarrow.parquet
import pyttb

import arraydb

from .measure import in_own_process, per_sweep, scratch_folder, shape_text, table, timed

NONZEROS = 10_000_000
SWEEPS = [((100_000,) * 3, 10, False), ((20_000, 5_000, 365), 10, True)]
HUGE = (100_000,) * 3
STATEMENTS = {
    "COPY from Parquet": "COPY x FROM '{file}' (dims ['d0', 'd1', 'd2'], default 0)",
    "GROUP BY d0": "CREATE OR REPLACE ARRAY s AS SELECT d0, sum(v) AS v FROM x GROUP BY d0",
    "CP, rank 10": "CREATE OR REPLACE MODEL m AS CP(x, rank => 10)",
    "TUCKER, rank 5": "CREATE OR REPLACE MODEL t AS TUCKER(x, rank => 5)",
}


def drawn(shape, count, skewed, random):
    """Where `skewed`, a position's share falls with its popularity rank, as in a log of events."""
    return [
        random.permutation(side)[(side * random.random(count) ** (3 if skewed else 1)).astype(int)] for side in shape
    ]


def clustered(shape, count, rank, side, random):
    """Four fifths of the events fall in `rank` blocks of unequal weight, and the rest anywhere."""
    shares = np.geomspace(1, 0.2, rank)
    parts = [drawn(shape, count // 5, False, random)]
    for share in 0.8 * shares / shares.sum():
        inside = drawn([side] * len(shape), int(share * count), True, random)
        parts.append([random.choice(length, side, False)[at] for length, at in zip(shape, inside, strict=True)])
    return np.concatenate(parts, axis=1)


def counted(shape, events):
    """A table of each cell and its events."""
    cells, counts = np.unique(np.ravel_multi_index(events, shape), return_counts=True)
    names = [f"d{mode}" for mode in range(len(shape))]
    return pyarrow.table([*np.unravel_index(cells, shape), counts.astype(float)], [*names, "v"])


def store(db, shape, cells):
    spans = "; ".join(f"d{mode}=0:{side - 1}" for mode, side in enumerate(shape))
    db.sql(f"CREATE OR REPLACE ARRAY x <v: double DEFAULT 0> [{spans}]")
    db.sql("INSERT INTO x FROM ?", [cells])
    return db["x"]


def both(db, shape, cells):
    *positions, values = (column.to_numpy() for column in cells.columns)
    return store(db, shape, cells), pyttb.sptensor(np.column_stack(positions), values[:, None], shape)


def sweep_times(array, tensor, start):
    rank = start[0].shape[1]

    def theirs(sweeps):
        pyttb.cp_als(tensor, rank, 0, sweeps, init=pyttb.ktensor(start), printitn=0)

    ours = per_sweep(lambda sweeps: arraydb.cp(array, rank, method="als", init=start, tol=0, max_iter=sweeps), 1, 11)
    return ours, per_sweep(theirs, 1, 2, repeats=1)


def sweeps(random):
    row = table("Sparse CP sweeps", "Shape", "Cells", "Non-zeros", "Rank", "arraydb (s)", "pyttb (s)", "Ratio")
    for shape, rank, skewed in SWEEPS:
        with scratch_folder(1) as folder, arraydb.connect(folder / "x.adb", memory_limit="4GB") as db:
            cells = counted(shape, drawn(shape, NONZEROS, skewed, random))
            ours, theirs = sweep_times(*both(db, shape, cells), [random.random((side, rank)) for side in shape])
        row(shape_text(shape), "skewed" if skewed else "uniform", len(cells), rank, ours, theirs, theirs / ours)


def fits(random):
    columns = "arraydb (s)", "Fit", "pyttb, one start (s)", "Its mean fit", "Its best fit of 3"
    row = table("Default CP of clustered event counts", "Shape", "Non-zeros", "Rank", *columns)
    for shape, rank, side in [((5000, 2000, 365), 10, 30), ((1000, 1000, 100, 50), 6, 12)]:
        with arraydb.connect() as db:
            cells = counted(shape, clustered(shape, 300_000, rank, side, random))
            array, tensor = both(db, shape, cells)
            ours, model = timed(lambda: arraydb.cp(array, rank))  # noqa: B023
        starts = (pyttb.ktensor([random.random((length, rank)) for length in shape]) for _ in range(3))
        runs = [timed(lambda: pyttb.cp_als(tensor, rank, init=start, printitn=0)[2]["fit"]) for start in starts]  # noqa: B023
        seconds, found = zip(*runs, strict=True)
        texts = [f"{fit:.4f}" for fit in (model.fit, np.mean(found), max(found))]
        row(shape_text(shape), len(cells), rank, ours, texts[0], float(np.mean(seconds)), *texts[1:])


def huge(random):
    row = table("100000^3 with a million cells, under 512 MB", "Cells", "Statement", "Seconds", "Peak RSS (MB)", "Fit")
    for name, events in [
        ("uniform", drawn(HUGE, 1_000_000, False, random)),
        ("clustered", clustered(HUGE, 1_750_000, 10, 60, random)),
    ]:
        # The diagonal makes every position occur, so that the file yields the whole shape.
        events = np.concatenate([events, np.tile(np.arange(HUGE[0]), (3, 1))], axis=1)
        with scratch_folder(1) as folder:
            pyarrow.parquet.write_table(counted(HUGE, events), file := folder / "x.parquet")
            for title, statement in STATEMENTS.items():
                stats = in_own_process(folder / "x.adb", "512MB", statement.format(file=file))
                row(name, title, stats["seconds"], round(stats["resident"] / 1e6), stats.get("fit", ""))


def main():
    for part in (sweeps, fits, huge):
        part(np.random.default_rng(0))
