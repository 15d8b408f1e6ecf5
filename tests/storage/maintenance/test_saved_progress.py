import numpy as np

from arraydb_storage import Checkpoint


def test_a_damaged_checkpoint_loads_whole_or_not_at_all(tmp_path):
    checkpoint, arrays = Checkpoint(tmp_path, 0), [np.arange(900.0), np.ones(2)]
    checkpoint.save("state", {"sweep": 3}, arrays)
    path = tmp_path / "state.npz"
    sound = path.read_bytes()
    shorter = sound.replace(b"(900,)", b"(100,)")
    flipped = [sound[:at] + bytes([sound[at] ^ 64]) + sound[at + 1 :] for at in range(len(sound) - 200, len(sound))]
    for data in sound, shorter, *flipped:
        path.write_bytes(data)
        saved = checkpoint.load("state")
        assert saved or data is not sound
        assert not saved or (saved[0], list(map(list, saved[1]))) == ({"sweep": 3}, list(map(list, arrays)))
