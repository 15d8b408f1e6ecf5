"""A default fit is the best known one, or says that it is in doubt."""

import numpy as np
import pytest

import arraydb
import textbook
from arraydb_operators.cp.als import Als
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.overfactored_start import Scattered
from arraydb_operators.cp.surplus_rank import SurplusRank
from arraydb_operators.fitting.convergence import Estimate, Fitted, Stopping
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.tensor import in_memory
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_storage import BufferPool
from textbook import g, outer_sum


def planted(shape, rank, noise, seed, uniform=False):
    """The array with its noise, and without."""
    random = np.random.default_rng(seed)
    draw = random.random if uniform else random.standard_normal
    truth = outer_sum(np.ones(rank), [draw((side, rank)) for side in shape])
    return truth + noise * np.sqrt(np.mean(truth**2)) * random.standard_normal(shape), truth


def holed(x, share):
    return np.where(np.random.default_rng(7).random(x.shape) < share, np.nan, x)


def banded(x, width):
    positions = np.arange(len(x))
    return np.where((abs(positions[:, None] - positions) < width)[:, :, None], x, np.nan)


def fit_of(truth, x):
    return 1 - np.sqrt(np.nansum((x - truth) ** 2) / np.nansum(x**2))


@pytest.mark.parametrize(
    ("shape", "rank", "noise"), [((10,) * 5, 12, 0), ((4,) * 8, 5, 0.01), ((6,) * 6, 8, 0.01), ((40,) * 3, 45, 0.01)]
)
@pytest.mark.parametrize("seed", [1, 3])
def test_a_rank_above_the_sides_is_found(shape, rank, noise, seed):
    x, truth = planted(shape, rank, noise, seed)
    model = arraydb.cp(x, rank)
    assert model.fit > fit_of(truth, x) - 1e-6 and not model.notices


@pytest.mark.parametrize(
    ("share", "options", "limit"),
    [(0.1, {}, "1GB"), (0, {"starts": 2}, "1GB"), (0, {}, "1MB"), (0, {"nonnegative": True}, "1GB")],
)
def test_restarts_serve_every_kind_of_fit(share, options, limit):
    x, truth = planted((6,) * 6, 8, 0.01, 3, uniform="nonnegative" in options)
    with arraydb.connect(memory_limit=limit) as db:
        model = arraydb.cp(db.create("x", x := holed(x, share)), 8, **options)
        assert db.engine.pool.held == 0
    assert model.fit > fit_of(truth, x) - 1e-6 and model.starts == options.get("starts", model.starts)


def test_restarts_do_not_depend_on_the_threads():
    models = []
    for threads in (1, 2):
        with arraydb.connect(threads=threads) as db:
            models.append(arraydb.cp(db.create("x", planted((8,) * 6, 10, 0.01, 1)[0]), 10))
    assert models[0].starts > 1 and (textbook.full(models[0]) == textbook.full(models[1])).all()


@pytest.mark.parametrize(("share", "options"), [(0, {}), (0.3, {}), (0, {"nonnegative": True})])
@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_an_easy_problem_has_no_restarts(fit, share, options):
    x = planted((30, 31, 32), 3, 0.1, 0, uniform=bool(options))[0]
    model = fit(holed(x, share), 3, **options)
    assert not {"restarts", "shrinkage"} & set(model.stats) and not model.notices


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize(("share", "seed"), [(0.01, 1), (0.3, 0), (0.5, 2)])
def test_holes_do_not_stop_collinear_components_early(fit, share, seed):
    random = np.random.default_rng(seed)
    factors = [0.1 * random.standard_normal((25, 4)) + random.standard_normal((25, 1)) for _ in range(3)]
    assert fit(holed(outer_sum(np.ones(4), factors), share), 4).fit > 1 - 1e-6


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_tucker_finds_weak_directions_and_no_spike_in_a_hole(share):
    random = np.random.default_rng(1)
    x = random.standard_normal((4, 4, 4))
    for mode in range(3):
        x = textbook.ttm(x, random.standard_normal((40, 4)) * np.logspace(0, -3, 4), mode)
    assert textbook.error(x, arraydb.tucker(holed(x, share), 4)) < 1e-6


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize("pattern", ["band", "scattered"])
def test_few_observed_cells_predict_the_rest(fit, pattern):
    x, truth = planted((30, 30, 30), 3, 0.01, 2)
    model = fit(banded(x, 4) if pattern == "band" else holed(x, 0.95), 3)
    assert textbook.error(truth, model) < 0.05 and not model.notices


@pytest.mark.parametrize(("fit", "nonnegative"), [(arraydb.cp, False), (arraydb.cp, True), (arraydb.tucker, False)])
def test_no_peak_is_invented_under_masked_scatter(fit, nonnegative):
    random = np.random.default_rng(1)
    emission, excitation = np.arange(280, 561, 5.0), np.arange(240, 451, 10.0)
    spectra = [
        np.exp(-0.5 * ((at[:, None] - centres) / widths) ** 2)
        for at, centres, widths in [(emission, [305, 370, 475], [12, 30, 40]), (excitation, [272, 300, 365], 20)]
    ]
    truth = outer_sum(np.ones(3), [25 * random.lognormal(0, 0.6, (20, 3)), *spectra])
    x = truth + random.normal(0, 0.5, truth.shape)
    x[:, emission[:, None] - excitation <= 15] = np.nan
    model = fit(x, 3, nonnegative=nonnegative)
    assert textbook.error(truth, model) < 0.1 and not model.notices
    assert model.fit == pytest.approx(fit_of(textbook.full(model), x), abs=1e-6) and model.fit > fit_of(truth, x)


def test_a_fit_that_no_start_confirms_is_in_doubt(caplog):
    """Noise at a high rank has very many local optima, so on some seed the restarts all differ."""
    models = (arraydb.cp(g(4, 4, 4, 4) - 0.5, 7, max_iter=100, seed=seed) for seed in range(10))
    model = next(each for each in models if "in doubt" in " ".join(each.notices))
    assert model.starts > 6 and "in doubt" in caplog.text and "lower the rank" not in " ".join(model.notices)


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_a_poor_start_on_a_band_does_not_blame_the_rank(fit):
    model = fit(banded(planted((30, 30, 30), 3, 0, 0)[0], 4), 3, init="random", max_iter=90)
    assert model.fit < 0.99 and model.notices and "lower the rank" not in " ".join(model.notices)


def test_a_lower_rank_is_advised_where_the_rank_is_the_cause():
    scarce = arraydb.cp(holed(g(8, 8, 8), 0.8), 6, starts=1, max_iter=20)
    assert any("132 unknowns" in notice and "lower the rank" in notice for notice in scarce.notices)
    x, truth = planted((12, 11, 10), 1, 0.01, 0)
    pair = [np.hstack([factor, other, other + 1e-3 * g(len(other), 1)]) for factor, other in twins(truth)]
    pair[0][:, 2] *= -1
    surplus = arraydb.cp(x, 3, init=pair, fixed=[1, 2])
    assert "cancel" in surplus.notices[0] and "lower the rank" in surplus.notices[0]
    degenerate = arraydb.cp(textbook.real_array("covid"), 3)
    assert "cancel" in degenerate.notices[0] and "lower the rank" not in degenerate.notices[0]


def twins(truth):
    """For each mode, the true component and one that the data do not have."""
    random = np.random.default_rng(5)
    return [(factor, random.standard_normal(factor.shape)) for factor in arraydb.cp(truth, 1).factors]


def test_the_sweeps_of_a_start_are_reported(db):
    db["x"] = textbook.real_array("covid")
    db.sql("CREATE MODEL m AS CP(x, rank => 4)")
    described = dict(db.sql("DESCRIBE m").fetchall())
    assert int(described["start_sweeps"]) == db["m"].start_sweeps > 10 > db["m"].iterations
    assert arraydb.cp(g(5, 5, 5), 2, method="als", max_iter=3).start_sweeps == 0


@pytest.mark.parametrize(("shape", "rank", "seed"), [((4,) * 8, 5, 184), ((4,) * 8, 5, 191), ((40,) * 3, 45, 165)])
def test_pruning_keeps_a_weak_component_rather_than_part_of_a_strong_one(shape, rank, seed):
    x, truth = planted(shape, rank, 0.01, seed)
    assert arraydb.cp(x, rank).fit > fit_of(truth, x)


@pytest.mark.parametrize("seed", range(3))
def test_a_rank_that_is_too_high_causes_no_restart(seed):
    x, truth = planted((30, 35, 25), 3, 0.01, seed)
    model = arraydb.cp(x := holed(x, 0.3), 5)
    assert model.fit > fit_of(truth, x) and "restarts" not in model.stats


def test_a_duplicated_component_is_not_taken_for_a_rank_that_is_too_high():
    x = planted((30, 35, 25), 3, 0.01, 0)[0]
    tensor, run, squares = in_memory(x), Run(BufferPool(10**8).reserve()), float((x**2).sum())
    tree = Node((0, 1, 2), children=tuple(Node((mode,), tuple({0, 1, 2} - {mode})) for mode in range(3)))
    check = SurplusRank(
        lambda base: Als(tree, Scattered(base.model.rank + 2, [0], (), base), Stopping(0, 12)), 0.014, 0
    )
    for rank, is_too_high in [(2, False), (3, True)]:
        found, twice = arraydb.cp(x, rank), [0, *range(rank)]
        model = CpModel(found.weights[twice] / np.bincount(twice)[twice], [each.T[twice] for each in found.factors])
        assert check(Fitted(model, Estimate((1 - found.fit) ** 2, 0)), tensor, squares, run) == is_too_high


@pytest.mark.parametrize(("share", "options"), [(0.3, {}), (0, {"nonnegative": True})])
def test_a_clear_first_start_is_the_only_one_unless_more_are_asked_for(share, options):
    random = np.random.default_rng(0)
    x = outer_sum(np.ones(3), [random.random((side, 3)) ** 3 for side in (30, 31, 32)])
    x = holed(x + 0.05 * x.std() * random.standard_normal(x.shape), share)
    lone, asked = arraydb.cp(x, 3, **options), arraydb.cp(x, 3, starts=6, **options)
    assert (lone.starts, asked.starts) == (1, 6) and lone.fit == pytest.approx(asked.fit, abs=1e-5)
