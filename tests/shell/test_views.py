"""Sheets against NumPy, and frames and model summaries against the width."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

import arraydb
from arraydb.api.display import preview as edges
from arraydb.api.display.preview import EMPTY, GAP, array_preview, table_preview
from arraydb.shell.output.framed_table import framed
from arraydb.shell.output.sparklines import model_summary


def sheet_of(result, rows=6, columns=4):
    return array_preview(result.__arraydb_plan__(), result.engine, rows, columns)


def drawn(*parts, width=80):
    Console(file=(out := io.StringIO()), width=width).print(*parts, sep="\n", crop=False)
    return out.getvalue().splitlines()


@pytest.fixture(scope="module")
def lasting():
    with arraydb.connect() as db:
        yield db


@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.sampled_from([1, 2, 9, 500]), st.booleans())
def test_a_sheet_holds_true_cells_from_both_ends(lasting, shape, step, several):
    x = np.arange(1, np.prod(shape) + 1).reshape(shape)
    query = f"SELECT *{', -v AS w' * several} FROM $x WHERE v % {step} = 0"
    result = lasting.sql(query, {"x": x})
    sheet, shown = sheet_of(result), []
    for row in filter(None, sheet.rows):
        keys, values = tuple(map(int, row[: sheet.keys])), row[sheet.keys :]
        if sheet.across:
            pairs = [(int(at), v) for at, v in zip(sheet.header[sheet.keys :], values, strict=True) if at != GAP]
            assert all(v == (EMPTY if x[*keys, at] % step else x[*keys, at]) for at, v in pairs)
        else:
            assert values == [x[keys], -x[keys]][: 1 + several]
            shown.append(values[0])
    present = x[x % step == 0].tolist()
    assert sheet.across or shown == (present if len(present) <= 6 else present[:3] + present[-3:])
    assert sheet.across or (None in sheet.rows) == (len(present) > 6)


def test_a_vast_sparse_array_lists_its_cells(db):
    db.sql("CREATE ARRAY s <n: int32 DEFAULT 0> [u=0:999999; i=0:999999; d=10:999]")
    assert (sheet := sheet_of(db.sql("FROM s"))).note == "0 cells" and not sheet.rows
    db.sql("INSERT INTO s VALUES (500000, 7, 10, 1), (3, 400000, 500, NULL)")
    assert sheet_of(db.sql("FROM s")).rows == [["3", "400000", "500", None], ["500000", "7", "10", 1]]


def test_a_search_says_where_it_gave_up(db, monkeypatch):
    monkeypatch.setattr(edges, "SEARCHED_CELLS", 1000)
    monkeypatch.setattr(edges, "SEARCH_SECONDS", 0)
    sheet = sheet_of(db.sql("FROM build(<v: int32> [i=0:999; j=0:999], i + j) WHERE v IN (0, 1000, 1998)"))
    assert sheet.rows == [["0", "0", 0], None, ["999", "999", 1998]]
    assert "not searched" in sheet.note


def test_further_labels_and_hidden_attributes_follow_the_query(db):
    db.create("x", [[1, 2], [3, 4]], dims=["i", "j"]).set_labels("j", ["a", "b"], "kind")
    assert sheet_of(db.sql("FROM x")).header == ["i \\ j", "0", "1"]
    assert sheet_of(db.sql("SELECT kind, v FROM x")).rows[1] == ["0", "1", "b", 2]
    assert sheet_of(db.sql("SELECT i FROM x WHERE v > 3")).rows == [["1", "1"]]


def test_a_table_shows_both_ends():
    sheet = table_preview(["n"], ((n,) for n in range(100)), 4)
    assert sheet.rows == [(0,), (1,), None, (98,), (99,)] and sheet.note == "100 rows"


@pytest.mark.parametrize("width", [40, 80])
def test_frames_fit_and_keep_numbers_whole(db, width):
    wide = db.sql("SELECT " + ", ".join(f"{n} + 0.1234567 AS column_{n}" for n in range(30)) + " LIMIT 1")
    table, hidden = framed(table_preview(wide.columns, wide, 9), width)
    assert hidden > 20 and " 0.1234567 " in (lines := drawn(table, width=width))[3] and " 29.123457 " in lines[3]
    texts = table_preview(["a", "b", "n"], [("東京 " * 50, "x" * 999, 1234567890123)], 9)
    deep = sheet_of(db.sql("FROM $x", {"x": np.full((2,) * 18, 1234567.25)}))
    for sheet, number in (texts, " 1234567890123 "), (deep, " 1234567 "):
        lines = drawn(framed(sheet, width)[0], width=width)
        assert len({cell_len(line) for line in lines}) == 1 and cell_len(lines[0]) <= width and number in lines[3]


@pytest.mark.parametrize("shape", [(5,), (300, 2), (3, 4, 5, 2, 2, 3)])
def test_a_summary_draws_every_mode_within_the_width(shape):
    model = arraydb.cp(np.random.default_rng(0).random(shape), rank=2 if len(shape) > 1 else 1, max_iter=3, tol=0)
    lines = drawn(*model_summary(model, 80, 1))
    assert all(f"d{mode} ({length})" in "".join(lines) for mode, length in enumerate(shape))
    assert max(map(len, lines)) <= 80 and "…" not in "".join(lines)


@pytest.mark.parametrize(("second", "timed"), [("1861-06-01 00:00:00", False), ("1860-06-01 06:00:00", True)])
@pytest.mark.parametrize("dimension", ["i", "j"])
def test_labels_at_midnight_are_dates(db, dimension, second, timed):
    db.create("x", [[1.0, 2], [2, 4]], dims=["i", "j"]).set_labels(dimension, ["1860-06-01 00:00:00", second])
    grid, summary = framed(sheet_of(db.sql("FROM x")), 80)[0], model_summary(arraydb.cp(db["x"], rank=1), 80, 1)
    for lines in drawn(grid), drawn(*summary):
        assert "1860-06-01" in (text := "".join(lines)) and ("00:00:00" in text) == timed


def test_text_is_wrapped_between_words_before_a_column_is_left_out(db):
    air = db.create("air", np.ones(2), dims=["forecast_period"])
    air.set_labels("forecast_period", np.array(["1860-06-01T06", "2099-06-01T06"], "datetime64[us]"))
    described = db.sql("DESCRIBE air")
    table, hidden = framed(table_preview(described.columns, described, 9), 80)
    lines = drawn(table)
    assert not hidden and max(map(len, lines)) <= 80
    assert "".join(lines).count("forecast_period") == 3 and "2099-06-01" in "".join(lines)
