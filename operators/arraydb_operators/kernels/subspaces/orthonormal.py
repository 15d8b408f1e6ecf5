"""Making the rows of a small matrix orthonormal."""

from collections.abc import Iterator

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    fma,
    kernel,
    lane_numbers,
    loop,
    processor,
    reduce_lanes,
    repeat_while,
    splat,
    sqrt,
    when,
)

_MOST_WORK = 1 << 19
"""Past this many multiply-adds, matrix products are quicker than a row at a time."""


def orthonormal(rows: Values) -> Values:
    """Gram-Schmidt's result, completed if the rows are dependent."""
    if rows.size * len(rows) <= _MOST_WORK:
        if gram_schmidt(basis := np.array(rows, np.float64, order="C"), 1e-20):
            return basis
    else:
        gram = rows @ rows.T
        norms = np.sqrt(gram.diagonal())
        in_range = norms.min() > 1e-140 and norms.max() < 1e150  # QR scales what a Gram matrix cannot hold.
        if in_range and np.linalg.eigvalsh(cosines := gram / norms / norms[:, None])[0] > 0.1:
            return np.asarray(np.linalg.inv(np.linalg.cholesky(cosines)) / norms @ rows)
    return np.ascontiguousarray(np.linalg.qr(rows.T).Q.T)


@kernel
def gram_schmidt(rows: Array, least: Value) -> Value:
    """Work in place. Returns whether every row kept more than the share `least` of its squared norm."""
    count, length = rows.shape
    lanes = 2 * processor().lanes(float)

    def vectors() -> Iterator[tuple[Value, Value]]:
        for at in loop(0, length, lanes):
            yield at, lane_numbers(lanes) < length - at

    def dot(first: Value, second: Value) -> Value:
        total = Variable(splat(0, lanes, float))
        for at, mask in vectors():
            total.set(fma(rows.at(first, at).load(lanes, mask), rows.at(second, at).load(lanes, mask), total))
        return reduce_lanes(total.get())

    succeeded = Variable(True)
    for row in loop(count):
        given = dot(row, row)
        before, left = Variable(np.inf), Variable(given)
        # A pass that cancels much of the row leaves rounding errors along the earlier rows, so it is repeated.
        for _ in repeat_while(lambda: (left < before / 2) & (left > least * given)):  # noqa: B023
            before.set(left)
            for earlier in loop(row):
                along = -dot(row, earlier)
                for at, mask in vectors():
                    own = rows.at(row, at)
                    own.store(fma(along, rows.at(earlier, at).load(lanes, mask), own.load(lanes, mask)), mask)
            left.set(dot(row, row))
        with when(~((left > least * given) & (left > 1e-280) & (given < 1e300))):
            succeeded.set(False)
        scale = 1 / sqrt(left)
        for at, mask in vectors():
            rows.at(row, at).store(rows.at(row, at).load(lanes, mask) * scale, mask)
    return succeeded
