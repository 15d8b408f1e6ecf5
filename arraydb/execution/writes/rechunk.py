"""Giving an array other automatic chunks when a write would leave the present ones too crowded or too many."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from math import prod

from arraydb_operators.relational.cells.materialise import listed_by_chunk
from arraydb_operators.relational.cells.rows import positioned
from arraydb_operators.relational.cells.sparse_chunk_shape import (
    Occupied,
    fitted_chunks,
    is_vast,
    most_chunks,
    occupied_by_rows,
)
from arraydb_operators.runtime.run import Run
from arraydb_storage import Writer
from arraydb_storage.grid import CHUNK_CELLS, Shape, ceil_div

from ...planner.logical.scans import Scan

_TOLERATED_RATIO = 4


@contextmanager
def rechunking(target: Scan, added: int, occupied: Occupied, writer: Writer, run: Run) -> Iterator[None]:
    """Wraps the writing of at most `added` cells to `target`. With new chunks, its other cells are written again."""
    if (chunks := _better_chunks(target, added, occupied, writer, run)) is None:
        yield
        return
    with (
        listed_by_chunk(target.outline, positioned(target.outline), chunks, str, run) as old,
        writer.rechunked(replace(writer.parts[""], chunks=chunks), old.by_chunk(), run.reservation),
    ):
        yield


def _better_chunks(target: Scan, added: int, occupied: Occupied, writer: Writer, run: Run) -> Shape | None:
    """The cells are looked at only when their number passes a power of two, so the cost for each cell is bounded."""
    schema, before = writer.parts[""], target.outline.population
    population = min(before + added, schema.cells)
    if not (schema.automatic and added) or population.bit_length() == before.bit_length():
        return None
    may_be_crowded = is_vast(schema.chunks) and population > CHUNK_CELLS // 4
    most = min(writer.chunk_count() + added, prod(map(ceil_div, schema.shape, schema.chunks)))
    may_be_scattered = population * 16 < schema.cells and most > _TOLERATED_RATIO * most_chunks(population)
    if not (may_be_crowded or may_be_scattered):
        return None
    stored = occupied_by_rows(positioned(target.outline), run)
    chunks = fitted_chunks(schema, population, lambda sides: chain(occupied(sides), stored(sides)))
    ratio = prod(chunks) / prod(schema.chunks)
    shrinks = may_be_crowded and (ratio <= 1 / _TOLERATED_RATIO or not is_vast(chunks))
    grows = may_be_scattered and ratio >= _TOLERATED_RATIO
    return chunks if shrinks or grows else None
