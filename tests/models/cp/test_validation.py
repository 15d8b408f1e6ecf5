import numpy as np
import pytest
import xarray

import arraydb


def planted(shape, rank, noise, seed=0):
    random = np.random.default_rng(seed)
    x = np.einsum("ir,jr,kr->ijk", *(random.random((side, rank)) ** 3 for side in shape))
    return x + noise * x.std() * random.normal(size=shape)


def chosen(x, **options):
    rows = arraydb.cp_ranks(x, range(1, 5), starts=2, **options).to_numpy()
    assert (rows["held_out_se"] > 0).all()
    return rows["rank"][rows["chosen"]].tolist()


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"fibres": False}, {"fibres": 0}])
@pytest.mark.parametrize("shape", [(12, 11, 10), (40, 35, 30)])
def test_the_planted_rank_is_chosen(shape, options):
    assert chosen(planted(shape, 2, 0.5), **options) == [2]


@pytest.mark.parametrize("mean", [0.03, 2])
def test_the_rank_of_counts_is_chosen(mean):
    rates = planted((30, 25, 40) if mean < 1 else (12, 11, 10), 2, 0)
    assert chosen(np.random.default_rng(1).poisson(rates * mean / rates.mean()), loss="poisson", folds=3) == [2]


def test_whole_fibres_are_held_out_so_that_slow_noise_is_not_taken_for_components():
    drift = np.random.default_rng(1).normal(size=(14, 13, 1)) * np.linspace(1, 2, 40)
    x = xarray.DataArray(planted((14, 13, 40), 1, 0.1) + 0.02 * drift, dims=["a", "b", "time"])
    assert chosen(x) == [1] and chosen(x, fibres=False) == [4]


@pytest.mark.served_too
def test_several_splits_keep_groups_together(db):
    x = planted((12, 9, 8), 2, 0.05)
    db["x"] = xarray.DataArray(x, {"site": ("sample", list("aabbccddeeff"))}, ["sample", "em", "ex"])
    rows = db.sql("FROM SPLIT_HALF(x, rank => 2, mode => 'sample', splits => 4, by => 'site')").to_pandas()
    assert rows.split.tolist() == [0, 0, 1, 1, 2, 2, 3, 3] and rows.congruence.nunique() == 8
    first, second = (arraydb.cp(x[np.arange(12) // 2 % 2 == half], 2) for half in (0, 1))
    np.testing.assert_allclose(rows.congruence[:2], arraydb.match(first, second, [1, 2]).to_numpy()["congruence"], 1e-5)
    with pytest.raises(arraydb.QueryError, match="only 10 way"):
        db.sql("FROM SPLIT_HALF(x, rank => 2, mode => 'sample', splits => 11, by => 'site')")


def refitted_errors(model, x, groups, **options):
    """The textbook jackknife of the last two modes."""
    found = []
    for group in set(groups):
        start = [model.factors[0][groups != group], *model.factors[1:]]
        refit = arraydb.cp(x[groups != group], 2, init=start, tol=1e-11, **options)
        order = np.abs(model.factors[1].T @ refit.factors[1]).argmax(1)
        pairs = zip((each[:, order] for each in refit.factors[1:]), model.factors[1:], strict=True)
        found.append(np.concatenate([own * np.sign((own * known).sum(0)) for own, known in pairs]).ravel())
    return np.std(found, 0) * np.sqrt(len(found) - 1)


@pytest.mark.parametrize(
    ("holes", "groups", "options"),
    [
        (0, 12, {}),
        (0, 5, {"nonnegative": True}),
        (0.2, 12, {}),
        (0, 12, {"weights": 1 + np.arange(9.0), "smooth": {2: 0.01}}),
        (0, 4, {"loss": "huber", "huber_delta": 0.01}),
    ],
)
def test_the_jackknife_equals_separate_refits(holes, groups, options):
    x = planted((12, 9, 8), 2, 0.1)
    x[np.random.default_rng(1).random(x.shape) < holes] = np.nan
    model = arraydb.cp(x, 2, **options)
    rows, expected = (
        arraydb.jackknife(model, x, 0, groups=groups).to_numpy(),
        refitted_errors(model, x, np.arange(12) % groups, **options),
    )
    np.testing.assert_array_equal(rows["v"], model.loadings()["v"])
    assert np.linalg.norm(rows["se"][24:] - expected) < 0.03 * np.linalg.norm(expected)


def test_the_intervals_cover_the_truth_in_every_mode(db):
    truth = arraydb.cp(planted((40, 30, 20), 2, 0), 2)
    db.create("x", planted((40, 30, 20), 2, 0.2), dims=["sample", "b", "c"])
    db.sql("CREATE MODEL m AS CP(x, rank => 2)")
    rows = db.sql("FROM JACKKNIFE(m, transpose(x))").to_pandas()
    is_covered = (rows.low < truth.loadings()["v"]) & (truth.loadings()["v"] < rows.high)
    assert is_covered.groupby(rows.dimension).mean().between(0.85, 1).all() and is_covered.mean() < 0.995


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("JACKKNIFE(TUCKER(x, rank => 1), x, mode => 0)", "needs a CP model"),
        ("JACKKNIFE(CP(x, rank => 1, smooth => 0.1), x, mode => 0)", "ties the slices"),
        ("JACKKNIFE(CP(x, rank => 1), x, mode => 2)", "at least three"),
        ("CP_RANKS(x, ranks => range(1, 3), folds => 2)", "at least 3"),
        ("CP_RANKS(x, ranks => range(1, 3), fibres => 0)", "too few fibres"),
        ("CP_RANKS(x, ranks => range(1, 3, 0))", "range takes"),
    ],
)
def test_refusals(db, query, message):
    db["x"] = planted((5, 4, 2), 1, 0.1)
    with pytest.raises(arraydb.QueryError, match=message):
        db.sql(f"FROM {query}")
