"""CP under the Poisson, Bernoulli, gamma and Huber losses."""

import numpy as np
import pytest
import pyttb
from scipy.optimize import linear_sum_assignment, minimize

import arraydb
from arraydb import DataError, LimitError, QueryError
from textbook import LOSSES, drawn_under, of_rows

SHAPE = (14, 11, 17)


def planted(loss, shape=SHAPE, rank=2, seed=0, scale=2.0):
    random = np.random.default_rng(seed)
    factors = [random.gamma(0.8, 1, (rank, side)) + 0.02 for side in shape]
    factors[0] *= scale / of_rows(factors).mean()
    return drawn_under(loss, of_rows(factors), random), factors


def values_of(model):
    return of_rows([(model.factors[0] * model.weights).T, *(each.T for each in model.factors[1:])])


def objective(loss, x, model, weights=1):
    return np.nansum(weights * LOSSES[loss](x, values_of(model), model.huber_delta))


def polished(loss, x, model, weights=1):
    """The objective that SciPy's L-BFGS-B reaches from the model, on a gradient by complex steps of the formula."""
    rank, ends = model.ranks[0], np.cumsum(x.shape)[:-1]
    known, data = ~np.isnan(x), np.nan_to_num(x, nan=1)

    def evaluate(vector):
        a, b, c = np.split(vector.reshape(rank, -1), ends, axis=1)
        m = of_rows([a, b, c]) + 1e-12
        ahead, behind = (LOSSES[loss](data, m * (1 + step), model.huber_delta) for step in (1e-6, -1e-6))
        slope = known * weights * (ahead - behind) / (2e-6 * m)
        parts = [np.einsum("ijk,rj,rk->ri", slope, b, c), np.einsum("ijk,ri,rk->rj", slope, a, c)]
        gradient = np.concatenate([*parts, np.einsum("ijk,ri,rj->rk", slope, a, b)], axis=1)
        return np.sum(known * weights * LOSSES[loss](data, m, model.huber_delta)), gradient.ravel()

    start = np.concatenate([(each * model.weights ** (1 / 3)).T for each in model.factors], axis=1).ravel()
    bounds = None if loss == "huber" else [(0, None)] * len(start)
    return minimize(evaluate, start, jac=True, bounds=bounds, options={"maxiter": 60}).fun


def sparse_copy(db, x):
    db["dense"], dimensions = x, "; ".join(f"d{mode}=0:{side - 1}" for mode, side in enumerate(x.shape))
    db.sql(f"CREATE ARRAY s <v: double DEFAULT 0> [{dimensions}]; INSERT INTO s FROM dense WHERE v IS DISTINCT FROM 0")
    return db["s"]


def congruences(found, planted):
    units = [[each / np.linalg.norm(each, axis=1, keepdims=True) for each in factors] for factors in (found, planted)]
    products = np.prod([ours @ theirs.T for ours, theirs in zip(*units, strict=True)], axis=0)
    return products[linear_sum_assignment(-products)]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("has_holes", [False, True])
def test_the_model_is_an_optimum_of_the_true_loss(loss, has_holes):
    x, factors = planted(loss)
    weights = 1 + np.arange(SHAPE[1])[None, :, None] % 3 if has_holes else None
    x[np.random.default_rng(1).random(SHAPE) < 0.3 * has_holes] = np.nan
    model, used = arraydb.cp(x, 2, loss=loss, weights=weights), 1 if weights is None else weights
    assert model.converged and model.objective == pytest.approx(objective(loss, x, model, used), rel=1e-10)
    assert model.objective < np.nansum(used * LOSSES[loss](x, of_rows(factors), model.huber_delta))
    assert model.objective - polished(loss, x, model, used) < 2e-5 * model.observed
    assert loss == "huber" or min(each.min() for each in model.factors) >= 0


@pytest.mark.served_too
def test_a_model_of_odds_predicts_probabilities(db):
    x, _ = planted("bernoulli")
    db["x"] = x.astype(bool)
    db.sql("CREATE MODEL m AS CP(x, rank => 2, loss => 'bernoulli')")
    odds = values_of(model := db["m"])
    mean = odds / (1 + odds)
    assert model.fit == pytest.approx(1 - np.linalg.norm(x - mean) / np.linalg.norm(x))
    np.testing.assert_allclose(db.sql("FROM RECONSTRUCT(m)").to_numpy(), mean)
    np.testing.assert_allclose(db.sql("FROM RECONSTRUCT(m)[3, 2:9]").to_numpy(), mean[3, 2:9])
    np.testing.assert_allclose(arraydb.ttv(arraydb.reconstruct(model), np.ones(17), 2).to_numpy(), mean.sum(2))
    np.testing.assert_allclose(db.sql("FROM RESIDUALS(m, x)").to_numpy(), x - mean, atol=1e-12)
    inline = db.sql("FROM RECONSTRUCT(CP(x, rank => 2, loss => 'bernoulli'))[3]").to_numpy()
    np.testing.assert_allclose(inline, mean[3])


@pytest.mark.parametrize("form", ["plain", "holes", "weights", "zero weights"])
def test_sparse_counts_give_the_model_of_the_dense_array(db, form):
    x, _ = planted("poisson", (40, 50, 60), scale=0.01)
    x[3, 5:20, 7] = np.nan if form == "holes" else 0
    weights = {"weights": 1.0 + np.arange(50) % 4, "zero weights": np.arange(50.0) % 4}.get(form)
    model = arraydb.cp(sparse_copy(db, x), 2, loss="poisson", weights=weights)
    used = 1 if weights is None else weights[:, None]
    seen = np.where(used, x, np.nan)
    assert "way: sparse" in str(db.sql("EXPLAIN FROM CP(s, rank => 2, loss => 'poisson')").fetchall())
    assert model.objective == pytest.approx(objective("poisson", seen, model, used), rel=1e-9)
    assert model.fit == pytest.approx(1 - np.sqrt(np.nansum((seen - values_of(model)) ** 2) / np.nansum(seen**2)))
    dense = arraydb.cp(x, 2, loss="poisson", weights=np.ones(50) if weights is None else weights)
    assert model.objective == pytest.approx(dense.objective, rel=1e-4)


def test_sparse_counts_cost_in_proportion_to_the_nonzeros(db):
    db.sql("""CREATE ARRAY plays <n: int32 DEFAULT 0> [user=0:9999; item=0:4999; day=0:364];
              INSERT INTO plays
              VALUES (7, 20, 1, 3), (7, 21, 1, 6), (902, 20, 1, 1), (902, 21, 1, 2), (51, 400, 300, 5)""")
    model = arraydb.cp(db["plays"], 2, loss="poisson")
    counts = np.array([3, 6, 1, 2, 5])
    assert model.objective == pytest.approx(np.sum(counts - counts * np.log(counts)), abs=1e-4)
    with pytest.raises(LimitError, match="choose the Gaussian or the Poisson loss"):
        arraydb.cp(db["plays"], 2, loss="huber")


@pytest.mark.parametrize("loss", LOSSES)
def test_only_the_listed_cells_are_observed(db, loss):
    x, _ = planted(loss, (40, 50, 60))
    x[np.random.default_rng(1).random(x.shape) > 0.015] = np.nan
    model = arraydb.cp(x, 1, loss=loss)
    assert model.objective == pytest.approx(objective(loss, x, model), rel=1e-10)
    assert model.objective - polished(loss, x, model) < 2e-5 * model.observed


def test_spikes_are_recovered_as_well_as_by_cp_apr():
    x, factors = planted("poisson", (50, 90, 80), 4, scale=0.008)
    model = arraydb.cp(x, 4, loss="poisson")
    np.random.seed(0)
    theirs = pyttb.cp_apr(pyttb.tensor(x).to_sptensor(), 4, maxiters=30, printitn=0)[0]
    assert model.objective <= np.sum(LOSSES["poisson"](x, theirs.full().data, None)) + 0.1
    ours, peer = (congruences([each.T for each in found], factors) for found in (model.factors, theirs.factor_matrices))
    assert ours.mean() > max(0.8, peer.mean() - 0.005)


def test_huber_ignores_outliers_and_estimates_its_delta():
    random = np.random.default_rng(0)
    clean = of_rows([random.standard_normal((3, side)) for side in (30, 25, 20)])
    x = clean + 0.01 * random.standard_normal(clean.shape)
    x.flat[random.choice(x.size, 12)] = 1e3
    model = arraydb.cp(x, 3, loss="huber")
    assert model.huber_delta == pytest.approx(0.01345, rel=0.1)
    assert np.abs(values_of(model) - clean).max() < 0.03
    assert arraydb.cp(x, 3, loss="huber", huber_delta=2).summary()["huber_delta"] == 2


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_units_do_not_matter(loss, unit):
    x, _ = planted(loss)
    model, scaled = arraydb.cp(x, 2, loss=loss), arraydb.cp(x * unit, 2, loss=loss)
    np.testing.assert_allclose(scaled.weights / unit, model.weights, rtol=2e-3)


@pytest.mark.parametrize(
    ("loss", "value", "rule"),
    [
        ("poisson", -1, "at least 0"),
        ("bernoulli", 2, "0 and 1"),
        ("bernoulli", 0.5, "0 and 1"),
        ("gamma", 0, "above 0"),
    ],
)
def test_a_value_outside_the_domain_is_named(db, loss, value, rule):
    x = np.ones((40, 50, 60)) * (loss != "poisson")
    x[21, 3, 44], x[0, 0, 0] = value, 1
    for array in (x, db.create("x", x, chunks=(16, 25, 40))):
        with pytest.raises(DataError, match=rf"the cell at \[21, 3, 44\] is {value}, but .*{rule}"):
            arraydb.cp(array, 1, loss=loss)
    weights = np.ones(x.shape)
    weights[21, 3, 44] = 0
    assert arraydb.cp(x, 1, loss=loss, weights=weights).observed == x.size - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poison"}, "loss must be 'gaussian', 'poisson'"),
        ({"huber_delta": 1}, "add loss => 'huber'"),
        ({"loss": "poisson", "method": "als"}, "Gaussian loss only"),
        ({"loss": "gamma", "nonnegative": False}, "not negative"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(QueryError, match=message):
        arraydb.cp(np.ones((3, 3)), 1, **options)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(7,), (1, 1), (6, 5), (3, 1, 4, 2)])
def test_constant_arrays_of_any_order(loss, shape):
    for value in (1.0,) if loss == "gamma" else (0.0, 1.0):
        model = arraydb.cp(np.full(shape, value), 2, loss=loss)
        np.testing.assert_allclose(arraydb.reconstruct(model).to_numpy(), value, atol=1e-3)


def test_a_slice_of_zeros_is_zero_and_a_slice_of_holes_is_null():
    x, _ = planted("poisson")
    x[2], x[:, 4] = 0, np.nan
    model = arraydb.cp(x, 2, loss="poisson")
    assert model.factors[0][2].max() < 1e-6 and np.isnan(model.factors[1][4]).all()


@pytest.mark.parametrize("loss", ["poisson", "huber"])
def test_a_projection_keeps_the_loss_and_the_fixed_factors(loss):
    x, _ = planted(loss)
    model = arraydb.cp(x, 2, loss=loss)
    again = arraydb.cp(x[:5], init=model, fixed=[1, 2])
    assert (again.options["loss"], again.huber_delta) == (loss, model.huber_delta)
    np.testing.assert_array_equal(again.factors[1], model.factors[1])
    np.testing.assert_allclose(values_of(again), values_of(model)[:5], rtol=0.02, atol=0.02)


@pytest.mark.parametrize("options", [{"init": "random"}, {"init": "svd"}, {"starts": 3}])
def test_other_starts_find_the_same_optimum(options):
    x, _ = planted("poisson")
    model = arraydb.cp(x, 2, loss="poisson", **options)
    assert model.objective == pytest.approx(arraydb.cp(x, 2, loss="poisson").objective, rel=1e-4)
    assert model.starts == options.get("starts", 1)


def test_out_of_core_and_with_any_number_of_threads(tmp_path):
    x, _ = planted("poisson", (90, 100, 110), 3)
    with arraydb.connect(tmp_path / "db") as db:
        db.create("x", x, chunks=(30, 50, 55))
    models = []
    for threads in (1, 3):
        with arraydb.connect(tmp_path / "db", memory_limit="6MB", threads=threads) as db:
            models.append(arraydb.cp(db["x"], 3, loss="poisson"))
    np.testing.assert_array_equal(*(each.weights for each in models))
    assert models[0].objective == pytest.approx(arraydb.cp(x, 3, loss="poisson").objective, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "scale"), [("poisson", 2), ("poisson", 0.05), ("bernoulli", 1), ("gamma", 1), ("huber", 2)]
)
def test_held_out_cells_are_scored_by_the_same_loss(loss, scale):
    x, _ = planted(loss, (30, 40, 35), 3, scale=scale)
    ranks = arraydb.cp_ranks(x, [1, 3, 8], loss=loss, starts=2)
    errors = ranks.to_numpy()["held_out_error"]
    assert errors.argmin() == 1 and errors[1] < 1
    assert ranks.model(3, 1).objective == pytest.approx(objective(loss, x, ranks.model(3, 1)))


def test_penalties_apply_under_any_loss():
    x, _ = planted("poisson")
    plain, smooth, sparse = (
        arraydb.cp(x, 2, loss="poisson", **each) for each in ({}, {"smooth": {2: 10}}, {"l2": 0.1})
    )
    roughness = [np.sum(np.diff(each.factors[2], 2, axis=0) ** 2) for each in (plain, smooth)]
    assert roughness[1] < roughness[0] / 10 and sparse.weights.sum() < 0.9 * plain.weights.sum()
    assert smooth.objective == pytest.approx(objective("poisson", x, smooth)) and smooth.objective > plain.objective
    with pytest.raises(QueryError, match="unimodal is a constraint for the Gaussian loss only"):
        arraydb.cp(x, 2, loss="poisson", unimodal=[0])
    with pytest.raises(QueryError, match="l1 needs 'd1' to be nonnegative"):
        arraydb.cp(x, 2, loss="huber", l1={1: 0.1})
