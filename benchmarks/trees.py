"""The optimal tree against the balanced and flat ones: what EXPLAIN predicts, and what happens."""

import re

import arraydb

from .arrays import HALF_GIGABYTE, bases, stored
from .measure import seconds, shape_text, table
from .sweeps import our_sweep

TREES = ("optimal", "balanced", "flat")


def predicted(db, operator, method, rank, tree):
    plan = repr(db.sql(f"EXPLAIN FROM {operator}(x, rank => ?, method => ?, tree => ?)", [rank, method, tree]))
    return float(re.search(r"predicted time per sweep: (\S+)", plan)[1])


def main():
    row = table("Trees: milliseconds per sweep, predicted / measured", "Work", "Shape", *TREES)
    for shape, rank in HALF_GIGABYTE[2::2]:
        with stored(shape, rank) as (_, array, factors):
            start = bases(factors)
            for fit, operator, method, given, ranks in [
                (arraydb.cp, "CP", "als", factors, rank),
                (arraydb.tucker, "TUCKER", "hooi", start, [basis.shape[1] for basis in start]),
            ]:
                cells = (
                    f"{predicted(array.connection, operator, method, ranks, tree):.0f} / "
                    f"{1000 * our_sweep(fit, array, given, tree=tree):.0f}"
                    for tree in TREES
                )
                row(method.upper(), shape_text(shape), *cells)

    row = table("Planning order 10, in seconds", "Search", "Binary", "Any tree")
    shape = tuple(range(5, 15))
    for search, rank in [(arraydb.planner.cp_tree, 8), (arraydb.planner.tucker_tree, [2, 3, 4, 5, 3] * 2)]:
        row(search.__name__, *(seconds(lambda: search(shape, rank, binary), 3) for binary in (True, False)))  # noqa: B023
