"""GROUP BY on a table: aggregate each batch, sort the partial results by key, and merge those with equal keys."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import accumulate

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.values import Values

from ...expressions.logic import is_null, negate
from ...expressions.nodes import Expression, columns_like
from ...kernels.fillers import filler
from ...runtime.run import Run
from ..aggregates.folds import Count, Fold
from ..aggregates.functions import Aggregate, Quantile, arguments_of, reading
from ..aggregates.groups import Groups, RowGroups, SingleRows
from ..cell_array import Wanted
from .filter_and_project import ComputedTable, needed
from .keys import SortKey, group_numbers, seem_distinct
from .sort import Sorted, Sorter
from .table import Table, batch_bytes, joined
from .text_codes import Coded, TooManyTexts

_ASSUMED_TEXT_BYTES = 4096
_Groups = Iterator[tuple[Block, list[Sequence[Values]]]]
"""Batches of whole groups, with each fold's state."""


class Grouped(Table):
    """The keys, then the aggregates. Without keys there is always one row. No formula may use a row's number."""

    def __init__(self, source: Table, keys: Sequence[Expression], aggregates: Sequence[Aggregate]) -> None:
        self._source, self._keys, self._aggregates = source, keys, aggregates
        self.types = tuple(each.type for each in (*keys, *aggregates))  # type: ignore[attr-defined]

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        count, room = len(self._keys), run.spare_bytes // 4
        if "text" in self.types[:count]:
            inputs = ComputedTable(self._source, [*self._keys, *arguments_of(self._aggregates)])
            coded = Coded(inputs, range(count), room)
            columns = columns_like(coded.types)
            moved = reading(self._aggregates, columns[count:])
            # Every row is read before the first group is given, so this fails before then or not at all.
            with suppress(TooManyTexts), run.reservation.hold(room, "the distinct keys"):
                for rows in _InOrder(coded, columns[:count], moved).batches(wanted, run):
                    texts = {
                        n: Vector(coded.decoded(n, each), each.null)
                        for n, each in rows.vectors.items()
                        if n in coded.codes
                    }
                    yield Block(rows.shape, {**rows.vectors, **texts})
                return
        yield from _InOrder(self._source, self._keys, self._aggregates).batches(wanted, run)


class _InOrder(Grouped):
    """The groups come in the order of their keys."""

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        first = len(self._keys)
        aggregates = {number: self._aggregates[number - first] for number in wanted if number >= first}
        folds = [
            each.method if isinstance(each.method, Fold) and each.streams else Count() for each in aggregates.values()
        ]
        with ExitStack() as held:
            # What cannot be folded comes from a stream of its own, whose groups are in the same order.
            cursors = {
                number: _Cursor(held.enter_context(closing(self._stream(each).batches([first], run))), first)  # type: ignore[type-var]
                for number, each in aggregates.items()
                if not each.streams
            }
            groups = self._folded([each.arguments for each in aggregates.values()], folds, run)
            if any(each.type == "text" for each in aggregates.values()):
                groups = _few_at_a_time(groups, max(16, batch_bytes(run) // _ASSUMED_TEXT_BYTES))
            for rows, states in groups:
                vectors = dict(rows.vectors)
                for (number, each), fold, state in zip(aggregates.items(), folds, states, strict=True):
                    if each.streams:
                        vectors[number] = fold.finish(state)
                    elif isinstance(each.method, Quantile) and not each.distinct:
                        vectors[number] = cursors[number].quantiles(each.method, state[0], each.argument.type)
                    else:
                        vectors[number] = cursors[number].take(np.arange(rows.shape[0]), rows.shape[0], each.type)
                yield Block(rows.shape, {number: vectors[number] for number in wanted})

    def _stream(self, aggregate: Aggregate) -> Table:
        """After the keys: one result per group for DISTINCT, and otherwise all the values that are not NULL."""
        both, count = [*self._keys, aggregate.argument], len(self._keys)
        if not aggregate.distinct:
            values = ComputedTable(self._source, both, negate(is_null(aggregate.argument)))
            return Sorted(values, list(map(SortKey, range(count + 1))))
        *keys, value = columns_like(each.type for each in both)
        return _InOrder(
            _InOrder(self._source, both, []), keys, [replace(aggregate, arguments=(value,), distinct=False)]
        )

    def _folded(self, arguments: Sequence[Sequence[Expression]], folds: list[Fold], run: Run) -> _Groups:
        count, keys = len(self._keys), range(len(self._keys))
        types = [*self.types[:count], *(total.dtype.name for fold in folds for total in fold.totals)]
        ends = list(accumulate((len(fold.totals) for fold in folds), initial=count))

        def states_of(rows: Block) -> list[Sequence[Values]]:
            return [[rows.vectors[n].values for n in range(*ends[at : at + 2])] for at in range(len(folds))]

        def regroup(rows: Block, started: bool) -> Block:
            groups: Groups
            if not started and seem_distinct(rows, keys):
                groups, labels = SingleRows(rows.shape), rows
            else:
                numbers, examples = group_numbers(rows, keys)
                groups = RowGroups(numbers, len(examples))
                labels = Block(rows.shape, {key: rows.vectors[key] for key in keys}).pick(examples)
            if started:
                states = [fold.merge(groups, state) for fold, state in zip(folds, states_of(rows), strict=True)]
            else:
                given = (rows.vectors[number] for number in range(count, len(inputs)))
                pairs = zip(folds, arguments, strict=True)
                states = [fold.start(groups, [next(given) for _ in own], None) for fold, own in pairs]
            vectors = [*(labels.vectors[key] for key in keys), *(Vector(v) for state in states for v in state)]
            return Block(labels.shape, dict(enumerate(vectors)))

        def start(rows: Block) -> Block:
            vectors = {at: each.evaluate(rows, None).pick(rows.shape, ...) for at, each in enumerate(inputs)}
            return regroup(Block(rows.shape, vectors), started=False)

        inputs = [*self._keys, *(each for own in arguments for each in own)]
        with Sorter(types, list(map(SortKey, keys)), run) as sorter:
            for rows in self._source.mapped(needed(inputs, range(len(inputs))), run, start):
                sorter.add(rows)
            # The last group of a batch may go on in the next.
            last = (
                [] if count else [Block((1,), dict(enumerate(Vector(v) for fold in folds for v in fold.blank((1,)))))]
            )
            for rows in sorter.batches():
                merged = regroup(joined([*last, rows], types, range(len(types))), started=True)
                last = [merged.pick(slice(-1, None))]
                if merged.shape[0] > 1:
                    yield (done := merged.pick(slice(-1))), states_of(done)
            yield from ((rows, states_of(rows)) for rows in last)


def _few_at_a_time(batches: _Groups, count: int) -> _Groups:
    """The same groups in small batches, for aggregates that give texts whose lengths are not yet known."""
    for rows, states in batches:
        for start in range(0, rows.shape[0], count):
            part = slice(start, start + count)
            yield rows.pick(part), [[values[part] for values in state] for state in states]


class _Cursor:
    """Reads one column of a stream, forwards only."""

    def __init__(self, batches: Iterator[Block], column: int) -> None:
        self._batches, self._column = batches, column
        self._rows, self._used = Block((0,), {}), 0

    def take(self, places: Values, length: int, type: str) -> Vector:
        """The values at some ascending places among the next `length` rows, which are then passed."""
        places, parts = places + self._used, []
        self._used += length
        while len(places):
            if cut := np.searchsorted(places, self._rows.shape[0]):
                parts.append(self._rows.pick(places[:cut]))
            if len(places := places[cut:]):
                places, self._used = places - self._rows.shape[0], self._used - self._rows.shape[0]
                self._rows = next(self._batches)
        return joined(parts, [type] * (self._column + 1), [self._column]).vectors[self._column]

    def quantiles(self, quantile: Quantile, counts: Values, type: str) -> Vector:
        def fetch(ranks: Values) -> Values:
            found, places = filler(ranks.shape, type), (np.cumsum(counts) - counts)[:, None] + ranks
            taken = self.take(places[counts > 0].ravel(), int(counts.sum()), type)
            found[counts > 0] = taken.values.reshape(-1, ranks.shape[1])
            return found

        return quantile.of(counts, fetch)
