"""A small append or update is stored as a layer, costs what it changes, and reads like a chunk that was rewritten."""

import numpy as np
import pytest

import arraydb
import arraydb_storage
from arraydb_storage.versions.layering import MOST_LAYERS

VALUES = np.random.default_rng(0).random((60, 50, 50))


def segment_bytes(db):
    return sum(path.stat().st_size for path in db.database.store.path.rglob("*.seg"))


def layers(db):
    return [len(chunk.layers) for chunk in db.database.store.snapshot("a").cells().index.all().values()]


@pytest.mark.parametrize("end", ["*", "59"])
def test_filling_an_array_plane_by_plane_writes_each_about_twice(db, end):
    db.sql(f"CREATE ARRAY a <v: float64> [t=0:{end}:0:26, y=0:49:0:50, x=0:49:0:50]")
    for t, plane in enumerate(VALUES):
        if end == "*":
            db["a"].append(plane[None], along="t")
        else:
            db["a"][t] = plane
    assert np.array_equal(db["a"][:], VALUES) and layers(db) == [0, 0, 7 if end == "*" else 0]
    assert segment_bytes(db) < 2.3 * VALUES.nbytes
    assert np.array_equal(db.sql("FROM a@11").to_numpy()[:10], VALUES[:10])


@pytest.mark.parametrize(
    ("statement", "changed"),
    [
        ("UPDATE a SET v = 2 WHERE d0 = 5 AND d1 = 6 AND d2 = 7", np.s_[5, 6, 7]),
        ("UPDATE a SET v = 2 WHERE d1 = 6", np.s_[:, 6]),
        ("UPDATE a SET v = 2 WHERE v > 0.999", VALUES > 0.999),
    ],
)
def test_an_update_costs_what_it_changes(db, statement, changed):
    db.create("a", VALUES, dims=["d0", "d1", "d2"], chunks=(30, 50, 50))
    before, expected = segment_bytes(db), VALUES.copy()
    db.sql(statement)
    expected[changed] = 2
    assert np.array_equal(db["a"][:], expected)
    assert segment_bytes(db) - before < 4096 + 2 * 8 * np.count_nonzero(expected == 2)
    assert db.sql("SELECT count(*) FROM a WHERE v > 1").fetchall() == [(np.count_nonzero(expected == 2),)]
    assert arraydb.cp(db["a"], rank=1).fit == pytest.approx(arraydb.cp(expected, rank=1).fit)


def test_a_null_that_a_layer_brings_or_removes_is_noticed(db):
    db["a"], expected = VALUES, VALUES.copy()
    for value in np.nan, 0.5:
        db["a"][1, 2, 3] = expected[1, 2, 3] = value
        assert any(layers(db))
        assert arraydb.cp(db["a"], rank=1).fit == pytest.approx(arraydb.cp(expected, rank=1).fit)


def test_no_chunk_gets_many_layers(db):
    db.create("a", VALUES, chunks=VALUES.shape)
    for number in range(MOST_LAYERS + 3):
        db["a"][number, 0, 0] = -1
    assert layers(db) == [2] and (db["a"][: MOST_LAYERS + 3, 0, 0] == -1).all()


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_agree_with_numpy_through_vacuum_and_backup(db, tmp_path, seed):
    random, expected = np.random.default_rng(seed), (100 * VALUES[:9]).round()
    db.create("a", expected.astype(["float64", "int32"][seed % 2]), dims=["t", "y", "x"], chunks=(16, 50, 30))
    for _ in range(30):
        box = tuple(slice(*sorted(random.integers(0, n + 1, 2)), random.integers(1, 3)) for n in expected.shape)
        match random.integers(8):
            case 0 | 1:
                db["a"].append(plane := random.integers(0, 9, (1, 50, 50)), along="t")
                expected = np.concatenate([expected, plane])
            case 2:
                db.sql("VACUUM a KEEP 2")
            case 3 if seed > 1:
                db.sql("DELETE FROM a WHERE t = 0 AND y = 1 AND x = 40")
                expected[0, 1, 40] = np.nan
            case _:
                db["a"][box] = expected[box] = random.integers(0, 9, expected[box].shape)
    assert arraydb_storage.backup(db.database.store.path, tmp_path / "copy").ok
    for limit in "1MB", "1GB":
        with arraydb.connect(tmp_path / "copy", memory_limit=limit) as copy:
            assert np.array_equal(copy["a"][:], expected, equal_nan=True)
            assert copy.sql("SELECT sum(v) FROM a").fetchall() == [(np.nansum(expected),)]
