import numpy as np
import pytest

import arraydb

SCHEMA = "<v: double null, n: int32 not null, w: float DEFAULT 0 NOT NULL> [i=0:2]"


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO a VALUES (1, 1, NULL, 1)",
        "INSERT INTO a VALUES (1, 1, 1, CAST('nan' AS float))",
        "INSERT INTO a (i, v) VALUES (1, 1)",
        "UPDATE a SET n = NULL",
        "INSERT INTO a SELECT i, v, nullif(i, 2), v AS w FROM build(<v: float> [i=0:2], 1)",
        "store(apply(build(<v: double> [i=0:2], 1), n, CAST(NULL AS int32), w, CAST(1 AS float)), a)",
    ],
)
def test_null_is_refused(tmp_path, write):
    with arraydb.connect(tmp_path) as db:
        db.sql(f"CREATE ARRAY a {SCHEMA}; INSERT INTO a VALUES (0, NULL, 1, 2)")
    with arraydb.connect(tmp_path) as db:
        with pytest.raises(arraydb.DataError, match="NOT NULL"):
            db.sql(write)
        assert db.sql("FROM a").fetchall() == [(0, None, 1, 2)]
        assert "<v: float64, n: int32 NOT NULL, w: float32 NOT NULL DEFAULT 0>" in repr(db["a"])


def test_cells_may_be_empty_and_a_query_may_give_null(db):
    db.sql("CREATE ARRAY a AS build(<v: double not null> [i=0:2], i); DELETE FROM a WHERE i = 1")
    with pytest.raises(arraydb.DataError, match="NOT NULL"):
        db["a"][0] = np.nan
    db.sql("CREATE ARRAY b AS SELECT i, a.v FROM build(<u: int32> [i=0:2], 0) AS u LEFT JOIN a USING (i)")
    db.sql("CREATE ARRAY c AS SELECT nullif(v, 0) AS v FROM a")
    assert db.sql("FROM b").fetchall() == [(0, 0), (1, None), (2, 2)]
    assert db.sql("FROM c").fetchall() == [(0, None), (2, 2)]
