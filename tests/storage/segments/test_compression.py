import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from arraydb_storage import BufferPool, CorruptionError, Schema
from arraydb_storage.segments import stream
from arraydb_storage.segments.compression import compress, decompress


def restored(pieces, like):
    guarded = np.full(like.nbytes + 16, 0xAA, np.uint8)
    decompress(list(map(memoryview, pieces)), like.itemsize, guarded[8:-8])
    assert (guarded[:8] == 0xAA).all() and (guarded[-8:] == 0xAA).all()
    return guarded[8:-8].view(like.dtype).reshape(like.shape)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
@pytest.mark.parametrize("count", [1, 7, 12, 1002, 4096])
def test_any_bits_come_back(width, count):
    rng = np.random.default_rng(0)
    for _ in range(30):
        mask = rng.choice(np.array([0, 0, 1, 2, 3, 9, 15, 16, 255], np.uint8), width).view(f"<u{width}")
        values = rng.integers(256, size=(3, count * width), dtype=np.uint8).view(mask.dtype) & mask
        for each in values, np.sort(values):
            assert_array_equal(restored(compress(each.view(np.uint8), width, 0.7), each), each)


def test_a_piece_has_the_documented_format():
    low, high = np.random.default_rng(0).integers([[16], [256]], size=(2, 512), dtype=np.uint32)
    (piece,) = compress((low | high << 16).view(np.uint8)[None], 4, 0.7)
    assert list(piece) == [0, 4, 0, 8, 0, *(low[:256] | low[256:] << 4), *high]
    (piece,) = compress(np.full(512, 0x0301, "<u2").view(np.uint8)[None], 2, 0.7)
    assert piece[:3] == bytes([1, 1, 2]) and pa.decompress(piece[3:], 192, "lz4_raw").to_pybytes() == b"\xff" * 192


@pytest.mark.parametrize("dtype", ["u1", "<i2", "<f4", "<i8"])
def test_pieces_of_format_1_are_read(dtype):
    values = (np.arange(3 * 4096).reshape(3, -1) // 50 - 9).astype(dtype)
    planes = [each.view(np.uint8).reshape(4096, -1).T.tobytes() for each in values]
    assert_array_equal(restored([pa.compress(each, "lz4_raw", asbytes=True) for each in planes], values), values)


@pytest.mark.parametrize("capacity", [1_000_000, 100_000_000], ids=["in pieces", "whole"])
def test_a_stream_may_mix_every_kind_of_piece(store, capacity):
    rng, run = np.random.default_rng(0), 1 << 18
    parts = rng.poisson(3, run), np.arange(run) // 99, rng.integers(-(2**31), 2**31, 30_000), np.zeros(300_001)
    values = np.concatenate(parts).astype(np.int32)
    with store.create("x", Schema.of(values.shape, "int32", chunks=values.shape)) as writer:
        writer.write(BufferPool(200_000_000).reserve(), values)
    snapshot = store.snapshot("x")
    assert snapshot.cells().index.get((0,)).columns[0].values.stored < values.nbytes / 10
    assert_array_equal(snapshot.column().read(BufferPool(capacity).reserve()), values)


@pytest.mark.parametrize(
    "piece", [b"", b"\0", b"\2\x08\0x", b"\0\3\0x", b"\0\x08\0short", b"\1\x08\0\xff\xff", b"\xff\xff\xff"]
)
def test_a_malformed_piece_with_a_sound_checksum_is_reported(store, reservation, monkeypatch, piece):
    monkeypatch.setattr(stream, "compress", lambda pieces, *_: [piece, b"\0\0\0"][: len(pieces)])
    with store.create("x", Schema.of((1 << 15,), "int16", chunks=(1 << 15,))) as writer:
        writer.write(reservation, np.ones(1 << 15))
    with pytest.raises(CorruptionError, match="malformed"):
        store.snapshot("x").column().read(reservation)
