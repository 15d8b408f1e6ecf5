"""Partition folders, and the metadata that other programs write with their rows."""

from datetime import date, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from arraydb import DataError

COLUMNS = {
    "year": ("int64", [2023, -5, None]),
    "site": ("text", ["a/b=c %20", "Zürich", None]),
    "id": ("text", ["007", "12", "NULL"]),
    "depth": ("float64", [0.5, 2.0, None]),
    "day": ("date", [date(2024, 2, 29), date(2023, 1, 1), None]),
    "at": ("timestamp", [datetime(2024, 1, 1, 6, 30), datetime(2024, 1, 2), None]),
    "wet": ("bool", [True, False, None]),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text="v\n1\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("writer", ["arrow", "parquet", "csv"])
@pytest.mark.parametrize("path", ["log", "log/**/*_0.*"])
def test_partition_folders_are_typed_columns(db, writer, path):
    table = pa.table({"n": [0, 1, 2]} | {name: values for name, (_, values) in COLUMNS.items()})
    if writer == "arrow":
        pq.write_to_dataset(table, "log", partition_cols=list(COLUMNS), basename_template="part_{i}.parquet")
    else:
        names = ", ".join(f'"{name}"' for name in COLUMNS)
        duckdb.from_arrow(table).query("t", f"COPY t TO 'log' (FORMAT {writer}, PARTITION_BY ({names}))")
    write("log/_SUCCESS", "")
    write("log/.part.crc", "")
    result = db.sql(f"FROM '{path}' ORDER BY n")
    assert result.types[1:] == tuple(type for type, _ in COLUMNS.values())
    assert result.to_arrow().to_pydict() == table.to_pydict()


def test_which_folders_count(db):
    for path in "run=1/log/year=2023/month=1/a.csv", "run=1/log/year=2023/b.csv":
        write(path)
    assert db.sql("FROM 'run=1/log/year=2023/*/*.csv'").fetchall() == [(1, 2023, 1)]
    assert db.sql("FROM 'run=1/log'").fetchall() == [(1, 2023, None), (1, 2023, 1)]
    assert db.sql("SELECT count(*), sum(month) FROM 'run=1/log/'").fetchall() == [(2, 1)]
    assert db.sql("FROM 'run=1/log/year=2023/b.csv'").columns == ("v",)


def test_versions_stay_text_and_a_file_keeps_its_own_column(db):
    write("log/version=1.1/v=7/a.csv")
    write("log/version=1.10/v=7/a.csv")
    assert db.sql("FROM 'log'").fetchall() == [(1, "1.1"), (1, "1.10")]


def test_our_own_exports_in_partition_folders(db):
    for year in 1, 2:
        Path(f"log/year={year}").mkdir(parents=True)
        db.sql(f"COPY (FROM build(<v: int64> [i=0:0], {year})) TO 'log/year={year}/a.parquet'")
    assert db.sql("SELECT year, i, v FROM 'log'").fetchall() == [(1, 0, 1), (2, 0, 2)]


@pytest.mark.parametrize(("path", "message"), [("_delta_log/0.json", "which of its files"), ("a.nc", "not a file of")])
def test_folders_that_are_not_plain_rows_are_refused(db, path, message):
    write(f"log/{path}")
    write("log/b.csv")
    with pytest.raises(DataError, match=message):
        db.sql("FROM 'log'")


def described(units="K", depth=5.0, **entries):
    fields = [pa.field("depth", pa.float64(), metadata={"units": "m"}), pa.field("t", "f8", metadata={"units": units})]
    return pa.table([[depth], [280.0]], pa.schema(fields, {"lab": "north", **entries}))


@pytest.mark.parametrize(("name", "save"), [("a.parquet", pq.write_table), ("a.feather", feather.write_feather)])
def test_metadata_is_kept_or_named(db, caplog, name, save):
    save(described(logo=b"\xff"), name)
    db.sql(f"COPY x FROM '{name}' (dims ['depth']); COPY (FROM '{name}') TO 'b.parquet'")
    assert db["x"].metadata == {"lab": "north", "units": "K"}
    assert db["x"].schema.dimensions[0].own_labels.metadata == {"units": "m"}
    assert "'logo', which is not text" in caplog.text
    assert pq.read_schema("b.parquet").equals(described().schema, check_metadata=True)


def test_metadata_that_differs_between_files(db, caplog):
    for name, table in {
        "a": described(run="1"),
        "b": described(depth=6.0, run="2"),
        "c": described("degC", 7.0),
    }.items():
        pq.write_table(table, f"{name}.parquet")
    db.sql("COPY x FROM '[ab].parquet' (dims ['depth'])")
    assert db["x"].metadata == {"lab": "north", "units": "K"}
    assert "left out: 'run'" in caplog.text
    for statement in "FROM '*.parquet'", "COPY x FROM 'c.parquet' (append)":
        with pytest.raises(DataError, match="degC"):
            db.sql(statement)


def test_what_pandas_keeps_in_its_own_metadata(db, caplog):
    frame = pd.DataFrame({"v": [1.0, 2.0]}, pd.RangeIndex(2023, 2025, name="year"))
    frame.attrs = {"units": "mm"}
    frame.to_parquet("a.parquet")
    for name, source in ("x", "a.parquet"), ("y", frame):
        array = db.create(name, source, dims=["year"])
        assert (array.labels["year"].tolist(), array.metadata) == ([2023, 2024], {"units": "mm"})
    assert db.sql("SELECT sum(year) FROM 'a.parquet'").fetchone() == (4047,)
    assert not caplog.text
