"""CP on arrays with missing cells."""

import numpy as np
import pandas as pd
import pytest

import arraydb
import textbook
from textbook import g, planted, real_array


def holed(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def true_fit(x, model):
    known = ~np.isnan(x)
    return 1 - np.linalg.norm((x - textbook.full(model))[known]) / np.linalg.norm(x[known].astype(float))


def weighted_als(x, start, sweeps, mode_order):
    """Each row by its own least squares, on the cells of its slice that are observed."""
    factors = [factor.copy() for factor in start]
    for mode in list(mode_order) * sweeps:
        others = [factor for m, factor in enumerate(factors) if m != mode]
        design = np.stack(
            [textbook.outer_sum([1], [f[:, [r]] for f in others]).ravel() for r in range(start[0].shape[1])], 1
        )
        for row, cells in enumerate(np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)):
            factors[mode][row] = np.linalg.lstsq(design[cells == cells], cells[cells == cells])[0]
    return textbook.outer_sum(np.ones(start[0].shape[1]), factors)


@pytest.mark.parametrize("limit", ["2MB", "1GB"])
@pytest.mark.parametrize(
    ("shape", "share"), [((9, 8, 7, 6), 0.5), ((60, 55, 50), 0.001), ((60, 55, 50), 0.3), ((60, 55, 50), 0.985)]
)
def test_the_iterates_are_those_of_least_squares_row_by_row(shape, share, limit):
    x, start = holed(g(*shape), share), [np.random.default_rng(side).random((side, 3)) for side in shape]
    with arraydb.connect(memory_limit=limit) as db:
        array = db.create("x", x, chunks=[side // 2 + 1 for side in shape])
        model = arraydb.cp(array, 3, method="als", init=start, tol=0, max_iter=3)
        assert db.engine.pool.held == 0
    np.testing.assert_allclose(textbook.full(model), weighted_als(x, start, 3, model.mode_order), atol=1e-7)
    assert model.fit == pytest.approx(true_fit(x, model), abs=1e-9) and model.observed == (x == x).sum()


@pytest.mark.parametrize(("shape", "share"), [((30, 30, 30), 0.8), ((120, 110, 100), 0.8), ((40, 40, 40), 0.9)])
def test_planted_factors_come_back(shape, share):
    x, factors = planted(shape, 5, 0.05)
    model = arraydb.cp(holed(x, share), 5)
    cosines = [
        ours.T @ (theirs / np.linalg.norm(theirs, axis=0)) for ours, theirs in zip(model.factors, factors, strict=True)
    ]
    assert np.prod(cosines, axis=0).max(0).min() > 0.99


@pytest.mark.parametrize(
    ("rank", "options", "fit", "within"),
    [
        (1, {}, 0.5973911, 1e-4),
        (2, {}, 0.68175475, 1e-4),
        (3, {}, 0.76367042, 1e-3),
        (3, {"nonnegative": True}, 0.75020958, 1e-3),
    ],
)
def test_immunology_data_reach_the_best_known_fits(rank, options, fit, within):
    model = arraydb.cp(x := real_array("il2"), rank, **options)
    assert model.fit > fit - within and model.fit == pytest.approx(true_fit(x, model), abs=1e-6)
    assert any("cancel" in notice for notice in model.notices) == (rank == 3 and not options)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_exact_fit_is_scored_truly(dtype):
    x = holed(planted((12, 11, 10), 2, 0)[0] + 300, 0.3).astype(dtype)
    model = arraydb.cp(x, 3)
    assert 1 - model.fit == pytest.approx(1 - true_fit(x, model), rel=1e-3, abs=1e-12) and model.fit > 0.9999


def test_a_slice_without_values_has_a_null_row_and_a_notice(db, caplog):
    x = g(4, 5, 6)
    x[:, 2] = np.nan
    db["x"] = x
    db.sql("CREATE MODEL m AS CP(x, rank => 2)")
    model = db.model("m")
    assert [np.isnan(factor).any(1).tolist() for factor in model.factors[:2]] == [
        [False] * 4,
        [False, False, True, False, False],
    ]
    assert (
        model.fit == pytest.approx(true_fit(x, model))
        and "1 slice(s) of 'd1'" in model.notices[-1]
        and "NULL" in caplog.text
    )
    assert db.sql("SELECT count(v) FROM m.factor_d1").fetchall() == [(8,)]


@pytest.mark.parametrize(
    ("cell", "message"), [(np.nan, "every cell is NULL"), (np.inf, r"cell at \[1, 2\] is infinite")]
)
def test_what_cannot_be_fitted_is_refused(cell, message):
    x = np.full((3, 4), np.nan)
    x[1, 2] = cell
    with pytest.raises(arraydb.DataError, match=message):
        arraydb.cp(x, 1)


def test_ratings_are_fitted_without_touching_the_volume(db):
    random, side = np.random.default_rng(0), 1500
    factors, cells = random.random((3, side)) + 0.5, np.unique(random.integers(side, size=(30_000, 3)), axis=0)
    rows = pd.DataFrame(cells, columns=list("ijk")).assign(v=np.prod(np.take_along_axis(factors, cells.T, 1), 0))
    model = arraydb.cp(db.create("x", rows, dims=list("ijk"), default=None), 1)
    assert model.observed == len(rows) and model.fit > 0.9999


def test_nulls_among_sparse_zeros_are_holes(db):
    x = np.zeros((200, 200, 200))
    x[:5, :5, :5], x[0, 0, 0] = 2, np.nan
    db["dense"] = x
    db.sql("CREATE ARRAY x (default 0) AS FROM dense WHERE v IS DISTINCT FROM 0")
    model = arraydb.cp(db["x"], 1)
    assert model.fit > 1 - 1e-6 and textbook.full(model)[0, 0, 0] == pytest.approx(2, rel=1e-5)


def test_two_phase_hands_over():
    x = holed(planted((20, 20, 20), 2, 0.05)[0], 0.3)
    assert arraydb.cp(x, 2, method="2pcp", blocks=2).fit == pytest.approx(arraydb.cp(x, 2).fit, abs=1e-5)
