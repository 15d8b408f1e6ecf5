"""Every operator gives the local answer on real workers, whether or not they can see the database."""

import numpy as np
import pytest

import arraydb
from arraydb_operators.relational.grouping import block_folds
from clusters import BLIND, cluster

RANDOM = np.random.default_rng(0)
FACTORS = [RANDOM.random((side, 3)) for side in (60, 50, 70)]
X = np.einsum("ir,jr,kr->ijk", *FACTORS) + 0.01 * RANDOM.standard_normal((60, 50, 70))
PARAMETERS = {
    "f": FACTORS,
    "u": RANDOM.random((4, 50)),
    "wide": RANDOM.random((400, 50)),
    "w": RANDOM.random(70),
    "x": X,
}
FEW = "tol => 0, max_iter => 3"


@pytest.fixture(scope="module", params=["", BLIND], ids=["reading", "blind"])
def both(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "test.adb"
    with cluster(2, prelude=request.param) as workers, arraydb.connect(path) as here:
        here.create("x", X, dims=["i", "j", "k"], chunks=(16, 25, 32))
        here["holey"] = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
        here["four"] = np.random.default_rng(2).integers(9, size=(20, 21, 22, 23), dtype="i2")
        here["exact"] = np.einsum("ir,jr,kr->ijk", *FACTORS)
        here.sql("CREATE ARRAY gaps AS SELECT v, CASE WHEN v > 1 THEN j END AS n FROM x WHERE v > 0.4")
        here.sql("CREATE ARRAY rare (default 0) AS FROM x WHERE v > 1.5")
        with arraydb.connect(path, cluster=workers.address, distribute="always") as there:
            yield here, there, bool(request.param)


def check_traffic(stats, blind):
    assert stats["tasks"] > 0 and stats["bytes_moved"] > 0
    assert not (blind and stats["bytes_read_by_workers"])


@pytest.mark.parametrize(
    "query",
    [
        "FROM TTM(x, $u, mode => 'j')",
        "FROM TTM(x, $wide, mode => 'j')",
        "FROM TTV(TTM(x, $u, mode => 1), $w, mode => 'k')[::2]",
        "FROM TTV($x, $w, mode => 2)",
        "FROM MTTKRP(x, $f, mode => 'j')",
        "SELECT sum(v), avg(v), stddev(v), count(*), max(v) FROM x",
        "SELECT j, avg(v * v), min(v) FROM x WHERE i > 3 GROUP BY j",
        "SELECT i, j, median(v) FROM x GROUP BY i, j",
        "SELECT k, sum(n), count(n) FROM gaps GROUP BY k",
        "SELECT i, sum(v) FROM rare GROUP BY i",
        "regrid(x, 2, 5, 7, avg(v))",
        "SELECT sin(v) + i AS w, v > 1 AS high FROM x",
        "SELECT v, n + 1 AS m FROM gaps WHERE v < 1.2",
        "FROM x WHERE v > 1.6",
        "SELECT a.v - b.v AS v FROM x AS a JOIN gaps AS b USING (i, j, k)",
        "FROM (SELECT v * 2 AS w FROM x) ORDER BY w DESC LIMIT 5",
    ],
)
def test_queries(both, query):
    here, there, blind = both
    ours, theirs = (db.sql(query, PARAMETERS) for db in (here, there))
    expected, found = ours.to_pandas(), theirs.to_pandas()
    assert list(found.dtypes) == list(expected.dtypes) and len(found) == len(expected) > 0
    np.testing.assert_allclose(found.to_numpy(float), expected.to_numpy(float), rtol=1e-9, atol=1e-9)
    check_traffic(theirs.stats, blind)


def test_compiled_aggregates_are_sent_to_the_workers(both, monkeypatch):
    monkeypatch.setattr(block_folds, "COMPILED_CELLS", 0)
    test_queries(both, "SELECT stddev(v * v), count(*) FROM x WHERE v > 0.4")


@pytest.mark.parametrize(
    "model",
    [
        "CP(x, rank => 3)",
        f"CP(x, rank => 4, method => 'als', {FEW})",
        f"CP(four, rank => 4, method => 'als', tree => 'balanced', init => 'svd', {FEW})",
        f"CP(CENTER(x, mode => 0)[5:], rank => 2, nonnegative => [1], starts => 2, {FEW})",
        f"CP(holey, rank => 3, method => 'als', {FEW})",
        "CP(x, rank => 3, method => '2pcp', blocks => [2, 2, 2], polish => 2)",
        f"CP(holey, rank => 2, loss => 'huber', huber_delta => 0.1, init => 'random', {FEW})",
        f"CP(four, rank => 2, loss => 'poisson', weights => four[0, 0], init => 'random', {FEW})",
        f"CP(x, rank => 2, method => 'als', weights => (SELECT v * v FROM x[0]), {FEW})",
        "TUCKER(x, rank => 3)",
        f"TUCKER(four, rank => [2, 3, 4, 2], method => 'hooi', {FEW})",
        "TUCKER(x, rank => 3, method => 'hosvd')",
        "TUCKER(exact, error => 1e-7)",
        f"TUCKER(holey, rank => 2, {FEW})",
        "TT(x, rank => 3)",
        "TT(four, error => 0.5)",
    ],
)
def test_decompositions(both, model):
    here, there, blind = both
    expected, found = (db.sql(f"FROM {model}").to_model() for db in (here, there))
    assert found.fit == pytest.approx(expected.fit, abs=1e-9) and found.mode_order == expected.mode_order
    for ours, theirs in zip(found.factors + found.cores, expected.factors + expected.cores, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)
    check_traffic(found.stats, blind)


def test_the_sweeps_of_an_array_with_holes_run_on_the_workers(both):
    queries = (f"FROM CP(holey, rank => 3, method => 'als', tol => 0, max_iter => {sweeps})" for sweeps in (1, 3))
    few, more = (both[1].sql(query).to_model().stats["tasks"] for query in queries)
    assert more > few


def test_a_stored_result_under_a_tight_limit(both):
    here, there, blind = both
    there.sql("SET memory_limit = '2MB'")
    try:
        stats = there.sql("CREATE OR REPLACE ARRAY y AS FROM TTM(x, $wide, mode => 1)", PARAMETERS).stats
    finally:
        there.sql("SET memory_limit = NULL")
    assert np.allclose(here["y"], np.einsum("ijk,rj->irk", X, PARAMETERS["wide"]), rtol=1e-12)
    check_traffic(stats, blind)


def test_an_aggregate_of_a_large_product_is_shared_out(both):
    _, there, blind = both
    result = there.sql("SELECT max(v) FROM TTM(x, $wide, mode => 'j')", PARAMETERS)
    assert result.fetchall() == [(pytest.approx(np.einsum("ijk,rj->irk", X, PARAMETERS["wide"]).max()),)]
    assert result.stats["tasks"] > 1 and (blind or result.stats["bytes_moved"] < X.nbytes)


def test_explain_says_what_runs_where(both):
    _, there, blind = both
    plan = there.sql(f"EXPLAIN ANALYZE FROM CP(x, rank => 3, method => 'als', {FEW})").to_text()
    assert "runs on 2 workers" in plan and "bytes_moved" in plan
    assert ("1.68 MB of chunks, once" if blind else "no chunks") in plan
    assert there.sql("EXPLAIN SELECT i, sum(v + 1) FROM x GROUP BY i").to_text().count("runs on") == 1
    assert "runs on 2 workers" in there.sql("EXPLAIN FROM CP_RANKS(x, ranks => [1, 2])").to_text()
    assert "workers" not in there.sql("EXPLAIN SELECT median(v) FROM x").to_text()


def test_small_work_stays_here_unless_asked(both):
    there = both[1]
    there.sql("SET distribute = 'auto'")
    try:
        for query in ("FROM CP(x, rank => 3)", "SELECT sum(v) FROM x", "FROM MTTKRP(x, $f, mode => 0)"):
            assert "runs here" in there.sql(f"EXPLAIN {query}", PARAMETERS).to_text()
            assert "tasks" not in there.sql(query, PARAMETERS).stats
    finally:
        there.sql("SET distribute = 'always'")


@pytest.mark.parametrize("source", ["x", "holey", "x, weights => $land"])
def test_pca(both, source):
    here, there, blind = both
    for db, name in (here, "local"), (there, "remote"):
        statement = f"CREATE OR REPLACE MODEL {name} AS PCA({source}, mode => 1, rank => 2, method => 'krylov', {FEW})"
        stats = db.sql(statement, {"land": np.arange(70.0)}).stats
    np.testing.assert_allclose(here["remote"].patterns, here["local"].patterns, atol=1e-9)
    assert here["remote"].fit == pytest.approx(here["local"].fit)
    check_traffic(stats, blind)


@pytest.mark.parametrize("fit", [f"CP(a, rank => 3, {FEW})", f"TUCKER(a, rank => 3, {FEW})"])
def test_a_sparse_array_is_decomposed_on_the_workers(both, fit):
    here, there, blind = both
    here.sql("CREATE OR REPLACE ARRAY a <v: float64 DEFAULT 0> [i=0:899:0:300, j=0:799:0:400, k=0:699]")
    cells = np.random.default_rng(3).integers(700, size=(3, 20_000))
    here["a"][tuple(cells)] = 1 + cells[0] % 5
    assert "way: sparse" in str(there.sql(f"EXPLAIN FROM {fit}").fetchall())
    found = there.sql(f"CREATE OR REPLACE MODEL far AS FROM {fit}")
    here.sql(f"CREATE OR REPLACE MODEL near AS FROM {fit}")
    check_traffic(found.stats, blind)
    assert blind or found.stats["bytes_read_by_workers"] > 20_000 * 4
    assert here["far"].fit == pytest.approx(here["near"].fit, rel=1e-9)
    np.testing.assert_allclose(here["far"].factors[0], here["near"].factors[0], atol=1e-7)
