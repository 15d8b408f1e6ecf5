from functools import partial, reduce

import numpy as np
import pytest
import scipy.io
import tensorly
import xarray as xr
from tensorly.decomposition import tensor_train

import arraydb
from arraydb import DataError, LimitError, QueryError

close = partial(np.testing.assert_allclose, rtol=0, atol=1e-9)


def full(cores):
    return reduce(partial(np.tensordot, axes=1), cores)[0, ..., 0]


def planted(shape, rank, noise=0.0, seed=0):
    random, bonds = np.random.default_rng(seed), [1, *[rank] * (len(shape) - 1), 1]
    x = full([random.standard_normal((bonds[mode], side, bonds[mode + 1])) for mode, side in enumerate(shape)])
    return x / x.std() + noise * random.standard_normal(shape)


def smooth(*shape):
    """Its singular values fall steadily, down to rounding."""
    return 1 / (1.0 + sum(np.ix_(*map(np.arange, shape))))


def error_of(cores, x):
    return np.linalg.norm(full([np.asarray(core, float) for core in cores]) - x) / np.linalg.norm(x)


def textbook_error(x, ranks):
    return error_of(tensor_train(x.astype(float), [1, *ranks, 1]).factors, x)


@pytest.mark.parametrize("shape", [(30, 40), (20, 30, 25), (200, 3, 40), (9, 8, 7, 6, 5), (2,) * 11, (6, 1, 7, 1)])
@pytest.mark.parametrize("rank", [2, 4, 6], ids=["too low", "planted", "too high"])
def test_no_fit_is_worse_than_the_textbooks(shape, rank):
    x = planted(shape, 4, 0.1)
    plain, default = arraydb.tt(x, rank, method="svd"), arraydb.tt(x, rank)
    expected = textbook_error(x, plain.ranks)
    assert error_of(plain.cores, x) == pytest.approx(expected, abs=1e-11)
    assert error_of(default.cores, x) <= expected * (1 + 1e-6) + 1e-12
    for model in (plain, default):
        assert model.fit == pytest.approx(1 - error_of(model.cores, x), abs=1e-10) and model.converged


def test_sweeps_only_improve_on_the_svd():
    x = np.random.default_rng(1).standard_normal((10, 11, 12, 9))
    model = arraydb.tt(x, [3, 5, 4], method="als", max_iter=8, tol=0)
    assert model.iterations == 8 and (np.diff([1 - textbook_error(x, [3, 5, 4]), *model.history]) > 0).all()


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_strong_component_outside_the_sample_is_found(noise):
    x = planted((40, 200, 60), 3, noise)
    x[:, 1, :] += 11 * planted((40, 60), 1, seed=5)
    assert 1 - arraydb.tt(x, 3).fit <= textbook_error(x, [3, 3]) * (1 + 1e-6)


def test_a_weak_component_outside_the_sample_does_not_end_the_fit_early():
    x = planted((900, 500), 8, 0.01)
    x[:, 1] += 4 * np.random.default_rng(3).standard_normal(900)
    best = np.linalg.norm(np.linalg.svdvals(x)[8:]) / np.linalg.norm(x)
    assert 1 - arraydb.tt(x, 8).fit <= best * (1 + 1e-6)


def test_a_clear_gap_needs_no_gram_matrix_of_the_array():
    model = arraydb.tt(planted((100, 110, 90), 5, 0.01), 5)
    assert model.stats["sampled_start"]["accepted"] and "tt_svd" not in model.stats and model.iterations == 0


@pytest.mark.parametrize("error", [0.1, 1e-4, 1e-7, 1e-10, 1e-12])
@pytest.mark.parametrize("limit", ["2MB", "256MB"])
def test_the_error_is_guaranteed(tmp_path, error, limit):
    x = smooth(30, 28, 26, 24)
    with arraydb.connect(tmp_path / "test.adb", memory_limit=limit) as db:
        model = arraydb.tt(db.create("x", x), error=error)
    assert error / 100 < error_of(model.cores, x) <= error
    assert 1 - model.fit == pytest.approx(error_of(model.cores, x), rel=1e-2)


@pytest.mark.parametrize("error", [0.01, 1e-6, 1e-10])
def test_the_error_holds_for_float32(error):
    x = smooth(12, 13, 14).astype(np.float32)
    assert error_of(arraydb.tt(x, error=error).cores, x) <= error


def test_an_error_just_above_the_noise_finds_the_planted_ranks():
    assert arraydb.tt(planted((30, 35, 40), 4, 0.1), error=0.105).ranks == (4, 4)
    assert arraydb.tt(planted((9, 8, 7, 6), 3), error=1e-10).ranks == (3, 3, 3)


@pytest.mark.parametrize("options", ["rank => 3", "error => 0.0105"])
def test_an_array_that_passes_the_limit_is_read_twice(tmp_path, options):
    x = planted((120, 100, 110), 3, 0.01)
    with arraydb.connect(tmp_path / "test.adb", memory_limit="4MB") as db:
        db.create("x", x, chunks=(20, 20, 22))
        assert x.nbytes < db.sql(f"CREATE MODEL m AS TT(x, {options})").stats["bytes_read"] <= 2.02 * x.nbytes
        assert error_of(db["m"].cores, x) == pytest.approx(textbook_error(x, [3, 3]), rel=1e-6)


@pytest.mark.parametrize("shape", [(8, 40, 30, 50), (3, 4, 100, 20, 20)])
def test_a_remainder_that_does_not_fit_is_spilled(tmp_path, shape):
    x = planted(shape, 6, 0.1)
    with arraydb.connect(tmp_path / "test.adb", memory_limit="2MB") as db:
        model = arraydb.tt(db.create("x", x), 6)
    assert model.stats["bytes_spilled"] or shape[0] < 6
    assert error_of(model.cores, x) == pytest.approx(textbook_error(x, model.ranks), rel=1e-8)


def test_neither_the_layout_nor_the_threads_change_the_model(tmp_path):
    x, found = (100 * planted((70, 60, 50, 6), 3, 0.1)).astype(np.int16), []
    for threads in (1, 4):
        with arraydb.connect(tmp_path / f"{threads}.adb", threads=threads) as db:
            found.append(arraydb.tt(db.create("x", x, chunks=(40, 33, 26, 6)), 3).cores)
    assert all(map(np.array_equal, *found))
    for ours, theirs in zip(arraydb.tt(np.asfortranarray(x), 3).cores, found[0], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


def test_the_cores_are_orthonormal_and_the_bonds_are_sorted():
    model = arraydb.tt(planted((8, 9, 10, 7), 3, 0.1), [2, 50, 3])
    assert model.ranks == (2, 18, 3)
    for core in model.cores[:-1]:
        close(np.tensordot(core, core, ((0, 1), (0, 1))), np.eye(core.shape[2]))
    rest = reduce(partial(np.tensordot, axes=1), model.cores[1:]).reshape(2, -1)
    close(rest @ rest.T, np.diag(np.linalg.svdvals(full(model.cores).reshape(8, -1))[:2] ** 2), atol=1e-7)


@pytest.mark.parametrize("options", [{"rank": 2}, {"error": 0.1}])
def test_zeros(options):
    model = arraydb.tt(np.zeros((4, 5, 6)), **options)
    assert model.fit == 1 and not full(model.cores).any()


@pytest.mark.parametrize("options", ["rank => 2", "error => 0.3", "error => 1e-10"])
def test_a_sparse_array_is_never_made_dense(db, options):
    block, random = planted((4, 5, 4, 3), 3), np.random.default_rng(0)
    places = [np.sort(random.choice(500, side, replace=False)) for side in block.shape]
    db.sql("CREATE ARRAY x <v: double DEFAULT 0> [i=0:499; j=0:499; k=0:499; l=0:499]")
    rows = ", ".join(
        str((*(int(p[i]) for p, i in zip(places, at, strict=True)), float(v))) for at, v in np.ndenumerate(block)
    )
    db.sql(f"INSERT INTO x VALUES {rows}")
    db.sql(f"CREATE MODEL m AS TT(x, {options})")
    error = error_of([core[:, at] for core, at in zip(db["m"].cores, places, strict=True)], block)
    assert db["m"].fit == pytest.approx(1 - error, abs=1e-12)
    assert error <= db["m"].options.get("error", textbook_error(block, [2, 2, 2]) + 1e-12)


def test_holes_are_refused_and_the_way_out_works(db):
    db["x"] = np.where(np.random.default_rng(0).random((8, 9, 7)) < 0.1, np.nan, planted((8, 9, 7), 1))
    with pytest.raises(DataError, match="needs a value in every cell"):
        db.sql("CREATE MODEL m AS TT(x, rank => 2)")
    db.sql("CREATE MODEL m AS TT(RECONSTRUCT(TUCKER(x, rank => 1), fill => true), error => 0.001)")
    assert error_of(db["m"].cores, planted((8, 9, 7), 1)) < 1e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either rank"),
        ({"rank": 2, "error": 0.1}, "either rank"),
        ({"rank": [1, 2, 2, 1]}, "2 bond.*without the 1"),
        ({"error": 1e-16}, "at least 1e-13"),
        ({"error": 0.1, "method": "als"}, "needs rank"),
        ({"rank": 2, "starts": 3}, "leave out init and starts"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(QueryError, match=cause):
        arraydb.tt(np.ones((3, 4, 5)), **options)


def test_a_model_that_compresses_nothing_says_so_or_passes_the_limit(tmp_path):
    noise = np.random.default_rng(0).random
    assert "nothing is compressed" in arraydb.tt(noise((6, 7, 8)), error=1e-3).notices[0]
    with arraydb.connect(tmp_path / "test.adb", memory_limit="2MB") as db, pytest.raises(LimitError):
        arraydb.tt(db.create("x", noise((70, 70, 70))), error=1e-3)


@pytest.fixture
def labelled(db):
    coords = {"site": list("abcdef"), "bond_1": np.arange(7) / 2}
    db["x"] = xr.DataArray(planted((6, 7, 8, 5), 3, 0.1), coords, ["site", "bond_1", "t", "k"])
    db.sql("CREATE MODEL m AS TT(x, rank => 3)")
    return db, db["x"].to_numpy(), full(db["m"].cores)


@pytest.mark.served_too
def test_a_stored_model_answers_queries(labelled):
    db, x, whole = labelled
    assert db["m"].dims == ("site", "bond_1", "t", "k") and list(db["m"].labels["site"]) == list("abcdef")
    close(db.sql("FROM m.core_t").to_numpy(), db["m"].cores[2])
    close(db.sql("SELECT sum(v) FROM m.core_site WHERE site = 'b'").fetchone(), db["m"].cores[0][:, 1].sum())
    close(db.sql("FROM RECONSTRUCT(m)").to_numpy(), whole)
    close(db.sql("FROM RESIDUALS(m, x)").to_numpy(), x - whole)
    close(db.sql("FROM RESIDUALS(m, x[::-2])").to_numpy(), (x - whole)[::-2])
    close(arraydb.residuals(db["m"], db["x"].to_xarray().T).to_numpy(), (x - whole).T)
    rows = db.sql("SELECT v FROM m WHERE label = 'b' AND left_bond = 0 ORDER BY right_bond").fetchall()
    close(np.ravel(rows), db["m"].cores[0][0, 1])
    assert "tt" in str(db.sql("DESCRIBE m").fetchall())
    assert "refused, since a tensor train needs" in str(db.sql("EXPLAIN FROM TT(x, error => 0.1)").fetchall())


def test_slices_and_products_act_on_the_cores(labelled):
    db, _, whole = labelled
    given = {"u": np.random.default_rng(0).random((2, 8)), "w": np.arange(5.0)}
    query = "FROM TTV(TTM(RECONSTRUCT(m), $u, mode => 't'), $w, mode => 'k')[2, 6:0:-2]"
    close(db.sql(query, given).to_numpy(), np.einsum("jtk,ut,k->ju", whole[2, 6:0:-2], *given.values()))
    assert "multiplying the cores of" in str(db.sql(f"EXPLAIN {query}", given).fetchall())
    assert db.sql("FROM RECONSTRUCT(m)[2:2]").to_numpy().shape == (0, 7, 8, 5)


def test_a_sum_over_a_quadrillion_cells_reads_only_the_cores():
    cores = [np.random.default_rng(at).random((2 if at else 1, 1000, 2 if at < 4 else 1)) for at in range(5)]
    array = arraydb.reconstruct(arraydb.as_model(tensorly.tt_tensor.TTTensor(cores)))
    found = arraydb.ttv(array, [np.ones(1000)] * 4, mode=[0, 1, 3, 4]).to_numpy()
    sums = [core if at == 2 else core.sum(1, keepdims=True) for at, core in enumerate(cores)]
    np.testing.assert_allclose(found, full(sums).ravel())


def test_exports_and_the_picture(labelled, tmp_path, pyplot):
    db, _, whole = labelled
    close(tensorly.tt_to_tensor(db["m"].to_tensorly()), whole)
    close(arraydb.reconstruct(db["m"].to_tensorly()).to_numpy(), whole)
    for suffix in ("npz", "mat", "nc", "csv", "png"):
        db.sql(f"COPY m TO '{tmp_path}/m.{suffix}'")
    with np.load(tmp_path / "m.npz") as file, xr.open_dataset(tmp_path / "m.nc") as dataset:
        close(file["core_t"], db["m"].cores[2])
        close(dataset["core_site"].sel(site="c"), db["m"].cores[0][:, 2])
    close(full(scipy.io.loadmat(tmp_path / "m.mat")["M"]["cores"][0, 0].ravel()), whole)
    *_, spectra = (axes for axes in db["m"].plot().axes if "singular" in axes.get_title())
    close(spectra.lines[1].get_ydata(), np.linalg.svdvals(whole.reshape(42, -1))[:3])
