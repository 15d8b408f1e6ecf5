"""Workers read a bucket themselves, and see the version that was opened."""

import numpy as np
import pytest
import zarr

import arraydb
from arraydb_storage.published.copying import publish
from clusters import cluster

VALUES = np.random.default_rng(0).random((32, 64, 64))


def test_workers_read_a_published_database_and_a_zarr_store(db, s3, tmp_path):
    db.create("a", VALUES, chunks=(4, 64, 64))
    publish(tmp_path / "test.adb", published := f"{s3.bucket}/lab.adb", s3.options)
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(4, 64, 64))
    store, expected = s3.upload(tmp_path / "a.zarr"), arraydb.cp(VALUES, rank=2, max_iter=2, tol=0).fit
    options = {"distribute": "always", "storage_options": s3.options}
    with cluster(1) as workers, arraydb.connect(published, cluster=workers.address, **options) as far:
        for source in "a", f"read('{store}')":
            total = far.sql(f"SELECT sum(v) FROM {source}")
            assert total.fetchall()[0][0] == pytest.approx(VALUES.sum())
            model = arraydb.cp(far.sql(f"FROM {source}"), rank=2, max_iter=2, tol=0)
            assert model.fit == pytest.approx(expected, rel=1e-4)
            for stats in total.stats, model.stats:
                assert stats["tasks"] and stats["bytes_moved"] < VALUES.nbytes
        opened = far.sql(f"SELECT sum(v) FROM read('{store}')")
        s3.files.pipe_file(f"{store}/c/0/0/0", s3.files.cat_file(f"{store}/c/1/0/0"))
        with pytest.raises(arraydb.DataError, match="has changed since it was opened"):
            opened.fetchall()
