"""The ways of sorting, grouping and coding that only tables of many rows take."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arraydb
from arraydb_operators.expressions.nodes import columns_like
from arraydb_operators.relational.aggregates.functions import aggregate
from arraydb_operators.relational.tables import grouped
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_operators.relational.tables.sort import Sorted
from arraydb_operators.relational.tables.table import MemoryTable, collect
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, BufferPool, Vector

ROWS = 70_000


def run_with(limit):
    return Run(BufferPool(limit).reserve("lru"), 2)


@pytest.mark.parametrize("limit", [20_000_000, 1_000_000_000])
@pytest.mark.parametrize("low", [-5, 2**63 - 11, -(2**63)])
def test_integer_keys_sort_stably_with_every_kind_of_column(limit, low):
    random = np.random.default_rng(0)
    columns = {
        "int64": random.integers(10, size=ROWS) + low,
        "date": np.datetime64("1969-12-01") + random.integers(90, size=ROWS),
        "bool": random.random(ROWS) < 0.5,
        "uint8": random.integers(256, size=ROWS).astype(np.uint8),
        "int32": random.integers(-128, 129, ROWS).astype(np.int32),
        "float64": random.random(ROWS),
        "text": np.arange(ROWS).astype(str).astype(object),
    }
    values, null = list(columns.values()), random.random(ROWS) < 0.1
    rows = Block((ROWS,), {n: Vector(each, null if n == 3 else None) for n, each in enumerate(values)})
    keys = [SortKey(2), SortKey(0, descending=True), SortKey(1)]
    found = collect(Sorted(MemoryTable(list(columns), rows), keys), run_with(limit)).vectors
    order = np.lexsort([values[1], ~values[0], values[2]])
    assert np.array_equal(found[3].null, null[order])
    for number, each in enumerate(values):
        known = ~null[order] if number == 3 else slice(None)
        assert found[number].values.dtype == each.dtype
        assert np.array_equal(found[number].values[known], each[order][known])


@pytest.mark.parametrize("name", ["count", "sum", "avg", "min", "max", "product", "var_samp"])
@pytest.mark.parametrize("type", ["int16", "int64", "float32"])
def test_keys_that_seldom_repeat_are_grouped(name, type):
    random = np.random.default_rng(0)
    keys, values = random.integers(10 * ROWS, size=ROWS) * 1000, random.integers(-9, 9, ROWS).astype(type)
    null = random.random(ROWS) < 0.1
    vector = Vector(np.where(null, np.nan, values)) if type == "float32" else Vector(values, null)
    table = MemoryTable(["int64", type], Block((ROWS,), {0: Vector(keys), 1: vector}))
    key, value = columns_like(table.types)
    assert grouped.seem_distinct(table.rows, [0])
    with np.errstate(all="ignore"):
        found = collect(grouped.Grouped(table, [key], [aggregate(name, [value])]), run_with(10**9)).vectors
    groups = pd.Series(np.where(null, np.nan, values.astype(float))).groupby(keys)
    theirs = {"avg": "mean", "product": "prod", "var_samp": "var"}.get(name, name)
    expected = groups.agg(theirs).where((groups.count() > 0) | (name == "count"))
    is_null = found[1].nulls()
    assert np.array_equal(found[0].values, expected.index)
    np.testing.assert_allclose(np.where(False if is_null is None else is_null, np.nan, found[1].values), expected)


@pytest.mark.parametrize("limit", ["16MB", "1GB"])
def test_a_long_log_with_text_keys_becomes_an_array(tmp_path, limit):
    random, count = np.random.default_rng(0), 200_000
    log = pd.DataFrame(
        {
            "who": np.array([f"user{n}" for n in range(3000)], object)[random.integers(3000, size=count)],
            "item": np.array(["", "é", "a" * 20, "a" * 21], object)[random.integers(4, size=count)],
            "day": np.datetime64("2024-01-01", "us") + random.integers(300, size=count).astype("m8[D]"),
            "n": random.integers(1, 6, count),
        }
    )
    pq.write_table(pa.Table.from_pandas(log), path := tmp_path / "log.parquet")
    expected = log.groupby(["who", "item", "day"], as_index=False).sum()
    with arraydb.connect(tmp_path / "db", memory_limit=limit) as db:
        db.sql(f"CREATE ARRAY x (dims ['who', 'item', 'day'], default 0, aggregate 'sum') AS FROM '{path}'")
        found = db.sql("SELECT who, item, day, n FROM x WHERE n > 0").to_pandas()
        with pytest.raises(arraydb.DataError, match="two rows give the cell"):
            db.sql(f"CREATE ARRAY y (dims ['who', 'item', 'day'], default 0) AS FROM '{path}'")
    assert all(np.array_equal(found[name], expected[name]) for name in log)
