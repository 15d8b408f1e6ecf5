import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arraydb
import textbook


def holed(shape, share, seed=0):
    random = np.random.default_rng(seed)
    values = np.einsum("ir,jr,kr->ijk", *(random.random((side, 2)) for side in shape))
    return np.where(random.random(shape) < share, np.nan, values)


@pytest.mark.parametrize(
    ("shape", "share", "part"),
    [
        ((13, 21, 3), 0.3, "observed_bits"),
        ((40, 50, 70), 0.3, "observed_bits"),
        ((40, 50, 70), 0.005, "missing_cells"),
        ((40, 50, 70), 0.99, "observed_cells"),
    ],
)
def test_holes_stay_null(db, shape, share, part):
    values = holed(shape, share)
    db.create("x", values, chunks=(11, 19, 37))
    db.sql("CREATE MODEL m AS CP(x, rank => 2, max_iter => 2, starts => 1)")
    db.sql("DROP ARRAY x")
    db["again"] = model = pickle.loads(pickle.dumps(db["m"]))
    expected = np.where(np.isnan(values), np.nan, textbook.full(model))
    assert db.sql(f"FROM m.{part}").to_numpy().nbytes < values.size / 5
    for result in (db.sql("FROM RECONSTRUCT(m)"), db.sql("FROM RECONSTRUCT(again)"), arraydb.reconstruct(model)):
        assert_allclose(result.to_numpy(), expected)
        for key in (np.s_[3:, 9:12, 1:], np.s_[::-3, 1::5, ::2], np.s_[2, :, -1], np.s_[1, 2, 0], np.s_[:0]):
            assert_allclose(result[key], expected[key])
    assert db.sql("SELECT count(v) FROM RECONSTRUCT(m)").fetchall() == [(model.observed,)]
    assert_allclose(db.sql("FROM RECONSTRUCT(m, fill => true)").to_numpy(), textbook.full(model))


@pytest.mark.parametrize("model", ["m", "CP(x, rank => 2)"])
def test_a_product_sees_the_holes(db, model):
    db["x"] = values = holed((6, 7, 8), 0.05)
    db.sql("CREATE MODEL m AS CP(x, rank => 2)")
    full, given = textbook.full(db["m"]), {"w": np.arange(1.0, 9)}
    for fill, expected in (("false", full + 0 * values), ("true", full)):
        found = db.sql(f"FROM TTV(RECONSTRUCT({model}, fill => {fill})[1:], $w, mode => 2)[:, 2:]", given)
        assert_allclose(found.to_numpy(), (expected @ given["w"])[1:, 2:])


def test_a_huge_sparse_array_does_not_cost_its_volume(db):
    db.sql("CREATE ARRAY r <v: double> [a=0:19999; b=0:19999; c=0:19999]")
    db.sql("INSERT INTO r VALUES (0, 0, 0, 1.0), (0, 19999, 0, 2.0), (7, 0, 0, 3.0)")
    db.sql("CREATE MODEL m AS CP(r, rank => 1, starts => 1)")
    rows = db.sql("FROM RECONSTRUCT(m)").fetchall()
    assert_allclose(rows, [(0, 0, 0, 1), (0, 19999, 0, 2), (7, 0, 0, 3)], atol=1e-3)
    assert db.sql("FROM RECONSTRUCT(m, fill => true)")[7, 19999, 0] == pytest.approx(6, abs=0.01)


def test_holes_under_a_tight_limit():
    values = holed((100, 100, 100), 0.2)
    with arraydb.connect(memory_limit="2MB") as db:
        db["x"] = values
        assert db.sql("CREATE MODEL m AS CP(x, rank => 1, max_iter => 1, starts => 1)").stats["peak_bytes"] <= 2e6
        assert (np.isnan(db.sql("FROM RECONSTRUCT(m)").to_numpy()) == np.isnan(values)).all()


def test_a_model_without_holes_keeps_none(db):
    db["m"] = arraydb.cp(holed((4, 5, 6), 0), 1)
    with pytest.raises(arraydb.NotFoundError):
        db.sql("FROM m.observed_bits")
