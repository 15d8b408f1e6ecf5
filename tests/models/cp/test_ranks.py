import numpy as np
import pytest

import arraydb
import textbook
from arraydb.planner.physical.fitting import ranks as rank_plans
from textbook import planted, real_array


@pytest.mark.parametrize("share", [0, 0.4])
def test_the_true_rank_stands_out(db, share):
    x = planted((20, 19, 18), 3, 0.2)[0]
    db["x"] = np.where(textbook.g(*x.shape) < share, np.nan, x)
    result = db.sql("FROM CP_RANKS(x, ranks => [2, 3, 5], starts => 5)")
    table = result.to_pandas().set_index("rank")
    assert table.fit.is_monotonic_increasing and table.held_out_error.idxmin() == 3 and (table.starts == 5).all()
    assert table.core_consistency[3] > 99 > table.core_consistency[5] and table.agreed[3] > table.agreed[5]
    assert db.sql("SELECT max(rank) FROM ? WHERE core_consistency > 99", [result]).fetchall() == [(3,)]


def test_every_model_can_be_had_with_its_true_fit():
    x = planted((30, 29, 28), 3, 0.2)[0] ** 2
    for options in ({}, {"nonnegative": True}):
        result = arraydb.cp_ranks(x, range(2, 4), starts=3, **options)
        models = [result.model(3, start) for start in range(3)]
        assert models[0].fit == result.fetchall()[1][1]
        for model in models:
            assert 1 - model.fit == pytest.approx(
                np.linalg.norm(x - textbook.full(model)) / np.linalg.norm(x), rel=1e-3
            )
    for wrong in ((7,), (3, 3)):
        with pytest.raises(arraydb.QueryError):
            result.model(*wrong)


def test_core_consistency_and_degeneracy_on_real_data():
    """The figures are those of pyttb's and TensorLy's best fits."""
    climate = arraydb.cp_ranks(real_array("a1b_anom"), [1, 2, 3]).to_pandas()
    np.testing.assert_allclose(climate.core_consistency, [100, 100, 68.22], atol=1)
    covid = arraydb.cp_ranks(real_array("covid"), [2, 3]).to_pandas()
    assert covid.degenerate.tolist() == [False, True] and covid.core_consistency[0] > 99


@pytest.mark.parametrize(
    "options", [{"ranks": []}, {"ranks": [1, 1]}, {"ranks": [1], "rank": 1}, {"ranks": 1, "fixed": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(arraydb.QueryError):
        arraydb.cp_ranks(np.ones((2, 2)), **options)


def test_a_model_that_can_remember_every_cell_does_not_predict_noise():
    noise = np.random.default_rng(0).normal(size=(4, 4, 4))
    table = arraydb.cp_ranks(noise, [1, 8, 10], max_iter=100).to_pandas()
    assert table.fit.max() > 0.99 and table.held_out_error.min() > 0.5


def test_the_notices_of_each_rank_are_shown(caplog):
    result = arraydb.cp_ranks(real_array("covid"), [2, 3])
    sound, degenerate = result.to_pandas().notices
    assert sound == "" and degenerate == result.model(3).notices[0] and "cancel each other" in degenerate
    assert f"at rank 3: {degenerate}" in caplog.text and "at rank 2" not in caplog.text


def test_other_starts_are_scored_only_when_asked_for_and_on_the_version_that_was_fitted(db, monkeypatch):
    scored, decompose = [], rank_plans.decompose
    monkeypatch.setattr(rank_plans, "decompose", lambda *given: scored.append(1) or decompose(*given))
    db["x"] = x = np.random.default_rng(0).random((6, 5, 4))
    found = arraydb.cp_ranks(db["x"], ranks=[1, 2], starts=3)
    found.model(2)
    assert not scored
    db["x"] = x + 1
    rivals = [found.model(2, start) for start in (1, 2)]
    assert len(scored) == 2 and rivals[0].fit >= rivals[1].fit
    for each in rivals:
        error = np.linalg.norm(x - arraydb.reconstruct(each).to_numpy())
        assert each.fit == pytest.approx(1 - error / np.linalg.norm(x))
