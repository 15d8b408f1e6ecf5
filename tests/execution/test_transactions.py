import logging
import subprocess
import sys
import threading

import numpy as np
import pytest

import arraydb
from arraydb import ConflictError, DataError, QueryError, dbapi
from arraydb_storage import backup, check
from arraydb_storage.versions import write_lock

SETUP = "CREATE ARRAY a (chunks [2]) AS build(<v: int64> [i=0:5], 10); CREATE ARRAY b AS FROM a"


@pytest.fixture
def path(tmp_path):
    with arraydb.connect(tmp_path / "test.adb") as db:
        db.sql(SETUP)
    return tmp_path / "test.adb"


def state(db):
    return {name: db.sql(f"FROM {name}").fetchall() for name in db}


def segments(path):
    return sorted(path.glob("arrays/*/*.seg"))


WORK = """
    UPDATE a SET v = v - 1 WHERE i = 0; DELETE FROM a WHERE i BETWEEN 2 AND 3; UPDATE a SET v = v * 2 WHERE i < 2;
    CREATE ARRAY c <n: int32> [who=0:*]; INSERT INTO c VALUES ('bo', 1); INSERT INTO c VALUES ('al', 2);
    RENAME b TO old; UPDATE old SET v = 3; CREATE ARRAY b AS SELECT v + 1 AS v FROM a; CREATE VIEW w AS FROM old;
    CREATE ARRAY gone AS FROM a; DROP ARRAY gone; ALTER ARRAY old RESTORE VERSION 1; UPDATE old SET v = 4 WHERE i = 5;
    CREATE MODEL m AS CP(build(<v: double> [i=1:3; j=1:3], i * j), rank => 1)
"""


@pytest.mark.served_too
def test_a_transaction_does_what_its_statements_do(db):
    with arraydb.connect() as plain:
        plain.sql(f"{SETUP}; {WORK}")
        expected = state(plain)
    db.sql(SETUP)
    before = state(db)
    db.sql(f"BEGIN; {WORK}")
    assert state(db) == expected
    db.sql("ROLLBACK")
    assert state(db) == before
    with db.transaction():
        db.sql(WORK)
    assert state(db) == expected and [db[name].version for name in ("a", "b", "c", "old")] == [2, 1, 1, 2]
    assert db.sql("SELECT sum(v) FROM a@1").fetchall() == [(60,)]


def test_what_was_committed_survives_vacuum_a_backup_and_a_lost_catalog(path, tmp_path):
    with arraydb.connect(path) as db:
        db.sql(f"BEGIN; {WORK}; COMMIT; VACUUM")
        expected = state(db)
    assert check(path).ok and backup(path, tmp_path / "copy.adb").ok
    (tmp_path / "copy.adb/catalog.mdb").unlink()
    assert not backup(tmp_path / "copy.adb", tmp_path / "salvaged.adb", salvage=True).damaged
    with arraydb.connect(tmp_path / "salvaged.adb") as db:
        assert state(db) == expected


def test_others_see_nothing_before_the_commit_and_the_transaction_keeps_its_snapshot(path):
    with arraydb.connect(path) as one, arraydb.connect(path) as other:
        with one.transaction():
            one["a"][0] = 1
            one["new"] = np.arange(3)
            other.sql("UPDATE b SET v = 7; CREATE ARRAY later AS FROM b; RENAME b TO moved; VACUUM moved")
            assert other["a"][0] == 10 and "new" not in other
            assert one["b"][0] == 10 and one["a"][0] == 1 and list(one) == ["a", "b", "new"]
        assert other["a"][0] == 1 and other["new"][:].tolist() == [0, 1, 2] and one["moved"][0] == 7


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("UPDATE a SET v = 1", "UPDATE a SET v = v + 1"),
        ("BEGIN; UPDATE a SET v = 1", "UPDATE a SET v = v + 1"),
        ("UPDATE a SET v = 1", "DROP ARRAY a"),
        ("DROP ARRAY a", "UPDATE a SET v = 2"),
        ("DROP ARRAY a", "CREATE ARRAY c AS FROM a"),
        ("UPDATE a SET v = 1; VACUUM a KEEP 1", "CREATE ARRAY c AS FROM a"),
        ("CREATE ARRAY c AS FROM a", "CREATE ARRAY c AS FROM b; COMMIT"),
    ],
)
def test_a_conflict_undoes_the_whole_transaction(path, theirs, ours):
    with arraydb.connect(path) as one, arraydb.connect(path) as other:
        one.sql("BEGIN; UPDATE b SET v = 0")
        other.sql(theirs)
        with pytest.raises(ConflictError):
            one.sql(ours)
        with pytest.raises(QueryError, match=r"nothing was committed|needs an open"):
            one.sql("COMMIT")
        assert one["b"][0] == 10


def test_a_drop_by_another_writer_fails_the_commit(path):
    with arraydb.connect(path) as one, arraydb.connect(path) as other:
        with pytest.raises(ConflictError), one.transaction():
            one.sql("UPDATE b SET v = 0; UPDATE a SET v = 0")
            del other["a"]
        assert list(one) == ["b"] and one["b"][0] == 10


def test_a_single_write_does_not_wait_for_a_transaction_for_ever(path, monkeypatch):
    monkeypatch.setattr(write_lock, "PATIENCE_SECONDS", 0.05)
    with arraydb.connect(path) as one, arraydb.connect(path) as other, one.transaction():
        one.sql("UPDATE a SET v = 0; CREATE ARRAY c AS FROM a")
        for text in ("UPDATE a SET v = 1", "VACUUM"):
            with pytest.raises(ConflictError, match="open transaction"):
                other.sql(text)
        assert one["c"][0] == 0


@pytest.mark.served_too
def test_a_failed_write_undoes_the_transaction_and_a_failed_query_does_not(db):
    db.sql(f"{SETUP}; BEGIN; UPDATE a SET v = 0")
    with pytest.raises(QueryError):
        db.sql("SELECT nothing FROM a")
    assert db["a"][0] == 0
    with pytest.raises(DataError):
        db.sql("UPDATE b SET v = v * 9223372036854775807")
    with pytest.raises(QueryError, match="end it with ROLLBACK"):
        db.sql("UPDATE b SET v = 1")
    db.sql("ROLLBACK")
    assert db["a"][0] == db["b"][0] == 10


def test_a_rollback_leaves_no_files_and_no_labels(path):
    with arraydb.connect(path) as db:
        db.sql("CREATE ARRAY c <n: int32> [who=0:*]; INSERT INTO c VALUES ('al', 1)")
        before = segments(path)
        seen = db.sql("BEGIN; INSERT INTO c VALUES ('bo', 2), ('cy', 3); CREATE ARRAY d AS FROM c; FROM d")
        db.sql("ROLLBACK")
        assert seen.fetchall()[-1] == ("cy", 3)
        del seen
        assert segments(path) == before
        assert db.sql("INSERT INTO c VALUES ('di', 4); FROM c").fetchall() == [("al", 1), ("di", 4)]


def test_writes_that_are_never_committed_are_not_lost_in_silence(path, caplog):
    with caplog.at_level(logging.WARNING), arraydb.connect(path) as db:
        db.sql("BEGIN; UPDATE a SET v = 0")
    assert "without COMMIT" in caplog.text
    program = f"import arraydb; db = arraydb.connect({str(path)!r}); db.sql('BEGIN; UPDATE a SET v = 0')"
    for arguments in (["-c", program], ["-m", "arraydb", path, "-c", "BEGIN; UPDATE a SET v = 0"]):
        assert "without COMMIT" in subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stderr
    with arraydb.connect(path) as db:
        assert db["a"][0] == 10


def test_concurrent_transfers_lose_no_update(path):
    totals = set()

    def transfer(source, target):
        with arraydb.connect(path) as db:
            done = 0
            while done < 8:
                try:
                    with db.transaction():
                        totals.add(int(db["a"][0] + db["b"][0]))
                        db[source][0] = db[source][0] - 1
                        db[target][0] = db[target][0] + 1
                    done += 1
                except ConflictError:
                    pass

    threads = [threading.Thread(target=transfer, args=pair) for pair in ("ab", "ab", "ba")]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    with arraydb.connect(path) as db:
        assert totals == {20} and (db["a"][0], db["b"][0]) == (2, 18)


@pytest.mark.served_too
def test_executemany_is_one_write(db):
    db.sql(SETUP)
    with pytest.raises(arraydb.Error):
        db.cursor().executemany("INSERT INTO a VALUES (?, ?)", [(0, 1), (1, "x")])
    db.cursor().executemany("INSERT INTO a VALUES (?, ?)", [(2, 1), (3, 2), (5, 3)])
    assert db["a"].version == 2 and db["a"][:].tolist() == [10, 10, 1, 2, 10, 3]


def test_pep_249_without_autocommit(path):
    with arraydb.connect(path) as other:
        with dbapi.connect(path, autocommit=False) as connection:
            connection.cursor().execute("UPDATE a SET v = 1")
            connection.rollback()
            connection.cursor().executemany("UPDATE a SET v = v + ?", [(1,), (2,)])
            assert other["a"][0] == 10
            connection.commit()
            assert other["a"][0] == 13
            connection.cursor().execute("UPDATE b SET v = 2")
        assert other["b"][0] == 2
