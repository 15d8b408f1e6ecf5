"""Conversions and summaries of the values in a chunk: exact casts, a check of text, and the sum of squares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError

Values = NDArray[Any]
_ROW_CELLS = 1 << 9


def cast_exactly(values: Values, dtype: np.dtype[Any]) -> Values:
    """`values` as `dtype`. A float may be rounded to a narrower float; any other change of value is refused."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biuf":
        raise DataError(f"{values.dtype.name} values cannot be held as {dtype.name}")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if dtype.kind == "f" and values.dtype.kind == "f":
            lost = np.isinf(cast) & ~np.isinf(values)
        else:
            # The round trip finds rounding; the plain comparison finds a wrapped sign.
            lost = (cast.astype(values.dtype) != values) | (cast != values)
    if lost.any():
        value = values[lost].flat[0]
        raise DataError(f"{'NULL' if value != value else value} cannot be held as {dtype.name}")
    return cast


def check_unicode(text: str) -> None:
    """Refuse half of a surrogate pair, which Python's text may hold but UTF-8 and Arrow cannot."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DataError(f"the text holds {text[error.start]!a}, which is not a character; check its encoding") from None


def sum_of_squares(values: Values, largest: float | None = None) -> float:
    """Return the sum of squares, computed in float64. It is NaN or infinite if any value is.

    If the `largest` magnitude is given and is small, integers are not converted until they are summed in short rows.
    """
    flat = values.ravel("K")
    if largest is not None and flat.dtype.kind in "iu" and largest**2 * _ROW_CELLS <= np.iinfo(flat.dtype).max:
        rows = flat[: flat.size // _ROW_CELLS * _ROW_CELLS].reshape(-1, _ROW_CELLS)
        sums = np.einsum("ij,ij->i", rows, rows)
        return float(sums.sum(dtype=np.float64)) + (sum_of_squares(flat[rows.size :]) if rows.size < flat.size else 0)
    step = 1 << 13  # A converted piece stays in the cache, and BLAS keeps to the calling thread.
    with np.errstate(all="ignore"):
        if flat.dtype == np.float64:
            rows = flat[: flat.size // step * step].reshape(-1, step)
            rest = flat[rows.size :]
            return float(np.vecdot(rows, rows).sum() + rest @ rest)
        if flat.dtype.kind in "biu" and flat.size <= 1 << 18:
            return sum_of_squares(flat.astype(np.float64))
        return float(np.einsum("i,i->", flat, flat, dtype=np.float64))
