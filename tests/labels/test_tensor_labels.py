"""Labels follow the data through the tensor operators and into models, and operands are matched by them."""

import pickle

import numpy as np
import pytest
import xarray

import arraydb
import textbook
from textbook import g

LABELS = {
    "site": np.array(["north", "east", "south", "west"], object),
    "depth": np.array([0.5, 2.0, 10.0]),
    "time": np.arange("2020-01-01", "2020-01-06", dtype="M8[D]").astype("M8[us]"),
}
X = g(4, 3, 5)
SHUFFLE = [2, 0, 3, 1]


@pytest.fixture
def x(db):
    db["x"] = xarray.DataArray(X, LABELS)
    return db["x"]


def labels(result):
    dimensions = result.__arraydb_plan__().schema.dimensions
    return {labels.name or each.name: labels.values.tolist() for each in dimensions for labels in each.labels}


def expected(*names):
    return {name: LABELS[name].tolist() for name in names}


def by_site(values, order=SHUFFLE, **others):
    """The same numbers for each site, in another order."""
    return xarray.DataArray(values[order], {"place": LABELS["site"][order], **others}, ["place", "k"][: values.ndim])


def test_products_match_by_label_and_take_the_labels_of_their_matrix(db, x):
    matrix = by_site(g(4, 2), k=["mean", "trend"])
    for product in (arraydb.ttm(x, matrix.T, "site"), arraydb.ttm(x, matrix, "site", transpose=True)):
        np.testing.assert_allclose(product, textbook.ttm(X, g(4, 2).T, 0))
        assert labels(product) == {"site": ["mean", "trend"], **expected("depth", "time")}
    summed = arraydb.ttv(x, by_site(g(4)), "site")
    np.testing.assert_allclose(summed, np.tensordot(g(4), X, 1))
    assert labels(summed) == expected("depth", "time")
    mttkrp = arraydb.mttkrp(
        x, [matrix, xarray.DataArray(g(3, 2)[:, ::-1], {"k": ["trend", "mean"]}, ["d", "k"]), None], 2
    )
    np.testing.assert_allclose(mttkrp, textbook.mttkrp(X, [g(4, 2), g(3, 2), None], 2))
    assert labels(mttkrp) == {**expected("time"), "component": ["mean", "trend"]}


def test_rewrites_keep_the_matching_and_the_labels(db, x):
    first = by_site(g(4, 2), k=["a", "b"]).T
    second = xarray.DataArray([[1.0, 10.0]], {"row": ["both"], "k": ["b", "a"]})
    result = db.sql("FROM TTM(TTM(x, ?, mode => 0), ?, mode => 0)[:, ::-1, 1]", [first, second])
    np.testing.assert_allclose(result, textbook.ttm(X, np.array([[10, 1]]) @ g(4, 2).T, 0)[:, ::-1, 1])
    assert labels(result) == {"site": ["both"], "depth": [10, 2, 0.5]}
    reversed_source = db.sql("FROM TTV(x[::-1], ?, mode => 0)", [by_site(g(4))])
    np.testing.assert_allclose(reversed_source, np.tensordot(g(4), X, 1))
    db["m"] = model = arraydb.cp(x, 2, max_iter=3)
    result = db.sql("FROM TTM(RECONSTRUCT(m), ?, mode => 0)[1:, 0]", [first])
    np.testing.assert_allclose(result, textbook.ttm(textbook.full(model), g(4, 2).T, 0)[1:, 0])
    assert labels(result) == {"site": ["b"], **expected("time")}


@pytest.mark.parametrize(
    ("places", "message"),
    [
        (["north", "east", "south", "up"], "'west' of 'site' is missing"),
        (["north", "east", "south"], "'west' of 'site' is missing"),
        (["north", "east", "south", "west", "up"], "'up' of 'site' is found only"),
        ([1, 2, 3, 4], "'north' of 'site' is missing"),
        (["north", "east", "south", "south"], "'south' of 'site' repeats"),
    ],
)
def test_labels_that_differ_are_refused_by_name(x, places, message):
    operand = xarray.DataArray(g(len(places), 2), {"place": places}, ["place", "k"])
    for work in (
        lambda: arraydb.ttv(x, operand[:, 0], "site"),
        lambda: arraydb.ttm(x, operand, "site", transpose=True),
        lambda: arraydb.mttkrp(x, [operand, g(3, 2), None], "time"),
        lambda: arraydb.cp(x, 2, init=[operand, g(3, 2), g(5, 2)]),
    ):
        with pytest.raises(arraydb.DataError, match=message):
            work()


def test_plain_coordinates_meet_the_same_numbers_as_labels():
    assert arraydb.ttv([[1, 0, 0]], xarray.DataArray([30, 10, 20], {"k": [2, 0, 1]}), 1).to_numpy() == [10]
    assert arraydb.ttv([[1, 0, 0]], xarray.DataArray([30, 10, 20], {"k": [5, 0, 1]}), 1).to_numpy() == [30]


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_a_start_is_matched_by_label(db, x, fit):
    options, rest = {"rank": 2, "tol": 0, "max_iter": 1}, [g(3, 2), g(5, 2)]
    plain = fit(x, init=[g(4, 2), *rest], **options)
    np.testing.assert_allclose(textbook.full(fit(x, init=[by_site(g(4, 2)), *rest], **options)), textbook.full(plain))
    turned = fit(db.sql("FROM x[::-1, ::-1, ::-1]"), init=plain, **options)
    np.testing.assert_allclose(textbook.full(turned)[::-1, ::-1, ::-1], textbook.full(fit(x, init=plain, **options)))


def test_a_model_keeps_its_labels_without_its_source(tmp_path):
    with arraydb.connect(tmp_path / "lab.adb") as db:
        db["x"] = xarray.DataArray(X, LABELS)
        db["x"].set_labels("site", [1, 1, 2, 2], "region")
        db.sql("CREATE MODEL m AS TUCKER(x, rank => 2); DROP ARRAY x")
    with arraydb.connect(tmp_path / "lab.adb") as db:
        db["copy"] = model = pickle.loads(pickle.dumps(db["m"]))
        everything = {**expected("site", "depth", "time"), "region": [1, 1, 2, 2]}
        assert {name: values.tolist() for name, values in model.labels.items()} == everything
        assert labels(db.sql("FROM RECONSTRUCT(copy)")) == everything
        assert labels(db.sql("FROM m.factor_time")) == expected("time")
        assert db.sql("SELECT v FROM m.factor_site WHERE site = 'south' AND component = 1").fetchall() == [
            (model.factors[0][2, 1],)
        ]


def test_loadings_have_a_label_column_only_with_labels(db):
    x = db.create("x", g(2, 3), dims=["year", "k"])
    assert "label" not in db.sql("FROM CP(x, rank => 1)").columns
    x.set_labels("year", [1990, 2000])
    rows = db.sql("SELECT dimension, coordinate, label FROM CP(x, rank => 1)").fetchall()
    assert rows[:3] == [("year", 0, "1990"), ("year", 1, "2000"), ("k", 0, None)]


def test_khatri_rao_labels_its_rows_and_matches_its_columns():
    left = xarray.DataArray([[1, 2], [3, 4]], {"i": ["p", "q"], "k": ["a", "b"]})
    right = xarray.DataArray([[10, 1], [20, 2]], {"j": [7, 8], "k": ["b", "a"]})
    product = arraydb.khatri_rao([left, right])
    assert product.to_numpy().tolist() == [[1, 20], [2, 40], [3, 40], [6, 80]]
    assert labels(product) == {"i": ["p", "p", "q", "q"], "j": [7, 8, 7, 8], "component": ["a", "b"]}


def test_a_plot_puts_the_labels_on_its_axes(x):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    site, depth, time, _ = (figure := arraydb.cp(x, 2, max_iter=3).plot(convergence=True)).axes
    assert [tick.get_text() for tick in site.get_xticklabels()] == LABELS["site"].tolist()
    np.testing.assert_array_equal(depth.lines[0].get_xdata(), LABELS["depth"])
    np.testing.assert_array_equal(time.lines[0].get_xdata(), LABELS["time"])
    pyplot.close(figure)
