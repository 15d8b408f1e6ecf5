"""The plan that fits a model of any family: it sizes up the source, asks the family for a method, and runs that."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import other_modes
from arraydb_operators.arrays.detached import room_for
from arraydb_operators.fitting.final_model import Decomposition, decompose
from arraydb_operators.runtime.run import Run, working_bytes
from arraydb_operators.tensors.masked.tensor import MaskedTensor
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import DataError, LimitError
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ....models.array_layout import Layout
from ....models.factor_family import factor_family
from ....models.family import Dimensions, EarlierModel, ModelValue
from ....models.initial_factors import scaled_factors
from ....models.method import Method
from ....models.notices import notices
from ....models.planning_context import PlanningContext
from ....models.sample_leverage import training_record
from ....schemas import shape_text
from ...logical.fitting.fits import FitModel, StartingFactors
from ...logical.fitting.models import ModelPlan
from ..cluster_choice import Work, pass_seconds
from ..dimension_trees.time_costs import TREE_SEARCH
from ..plans import physical, runs
from .explain_fit import draw_method, draw_sweeps
from .gpu_choice import place
from .models import PhysicalModel, open_model
from .provenance import source_text
from .tensor_choice import USUAL_SWEEPS, Intake, Prepared, Remembered, Zeros


@runs(FitModel)
class FitModelPlan(PhysicalModel[FitModel]):
    def __init__(self, node: FitModel) -> None:
        super().__init__(node)
        family, problem, source, settings = node.family, node.problem, node.source, node.settings
        self.problem, options, limit = problem, problem.options, settings.memory_limit
        self._value: ModelValue | None = None
        self._given: tuple[list[Values], ModelValue | None] | None = None

        # An update holds the model as it was, as it is multiplied, as it will be, and what it is solved from.
        size = family.model_bytes(problem)
        if 4 * size > limit * 3 // 4:
            raise LimitError(
                f"the memory limit of {format_size(limit)} is too small for {family.what_is_held} ({format_size(size)} "
                f"and working copies); raise memory_limit to {format_size(size * 5.4)} or lower the rank"
            )
        sweep_time = partial(family.sparse_sweep_time, problem, trees=TREE_SEARCH)
        zeros = (
            Zeros.LIST
            if family.lists_nonzeros(problem)
            else Zeros.SKIP
            if node.outline.loss.skips_zeros
            else Zeros.VISIT
        )
        self._intake = Intake(
            source,
            problem.largest_rank,
            limit,
            3 * size,
            sweep_time,
            node.weights,
            zeros,
            family.dense_sweep_time(problem),
        )
        layout = self._intake.layout
        self._placement = place(layout, settings) if options.may_use_gpu and not node.weights else None
        self.context = PlanningContext(
            TREE_SEARCH,
            Layout(layout.shape, layout.itemsize, self._placement.blocks) if self._placement else layout,
            node.outline.dtype.itemsize,
            problem.largest_rank,
            limit,
            self._intake.room,
            options.tree,
            options.stopping,
            options.seed,
            settings.buffer_policy,
            device_room=working_bytes(self._placement.working_bytes) if self._placement else None,
            constraints=problem.constraints,
            asked_starts=options.starts,
            searches=options.searches,
            refreshes=node.refreshes and options.runs_to_the_end,
            avoids_invention=options.runs_to_the_end and not problem.constraints.fixed,
        )
        family.check_memory(problem, self.context)

    def method(self, context: PlanningContext) -> Method:
        """The one place where a method is chosen, for a run and for EXPLAIN alike."""
        family, start = self.node.family, self.node.start
        if start and start.model and start.model.outline.family.name == family.name:
            return family.warm_method(self.problem, context, partial(self._read_earlier, start))
        return family.method(self.problem, context, self._scaled_factors if start else None)

    def prepared(self, run: Run) -> AbstractContextManager[Prepared]:
        """The first stage: a pass that finds the source's norm and its holes."""
        return self._intake.prepared(
            run, self.goes_to_cluster, self.node.family.first_stage(self.problem, self.context)
        )

    def context_for(self, array: Tensor, context: PlanningContext, run: Run) -> PlanningContext:
        """The context once the first stage has shown whether there are holes. With holes, a fit stays on the CPU."""
        if not isinstance(array, MaskedTensor):
            return context
        values, marks = map(self._intake.layout_of, (array.values, array.marks))
        room, share = max(0, run.spare_bytes), array.observed_share
        return replace(context, layout=values, marks=marks, observed_share=share, room=room, device_room=None)

    def fit(self, source: Prepared, context: PlanningContext, run: Run) -> Decomposition:
        """The second stage: choose the method for what the first stage found, and run it."""
        array, constraints = source.array, self.problem.constraints
        kept = {mode: self._read_given(run)[0][mode] for mode in constraints.fixed}
        self._check_null_rows(kept, array)
        context = self.context_for(array, context, run)
        fit = self.method(context).fit
        if self._placement and not context.marks:
            fit = partial(self._placement.fit, fit)
        result = decompose(array, source.sum_of_squares, fit, run, constraints, self.node.outline.loss)
        if not kept:
            return result
        summary, free = result.summary, other_modes(array.order, constraints.fixed)
        if len(free) == 1:
            counts = array.observed_in_slices(free[0])
            if len(few := np.flatnonzero((counts > 0) & (counts < len(result.model.factors[free[0]])))):
                summary = {**summary, "underdetermined": few.tolist()}
        return Decomposition(
            factor_family(self.node.outline).with_given_factors(result.model, kept), summary, result.rivals
        )

    def _read_given(self, run: Run) -> tuple[list[Values], ModelValue | None]:
        """A projection keeps what it has read, since it needs the factors before, during and after the fit."""
        assert self.node.start
        given = self._given or _read_factors(self.node.start, self.problem.dimensions, run.host.aside())
        self._given = given if self.problem.constraints.fixed else None
        return given

    def _scaled_factors(self, run: Run) -> list[Values]:
        return scaled_factors(self._read_given(run)[0], self.problem)

    def _read_earlier(self, start: StartingFactors, run: Run) -> EarlierModel[Any]:
        assert start.model
        if self._given and (kept := self._given[1]):
            return EarlierModel(kept.numbers, start.modes, start.rows, kept.record)
        with open_model(start.model, run.host.aside()) as value:
            return EarlierModel(value.numbers.astype(float), start.modes, start.rows, value.record)

    def _check_null_rows(self, kept: dict[int, Values], array: Tensor) -> None:
        """The NULL rows of fixed factors stay NULL, so they can account for no values."""
        for mode, factor in kept.items():
            rows, dimension = np.flatnonzero(np.isnan(factor).any(0)), self.problem.dimensions[mode]
            if len(filled := rows[array.observed_in_slices(mode)[rows] > 0]):
                raise DataError(
                    f"'{dimension.name}' is fixed, but init knows nothing of its slice at {dimension.start + filled[0]}"
                    f", where {self.node.source.name} has values; make them NULL, or do not fix that mode"
                )

    def value_of(self, result: Decomposition, run: Run, remembered: Remembered) -> ModelValue:
        family, problem = self.node.family, self.problem
        record = {"family": family.name, "source": source_text(self.node.source), "options": problem.options.recorded()}
        record |= result.summary | ({"roles": list(family.roles)} if family.roles else {})
        if self.node.start and self._given and (trained := self._given[1]):
            fixed, modes = problem.constraints.fixed, self.node.start.modes
            record |= training_record(factor_family(self.node.outline), result.model, fixed, trained, modes)
        record |= {"weight_modes": list(self.node.weights.modes)} if self.node.weights else {}
        record |= {"units": self.node.outline.units} if self.node.outline.units else {}
        record |= {"notices": list(notices(family, problem, result)), "stats": run.measured()}
        return ModelValue(family, result.model, problem.dimensions, record, *remembered)

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        if self._value is None:
            with self.prepared(run) as source:
                result = self.fit(source, self.context, run)
                self._value, self._given = self.value_of(result, run, source.remembered(run)), None
            for notice in self._value.record["notices"]:
                logging.getLogger("arraydb").warning("%s: %s.", self.node.name, notice)
        run.stats |= {name: self._value.record[name] for name in ("iterations", "converged", "fit")}
        with room_for(self._value.holes.data.nbytes if self._value.holes else 0, run):
            yield self._value

    def work(self, run: Run) -> Work | None:
        """How many sweeps a fit will take is not known, so this assumes a usual number."""
        problem, order, cells = self.problem, len(self.node.source.shape), self.node.source.schema.cells
        if self._placement or order < 2:
            return None
        iterates = problem.options.is_plain or problem.constraints
        sweeps = min(problem.options.max_iter, USUAL_SWEEPS * 3 if iterates else 3)
        seconds, width = 2 * sweeps * pass_seconds(cells, problem.largest_rank), self.node.family.result_width(problem)
        nbytes = cells * self.node.source.dtype.itemsize
        if self._intake.is_sparse:
            is_plain = self.node.outline.loss.name == "gaussian" and not (self._intake.has_holes or self.node.weights)
            if not (is_plain and self.node.family.sums_over_nonzeros and self._intake.ways):
                return None
            seconds, nbytes = 1e-9 * self._intake.ways.sparse * sweeps / USUAL_SWEEPS, 16 * self._intake.ways.nonzeros
        return Work(self.node.source.shape, nbytes, seconds, order * sweeps, width)

    def explain(self) -> list[str]:
        """Unless the source is known to have holes, the method is the one for an array without them."""
        node, intake, ranks, dims = self.node, self._intake, self.problem.ranks, self.node.outline.dims
        holed = replace(self.context, layout=intake.layout, marks=intake.layout, device_room=None)
        method = self.method(holed if intake.has_holes else self.context)
        rank = node.family.shown_rank(ranks) if ranks else "chosen by error"
        constraints = {kind: [dims[mode] for mode in modes] for kind, modes in holed.constraints.by_name().items()}
        return [
            f"{node.family.name.upper()} of {shape_text(node.source.shape)}, rank {rank}, by {method.name}",
            *([intake.ways.explain()] if intake.ways else []),
            *(f"{kind}: {', '.join(names)}" for kind, names in constraints.items() if names),
            *([f"weights over: {', '.join(dims[mode] for mode in node.weights.modes)}"] if node.weights else []),
            "first stage: a pass that finds the norm and any NULL cells",
            *([] if intake.has_holes else [f"if cells are NULL: {self._outcome(holed)}"]),
            *draw_method(method),
            *(draw_sweeps(method.tree, self.context, intake, self._placement, dims) if method.tree else []),
        ]

    def _outcome(self, holed: PlanningContext) -> str:
        try:
            return f"{self.method(holed).name}, planned after that stage"
        except (DataError, LimitError) as error:
            return f"refused, since {error}"


def _read_factors(start: StartingFactors, dimensions: Dimensions, run: Run) -> tuple[list[Values], ModelValue | None]:
    """Copies of the factors, as R x I with NaN at the positions that they lack, and their model if they have one."""
    factors, model = [], None
    for each in start.inputs:
        if isinstance(each, ModelPlan):
            with open_model(each, run) as value:
                model = replace(value, numbers=value.numbers.astype(float), holes=None, steps=())
            factors = [np.ascontiguousarray(model.factors[mode].T) for mode in start.modes]
        else:
            with physical(each).values(run, "a starting factor") as values:
                factors.append(np.array(values.T, np.float64, order="C"))
    for dimension, factor in zip(dimensions, factors, strict=True):
        if np.isinf(factor).any() or (model is None and np.isnan(factor).any()):
            raise DataError(f"the starting factor for '{dimension.name}' holds a NULL or infinite value")
    if model:
        factors = [np.where(rows < 0, np.nan, each[:, rows]) for each, rows in zip(factors, start.rows, strict=True)]
    return factors, model
