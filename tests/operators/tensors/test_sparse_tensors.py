"""The tensor operators on sparse `DEFAULT 0` arrays, against einsum, the textbook and the dense way."""

import sys
from contextlib import closing
from itertools import islice

import numpy as np
import pyarrow
import pytest

import arraydb
import pretend_cupy
import textbook
from arraydb.planner.physical import sparsity
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.sparse.nonzeros import Nonzeros, zeros
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_storage import BufferPool, Checkpoint
from textbook import g

SHAPES = [(300,), (40, 33), (23, 17, 30), (9, 12, 7, 11), (5, 6, 4, 7, 6)]
HUGE = (30_000, 20_000, 10_000)


@pytest.fixture
def always_sparse(monkeypatch):
    """Arrays that a reference can hold would be quicker the dense way."""
    monkeypatch.setattr(sparsity.Ways, "is_sparse", True)


@pytest.fixture
def tight():
    with arraydb.connect(memory_limit="1MB") as connection:
        yield connection


def scattered(shape, share=0.04, dtype="float64", seed=0):
    """It has an empty slice in its first mode."""
    random = np.random.default_rng(seed)
    x = np.where(random.random(shape) < share, 1 + 9 * random.random(shape), 0).astype(dtype)
    x[1] = 0
    return x


def store(db, shape, positions, values, name="x", default="DEFAULT 0", ragged=False):
    dims = [f"d{mode}" for mode in range(len(shape))]
    spans = (f"{dim}=0:{side - 1}" + (f":0:{side // 2 + 1}" * ragged) for dim, side in zip(dims, shape, strict=True))
    db.sql(f"CREATE OR REPLACE ARRAY {name} <v: {values.dtype.name} {default}> [{'; '.join(spans)}]")
    db.sql(f"INSERT INTO {name} FROM ?", [pyarrow.table([*positions, values], [*dims, "v"])])
    return db[name]


def stored(db, x, **options):
    return store(db, x.shape, np.nonzero(x), x[x != 0], ragged=True, **options)


def clusters(shape, rank, side, seed=0):
    """The cells of `rank` disjoint blocks of rank one, and each block's norm."""
    random = np.random.default_rng(seed)
    supports = [random.choice(length, (rank, side), replace=False) for length in shape]
    blocks = [textbook.outer_sum([1 + k], [0.5 + random.random((side, 1)) for _ in shape]) for k in range(rank)]
    places = np.indices([side] * len(shape)).reshape(len(shape), -1)
    positions = [support[:, at].ravel() for support, at in zip(supports, places, strict=True)]
    return positions, np.ravel(blocks), np.array([np.linalg.norm(block) for block in blocks])


def explained(db, query, parameters=()):
    return "\n".join(line for (line,) in db.sql(f"EXPLAIN FROM {query}", parameters))


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_products_equal_einsum(always_sparse, tight, shape, dtype):
    x = scattered(shape, dtype=dtype)
    array, factors = stored(tight, x), [(g(side, 3) - 0.5).astype(np.result_type(dtype, "f4")) for side in shape]
    close = {"atol": 1e-4 if dtype == "float32" else 1e-11, "rtol": 0}
    for mode, factor in enumerate(factors):
        expected, product = textbook.ttm(np.float64(x), factor.T, mode), arraydb.ttm(array, factor.T, mode)
        assert product.to_numpy().dtype == product.dtype == ("float32" if dtype == "float32" else "float64")
        np.testing.assert_allclose(product, expected, **close)
        np.testing.assert_allclose(arraydb.ttv(array, factor[:, 0], mode), expected.take(0, mode), **close)
        if len(shape) > 1:
            expected = textbook.mttkrp(np.float64(x), factors, mode)
            np.testing.assert_allclose(arraydb.mttkrp(array, factors, mode), expected, **close)
    expected = np.float64(x)
    for mode in reversed(range(len(shape))):
        expected = textbook.ttm(expected, factors[mode].T, mode)
        product = arraydb.ttm(array, factors[mode:], list(range(mode, len(shape))), transpose=True)
        np.testing.assert_allclose(product, expected, **close)


def test_a_product_larger_than_the_limit(always_sparse, tight):
    x, matrix = scattered((90, 80, 30)), g(40, 30)
    product = arraydb.ttm(stored(tight, x), matrix, 2)
    np.testing.assert_allclose(product, textbook.ttm(x, matrix, 2), atol=1e-11)
    assert product.stats["bytes_spilled"] > 0 and product.stats["peak_bytes"] <= 1e6


@pytest.mark.parametrize("limit", ["2MB", "256MB"])
def test_a_sparse_product_is_a_sparse_array_below_which_slices_sink(limit):
    db, random = arraydb.connect(memory_limit=limit), np.random.default_rng(0)
    cells = np.unique(random.integers(0, [[40], [30], [2000]], (3, 6000)) * [[700], [600], [5]], axis=1)
    values, matrix = random.random(cells.shape[1]), g(2, HUGE[2])
    store(db, HUGE, cells, values)
    expected = np.zeros((40, 30, 2))
    np.add.at(expected, (cells[0] // 700, cells[1] // 600), values[:, None] * matrix.T[cells[2]])
    db.sql("CREATE ARRAY y AS TTM(x, ?, mode => 2)", [matrix])
    assert db["y"].schema.attributes[0].default == 0
    assert db.sql("SELECT count(*) FROM y").fetchone() == (np.count_nonzero(expected),)
    np.testing.assert_allclose(db["y"][: 40 * 700 : 700, : 30 * 600 : 600], expected)
    query = "TTV(x, ?, mode => 2)[700, 0:1201]"
    assert db.sql(f"FROM {query}", [matrix[0]]).fetchall() == [
        (600 * at, pytest.approx(expected[1, at, 0])) for at in range(3)
    ]
    plan = explained(db, query, [matrix[0]])
    assert plan.index("Multiply") < plan.index("Slice [700, 0:1201, :]") and "way: sparse" in plan
    assert arraydb.ttv(db["x"], matrix[0], 2)[1, 1] == 0
    total = arraydb.ttv(arraydb.ttv(db["x"], matrix[0], 2), np.ones(HUGE[1]), 1)
    np.testing.assert_allclose(total[: 40 * 700 : 700], expected[:, :, 0].sum(axis=1))


def test_a_null_in_a_sum_makes_it_null(always_sparse, db):
    x, factors = scattered((8, 9, 30)), [g(8, 2), g(9, 2), g(30, 2)]
    x[2, 3, 4] = factors[2][7, 1] = np.nan
    array = stored(db, x)
    np.testing.assert_allclose(arraydb.ttm(array, factors[2].T, 2), textbook.ttm(x, factors[2].T, 2))
    np.testing.assert_allclose(arraydb.mttkrp(array, factors, 0), textbook.mttkrp(x, factors, 0))
    store(db, HUGE, [[1, 1, 2], [5, 5, 5], [0, 1, 0]], np.array([1, 2, 3]))
    db.sql("UPDATE x SET v = NULL WHERE v = 2")
    assert arraydb.ttv(db["x"], np.ones(HUGE[2]), 2).fetchall() == [(1, 5, None), (2, 5, 3.0)]
    with pytest.raises(arraydb.DataError, match="holds a NULL or infinite value"):
        arraydb.ttv(db["x"], np.full(HUGE[2], np.nan), 2).fetchall()


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_als_and_hooi_keep_the_textbook_iterates(always_sparse, tight, shape):
    x, start = scattered(shape), [g(side, 3) - 0.3 for side in shape]
    array = stored(tight, x)
    for fit, method, reference in [(arraydb.cp, "als", textbook.als), (arraydb.tucker, "hooi", textbook.hooi)]:
        model = fit(array, 3, method=method, init=start, tol=0, max_iter=3)
        np.testing.assert_allclose(textbook.full(model), reference(x, start, 3, model.mode_order), atol=1e-8)
        assert 1 - model.fit == pytest.approx(textbook.error(x, model), rel=1e-9)


@pytest.mark.parametrize("options", [{"rank": 3, "method": "hosvd"}, {"error": 0.7}, {"error": 1e-9}])
@pytest.mark.parametrize(("shape", "share"), [((40, 33), 0.05), ((23, 17, 30), 0.04), ((9, 12, 7, 11), 0.003)])
def test_hosvd_equals_the_dense_way(always_sparse, db, shape, share, options):
    x = scattered(shape, share)
    sparse, dense = arraydb.tucker(stored(db, x), **options), arraydb.tucker(x, **options)
    assert sparse.ranks == dense.ranks
    np.testing.assert_allclose(textbook.full(sparse), textbook.full(dense), atol=1e-8)
    assert 1 - sparse.fit == pytest.approx(textbook.error(x, sparse), rel=1e-3, abs=1e-12)


METHODS = [
    (arraydb.cp, {}),
    (arraydb.cp, {"method": "als", "init": "svd"}),
    (arraydb.cp, {"init": "random"}),
    (arraydb.cp, {"method": "2pcp"}),
    (arraydb.cp, {"method": "2pcp", "blocks": [3, 1, 2], "polish": 0, "init": "svd"}),
    (arraydb.tucker, {}),
    (arraydb.tucker, {"method": "hooi"}),
    (arraydb.tucker, {"init": "random"}),
]


@pytest.mark.parametrize(("fit", "options"), METHODS)
@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.04), ("int16", 0.04), ("float64", 0)])
def test_every_method_reports_its_true_fit(always_sparse, db, fit, options, dtype, share):
    x = scattered((23, 17, 30), share, dtype)
    model = fit(stored(db, x), 2, max_iter=5, **options)
    assert model.factors[0].dtype == ("float32" if dtype == "float32" else "float64")
    assert 1 - model.fit == pytest.approx(textbook.error(x, model) if share else 0, rel=1e-6)
    assert share or not textbook.full(model).any()


@pytest.mark.parametrize(("fit", "options"), [METHODS[0], METHODS[3], METHODS[6]])
def test_spilled_non_zeros_give_one_model_on_any_threads(always_sparse, fit, options):
    x, models = scattered((150, 120, 110), 0.05), []
    db = arraydb.connect(memory_limit="6MB")
    array = stored(db, x)
    for threads in (1, 3):
        db.sql(f"SET threads = {threads}")
        models.append(fit(array, 2, max_iter=2, **options))
        assert models[-1].stats["bytes_spilled"] > 0 and models[-1].stats["peak_bytes"] <= 6e6
    np.testing.assert_array_equal(models[0].factors[0], models[1].factors[0])
    assert 1 - models[0].fit == pytest.approx(textbook.error(x, models[0]), rel=1e-9)


@pytest.mark.parametrize("shape", [(30, 20, 3000), (3000, 20, 30), (34, 38, 36, 40)])
def test_long_fibres_share_a_node_and_keep_the_textbook_iterates(always_sparse, monkeypatch, shape):
    def recorded(tensor, kept, run):
        found.add(tuple(sorted(kept)))
        return split(tensor, kept, run)

    found, split, models = set(), Nonzeros.split, []
    monkeypatch.setattr(Nonzeros, "split", recorded)
    x, start = scattered(shape, 0.05), [g(side, 5) - 0.3 for side in shape]
    db = arraydb.connect(memory_limit="32MB")
    array = stored(db, x)
    for threads in (1, 3):
        db.sql(f"SET threads = {threads}")
        models.append(arraydb.cp(array, 5, method="als", init=start, tol=0, max_iter=3))
    assert len(found) == len(shape) - 2
    np.testing.assert_array_equal(models[0].factors[0], models[1].factors[0])
    np.testing.assert_allclose(textbook.full(models[0]), textbook.als(x, start, 3, models[0].mode_order), atol=1e-8)


@pytest.mark.parametrize("shape", [(23, 17, 30), (30, 20, 3000)])
def test_all_factors_may_be_replaced_between_sweeps(shape):
    x, run, modes = scattered(shape, 0.05), Run(BufferPool(1 << 26).reserve()), (0, 1, 2)
    tree, factors = Node(modes, children=tuple(Node((mode,)) for mode in modes)), [g(3, side) for side in shape]
    with zeros(shape, x.dtype, run) as nonzeros:
        nonzeros.add((np.flatnonzero(x), x[x != 0]), run)
        with closing(SparseTensor(nonzeros).mttkrps(tree, factors, run)) as leaves:
            for _ in range(2):
                for mode, found in islice(leaves, 3):
                    np.testing.assert_allclose(found.T, textbook.mttkrp(x, [each.T for each in factors], mode))
                factors[:] = map(np.cos, factors)


def test_a_leaf_of_hooi_larger_than_the_limit(always_sparse):
    x, start = scattered((3000, 12, 12), 0.01), [g(3000, 2) - 0.5, g(12, 9) - 0.5, g(12, 9) - 0.5]
    array = stored(arraydb.connect(memory_limit="2MB"), x)
    model = arraydb.tucker(array, [2, 9, 9], init=start, max_iter=1)
    np.testing.assert_allclose(textbook.full(model), textbook.hooi(x, start, 1, model.mode_order), atol=1e-8)


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (arraydb.cp, {"rank": 3}),
        (arraydb.cp, {"rank": 3, "method": "als", "init": "svd"}),
        (arraydb.cp, {"rank": 3, "method": "2pcp"}),
        (arraydb.tucker, {"rank": 3}),
        (arraydb.tucker, {"error": 0.01}),
    ],
)
@pytest.mark.parametrize("stray", [0, 1e-8])
def test_a_huge_volume_is_never_touched_and_a_near_perfect_fit_is_true(db, fit, options, stray):
    positions, values, norms = clusters(HUGE, 3, 5)
    norm = np.linalg.norm(norms)
    array = store(db, HUGE, [np.append(at, 0) for at in positions], np.append(values, stray * norm))
    model = fit(array, **options)
    assert 1 - model.fit == pytest.approx(stray, rel=1e-3, abs=1e-12) and model.ranks == (3, 3, 3)


def test_the_default_start_finds_every_cluster_and_the_strongest_first(db):
    positions, values, norms = clusters((900, 800, 700), 9, 6)
    array = store(db, (900, 800, 700), positions, values)
    for rank, seed in [(4, 0), *((9, seed) for seed in range(8))]:
        np.testing.assert_allclose(arraydb.cp(array, rank, seed=seed).weights, np.sort(norms)[::-1][:rank], rtol=1e-6)
    assert arraydb.tucker(array, 4).fit == pytest.approx(arraydb.cp(array, 4).fit)


def test_slices_queries_and_files_are_sources(db, tmp_path):
    positions, values, norms = clusters(HUGE, 2, 4)
    store(db, HUGE, positions, values)
    db.sql("COPY x TO ?", [path := str(tmp_path / "x.tns")])
    for source, scale, text in [
        ("x[::-1, :, :]", 1, "x@2[29999::-1, :, :]"),
        ("(SELECT 2 * v AS v FROM x)", 2, "a query of x@2"),
        (f"'{path}'", 1, repr(path)),
    ]:
        assert "way: sparse" in explained(db, f"CP({source}, rank => 2)")
        db.sql(f"CREATE OR REPLACE MODEL m AS CP({source}, rank => 2)")
        np.testing.assert_allclose(db["m"].weights, scale * np.sort(norms)[::-1])
        assert db["m"].source == text


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_subspace_iteration_at_any_scale(db, scale):
    positions, values, norms = clusters(HUGE, 2, 3)
    model = arraydb.tucker(store(db, HUGE, positions, scale * values), 2, method="hosvd")
    assert np.linalg.norm(model.core / scale) == pytest.approx(np.linalg.norm(norms))


def test_an_interrupted_2pcp_resumes_to_the_same_model(always_sparse, db, monkeypatch):
    def save_and_stop(checkpoint, name, *rest):
        save(checkpoint, name, *rest)
        if name == "blocks-2":
            raise KeyboardInterrupt

    array, save = stored(db, scattered((23, 17, 30))), Checkpoint.save
    statement = "CREATE MODEL m AS CP(x, rank => 2, method => '2pcp', max_iter => 3)"
    db.sql("SET checkpoint_seconds = 0")
    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        db.sql(statement)
    assert db.sql(statement).stats["resumed"] == "after block 3 of 8"
    np.testing.assert_array_equal(db["m"].weights, arraydb.cp(array, 2, method="2pcp", max_iter=3).weights)


def test_sparse_work_stays_on_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", pretend_cupy)
    db = arraydb.connect(device="cuda")
    model = arraydb.cp(store(db, HUGE, *clusters(HUGE, 1, 3)[:2]), 1)
    assert model.fit == pytest.approx(1) and "bytes_to_device" not in model.stats


def test_the_planner_keeps_the_dense_way_where_that_is_quicker(db):
    stored(db, scattered((23, 17, 30)))
    for query in ("CP(x, rank => 2)", "TUCKER(x, rank => 2)", "TTV(x, $w, mode => 2)"):
        assert "way: dense" in explained(db, query, {"w": g(30)})


@pytest.mark.parametrize("first", [1, np.nan])
def test_an_infinite_cell_is_named(db, first):
    array = store(db, HUGE, [[1, 7], [2, 8], [3, 9]], np.array([first, np.inf]))
    for fit in (arraydb.cp, arraydb.tucker):
        with pytest.raises(arraydb.DataError, match=r"\[7, 8, 9\] is infinite"):
            fit(array, 1)


def test_other_defaults_are_refused_on_a_huge_volume(db):
    cells, ones = ([[1], [2], [3]], np.ones(1)), [np.ones((side, 1)) for side in HUGE]
    missing, filled = store(db, HUGE, *cells, "a", ""), store(db, HUGE, *cells, "b", "DEFAULT 2")
    for work in (
        lambda: arraydb.tucker(filled, 1),
        lambda: arraydb.mttkrp(filled, ones, 0).to_numpy(),
        lambda: arraydb.ttm(missing, ones[1:], [1, 2], transpose=True).to_numpy(),
    ):
        with pytest.raises(arraydb.LimitError, match=r"limit of 4,294,967,296.*DEFAULT 0"):
            work()
    assert arraydb.ttv(filled, ones[2][:, 0], 2)[1, 2] == 2 * HUGE[2] - 1
