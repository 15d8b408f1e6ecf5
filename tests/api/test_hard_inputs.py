"""Inputs on which other tensor libraries and array stores have failed, where no file of their own topic has them."""

import numpy as np
import pytest

import arraydb
import textbook
from textbook import g

FITS = [
    pytest.param(arraydb.cp, {}, id="cp"),
    pytest.param(arraydb.cp, {"nonnegative": True}, id="nonnegative cp"),
    pytest.param(arraydb.tucker, {}, id="tucker"),
    pytest.param(arraydb.tucker, {"nonnegative": True}, id="nonnegative tucker"),
]


def with_nulls(x, where):
    x[where] = np.nan
    return x


def observed_error(x, model):
    known, x = ~np.isnan(x), np.float64(x)
    return np.linalg.norm((x - textbook.full(model))[known]) / np.linalg.norm(x[known])


@pytest.mark.parametrize(("fit", "options"), FITS)
@pytest.mark.parametrize("where", [(1, 2, 3), g(4, 4, 4)[::-1] < 0.5, 2], ids=["one", "half", "slice"])
def test_holes_are_left_out_of_the_fit_and_its_score(fit, options, where):
    model = fit(x := with_nulls(g(4, 4, 4), where), 2, max_iter=30, **options)
    assert 1 - model.fit == pytest.approx(observed_error(x, model), rel=1e-3) and model.observed == (x == x).sum()
    lost = np.isnan(x).all(axis=(1, 2))
    assert (lost == np.isnan(model.factors[0]).T).all() and any("NULL" in each for each in model.notices) == lost.any()


@pytest.mark.parametrize(("fit", "options"), FITS)
@pytest.mark.parametrize(
    "x",
    [np.zeros((2, 3, 4)), np.ones((2, 3, 4)), np.float32(g(4, 5, 6) * 1e20), np.float32(g(9, 9, 9) * 0.1 + 300)],
    ids=["zeros", "ones", "huge", "offset"],
)
def test_degenerate_and_badly_scaled_values_with_a_hole(fit, options, x):
    model = fit(x := with_nulls(x.copy(), (0, 1, 2)), 2, max_iter=30, **options)
    assert all(np.isfinite(factor).all() for factor in model.factors)
    assert 1 - model.fit == pytest.approx(observed_error(x, model) if x[1].any() else 0, rel=1e-3, abs=1e-12)


@pytest.mark.parametrize("x", [np.ones((2, 3, 4)), np.zeros((2, 3, 4)), g(1, 1, 6), g(2, 4), g(5)])
def test_nonnegative_cp_with_a_rank_above_the_datas(x):
    model = arraydb.cp(x, 2, nonnegative=True)
    assert model.fit > 1 - 1e-4 and model.shape == x.shape and all((factor >= 0).all() for factor in model.factors)


@pytest.mark.parametrize(("fit", "options"), FITS)
def test_half_the_memory_gives_the_same_answer(fit, options):
    x, fits = textbook.planted((64, 64, 64), 2, 0.1)[0], []
    for limit in (x.nbytes // 2, "1GB"):
        with arraydb.connect(memory_limit=limit) as db:
            fits.append(fit(db.create("x", x), 2, **options).fit)
    assert fits[0] == pytest.approx(fits[1], abs=1e-5)


@pytest.mark.parametrize("chunks", [(1, 3, 1, 5, 2), (2, 2, 3, 2, 5)])
def test_products_of_order_five_in_small_and_ragged_chunks(db, chunks):
    x, factors = g(2, 3, 4, 5, 6), [g(side, 2) for side in range(2, 7)]
    array = db.create("x", x, chunks=chunks)
    for mode, factor in enumerate(factors):
        product = textbook.ttm(x, factor.T, mode)
        np.testing.assert_allclose(arraydb.ttm(array, factor.T, mode), product)
        np.testing.assert_allclose(arraydb.ttv(array, factor[:, 0], mode), product.take(0, mode))
        np.testing.assert_allclose(arraydb.mttkrp(array, factors, mode), textbook.mttkrp(x, factors, mode))


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:999])])
def test_a_lost_segment_fails_every_kind_of_read(tmp_path, damage):
    with arraydb.connect(tmp_path) as db:
        db["x"] = g(30, 30, 30)
    (segment,) = (path for path in tmp_path.rglob("*.seg"))
    damage(segment)
    with arraydb.connect(tmp_path) as db:
        for read in (lambda: db["x"][-1], db.sql("SELECT sum(v) FROM x").fetchall, lambda: arraydb.cp(db["x"], 1)):
            with pytest.raises(arraydb.CorruptionError):
                read()


@pytest.mark.parametrize(("shape", "chunks"), [((3,), (1,)), ((12,), (1,)), ((3, 11), (2, 1)), ((2, 3, 4), (2, 2, 3))])
def test_chunks_change_neither_order_nor_values(db, shape, chunks):
    x = np.arange(np.prod(shape)).reshape(shape)
    np.testing.assert_array_equal(db.create("x", x, chunks=chunks)[...], x)
    assert db.sql("FROM x").fetchall() == [(*place, value) for place, value in np.ndenumerate(x)]


@pytest.mark.parametrize("place", [0, 5000])
def test_one_cell_of_an_unbounded_array_takes_a_few_kilobytes(tmp_path, place):
    with arraydb.connect(tmp_path) as db:
        db.sql("CREATE ARRAY a <v: double> [i=0:*; j=0:*; k=0:*; l=0:*]")
        db.sql("INSERT INTO a VALUES ($n, $n, $n, $n, 1.5)", {"n": place})
        assert db.sql("FROM a").fetchall() == [(*[place] * 4, 1.5)]
        assert place or np.prod(db["a"].chunks) <= 1 << 24
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*.seg")) < 8192
    assert sum(path.stat().st_blocks * 512 for path in tmp_path.rglob("*")) < 200_000
