"""Tucker's default method saves sweeps over the textbook's HOOI, and is no less accurate."""

import numpy as np
import pytest

import arraydb
import textbook
from arraydb_operators.tensors.dense import tensor


def assert_scored_truly(x, model):
    assert model.fit == pytest.approx(1 - np.linalg.norm(x - textbook.full(model)) / np.linalg.norm(x), abs=1e-9)


@pytest.mark.parametrize(("shape", "ranks"), [((20, 20, 20), (3, 4, 5)), ((40, 40, 3), (4, 4, 2)), ((30, 25), (3, 3))])
def test_overrelaxation_saves_sweeps_and_never_lowers_the_fit(shape, ranks):
    x = np.random.default_rng(0).standard_normal(shape)
    plain, quick = (arraydb.tucker(x, ranks, method=method, init="random", tol=1e-9) for method in ("hooi", "auto"))
    assert quick.history[:2] == plain.history[:2]
    assert np.diff(quick.history).min() > -1e-14
    assert quick.iterations < 0.7 * plain.iterations
    assert quick.fit > plain.fit - 1e-9
    assert_scored_truly(x, quick)


def test_the_last_sweep_of_a_large_array_ends_once_every_mode_has_settled(monkeypatch):
    random = np.random.default_rng(0)
    x = textbook.outer_sum(np.ones(3), [random.standard_normal((side, 3)) for side in (33, 34, 35, 36)])
    x += 0.3 * x.std() * random.standard_normal(x.shape)
    updates, usual = [], tensor.basis_of_block
    monkeypatch.setattr(tensor, "basis_of_block", lambda *given: updates.append(given[1]) or usual(*given))
    model = arraydb.tucker(x, 3, init="random")
    assert model.converged and 4 * (model.iterations - 1) < len(updates) < 4 * model.iterations
    assert model.fit == pytest.approx(arraydb.tucker(x, 3, method="hooi", tol=1e-12).fit, abs=1e-7)
    assert_scored_truly(x, model)


def test_a_model_shares_no_memory_with_its_array():
    for x in (np.arange(1.0, 6), np.ones((1, 1)), np.eye(3)):
        given, model = x.copy(), arraydb.tucker(x, x.shape)
        assert x.flags.writeable and (x == given).all()
        assert not any(np.shares_memory(x, part) for part in model.parts.values())
