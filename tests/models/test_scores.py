import numpy as np
import pytest
import xarray
from scipy.optimize import nnls

import arraydb
from textbook import g

DIMS = ["sample", "em", "ex"]


def mixtures(count, noise=0.02, seed=0):
    """Samples of three components, with their true amounts."""
    shapes, random = np.random.default_rng(1), np.random.default_rng([seed, 7])
    em, ex, amounts = shapes.random((30, 3)) ** 3, shapes.random((12, 3)) ** 3, random.random((count, 3))
    x = np.einsum("ir,jr,kr->ijk", amounts, em, ex) + noise * random.normal(size=(count, 30, 12))
    labels = {"sample": [f"s{seed}-{n}" for n in range(count)], "em": 300.0 + 2 * np.arange(30)}
    return xarray.DataArray(x, labels, DIMS), amounts


FITS = [
    "CP(x, rank => 3)",
    "CP(x, rank => 3, nonnegative => true)",
    "CP(x, rank => 3, l2 => 0.01, smooth => {em: 0.01}, l1 => {ex: 0.002})",
    "CP(x, rank => 3, loss => 'huber')",
    "CP((SELECT round(20 * abs(v)) AS v FROM x), rank => 3, loss => 'poisson')",
    "CP(x, rank => 3, weights => w)",
    "CP(SCALE(CENTER(x, mode => 'sample'), mode => 'ex'), rank => 3)",
    "TUCKER(x, rank => 3)",
    "TUCKER(x, rank => 3, nonnegative => true)",
    "PCA(x, mode => 'sample', rank => 3)",
    "PCA(x, mode => 'sample', rank => 3, weights => w)",
    "PCA(SCALE(x, mode => 'em'), mode => 'sample', rank => 3)",
]


@pytest.mark.parametrize("holes", [0, 0.2])
@pytest.mark.parametrize("fit", FITS)
def test_training_samples_get_their_own_scores_back(db, fit, holes):
    x = mixtures(20)[0]
    db["x"] = x.where(g(*x.shape) >= holes)
    db["w"] = xarray.DataArray(0.05 + np.arange(30.0) ** 2, {"em": x.em}, ["em"])
    db.sql(f"CREATE MODEL m AS {fit}")
    source = "(SELECT round(20 * abs(v)) AS v FROM x)" if "poisson" in fit else "x"
    own, again = (db.sql(f"FROM SCORES(m{new}, mode => 'sample')") for new in ("", f", {source}"))
    assert again.dims == ("sample", "component") and list(again.labels["sample"]) == list(x["sample"].values)
    np.testing.assert_allclose(again, own, atol=2e-3 * np.abs(own).max())


@pytest.mark.served_too
@pytest.mark.parametrize("family", ["CP", "TUCKER", "PCA"])
def test_new_samples_with_holes_a_shorter_scan_and_another_order(db, family):
    db["x"] = mixtures(20)[0]
    db.sql(f"CREATE MODEL m AS {family}(x, rank => 3{', mode => 0' * (family == 'PCA')})")
    m, new = db["m"], mixtures(5, seed=1)[0][:, 20:3:-1]
    new[1, :6], new[2], new[3, 1:], new[3, 0, 2:] = np.nan, np.nan, np.nan, np.nan
    db["new"] = new.transpose("ex", "sample", "em")
    if family == "PCA":
        basis, offset = m.patterns, m.mean
    else:
        core = m.core if family == "TUCKER" else np.einsum("ab,ac->abc", np.eye(3), np.eye(3))
        basis, offset = np.einsum("abc,jb,kc->ajk", core, *m.factors[1:]), np.zeros((30, 12))
    found = db.sql("FROM SCORES(m, new)").to_numpy()
    for at in (0, 1, 4):
        known = ~np.isnan(values := new[at].values - offset[20:3:-1])
        np.testing.assert_allclose(found[at], np.linalg.lstsq(basis[:, 20:3:-1][:, known].T, values[known])[0], 1e-6)
    assert np.isnan(found[2:4]).all(), "no cells, or fewer than components"
    np.testing.assert_allclose(db.sql("FROM SCORES(m, new[:, 4])").to_numpy(), found[4:], 1e-6)


def test_nonnegative_scores_and_fmax():
    m = arraydb.cp(mixtures(20)[0], 3, nonnegative=True)
    new, basis = g(6, 30, 12) - 0.49, np.einsum("jr,kr->jkr", *m.factors[1:]).reshape(-1, 3)
    expected = np.array([nnls(basis, each.ravel())[0] for each in new])
    assert (expected == 0).any()
    np.testing.assert_allclose(arraydb.scores(m, new, 0), expected, atol=1e-6)
    np.testing.assert_allclose(arraydb.scores(m, new, 0, scale="fmax"), expected * basis.max(0), atol=1e-6)
    np.testing.assert_allclose(arraydb.scores(m), m.factors[0] * m.weights)


def test_a_calibration_is_one_query(db):
    db["x"], amounts = mixtures(20, 0.002)
    db["x"].set_labels("sample", amounts[:, 0], "known")
    best = db.sql(
        """SELECT corr(v, known), regr_slope(v, known) FROM SCORES(CP(x, rank => 3), scale => 'fmax')
           GROUP BY component ORDER BY 1 DESC"""
    ).fetchone()
    shapes = np.random.default_rng(1)
    assert best == pytest.approx(
        (1, (shapes.random((30, 3))[:, 0].max() * shapes.random((12, 3))[:, 0].max()) ** 3), 0.01
    )


def test_samples_along_two_modes():
    x = g(6, 5, 4)
    m = arraydb.pca(x, 2, [0, 2])
    np.testing.assert_allclose(arraydb.scores(m, x[:3, :, 1:]), m.scores[:3, 1:], atol=1e-9)
    judged = arraydb.outliers(m, x).to_numpy()
    np.testing.assert_allclose(judged["residual"], np.square(x - arraydb.reconstruct(m).to_numpy()).sum(1))
    np.testing.assert_allclose(judged["leverage"], (m.scores**2 / (m.scores**2).sum((0, 1))).sum(2))


@pytest.mark.parametrize("holes", [0, 0.1])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_parafac2_scores_slices_of_any_length(nonnegative, holes):
    random, times = np.random.default_rng(0), np.arange(60)
    shifts, amounts, spectra = random.uniform(-4, 4, 12), 0.3 + random.random((12, 3)), random.random((3, 15))
    peaks = np.exp(-(((times[:, None] - [18, 25, 33] - shifts[:, None, None]) / 4) ** 2))
    x = np.einsum("kr,kjr,rl->kjl", amounts, peaks, spectra) + 0.002 * random.normal(size=(12, 60, 15))
    x[random.random(x.shape) < holes] = np.nan
    m = arraydb.parafac2(x[:8], 3, nonnegative=nonnegative)
    own = arraydb.scores(m).to_numpy()
    np.testing.assert_allclose(arraydb.scores(m, x[:8]), own, rtol=0.01)
    order = np.abs(np.corrcoef(own.T, amounts[:8].T)[:3, 3:]).argmax(1)
    np.testing.assert_allclose(
        arraydb.scores(m, x[8:, :50]), amounts[8:, order] * (own / amounts[:8, order]).mean(0), 0.05
    )
    judged = arraydb.outliers(m, x[8:, :50], project=True).to_numpy()
    assert (judged["residual"] < judged["residual_limit"]).all()


@pytest.mark.parametrize("suffix", ["npz", "csv", "nc"])
def test_a_models_weights_survive_its_file(db, tmp_path, suffix):
    db["x"] = x = mixtures(10, 0.3)[0]
    db["m"] = arraydb.pca(x, 2, "sample", weights=1 + np.arange(12.0) ** 3)
    db.sql("COPY m TO $1; COPY again FROM $1", [tmp_path / f"m.{suffix}"])
    np.testing.assert_allclose(db.sql("FROM SCORES(again, x)"), db["m"].scores, 1e-5)


@pytest.mark.served_too
@pytest.mark.parametrize("fit", ["CP(x, rank => 3)", "TUCKER(x, rank => 3)", "PCA(x, rank => 3, mode => 'sample')"])
def test_the_limits_single_out_what_was_spoilt(db, fit):
    x, new = mixtures(60)[0], mixtures(40, seed=1)[0]
    x[7, 10:14] += 0.1
    new[3, 10:14] += 0.2
    new[5] += 5 * mixtures(40, 0, 1)[0][5]
    db["x"], db["new"] = x, new
    db.sql(f"CREATE MODEL m AS {fit}")
    for arguments, poor, extreme in [
        ("x", [7], []),
        ("new, project => true", [3], [5]),
        ("new, project => true, training => x", [3], [5]),
    ]:
        found = db.sql(f"FROM OUTLIERS(m, {arguments})").to_numpy()
        for name, expected in (("residual", poor), ("leverage", extreme)):
            flagged = set(np.flatnonzero(found[name] > found[f"{name}_limit"]))
            assert flagged >= set(expected) and len(flagged) <= len(expected) + 2


def test_new_samples_are_judged_as_in_a_projection():
    m, new = arraydb.cp(mixtures(20)[0], 3), mixtures(4, seed=2)[0]
    direct = arraydb.outliers(m, new, project=True).to_numpy()
    by_fit = arraydb.outliers(arraydb.cp(new, init=m, fixed=["em", "ex"]), new).to_numpy()
    for name in ("leverage", "residual", "leverage_limit"):
        np.testing.assert_allclose(direct[name], by_fit[name], 1e-6)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SCORES(TT(x, rank => 2))", "no mode of samples"),
        ("SCORES(PCA(x, rank => 2, mode => 'em'), mode => 'sample')", "the samples lie along em"),
        ("SCORES(TUCKER(x, rank => 2), scale => 'fmax')", "needs a CP or a PARAFAC2"),
        ("SCORES(CP(x[:, :9], rank => 2), x)", "label 318.0 of 'em' is missing"),
        ("SCORES(CP(x, rank => 2), x[:, :, :5])", "no labels to say which"),
        ("SCORES(CP(x, rank => 1, weights => (SELECT abs(v) FROM x)), x)", "weights for each sample's cells"),
        ("OUTLIERS(CP(x, rank => 2), x, training => x)", "add project"),
    ],
)
def test_refusals(db, query, message):
    db["x"] = mixtures(6)[0]
    with pytest.raises(arraydb.Error, match=message):
        db.sql(f"FROM {query}").fetchall()


@pytest.mark.parametrize("name", ["sample", "trial"])
def test_samples_and_trials_need_no_mode(db, name):
    db["x"] = mixtures(8)[0].rename(sample=name).transpose("em", name, "ex")
    assert db.sql("FROM SCORES(CP(x, rank => 1))").dims == (name, "component")
    assert db.sql("FROM SPLIT_HALF(x, rank => 1)").columns[-2:] == ("congruence_em", "congruence_ex")
    with pytest.raises(arraydb.QueryError, match="mode must name"):
        db.sql("FROM SPLIT_HALF(x[:, 0], rank => 1)")


@pytest.mark.parametrize("fit", [FITS[0], FITS[6], FITS[7], FITS[11]])
def test_residuals_of_new_samples_are_in_their_own_units(db, fit):
    db["x"] = x = mixtures(12)[0]
    db["new"] = x[:3].assign_coords(sample=["a", "b", "c"])
    db.sql(f"CREATE MODEL m AS {fit}")
    found = arraydb.residuals(db["m"], db["new"], project=True)
    assert list(found.labels["sample"]) == ["a", "b", "c"]
    np.testing.assert_allclose(found, x[:3] - arraydb.reconstruct(db["m"])[:3], atol=1e-3)
