"""CP that is unimodal, orthogonal, smooth, sparse or shrunk."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import minimize

import arraydb
import textbook

DIMS = "sample", "em", "time"
EVERYTHING = {
    "nonnegative": True, "unimodal": ["em"], "orthogonal": ["sample"], "smooth": {"em": 0.1}, "l1": {"time": 0.01},
    "l2": 0.001,
}  # fmt: skip
IN_SQL = (
    "nonnegative => true, unimodal => ['em'], orthogonal => ['sample'], smooth => {em: 0.1}, l1 => {time: 0.01}, "
    "l2 => 0.001"
)


def spectra(shape=(12, 25, 10), noise=0.2, missing=0.0):
    """Three components: disjoint in the first mode, peaks in the second, and sparse in the third."""
    random = np.random.default_rng(2)
    samples = (np.arange(shape[0])[:, None] % 3 == np.arange(3)) * (0.5 + random.random((shape[0], 3)))
    peaks = np.exp(-(((np.linspace(0, 1, shape[1])[:, None] - [0.25, 0.5, 0.7]) / 0.15) ** 2))
    factors = [samples, peaks, np.maximum(0, random.random((shape[2], 3)) - 0.4)]
    x = textbook.outer_sum(np.ones(3), factors)
    x += noise * x.std() * random.standard_normal(shape)
    return xr.DataArray(np.where(random.random(shape) < missing, np.nan, x), dims=DIMS, name="v"), factors


def known_rows(factor):
    return factor[~np.isnan(factor[:, 0])]


def is_unimodal(factor):
    slopes = np.diff(known_rows(factor), axis=0)
    return not (np.maximum.accumulate(slopes < 0) & (slopes > 0)).any()


def is_orthonormal(factor):
    rows = known_rows(factor)
    return np.allclose(rows.T @ rows, np.eye(rows.shape[1]), rtol=0, atol=50 * np.finfo(rows.dtype).eps)


def has_everything(model):
    samples, peaks, times = model.factors
    signs = all(np.nanmin(factor) >= 0 for factor in model.factors)
    return signs and is_orthonormal(samples) and ((samples > 0).sum(1) <= 1).all() and is_unimodal(peaks) and 0 in times


def objective(x, factors, smooth=(0, 0, 0), l1=(0, 0, 0), l2=0):
    """The manual's formulas, as a share of the squared norm."""
    norms, norm = [np.linalg.norm(factor, axis=0) for factor in factors], np.sqrt(np.nansum(x**2))
    weights = np.prod(norms, axis=0) * np.sqrt(1 - np.isnan(x).mean())
    total = np.nansum((x - np.einsum("ir,jr,kr->ijk", *factors)) ** 2) + 3 * l2 * weights @ weights
    for unit, rough, sparse in zip(map(np.divide, factors, norms), smooth, l1, strict=True):
        total += rough * weights**2 @ (np.diff(unit, 2, axis=0) ** 2).sum(0)
        total += 2 * sparse * norm / np.sqrt(len(unit)) * weights @ abs(unit).sum(0)
    return total / norm**2


@pytest.mark.parametrize(
    "options", [{}, {"method": "als"}, {"method": "2pcp"}, {"init": "svd"}, {"starts": 3}, {"max_iter": 1}]
)
@pytest.mark.parametrize(("dtype", "missing"), [("float64", 0), ("float32", 0), ("float32", 0.3)])
def test_the_constraints_hold_exactly_and_the_fit_is_true(dtype, missing, options):
    x = spectra(missing=missing)[0].astype(dtype)
    if missing:
        x[4] = x[:, 11] = np.nan
    model = arraydb.cp(x, 3, **EVERYTHING, **options)
    signed = arraydb.cp(x, 3, unimodal="em", orthogonal=["sample", "time"], smooth={"time": 0.01}, **options)
    assert has_everything(model) and model.factors[0].dtype == dtype
    assert is_unimodal(signed.factors[1]) and is_orthonormal(signed.factors[0]) and is_orthonormal(signed.factors[2])
    for each in (model, signed):
        error = np.sqrt(np.nansum((x.values - textbook.full(each)) ** 2) / np.nansum(x.values**2))
        assert [each.fit, each.history[-1]] == pytest.approx([1 - error] * 2, abs=1e-5)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(
    "penalties", [{"smooth": (0, 20, 0.1)}, {"l2": 0.01}, {"l1": (0.02, 0, 0.05), "smooth": (0, 1, 0), "l2": 0.001}]
)
def test_a_general_optimiser_cannot_lower_the_manual_s_objective(penalties, missing):
    x = spectra((6, 9, 5), missing=missing)[0].values
    options = {name: dict(enumerate(given)) if name != "l2" else given for name, given in penalties.items()}
    model = arraydb.cp(x, 2, nonnegative=True, tol=1e-11, **options)
    found = np.concatenate([factor * np.cbrt(model.weights) for factor in model.factors]).ravel()

    def of(flat):
        return objective(x, np.split(flat.reshape(-1, 2), [6, 15]), **penalties)

    assert of(found) < minimize(of, found, bounds=[(0, None)] * len(found), tol=1e-13).fun + 1e-8


@pytest.mark.parametrize("options", [{"smooth": 3}, {"unimodal": True}, {"smooth": 3, "orthogonal": True}])
def test_a_slice_without_values_adds_no_error_and_makes_no_dent(options):
    bump = np.exp(-(np.linspace(-1, 1, 21) ** 2))
    x = np.einsum("i,j,k->ijk", bump, bump, bump)
    x[10] = x[:, 9] = x[:, :, 8] = np.nan
    model = arraydb.cp(x, 1, **options)
    error = np.sqrt(np.nansum((x - textbook.full(model)) ** 2) / np.nansum(x**2))
    assert model.fit == pytest.approx(1 - error, abs=1e-6) and error < 0.01


def test_smoothing_reaches_what_a_plain_penalised_als_does():
    x, factors = spectra()
    x, bends = x.values, np.diff(np.eye(25), 2, axis=0)
    for mode in [0, 1, 2] * 150:
        rest = [factor.T @ factor for other, factor in enumerate(factors) if other != mode]
        gram, right, sizes = rest[0] * rest[1], textbook.mttkrp(x, factors, mode), np.diag(rest[0] * rest[1])
        if mode == 1:
            system = np.kron(np.eye(25), gram) + 5 * np.kron(bends.T @ bends, np.diag(sizes))
            factors[1] = np.linalg.solve(system, right.ravel()).reshape(25, 3)
        else:
            roughness = ((bends @ factors[1]) ** 2).sum(0) / (factors[1] ** 2).sum(0)
            factors[mode] = np.linalg.solve(gram + 5 * np.diag(sizes * roughness), right.T).T
    model = arraydb.cp(x, 3, smooth={1: 5}, tol=1e-12)
    assert np.allclose(textbook.full(model), textbook.outer_sum(np.ones(3), factors), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("options", [EVERYTHING, {"orthogonal": "sample", "smooth": 0.05}, {"l1": 0.02}])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_a_change_of_units_changes_only_the_weights(scale, options, missing):
    x = spectra(missing=missing)[0]
    model, scaled = (arraydb.cp(x * each, 3, tol=1e-10, **options) for each in (1, scale))
    assert np.allclose(scaled.weights / scale, model.weights, rtol=2e-3)
    assert all(np.allclose(*pair, atol=2e-3) for pair in zip(model.factors, scaled.factors, strict=True))


@pytest.mark.parametrize("options", [{}, {"method": "als", "starts": 4}])
def test_a_valley_is_a_peak_whose_sign_is_in_another_mode(options):
    factors = spectra()[1]
    x = textbook.outer_sum([1, -1, -1], [factors[0], factors[1] - 0.3, factors[2]])
    model = arraydb.cp(x, 3, unimodal=1, nonnegative=0, **options)
    assert model.fit > 0.9999 and is_unimodal(model.factors[1])


def test_weights_of_whole_samples_act_like_a_scaling_of_the_data_and_their_own_scale_does_not_matter():
    x = spectra()[0]
    weights = xr.DataArray(np.linspace(0.2, 3, 12), dims="sample")
    model, rescaled = (arraydb.cp(x, 3, weights=weights * scale, **EVERYTHING) for scale in (1, 1000))
    assert has_everything(model) and np.allclose(textbook.full(model), textbook.full(rescaled), atol=1e-3)
    shapes = {"unimodal": "em", "orthogonal": "time", "tol": 1e-11}
    weighted, scaled = arraydb.cp(x, 3, weights=weights, **shapes), arraydb.cp(x * weights**0.5, 3, **shapes)
    assert np.allclose(textbook.full(weighted) * weights.values[:, None, None] ** 0.5, textbook.full(scaled), atol=1e-3)


def test_a_strong_l1_removes_components_and_says_so():
    x = textbook.outer_sum([1, 1, 0.02], spectra()[1])
    model = arraydb.cp(x, 3, l1=0.05)
    assert (model.weights > 0).tolist() == [True, True, False] and "1 component(s) have the weight 0" in model.notices[
        -1
    ]
    assert arraydb.cp(x, 3, l1=5).fit == 0 and arraydb.cp(0 * x, 3, l1=0.1, unimodal=1).fit == 1


@pytest.mark.served_too
def test_sql_python_and_a_stored_model_agree(db):
    x = db.create("x", spectra()[0])
    db.sql(f"CREATE MODEL m AS CP(x, rank => 3, {IN_SQL})")
    db.sql("CREATE MODEL n AS CP(x, rank => 3, smooth => {-2: 1 / 2, 'TIME': ?, \"sample\": 0})", [2])
    assert has_everything(db["m"]) and db["m"].fit == arraydb.cp(x, 3, **EVERYTHING).fit
    assert db["n"].options["smooth"] == {"em": 0.5, "time": 2}
    plan = str(db.sql(f"EXPLAIN FROM CP(x, rank => 3, {IN_SQL})"))
    for line in ("unimodal: em", "orthogonal: sample", "smooth 0.1: em", "l1 0.01: time", "l2 0.001: sample, em, time"):
        assert line in plan


@pytest.mark.served_too
def test_a_projection_takes_its_model_s_constraints_on_the_free_modes(db):
    x = db.create("x", spectra()[0])
    db.sql(f"CREATE MODEL m AS CP(x, rank => 3, {IN_SQL})")
    first = db.create("first", spectra()[0][:1])
    for model in (db["m"], arraydb.cp(x, 3, **EVERYTHING)):
        turned = db.create("t", spectra(noise=1)[0].transpose("em", "time", "sample"), replace=True)
        assert is_unimodal(arraydb.cp(turned, init=model, fixed=["sample", "time"]).factors[0])
        assert not is_unimodal(arraydb.cp(turned, init=model, fixed=["sample", "time"], unimodal=False).factors[0])
        every, one = (arraydb.cp(new, init=model, fixed=["em", "time"], l1=0) for new in (x, first))
        assert np.array_equal(every.factors[1], model.factors[1]) and ((every.factors[0] > 0).sum(1) == 1).all()
        assert np.allclose(one.factors[0] * one.weights, every.factors[0][:1] * every.weights)


@pytest.mark.parametrize("options", [IN_SQL, "unimodal => 'em', orthogonal => 'sample', smooth => {1: 2}"])
def test_a_refreshed_model_keeps_its_constraints_even_if_the_data_changes_sign(db, options):
    db.create("x", spectra()[0])
    db.sql(f"CREATE MODEL m AS CP(x, rank => 3, {options})")
    db.sql("UPDATE x SET v = CASE WHEN sample % 3 = 0 THEN 0.2 - v ELSE v + em / 100 END")
    db.sql("REFRESH MODEL m")
    db.sql(f"CREATE MODEL fresh AS CP(x, rank => 3, {options})")
    assert is_unimodal(db["m"].factors[1]) and is_orthonormal(db["m"].factors[0])
    assert db["m"].fit > db["fresh"].fit - 0.1


def test_a_refreshed_orthogonal_mode_keeps_its_signs(db):
    factors = [np.array([[1.0], [2], [3]]), np.array([[1.0], [-0.9], [0.1]]), np.ones((2, 1))]
    db.create("x", textbook.outer_sum([1], factors))
    db.sql("CREATE MODEL m AS CP(x, rank => 1, orthogonal => 1)")
    db.sql("UPDATE x SET v = 1.5 * v WHERE d1 = 1")
    db.sql("REFRESH MODEL m")
    assert np.sign(db["m"].factors[1]).ravel().tolist() == [1, -1, 1]


@pytest.mark.served_too
def test_cp_ranks_and_split_half_are_constrained(db):
    x = db.create("x", spectra()[0])
    table = arraydb.cp_ranks(x, [2, 3], **EVERYTHING)
    assert all(has_everything(table.model(rank, start)) for rank in (2, 3) for start in (0, 5))
    assert table.model(3).fit == pytest.approx(arraydb.cp(x, 3, **EVERYTHING).fit, abs=1e-4)
    halves = db.sql(f"SELECT min(congruence) FROM SPLIT_HALF(x, rank => 3, mode => 'sample', {IN_SQL})")
    assert halves.fetchone()[0] > 0.98


def test_sparse_and_out_of_core_fits_are_those_in_memory():
    x = spectra((90, 60, 50), noise=0)[0]
    x = x.where(x > 0.4, 0)
    expected = arraydb.cp(x, 3, **EVERYTHING)
    with arraydb.connect(memory_limit="1MB") as small, arraydb.connect() as db:
        db.create("dense", x)
        db.sql("CREATE ARRAY x <v: double DEFAULT 0> [sample=0:899; em=0:599; time=0:499]")
        db.sql("INSERT INTO x SELECT sample, em, time, v FROM dense WHERE v > 0")
        padded = {**EVERYTHING, "l1": {"time": 0.01 * 10**0.5}}
        for model in (arraydb.cp(small.create("x", x), 3, **EVERYTHING), arraydb.cp(db["x"], 3, **padded)):
            assert has_everything(model) and model.fit == pytest.approx(expected.fit, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("orthogonal => 'em', unimodal => true", "'em' cannot be both orthogonal and unimodal"),
        ("orthogonal => 'em', l1 => 0.1", "'em' cannot have l1 as well as orthogonal"),
        ("orthogonal => 'em', smooth => 1, nonnegative => true", "'em' cannot be smooth as well"),
        ("orthogonal => 'time'", "too few for 3 orthogonal components"),
        ("orthogonal => 'sample'", "need as many slices with values, not 2"),
        ("smooth => {emm: 1}", "did you mean 'em'"),
        ("smooth => {em: 1, em: 2}", "given twice"),
        ("smooth => {em: 1, 1: 2}", "smooth names one dimension of x twice"),
        ("smooth => {em 1}", "':'"),
        ("l1 => {em: -1}", "l1 must be a number from 0"),
        ("l2 => ['em']", "l2 must be a number from 0"),
        ("unimodal => {em: 1}", "unimodal must be"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(options, message):
    x = spectra((3, 5, 2))[0]
    x[0] = np.nan
    with arraydb.connect() as db, pytest.raises(arraydb.Error, match=message):
        db.create("x", x)
        db.sql(f"CREATE MODEL m AS CP(x, rank => 3, {options})")
