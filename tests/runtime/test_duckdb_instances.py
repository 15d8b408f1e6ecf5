import duckdb
import numpy as np
import pyarrow as pa
import pytest

import arraydb
from arraydb.planner.physical import duckdb as plans
from arraydb.runtime.duckdb import instances
from arraydb.runtime.duckdb.instances import Resources, own_connection


@pytest.fixture
def resources(tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "_QUICK_SECONDS", 1000)
    return Resources(64_000_000, 1, tmp_path, "UTC", False)


def setting(connection, name="temp_directory"):
    return connection.execute("SELECT current_setting(?)", [name]).fetchone()[0]


def test_a_kept_instance_has_nothing_of_the_statement_before(resources, tmp_path):
    with own_connection(resources) as connection:
        connection.register("stream 1", pa.table({"a": [1]}))
        folder = setting(connection)
    assert not list(tmp_path.iterdir())
    with own_connection(resources) as connection:
        assert setting(connection) == folder
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o700]
        with pytest.raises(duckdb.CatalogException):
            connection.sql('FROM "stream 1"')


def test_an_instance_is_not_shared_nor_kept_after_a_failure(resources, tmp_path):
    with own_connection(resources) as first, own_connection(resources) as second:
        assert (folder := setting(first)) != setting(second)
    with pytest.raises(KeyError), own_connection(resources) as connection:
        raise KeyError(setting(connection))
    assert not list(tmp_path.iterdir())
    with own_connection(resources) as connection:
        assert setting(connection) != folder


def test_each_statement_gets_its_own_settings(resources):
    for threads, zone in (1, "UTC"), (2, "UTC"), (2, "Asia/Tokyo"):
        with own_connection(resources._replace(threads=threads, zone=zone)) as connection:
            assert (setting(connection, "threads"), setting(connection, "TimeZone")) == (threads, zone)


def test_a_kept_instance_can_spill_again(resources, tmp_path):
    text = "SELECT count(*) FROM (SELECT DISTINCT i, repeat('x', 200) || i FROM range(400000) AS r(i))"
    for _ in range(2):
        with own_connection(resources) as connection:
            assert connection.sql(text).fetchall() == [(400_000,)]
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", [2_000_000, 64_000_000])
def test_a_query_that_does_not_fit_runs_again_with_most_of_the_pool(tmp_path, monkeypatch, limit):
    held, run_query = [], plans.run_query

    def failing_at_first(sql, inputs, zone, consume, width, run, frugal):
        if not frugal:
            raise arraydb.LimitError("it does not fit")
        run_query(sql, inputs, zone, lambda x: (held.append(run.reservation.pool.held), consume(x)), width, run, frugal)

    monkeypatch.setattr(plans, "run_query", failing_at_first)
    values = np.random.default_rng(0).random(100_000)
    with arraydb.connect(tmp_path / "db", memory_limit=limit) as db:
        db["x"] = values
        db.sql("CREATE TABLE t AS FROM x")
        ((total,),) = db.sql("SELECT sum(x.v) FROM x JOIN t ON x.v = t.v").fetchall()
    assert total == pytest.approx(values.sum()) and held == [limit * 7 // 8]


@pytest.mark.parametrize("formula", ["error('too late')", "(i::text || 'x')::int"])
def test_an_error_after_the_first_rows_is_ours(formula):
    with arraydb.connect() as db, pytest.raises(arraydb.DataError, match=r"^too late$|^could not convert"):
        db.sql(f"SELECT CASE WHEN i < 3000000 THEN i ELSE {formula} END FROM range(3000001) AS r(i)").fetchall()
