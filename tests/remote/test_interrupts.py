"""An interrupt between two statements of one call stops the rest, on a folder and on a server."""

import pytest

import arraydb
from arraydb import dbapi
from serving import serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("interrupts") / "lab.adb") as running:
        yield running


@pytest.fixture(params=["embedded", "remote"])
def db(request, server):
    with arraydb.connect() if request.param == "embedded" else arraydb.connect(server.url, token=server.token) as db:
        db.sql("CREATE OR REPLACE ARRAY e <v: int32> [i=0:9]")
        yield db


def test_an_interrupt_stops_executemany(db):
    def parameters():
        for number in range(10):
            if number == 3:
                db.interrupt()
            yield [number]

    with pytest.raises(dbapi.OperationalError, match="cancelled"):
        db.cursor().executemany("INSERT INTO e VALUES (?, 1)", parameters())
    db.cursor().executemany("INSERT INTO e VALUES (?, 1)", [[8], [9]])
    assert db.sql("SELECT i FROM e").fetchall() == [(8,), (9,)]


def test_an_interrupt_stops_a_script(db):
    script = db.script("INSERT INTO e VALUES (0, 1); INSERT INTO e VALUES (1, 1)")
    next(script)
    db.interrupt()
    with pytest.raises(arraydb.CancelledError):
        next(script)
    assert db.sql("FROM e").fetchall() == [(0, 1)]
