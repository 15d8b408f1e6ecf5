"""Automatic chunks stay bounded where the data are dense, and few where they are sparse."""

from math import prod

import numpy as np
import pyarrow as pa
import pytest

BOUNDED = 1 << 21
DENSE = "SELECT * FROM build(<v: int8> [i=0:1199; j=0:1199], 1)"


def insert(db, positions, value=7):
    rows = np.unique(np.asarray(positions), axis=0)
    table = pa.table({**{f"c{n}": at for n, at in enumerate(rows.T)}, "v": np.full(len(rows), value)})
    db.sql("INSERT INTO a SELECT * FROM ?", [table])
    return rows


def chunk_count(db, rows):
    return len(np.unique(rows // db["a"].chunks, axis=0))


def scattered(count, side, seed=0):
    return np.random.default_rng(seed).integers(0, side, (count, 2))


@pytest.mark.parametrize("dimensions", ["i=0:*; j=0:*", "i=0:999999999999; j=0:999999999999"])
@pytest.mark.parametrize("near", [0, 1, 700, 20_000])
def test_a_far_cell_does_not_enlarge_the_chunks(db, dimensions, near):
    db.sql(f"CREATE ARRAY a <v: int8> [{dimensions}]")
    rows = insert(db, [*scattered(near, 3000), (10**12 - 1, 10**11)])
    assert prod(db["a"].chunks) <= BOUNDED
    assert db.sql("FROM a").fetchall() == [(*each, 7) for each in rows.tolist()]
    db.sql(f"INSERT INTO a {DENSE}")
    outside = int((rows.max(axis=1) >= 1200).sum())
    assert prod(db["a"].chunks) <= BOUNDED
    assert db.sql("SELECT sum(v) FROM a").fetchall() == [(1200**2 + 7 * outside,)]


def test_a_file_of_a_few_cells_gets_bounded_chunks(db, tmp_path):
    (path := tmp_path / "a.tns").write_text("1 1 1 2.0\n5000 5000 5000 3.0\n")
    db.sql(f"COPY a FROM '{path}'")
    assert prod(db["a"].chunks) <= BOUNDED


@pytest.mark.parametrize("how", ["INSERT", "rows", "brackets", "steps"])
def test_dense_data_divide_a_large_sparse_chunk(db, how):
    db.sql("CREATE ARRAY a <v: int8 DEFAULT 0> [i=0:11999; j=0:11999]")
    rows = insert(db, scattered(3000, 12000))
    assert prod(db["a"].chunks) > BOUNDED
    before, step = db.sql("FROM a").fetchall(), 2 if how == "steps" else 1
    if how in ("brackets", "steps"):
        db["a"][: 1200 * step : step, :1200] = 1
    else:
        db.sql(f"INSERT INTO a {DENSE}" + " LIMIT 9999999" * (how == "rows"))
    assert prod(db["a"].chunks) <= BOUNDED
    kept = rows[(rows[:, 0] >= 1200 * step) | (rows[:, 0] % step > 0) | (rows[:, 1] >= 1200)]
    assert db.sql("SELECT i, j FROM a WHERE v = 7").fetchall() == list(map(tuple, kept.tolist()))
    assert db.sql("SELECT count(*) FROM a WHERE v = 1").fetchall() == [(1200**2,)]
    assert db.sql("FROM a@2").fetchall() == before


def test_scattered_cells_join_small_chunks(db):
    db.sql("CREATE ARRAY a <v: int8> [i=0:*; j=0:*]; INSERT INTO a VALUES (0, 0, NULL), (1, 1, 3)")
    rows = insert(db, [(1, 1), *scattered(20_000, 10**7)])
    assert chunk_count(db, rows) <= 64
    assert db.sql("FROM a").fetchall() == [(0, 0, None), *((*each, 7) for each in rows.tolist())]


def test_given_chunks_never_change(db):
    db.sql("CREATE ARRAY a <v: int8> [i=0:3999:0:4000; j=0:3999:0:4000]; INSERT INTO a VALUES (0, 0, 1)")
    db.sql(f"INSERT INTO a {DENSE}")
    assert db["a"].chunks == (4000, 4000)


def test_the_corner_of_a_vast_array_can_be_used(db):
    db.sql("CREATE ARRAY a <v: double DEFAULT 0> [i=0:*; j=0:*]")
    insert(db, [(0, 0), (0, 1), (10**12, 10**12)])
    assert db.sql("FROM CP(a[:9, :9], rank => 1)").to_model().fit == pytest.approx(1)
    assert db.sql("regrid(a, 10, 10, sum(v))").fetchall() == [(0, 0, 14), (10**11, 10**11, 7)]
