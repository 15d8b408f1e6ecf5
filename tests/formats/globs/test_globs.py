import os
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest

from arraydb_storage import DataError, Dimension, InputOutputError, QueryError
from formats.files import cells, gridded, labels, load, meanings, metadata, rows, save, table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def year(name, times, lats=(10.0, 20.0), variable="sst", units="K"):
    time = Dimension("time", len(times), labels=(labels("int64", times),))
    lat = Dimension("lat", len(lats), labels=(labels("float64", lats),))
    save(gridded({variable: np.add.outer(times, lats)}, [time, lat], metadata={"units": units}), name)


def test_files_join_in_the_order_of_their_labels():
    year("a.nc", [5, 6])
    year("b.nc", [0, 1, 2])
    joined = load("*.nc", along="TIME")
    assert meanings(joined) == {"time": [0, 1, 2, 5, 6], "lat": [10, 20]} and metadata(joined) == {"units": "K"}
    assert cells(joined) == np.add.outer([0, 1, 2, 5, 6], [10, 20]).tolist()
    with pytest.raises(QueryError, match=r"2 files match.*along.*stack"):
        load("*.nc")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"times": [1, 2]}, "'a.nc' and 'b.nc' overlap in 'time', at 1"),
        ({"lats": [10.0, 21.0]}, "'b.nc' is on another grid.*21.0 in place of 20.0"),
        ({"lats": [20.0, 10.0]}, "'b.nc' is on another grid.*another order"),
        ({"lats": [10.0]}, "'b.nc' is on another grid.*1 positions"),
        ({"variable": "ice"}, "'b.nc' holds ice"),
        ({"units": "degC"}, "'b.nc' is in units of 'degC'"),
    ],
)
def test_a_file_that_does_not_fit_is_named(other, cause):
    year("a.nc", [0, 1])
    year("b.nc", **{"times": [2, 3], **other})
    with pytest.raises(DataError, match=cause):
        load("*.nc", along="time")


def test_further_labels_can_order_the_files():
    joined = load(Path(iris_sample_data.path, "NEMO", "*.nc"), along="time_centered")
    assert joined.schema.shape == (3, 330, 360) and joined.schema.dimensions[0].labels[0].name == "time_centered"


def test_many_files_stack_in_natural_order_and_none_stays_open():
    for number in range(120):
        np.save(f"s{number}.npy", np.full(2, number, "f4" if number % 2 else "i2"))
    before, stacked = len(os.listdir("/dev/fd")), load("s*.npy", stack="sample")
    assert cells(stacked) == [[number] * 2 for number in range(120)] and stacked.array.types == ("float32",)
    assert meanings(stacked)["sample"][9:11] == ["s9", "s10"] and len(os.listdir("/dev/fd")) <= before
    assert cells(load("s1?.npy", along="d0"))[:4] == [10, 10, 11, 11]


def test_csv_matrices_stack():
    Path("a.csv").write_text(",x,y\n1,1,\n")
    Path("b.csv").write_text(";x;y\n1;0,5;2\n")
    stacked = load("*.csv", stack="file")
    assert cells(stacked) == [[[1, None]], [[0.5, 2]]]
    assert meanings(stacked) == {"file": ["a", "b"], "d0": [1], "d1": ["x", "y"]}


def test_rows_follow_each_other():
    Path("a.csv").write_text("id,day\n12,01/02/2024\n")
    Path("b.csv").write_text("DAY,id\n13/02/2024,007\n")
    assert rows(load("*.csv", stack="file", matrix=False)) == [("a", "12", "2024-02-01"), ("b", "007", "2024-02-13")]
    save(table(n=("int8", [1, None])), "a.parquet")
    save(table(n=("float64", [0.5])), "b.parquet")
    assert rows(load("*.parquet")) == [(1,), (None,), (0.5,)]
    save(table(m=("float64", [0.5])), "c.parquet")
    with pytest.raises(DataError, match=r"'c.parquet' has the columns m"):
        load("*.parquet")


def test_sparse_files_stack_into_a_sparse_array():
    Path("a.tns").write_text("1 3 5\n")
    Path("b.tns").write_text("2 1 6\n")
    stacked = load("*.tns", stack="file")
    assert stacked.schema.shape == (2, 2, 3) and rows(stacked) == [("a", 0, 2, 5), ("b", 1, 0, 6)]


def test_a_name_is_a_file_before_it_is_a_glob():
    np.save("x[1].npy", [1])
    np.save("x1.npy", [2])
    assert cells(load("x[1].npy")) == [1]
    with pytest.raises(InputOutputError, match=r"no file matches 'y\*.npy'"):
        load("y*.npy")


def test_units_are_compared_for_each_variable_and_among_all_files():
    for name, entries in {"a": {}, "b": {"w": {"units": "K"}}, "c": {"w": {"units": "degC"}}}.items():
        save(gridded({"u": np.ones(2), "w": np.ones(2)}, metadata=entries), f"{name}.nc")
    with pytest.raises(DataError, match=r"'c.nc' is in units of 'degC', but 'b.nc' in 'K'"):
        load("*.nc", stack="file")
