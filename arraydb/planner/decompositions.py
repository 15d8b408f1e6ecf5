"""What the plans for CP and Tucker share: options, the preparation of the source, the record and EXPLAIN."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.array.materialise import converted, materialise
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.chunked import SMALL_CELLS, ChunkedArray, float_type
from arraydb_operators.convergence import Fit, Stopping
from arraydb_operators.decompose import decompose
from arraydb_operators.run import Run, working_bytes
from arraydb_operators.tensor.norms import finite_sum_of_squares
from arraydb_operators.tensor.tree import Node
from arraydb_storage import DataError, LimitError, QueryError
from arraydb_storage.grid import CHUNK_CELLS, automatic_chunks
from arraydb_storage.memory import format_size
from arraydb_storage.pool import chunk_cells
from arraydb_storage.values import Values

from ..options import Expected, number, one_of, option, positive, whole_number
from .costs import TREES, Layout
from .explain import draw_tree
from .models import ModelPlan, ModelValue
from .operands import as_step
from .placement import draw_placement, place
from .plans import Plan, shape_text
from .products import factor_plans
from .provenance import source_text
from .settings import Settings
from .situation import Situation
from .sparsity import check_fillable, is_mostly_empty, open_sparse, ways
from .trees import Costs, flat_tree

_SMALL_CHUNK_CELLS = 1 << 14
_SWEEPS = 20
"""What a fit is taken to need, in choosing between the dense and the sparse way."""
AUTO_TOL, PLAIN_TOL = 1e-6, 1e-8
"""A small change in a method that does not crawl says more about how much is left."""


def _start(value: Any) -> Any:
    value = as_step(value)
    if isinstance(value, ModelPlan | list | tuple):
        return value
    if not isinstance(value, str) or value.lower() not in ("random", "svd"):
        raise Expected("'random', 'svd', a model or a list of factor matrices")
    return value.lower()


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    method: str
    tree: str = option(one_of(*TREES), "the dimension tree", "optimal")
    init: Any = option(_start, "'random', 'svd', a model or a list of factor matrices", None)
    seed: int = option(whole_number(0), "governs all randomness", 0)
    tol: float | None = option(number(lambda tol: tol >= 0, "of at least 0"), "stop when the fit changes by less", None)
    max_iter: int = option(positive, "the most sweeps", 1000)


class Decompose(ModelPlan):
    """`model_bytes` is the size of the model, or of as much of it as is known beforehand."""

    def __init__(self, source: Plan, options: FitOptions, settings: Settings, model_bytes: int, needs: str) -> None:
        if not source.shape or not source.schema.cells:
            raise QueryError(f"{source.name} has no {'cells' if source.shape else 'dimensions'} to decompose")
        if is_mostly_empty(source) and source.attribute.default is None:
            raise DataError(
                f"most cells of {source.name} are empty, so NULL, and a decomposition needs every cell; if they are "
                "zeros, give it DEFAULT 0, as in CREATE ARRAY ... (default 0) AS ..."
            )
        check_fillable(source)
        self.source, self.options, self.limit = source, options, settings.memory_limit
        self.name = f"{self.kind.upper()}({source.name})"
        self.dimensions = tuple(replace(each, unbounded=False) for each in source.schema.dimensions)
        self.dtype = float_type(source.dtype)
        tol = options.tol if options.tol is not None else PLAIN_TOL if options.method in ("als", "hooi") else AUTO_TOL
        self.given = self._given_factors()
        self.inputs = [source, *self.given]
        self._value: ModelValue | None = None

        # An update holds the model as it was, as it is multiplied, as it will be, and what it is solved from.
        self.held = 3 * model_bytes
        if 4 * model_bytes > self.limit * 3 // 4:
            raise LimitError(
                f"the memory limit of {format_size(self.limit)} is too small for {needs} ({format_size(model_bytes)} "
                f"and working copies); raise memory_limit to {format_size(model_bytes * 5.4)} or lower the rank"
            )
        room, itemsize = max(0, working_bytes(self.limit) - self.held), np.dtype(self.dtype).itemsize
        sparse = Layout(source.shape, 8, nonzeros=source.outline.population).under(self.limit - self.held)
        order, rank = len(source.shape), max(self.ranks or [1])
        # A vector's model is as large as the vector.
        may_gain = order > 1 and is_mostly_empty(source)
        self._ways = (
            ways(source, rank, 2 * _SWEEPS, _SWEEPS * self.sparse_sweep_time(sparse), order) if may_gain else None
        )
        self._is_sparse = bool(self._ways and self._ways.is_sparse)
        self.copy, layout = (None, sparse) if self._is_sparse else self._prepare(room)
        self._in_main_memory = layout
        self._placement = None if options.method == "2pcp" else place(layout, settings)
        self.situation = Situation(
            Layout(layout.shape, layout.itemsize, self._placement.blocks) if self._placement else layout,
            itemsize,
            rank,
            self.limit,
            room - (layout.nbytes if self.copy == "memory" else 0),
            options.tree,
            Stopping(tol, options.max_iter, tightens=options.tol is None and options.method == "auto"),
            options.seed,
            settings.buffer_policy,
            device_room=working_bytes(self._placement.working_bytes) if self._placement else None,
        )

    @abstractmethod
    def method(self) -> Fit[Any]: ...

    @abstractmethod
    def sparse_sweep_time(self, layout: Layout) -> float: ...

    def _given_factors(self) -> list[Plan]:
        start = self.options.init
        if start is None or isinstance(start, str):
            return []
        if self.ranks is None:
            raise QueryError("init needs rank, not error")
        if isinstance(start, ModelPlan):
            if len(start.dimensions) != len(self.dimensions):
                raise QueryError(f"init has {len(start.dimensions)} modes, but the array has {len(self.dimensions)}")
            start = [start.part(f"factor_{each.name}") for each in start.dimensions]
        return list(factor_plans(self.source, start, self.ranks).values())

    def read_given(self, run: Run) -> list[Values]:
        """Copies of the starting factors, R x I, on a safe scale. A component of zeros is drawn at random."""
        factors, random = [], np.random.default_rng(self.options.seed)
        for plan, dimension in zip(self.given, self.dimensions, strict=True):
            with plan.values(run.host.aside(), "a starting factor") as values:
                factors.append(np.array(values.T, np.float64, order="C"))
            if not np.isfinite(factors[-1]).all():
                raise DataError(f"the starting factor for '{dimension.name}' holds a NULL or infinite value")
            for row in factors[-1]:
                row[:] = row / largest if (largest := np.abs(row).max()) else random.standard_normal(len(row))
        return factors

    def _prepare(self, room: int) -> tuple[str | None, Layout]:
        """Whether to copy the source first, to "memory" or to spillable "pages", and how it then lies."""
        source, shape, cells = self.source, self.source.shape, self.source.schema.cells
        itemsize, most = np.dtype(self.dtype).itemsize, min(CHUNK_CELLS, chunk_cells(self.limit))
        chunks = source.lent_chunks(chunk_cells(self.limit)) if source.paged else None
        awkward = source.computed or prod(chunks or shape) < min(_SMALL_CHUNK_CELLS, most // 8, cells // 2)
        gains = awkward or source.dtype != self.dtype or (source.paged and cells <= SMALL_CELLS)
        if gains and cells * itemsize <= room // 2:
            return "memory", Layout(shape, itemsize, fortran=source.fortran)
        if not awkward and not source.paged:
            return None, Layout(shape, source.dtype.itemsize, fortran=source.fortran)
        chunks = automatic_chunks(shape, most // 2) if awkward else chunks
        return "pages" if awkward else None, Layout(shape, source.dtype.itemsize, chunks).under(self.limit - self.held)

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        if self._value is None:
            with ExitStack() as held:
                opened = open_sparse(self.source, run.aside()) if self._is_sparse else self.source.open(run.aside())
                array: ChunkedArray = held.enter_context(opened)
                held.enter_context(run.reservation.hold(self.held, "the model"))
                known = array.known_sum_of_squares()
                if self.copy == "memory":
                    copy = converted(array, np.dtype(self.dtype), run, "a copy", fortran=self.source.fortran)
                    array = MemoryArray(held.enter_context(copy))
                elif self.copy:
                    array = held.enter_context(materialise(array, run, 0))
                method = partial(self._placement.fit, self.method()) if self._placement else self.method()
                result = decompose(array, finite_sum_of_squares(array, run, known), method, run)
            record = {"source": source_text(self.source), "options": self._recorded_options(), **result.summary}
            self._value = ModelValue(result.model, self.dimensions, {**record, "stats": run.measured()})
        run.stats |= {name: self._value.record[name] for name in ("iterations", "converged", "fit")}
        yield self._value

    @property
    def signature(self) -> str:
        # The limit is part of it, since it shapes the plan.
        return f"{self.kind} {self._recorded_options()} {self.situation.stopping} {self.limit} {bool(self._placement)}"

    def _recorded_options(self) -> dict[str, Any]:
        options = {each.name: getattr(self.options, each.name) for each in fields(self.options)}
        options["init"] = "given factors" if self.given else options["init"]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in options.items() if v is not None}

    def explain_tree(self, tree: Node, operations: Costs, time: Costs, node_bytes: int) -> list[str]:
        """The lines that every method with a dimension tree shows."""
        layout, flat, passes = self._in_main_memory, flat_tree(time), tree.reads
        if self._is_sparse:
            spilled = format_size(layout.nbytes * layout.missed) if layout.missed else "none"
            return [
                f"the non-zeros are sorted for each mode, into about {format_size(layout.nbytes)} of pages",
                f"predicted time per sweep: {time.per_sweep(tree) / 1e6:.3g} ms, in {passes:.3g} passes on the CPU",
                f"expected reads of spilled pages: {spilled} per sweep",
            ]
        ours, theirs = operations.per_sweep(tree), operations.of(flat)
        paged = layout.chunks is not None
        peak = (
            self.held
            + (0 if self._placement else node_bytes)
            + (layout.nbytes if paged or self.copy else 0)
            + 4 * 8 * prod(layout.chunk(()))
        )
        wanted = layout.nbytes - (self._placement.resident_bytes if self._placement else 0)
        missed = passes * min(wanted, layout.nbytes * layout.missed)
        reads = f"{format_size(missed) if missed else 'none'} per sweep"
        return [
            *([f"the source is first copied to {self.copy}"] if self.copy else []),
            *(draw_placement(self._placement, layout.nbytes) if self._placement else []),
            f"tree: {self.options.tree}" + (f", repeating every {tree.sweeps} sweeps" if tree.sweeps > 1 else ""),
            *(f"  {line}" for line in draw_tree(tree, self.source.schema.dims)),
            f"operations per sweep: {ours:,.0f} (flat tree: {theirs:,.0f}, {theirs / max(1, ours):.2f}x)",
            f"predicted time per sweep: {time.per_sweep(tree) / 1e6:.3g} ms (flat tree: {time.of(flat) / 1e6:.3g} ms)",
            f"passes over the array per sweep: {passes:.3g}" + (", a slab at a time" if tree.fused else ""),
            f"expected reads: {format_size(layout.nbytes)} at first, then {reads}" if paged else "expected reads: none",
            f"peak memory: {format_size(min(self.limit, peak))} of {format_size(self.limit)}",
        ]

    def heading(self, method: str) -> list[str]:
        ranks = "chosen by error" if self.ranks is None else self.ranks[0] if self.kind == "cp" else list(self.ranks)
        way = [self._ways.explain(self._is_sparse)] if self._ways else []
        return [f"{self.kind.upper()} of {shape_text(self.source.shape)}, rank {ranks}, by {method}", *way]
