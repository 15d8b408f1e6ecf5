import numpy as np
import pyarrow as pa
import pytest

from arraydb_operators.kernels.text_table import TextTable


def numbers(table, texts, skipped=0):
    _, offsets, data = pa.array(texts, pa.string()).buffers()
    return table.numbers(np.frombuffer(offsets, np.int32)[skipped : len(texts) + 1], np.frombuffer(data, np.uint8))


def test_texts_are_numbered_as_by_a_dict():
    random, table, known = np.random.default_rng(0), TextTable(), {}
    alike = ["a" * length + end for length in range(34) for end in ("", "\0", "\0\0", "b", "é")]
    pool = np.array([*alike, *(f"user{n}" * (n % 5) for n in range(9000))], object)
    for size in (1, 3, 500, 20_000, 20_000):
        texts = ["skipped", *random.choice(pool, size)]
        assert numbers(table, texts, 1).tolist() == [known.setdefault(each, len(known)) for each in texts[1:]]
    assert table.count == len(known) and table.data[: table.offsets[-1]].tobytes().decode() == "".join(known)


@pytest.mark.parametrize("offsets", [[0, 99, 3], [0, 2, 1, 3], [0, 99]])
def test_offsets_outside_the_buffer_are_refused(offsets):
    with pytest.raises(ValueError, match="outside its buffer"):
        TextTable().numbers(np.array(offsets, np.int32), np.zeros(3, np.uint8))
