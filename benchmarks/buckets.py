"""A Zarr store and a published database on an S3 server on this machine, which delays every request by 30 ms."""

import json
import multiprocessing
import os
import time
import urllib.request
from contextlib import contextmanager

import dask
import numpy as np
import s3fs
import xarray
import zarr

import arraydb
from arraydb_storage.published.copying import publish
from tests.buckets import listening, s3_application, s3_environment, s3_options

from .measure import fastest, scratch_folder, seconds, table

SHAPE, CHUNKS, DELAY, LIMIT = (1000, 500, 500), (50, 125, 125), 0.03, "512MB"
SIZES = {"the store's chunks": {}, "four chunks a task": {"x": 500}}
SLICES = {
    "one chunk": np.s_[210, :99, :99],
    "8 chunks": np.s_[200:300, 125:250],
    "a map": 505,
    "a series": np.s_[:1000, 7, 7],
}


def serve(pipe):
    with listening(s3_application(), DELAY) as server:

        def counts(environ, start_response):
            if environ["PATH_INFO"] != "/counts":
                return None
            found, server.requests = json.dumps([len(server.requests), server.nbytes]).encode(), []
            start_response("200 OK", [])
            return [found]

        server.fault = counts
        pipe.send(server.url)
        time.sleep(3600)


@contextmanager
def s3_server():
    ours, theirs = multiprocessing.Pipe()
    (process := multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))).start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def traffic(url, work):
    """The requests and the bytes of some work."""
    urllib.request.urlopen(f"{url}/counts").close()
    work()
    time.sleep(0.5)
    return json.load(urllib.request.urlopen(f"{url}/counts"))


def aggregate(db, files, options, store):
    def theirs(threads, chunks):
        with dask.config.set(scheduler="threads", num_workers=threads):
            return float(xarray.open_zarr(store, storage_options=options, chunks=chunks)["v"].mean())

    def ours():
        return db.sql("SELECT avg(v) FROM read($1)", [store]).fetchall()[0][0]

    np.testing.assert_allclose(ours(), theirs(8, {}), rtol=1e-4)
    names = files.find(f"{store}/v/c")
    server = min(seconds(lambda n=n: len(files.cat(names, batch_size=n)), 1) for n in (8, 32))
    settings = {f"{n} threads, {size}": (n, chunks) for n in (4, 16) for size, chunks in SIZES.items()}
    peer, setting = fastest(settings, lambda each, repeats: seconds(lambda: theirs(*each), repeats))
    row = table("The mean of 1 GB", "arraydb (s)", "xarray on Dask (s)", "Its setting", "Fetching alone (s)")
    row(seconds(ours, 3), peer, setting, server)


def main():
    random = np.random.default_rng(0)
    factors = [random.random((side, 5), np.float32) for side in SHAPE]
    values = np.einsum("ir,jr,kr->ijk", *factors, optimize=True) + 0.1 * random.random(SHAPE, np.float32)
    with s3_server() as url, scratch_folder(4) as folder:
        os.environ.update(s3_environment(url))
        files = s3fs.S3FileSystem(**(options := s3_options(url)))
        files.call_s3("create_bucket", Bucket="bucket")
        store, published = "s3://bucket/a.zarr", "s3://bucket/lab.adb"
        dataset = xarray.Dataset({"v": (("t", "y", "x"), values)})
        dataset.to_zarr(store, storage_options=options, encoding={"v": {"chunks": CHUNKS}})
        stored = files.du(store)
        with arraydb.connect(folder / "lab.adb", storage_options=options, memory_limit=LIMIT) as db:
            if os.environ.get("ROWS", "mean") == "mean":
                aggregate(db, files, options, store)
            row = table("Bytes fetched from the Zarr store", "Work", "Requests", "Bytes / those of its chunks")
            count, nbytes = traffic(url, lambda: db.sql("FROM read($1)[200:300, 125:250]", [store]).to_numpy())
            row("a slice", count, nbytes / sum(files.du(f"{store}/v/c/{t}/1") for t in (4, 5)))
            count, nbytes = traffic(url, lambda: db.sql("CREATE MODEL m AS FROM CP(read($1), rank => 5)", [store]))
            row("CP", count, nbytes / stored)

            db.create("a", values, chunks=CHUNKS)
            row = table("A published database", "Work", "Requests", "MB")
            for work in "publishing", "publishing after a 1% append":
                count, nbytes = traffic(url, lambda: publish(folder / "lab.adb", published, options))
                row(work, count, nbytes / 1e6)
                db["a"].append(values[:10], along=0)
        count, nbytes = traffic(url, lambda: arraydb.connect(published, storage_options=options)["a"].shape)
        row("opening, and the shape of an array", count, nbytes / 1e6)

        row = table("Opening and slicing", "Slice", "arraydb (s)", "Zarr (s)", "Ratio")
        for name, box in SLICES.items():

            def ours(box=box):
                with arraydb.connect(published, storage_options=options, memory_limit=LIMIT) as far:
                    return far["a"][box]

            def theirs(concurrency, box=box):
                with zarr.config.set({"async.concurrency": concurrency}):
                    return zarr.open_array(f"{store}/v", mode="r", zarr_format=3, storage_options=options)[box]

            assert np.array_equal(ours(), theirs(10))
            times = seconds(ours), min(seconds(lambda n=n: theirs(n)) for n in (10, 32))
            row(name, *times, times[1] / times[0])
