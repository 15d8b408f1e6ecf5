"""PCA against a plain SVD of the weighted anomalies, and against the conditions that the best fit with holes meets."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import scipy.sparse
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import arraydb
from arraydb_operators.kernels.centring import centred, column_moments


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """LAPACK's threads make the reference SVDs far slower on a busy machine."""
    with threadpool_limits(1):
        yield


def planted(samples, features, rank=4, noise=0.05, mean=10.0, seed=0):
    random = np.random.default_rng(seed)
    signal = random.standard_normal((samples, rank)) * 0.7 ** np.arange(rank) @ random.standard_normal((rank, features))
    return signal + noise * random.standard_normal(signal.shape) + mean * random.uniform(0.9, 1.1, features)


def by_svd(matrix, rank, of_samples=1.0, of_features=1.0):
    """The shares of the variance, and the best approximation, for a matrix whose holes are whole rows and columns."""
    matrix = np.asarray(matrix, float)
    rows, columns = ~np.isnan(matrix).all(1), ~np.isnan(matrix).all(0)
    down, across = (np.ones(len(known)) * each for known, each in ((rows, of_samples), (columns, of_features)))
    rows, columns = rows & (down > 0), columns & (across > 0)
    known, roots = matrix[np.ix_(rows, columns)], np.sqrt(np.outer(down[rows], across[columns]))
    mean = np.average(known, 0, down[rows])
    left, values, right = np.linalg.svd((known - mean) * roots, full_matrices=False)
    best = np.full(matrix.shape, np.nan)
    best[np.ix_(rows, columns)] = mean + left[:, :rank] * values[:rank] @ right[:rank] / roots
    return values[:rank] ** 2 / (values @ values), best


def assert_is_the_svd(model, matrix, of_samples=1.0, of_features=1.0, atol=1e-5):
    rank = model.ranks[0]
    explained, best = by_svd(matrix, rank, of_samples, of_features)
    scores, patterns = model.scores.reshape(-1, rank), model.patterns.reshape(rank, -1)
    assert_allclose(model.explained, explained, rtol=1e-6)
    assert_allclose(model.mean.ravel() + scores @ patterns, best, atol=atol, rtol=0)
    assert_array_equal(np.isnan(scores[:, 0]), np.isnan(best).all(1))
    assert_array_equal(np.isnan(patterns[0]), np.isnan(best).all(0))
    patterns = np.nan_to_num(patterns)
    assert_allclose(patterns * of_features @ patterns.T, np.eye(rank), atol=1e-6)
    assert (patterns.max(1) >= -patterns.min(1)).all()
    seen = ~np.isnan(best)
    error = np.linalg.norm((matrix - best)[seen]) / np.linalg.norm(matrix[seen].astype(float))
    assert 1 - model.fit == pytest.approx(error, rel=1e-5)
    weighted = np.nansum((matrix - best) ** 2 * np.outer(of_samples, of_features))
    assert model.summary()["objective"] == pytest.approx(weighted, rel=1e-5)
    assert model.converged and model.observed == seen.sum()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (7, 19), (13, 8)])
def test_the_kernels_agree_with_numpy(shape, transposed):
    random = np.random.default_rng(0)
    matrix = np.where(random.random(shape) < 0.2, np.nan, random.random(shape))
    matrix, (down, shift) = np.asfortranarray(matrix) if transposed else matrix, map(random.random, shape)
    counts, moments = column_moments(matrix, down, shift)
    anomalies, known = np.nan_to_num(matrix - shift), ~np.isnan(matrix)
    assert_array_equal(counts, known.sum(1))
    assert_allclose(moments, [known.sum(0), down @ anomalies, down @ anomalies**2])
    assert_allclose(centred(matrix, shift, (down, shift), float), anomalies * np.outer(down, shift))


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize("shape", [(40, 300), (300, 40)])
@pytest.mark.parametrize("weighted", [None, 0, 1])
@pytest.mark.parametrize("masked", [False, True])
def test_it_is_the_svd_of_the_weighted_anomalies(method, shape, weighted, masked):
    matrix, weights = planted(*shape), [1.0, 1.0]
    if weighted is not None:
        weights[weighted] = np.random.default_rng(1).uniform(0.1, 3, shape[weighted])
        weights[weighted][5] *= not masked
    if masked:
        matrix[[0, 7]] = matrix[:, 10:20] = np.nan
    given = None if weighted is None else weights[weighted]
    assert_is_the_svd(arraydb.pca(matrix, 3, 0, method=method, weights=given, tol=1e-12), matrix, *weights)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("modes", [[1], [3], [0, 2], [3, 1, 2]])
def test_any_modes_may_be_the_samples(modes, order):
    array = np.asarray(planted(42, 40).reshape(6, 7, 8, 5), order=order)

    def as_matrix(values):
        return np.moveaxis(values, sorted(modes), range(len(modes))).reshape(np.prod(np.take(array.shape, modes)), -1)

    model = arraydb.eof(array, 3, modes)
    assert_is_the_svd(model, as_matrix(array))
    assert_allclose(as_matrix(arraydb.reconstruct(model).to_numpy()), by_svd(as_matrix(array), 3)[1])
    assert_allclose(arraydb.reconstruct(model)[1, ::2], arraydb.reconstruct(model).to_numpy()[1, ::2])


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 300), ("float64", 1e9), ("int16", 3000)])
def test_a_large_mean_costs_no_accuracy(dtype, mean, method):
    matrix = (planted(50, 400, mean=0) * (30 if dtype == "int16" else 0.1) + mean).astype(dtype)
    model = arraydb.pca(matrix, 3, 0, method=method)
    explained, best = by_svd(matrix, 3)
    assert_allclose(model.explained, explained, atol=1e-6)
    assert model.rms_error == pytest.approx(np.sqrt(np.mean((matrix - best) ** 2)), rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize("shape", [(60, 200), (200, 60)])
def test_components_far_weaker_than_the_first_are_found(shape, method):
    matrix = planted(*shape)
    matrix[:, 0] *= 1e8
    model = arraydb.pca(matrix, 3, 0, method=method)
    assert_allclose(model.explained, by_svd(matrix, 3)[0], rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize("matrix", [planted(30, 50, 2, noise=0), np.full((30, 50), 0.1), np.zeros((50, 30))])
def test_surplus_components_are_orthonormal_and_reported(matrix, method):
    model = arraydb.pca(matrix, 4, 0, method=method)
    assert_allclose(model.patterns @ model.patterns.T, np.eye(4), atol=1e-9)
    assert_allclose(arraydb.reconstruct(model).to_numpy(), matrix, atol=1e-11)
    assert_allclose(model.explained.sum(), matrix.std(0).max() > 1e-9)
    assert model.fit == pytest.approx(1) and "explain no variance" in model.notices[0]


@pytest.mark.parametrize("tol", [1e-3, None, 1e-9])
def test_the_tolerance_is_met_where_there_is_no_gap(tol):
    matrix = planted(200, 500, noise=1)
    model, least = arraydb.pca(matrix, 7, 0, method="krylov", tol=tol), 1 - by_svd(matrix, 7)[0].sum()
    assert model.converged and -1e-12 < (1 - model.explained.sum()) / least - 1 < (tol or 1e-6)
    assert "did not converge" in arraydb.pca(matrix, 7, 0, method="krylov", max_iter=2).notices[0]


@pytest.mark.parametrize(
    ("chunks", "method"), [((10, 30, 40), "krylov"), ((60, 5, 40), "krylov"), ((30, 10, 20), "auto")]
)
def test_it_runs_out_of_core_on_any_number_of_threads(tmp_path, chunks, method):
    matrix, weights = planted(60, 4800, mean=280), np.linspace(0.2, 1, 120)
    matrix[:, 100:300] = matrix[3] = np.nan
    with arraydb.connect(tmp_path / "test.adb") as db:
        db.create("x", matrix.reshape(60, 120, 40), chunks=chunks)
    models = []
    for threads in (1, 3):
        with arraydb.connect(tmp_path / "test.adb", memory_limit="3MB", threads=threads) as db:
            models.append(arraydb.pca(db["x"], 3, 0, weights=weights, method=method, tol=1e-12))
    assert_is_the_svd(models[0], matrix, of_features=weights.repeat(40))
    assert_array_equal(models[0].patterns, models[1].patterns)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sparse_array_is_centred_implicitly(db, weighted):
    random = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((300, 1000), density=0.004, rng=random) * random.lognormal(size=1000)
    weights = random.uniform(0.5, 2, 300) * (np.arange(300) != 4) if weighted else None
    db["x"] = sparse
    assert "stays sparse" in db.sql("EXPLAIN PCA(x, mode => 0, rank => 3)").to_text()
    model = arraydb.pca(db["x"], 3, 0, weights=weights, tol=1e-14)
    assert_is_the_svd(model, sparse.toarray(), 1.0 if weights is None else weights)


def assert_is_stationary(model, matrix, weights):
    """The gradient of the weighted squared error over the observed cells is 0 in the scores, patterns and mean."""
    scores, patterns = np.nan_to_num(model.scores), np.nan_to_num(model.patterns)
    residual = np.nan_to_num(matrix - model.mean - scores @ patterns) * weights
    for gradient in (residual @ patterns.T, (scores / np.linalg.norm(scores, axis=0)).T @ residual, residual.mean(0)):
        assert np.linalg.norm(gradient) < 1e-4 * np.linalg.norm(residual)


@pytest.mark.parametrize("weights_shape", [(1, 1), (1, 90), (60, 1), (60, 90)])
def test_scattered_holes_are_left_out_and_not_taken_for_zeros(weights_shape):
    random, truth = np.random.default_rng(2), planted(60, 90, 3, noise=0, mean=1e6)
    matrix = np.where(random.random(truth.shape) < 0.3, np.nan, truth + 0.01 * random.standard_normal(truth.shape))
    matrix[2] = matrix[:, 3] = truth[2] = truth[:, 3] = np.nan
    weights = random.uniform(0.2, 2, weights_shape) if max(weights_shape) > 1 else None
    model = arraydb.pca(matrix, 3, 0, weights=weights, tol=1e-9)
    assert_is_stationary(model, matrix, 1 if weights is None else weights)
    assert_allclose(arraydb.reconstruct(model, fill=True).to_numpy(), truth, atol=0.05, rtol=0)
    assert_array_equal(np.isnan(arraydb.reconstruct(model).to_numpy()), np.isnan(matrix))
    error = np.sqrt(np.nansum(arraydb.residuals(model, matrix).to_numpy() ** 2) / np.nansum(matrix**2))
    assert 1 - model.fit == pytest.approx(error, rel=1e-4)
    if weights_shape[0] == 1:
        of_features, patterns = 1.0 if weights is None else weights[0], np.nan_to_num(model.patterns)
        assert_allclose(patterns * of_features @ patterns.T, np.eye(3), atol=1e-12)
        assert_allclose(model.explained, by_svd(truth, 3, of_features=of_features)[0], atol=2e-3)


def test_a_step_reads_each_chunk_once(tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as db:
        db.create("x", planted(160, 12800, 2).reshape(160, 40, 320), chunks=(40, 20, 32))
    with arraydb.connect(tmp_path / "test.adb", memory_limit="8MB") as db:
        model = arraydb.pca(db["x"], 1, 0, method="krylov")
    assert model.stats["bytes_read"] <= (1.5 + model.iterations) * 160 * 12800 * 8


def test_weights_over_both_sides_give_the_svd_if_they_are_a_product():
    matrix, down, across = planted(30, 50), np.linspace(1, 2, 30), np.linspace(3, 1, 50)
    model = arraydb.pca(matrix, 2, 0, weights=np.outer(down, across), tol=1e-12)
    assert_is_the_svd(model, matrix, down / down.mean(), across * down.mean(), atol=1e-4)


@pytest.mark.parametrize("empty", ["0", "NULL"])
def test_a_sparse_array_with_holes_gives_what_its_dense_form_does(db, empty):
    random = np.random.default_rng(3)
    matrix = np.full((400, 500), 0.0 if empty == "0" else np.nan)
    matrix[:30, :40] = np.where(random.random((30, 40)) < 0.2, np.nan, planted(30, 40, 2))
    db.sql(f"CREATE ARRAY x <v: double{' DEFAULT 0' * (empty == '0')}> [i=0:399; j=0:499]")
    db["x"][:30, :40] = matrix[:30, :40]
    model = arraydb.pca(db["x"], 2, 0, tol=1e-9)
    assert_is_stationary(model, matrix, 1)
    assert model.fit == pytest.approx(arraydb.pca(matrix[:, :40], 2, 0, tol=1e-9).fit)


@pytest.mark.parametrize("shape", [(7,), (7, 1), (7, 8), (1, 7, 1)])
def test_weights_without_names_go_to_the_only_dimensions_that_they_fit(shape):
    matrix, weights = planted(6, 56), np.random.default_rng(0).uniform(0.1, 1, shape)
    model = arraydb.pca(matrix.reshape(6, 7, 8), 2, 0, weights=weights)
    assert_is_the_svd(model, matrix, of_features=np.broadcast_to(weights.reshape(7, -1), (7, 8)).ravel())
    with pytest.raises(arraydb.QueryError, match="not clear to which dimensions"):
        arraydb.pca(np.ones((7, 7, 8)), 2, 0, weights=np.ones((7, 8)))
    with pytest.raises(arraydb.DataError, match="rescale the weights"):
        arraydb.pca(matrix.reshape(6, 7, 8), 2, 0, weights=1e307 * weights)


def test_features_with_too_few_cells_are_reported():
    matrix = planted(30, 20)
    matrix[2:, 0] = np.nan
    assert "1 feature(s) have fewer observed cells than unknowns" in arraydb.pca(matrix, 3, 0).notices[0]


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize(
    ("file", "variable"), [("A1B_north_america.nc", "air_temperature"), ("ostia_monthly.nc", "surface_temperature")]
)
def test_the_eofs_of_climate_files_are_those_of_a_plain_svd(db, file, variable, method):
    path = Path(iris_sample_data.path) / file
    db.sql(f"COPY x FROM '{path}' (variable '{variable}')")
    area = "(SELECT latitude, cos(radians(latitude::double)) FROM x GROUP BY latitude)"
    db.sql(f"CREATE MODEL e AS EOF(x, mode => 'time', rank => 5, weights => {area}, method => '{method}')")
    db.sql(f"CREATE MODEL plain AS EOF(x, mode => 'time', rank => 5, method => '{method}')")
    with xarray.open_dataset(path, decode_times=False) as dataset:
        values, latitudes = dataset[variable].values, dataset.latitude.values.astype(float)
    matrix = values.reshape(len(values), -1)
    for name, weights in ("e", np.cos(np.radians(latitudes)).repeat(values.shape[2])), ("plain", 1.0):
        model, (explained, best) = db[name], by_svd(matrix, 5, of_features=weights)
        assert_allclose(model.explained, explained, rtol=1e-6)
        assert_allclose(arraydb.reconstruct(model).to_numpy().reshape(best.shape), best, atol=0.01)
        assert_array_equal(np.isnan(model.patterns[0]), np.isnan(values[0]))


@pytest.mark.parametrize("outlier", [30, 1e4])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (40, 8000)), ("float32", (8000, 40)), ("float64", (40, 8000))]
)
def test_a_start_from_part_of_the_array_misses_nothing(dtype, shape, outlier):
    """The limit makes many panels. The first, which holds a component of its own, is not among those of the start."""
    matrix, weights = planted(*shape, mean=0), np.linspace(0.2, 1, shape[1])
    matrix[:20, :20] *= outlier
    matrix = (matrix + 280).astype(dtype)
    matrix[:, 30:35] = np.nan
    with arraydb.connect(memory_limit="3MB") as db:
        db.sql(
            "CREATE MODEL m AS PCA($x, mode => 0, rank => 2, weights => $w, method => 'krylov')",
            {"x": matrix, "w": weights},
        )
        model, (explained, best) = db["m"], by_svd(matrix, 2, of_features=weights)
    assert_allclose(model.explained, explained, rtol=2e-6)
    assert model.rms_error == pytest.approx(np.sqrt(np.nanmean((matrix - best) ** 2)), rel=1e-4)
