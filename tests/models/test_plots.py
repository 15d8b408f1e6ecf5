import subprocess
import sys

import numpy as np
import pytest
import xarray

import arraydb
from textbook import g

GROUPS = ["_ill", r"$\well$", "_ill", "_ill", r"$\well$"]


@pytest.fixture
def m(db, pyplot):
    labels = {
        "sample": [rf"a $\long$ name for sample {n}" for n in range(5)],
        "group": ("sample", GROUPS),
        "age": ("sample", [30.5, 41, 25, 60, 33]),
        "seen": ("sample", np.arange("2020-01", "2020-06", dtype="M8[M]").astype("M8[us]")),
        "dose": [100, 10, 1, 0.1],
        "lat": [40, 30, 20],
    }
    db["x"] = xarray.DataArray(g(5, 4, 3), labels, ["sample", "dose", "lat"])
    db["m"] = arraydb.cp(db["x"], 2, method="als", tol=0, max_iter=4)
    return db["m"]


def texts(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_components_a_legend_and_convergence(m):
    sample, dose, lat, sweeps = (figure := m.plot(convergence=True)).axes
    figure.canvas.draw()
    np.testing.assert_array_equal(dose.lines[1].get_xydata(), np.c_[m.labels["dose"], m.factors[1][:, 1]][::-1])
    assert (dose.get_xscale(), lat.get_xscale()) == ("log", "linear")
    assert len({tick.get_text() for tick in sample.get_xticklabels()}) == 5
    assert list(sweeps.lines[0].get_ydata()) == m.history and sweeps.get_title() == "not converged"
    assert texts(figure.legends[0]) == [f"{n} ({weight:.4g})" for n, weight in enumerate(m.weights)]


def test_points_are_coloured_by_a_category(m):
    second = (figure := m.plot(color="Group")).axes[1]
    figure.canvas.draw()
    for name, points in zip(texts(second.get_legend()), second.collections, strict=True):
        np.testing.assert_array_equal(points.get_offsets()[:, 1], m.factors[0][np.array(GROUPS) == name, 1])
    assert len(second.collections) == 2


@pytest.mark.parametrize(("color", "shades"), [("age", [30.5, 41, 25, 60, 33]), ("seen", range(5))])
def test_points_are_coloured_by_a_number_or_a_time(m, color, shades):
    (points,) = m.plot(color=color).axes[1].collections
    assert points.get_array().tolist() == list(shades) and points.colorbar.ax.get_ylabel() == color


def test_a_map_is_the_outer_product(m):
    (mesh,) = m.plot(map=["lat", "sample"]).axes[1].collections
    np.testing.assert_allclose(mesh.get_array(), np.outer(m.factors[2][::-1, 1], m.factors[0][:, 1]))


def test_null_rows_many_components_a_long_mode_and_order_five(pyplot):
    x = g(40, 1, 2, 2, 4100)[:, :, :1]
    x[[0, 2]] = np.nan
    first, *_, long = (figure := (model := arraydb.cp(x, 12, method="als", max_iter=1)).plot(lines=["d0", "d4"])).axes
    assert first.get_xlim()[0] < 0 and np.flatnonzero(first.lines[0].get_markevery()).tolist() == [1]
    drawn = long.lines[0].get_ydata()
    assert len(drawn) < 4100 and np.ptp(drawn) == np.ptp(model.factors[4][:, 0])
    assert texts(figure.legends[0])[-1] == "10 to 11"


def test_ranks_are_drawn_in_order_with_the_degenerate_ones_marked(pyplot):
    x = np.zeros((2, 2, 2))
    x[0, 0, 1] = x[0, 1, 0] = x[1, 0, 0] = 1  # It has rank 3, and no best approximation of rank 2.
    ranks = arraydb.cp_ranks(x, [2, 1], starts=1, max_iter=200)
    fit, consistency, *_ = ranks.plot().axes
    assert fit.lines[0].get_xydata().tolist() == [[rank, ranks.model(rank).fit] for rank in (1, 2)]
    assert list(fit.lines[1].get_xdata()) == [2] and min(consistency.lines[0].get_ydata()) >= 0


@pytest.mark.parametrize(
    ("statement", "name", "start"),
    [
        ("COPY TUCKER(x, rank => [1, 2, 3]) TO ? (color 'group')", "t.svg", b"<?xml"),
        ("COPY m TO ? (format pdf, map ['lat', 'dose'])", "m", b"%PDF"),
        ("COPY CP_RANKS(x, ranks => [1]) TO ?", "r.PNG", b"\x89PNG"),
    ],
)
def test_copy_saves_a_picture_and_leaves_no_figure(db, m, pyplot, tmp_path, statement, name, start):
    db.sql(statement, [tmp_path / name])
    assert (tmp_path / name).read_bytes().startswith(start) and not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("COPY m TO ? (color 'gruop')", "no labels 'gruop'.*did you mean 'group'"),
        ("COPY m TO ? (colour 'group')", "did you mean 'color'"),
        ("COPY m TO ? (map ['lat', 'lat'])", "two different dimensions"),
        ("COPY m TO ? (map ['lat', 'lon'])", "no dimension 'lon'"),
        ("COPY m TO ? (map ['lat', 'sample'], color 'age')", "labels a dimension of the map"),
        ("COPY TT(x, rank => 1) TO ? (map ['lat', 'dose'])", "has no maps"),
        ("COPY m TO ? (starts true)", "does not apply to this picture"),
        ("COPY m TO ? (figsize 3)", "a width and a height"),
        ("COPY x TO ? (style 'bars')", "take a slice"),
        ("COPY (SELECT 'a' AS s, 'b' AS t) TO ?", "no such pair|no dimensions"),
        ("COPY SCORES(m) TO ? (components [0, 2])", "below 2"),
    ],
)
def test_a_refused_picture_leaves_the_old_file(db, m, tmp_path, statement, message):
    (path := tmp_path / "m.png").write_text("old")
    with pytest.raises(arraydb.QueryError, match=message):
        db.sql(statement, [path])
    assert path.read_text() == "old" and not list(tmp_path.glob(".arraydb*"))


def test_a_refused_plot_leaves_no_figure(m, pyplot):
    with pytest.raises(arraydb.QueryError):
        m.plot(color="nothing")
    assert not pyplot.get_fignums()


def test_no_other_library_is_imported_unasked():
    script = "import sys, arraydb; arraydb.connect().sql('FROM CP([1, 2], rank => 1)'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "tensorly", "pyttb", "xarray"} & set(imported)


def test_convergence_shows_the_sweeps_that_a_model_made_as_a_start(pyplot):
    x = np.random.default_rng(0).random((8, 9, 10))
    x[0, 0, 0] = np.nan
    model = arraydb.cp(x, 2)
    lead_in = model.plot(convergence=True).axes[-1].lines[1].get_ydata()
    assert len(lead_in) > 3 and lead_in[0] < lead_in[-2] <= lead_in[-1] + 1e-12 and lead_in[-1] == model.history[0]


@pytest.mark.parametrize("shape", [(9, 30, 21), (40, 30, 21), (9, 30, 70)])
@pytest.mark.parametrize("share", [0, 0.3, 0.995])
def test_a_map_leaves_out_places_without_values(db, tmp_path, pyplot, shape, share):
    random = np.random.default_rng(0)
    x = np.where(random.random(shape) < share, np.nan, 1 + random.random(shape))
    x[:, 3:5, 2:4] = np.nan
    db.create("land", x, dims=["time", "lat", "lon"])
    db.sql("CREATE MODEL sea AS CP(land, rank => 1); COPY sea TO ? (map ['lat', 'lon'])", [tmp_path / "sea.png"])
    (mesh,) = db.model("sea").plot(map=["lon", "lat"]).axes[0].collections
    np.testing.assert_array_equal(np.ma.getmaskarray(mesh.get_array()), np.isnan(x).all(0).T)


def test_samples_are_not_joined_and_the_common_options_apply(m):
    figure = m.plot(title="$5 $", figsize=[7, 3], dpi=80)
    assert [panel.lines[0].get_linestyle() for panel in figure.axes] == ["None", "-", "None"]
    assert (figure.get_suptitle(), list(figure.get_size_inches()), figure.dpi) == ("$5 $", [7, 3], 80)


def test_a_row_for_each_component(m):
    _, _, _, samples, dose, _ = m.plot(layout="components").axes
    assert [bar.get_height() for bar in samples.patches] == list(m.factors[0][:, 1])
    assert list(dose.lines[0].get_ydata()) == list(m.factors[1][::-1, 1]) and samples.get_ylabel() == "component 1"


def test_the_maps_of_a_tucker_model_are_its_patterns(pyplot):
    model = arraydb.tucker(xarray.DataArray(g(4, 6, 5), dims=["lon", "time", "lat"]), [3, 2, 3])
    (mesh,) = model.plot().axes[1].collections
    np.testing.assert_allclose(mesh.get_array(), model.factors[2] @ model.core[:, 1].T @ model.factors[0].T)


@pytest.mark.served_too
def test_arrays_as_lines_and_maps_with_units(db, pyplot):
    labels = {"em": ("em", [310.0, 300, 320], {"units": "nm"}), "ex": np.arange(20.0)}
    db["x"] = x = xarray.DataArray(g(2, 3, 20), labels, ["sample", "em", "ex"], attrs={"units": "RU"})
    (panel,) = db.sql("FROM x[0]").plot().axes
    (mesh,) = panel.collections
    np.testing.assert_array_equal(mesh.get_array(), x[0].sortby("em"))
    assert (panel.get_ylabel(), mesh.colorbar.ax.get_ylabel(), mesh.cmap.name) == ("em (nm)", "v (RU)", "viridis")
    (mesh,) = db.sql("SELECT v - 0.3 FROM x").plot().axes[1].collections
    assert mesh.cmap.name == "RdBu_r" and mesh.norm.vmin == -mesh.norm.vmax
    np.testing.assert_array_equal(db["x"].sel(em=300).plot().axes[0].lines[1].get_ydata(), x[1, 1])


def test_large_arrays_are_binned_without_losing_a_spike(db, pyplot):
    line, image = np.zeros(300_001), np.arange(3000.0)[:, None] * np.ones(12)
    line[[77, 123_457]], image[0] = (-3, 5), np.nan
    db["line"], db["image"] = line, image
    drawn = db["line"].plot(style="lines").axes[0].lines[0].get_ydata()
    assert (drawn.min(), drawn.max()) == (-3, 5) and len(drawn) <= 4000
    (mesh,) = db["image"].plot().axes[0].collections
    np.testing.assert_array_equal(mesh.get_array()[:3, 0], [1, 2.5, 4.5])


def test_tables_as_points_and_bars(db, pyplot):
    db.sql("CREATE TABLE t AS FROM (VALUES ('b', 2.0, 1), ('a', 1.0, NULL), ('c', 3.0, 7)) AS t(name, known, found)")
    (points,) = db.sql("FROM t").plot(x="known", y="found").axes[0].collections
    assert np.ma.compress_rows(points.get_offsets()).tolist() == [[2, 1], [3, 7]]
    assert [bar.get_height() for bar in db.sql("SELECT name, known FROM t").plot().axes[0].patches] == [2, 1, 3]


@pytest.mark.served_too
def test_the_pictures_of_diagnostics(db, pyplot):
    x = np.einsum("ir,jr,kr->ijk", *(np.random.default_rng(n).random((n, 2)) for n in (20, 9, 8))) + g(20, 9, 8) / 100
    x[7, 3] += 0.05
    db.create("x", x, dims=["sample", "time", "ex"])
    db.sql("CREATE MODEL m AS CP(x, rank => 2)")
    (points,) = db.sql("FROM SCORES(m)").plot().axes[0].collections
    np.testing.assert_allclose(points.get_offsets(), db["m"].factors[0] * db["m"].weights)
    assert "7" in [each.get_text() for each in db.sql("FROM OUTLIERS(m, x)").plot().axes[0].texts]
    overlay = db.sql("FROM SPLIT_HALF(x, rank => 2, mode => 'sample', splits => 3)").plot().axes
    lines = np.array([each.get_ydata() for each in overlay[2].lines])
    assert lines.shape == (6, 9) and np.ptp(lines, axis=0).max() < 0.05
    table = db.sql("FROM JACKKNIFE(m, x)")
    bars = np.array(table.plot().axes[0].collections[0].get_segments())
    np.testing.assert_allclose(bars[:, 0, 1], table.to_numpy()["low"][:40:2])
    errors = db.sql("FROM CP_RANKS(x, ranks => range(1, 3), starts => 3)").plot(starts=True).axes[4]
    assert errors.lines[1].get_ydata()[0] == pytest.approx(1 - db["m"].fit, 1e-3)


def test_a_null_label_is_grey_and_not_in_the_legend(db, pyplot):
    db["x"] = np.arange(3.0)
    db.sql("ALTER ARRAY x SET LABELS dose OF d0 = [5, NULL, 7]")
    (panel,) = db["x"].plot(color="dose").axes
    assert texts(panel.get_legend()) == ["5", "7"] and panel.collections[0].get_offsets().tolist() == [[1, 1]]


def curves(panel):
    return [[each.tolist() for each in lines.get_segments()] for lines in panel.collections]


@pytest.mark.served_too
def test_a_query_draws_the_labels_that_it_selects(db, pyplot):
    labels = {"known": ("sample", [3.0, 1, 2]), "site": ("sample", ["a", "b", "a"])}
    db["x"] = xarray.DataArray([[30.0, 31], [10, 11], [20, 21]], labels, ["sample", "time"])
    (panel,) = db.sql("SELECT known, v FROM x WHERE time = 0").plot().axes
    assert panel.get_xlabel() == "known" and panel.collections[0].get_offsets().tolist() == [[1, 10], [2, 20], [3, 30]]
    (panel,) = db.sql("SELECT site, time, v FROM x WHERE sample < 2").plot().axes
    assert texts(panel.get_legend()) == ["a", "b"] and curves(panel) == [[[[0, 30], [1, 31]]], [[[0, 10], [1, 11]]]]


def test_lines_are_coloured_by_labels(db, pyplot):
    labels = {"cue": ("trial", ["l", "r", "l"]), "speed": ("trial", [0.5, 2, 1]), "day": np.arange(2).astype("M8[D]")}
    db["x"] = xarray.DataArray([[1.0, 2], [3, 4], [5, 6]], labels, ["trial", "day"])
    (panel,) = db["x"].plot(color="cue").axes
    assert curves(panel) == [[[[0, 1], [1, 2]], [[0, 5], [1, 6]]], [[[0, 3], [1, 4]]]] and panel.get_ylim()[1] > 6
    assert db["x"].plot(color="speed").axes[0].collections[0].get_array().tolist() == [0.5, 2, 1]


def test_panels_in_the_same_units_share_their_scale(db, pyplot):
    db["x"] = xarray.DataArray([280.0, 282, 290], dims="time", attrs={"units": "K"})
    first, second = db.sql("SELECT v, least(v, v - abs(v - avg(v) OVER ())) AS low FROM x").plot().axes
    assert first.get_ylim() == second.get_ylim()


def test_a_legend_says_that_it_leaves_out_some_series(db, pyplot):
    db.create("x", g(12, 20), dims=["run", "time"])
    assert db["x"].plot(style="lines").axes[0].get_legend().get_title().get_text() == "run (10 of 12)"


@pytest.mark.parametrize(
    ("step", "label", "end"), [(20, "lag (s)", 40), (600, "lag (min)", 20), (43200, "lag (h)", 24)]
)
def test_durations_are_drawn_in_a_unit_that_suits_them(db, pyplot, step, label, end):
    db["x"] = xarray.DataArray(np.ones(3), {"lag": (np.arange(3) * step).astype("m8[s]")})
    (panel,) = db["x"].plot().axes
    assert (panel.get_xlabel(), panel.lines[0].get_xdata()[-1]) == (label, end)


def test_the_names_of_close_points_do_not_cover_each_other(db, pyplot):
    x = np.einsum("ir,jr->ij", np.r_[1 + g(3, 2) / 1000, 9 * np.eye(2)], g(6, 2))
    figure = arraydb.scores(arraydb.pca(x, mode=0, rank=2)).plot()
    figure.canvas.draw()
    boxes = [each.get_window_extent() for each in figure.axes[0].texts]
    assert [each.count_overlaps(boxes) for each in boxes] == [1] * 5


def test_the_title_of_a_pca_has_no_fit(pyplot):
    assert "fit" not in arraydb.pca(288 + g(6, 5), mode=0, rank=1).plot().get_suptitle()


def test_chosen_columns_keep_their_units(db, pyplot):
    db["x"] = xarray.DataArray([1.0, 3], {"em": ("em", [300, 310], {"units": "nm"})}, attrs={"units": "RU"})
    (panel,) = db["x"].plot(x="em", y="v").axes
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("em (nm)", "v (RU)")
