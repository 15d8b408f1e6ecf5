"""Writing and reading against Zarr, TensorStore and TileDB, with the same chunks and durability."""

import os
import shutil
from pathlib import Path
from statistics import median

import numpy as np
import tensorstore
import tiledb
import zarr

import arraydb

from .measure import scratch_folder, seconds, settle, table, timed

SHAPE, CHUNKS = (400, 400, 400), (100, 100, 100)


def lz4(shuffle):
    """Blosc's settings. We choose our own encoding, so the peers are tried with both kinds of shuffle."""
    return {"cname": "lz4", "clevel": 5, "shuffle": shuffle, "typesize": 4, "blocksize": 0}


class Ours:
    def write(self, path, x, shuffle):
        with arraydb.connect(path) as db:
            db.create("x", x, chunks=CHUNKS)

    def open(self, path):
        return arraydb.connect(path)["x"].__getitem__


class Zarr:
    def write(self, path, x, shuffle):
        codecs = zarr.codecs.BloscCodec(**lz4(shuffle)) if shuffle else None
        zarr.create_array(path, shape=x.shape, dtype=x.dtype, chunks=CHUNKS, compressors=codecs)[...] = x
        for written in (*Path(path).rglob("*"), path):  # The others make their writes durable by themselves.
            descriptor = os.open(written, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def open(self, path):
        return zarr.open_array(path).__getitem__


class TensorStore:
    def __init__(self, cache=0):
        self._cache = cache

    def write(self, path, x, shuffle):
        codecs = [{"name": "bytes"}, *[{"name": "blosc", "configuration": lz4(shuffle)}] * bool(shuffle)]
        metadata = {"codecs": codecs, "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": CHUNKS}}}
        spec = {"driver": "zarr3", "kvstore": f"file://{path}", "metadata": metadata}
        tensorstore.open(spec, create=True, shape=x.shape, dtype=x.dtype).result().write(x).result()

    def open(self, path):
        spec = {"driver": "zarr3", "kvstore": f"file://{path}"}
        if self._cache:
            spec |= {"context": {"cache_pool": {"total_bytes_limit": self._cache}}, "recheck_cached_data": False}
        array = tensorstore.open(spec).result()
        return lambda key: array[key].read().result()


class TileDb:
    def write(self, path, x, shuffle):
        dims = [tiledb.Dim(f"d{n}", (0, side - 1), CHUNKS[n], dtype=np.int64) for n, side in enumerate(x.shape)]
        first = tiledb.BitShuffleFilter() if shuffle == "bitshuffle" else tiledb.ByteShuffleFilter()
        attribute = tiledb.Attr("", x.dtype, filters=[first, tiledb.LZ4Filter()] * bool(shuffle))
        tiledb.Array.create(path, tiledb.ArraySchema(tiledb.Domain(*dims), [attribute]))
        with tiledb.open(path, "w") as array:
            array[...] = x

    def open(self, path):
        return tiledb.open(path).__getitem__


STORES = {"arraydb": Ours(), "Zarr": Zarr(), "TensorStore": TensorStore(), "TileDB": TileDb()}


def selections():
    random = np.random.default_rng(0)
    corners = random.integers(360, size=(40, 3)).tolist()
    return {
        "Planes": [(*[slice(None)] * (n % 3), int(at)) for n, at in enumerate(random.integers(400, size=12))],
        "Boxes of 40^3": [tuple(slice(at, at + 40) for at in corner) for corner in corners],
        "Points": list(map(tuple, random.integers(400, size=(200, 3)).tolist())),
    }


def write_seconds(store, path, x, shuffle):
    def once():
        shutil.rmtree(path, ignore_errors=True)
        os.sync()
        settle()
        return timed(lambda: store.write(path, x, shuffle))[0]

    return median(once() for _ in range(5))


def compare(row, label, x, shuffle, folder):
    paths = {name: str(folder / name) for name in STORES}

    def report(work, times, per=1):
        ours = times.pop("arraydb")
        theirs, peer = min((taken, name) for name, taken in times.items())
        row(label, work, 1e3 * ours / per, 1e3 * theirs / per, peer, theirs / ours)

    report("Bulk write", {name: write_seconds(store, paths[name], x, shuffle) for name, store in STORES.items()})
    for name, store in STORES.items():
        np.testing.assert_array_equal(store.open(paths[name])(np.s_[:, 7]), x[:, 7])
    report("Open and read all", {n: seconds(lambda n=n: STORES[n].open(paths[n])(...)) for n in STORES})
    readers = {name: store.open(paths[name]) for name, store in STORES.items()}
    readers["TensorStore, cached"] = TensorStore(cache=2 * x.nbytes).open(paths["TensorStore"])
    for work, keys in selections().items():
        times = {name: seconds(lambda r=read, k=keys: list(map(r, k)), 3) for name, read in readers.items()}
        cached = {name: times[name] for name in ("arraydb", "TensorStore, cached")}
        report(work, {name: times[name] for name in STORES}, len(keys))
        report(work, cached, len(keys))


def steps(random):
    """Levels below 50,000 that last 20 cells each. Packing their bits is not enough, so we use LZ4 as well."""
    return random.integers(50_000, size=(*SHAPE[:2], SHAPE[2] // 20), dtype=np.int32).repeat(20, 2)


def main():
    row = table(
        "Stores, 400^3 in chunks of 100^3", "Array", "Work", "arraydb (ms)", "Fastest peer (ms)", "Peer", "Ratio"
    )
    random = np.random.default_rng(0)
    with scratch_folder(4) as folder:
        compare(row, "float64, uncompressed", random.random(SHAPE), None, folder)
        counts = random.poisson(3, SHAPE).astype(np.int32)
        compare(row, "int32 counts, LZ4", counts, "shuffle", folder)
        compare(row, "int32 counts, bit shuffle and LZ4", counts, "bitshuffle", folder)
        compare(row, "int32 steps, LZ4", steps(random), "shuffle", folder)
