"""Parameters, options and names that no manual would think of."""

import os
import pickle
from contextlib import suppress
from datetime import date
from decimal import Decimal
from fractions import Fraction
from math import prod

import numpy as np
import pandas as pd
import pytest

import arraydb
from arraydb import DataError, InputOutputError, LimitError, QueryError


@pytest.fixture
def db(db):
    db.sql("CREATE ARRAY x AS build(<v: double> [i=0:3; j=0:2], 10 * i + j)")
    return db


@pytest.mark.parametrize(
    "value", [10**5000, [10**5000], Decimal("1e999"), np.timedelta64(2, "M"), "\ud800"], ids=range(5)
)
@pytest.mark.parametrize(
    "text",
    [
        "SELECT ?",
        "FROM x[0:?]",
        "FROM x WHERE i IN [?]",
        "FROM CP(x, rank => ?)",
        "FROM CP(x, rank => 1, tol => ?)",
        "FROM CP(x, rank => 1, nonnegative => [?])",
        "CREATE ARRAY z (default ?) AS x",
        "SET memory_limit = ?",
        "ALTER ARRAY x SET LABELS OF j = ['a', ?, 'c']",
        "COPY x TO 'never.npy' (format ?)",
    ],
)
def test_a_useless_parameter_is_refused(db, text, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((QueryError, DataError)):
        db.sql(text, [value]).fetchall()


@pytest.mark.parametrize("value", [10**5000, np.timedelta64(1, "D"), range(10**18)], ids=range(3))
@pytest.mark.parametrize("option", ["rank", "tol", "nonnegative"])
def test_a_useless_keyword_is_refused(option, value):
    with pytest.raises(QueryError, match=option):
        arraydb.cp(np.ones((2, 2, 2)), **{"rank": 1, option: value})


def test_decimals_and_fractions_are_numbers(db):
    given = [Decimal("2"), Decimal("2.50"), Decimal("NaN"), Fraction(1, 4)]
    result = db.sql("SELECT ?, ?, ?, ?", given)
    assert result.fetchall() == [(2, 2.5, None, 0.25)] and result.types[:2] == ("int64", "float64")
    assert db.sql("SELECT v FROM x[?] WHERE j IN ?", [Decimal(3), [Decimal(1)]]).fetchall() == [(31,)]


def test_a_result_of_one_cell_is_a_value(db):
    for one in (db.sql("FROM x[1, 2]"), db.sql("SELECT max(v) - 20 FROM x"), db.sql("VALUES (12)")):
        assert db.sql("SELECT count(*) FROM x WHERE v > ?", [one]).fetchall() == [(6,)]
    with pytest.raises(QueryError, match="one column"):
        db.sql("SELECT ?", [db["x"]])


def test_text_among_numbers_is_read_as_in_a_comparison(db):
    query = "SELECT DISTINCT i FROM x WHERE i IN ? ORDER BY i"
    assert db.sql(query, [pd.Series(["3", "1"])]).fetchall() == [(1,), (3,)]
    with pytest.raises(DataError, match="cannot be cast"):
        db.sql(query, [pd.Series(["a"])])


@pytest.mark.parametrize("labels", [5, [date(2024, 1, 1), "a", 2], ["a", [1, "b"], "c"], np.array(None)])
def test_labels_are_a_list_of_one_type(db, labels):
    with pytest.raises(DataError, match="not a list"):
        db.sql("ALTER ARRAY x SET LABELS OF j = ?", [labels])


def test_what_cannot_be_an_array(db):
    with pytest.raises(DataError, match="category"):
        db.sql("FROM ?", [pd.Categorical(["a"])])
    with pytest.raises(LimitError):
        db.sql("FROM ?", [range(10**18)])
    with pytest.raises(DataError, match="not a character"):
        db.sql('SELECT 1 AS "\ud800"')


def test_handles_refuse_to_be_pickled(db):
    for handle in (db["x"], db.sql("FROM x"), db.sql("SELECT 1")):
        with pytest.raises(QueryError, match="cannot be pickled"):
            pickle.dumps(handle)


def test_case_draws_its_subject_once(db):
    formula = "CASE floor(random() * 2) WHEN 0 THEN 1 WHEN 1 THEN 1 END"
    assert db.sql(f"SELECT count(v) FROM build(<v: int> [i=1:200], {formula})").fetchall() == [(200,)]


def test_repeated_column_names_gain_underscores(db):
    assert db.sql("SELECT 1 a, 2 a__, 3 A, 4 a").columns == ("a", "a__", "A_", "a___")


@pytest.mark.parametrize(
    ("dimensions", "cell"), [("t=0:*", "1e9"), ("t=0:*; j=0:99", "1e9, 3"), ("t=0:*; u=0:*", "1e5, 1e5")]
)
def test_one_far_cell_leaves_chunks_small(db, dimensions, cell):
    db.sql(f"CREATE ARRAY far <v: double> [{dimensions}]; INSERT INTO far VALUES ({cell}, 7)")
    assert prod(db["far"].chunks) < 2e6 and db.sql("SELECT v FROM far").fetchall() == [(7,)]


def test_an_export_does_not_replace_a_pipe(db, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputOutputError, match="stream or a device"):
        db.sql("COPY x TO ? (format csv)", [pipe])
    assert pipe.is_fifo()


@pytest.mark.parametrize("name", ["../escaped", "a/escaped", "..", "__import__('os').mkdir('escaped')", "{escaped}%s"])
def test_names_and_labels_are_neither_paths_nor_code(db, tmp_path, monkeypatch, name):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    db.create(name, np.ones((2, 2)), dims=[name, "j"])
    db.sql(
        f'ALTER ARRAY "{name}" SET LABELS OF "{name}" = [?, \'b\']; CREATE MODEL m AS CP("{name}", rank => 1)', [name]
    )
    assert db.sql(f'FROM "{name}"').fetchone() == (name, 0, 1)
    for source, suffix in [(f'"{name}"', each) for each in ("zarr", "h5", "npz", "csv")] + [("m", "npz"), ("m", "nc")]:
        with suppress(arraydb.Error):  # A format may have no way to hold the name.
            db.sql(f"COPY {source} TO 'out.{suffix}'")
    with pytest.raises(QueryError):
        db.sql("COPY x TO 'out.zarr' (variable '../escaped')")
    assert not [path for path in tmp_path.rglob("*escaped*") if "out.zarr" not in path.parts]
    assert {path.name for path in tmp_path.iterdir()} == {"test.adb", "work"}


@pytest.mark.parametrize("step", [10**30, -(10**30), 2**63, 5])
def test_a_step_longer_than_its_dimension(db, step):
    db.sql("ALTER ARRAY x SET LABELS OF i = ['a', 'b', 'c', 'd']")
    np.testing.assert_array_equal(db.sql("FROM x[::?]", [step]).to_numpy(), db["x"][:][::step])
    np.testing.assert_array_equal(db["x"][::step], db["x"][:][::step])


def test_a_far_date_reaches_pandas(db):
    frame = db.sql("SELECT DATE '99999-01-01' AS far, NULL::date AS unknown").to_pandas()
    assert frame["far"].to_numpy()[0] == np.datetime64("99999-01-01") and frame["unknown"].isna().all()
    assert db.sql("SELECT DATE '2024-01-31' AS near").to_pandas()["near"][0] == date(2024, 1, 31)


@pytest.mark.parametrize("members", [[1, np.ma.masked], np.ma.array([1, 2], mask=[False, True])], ids=["list", "array"])
def test_a_masked_member_is_null(db, members):
    assert db.sql("SELECT 1 IN $m, 2 IN $m", {"m": members}).fetchall() == [(True, None)]
