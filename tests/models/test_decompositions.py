import pickle
import tracemalloc

import numpy as np
import pytest

import arraydb
import textbook
from textbook import error, g, planted, real_array


def assert_true_fit(x, model):
    assert 1 - model.fit == pytest.approx(error(x, model), rel=1e-3, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "fit"), [("covid", 0.5277852158338419), ("pines", 0.8900638478653545), ("a1b_anom", 0.7100852349668593)]
)
def test_ten_sweeps_match_other_libraries(db, name, fit):
    db["x"] = x = real_array(name)
    start = [
        np.cos(np.outer(np.arange(1, side + 1), [1, 2, 3]) * (mode + 1) * np.pi / ((side + 1) * 3)) + 0.5
        for mode, side in enumerate(x.shape)
    ]
    db.sql(
        "CREATE MODEL m AS CP(x, rank => 3, method => 'als', tree => 'flat', init => ?, tol => 0, max_iter => 10)",
        [start],
    )
    model = db.model("m")
    assert (model.fit, model.iterations, model.mode_order) == (pytest.approx(fit, abs=1e-10), 10, (0, 1, 2))


@pytest.mark.parametrize(
    ("name", "bound", "ranks"),
    [("covid", 0.1, (52, 6, 11)), ("pines", 0.05, (55, 33, 3)), ("a1b_anom", 0.1, (72, 10, 11))],
)
def test_tucker_by_error_picks_the_ranks_that_pyttb_does(name, bound, ranks):
    x = real_array(name)
    model = arraydb.tucker(x, error=bound)
    assert model.ranks == ranks
    assert error(x, model) <= bound
    assert model.rms_error == pytest.approx(np.sqrt(np.mean((x - textbook.full(model)) ** 2)))
    assert model.compression_ratio == x.size / (np.prod(ranks) + np.dot(ranks, x.shape))


@pytest.mark.parametrize("tree", ["optimal", "balanced", "flat"])
@pytest.mark.parametrize("limit", ["1MB", "1GB"])
@pytest.mark.parametrize("shape", [(64, 64, 64), (20, 30, 10, 25)])
def test_the_planned_trees_give_the_textbook_iterates_in_any_limit(shape, limit, tree):
    x, start = g(*shape), [g(side, 3) - 0.3 for side in shape]
    with arraydb.connect(memory_limit=limit) as db:
        db["x"] = x
        for fit, method, reference in [(arraydb.cp, "als", textbook.als), (arraydb.tucker, "hooi", textbook.hooi)]:
            model = fit(db["x"], rank=3, method=method, tree=tree, init=start, tol=0, max_iter=3)
            np.testing.assert_allclose(textbook.full(model), reference(x, start, 3, model.mode_order), atol=1e-7)
            assert model.stats["peak_bytes"] <= db.engine.settings.memory_limit


def test_forward_reads_no_more_than_lru_or_mru_and_the_policy_changes_nothing(tmp_path):
    arraydb.connect(tmp_path / "d")["x"] = g(160, 160, 160)
    for fit, method in [(arraydb.cp, "als"), (arraydb.tucker, "hooi")]:
        models = {}
        for policy in ("forward", "lru", "mru"):
            db = arraydb.connect(tmp_path / "d", memory_limit=160**3 * 4, buffer_policy=policy, threads=1)
            models[policy] = fit(db["x"], rank=4, method=method, tol=0, max_iter=6)
        read = {policy: model.stats["bytes_read"] for policy, model in models.items()}
        assert read["forward"] <= min(read.values()) and read["forward"] < read["lru"]
        assert models["forward"].history == models["lru"].history == models["mru"].history


@pytest.mark.parametrize("init", [None, "svd"])
@pytest.mark.parametrize(("shape", "rank"), [((512, 3, 3, 512), 4), ((2100, 2100, 2), 10)])
def test_long_sides_stay_inside_a_small_limit(shape, rank, init):

    with arraydb.connect(memory_limit="32MB") as db:
        db["x"] = g(*shape)
        tracemalloc.start()
        model = arraydb.cp(db["x"], rank=rank, init=init, max_iter=2)
        heap = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert model.fit > 0.49 and model.stats["peak_bytes"] <= 32e6 and heap < 24e6


@pytest.mark.parametrize("method", ["auto", "als"])
@pytest.mark.parametrize(
    ("x", "rank"), [(np.ones((2, 3, 4)), 2), (g(2, 2, 2), 5), (g(1, 1, 6), 2), (g(3, 4), 3), (g(5), 2), (g(1, 1), 1)]
)
def test_cp_with_a_rank_above_the_datas(x, rank, method):
    model = arraydb.cp(x, rank=rank, method=method)
    assert model.fit > 1 - 1e-7 and all(np.isfinite(factor).all() for factor in model.factors)
    assert [factor.shape for factor in model.factors] == [(side, rank) for side in x.shape]
    assert_true_fit(x, model)


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_zeros(fit):
    model = fit(np.zeros((2, 3, 4)), rank=2)
    assert model.fit == 1 and model.converged and not textbook.full(model).any()
    x = g(4, 5, 6)
    x[:, 2] = 0
    assert np.abs(fit(x, rank=2).factors[1][2]).max() < 1e-12


@pytest.mark.parametrize("method", ["auto", "hooi", "hosvd"])
@pytest.mark.parametrize("shape", [(2, 2), (7,), (9, 2, 2), (1, 3, 1)])
def test_full_rank_tucker_is_exact(shape, method):
    model = arraydb.tucker(g(*shape), rank=shape, method=method)
    assert 1 - model.fit < 1e-12 and error(g(*shape), model) < 1e-12
    for factor in model.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(len(factor)), atol=1e-12)


def test_a_tiny_error_bound_is_met():
    x = np.einsum("i,j->ij", np.linspace(0, 1, 40), np.linspace(0, 3, 50))[:, :, None] + np.linspace(1, 2, 30)
    model = arraydb.tucker(1 / x, error=1e-11)
    assert error(1 / x, model) <= 1e-11 and max(model.ranks) < 20


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_integers_give_the_float64_answer(fit):
    x = (g(6, 7, 8) * 255).astype("u1")
    assert fit(x, rank=2).fit == pytest.approx(fit(np.float64(x), rank=2).fit, abs=1e-12)


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize(
    "x", [g(20, 20, 20) * 0.1 + 300, g(4, 5, 6) * 1e20, g(4, 5, 6) * 1e-30, planted((60, 60, 60), 2)[0]]
)
def test_the_reported_error_of_float32_is_the_true_one(fit, x):
    assert_true_fit(np.float32(x), fit(np.float32(x), rank=2, max_iter=50))


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_noisy_float32_stays_float32(fit):
    x = np.float32(planted((20, 20, 20), 2, noise=0.1)[0])
    model = fit(x, rank=2)
    assert model.factors[0].dtype == np.float32 and model.converged
    assert_true_fit(x, model)


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize("first", [0, np.nan])
def test_an_infinite_cell_is_named(db, fit, first):
    x, message = g(4, 4, 4), r"\[1, 2, 3\] is infinite"
    x[0, 0, 0], x[1, 2, 3] = first, np.inf
    for source in (x, db.create("x", x, chunks=(2, 2, 2))):
        with pytest.raises(arraydb.DataError, match=message):
            fit(source, rank=2)


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_the_seed_alone_decides_and_the_callers_arrays_are_unchanged(fit):
    x, start = g(70, 80, 90), [g(side, 2) for side in (70, 80, 90)]
    models = []
    for threads, seed in [(1, 1), (3, 1), (1, 2)]:
        with arraydb.connect(threads=threads) as db:
            models.append(fit(db.create("x", x, chunks=(35, 40, 45)), rank=3, init="random", seed=seed, max_iter=3))
    assert models[0].history == models[1].history != models[2].history
    fit(x, rank=2, init=start, max_iter=2)
    assert (x == g(70, 80, 90)).all() and all((factor == g(len(factor), 2)).all() for factor in start)


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
def test_a_query_as_the_source(limit):
    x, u = planted((60, 70, 80), 3, noise=0.01)[0], g(50, 70) - 0.5
    with arraydb.connect(memory_limit=limit) as db:
        db["x"] = x
        db.sql("CREATE MODEL m AS CP(TTM(x[::-1], $u, mode => 1), rank => 3)", {"u": u})
        db.sql("CREATE MODEL t AS TUCKER(RECONSTRUCT(m), rank => 3)")
        assert_true_fit(textbook.ttm(x[::-1], u, 1), db["m"])
        assert db["m"].fit > 0.98 and db["t"].fit > 1 - 1e-9
        assert db["m"].source == "TTM(x@1[59::-1, :, :])"


@pytest.mark.parametrize("call", ["CP(x, rank => 2)", "TUCKER(x, rank => [2, 3, 2])"])
def test_a_stored_model_its_parts_and_its_reconstruction(db, call):
    db.create("x", g(4, 5, 6), dims=["i", "j", "Time"])
    db.sql(f"CREATE MODEL m AS {call}; DROP ARRAY x")
    db["copy"] = model = db.model("m")
    assert db["copy"].summary() == model.summary() and db["copy"].history == model.history
    np.testing.assert_array_equal(db.sql("FROM m.factor_time"), model.factors[2])
    first, values = ("weights", model.weights) if model.kind == "cp" else ("core", model.core)
    np.testing.assert_array_equal(db.sql(f"FROM m.{first}"), values)
    np.testing.assert_allclose(db.sql("FROM RECONSTRUCT(m)[0:3, ::-2, 4]"), textbook.full(model)[0:3, ::-2, 4])
    np.testing.assert_allclose(arraydb.reconstruct(model), textbook.full(model))
    assert ("Time", 5, 1, model.factors[2][5, 1]) in db.sql("FROM m").fetchall()
    assert [len(panel.lines) for panel in model.plot().axes] == list(model.ranks)


def test_a_model_as_the_start_goes_on_from_there():
    x = g(6, 7, 8)
    options = {"rank": 3, "method": "als", "tol": 0}
    resumed = arraydb.cp(x, init=arraydb.cp(x, max_iter=4, **options), max_iter=3, **options)
    assert resumed.fit == pytest.approx(arraydb.cp(x, max_iter=7, **options).fit, abs=1e-12)


def test_a_slice_of_a_huge_reconstruction_is_computed_alone():
    with arraydb.connect(memory_limit="32MB") as db:
        db["m"] = model = arraydb.cp(g(3, 3, 3), rank=2)
        wide = g(20_000, 3)
        result = db.sql("FROM TTM(RECONSTRUCT(m), [$w, $w, $w], mode => [0, 1, 2])[5, 6:8, 9]", {"w": wide})
        np.testing.assert_allclose(
            result, np.einsum("ijk,i,aj,k->a", textbook.full(model), wide[5], wide[6:8], wide[9])
        )


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_a_start_on_any_scale_works(scale):
    x = planted((6, 7, 8), 2, collinearity=0.3)[0]
    assert arraydb.cp(x, rank=2, init=[g(side, 2) * scale for side in x.shape]).fit > 0.9999


def test_a_model_can_be_pickled(db):
    model = arraydb.cp(db.create("x", g(4, 5, 6)), rank=2)
    np.testing.assert_allclose(arraydb.reconstruct(pickle.loads(pickle.dumps(model))), textbook.full(model))
