"""Workbooks that openpyxl wrote are read, and ours are read by openpyxl."""

from datetime import date, datetime

import numpy as np
import openpyxl
import pytest

import arraydb


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.served_too
def test_rows_under_a_title(db, tmp_path):
    rows = [
        ["Run 7"],
        [],
        ["sample", "day", "dose", "ok"],
        ["007", date(2024, 3, 1), 0.1, True],
        ["b, c", None, 2, False],
    ]
    found = db.sql("FROM ?", [workbook(tmp_path / "a.xlsx", first=rows)])
    assert found.columns == ("sample", "day", "dose", "ok")
    assert found.fetchall() == [("007", date(2024, 3, 1), 0.1, True), ("b, c", None, 2.0, False)]


def test_a_matrix_on_each_sheet(db, tmp_path, caplog):
    sheets = {name: [[None, 250, 255], [300.5, n, 2], [301.5, None, 4]] for n, name in enumerate(["s1", "s2"])}
    path = workbook(tmp_path / "eem.xlsx", **sheets, notes=[["about"], ["this"]])
    db.sql("COPY x FROM ? (sheet 's*', stack 'sample', dims ['sample', 'em', 'ex'])", [path])
    np.testing.assert_array_equal(db["x"], [[[0, 2], [np.nan, 4]], [[1, 2], [np.nan, 4]]])
    assert [list(each) for each in db["x"].labels.values()] == [["s1", "s2"], [300.5, 301.5], [250, 255]]
    assert db.sql("FROM read(?, matrix => true, sheet => 2)", [path])[0, 0] == 1 and "s2" not in caplog.text
    assert db.sql("FROM read(?, matrix => true)", [path])[0, 0] == 0 and "s2" in caplog.text


@pytest.mark.parametrize(("cell", "message"), [("=A2*2", "B2 .* never been calculated"), ("#DIV/0!", "B2 .* #DIV/0!")])
def test_a_cell_without_a_value_is_named(db, tmp_path, cell, message):
    with pytest.raises(arraydb.DataError, match=message):
        db.sql("FROM ?", [workbook(tmp_path / "a.xlsx", first=[["a", "b"], [1, cell]])])


def test_what_is_no_workbook_or_lacks_the_sheet(db, tmp_path):
    (tmp_path / "text.xlsx").write_text("a,b")
    with pytest.raises(arraydb.DataError, match=r"no \.xlsx workbook"):
        db.sql("FROM ?", [tmp_path / "text.xlsx"])
    with pytest.raises(arraydb.QueryError, match="did you mean 'first'"):
        db.sql("FROM read(?, sheet => 'frist')", [workbook(tmp_path / "a.xlsx", first=[["a"], [1]])])


def test_text_stays_text_and_numbers_keep_their_digits(db, tmp_path):
    rows = [("=1+1", 0.1 + 0.2, datetime(2024, 3, 1, 12, 30)), ("12", None, None)]
    db.sql(
        "CREATE TABLE t (s text, v double, at timestamp); INSERT INTO t VALUES (?, ?, ?), (?, ?, ?)",
        [*rows[0], *rows[1]],
    )
    db.sql("COPY t TO ? (sheet 'results')", [path := tmp_path / "t.xlsx"])
    sheet = openpyxl.load_workbook(path)["results"]
    assert list(sheet.values) == [("s", "v", "at"), *rows] and sheet["A2"].data_type == "s"
    assert db.sql("FROM ?", [path]).fetchall() == rows


def test_a_matrix_is_written_and_read_back(db, tmp_path):
    x = db.create("x", [[1.5, np.nan], [3, 4]], dims=["em", "ex"])
    x.set_labels("em", [300, 310])
    db.sql("COPY x TO $1 (matrix); COPY back FROM $1 (matrix)", [tmp_path / "x.xlsx"])
    np.testing.assert_array_equal(db["back"], x)
    assert db["back"].dims == ("em", "ex") and list(db["back"].labels["em"]) == [300, 310]
