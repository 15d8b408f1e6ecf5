"""What the plans for CP and Tucker share: options, the preparation of the source, the record and EXPLAIN."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.array.lasting import room_for
from arraydb_operators.array.materialise import converted, materialise
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.cells.adjusted import Adjustment
from arraydb_operators.chunked import SMALL_CELLS, ChunkedArray, Modes, float_type
from arraydb_operators.cluster.sharded import Sharded, sharded
from arraydb_operators.constraints import Constraints
from arraydb_operators.convergence import Fit, Stopping
from arraydb_operators.decompose import Decomposition, decompose
from arraydb_operators.holes.holed import Holed, with_holes
from arraydb_operators.holes.pattern import Pattern
from arraydb_operators.run import Run, working_bytes
from arraydb_operators.sparse.tensor import SparseTensor
from arraydb_operators.tensor.norms import HasHoles, finite_sum_of_squares
from arraydb_operators.tensor.tree import Node
from arraydb_storage import DataError, LimitError, QueryError
from arraydb_storage.grid import CHUNK_CELLS, automatic_chunks
from arraydb_storage.memory import format_size
from arraydb_storage.pool import chunk_cells
from arraydb_storage.values import Values

from ..options import Expected, list_of, number, one_of, option, positive, whole_number
from .costs import TREES, Layout
from .distribution import Work, pass_seconds
from .explain import draw_tree
from .given import given_factors
from .models import ModelPlan, ModelValue
from .notices import notices
from .operands import as_step, find_mode, mode_name
from .placement import draw_placement, place
from .plans import Plan, shape_text
from .preprocessing import lasting_steps, recipe_of, to_fit
from .provenance import source_text
from .settings import Settings
from .situation import Situation
from .sparsity import check_fillable, is_mostly_empty, open_sparse, ways
from .trees import Costs, flat_tree

_SMALL_CHUNK_CELLS = 1 << 14
MAX_STARTS = 1000
_SWEEPS = 20
"""What a fit is taken to need, in choosing between the dense and the sparse way."""
AUTO_TOL, PLAIN_TOL = 1e-6, 1e-8
"""A small change in a method that does not crawl says more about how much is left."""
Remembered = tuple[Pattern | None, tuple[Adjustment, ...]]
"""What a model keeps of its source: the holes and the preprocessing."""


def _start(value: Any) -> Any:
    value = as_step(value)
    if isinstance(value, ModelPlan | list | tuple):
        return value
    if not isinstance(value, str) or value.lower() not in ("random", "svd"):
        raise Expected("'random', 'svd', a model or a list of factor matrices")
    return value.lower()


def _modes(value: Any) -> Any:
    return bool(value) if isinstance(value, bool | np.bool_) else list_of(mode_name)(value)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    method: str
    tree: str = option(one_of(*TREES), "the dimension tree", "optimal")
    init: Any = option(_start, "'random', 'svd', a model or a list of factor matrices", None)
    seed: int = option(whole_number(0), "governs all randomness", 0)
    tol: float | None = option(number(lambda tol: tol >= 0, "of at least 0"), "stop when the fit changes by less", None)
    max_iter: int = option(positive, "the most sweeps", 1000)
    starts: int | None = option(whole_number(1, MAX_STARTS), "how many starts to try", None)
    nonnegative: Any = option(_modes, "true, or the modes whose factors may not be negative", None)
    fixed: Any = option(_modes, "the modes that are kept as in init", None)


class Decompose(ModelPlan):
    """`model_bytes` is the size of the model, or of as much of it as is known beforehand."""

    def __init__(self, source: Plan, options: FitOptions, settings: Settings, model_bytes: int, needs: str) -> None:
        if not source.shape or not source.schema.cells:
            raise QueryError(f"{source.name} has no {'cells' if source.shape else 'dimensions'} to decompose")
        self.source, self.options, self.limit = source, options, settings.memory_limit
        self.name = f"{self.kind.upper()}({source.name})"
        self.dimensions = tuple(replace(each, unbounded=False) for each in source.schema.dimensions)
        self.dtype = float_type(source.dtype)
        tol = options.tol if options.tol is not None else PLAIN_TOL if options.method in ("als", "hooi") else AUTO_TOL
        self.constraints = self._constraints()
        self.given = given_factors(source, options.init, self.ranks, self.constraints.fixed)
        self.source = source = to_fit(source, options.init, self.constraints.fixed, [each.rows for each in self.given])
        self.recipe = recipe_of(source)
        self.inputs = [source, *(each.plan for each in self.given)]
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
            ways(source, rank, 2 * _SWEEPS, _SWEEPS * self.sparse_sweep_time(sparse), order, holes=True)
            if may_gain
            else None
        )
        self._is_sparse = bool(self._ways and self._ways.is_sparse)
        if not self._is_sparse:
            check_fillable(source)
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
            constraints=self.constraints,
            asked_starts=options.starts,
        )

    @abstractmethod
    def method(self, situation: Situation) -> Fit[Any]: ...

    @abstractmethod
    def sparse_sweep_time(self, layout: Layout) -> float: ...

    def _constraints(self) -> Constraints:
        def modes(given: Any) -> Modes:
            named = range(len(self.dimensions)) if given is True else given or ()
            return tuple(sorted({find_mode(self.source, mode) for mode in named}))

        nonnegative, fixed = modes(self.options.nonnegative), modes(self.options.fixed)
        if fixed and (self.options.init is None or isinstance(self.options.init, str)):
            raise QueryError("fixed keeps modes as they are in init, so it needs a model or a list of matrices there")
        return Constraints(tuple(mode for mode in nonnegative if mode not in fixed), fixed)

    def read_given(self, run: Run) -> list[Values]:
        """Copies of the starting factors, R x I, on a safe scale. The rows that they lack are NaN."""
        random = np.random.default_rng(self.options.seed)
        return [
            each.read(None if mode in self.constraints.fixed else random, run.host.aside())
            for mode, each in enumerate(self.given)
        ]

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
    def prepared(self, run: Run) -> Iterator[tuple[ChunkedArray, float]]:
        """The source as a method takes it, and its squared norm. Only now is it known whether it has holes."""
        with run.reservation.pool.long_task(), ExitStack() as held:
            opened = open_sparse(self.source, run.aside()) if self._is_sparse else self.source.open(run.aside())
            array: ChunkedArray = held.enter_context(opened)
            held.enter_context(run.reservation.hold(self.held, "the model"))
            known = array.known_sum_of_squares()
            if self.goes_to_cluster(run):
                array = held.enter_context(sharded(array, run, stays=True))
            elif self.copy == "memory":
                copy = converted(array, np.dtype(self.dtype), run, "a copy", fortran=self.source.fortran)
                array = MemoryArray(held.enter_context(copy))
            elif self.copy:
                array = held.enter_context(materialise(array, run, 0))
            unlisted, squares = self._is_sparse and self.source.attribute.default is None, None
            with suppress(HasHoles):
                squares = None if unlisted else finite_sum_of_squares(array, run, known)
            if squares is None:
                array = held.enter_context(with_holes(array, run, empty_is_missing=unlisted))
                squares = array.sum_of_squares
            yield array, squares

    def fit(
        self, array: ChunkedArray, sum_of_squares: float, run: Run, situation: Situation | None = None
    ) -> Decomposition:
        situation, unknown = situation or self.situation, self._unknown_fixed_rows(array, run)
        if isinstance(array, Holed):
            method = self.method(self.with_holes(situation, array, run))
        else:
            method = partial(self._placement.fit, self.method(situation)) if self._placement else self.method(situation)
        result = decompose(array, sum_of_squares, method, run, self.constraints)
        for mode, rows in unknown.items():
            result.model.factors[mode][:, rows] = np.nan
        return result

    def _unknown_fixed_rows(self, array: ChunkedArray, run: Run) -> dict[int, Values]:
        """The NULL rows of fixed factors. They stay NULL, so they can account for no values."""
        given = self.read_given(run) if self.constraints.fixed else []
        unknown = {mode: np.flatnonzero(np.isnan(given[mode]).any(0)) for mode in self.constraints.fixed}
        for mode, rows in unknown.items():
            if len(filled := rows[array.seen[mode][rows] > 0] if isinstance(array, Holed) else rows):
                name, at = self.dimensions[mode].name, self.dimensions[mode].start + filled[0]
                raise DataError(
                    f"'{name}' is fixed, but init knows nothing of its slice at {at}, "
                    f"where {self.source.name} has values; make them NULL, or do not fix that mode"
                )
        return unknown

    def with_holes(self, situation: Situation, array: Holed, run: Run) -> Situation:
        """Such a fit stays on the CPU."""
        values, marks = map(self._layout_of, (array.zeros, array.marks))
        return replace(situation, layout=values, marks=marks, room=max(0, run.spare_bytes), device_room=None)

    def _layout_of(self, part: ChunkedArray) -> Layout:
        if isinstance(part, SparseTensor):
            return Layout(part.shape, 8, nonzeros=part.count).under(self.limit - self.held)
        return (
            Layout(part.shape, part.dtype.itemsize) if isinstance(part, MemoryArray | Sharded) else self._in_main_memory
        )

    def remembered(self, array: ChunkedArray, run: Run) -> Remembered:
        return Pattern.of(array, run) if isinstance(array, Holed) else None, lasting_steps(self.source, run.aside())

    def value_of(self, result: Decomposition, run: Run, remembered: Remembered) -> ModelValue:
        record = {"source": source_text(self.source), "options": self._recorded_options(), **result.summary}
        record["notices"] = list(notices(result, self.dimensions, self.options))
        return ModelValue(result.model, self.dimensions, {**record, "stats": run.measured()}, *remembered)

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        if self._value is None:
            with self.prepared(run) as (array, sum_of_squares):
                self._value = self.value_of(self.fit(array, sum_of_squares, run), run, self.remembered(array, run))
            for notice in self._value.record["notices"]:
                logging.getLogger("arraydb").warning("%s: %s.", self.name, notice)
        run.stats |= {name: self._value.record[name] for name in ("iterations", "converged", "fit")}
        with room_for(self._value.holes.data.nbytes if self._value.holes else 0, run):
            yield self._value

    def work(self, run: Run) -> Work | None:
        """How many sweeps a fit will take is not known, so this takes a usual number."""
        order, rank, options = len(self.dimensions), self.situation.rank, self.options
        if self._is_sparse or self._placement or order < 2:
            return None
        iterates = options.method in ("als", "hooi") or self.constraints
        sweeps, cells = min(options.max_iter, _SWEEPS * 3 if iterates else 3), self.source.schema.cells
        width = rank if self.kind == "cp" else rank * (order - 1 + rank ** (order - 2)) // order
        seconds = 2 * sweeps * pass_seconds(cells, rank)
        return Work(self.source.shape, cells * self.source.dtype.itemsize, seconds, order * sweeps, width)

    @property
    def folders(self) -> frozenset[str] | None:
        return self.source.folders

    @property
    def quick(self) -> bool:
        return False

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
        names = {
            kind: ", ".join(self.dimensions[mode].name for mode in modes)
            for kind, modes in vars(self.constraints).items()
        }
        way += [f"{kind}: {listed}" for kind, listed in names.items() if listed]
        return [f"{self.kind.upper()} of {shape_text(self.source.shape)}, rank {ranks}, by {method}", *way]
