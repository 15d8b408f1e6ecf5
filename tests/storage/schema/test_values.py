import numpy as np
import pytest

from arraydb_storage import DataError
from arraydb_storage.schema.values import cast_exactly, sum_of_squares


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, "u1"),
        (-1, "u8"),
        (2**63, "i8"),
        (0.5, "i4"),
        (np.nan, "i4"),
        (2, "?"),
        (1e300, "f4"),
        (2**53 + 1, "f8"),
        (1j, "f8"),
        ("1", "f8"),
        (None, "f8"),
    ],
)
def test_a_cast_that_changes_a_value_is_refused(value, dtype):
    with pytest.raises(DataError, match="cannot be held"):
        cast_exactly(np.array([value]), np.dtype(dtype))


@pytest.mark.parametrize(("value", "dtype"), [(255, "u1"), (3.0, "i2"), (1, "?"), (0.1, "f4"), (np.inf, "f4")])
def test_a_cast_that_keeps_a_value_is_made(value, dtype):
    assert cast_exactly(np.array([value]), np.dtype(dtype)).tobytes() == np.array([value], dtype).tobytes()


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8"])
def test_the_sum_of_squares_does_not_overflow_its_type(dtype):
    values = np.random.default_rng(0).integers(0, 256, 20_001).astype(dtype)
    assert sum_of_squares(values) == sum(int(value) ** 2 for value in values)


@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "i4", "u4", "i8"])
@pytest.mark.parametrize("count", [0, 511, 512, 2000])
def test_a_known_magnitude_does_not_change_the_sum_of_squares(dtype, count):
    for largest in 0, 7, 8, 11, 12, 127, 2047, 2048, 2896, 2897, 2**27 - 1, 2**27:
        if largest <= np.iinfo(dtype).max:
            values = np.full(count, largest if dtype[0] == "u" else -largest, dtype)
            assert sum_of_squares(values, largest) == pytest.approx(count * largest**2, rel=1e-14)
