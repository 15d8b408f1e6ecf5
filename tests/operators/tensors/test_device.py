"""On a machine with CuPy these run on its GPU, and elsewhere on a stand-in."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import arraydb
import pretend_cupy
from textbook import planted

FITS = [
    (arraydb.cp, {"rank": 4}),
    (arraydb.cp, {"rank": 1}),
    (arraydb.cp, {"rank": 4, "method": "als", "init": "svd", "tol": 0, "max_iter": 4}),
    (arraydb.cp, {"rank": 4, "method": "als", "tree": "flat", "tol": 0, "max_iter": 2}),
    (arraydb.tucker, {"rank": 3}),
    (arraydb.tucker, {"rank": 4, "method": "hooi"}),
    (arraydb.tucker, {"error": 0.15}),
]


@pytest.fixture
def gpu(monkeypatch):
    if not find_spec("cupy"):
        monkeypatch.setitem(sys.modules, "cupy", pretend_cupy)
    with arraydb.connect(device="cuda", memory_limit="256MB") as db:
        yield db


def true_fit(x, model):
    return 1 - np.linalg.norm(x - arraydb.reconstruct(model).to_numpy()) / np.linalg.norm(x.astype(float))


@pytest.mark.parametrize("limit", [None, "2MB"])
@pytest.mark.parametrize(("shape", "chunks"), [((70, 61, 80), (30, 20, 50)), ((900, 5, 9, 8), None)])
@pytest.mark.parametrize(("fit", "options"), FITS)
def test_a_model_is_as_good_as_the_cpus(gpu, fit, options, shape, chunks, limit):
    x = planted(shape, 4, 0.05)[0]
    gpu.sql("SET device_memory_limit = ?", [limit])
    model = fit(gpu.create("x", x, chunks=chunks), **options)
    assert model.fit == pytest.approx(true_fit(x, model), abs=1e-9)
    if "tol" not in options:  # The tree, and so the order of updates, may differ.
        assert model.fit == pytest.approx(fit(x, **options).fit, abs=1e-4)
    assert (model.stats["bytes_to_device"] == x.nbytes) == (limit is None)


@pytest.mark.parametrize("limit", [None, "2MB"])
@pytest.mark.parametrize(("fit", "method"), [(arraydb.cp, "als"), (arraydb.tucker, "hooi")])
def test_the_iterates_are_the_cpus(gpu, fit, method, limit):
    random = np.random.default_rng(0)
    x = random.random((25, 24, 23, 22))
    start = [random.random((side, 3)) for side in x.shape]
    options = {"rank": 3, "method": method, "init": start, "tree": "balanced", "tol": 0, "max_iter": 3}
    gpu.sql("SET device_memory_limit = ?", [limit])
    there = fit(gpu.sql("FROM $x", {"x": np.asfortranarray(x)}), **options)
    for ours, expected in zip(there.factors, fit(x, **options).factors, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_other_types(gpu, fit, dtype):
    x = planted((60, 60, 60), 3, 0.05)[0]
    x = (x * 1000 / np.abs(x).max()).astype(dtype)
    assert fit(gpu.create("x", x), 3).fit == pytest.approx(fit(x, 3).fit, abs=1e-5)


def test_an_exact_model_has_its_true_fit(gpu):
    x = planted((60, 60, 60), 2, 0)[0]
    assert arraydb.tucker(gpu.create("x", x), 3, method="hosvd").fit > 1 - 1e-12


def test_explain_says_what_runs_on_the_gpu(gpu):
    gpu["x"] = np.ones((60, 60, 60))

    def plan(call):
        return "\n".join(line for (line,) in gpu.sql(f"EXPLAIN FROM {call}"))

    assert "then none per pass" in plan("CP(x, rank => 2)")
    assert "cuda" not in plan("CP(x, rank => 2, method => '2pcp')") + plan("CP(x[0], rank => 2)")


def test_without_cupy_the_setting_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with arraydb.connect() as db, pytest.raises(arraydb.QueryError, match=r"needs CuPy.*\[cuda\]"):
        db.sql("SET device = 'cuda'")


@pytest.mark.parametrize("limit", [None, "2MB"])
@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize("kind", ["nonnegative", "starts", "fixed", "holes"])
def test_constraints_starts_and_holes(gpu, fit, kind, limit):
    random = np.random.default_rng(0)
    x = np.einsum("ir,jr,kr->ijk", *random.random((3, 70, 3)) ** 2) + 0.01 * random.random((70, 70, 70))
    options = {"nonnegative": {"nonnegative": True}, "starts": {"starts": 4}}.get(kind, {})
    if kind == "fixed":
        options = {"init": fit(x, 3), "fixed": [1, 2]}
    if kind == "holes":
        x[random.random(x.shape) < 0.2] = np.nan
    gpu.sql("SET device_memory_limit = ?", [limit])
    model = fit(gpu.create("x", x), 3, **options)
    assert model.fit == pytest.approx(fit(x, 3, **options).fit, abs=1e-4)
    assert bool(model.stats.get("bytes_to_device")) == (kind != "holes")
