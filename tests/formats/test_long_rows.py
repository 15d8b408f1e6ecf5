"""Long texts and very many columns are read, sorted, grouped and written in batches of few bytes."""

import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arraydb
from arraydb import DataError

LIMIT = 8_000_000
ROWS = 1200
TEXTS = [f"{n * 7919 % ROWS:04}" * 2500 for n in range(ROWS)]
"""12 MB in all."""


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with arraydb.connect(memory_limit=LIMIT) as connection:
        yield connection


def write_ipc(new, compression):
    def write(table, path):
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table)

    return write


def notes(texts):
    return pa.table({"n": range(ROWS), "note": texts, "kind": pa.array(["a", None] * (ROWS // 2)).dictionary_encode()})


@pytest.mark.parametrize("texts", [TEXTS, ["", *TEXTS[:1] * (ROWS - 1)]], ids=["distinct", "repeated"])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", lambda table, path: pq.write_table(table, path, write_batch_size=64)),
        ("a.arrow", write_ipc(pa.ipc.new_file, None)),
        ("a.arrow", write_ipc(pa.ipc.new_file, "lz4")),
        ("a.arrows", write_ipc(pa.ipc.new_stream, "zstd")),
    ],
)
def test_reading(db, texts, name, write):
    write(table := notes(texts), name)
    before, done = pa.total_allocated_bytes(), 0
    for batch in db.sql(f"FROM '{name}'").to_arrow_reader():
        assert pa.total_allocated_bytes() - before < LIMIT
        assert batch.to_pydict() == table.slice(done, len(batch)).to_pydict()
        done += len(batch)
    assert done == ROWS


def test_a_large_batch_that_is_cut_off(db):
    write_ipc(pa.ipc.new_stream, "lz4")(notes(TEXTS), "a.arrows")
    Path("a.arrows").write_bytes(Path("a.arrows").read_bytes()[:-5000])
    with pytest.raises(DataError, match="cut off"):
        db.sql("SELECT count(note) FROM 'a.arrows'").fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT note, count(*) FROM 'a.parquet' GROUP BY note ORDER BY note",
        "SELECT max(note) FROM 'a.parquet' GROUP BY n ORDER BY 1",
    ],
)
def test_sorting_and_grouping(db, query):
    pq.write_table(notes(TEXTS), "a.parquet")
    result, expected = db.sql(query), sorted(TEXTS)
    db.sql("SELECT max(n::text) FROM 'a.parquet'").fetchall()  # The imports are not to be counted.
    tracemalloc.start()
    try:
        assert all(row[0] == text for row, text in zip(result, expected, strict=True))
        assert tracemalloc.get_traced_memory()[1] < LIMIT
    finally:
        tracemalloc.stop()


def test_a_long_label_is_not_copied_into_every_row_at_once(db):
    db.create("x", np.ones((1, ROWS))).set_labels(0, TEXTS[:1])
    assert max(batch.nbytes for batch in db.sql("FROM x").to_arrow_reader()) < LIMIT / 8
    db.sql("COPY x TO 'a.parquet'")
    file = pq.ParquetFile("a.parquet")
    assert max(file.read_row_group(n).nbytes for n in range(file.num_row_groups)) < LIMIT / 4


def test_many_columns_are_read_some_at_a_time(db):
    table = pa.table({f"c{n}": np.random.default_rng(n).random(50_000) for n in range(24)})
    pq.write_table(table, "a.parquet")
    assert db.sql("FROM 'a.parquet'").to_arrow() == table
