"""The first rows of a sort, quantiles and histograms, on many chunks and with little memory."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import arraydb
from arraydb_operators.relational.grouping import quantile_selection as selection

SHAPE = 30, 40, 50


def columns():
    random = np.random.default_rng(0)
    normal = random.standard_normal(SHAPE)
    return {
        "v": normal,
        "holes": np.where(random.random(SHAPE) < 0.4, np.nan, normal.round(1)).astype(np.float32),
        "rare": np.where(random.random(SHAPE) < 1e-4, normal, np.nan),
        "wild": random.choice([-np.inf, -1e300, 0, 2.0**31, np.inf], SHAPE),
        "few": random.choice(np.array([0, 1, 255], np.uint8), SHAPE),
        "wide": random.integers(-(2**63), 2**63 - 1, SHAPE),
    }


@pytest.fixture(scope="module", params=[("1MB", 1), ("16MB", 3)], ids=str)
def both(request):
    """Our database and DuckDB, which each have `x`."""
    data = columns()
    rows = dict(zip("ijk", np.indices(SHAPE), strict=True)) | data
    table = pa.table({name: pa.array(values.ravel(), from_pandas=True) for name, values in rows.items()})
    with arraydb.connect(threads=request.param[1]) as ours, duckdb.connect() as theirs:
        theirs.register("x", table)
        for name, values in data.items():
            ours.create(f"a_{name}", values, dims=list("ijk"), chunks=(11, 13, 50))
        listed = ", ".join(f"a_{name}.v AS {name}" for name in data)
        joins = "".join(f" JOIN a_{name} USING (i, j, k)" for name in list(data)[1:])
        ours.sql(f"CREATE ARRAY x (chunks [11, 13, 50]) AS SELECT {listed} FROM a_v {joins}")
        ours.sql(f"SET memory_limit = '{request.param[0]}'")
        yield ours, theirs


@pytest.mark.parametrize(
    "order",
    [
        "v DESC",
        "holes",
        "holes DESC NULLS FIRST",
        "rare DESC",
        "rare NULLS FIRST, v",
        "wild DESC, few, holes DESC",
        "wide",
        "i DESC, v > 0",
        "nullif(few, 0) DESC NULLS FIRST, k DESC",
        "CASE WHEN v > 3.7 THEN few END",
        "'t' || nullif(j, 7) DESC",
        "DATE '2000-01-01' + k::int DESC, v",
    ],
)
def test_the_first_rows_of_a_sort(both, order):
    ours, theirs = both
    for where, limit in (("true", "LIMIT 20"), ("v > -1", "LIMIT 3 OFFSET 70")):
        query = f"SELECT i, j, k, few FROM x WHERE {where} ORDER BY {order}"
        assert ours.sql(f"{query} {limit}").fetchall() == theirs.sql(f"{query}, i, j, k {limit}").fetchall()


@pytest.mark.parametrize("limit", [0, 1, 5000])
def test_any_limit(both, limit):
    ours, theirs = both
    query = f"SELECT v FROM x ORDER BY v LIMIT {limit}"
    assert ours.sql(query).fetchall() == theirs.sql(query).fetchall()


@pytest.mark.parametrize("formula", [*columns(), "k", "nullif(few, 1)", "nullif(k, k)"])
def test_quantiles_of_everything(both, formula):
    ours, theirs = both
    picked = ", ".join(f"quantile_disc({formula}, {share})" for share in (0, 0.001, 0.5, 0.9, 1))
    for query in (f"SELECT {picked} FROM x", f"SELECT median({formula}) FROM x WHERE v > 0 AND wild = 0"):
        assert ours.sql(query).fetchall()[0] == pytest.approx(theirs.sql(query).fetchall()[0])


@pytest.mark.parametrize("sampled", [np.sort, lambda values: np.sort(values)[::-1]], ids=["low", "high"])
def test_a_misleading_sample_costs_only_passes(monkeypatch, sampled):
    monkeypatch.setattr(selection, "_sampled", lambda values, step: sampled(values)[: -(-len(values) // step)].copy())
    values = np.random.default_rng(1).standard_normal(20_000)
    with arraydb.connect(memory_limit="1MB") as db:
        db["x"] = values
        found = db.sql("SELECT median(v), quantile_cont(v, 0.1) FROM x").fetchall()[0]
    assert found == pytest.approx(np.quantile(values, [0.5, 0.1]), rel=1e-14)


def test_the_median_of_a_sparse_array(db):
    db.sql("CREATE ARRAY s <v: int32> [i=0:999999; j=0:999999]")
    assert db.sql("SELECT median(v) FROM s").fetchall() == [(None,)]
    db.sql("INSERT INTO s VALUES (5, 7, 1), (999999, 0, 4), (70000, 70000, NULL), (3, 3, 2), (9, 1, 9)")
    assert db.sql("SELECT median(v), count(*) FROM s").fetchall() == [(3, 5)]
    assert db.sql("FROM s ORDER BY v DESC LIMIT 2").fetchall() == [(9, 1, 9), (999999, 0, 4)]


@pytest.mark.parametrize("key", ["floor(v * 10)", "floor(holes)", "holes", "wild", "floor(v) * 1e10", "few, floor(v)"])
def test_histograms(both, key):
    ours, theirs = both
    query = f"SELECT {key}, count(*), sum(k), max(v) FROM x GROUP BY ALL ORDER BY ALL"
    assert ours.sql(query).fetchall() == theirs.sql(query).fetchall()
