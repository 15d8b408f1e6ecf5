"""A small database that uses every feature of the format. Its values are formulas, so that a test can state them.

`python -m campaigns.specimen` packs it into `ARCHIVE`, unless that exists. The archive of a released format is never
made again: it stands for the databases that users have.
"""

import hashlib
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import arraydb
from arraydb_storage import FORMAT_VERSION, Attribute, Block, BufferPool, Dimension, Labels, Schema, Store, Vector
from arraydb_storage.schema.label_placement import PlacedLabels, attached
from arraydb_storage.schema.types import DTYPES, NUMBERS

ARCHIVE = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz")
TIMES = "date", "timestamp", "timestamp_ns", "timestamp_360_day", "timestamp_noleap"
LATER_TIMES = "timestamp_julian", "timestamptz[Asia/Tokyo]", "interval", "interval_ns"
"""Format 2 added these."""
PIECES = 33_000
"""Bytes enough for a stream with a table."""


def unpack(folder, archive=ARCHIVE):
    """The path of a new copy in `folder`."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder / "specimen"


def build(path):
    store, memory = Store(path), BufferPool(1 << 25).reserve()
    for write in _types, _labels, _streams, _sparse, _growing, _layers, _history, _models, _tables, _dropped:
        write(store, memory)


def _types(store, memory):
    """Every type of attribute and of label, NULLs, a default, an empty cell, and metadata that overflows its page."""
    labels = [Labels(f"as_{type}", type, np.arange(4).astype(DTYPES[type])) for type in (*TIMES, "float64", "bool")]
    own = Labels("", "text", np.array(["a", "", "ü", "雪"], object))
    attributes = tuple(Attribute(type, type, default=7 if type == "int8" else None) for type in NUMBERS)
    schema = Schema((Dimension("i", 4, start=-2, labels=(own, *labels)),), attributes, (4,))
    with store.create("Types ü", schema, metadata={"note": "n" * 3000, "nested": [1, {"a": None}]}) as writer:
        writer.write(memory, *[[0, 1, np.nan]] * len(NUMBERS), box=(range(3),))
    with store.create("scalar", Schema.of(())) as writer:
        writer.write(memory, 2.5)
    with store.create("empty", Schema.of((3, 2))):
        pass


def _labels(store, memory):
    """What format 2 added: labels of two dimensions and of none, bounds, NULL labels, and metadata for each."""
    null = np.array([False, True])
    placed = [
        *(PlacedLabels(Labels(f"as_{n}", t, np.arange(2).astype(DTYPES[t])), (0,)) for n, t in enumerate(LATER_TIMES)),
        PlacedLabels(Labels.of("count", "int8", Vector(np.array([5, 0], "i1"), null)), (0,)),
        PlacedLabels(Labels("lat", "float64", np.arange(6.0).reshape(3, 2), metadata={"units": "degrees"}), (1, 0)),
        PlacedLabels(Labels("edges", "int64", np.arange(6).reshape(3, 2), None, {}, ("", "end"), False), (1,)),
        PlacedLabels(Labels("site", "text", np.array("lake", object)), ()),
    ]
    dimensions, attributes = attached(placed, [Dimension("y", 2), Dimension("x", 3)], [Attribute(metadata={"a": 1})])
    with store.create("labelled", Schema(dimensions, attributes, (2, 3))) as writer:
        writer.write(memory, np.ones((2, 3)))


def _streams(store, memory):
    """Several pieces, compressed in the first chunk and plain in the second; and pieces with packed bits."""
    with store.create("streams", Schema.of((2, PIECES), "uint8", chunks=(1, PIECES))) as writer:
        for row in range(2):
            writer.compress = row == 0
            writer.write(memory, [np.arange(PIECES) // 1000 + row], box=(range(row, row + 1), range(PIECES)))
    with store.create("packed", Schema.of((2, 1024), "uint32", chunks=(1, 1024))) as writer:
        writer.write(memory, packed_values())


def packed_values():
    """Planes of 0, 1, 2 and 4 bits. LZ4 shrinks the second row further, but not the first."""
    noise = np.frombuffer(hashlib.shake_128().digest(1024), np.uint8).astype(np.uint32)
    values = noise & 1 | (noise >> 1 & 3) << 16 | (noise >> 4) << 24
    return np.stack([values, np.sort(values)])


def _sparse(store, memory):
    """Offsets of 8 bytes, and more than one fence."""
    at = np.arange(1100)
    with store.create("sparse", Schema.of((10**6, 10**6), "int16", chunks=(10**6, 10**6))) as writer:
        writer.write_chunk((0, 0), [Block(at.shape, {0: Vector(at % 9)}, listed=(at * 900, at))], memory)


def _growing(store, memory):
    """An unbounded dimension that outgrows a written chunk, with labels in two runs."""

    def schema(length):
        labels = Labels("", "int64", np.arange(length) * 10)
        return Schema((Dimension("t", length, unbounded=True, labels=(labels,)),), (Attribute(),), (4,))

    with store.create("growing", schema(6)) as writer:
        writer.write(memory, np.arange(6))
    with store.update("growing") as writer:
        writer.alter(schema(8))
    with store.update("growing") as writer:
        writer.alter(schema(9))
        writer.write(memory, [8], box=(range(8, 9),))


def _layers(store, memory):
    """A chunk with a layer that extends it, a dense layer over it, and one of listed cells."""

    def schema(length):
        return Schema((Dimension("t", length, unbounded=True), Dimension("x", 2048)), (Attribute(),), (8, 2048))

    with store.create("layered", schema(2)) as writer:
        writer.write(memory, np.zeros((2, 2048)))
    with store.update("layered") as writer:
        writer.alter(schema(3))
        writer.write(memory, np.ones((1, 2048)), box=(range(2, 3), range(2048)))
    for value, step in (2, 1), (3, 2):
        with store.update("layered") as writer:
            writer.write(memory, np.full((2, 2), value), box=(range(1, 3), range(0, 2 * step, step)))


def _history(store, memory):
    """A replacement, a restoration, an erasure, discarded versions, a compacted segment and a rename."""
    with store.create("before", Schema.of((16, 4), chunks=(1, 4))) as writer:
        writer.write(memory, np.arange(64).reshape(16, 4))
    with store.create("before", Schema.of((2,), "bool"), replace=True) as writer:
        writer.write(memory, [True, False])
    store.restore("before", 1)
    with store.update("before") as writer:
        writer.write(memory, -np.ones((8, 4)), box=(range(8), range(4)))
    for row in 15, 14:
        with store.update("before") as writer:
            writer.write_chunk((row, 0), [Block.dense((range(row, row + 1), range(4)), {})], memory, erase=True)
    store.vacuum("before", keep=2)
    store.rename("before", "history")
    with store.update("history") as writer:
        writer.write(memory, [[99]], box=(range(1), range(1)))
    store.rename("history", "History")


def _models(store, memory):
    with arraydb.connect(store.path, threads=1) as db:
        db["cube"] = np.einsum("i,j,k->ijk", [1.0, 2], [1.0, 2, 3], [1.0, 4])
        db.sql("CREATE MODEL cp AS CP(cube, rank => 1)")
        db.sql("CREATE MODEL tucker AS TUCKER(cube, rank => [1, 1, 1])")


def _tables(store, memory):
    """Tables, a view, and attributes of text and times, from one transaction."""
    with arraydb.connect(store.path, threads=1) as db, db.transaction():
        db.sql("""CREATE TABLE log (i int, word text, day date);
                  INSERT INTO log VALUES (0, '雪', '2024-02-29'), (1, NULL, NULL);
                  CREATE ARRAY words (dims ['i']) AS FROM log;
                  CREATE VIEW same AS FROM words;
                  CREATE TABLE compact AS SELECT i % 3 AS n, 'word ' || (i % 2) AS word FROM range(20000) AS r(i)""")


def _dropped(store, memory):
    """A reader keeps the files of a dropped array, whose name is then taken again."""
    with store.create("again", Schema.of((2,))) as writer:
        writer.write(memory, [1, 2])
    with store.snapshot("again").lease:
        store.drop("again")
        with store.create("again", Schema.of((1,))) as writer:
            writer.write(memory, [3])


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "x:xz") as archive:
        build(Path(folder, "db"))
        archive.add(Path(folder, "db"), "specimen", filter=_anonymous)
