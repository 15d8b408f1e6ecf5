"""What the comparison with DuckDB cannot see: shapes, labels, defaults, what is read, and limits."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import arraydb
from textbook import g


@pytest.fixture
def x(db):
    values = g(6, 5, 4)
    db.create("x", values, dims=["i", "j", "k"], chunks=(4, 2, 3))
    return values


@pytest.mark.parametrize(
    ("query", "dims", "expected"),
    [
        ("SELECT v * 2 FROM x", "ijk", lambda x: x * 2),
        ("SELECT k, i, j, v FROM x", "kij", lambda x: x.transpose(2, 0, 1)),
        ("SELECT i AS a, j, k, v + i FROM x", "ajk", lambda x: x + np.arange(6)[:, None, None]),
        ("FROM x WHERE j BETWEEN 1 AND 3 AND i = 2", "ijk", lambda x: x[2:3, 1:4]),
        ("FROM x WHERE i IN (0, 1, 5) AND k % 2 = 1", "ijk", lambda x: x[[0, 1, 5]][:, :, 1::2]),
        ("FROM x WHERE v > 0.5", "ijk", lambda x: np.where(x > 0.5, x, np.nan)),
        ("FROM x WHERE i > 9", "ijk", lambda x: x[:0]),
        ("SELECT k, i, max(v) FROM x GROUP BY i, k", "ki", lambda x: x.max(1).T),
        ("SELECT i // 2 AS h, sum(v) FROM x GROUP BY h", "h", lambda x: x.reshape(3, -1).sum(1)),
        ("SELECT median(v) FROM x GROUP BY j, k", "jk", lambda x: np.median(x, 0)),
        ("SELECT avg(v) FROM x", "", np.mean),
        ("SELECT v - avg(v) OVER (PARTITION BY j) FROM x", "ijk", lambda x: x - x.mean((0, 2), keepdims=True)),
        ("SELECT a.v * b.v FROM x a JOIN x[0] b USING (j, k)", "ijk", lambda x: x * x[0]),
        ("SELECT a.v * b.v FROM x[0, 0] a, x[:, 0, 0] b", "ki", lambda x: np.outer(x[0, 0], x[:, 0, 0])),
        ("SELECT b.v - a.v FROM x[0, 0] a JOIN x[0, 0] b ON a.k + 1 = b.k", "k", lambda x: np.diff(x[0, 0])),
        (
            "SELECT i, k, sum(a.v * b.v) FROM x[:, :, 0] a JOIN x[0] b USING (j) GROUP BY i, k",
            "ik",
            lambda x: x[:, :, 0] @ x[0],
        ),
    ],
)
def test_a_query_stays_an_array(db, x, query, dims, expected):
    result = db.sql(query)
    assert result.dims == tuple(dims)
    np.testing.assert_allclose(result.to_numpy(), expected(x))
    db.sql(f"CREATE ARRAY stored AS {query}")
    np.testing.assert_allclose(db["stored"].to_numpy(), expected(x))
    assert list(db["stored"].attributes) == ["v"]


@pytest.mark.parametrize("clause", ["ORDER BY v", "LIMIT 3", "GROUP BY v"])
def test_other_queries_are_tables(db, x, clause):
    assert not isinstance(db.sql(f"SELECT v FROM x {clause}"), arraydb.ArrayResult)
    with pytest.raises(arraydb.QueryError, match=r"is a table.*to_array"):
        db.sql(f"FROM CP((SELECT v FROM x {clause}), rank => 1)")


def test_columns_are_named_as_typed(db, x):
    assert db.sql("SELECT I, avg(v), count(*) n, sum(v)  +  1 FROM x GROUP BY i").columns == (
        "i",
        "avg(v)",
        "n",
        "sum(v) + 1",
    )
    assert db.sql("SELECT * EXCLUDE (j), v FROM x").columns == ("i", "k", "v", "v_")


def test_a_name_means_the_label_and_index_the_coordinate(db, x):
    db.sql("ALTER ARRAY x SET LABELS OF k = ['d', 'c', 'b', 'a']; ALTER ARRAY x SET LABELS parity OF k = index(k) % 2")
    assert db.sql("SELECT k, index(k), parity FROM x[0, 0] WHERE k IN ('a', 'b', 'd')").fetchall() == [
        ("d", 0, 0),
        ("b", 2, 0),
        ("a", 3, 1),
    ]
    np.testing.assert_allclose(
        db.sql("SELECT sum(v) FROM x GROUP BY parity").to_numpy(), [x[..., ::2].sum(), x[..., 1::2].sum()]
    )
    found = db.sql("SELECT i, k, sum(v) AS total FROM x[:, :, ::-1] WHERE k > 'a' GROUP BY i, k").to_xarray()
    assert (
        found.name == "total"
        and found.k.values.tolist() == ["b", "c", "d"]
        and found.parity.values.tolist() == [0, 1, 0]
    )


@pytest.mark.parametrize(
    ("type", "last"), [("timestamp_360_day", "02-30"), ("timestamp_noleap", "02-28"), ("date", "02-29")]
)
def test_calendars(db, type, last):
    db.sql(f"""CREATE ARRAY t AS build(<v: int> [time=0:99], 1);
               ALTER ARRAY t SET LABELS OF time = ('2000-01-01'::{type} + INTERVAL (time) DAY)::{type}""")
    days = db.sql("SELECT month(time), count(*) FROM t WHERE time < '2000-03-01' GROUP BY 1").fetchall()
    assert days == [(1, 30 if "360" in type else 31), (2, int(last[3:]))]
    assert str(db.sql("SELECT max(time) FROM t WHERE month(time) = 2").fetchone()[0]).startswith(f"2000-{last}")


def test_parameters_of_every_type(db):
    given = [1, 2.5, "it's", None, True, date(2000, 1, 2), datetime(2000, 1, 2, 3), np.float32(0.5)]
    assert db.sql(f"SELECT {', '.join('?' * len(given))}", given).fetchall() == [tuple(given)]
    assert db.sql("SELECT 2 IN $few, 'b' IN ['a']", {"few": [1, 2]}).fetchall() == [(True, False)]


def test_a_table_joins_an_array_on_its_columns(db, x):
    db["x"].set_labels("k", ["a", "b", "c", "d"])
    kinds = pd.DataFrame({"k": ["d", "a", "b", "z"], "kind": ["odd", "even", "odd", "none"]})
    rows = db.sql("SELECT kind, sum(v) FROM x JOIN $kinds USING (k) GROUP BY kind ORDER BY kind", {"kinds": kinds})
    assert rows.fetchall() == [("even", pytest.approx(x[..., 0].sum())), ("odd", pytest.approx(x[..., 1::2].sum()))]


@pytest.mark.parametrize(
    ("formula", "empty"),
    [
        ("n", 0),
        ("n + 1", 1),
        ("ln(1 + n)", 0),
        ("n * i", 0),
        ("n + i", np.nan),
        ("n / sum(n) OVER ()", 0),
        ("n > 0", 0),
    ],
)
def test_a_formula_transforms_the_default(db, formula, empty):
    db.sql("CREATE ARRAY c <n: int32 DEFAULT 0> [i=0:2]; INSERT INTO c VALUES (1, 5)")
    np.testing.assert_equal(db.sql(f"SELECT {formula} FROM c")[2], empty)


def test_what_is_missing_in_a_join_is_not_zero(db):
    db.sql("""CREATE ARRAY c <n: int32 DEFAULT 0> [i=0:2]; INSERT INTO c VALUES (0, 2), (1, 5);
              CREATE ARRAY w <w: double> [i=0:2]; INSERT INTO w VALUES (0, 0.5)""")
    np.testing.assert_equal(db.sql("SELECT n * w FROM c JOIN w USING (i)").to_numpy(), [1, np.nan, np.nan])
    assert db.sql("SELECT n * v FROM c JOIN build(<v: double> [i=0:2], 2) USING (i)").to_numpy().tolist() == [4, 10, 0]


def test_whole_numbers_never_wrap(db):
    db["big"] = np.array([2**62, 2**62, -(2**62), 1])
    assert db.sql("SELECT sum(v) FROM big").fetchall() == [(2**62 + 1,)]
    assert db.sql("SELECT v * 4 FROM big WHERE v = 1").fetchall() == [(4,)]
    assert db.sql("SELECT CASE WHEN abs(v) < 9 THEN v * 4 END FROM big")[3] == 4
    for formula in ("sum(abs(v))", "v * 4", "v::int32", "(v * -2) // -1"):
        with pytest.raises(arraydb.DataError, match=r"overflows|cannot be cast"):
            db.sql(f"SELECT {formula} FROM big[:2]").fetchall()


def test_the_variance_is_stable(db):
    values = g(5000) + 1e9
    db.create("far", values, chunks=[70])
    assert db.sql("SELECT var_pop(v) FROM far").fetchone()[0] == pytest.approx(np.var(values - 1e9), rel=1e-6)


@pytest.mark.parametrize(
    ("condition", "chunks"),
    [("i < 100", 1), ("i IN (5, 950)", 2), ("name = 'n350'", 1), ("a > 899.5", 1), ("a < 0", 0)],
)
def test_only_the_chunks_and_attributes_that_are_needed_are_read(tmp_path, condition, chunks):
    with arraydb.connect(tmp_path) as db:
        db.sql("""CREATE ARRAY y (chunks [100, 100]) AS
                  SELECT i + v / 2 AS a, random() AS b FROM build(<v: double> [i=0:999; j=0:99], random());
                  ALTER ARRAY y SET LABELS name OF i = 'n' || i""")
    with arraydb.connect(tmp_path) as db:
        assert db.sql(f"SELECT sum(a) FROM y WHERE {condition}").stats["bytes_read"] == chunks * 80_000


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT v FROM x ORDER BY v DESC", lambda x: -np.sort(-x, None)),
        ("SELECT i FROM x ORDER BY floor(v * 3)", lambda x: np.argsort(np.floor(x * 3), None, kind="stable") // 400),
        ("SELECT v FROM x ORDER BY v LIMIT 5 OFFSET 2", lambda x: np.sort(x, None)[2:7]),
        ("SELECT DISTINCT floor(v * 1e5) FROM x", lambda x: np.unique(np.floor(x * 1e5))),
        (
            "SELECT count(*) FROM x GROUP BY floor(v * 1e5)",
            lambda x: np.unique(np.floor(x * 1e5), return_counts=True)[1],
        ),
        ("SELECT median(v) FROM x", lambda x: [np.median(x)]),
        ("SELECT quantile_cont(v, 0.1) FROM x GROUP BY j", lambda x: np.quantile(x, 0.1, 0)),
        (
            "SELECT v - avg(v) OVER (PARTITION BY i, j // 2) FROM x",
            lambda x: (x - x.reshape(-1, 2).mean(1).repeat(2).reshape(x.shape)).ravel(),
        ),
        ("SELECT v FROM to_array((FROM x ORDER BY v), dims => ['j', 'i'])", lambda x: x.T.ravel()),
    ],
)
def test_what_does_not_fit_is_spilled(query, expected):
    with arraydb.connect(memory_limit="1MB") as db:
        db.create("x", x := g(200, 400), dims=["i", "j"], chunks=(70, 90))
        result = db.sql(query)
        np.testing.assert_allclose(result.to_arrow()[0].to_numpy(), expected(x), atol=1e-12)
        assert result.stats["peak_bytes"] <= 1e6 and db.engine.pool.held == 0


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
def test_grouping_by_more_texts_than_fit(limit):
    log = pd.DataFrame({"key": [f"k{number % 7001}" for number in range(20_000)], "v": g(20_000)})
    with arraydb.connect(memory_limit=limit) as db:
        found = db.sql("SELECT key, median(v) AS v FROM ? GROUP BY key ORDER BY key", [log]).to_pandas()
    pd.testing.assert_frame_equal(found, log.groupby("key", as_index=False).v.median())


def test_a_huge_sparse_array_costs_its_cells(db):
    random = np.random.default_rng(0)
    cells = pd.DataFrame(random.integers(100_000, size=(3000, 3)), columns=list("ijk")).assign(v=random.random(3000))
    db.sql(
        "CREATE ARRAY s <v: double DEFAULT 0> [i=0:99999; j=0:99999; k=0:99999]; INSERT INTO s FROM $c", {"c": cells}
    )
    pd.testing.assert_frame_equal(db.sql("FROM s").to_pandas(), cells.sort_values(list("ijk"), ignore_index=True))
    for keys in (["i"], ["i", "k"]):
        db.sql(f"CREATE OR REPLACE ARRAY t AS SELECT sum(v) FROM s GROUP BY {', '.join(keys)}")
        pd.testing.assert_frame_equal(db.sql("FROM t").to_pandas(), cells.groupby(keys, as_index=False).v.sum())
    shares = db.sql("SELECT sum(share) FROM (SELECT v / sum(v) OVER (PARTITION BY j, k) AS share FROM s)")
    assert shares.fetchone()[0] == pytest.approx(len(cells.groupby(["j", "k"])))
    squares = db.sql("SELECT sum(a.v * b.v) FROM s a JOIN s b USING (i, j, k) WHERE i < 50000").fetchone()[0]
    assert squares == pytest.approx((cells.v[cells.i < 50000] ** 2).sum())
    db.sql("DELETE FROM s WHERE v < 0.5; UPDATE s SET v = 1")
    db["s"][5, 5, 5:7] = 2
    assert db.sql("SELECT sum(v) FROM s").fetchone()[0] == (cells.v >= 0.5).sum() + 4
    assert db["s"][5, 5, 4:8].tolist() == [0, 2, 2, 0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT vv FROM x", "no dimension, attribute or column 'vv'; did you mean 'v'"),
        ("SELECT y.v FROM x", "no 'y' in FROM"),
        ("SELECT v FROM x a JOIN x b USING (i, j, k)", "'v' is ambiguous; write a.v or b.v"),
        ("SELECT j, sum(v) FROM x GROUP BY i", "'j' must be in GROUP BY"),
        ("FROM x WHERE sum(v) > 0", "cannot stand in WHERE"),
        ("SELECT sum(max(v)) FROM x", "another aggregate"),
        ("SELECT sinn(v) FROM x", "did you mean 'sin'"),
        ("SELECT month(v) FROM x", "month takes a date or a timestamp, not float64"),
        ("SELECT quantile(v, 2) FROM x", "from 0 to 1"),
        ("FROM x ORDER BY 9", "not among the 4"),
        ("FROM x LIMIT -1", "whole number of at least 0"),
        ("SELECT (SELECT v FROM x)", "more than one row"),
        ("FROM CP((SELECT v, v AS w FROM x), rank => 1)", r"several attributes \(v, w\)"),
        ("SELECT " + "nullif(" * 40 + "v" + ", 1)" * 40 + " FROM x", "limit of 100,000 steps"),
    ],
)
def test_errors_name_the_cause(db, x, query, message):
    with pytest.raises(arraydb.Error, match=message):
        db.sql(query).fetchall()


def test_the_manuals_area_weighted_mean_leaves_out_masked_cells(db):
    manual = (Path(__file__).parents[4] / "docs/reference/queries.md").read_text().splitlines()
    (query,) = (line for line in manual if "JOIN area USING (lat) GROUP BY time" in line)
    air = np.ma.masked_invalid([[[280, np.nan], [np.nan, np.nan], [290, 300]]])
    weights = np.array([1, 2, 0.5])
    db.create("air", air.filled(np.nan).astype([("t", float)]), dims=["time", "lat", "lon"])
    db.create("area", weights.astype([("w", float)]), dims=["lat"])
    expected = np.ma.average(air[0], weights=np.repeat(weights[:, None], 2, axis=1))
    assert db.sql(query).fetchall() == [(0, pytest.approx(expected))]
