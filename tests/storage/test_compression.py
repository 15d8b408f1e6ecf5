import numpy as np
import pytest

from arraydb_storage.compression import compress, decompress


@pytest.mark.parametrize("count", [1, 8, 13, 16])
@pytest.mark.parametrize(("width", "needed"), [(2, 1), (4, 1), (4, 2), (8, 1), (8, 5)])
def test_noise_in_the_low_bytes_takes_just_their_room(count, width, needed):
    words = np.random.default_rng(0).integers(256**needed, size=(count, 32768 // width), dtype=f"u{width}")
    packed, back = compress(words.view(np.uint8), width, 0.7), np.ones_like(words)
    decompress(list(map(memoryview, packed)), width, back.reshape(-1).view(np.uint8))
    assert (back == words).all() and max(map(len, packed)) < 32768 * needed / width + 256


def test_one_noisy_piece_does_not_keep_the_others_from_shrinking():
    words = np.ones((16, 8192), "u4")
    words[0] = np.random.default_rng(0).integers(256, size=8192)
    assert max(map(len, compress(words.view(np.uint8), 4, 0.7)[1:])) < 256
