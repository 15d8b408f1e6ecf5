"""`QUERIES=20000 pytest tests/planner/binder/sql/test_against_duckdb.py` runs the long campaign."""

import os
from math import isclose

import pytest

from arraydb_operators.relational.grouping import block_folds
from random_queries import Queries, World

PER_WORLD = 40
WORLDS = int(os.environ.get("QUERIES", "600")) // PER_WORLD


def same(ours, theirs):
    if isinstance(ours, float) and theirs is not None:
        return isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return ours == theirs


def in_order(rows):
    def key(value):
        return (value is None, round(value, 6) if isinstance(value, float) else value)

    return sorted(rows, key=lambda row: list(map(key, row)))


def check(world, text, ordered):
    ours = world.ours.sql(text).fetchall()
    theirs = [tuple(None if each != each else each for each in row) for row in world.theirs.sql(text).fetchall()]
    ours, theirs = (ours, theirs) if ordered else (in_order(ours), in_order(theirs))
    assert len(ours) == len(theirs), text
    for own, expected in zip(ours, theirs, strict=True):
        assert len(own) == len(expected) and all(map(same, own, expected)), f"{own} != {expected}: {text}"


@pytest.mark.parametrize("seed", range(WORLDS))
def test_random_queries(seed):
    world = World(seed)
    queries = Queries(world)
    for number in range(PER_WORLD):
        check(world, *queries.query())
        if number % 10 == 9:
            change = queries.change()
            world.ours.sql(change)
            world.theirs.sql(change)
    for name in world.columns:
        check(world, f"FROM {name}", ordered=False)
    world.close()


@pytest.mark.parametrize("seed", range(WORLDS // 5))
def test_random_queries_with_compiled_aggregates(seed, monkeypatch):
    monkeypatch.setattr(block_folds, "COMPILED_CELLS", 0)
    test_random_queries(seed)
