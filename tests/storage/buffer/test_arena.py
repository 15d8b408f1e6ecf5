import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

from arraydb_storage.buffer.arena import Arena


def test_freeing_a_frame_leaves_its_neighbours_alone():
    rng, arena, frames = np.random.default_rng(0), Arena(4_000_000), {}
    for byte in range(1, 100):
        frames[byte] = arena.allocate(size := int(rng.choice([1000, 300_000, 1_000_000, 5_000_000])) + byte)
        assert frames[byte].shape == (size,)
        frames[byte][:] = byte
        if len(frames) > 6:
            arena.free(frames.pop(rng.choice(list(frames))))
        assert all(frame.min() == frame.max() == own for own, frame in frames.items())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_frames_leave_the_resident_size_at_once():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    arena = Arena(1 << 30)
    frames = [arena.allocate(1_000_000) for _ in range(60)]
    for frame in frames:
        frame[:] = 1
    before = resident()
    for frame in frames[::2]:
        arena.free(frame)
    assert before - resident() > 25_000_000
