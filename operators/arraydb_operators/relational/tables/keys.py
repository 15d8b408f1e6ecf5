"""Sorting and grouping rows by key columns. Two NULLs count as equal here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.values import Values

from ...runtime import scratch
from ..cell_array import flattened

_SAMPLE_SIDE = 64


class SortKey(NamedTuple):
    column: int
    descending: bool = False
    nulls_first: bool = False


def _ranks(values: Values) -> tuple[Values, int]:
    if values.dtype == object:
        import pyarrow.compute

        coded = pyarrow.array(values, pyarrow.large_string()).dictionary_encode()  # Each text is sorted only once.
        ranks = pyarrow.compute.rank(coded.dictionary).to_numpy().astype(np.int64) - 1
        return ranks[coded.indices.to_numpy()], len(ranks)
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)


def _whole_if_exact(values: Values) -> Values:
    """Bins such as `floor(v)` are floats, but can be numbered without sorting."""
    if not all(float(each).is_integer() for each in values[:8]):
        return values
    with np.errstate(invalid="ignore"):
        whole = scratch.copy(values, np.int32)
    return whole if (whole == values).all() else values


def _code(vector: Vector, key: SortKey, most: int) -> tuple[Values, int]:
    """Numbers below a bound, which is `most` at the highest, that sort as the key does."""
    values, null = vector.values, vector.nulls()
    null = null if null is not None and null.any() else None
    if values.dtype.kind in "Mmb":
        values = values.view(np.uint8 if values.dtype.kind == "b" else np.int64)
    if null is not None:
        values = np.where(null, values[np.argmin(null), ...], values)
    if values.dtype.kind == "f":
        values = _whole_if_exact(values)
    if values.dtype.kind in "iu" and (bound := int(values.max()) - int(low := values.min()) + 1) < most:
        code = np.subtract(values, low, dtype=np.int64, casting="unsafe", out=scratch.empty(values.shape, np.int64))
    else:
        code, bound = _ranks(values)
    code = bound - 1 - code if key.descending else code
    if null is not None:
        code, bound = np.where(null, 0 if key.nulls_first else bound, code + key.nulls_first), bound + 1
    return code, bound


def narrowest(low: int, high: int) -> np.dtype[Any]:
    """The smallest signed type that holds both."""
    return np.min_scalar_type(min(low, -high - 1, -1))


def packed(rows: Block, keys: Sequence[SortKey]) -> tuple[Values, int]:
    """One number per row that sorts as all the keys do together, and a bound above them."""
    total, bound = np.zeros(rows.shape, np.int64), 1
    for key in keys if rows.shape[0] else ():
        if bound * (rows.shape[0] + 1) >= 1 << 62:
            total, bound = _ranks(total)
        code, size = _code(rows.vectors[key.column], key, (1 << 62) // bound)
        total, bound = code if bound == 1 else total * size + code, bound * size
    return total, bound


def sort_order(rows: Block, keys: Sequence[SortKey]) -> Values:
    """Ties keep their order."""
    count = rows.shape[0]
    if len(keys) == 1 and (values := rows.vectors[keys[0].column].values).dtype.kind == "f" and not keys[0].nulls_first:
        return np.argsort(-values if keys[0].descending else values, kind="stable")
    code, bound = packed(rows, keys)
    if bound * count < 1 << 63:  # NumPy sorts values several times as fast as it sorts positions.
        order = np.arange(count)
        order += scratch.apply(np.multiply, code, np.asarray(count))
        order.sort()
        order %= max(1, count)
        return order
    return np.argsort(code, kind="stable")


def first_rows(block: Block, candidates: Values, keys: Sequence[SortKey], count: int) -> tuple[Values, ...]:
    """The index of the `count` candidates that sort first, in no order, in linear time. Those tied in all keys stay.

    Each key settles what comes before its value at the cut, and leaves the ties with that value to the next.
    """
    tied, settled = np.flatnonzero(candidates), []
    for key in keys:
        if len(tied) <= count:
            break
        vector = block.vectors[key.column]
        if len(tied) == candidates.size:
            vector = flattened(vector, block.shape)
        else:
            vector = vector.pick(block.shape, np.unravel_index(tied, block.shape))
        before, at = _cut(vector, key, count)
        settled.append(tied[before])
        tied, count = tied[at], count - len(settled[-1])
    return np.unravel_index(np.concatenate([*settled, tied]), block.shape)


def _cut(vector: Vector, key: SortKey, count: int) -> tuple[Values, Values]:
    """Which rows sort before the last of the first `count`, and which are tied with it."""
    values, null = vector.values, vector.nulls()
    if values.dtype.kind == "f" and null is not None and not (key.nulls_first and null.any()):
        values = scratch.apply(np.negative, values) if key.descending else values  # NaN sorts last either way.
        (ordered := scratch.copy(values)).partition(count - 1)
        if np.isnan(last := ordered[count - 1]):
            return ~null, null
    else:
        values = _code(vector, key, 1 << 62)[0]
        last = np.partition(values, count - 1)[count - 1]
    return values < last, values == last


def seem_distinct(rows: Block, columns: Sequence[int]) -> bool:
    """Whether a sample of a large batch has so few equal keys that grouping the batch would hardly shrink it."""
    if (count := rows.shape[0]) < 8 * _SAMPLE_SIDE**2:
        return False
    # Runs of neighbours find the repeats in sorted rows too.
    sample = np.add.outer(np.arange(_SAMPLE_SIDE) * (count // _SAMPLE_SIDE), np.arange(_SAMPLE_SIDE)).ravel()
    keys = Block(rows.shape, {column: rows.vectors[column] for column in columns}).pick(sample)
    repeats = len(sample) - len(group_numbers(keys, columns)[1])
    return repeats * count < len(sample) ** 2 // 8  # Equal pairs grow with the square of the number of rows.


def group_numbers(rows: Block, columns: Sequence[int]) -> tuple[Values, Values]:
    """Each row's group, numbered in the order of the keys, and a row of each group."""
    numbers, bound = packed(rows, list(map(SortKey, columns)))
    if bound > 4 * len(numbers) > 0 and (numbers[1:] >= numbers[:-1]).all():
        is_last = np.append(numbers[1:] != numbers[:-1], True)
        numbers[0] = 0
        np.cumsum(is_last[:-1], out=numbers[1:])
        return numbers, np.flatnonzero(is_last)
    if bound > 4 * len(numbers):
        numbers, bound = _ranks(numbers)
    examples = np.full(bound, -1)
    examples[numbers] = np.arange(len(numbers))
    if (used := examples >= 0).all():
        return numbers, examples
    return (np.cumsum(used) - 1).take(numbers), examples[used]
