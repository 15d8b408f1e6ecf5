import numpy as np
import pytest

import arraydb
import textbook
from benchmarks.arrays import Planted
from textbook import error, g, planted, real_array


@pytest.mark.parametrize(
    ("name", "rank", "fit"),
    [
        ("covid", 1, 0.42918309),
        ("covid", 2, 0.49410174),
        ("covid", 4, 0.56534722),
        ("pines", 1, 0.85901534),
        ("a1b_anom", 1, 0.63118783),
        ("a1b_anom", 2, 0.67170958),
        ("a1b_anom", 3, 0.71048657),
        ("covid", [3, 3, 3], 0.5333671),
        ("covid", [6, 4, 5], 0.6162483),
        ("pines", [10, 10, 5], 0.92478463),
        ("pines", [30, 30, 10], 0.95168117),
        ("a1b_anom", [5, 5, 5], 0.77070393),
        ("a1b_anom", [20, 10, 10], 0.86424639),
    ],
)
def test_default_options_reach_the_fits_that_other_libraries_converge_to(name, rank, fit):
    x = real_array(name)
    model = (arraydb.cp if isinstance(rank, int) else arraydb.tucker)(x, rank=rank)
    assert model.converged and 1 - error(x, model) == pytest.approx(model.fit, abs=1e-9) and model.fit >= fit - 1e-4


@pytest.mark.parametrize("collinearity", [0, 0.9])
@pytest.mark.parametrize("noise", [0.01, 0.3])
@pytest.mark.parametrize("shape", [(120, 110, 100), (30, 32, 34, 36), (16, 15, 17, 16, 14), (20000, 8, 7), (6,) * 8])
def test_planted_arrays_reach_the_fit_next_to_the_truth(shape, noise, collinearity):
    x, factors = planted(shape, 4, noise, collinearity)
    for fit, method in [(arraydb.cp, "als"), (arraydb.tucker, "hooi")]:
        model = fit(x, rank=4)
        assert model.converged and model.fit >= fit(x, rank=4, method=method, init=factors, max_iter=20).fit - 1e-4


@pytest.mark.parametrize(("noise", "true_rank"), [(1e6, 1), (0.1, 2), (0.1, 7)], ids=["noise", "too high", "too low"])
def test_where_no_rank_is_right_auto_is_no_worse_than_als(noise, true_rank):
    x = planted((24, 22, 20), true_rank, noise, 0.3, weights=np.linspace(1, 2, true_rank))[0]
    fits = [[arraydb.cp(x, 4, method=method, seed=seed).fit for seed in range(20)] for method in ("auto", "als")]
    assert np.median(fits[0]) >= np.median(fits[1]) - 1e-4


@pytest.mark.parametrize("shape", [(20, 20, 20), (100, 90, 80), (30, 30, 30, 30)])
def test_a_component_a_thousand_times_weaker_is_recovered(shape):
    x, factors = planted(shape, 5, collinearity=0.4, weights=[1, 1, 1, 1, 1e-3])
    model = arraydb.cp(x, rank=5)
    assert abs(np.prod([found[:, -1] @ true[:, -1] for found, true in zip(model.factors, factors, strict=True)])) > 0.99


def test_out_of_core_it_takes_a_handful_of_reads():
    x = planted((240, 250, 230), 5, noise=0.1, collinearity=0.5)[0]
    with arraydb.connect(memory_limit="16MB") as db:
        model = arraydb.cp(db.create("x", x), rank=5)
    assert model.converged and model.fit > 0.9 and model.stats["bytes_read"] <= 6 * x.nbytes


def test_exact_als_reads_the_array_once_per_sweep_where_a_slab_fits():
    x, start = g(3000, 50, 40), [g(side, 3) - 0.3 for side in (3000, 50, 40)]
    with arraydb.connect(memory_limit="6MB") as db:
        db.create("x", x, chunks=(16, 50, 40))
        model = arraydb.cp(db["x"], rank=3, method="als", init=start, tol=0, max_iter=4)
        assert "1, a slab at a time" in db.sql("EXPLAIN FROM CP(x, rank => 3, method => 'als')").to_text()
    np.testing.assert_allclose(textbook.full(model), textbook.als(x, start, 4, model.mode_order), atol=1e-9)
    assert model.stats["bytes_read"] < 4 * x.nbytes


def test_explain_shows_the_start_and_its_alternatives(db):
    db["x"] = g(100, 100, 100)
    text = db.sql("EXPLAIN FROM CP(x, rank => 5)").to_text()
    assert "start: compression to 7 x 7 x 7, predicted" in text and "rather than: a random start, predicted" in text
    assert "start: a random start" in db.sql("EXPLAIN FROM CP(x, rank => 101)").to_text()
    assert "randomised HOSVD" in db.sql("EXPLAIN FROM TUCKER(x, rank => 5)").to_text()


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_without_a_tolerance_it_runs_every_sweep_and_a_seed_repeats(fit):
    x = planted((60, 60, 60), 2, noise=0.1)[0]
    first, second = (fit(x, rank=2, tol=0, max_iter=7, seed=3) for _ in range(2))
    assert first.iterations == 7 and not first.converged and (textbook.full(first) == textbook.full(second)).all()


def test_on_a_few_scattered_cells_auto_is_no_worse_than_als():
    gaps = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        x = random.standard_normal((2, 5, 70)) ** 3 * (random.random((2, 5, 70)) < 0.02)
        fits = [[arraydb.cp(x, 4, method=method, seed=each).fit for each in range(5)] for method in ("auto", "als")]
        gaps.append(np.median(fits[0]) - np.median(fits[1]))
    assert np.median(gaps) > -1e-4 and min(gaps) > -0.05


@pytest.mark.parametrize(("noise", "collinearity"), [(0.003, 0.0), (0.02, 0.7), (0.1, 0.0), (0.3, 0.3)])
@pytest.mark.parametrize("shape", [(130, 120, 140), (40, 36, 42, 38)])
def test_a_last_step_that_is_not_checked_keeps_the_promises(shape, noise, collinearity):
    x = Planted(shape, 5, noise, collinearity, seed=3).whole()
    model = arraydb.cp(x, 5)
    error = np.linalg.norm(x - arraydb.reconstruct(model).to_numpy()) / np.linalg.norm(x)
    assert model.converged and 1 - model.fit == pytest.approx(error, rel=1e-5)
    assert error < 1 - arraydb.cp(x, 5, method="als", init=model, tol=0, max_iter=30).fit + 1e-6


@pytest.mark.parametrize("sweeps", [4, 160])
def test_without_a_tolerance_the_sweeps_of_several_starts_count_towards_max_iter(sweeps):
    x = g(9, 8, 7)
    model = arraydb.cp(x, 3, method="als", starts=3, tol=0, max_iter=sweeps)
    assert (model.starts, model.iterations, model.start_sweeps) == (3, sweeps, 0)
    assert 1 - error(x, model) == pytest.approx(model.fit, abs=1e-9)


@pytest.mark.parametrize("options", ["nonnegative => true", "starts => 4, method => 'als'"])
def test_constraints_and_starts_keep_the_multi_sweep_tree(db, options):
    db["x"] = np.ones((200, 200, 200))
    assert "repeating every 2 sweeps" in db.sql(f"EXPLAIN FROM CP(x, rank => 8, {options})").to_text()


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">i4", "int64", "bool"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, :, ::2]], ids=["whole", "strided"])
def test_a_large_array_of_integers_gives_the_model_of_its_floats(dtype, view):
    x = np.asfortranarray((3 * g(70, 60, 80)).astype(int).astype(dtype))[view]
    for fit in (arraydb.cp, arraydb.tucker):
        found, expected = (fit(each, rank=2, init="random", tol=0, max_iter=3) for each in (x, x.astype(float)))
        assert found.fit == pytest.approx(expected.fit, abs=1e-9) == 1 - error(x.astype(float), found)
    assert arraydb.cp(x, 1).fit == pytest.approx(arraydb.cp(x.astype(float), 1).fit, abs=1e-9)
