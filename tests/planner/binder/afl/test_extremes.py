"""Arrays far larger than the limit, vast and nearly empty, or without any cell; and values that upset sums."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import arraydb

SIDE = 100_000


@pytest.fixture
def db():
    with arraydb.connect(memory_limit="1MB") as connection:
        yield connection


def keeping_cells(shape):
    """A call of each operator that gives as many cells as the 3-way array `x` has, and their sum."""
    i, j, k = (length - 1 for length in shape)
    return [
        "between(x, NULL, NULL, NULL, NULL, NULL, NULL)",
        "subarray(x, 0, 0, 0, NULL, NULL, NULL)",
        "filter(x, v >= 0)",
        "project(apply(x, w, v + 0), w)",
        "aggregate(x, sum(v), k, j, i)",
        "regrid(x, 1, 1, 1, sum(v))",
        "window(x, 0, 0, 0, 0, 0, 0, sum(v))",
        "project(join(x, x), v)",
        "project(cross_join(x, aggregate(x, count(*), j) AS c, x.j, c.j), v)",
        "merge(filter(x, v > 3), x)",
        "concat(filter(x, v > 3), filter(x, v <= 3))",
        f"redimension(apply(x, m, {k} - k), <v: int64> [m=0:{k}; i=0:{i}; j=0:{j}])",
        f"repart(x, <v: int64> [i=0:{i}:0:{i // 2 + 2}; j=0:{j}; k=0:{k}])",
        f"reshape(x, <v: int64> [a=1:{shape[2]}; b=1:{shape[0] * shape[1]}])",
        "transpose(x)",
        "sort(x)",
    ]


def totals(db, query):
    db.sql(f"CREATE OR REPLACE ARRAY y AS {query}")
    attribute = db.sql("scan(y)").columns[-1]
    return db.sql(f"aggregate(y, count(*), sum({attribute}))").fetchone()


def test_a_vast_sparse_array(db):
    random = np.random.default_rng(0)
    cells = np.unique(random.integers(0, 30, (1500, 3)) * 3001 + random.integers(0, 2, (1500, 3)), axis=0)
    values = random.integers(0, 9, len(cells))
    db.sql(f"CREATE ARRAY x <v: int64 DEFAULT 0> [i=0:{SIDE - 1}; j=0:{SIDE - 1}; k=0:{SIDE - 1}]")
    columns = "join(join(join($i AS a, $j AS b), $k AS c), $v AS d)"
    columns = f"apply({columns}, i, a.v, j, b.v, k, c.v, w, d.v)"
    schema = f"<w: int64> [i=0:{SIDE - 1}; j=0:{SIDE - 1}; k=0:{SIDE - 1}]"
    db.sql(f"insert(redimension({columns}, {schema}), x)", dict(zip("ijkv", [*cells.T, values], strict=True)))
    for query in keeping_cells([SIDE] * 3):
        assert totals(db, query) == (len(cells), values.sum()), query
    apart = cells[None] - cells[:, None]
    for query, near in {
        "window(x, 1, 1, 1, 1, 1, 1, sum(v))": abs(apart) <= 1,
        "window(x, 9000, 0, 0, 20000, 99999, 4000, sum(v))": (apart >= [-9000, 0, -SIDE]) & (apart <= [0, 20000, 4000]),
        "cumulate(x, sum(v), j)": (apart >= [0, -SIDE, 0]) & (apart <= 0),
    }.items():
        assert [row[-1] for row in db.sql(query)] == (near.all(2) @ values).tolist(), query
    assert totals(db, "regrid(x, 50000, 50000, 50000, sum(v))") == (8, values.sum())
    db.sql("store(aggregate(x, sum(v), i, j), matrix); store(build(<v: double> [j=0:99999; n=0:0], j), column)")
    expected = np.bincount(cells[:, 0], values * cells[:, 1], SIDE)[:, None]
    np.testing.assert_array_equal(db.sql("gemm(matrix, column)").to_numpy(), expected)
    np.testing.assert_array_equal(db.sql("gemm(column, matrix, 'TRANSA=1;TRANSB=1')").to_numpy(), expected.T)


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (3, 4, 5)])
def test_an_array_without_cells(db, shape):
    db.sql("CREATE ARRAY x <v: int64> [i=0:{}; j=0:{}; k=0:{}]".format(*(x - 1 for x in shape)))
    for query in [*keeping_cells(shape), "window(x, 1, 1, 2, 2, 9, 9, var(v))", "cumulate(x, sum(v), j)"]:
        assert db.sql(query).fetchall() == [] and totals(db, query) == (0, None), query


def test_arrays_several_times_the_limit(db):
    db.sql("SET memory_limit = '2MB'")
    values = np.random.default_rng(1).integers(0, 9, (100, 80, 75))
    db.create("x", values, dims=list("ijk"), chunks=(23, 31, 17))
    sums = np.pad(values, [(1, 1), (40, 0), (0, 3)])
    for mode, width in enumerate((3, 41, 4)):
        sums = sliding_window_view(sums, width, mode).sum(-1)
    for query, expected in {
        "window(x, 1, 1, 40, 0, 0, 3, sum(v))": sums,
        "cumulate(x, sum(v), k)": values.cumsum(2),
        "reshape(x, <v: int64> [a=0:599; b=0:999])": values.reshape(600, 1000),
        "merge(filter(x, v > 3), x)": values,
    }.items():
        np.testing.assert_array_equal((result := db.sql(query)).to_numpy(), expected, query)
        assert result.stats["peak_bytes"] <= 2e6


@pytest.mark.parametrize("query", ["cumulate(x, sum(v))", "window(x, 50000, 50000, avg(v))"])
def test_each_cell_is_read_a_few_times_however_wide_the_window(db, query):
    db.create("x", values := np.random.default_rng(2).random(400_000), chunks=[2000])
    (result := db.sql(query)).to_numpy()
    assert result.stats["bytes_read"] < 6 * values.nbytes


@pytest.mark.parametrize("reach", [2, 1500])
def test_one_wild_value_spoils_only_its_own_windows(db, reach):
    values = 1e9 + np.random.default_rng(3).normal(size=12_000)
    values[[100, 4000, 8000]] = np.inf, 1e100, np.nan
    found = db.sql(f"window($x, {reach}, 0, avg(v), stdev(v))", {"x": values}).to_numpy()[reach::7]
    windows = sliding_window_view(values, reach + 1)[::7]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found["v_avg"], np.nanmean(windows, 1), 1e-14)
        finite = ~np.isinf(windows).any(1)
        np.testing.assert_allclose(found["v_stdev"][finite], np.nanstd(windows[finite] - 1e9, 1, ddof=1), 1e-5)


def test_whole_sums_are_exact_or_an_error(db):
    values = {"x": np.array([2**62 + 1, 2**62 - 2, -5, 2**62])}
    assert db.sql("window($x, 1, 0, sum(v))", values).to_numpy().tolist() == [
        2**62 + 1,
        2**63 - 1,
        2**62 - 7,
        2**62 - 5,
    ]
    with pytest.raises(arraydb.DataError, match="overflows int64"):
        db.sql("cumulate($x, sum(v))", values).fetchall()


def test_results_feed_a_decomposition(db):
    db.sql("CREATE ARRAY x AS build(<v: double> [i=1:30; j=1:20; k=1:24], sqrt(i) * (1 + j % 3) / k)")
    for query in (
        "cumulate(window(x, 2, 2, 0, 1, 0, 0, avg(v)), sum(v_avg), k)",
        "regrid(concat(x, x), 2, 2, 2, avg(v))",
    ):
        db.sql(f"CREATE OR REPLACE MODEL m AS CP({query}, rank => 1)")
        assert db["m"].fit > 1 - 1e-6
        assert arraydb.tucker(db.sql(query), rank=[1, 1, 1]).fit > 1 - 1e-6


def test_metadata_follows_the_values(db):
    db.sql("CREATE ARRAY x AS build(<v: double> [i=0:3; j=0:1], i); ALTER ARRAY x SET METADATA (units 'K')")
    moves = "sort(reshape(transpose(concat(merge(between(x, 1, 0, 2, 1), x), x)), <v: double> [n=0:15]))"
    assert db.sql(f"store({moves}, y); SHOW METADATA OF y").fetchall() == [("units", "K")]
    assert db.sql("store(cumulate(x, var(v)), z); SHOW METADATA OF z").fetchall() == []
