"""A damaged array can be listed, dropped, replaced and restored, and does not get in the way of the others."""

import numpy as np
import pytest

import arraydb
from arraydb_storage import CorruptionError, Store, check

LABELLED = "CREATE OR REPLACE ARRAY a AS FROM b"


def damage(path, name):
    store = Store(path)
    version = store.latest(name)
    segment = store.path / "arrays" / version.identity / f"{version.segment}.seg"
    segment.write_bytes(segment.read_bytes().replace(b"north", b"NORTH"))


@pytest.fixture
def path(tmp_path):
    """The labels of a@2 and of the model m are damaged, and b is sound."""
    with arraydb.connect(tmp_path / "db") as db:
        db["a"] = db["b"] = np.arange(1.0, 5).reshape(2, 2)
        db.sql("ALTER ARRAY b SET LABELS OF d0 = ['north', 'south']")
        db.sql(LABELLED)
        db.sql("CREATE MODEL m AS CP(b, rank => 1)")
    for name in "am":
        damage(tmp_path / "db", name)
    return tmp_path / "db"


def test_listing_and_vacuum(path):
    with arraydb.connect(path) as db:
        with pytest.raises(CorruptionError):
            db.sql("FROM a").fetchall()
        assert [row[:2] for row in db.sql("SHOW ARRAYS")] == [("a", 2), ("b", 2)]
        assert [row[:3] for row in db.sql("SHOW MODELS")] == [("m", 1, "cp")]
        assert [row[0] for row in db.sql("SHOW VERSIONS OF a")] == [1, 2]
        db.sql("VACUUM KEEP 1")
        assert [row[0] for row in db.sql("SHOW VERSIONS OF b")] == [2]


@pytest.mark.parametrize("statement", ["DROP ARRAY a", LABELLED, "ALTER ARRAY a RESTORE VERSION 1", None])
def test_ways_out(path, statement):
    with arraydb.connect(path) as db:
        if statement:
            db.sql(statement)
        else:
            db["a"] = [1, 2]
        db.sql("DROP MODEL m; VACUUM KEEP 1")
    assert check(path).ok


def test_a_replacement_does_not_rely_on_labels_that_were_damaged_after_it_read_them(path):
    with arraydb.connect(path) as db:
        db.sql(LABELLED)
        damage(path, "a")
        db.sql(f"{LABELLED}; VACUUM a KEEP 1")
    assert "a" in check(path).sound


def test_vacuum_finishes_the_others_before_it_names_an_array_that_it_cannot_compact(path):
    store = Store(path)
    for segment in (path / "arrays" / store.latest("a").identity).glob("*.seg"):
        segment.write_bytes(b"")
    with pytest.raises(CorruptionError, match=r"in 'a', segment .* is cut short"):
        store.vacuum(keep=1)
    assert len(store.versions("b")) == 1
