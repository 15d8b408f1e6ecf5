"""REFRESH MODEL after 2% more slices were appended, against a fresh fit, under a limit of an eighth of the array.

Reads are the bytes read from storage, divided by the size of the array. "Above" is by how much the refreshed model's
squared error exceeds the fresh one's, as a share of it.
"""

import os
import tempfile
from functools import partial

import numpy as np

import arraydb

from .measure import chosen, seconds, shape_text, table, timed

SEED = int(os.environ.get("SEED", "2028"))
CASES = [((510, 180, 180), 10, 0.1), ((510, 180, 180), 5, 1.0), ((153, 48, 48, 48), 5, 0.01), ((51, *[24] * 4), 3, 0.3)]
"""The shape after the append, the rank, and the noise as a share of the signal."""
COLUMNS = "Array", "Model", "Noise", "Refresh (s)", "Reads", "Fresh fit (s)", "Reads", "Above"
MODELS = 1000


def planted(shape, rank, noise, random):
    first, *others = (random.normal(0.3, 1, (side, rank)) for side in shape)
    rest = others[0]
    for factor in others[1:]:
        rest = (rest[:, None] * factor).reshape(-1, rank)
    values = (first @ rest.T).reshape(shape)
    return values + noise * values.std() * random.standard_normal(shape, np.float32)


def measured(path, statement, size):
    """Each statement starts with an empty buffer pool."""
    with arraydb.connect(path, memory_limit=size // 8) as db:
        took, result = timed(partial(db.sql, statement))
        return took, result.stats["bytes_read"] / size, (1 - result.to_model().fit) ** 2


def compare(row, shape, rank, noise, random):
    values, old = planted(shape, rank, noise, random), shape[0] * 50 // 51
    fits = {family: f"{family}(x, rank => {rank})" for family in ("CP", "TUCKER")}
    with tempfile.TemporaryDirectory(prefix="arraydb-bench-") as path:
        with arraydb.connect(path, memory_limit=values.nbytes // 8) as db:
            x = db.create("x", values[:old])
            for family, fit in fits.items():
                db.sql(f"CREATE MODEL {family} AS {fit}")
            x.append(values[old:], along=0)
        for family, fit in fits.items():
            ours = measured(path, f"REFRESH MODEL {family}", values.nbytes)
            fresh = measured(path, f"CREATE OR REPLACE MODEL fresh AS {fit}", values.nbytes)
            figures = (f"{figure:.2f}" for figure in (*ours[:2], *fresh[:2]))
            row(shape_text(shape), f"{family}, rank {rank}", str(noise), *figures, f"{ours[2] / fresh[2] - 1:.0e}")


def listing():
    with arraydb.connect() as db:
        model = arraydb.cp(db.create("x", np.ones((4, 5, 6))), 1)
        with db.transaction():
            for number in range(MODELS):
                db[f"m{number}"] = model
        print(f"\nSHOW MODELS of {MODELS:,} models: {seconds(lambda: db.sql('SHOW MODELS').fetchall(), 3):.2f} s")


def main():
    row, random = table("A refresh after 2% more slices", *COLUMNS), np.random.default_rng(SEED)
    for shape, rank, noise in CASES:
        if chosen(shape_text(shape)):
            compare(row, shape, rank, noise, random)
    if chosen("SHOW MODELS"):
        listing()
