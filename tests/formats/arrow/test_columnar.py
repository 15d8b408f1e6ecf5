from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arraydb_storage import DataError
from formats.files import gridded, load, new_run, rows, save, table


def write_ipc(new):
    def write(data, path):
        with new(path, data.schema) as writer:
            writer.write_table(data, 1)

    return write


@pytest.mark.parametrize(
    ("name", "write"),
    [("x.parquet", pq.write_table), ("x.feather", write_ipc(pa.ipc.new_file)), ("x.ipc", write_ipc(pa.ipc.new_stream))],
)
def test_only_wanted_columns_are_read(tmp_path, name, write):
    when = [datetime(2020, 1, 1, tzinfo=UTC), None]
    columns = {"nested": [[1], [2]], "user": pa.array(["a", None]).dictionary_encode(), "when": when, "n": [None, 0]}
    write(pa.table(columns), tmp_path / name)
    found = load(tmp_path / name)
    assert found.schema is None and found.table.types[1:] == ("text", "timestamptz[UTC]", "int64")
    assert sum(batch.shape[0] for batch in found.table.batches([], new_run())) == 2
    first = next(found.table.batches([3, 1, 2], new_run())).vectors
    assert (first[1].values[0], first[2].values[0], first[3].null[0]) == ("a", np.datetime64("2020-01-01"), True)
    with pytest.raises(DataError, match=f"{name}.*'nested'"):
        rows(found)


@pytest.mark.parametrize("times", [["2001-02-30 12:00:00", None], [None], []])
def test_model_times_are_text_to_other_programs(tmp_path, times):
    path = save(table(t=("timestamp_360_day", times)), tmp_path / "x.parquet")
    assert pq.read_table(path)["t"].to_pylist() == times
    assert load(path).table.types == ("timestamp_360_day",) and rows(load(path)) == [(each,) for each in times]


def test_a_schema_that_no_longer_fits_the_columns_is_ignored(tmp_path):
    path = save(gridded(np.ones((2, 2))), tmp_path / "x.parquet")
    pq.write_table(pq.read_table(path).drop_columns("d0"), path)
    assert load(path).schema is None and load(path).names == ("d1", "v")
