from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import arraydb
from arraydb.planner.logical.checkpoint_key import checkpoint_key
from arraydb.planner.physical.plans import physical
from arraydb_storage import Store


@pytest.fixture
def arrays(db):
    db.sql("CREATE ARRAY a AS build(<v: double> [i=0:3; j=0:4], i + j / 2); CREATE ARRAY b AS FROM a")
    return db


def plan_of(db, query, parameters=()):
    return db.sql(query, parameters).__arraydb_plan__()


def test_a_node_is_frozen_and_has_one_physical_plan(arrays):
    plan = plan_of(arrays, "filter(a, v > 1)").source
    assert plan.predicate.name == ">" and plan.schema.dims == ("i", "j")
    assert physical(plan) is physical(plan)
    with pytest.raises(FrozenInstanceError):
        plan.predicate = None


def test_different_plans_have_different_keys(arrays):
    formulas = [
        "v + 1",
        "v + 2",
        "v - 1",
        "1 - v",
        "v + i",
        "v + j",
        "round(v, 1)",
        "round(v, 2)",
        "v * 0.0",
        "v * -0.0",
    ]
    conditions = ["v > 1", "v >= 1", "v > 1.5", "v IN (1, 2)", "v IN (1, 3)", "i <> 1", "i <> 2", "i = 1 OR v > 1"]
    queries = [
        *((f"SELECT {each} AS v FROM a", ()) for each in formulas),
        *((f"FROM a WHERE {each}", ()) for each in conditions),
        *((f"SELECT i, quantile(v, {share}) AS v FROM a GROUP BY i", ()) for share in (0.25, 0.75)),
        *(("FROM a WHERE v < ?", [limit]) for limit in (2, 3)),
        *(("FROM TTM(a, ?, mode => 'i')", [np.eye(4) * scale]) for scale in (1, 2)),
        ("FROM b WHERE v > 1", ()),
        ("SELECT a.v * b.v AS v FROM a JOIN b USING (i, j)", ()),
        ("SELECT a.v * b.v AS v FROM a LEFT JOIN b USING (i, j)", ()),
        ("SELECT a.v * b.v AS v FROM a JOIN b ON a.i = b.i AND a.j = b.j + 1", ()),
        ("FROM to_array((VALUES (0, 1), (1, 2)), dims => ['col0'])", ()),
        ("FROM to_array((VALUES (0, 1), (1, 3)), dims => ['col0'])", ()),
    ]
    keys = [checkpoint_key(plan_of(arrays, *query)) for query in queries]
    assert None not in keys and len(set(keys)) == len(keys)
    assert keys == [checkpoint_key(plan_of(arrays, *query)) for query in queries]
    arrays.sql("UPDATE a SET v = 0 WHERE i = 0")
    assert checkpoint_key(plan_of(arrays, *queries[0])) != keys[0]


def test_a_plan_that_reads_a_file_has_no_key(arrays, tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones((2, 2)))
    assert checkpoint_key(plan_of(arrays, "FROM read(?) WHERE v > 0", [str(path)])) is None


def test_a_fit_over_a_join_or_a_filter_has_a_checkpoint(arrays, monkeypatch):
    keys, checkpoint = [], Store.checkpoint
    monkeypatch.setattr(
        Store, "checkpoint", lambda store, key, *rest: keys.append(key) or checkpoint(store, key, *rest)
    )
    join = "SELECT a.v + b.v AS v FROM a JOIN b USING (i, j)"
    for query in (join, "FROM a WHERE v >= 0", "FROM a WHERE v >= -1", join):
        arrays.sql(f"CREATE OR REPLACE MODEL m AS CP(({query}), rank => 1, max_iter => 2)")
    assert len(set(keys)) == 3 and keys[0] == keys[3]


@pytest.mark.parametrize("tables", ["sites JOIN visits", "visits JOIN sites"])
def test_the_side_of_a_join_whose_labels_repeat_is_read(tables):
    with arraydb.connect() as db:
        db.create("sites", np.array([10.0, 20.0]), dims=["site"])
        db.create("visits", np.array([1.0, 2.0, 3.0]), dims=["visit"])
        db.sql("ALTER ARRAY sites SET LABELS OF site = ['p', 'q']")
        db.sql("ALTER ARRAY visits SET LABELS place OF visit = ['q', 'p', 'q']")
        assert db.sql(f"SELECT visit, sites.v + visits.v FROM {tables} ON site = place").fetchall() == [
            (0, 21),
            (1, 12),
            (2, 23),
        ]
