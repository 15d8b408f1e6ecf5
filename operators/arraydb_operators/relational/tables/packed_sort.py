"""Sorting rows in memory whose keys, together with the row's number, fit one integer.

Only those integers are sorted. The keys are then computed from them, and only the other columns are gathered.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.values import Values

from ...kernels.cell_numbers import unravel
from ...runtime import scratch
from ...runtime.run import Run
from .keys import SortKey, narrowest

_FEWEST_ROWS = 1 << 14
"""For fewer rows, measuring the keys costs more than it saves."""


def packed_sort(batches: list[Block], keys: Sequence[SortKey], size: int, run: Run) -> Iterator[Block] | None:
    """The sorted rows, `size` at a time, with ties in their order. `None` if the keys are not suitable."""
    batches = [rows for rows in batches if rows.shape[0]]
    if (count := sum(rows.shape[0] for rows in batches)) < _FEWEST_ROWS or len({x.column for x in keys}) < len(keys):
        return None
    spans = [_span([rows.vectors[key.column] for rows in batches]) for key in keys]
    if not all(spans) or prod(span.stop - span.start for span in spans) * count >= 1 << 63:
        return None
    return _PackedRows(batches, keys, spans, run).in_order(size, run)


def _span(parts: Sequence[Vector]) -> range:
    """The range of a column of integers or times. It is empty for other types, and if a row is NULL."""
    dtypes = {values.dtype for values, _ in parts}
    if len(dtypes) > 1 or not _is_whole(dtypes.pop()) or any(null is not None and null.any() for _, null in parts):
        return range(0)
    low = min(int(_counts(values).min()) for values, _ in parts)
    high = max(int(_counts(values).max()) for values, _ in parts)
    return range(0) if low == np.iinfo(np.int64).min else range(low, high + 1)  # The least count is NaT.


def _is_whole(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind in "biuMm" and dtype != np.uint64


def _counts(values: Values) -> Values:
    return values.view(np.int64) if values.dtype.kind in "Mm" else values


class _PackedRows:
    def __init__(self, batches: list[Block], keys: Sequence[SortKey], spans: Sequence[range], run: Run) -> None:
        self._keys, self._spans = keys, spans
        self._dtypes = {n: np.result_type(*(x.vectors[n].values for x in batches)) for n in batches[0].vectors}
        starts = list(accumulate((rows.shape[0] for rows in batches), initial=0))
        self._words = np.empty(starts[-1], np.int64)
        self._others: dict[int, Vector] = {}

        def pack(at: int) -> None:
            self._pack(batches[at], starts[at], self._words[starts[at] : starts[at + 1]])

        def sort_or_join(column: int | None) -> None:
            if column is None:
                self._words.sort()
            else:
                self._others[column] = _joined([rows.vectors[column] for rows in batches])

        task_bytes = 16 * max(rows.shape[0] for rows in batches)
        run.map(pack, range(len(batches)), task_bytes=task_bytes)
        run.map(sort_or_join, [None, *self._dtypes.keys() - {key.column for key in keys}], task_bytes=task_bytes)

    def _pack(self, rows: Block, first_row: int, words: Values) -> None:
        words[...] = 0
        for key, span in zip(self._keys, self._spans, strict=True):
            words *= len(span)  # What follows may wrap around, but the result is in range.
            (np.subtract if key.descending else np.add)(words, _counts(rows.vectors[key.column].values), out=words)
            words += span[-1] if key.descending else -span[0]
        words *= len(self._words)
        words += np.arange(first_row, first_row + len(words))

    def in_order(self, size: int, run: Run) -> Iterator[Block]:
        parts = [self._words[start : start + size] for start in range(0, len(self._words), size)]
        task_bytes = 8 * len(parts[0]) * len(self._dtypes)
        for start in range(0, len(parts), 2):
            done: list[Block] = []
            run.map(self._unpacked, parts[start : start + 2], lambda _, x: done.append(x), task_bytes=task_bytes)  # noqa: B023
            yield from done

    def _unpacked(self, words: Values) -> Block:
        *codes, rows = unravel(words, [*map(len, self._spans), len(self._words)])
        vectors = {
            number: Vector(scratch.take(values, rows), None if null is None else null[rows])
            for number, (values, null) in self._others.items()
        }
        for key, span, code in zip(self._keys, self._spans, codes, strict=True):
            vectors[key.column] = Vector(span[-1] - code if key.descending else np.add(code, span[0], out=code))
        return Block(words.shape, {number: _as(vectors[number], dtype) for number, dtype in self._dtypes.items()})


def _as(vector: Vector, dtype: np.dtype[np.generic]) -> Vector:
    values, null = vector
    return Vector(values.view(dtype) if dtype.kind in "Mm" else scratch.astype(values, dtype), null)


def _joined(parts: Sequence[Vector]) -> Vector:
    """Integers get the narrowest type that holds them, so that more of them stay in the cache as they are gathered."""
    span = _span(parts) if parts[0].values.dtype.kind == "i" else range(0)
    values = np.concatenate([each.values for each in parts], dtype=narrowest(span[0], span[-1]) if span else None)
    if all(each.null is None for each in parts):
        return Vector(values)
    return Vector(values, np.concatenate([np.zeros(len(each), bool) if null is None else null for each, null in parts]))
