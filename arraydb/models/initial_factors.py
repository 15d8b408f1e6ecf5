"""The factors that `init` gives, fitted to an array that may have grown or have other samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.cp.model import CpModel
from arraydb_operators.runtime.run import Run
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import DataError, Dimension, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..planner.binder.tensor_operators.aligned import aligned
from ..planner.binder.tensor_operators.products import factor_plans
from ..planner.logical.plans import Plan
from ..planner.physical.fitting.model_plans import ModelPlan
from ..planner.physical.plans import physical
from ..schemas import shape_text


@dataclass(frozen=True)
class GivenFactor:
    plan: Plan
    dimension: Dimension
    rows: Values | None = None
    """For a model's factor: its row for each position of the array, or -1."""

    def read(self, random: "np.random.Generator | None", run: Run) -> Values:
        """R x I, with each component's largest entry 1. One of zeros is drawn at random, if there is a generator."""
        factor = self.as_given(run)
        for row in factor if not np.isnan(factor).all() else ():
            if largest := np.nanmax(np.abs(row)):
                row /= largest
            elif random:
                row[:] = random.standard_normal(len(row))
        return factor

    def as_given(self, run: Run) -> Values:
        """R x I, with NaN at the positions that it lacks."""
        with physical(self.plan).values(run, "a starting factor") as values:
            factor = np.array(values.T, np.float64, order="C")
        if np.isinf(factor).any() or (self.rows is None and np.isnan(factor).any()):
            raise DataError(f"the starting factor for '{self.dimension.name}' holds a NULL or infinite value")
        return factor if self.rows is None else np.where(self.rows < 0, np.nan, factor[:, self.rows])


def given_factors(source: Plan, init: Any, ranks: Shape | None, fixed: Modes) -> list[GivenFactor]:
    if init is None or isinstance(init, str):
        return []
    if ranks is None:
        raise QueryError("init needs rank, not error")
    dimensions = source.schema.dimensions
    if not isinstance(init, ModelPlan):
        return list(map(GivenFactor, factor_plans(source, init, ranks).values(), dimensions))
    found = []
    for mode, (ours, paired) in enumerate(zip(dimensions, paired_modes(dimensions, init, "init"), strict=True)):
        theirs = init.dimensions[paired]
        plan = init.part(f"factor_{theirs.name}")
        if plan.shape[1] != ranks[mode]:
            raise QueryError(
                f"the factor for '{ours.name}' must be {shape_text((ours.length, ranks[mode]))}, "
                f"but {plan.name} is {shape_text(plan.shape)}"
            )
        rows = _rows(ours, theirs)
        if mode in fixed and (
            (rows < 0).any() or (ours.length != theirs.length and not (ours.own_labels and theirs.own_labels))
        ):
            aligned(plan, 0, ours)
            raise QueryError(
                f"'{ours.name}' is fixed, but has {ours.length} positions here and {theirs.length} in {init.name}"
            )
        found.append(GivenFactor(plan, ours, rows))
    return found


def paired_modes(dimensions: tuple[Dimension, ...], model: ModelPlan, name: str | None = None) -> Modes:
    """For each of an array's dimensions, the model's mode: by name if they have the same names, else by position."""
    if len(model.dimensions) != len(dimensions):
        raise QueryError(f"{name or model.name} has {len(model.dimensions)} modes, but the array has {len(dimensions)}")
    named = {each.name.casefold(): mode for mode, each in enumerate(model.dimensions)}
    by_name = [named[key] for each in dimensions if (key := each.name.casefold()) in named]
    return tuple(by_name if len(by_name) == len(named) else range(len(named)))


def _rows(ours: Dimension, theirs: Dimension) -> Values:
    if ours.own_labels and theirs.own_labels and ours.own_labels != theirs.own_labels:
        from ..labels.matching import matched

        return matched(ours.own_labels, theirs.own_labels, theirs.name)
    return np.where((positions := np.arange(ours.length)) < theirs.length, positions, -1)


def with_given_factors(model: CpModel | TuckerModel, given: Mapping[int, Values]) -> CpModel | TuckerModel:
    """The same model, with some modes' factors as they were given. The fit had scaled their components to norm 1."""
    first, *factors = model.astype(float).arrays
    for mode, factor in given.items():
        factors[mode] = factor = factor[: len(factors[mode])]
        norms = np.hypot.reduce(np.nan_to_num(factor), axis=1, initial=0)
        first.swapaxes(0 if isinstance(model, CpModel) else mode, -1)[...] /= np.where(norms > 0, norms, 1)
    restored, dtype = type(model)(first, factors), model.factors[0].dtype
    sizes = [np.nanmax(np.abs(each), initial=0) for each in restored.arrays]
    return restored.astype(dtype) if all(not size or 1e-30 < size < 1e30 for size in sizes) else restored


def with_mean_rows(factor: Values) -> Values:
    """Rows that are not known are taken to be like the mean of the others."""
    known = ~np.isnan(factor).any(axis=0)
    return np.where(known, factor, factor[:, known].mean(axis=1, keepdims=True) if known.any() else 1)
