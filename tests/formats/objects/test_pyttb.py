"""pyttb's objects and the files that it exports, against the arrays that pyttb makes of them."""

import numpy as np
import pytest
import pyttb

import arraydb

RANDOM = np.random.default_rng(0)
DENSE = pyttb.tensor(RANDOM.random((2, 3, 4)).round() * RANDOM.random((2, 3, 4)))
FACTORS = [RANDOM.random((length, 2)) for length in (2, 3, 4)]
KRUSKAL = pyttb.ktensor(FACTORS, np.array([2.0, -1.0]))
SPARSE = DENSE.to_sptensor()


def full(value):
    return value if isinstance(value, np.ndarray) else (value if isinstance(value, pyttb.tenmat) else value.full()).data


@pytest.mark.parametrize(
    "value",
    [
        *(DENSE, SPARSE, pyttb.sptensor(shape=(2, 3))),
        *(DENSE.to_tenmat(np.array([1])), SPARSE.to_sptenmat(np.array([1]))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_stands_for_its_array(db, value):
    db["x"] = value
    assert np.allclose(db["x"][...], full(value), rtol=1e-14, atol=0) and db["x"].shape == value.shape


def test_tensors_are_decomposed():
    assert min(arraydb.cp(each, rank=2).fit for each in (KRUSKAL.full(), KRUSKAL.full().to_sptensor())) > 0.999


def test_a_sum_of_tensors_is_refused(db):
    with pytest.raises(arraydb.Error, match=r"sumtensor.*full\(\)"):
        db["x"] = pyttb.sumtensor([DENSE, KRUSKAL])


@pytest.mark.parametrize("value", [DENSE, SPARSE, KRUSKAL, FACTORS[2]], ids=lambda value: type(value).__name__)
def test_an_exported_file(db, tmp_path, value):
    pyttb.export_data(value, path := str(tmp_path / "x.tns"))
    assert np.allclose(db.sql(f"FROM '{path}'").to_numpy(), full(pyttb.import_data(path)), rtol=1e-14, atol=0)
