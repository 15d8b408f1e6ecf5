"""Masks, packing, times, groups and links, against netCDF4, cftime and xarray."""

import warnings

import cftime
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import arraydb
from formats.files import cells, load


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(db, text):
    return db.sql(text).fetchall()


def write_raw(path, values, attrs, fill=None):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("i", len(values))
        variable = file.createVariable("v", values.dtype, "i", fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values


@settings(max_examples=150)
@given(st.sampled_from(["i1", "u1", "i2", "u2", "i4", "i8", "f4", "f8"]), st.data())
def test_values_are_masked_and_unpacked_as_by_netcdf4(tmp_path_factory, type, data):
    values = np.array([0, 1, 5, 100, 127, netCDF4.default_fillvals[type], *([-1, -2] if type[0] != "u" else [])], type)
    some = st.sampled_from(list(values))
    choices = {"missing_value": st.lists(some, min_size=1, max_size=2).map(np.array), "valid_min": some}
    choices |= {"valid_max": some, "valid_range": st.just(np.array([1, 100], type))}
    choices |= {"scale_factor": st.just(-0.5), "add_offset": st.just(3.0)}
    choices |= {"_Unsigned": st.just("true")} if type[0] == "i" else {}
    attrs, fill = data.draw(st.fixed_dictionaries({}, optional=choices)), data.draw(st.sampled_from([None, False, 5]))
    write_raw(path := tmp_path_factory.mktemp("masks") / "a.nc", values, attrs, fill)
    with netCDF4.Dataset(path) as file:
        try:
            theirs = file["v"][:].tolist()
        except TypeError:  # It cannot give an unsigned array a negative fill value.
            return
    assert cells(load(path)) == theirs


def test_a_notice_counts_the_default_fills_and_an_option_keeps_them(db, caplog):
    write_raw("a.nc", np.array([1, 65535, 65535], "u2"), {})
    db.sql("COPY x FROM 'a.nc'")
    assert rows(db, "SELECT v FROM x") == [(1,), (None,), (None,)]
    assert [each.message[:20] for each in caplog.records] == ["2 of the values read"]
    caplog.clear()
    assert rows(db, "SELECT sum(v) FROM read('a.nc', default_fill => false)") == [(131071,)] and not caplog.records


def test_integers_without_a_default_fill_among_them_stay_integers(db):
    write_raw("a.nc", np.array([1, 2], "i2"), {})
    assert db.sql("FROM 'a.nc'").to_numpy().dtype == "i2"


@pytest.mark.parametrize("values", [np.array([1, 65535], "u2"), np.arange(-(2**15), 2**15).astype("i2")])
def test_an_export_keeps_values_that_equal_the_default_fill(db, values):
    db["x"] = values
    db.sql("COPY x TO 'a.nc'; COPY back FROM 'a.nc'")
    with netCDF4.Dataset("a.nc") as file:
        assert file["v"][:].tolist() == values.tolist()
    np.testing.assert_array_equal(db["back"][:], values, strict=True)


@pytest.mark.parametrize("missing", [np.int8(-1), np.int16(255)])
def test_a_missing_value_beside_unsigned_may_have_either_sign(missing):
    write_raw("a.nc", np.array([-2, -1], "i1"), {"_Unsigned": "true", "missing_value": missing})
    assert cells(load("a.nc")) == [254, None]


def test_a_valid_range_in_unpacked_units_masks_no_good_value():
    attrs = {"scale_factor": 0.01, "add_offset": 477.65, "valid_range": np.array([150, 400], "f4")}
    write_raw("a.nc", np.array([-20000, -19000], "i2"), attrs)
    assert cells(load("a.nc")) == pytest.approx([277.65, 287.65])


def test_a_valid_range_never_hides_an_exported_value(db, caplog):
    write_raw("a.nc", np.array([10, 100, 101], "i2"), {"scale_factor": 2.0, "valid_range": np.array([0, 100], "i2")})
    db.sql("COPY x FROM 'a.nc'; COPY x TO 'b.nc'; UPDATE x SET v = 999 WHERE i = 0; COPY x TO 'c.nc'")
    with netCDF4.Dataset("b.nc") as kept, netCDF4.Dataset("c.nc") as changed:
        assert (kept["v"][:].tolist(), kept["v"].valid_min, kept["v"].valid_max) == ([20, 200, None], 0, 100)
        assert changed["v"][:].tolist()[:2] == [999, 200] and "valid range is not exported" in caplog.text


def test_a_scale_factor_in_text_is_read_or_refused(db):
    write_raw("a.nc", np.array([4], "i2"), {"scale_factor": "0.5"})
    assert rows(db, "SELECT v FROM 'a.nc'") == [(2,)]
    write_raw("a.nc", np.array([4], "i2"), {"scale_factor": "half"})
    with pytest.raises(arraydb.DataError, match="scale_factor is 'half', which is not a number"):
        db.sql("FROM 'a.nc'")


def write_times(numbers, **attrs):
    xr.Dataset({"v": ("t", np.ones(len(numbers)))}, {"t": ("t", numbers, attrs)}).to_netcdf("a.nc")


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        *((each, (1, 1, 12)) for each in ["2000-01-01 12", "2000-01-01T12Z", "2000-01-01  12:00:00", "2000-1-1 12:0"]),
        ("2000-01-01 21:00 +09:00", (1, 1, 12)),
        ("2000-03", (3, 1, 0)),
    ],
)
def test_the_spellings_of_an_epoch(db, epoch, expected, calendar):
    write_times([0], units=f"hours since {epoch}", calendar=calendar)
    assert rows(db, "SELECT month(t), day(t), hour(t) FROM 'a.nc'") == [expected]


@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "366_day", "360_day"]
)
@pytest.mark.parametrize("units", ["days since 1500-02-27", "hours since 1-1-1 00:00:0.0", "days since 1900-02-27"])
def test_every_calendar_equals_cftime(db, calendar, units):
    write_times(numbers := [0, 2.25, 40_000, 17_000_000 if "hours" in units else 3], units=units, calendar=calendar)
    theirs = [(t.year, t.month, t.day, t.hour) for t in cftime.num2date(numbers, units, calendar)]
    db.sql("COPY x FROM 'a.nc'; COPY x TO 'b.nc'")
    assert rows(db, "SELECT year(t), month(t), day(t), hour(t) FROM x") == theirs
    with netCDF4.Dataset("b.nc") as file:
        assert (file["t"][:].tolist(), file["t"].units, file["t"].calendar) == (numbers, units, calendar)


def test_times_that_are_missing_are_null(db):
    times = pd.to_datetime(["2001-01-01", None])
    xr.Dataset({"v": ("t", [1.0, 2]), "seen": ("t", times)}, {"t": times, "sent": ("t", times)}).to_netcdf("a.nc")
    assert rows(db, "SELECT year(t), year(sent), v FROM read('a.nc', variable => 'v')") == [
        (2001, 2001, 1),
        (None, None, 2),
    ]
    assert rows(db, "SELECT year(seen) FROM read('a.nc', variable => 'seen')") == [(2001,), (None,)]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_labels_in_latin_1(db, format):
    encoding = {"site": {"dtype": "S1", "_Encoding": "latin-1"}}
    xr.Dataset({"v": ("site", [1.0])}, {"site": ["Zürich"]}).to_netcdf("a.nc", format=format, encoding=encoding)
    assert rows(db, "FROM 'a.nc'") == [("Zürich", 1)]


@pytest.mark.parametrize("path", ["a.nc", "a.zarr"])
def test_a_group_takes_coordinates_from_itself_and_above(db, path):
    tree = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(coords={"x": [1.0, 2]}, attrs={"lab": "A", "run": 0}),
            "/run1": xr.Dataset({"u": ("y", [3.0, 4])}, {"y": [10.0, 20], "mark": ("x", [8, 9])}),
            "/run10": xr.Dataset({"v": (("x", "y"), np.ones((2, 2)))}, attrs={"run": 10}),
        }
    )
    with warnings.catch_warnings(action="ignore"):
        tree.to_netcdf(path) if path.endswith("nc") else tree.to_zarr(path)
    db.sql("COPY x FROM ? (variable 'run10/v')", [path])
    assert {name: each.tolist() for name, each in db["x"].labels.items()} == {"x": [1, 2]}
    assert db["x"].metadata == {"lab": "A", "run": 10}


def test_each_hdf5_dimension_has_its_attached_scales(db):
    with h5py.File("a.h5", "w") as file:
        file["eem"] = np.ones((2, 2))
        for axis, name, values in (0, "emission/nm", [400, 410]), (1, "excitation/nm", [250, 260]), (0, "ev", [3.1, 3]):
            file[name] = values
            file[name].make_scale()
            file["eem"].dims[axis].attach_scale(file[name])
    assert rows(db, "SELECT emission, excitation, ev FROM 'a.h5'")[1] == (400, 260, 3.1)


def test_hdf5_links_are_followed_or_named(db, caplog, tmp_path):
    (tmp_path / "in").mkdir()
    for path in "in/frames.h5", "outside.h5":
        with h5py.File(path, "w") as file:
            file["entry/data"] = [3, 4]
    with h5py.File("in/a.h5", "w") as file:
        file["raw/counts"] = [1, 2]
        file["hard"], file["soft"], file["group"] = (
            file["raw/counts"],
            h5py.SoftLink("/raw/counts"),
            h5py.SoftLink("/raw"),
        )
        file["raw/loop"], file["broken"] = h5py.SoftLink("/raw"), h5py.SoftLink("/nowhere")
        file["far"] = h5py.ExternalLink("../outside.h5", "/entry/data")
    assert rows(db, "FROM 'in/a.h5'") == [(0, 1), (1, 2)]
    assert "broken" in caplog.text and "far (a link to ../outside.h5)" in caplog.text
    with h5py.File("in/a.h5", "a") as file:
        file["frames"], file["entry"] = (
            h5py.ExternalLink("frames.h5", "/entry/data"),
            h5py.ExternalLink("frames.h5", "entry"),
        )
    for name, total in {"hard": 3, "soft": 3, "group/counts": 3, "frames": 7, "entry/data": 7}.items():
        assert db.sql("FROM read('in/a.h5', variable => ?)", [name]).to_numpy().sum() == total


def test_what_is_left_out_is_named(tmp_path, caplog):
    grid = ("y", "x"), np.ones((200, 200))
    xr.Dataset({"v": (*grid, {"ancillary_variables": "flag"}), "flag": grid}, {"lat": grid}).to_netcdf("a.nc")
    with arraydb.connect(memory_limit="1MB") as db:
        assert db.sql("FROM 'a.nc'").labels == {}
    assert "'lat' is left out" in caplog.text and "no part of 'v': flag" in caplog.text


def test_a_missing_duration_among_the_values_is_null(db):
    xr.Dataset({"wait": ("i", pd.to_timedelta([1, None, 3], unit="h"))}).to_netcdf("a.nc")
    assert rows(db, "SELECT min(wait), count(wait) FROM 'a.nc'") == [(1, 2)]


def test_links_to_other_files_never_read_the_wrong_one(db, tmp_path):
    for folder, value in {"in": 1, "in/run2": 2, "other": 3}.items():
        (tmp_path / folder).mkdir()
        with h5py.File(f"{folder}/d.h5", "w") as file:
            file["d"] = [value]
    (tmp_path / "in/junk.h5").write_text("half written")
    with h5py.File("in/a.h5", "w") as file:
        for name, path in {"below": "in/run2", "outside": "other", "moved": "gone"}.items():
            file[name] = h5py.ExternalLink(str(tmp_path / path / "d.h5"), "/d")
        file["junk"], file["alias"] = h5py.ExternalLink("junk.h5", "/d"), h5py.SoftLink("/below")
        file["ping"], file["pong"] = h5py.SoftLink("/pong"), h5py.SoftLink("/ping")
        layout = h5py.VirtualLayout((2,), "f8")
        layout[:] = h5py.VirtualSource("absent.h5", "d", (2,))
        file.create_virtual_dataset("virtual", layout)
    read = "FROM read('in/a.h5', variable => '{}')"
    assert [rows(db, read.format(name))[0][1] for name in ("below", "alias", "moved")] == [2, 2, 1]
    for name, message in {"outside": "no variable", "virtual": "'absent.h5' is missing"}.items():
        with pytest.raises(arraydb.Error, match=message):
            rows(db, read.format(name))


def test_odd_names_and_attributes_survive_or_are_named(db, caplog):
    coordinates = {"x": [1, 2], "X": (("y", "x"), [[5.0, 6]]), "Z": 7}
    xr.Dataset({"z": (("y", "x"), [[1.0, 2]], {"units": np.bytes_(b"\xb5m")})}, coordinates).to_netcdf("a.nc")
    with netCDF4.Dataset("a.nc", "a") as file:
        file["x"].bounds = [0, 3]
    db.sql("COPY a FROM 'a.nc'; COPY a TO 'b.nc'")
    with netCDF4.Dataset("b.nc") as file:
        assert (file["X_"][:].tolist(), file["Z_"][:], file["x"].bounds.tolist()) == ([[5, 6]], 7, [0, 3])
    assert "'units' is not UTF-8" in caplog.text


def test_a_model_with_zoned_labels_exports_them_in_utc(db):
    db["x"] = xr.DataArray(np.ones((1, 2)), {"t": pd.date_range("2024-01-01", periods=1, tz="Asia/Tokyo")}, ["t", "i"])
    db.sql("COPY CP(x, rank => 1) TO 'm.nc'")
    assert xr.load_dataset("m.nc").t.dt.hour.item() == 15


def test_rows_whose_labels_are_missing_come_back_as_a_table(db):
    db["x"] = xr.DataArray([1.0, 2], {"t": pd.to_datetime(["2024-01-01", None])})
    assert rows(db, "COPY x TO 'x.parquet'; SELECT year(t), v FROM 'x.parquet'") == [(2024, 1), (None, 2)]
    with pytest.raises(arraydb.DataError, match="labels that are NULL"):
        db.sql("COPY x TO 'x.tns'")
