"""What the plans for CP and Tucker share: the situation, the run of a fit, its record and EXPLAIN."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import float_type
from arraydb_operators.arrays.detached import room_for
from arraydb_operators.fitting.convergence import Fit
from arraydb_operators.fitting.final_model import Decomposition, decompose
from arraydb_operators.runtime.run import Run, working_bytes
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.masked.tensor import MaskedTensor
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import DataError, LimitError, QueryError
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ....models.initial_factors import given_factors, paired_modes, with_given_factors
from ....models.notices import notices
from ....models.options import FitOptions, named_modes
from ....models.planning_context import Situation
from ....models.projection import training_record
from ....runtime.settings import Settings
from ....schemas import shape_text
from ...binder.tensor_operators.preprocessing import raw_units, recipe_of, to_fit
from ...logical.plans import Plan
from ..dimension_trees.search import Costs, flat_tree
from ..dimension_trees.time_costs import Layout
from ..distribution import Work, pass_seconds
from ..explain import draw_tree
from .intake import USUAL_SWEEPS, Intake, Remembered
from .model_plans import ModelPlan, ModelValue
from .placement import draw_placement, place
from .provenance import source_text


class Decompose(ModelPlan):
    """`model_bytes` is the size of the model, or of as much of it as is known beforehand."""

    def __init__(self, source: Plan, options: FitOptions, settings: Settings, model_bytes: int, needs: str) -> None:
        if not source.shape or not source.schema.cells:
            raise QueryError(f"{source.name} has no {'cells' if source.shape else 'dimensions'} to decompose")
        self.options, self.limit = options, settings.memory_limit
        self.name = f"{self.kind.upper()}({source.name})"
        self.dimensions = tuple(replace(each, unbounded=False) for each in source.schema.dimensions)
        self.dtype = float_type(source.dtype)
        self.constraints = options.constraints(source)
        self.nonnegative = named_modes(source, options.nonnegative)
        self.given = given_factors(source, options.init, self.ranks, self.constraints.fixed)
        self.source = source = to_fit(source, options.init, self.constraints.fixed, [each.rows for each in self.given])
        self.recipe = recipe_of(source)
        self.inputs = [source, *(each.plan for each in self.given)]
        self.units = raw_units(source)
        self._value: ModelValue | None = None

        # An update holds the model as it was, as it is multiplied, as it will be, and what it is solved from.
        self.held = 3 * model_bytes
        if 4 * model_bytes > self.limit * 3 // 4:
            raise LimitError(
                f"the memory limit of {format_size(self.limit)} is too small for {needs} ({format_size(model_bytes)} "
                f"and working copies); raise memory_limit to {format_size(model_bytes * 5.4)} or lower the rank"
            )
        rank = max(self.ranks or [1])
        self.intake = Intake(source, rank, self.limit, self.held, self.sparse_sweep_time)
        layout = self.intake.layout
        self._placement = None if options.method == "2pcp" else place(layout, settings)
        self.situation = Situation(
            Layout(layout.shape, layout.itemsize, self._placement.blocks) if self._placement else layout,
            np.dtype(self.dtype).itemsize,
            rank,
            self.limit,
            self.intake.room,
            options.tree,
            options.stopping,
            options.seed,
            settings.buffer_policy,
            device_room=working_bytes(self._placement.working_bytes) if self._placement else None,
            constraints=self.constraints,
            asked_starts=options.starts,
            searches=options.searches,
            avoids_invention=options.runs_to_the_end and not self.constraints.fixed,
        )

    @abstractmethod
    def method(self, situation: Situation) -> Fit[Any]: ...

    @abstractmethod
    def sparse_sweep_time(self, layout: Layout) -> float: ...

    def read_given(self, run: Run) -> list[Values]:
        """Copies of the starting factors, R x I, on a safe scale. The rows that they lack are NaN."""
        random = np.random.default_rng(self.options.seed)
        return [
            each.read(None if mode in self.constraints.fixed else random, run.host.aside())
            for mode, each in enumerate(self.given)
        ]

    def fit(self, array: Tensor, sum_of_squares: float, run: Run, situation: Situation | None = None) -> Decomposition:
        situation = situation or self.situation
        kept = {mode: self.given[mode].as_given(run.aside()) for mode in self.constraints.fixed}
        self._check_null_rows(kept, array)
        if isinstance(array, MaskedTensor):
            method = self.method(self.with_holes(situation, array, run))
        else:
            method = partial(self._placement.fit, self.method(situation)) if self._placement else self.method(situation)
        result = decompose(array, sum_of_squares, method, run, self.constraints)
        return replace(result, model=with_given_factors(result.model, kept)) if kept else result

    def _check_null_rows(self, kept: dict[int, Values], array: Tensor) -> None:
        """The NULL rows of fixed factors stay NULL, so they can account for no values."""
        for mode, factor in kept.items():
            rows = np.flatnonzero(np.isnan(factor).any(0))
            if len(filled := rows[array.observed_in_slices(mode)[rows] > 0]):
                name, at = self.dimensions[mode].name, self.dimensions[mode].start + filled[0]
                raise DataError(
                    f"'{name}' is fixed, but init knows nothing of its slice at {at}, "
                    f"where {self.source.name} has values; make them NULL, or do not fix that mode"
                )

    def with_holes(self, situation: Situation, array: MaskedTensor, run: Run) -> Situation:
        """Such a fit stays on the CPU."""
        values, marks = map(self.intake.layout_of, (array.values, array.marks))
        room, share = max(0, run.spare_bytes), array.observed_share
        return replace(situation, layout=values, marks=marks, observed_share=share, room=room, device_room=None)

    def value_of(self, result: Decomposition, run: Run, remembered: Remembered) -> ModelValue:
        record = {"source": source_text(self.source), "options": self.options.recorded(), **result.summary}
        if self.constraints.fixed and isinstance(init := self.options.init, ModelPlan):
            with init.open(run.aside()) as trained:
                modes = paired_modes(self.dimensions, init)
                record |= training_record(result.model, self.constraints.fixed, trained, modes)
        record |= {"units": self.units} if self.units else {}
        record["notices"] = list(notices(result, self.dimensions, self.options))
        return ModelValue(result.model, self.dimensions, {**record, "stats": run.measured()}, *remembered)

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        if self._value is None:
            with self.intake.prepared(run, self.goes_to_cluster) as source:
                result = self.fit(source.array, source.sum_of_squares, run)
                self._value = self.value_of(result, run, source.remembered(run))
            for notice in self._value.record["notices"]:
                logging.getLogger("arraydb").warning("%s: %s.", self.name, notice)
        run.stats |= {name: self._value.record[name] for name in ("iterations", "converged", "fit")}
        with room_for(self._value.holes.data.nbytes if self._value.holes else 0, run):
            yield self._value

    def work(self, run: Run) -> Work | None:
        """How many sweeps a fit will take is not known, so this takes a usual number."""
        order, rank, options = len(self.dimensions), self.situation.rank, self.options
        if self.intake.is_sparse or self._placement or order < 2:
            return None
        iterates = options.is_plain or self.constraints
        sweeps, cells = min(options.max_iter, USUAL_SWEEPS * 3 if iterates else 3), self.source.schema.cells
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
        return f"{self.kind} {self.options.recorded()} {self.situation.stopping} {self.limit} {bool(self._placement)}"

    def explain_tree(self, tree: Node, operations: Costs, time: Costs, node_bytes: int) -> list[str]:
        """The lines that every method with a dimension tree shows."""
        layout, copy, flat, passes = self.intake.layout, self.intake.copy, flat_tree(time), tree.reads
        if self.intake.is_sparse:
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
            + (layout.nbytes if paged or copy else 0)
            + 4 * 8 * prod(layout.chunk(()))
        )
        wanted = layout.nbytes - (self._placement.resident_bytes if self._placement else 0)
        missed = passes * min(wanted, layout.nbytes * layout.missed)
        reads = f"{format_size(missed) if missed else 'none'} per sweep"
        return [
            *([f"the source is first copied to {copy}"] if copy else []),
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
        way = [self.intake.ways.explain()] if self.intake.ways else []
        names = {
            kind: ", ".join(self.dimensions[mode].name for mode in modes)
            for kind, modes in self.constraints.by_name().items()
        }
        way += [f"{kind}: {listed}" for kind, listed in names.items() if listed]
        return [f"{self.kind.upper()} of {shape_text(self.source.shape)}, rank {ranks}, by {method}", *way]
