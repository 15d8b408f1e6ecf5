import json
import os
import struct

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from arraydb_storage import Block, BufferPool, CorruptionError, Schema, Vector

VALUES = np.random.default_rng(0).random((400, 401))


@pytest.fixture
def segment(store, reservation):
    with store.create("x", Schema.of(VALUES.shape, chunks=VALUES.shape)) as writer:
        writer.write(reservation, VALUES)
    (path,) = store.path.rglob("*.seg")
    return path


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_the_file_has_the_documented_format(segment):
    data, raw = segment.read_bytes(), VALUES.astype("<f8").tobytes()
    pieces = [(64 + at, raw[at : at + 32768]) for at in range(0, len(raw), 32768)]
    table = b"".join(struct.pack("<QQQ", at, len(piece), xxh3_64_intdigest(piece, at)) for at, piece in pieces)
    assert data.startswith(b"ADBSEGMT".ljust(64, b"\0") + raw + table)
    length, checksum, magic = struct.unpack("<QQ8s", data[-24:])
    record = data[-24 - length : -24]
    assert (checksum, magic) == (xxh3_64_intdigest(record), b"ADBCOMMT")
    assert json.loads(record[8 : 8 + int.from_bytes(record[:8], "little")])["name"] == "x"


@pytest.mark.parametrize("capacity", [1_000_000, 100_000_000], ids=["in pieces", "whole"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.unlink, "missing"),
        (lambda path: os.truncate(path, 0), "cut short"),
        (lambda path: os.truncate(path, VALUES.nbytes - 1), "cut short"),
        (lambda path: flip(path, 0), "header"),
        (lambda path: flip(path, 20), "checksum"),
        (lambda path: flip(path, 64), "checksum"),
        (lambda path: flip(path, 64 + VALUES.nbytes + 1), "checksum"),
        (lambda path: flip(path, 64 + VALUES.nbytes + 15), "checksum"),
        (lambda path: flip(path, 700_001), "checksum"),
        (lambda path: flip(path, VALUES.nbytes - 1), "checksum"),
    ],
)
def test_damage_is_reported(store, segment, capacity, damage, message):
    damage(segment)
    with pytest.raises(CorruptionError, match=message):
        store.snapshot("x").column().read(BufferPool(capacity).reserve())


def test_a_small_pool_reads_only_the_pieces_that_it_needs(store, segment):
    flip(segment, 64)
    reservation = BufferPool(1_000_000).reserve()
    row = store.snapshot("x").column().read(reservation, (range(399, 400), range(401)))
    assert (row == VALUES[399]).all()
    assert reservation.counters.bytes_read < VALUES.nbytes / 8


@pytest.mark.parametrize("capacity", [1_000_000, 100_000_000], ids=["in pieces", "whole"])
@pytest.mark.parametrize("density", [0.1, 0.9], ids=["sparse", "dense"])
@pytest.mark.parametrize("compress", [True, False], ids=["compressed", "plain"])
def test_damage_to_any_stream_is_reported(store, reservation, capacity, density, compress):
    box, values = tuple(map(range, VALUES.shape)), (VALUES * 1000).astype(int) % 7
    with store.create("x", Schema.of(VALUES.shape, "int64", chunks=VALUES.shape)) as writer:
        writer.compress = compress
        writer.write_chunk((0, 0), [Block.dense(box, {0: Vector(values, values == 0)}, density > VALUES)], reservation)
    (path,), part = store.path.rglob("*.seg"), store.snapshot("x").cells()
    chunk = part.index.get((0, 0))
    assert (chunk.sparse, len(list(chunk.streams()))) == (density < 0.5, 3)
    assert (chunk.columns[0].values.stored < chunk.columns[0].values.length / 4) == compress
    for _, stream in chunk.streams():
        for offset in filter(None, [stream.address, stream.address + 1000, stream.table]):
            flip(path, offset)
            with pytest.raises(CorruptionError):
                part.read(box, [0], BufferPool(capacity).reserve(), lambda block: None)
            flip(path, offset)
    part.read(box, [0], BufferPool(capacity).reserve(), lambda block: None)
