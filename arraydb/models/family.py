"""The protocol that a model family implements, and the descriptions of a model that go with it.

To add a family, subclass `Family` and add one line to the table in `families.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..schemas import derived_schema
from .constraint_options import AskedConstraints

if TYPE_CHECKING:  # For start-up time: every statement needs this module, but few need the algorithms.
    from arraydb_operators.fitting.constraints import Constraints
    from arraydb_operators.fitting.final_model import Decomposition
    from arraydb_operators.fitting.losses import Loss
    from arraydb_operators.fitting.model import FittedModel
    from arraydb_operators.fitting.projection import NewSamples
    from arraydb_operators.relational.joins.centre_and_scale import Adjustment
    from arraydb_operators.tensors.masked.pattern import Pattern
    from arraydb_operators.tensors.tensor import Tensor

    from .array_layout import Layout
    from .method import Method
    from .options import FitOptions
    from .planning_context import PlanningContext, TreeSearch

CELL_WEIGHTS = "cell_weights"
Numbers = TypeVar("Numbers", bound="FittedModel")
"""The class in which a family's algorithms hold a fitted model."""
Options = TypeVar("Options", bound="FitOptions")
Dimensions = tuple[Dimension, ...]
Recipe = tuple[tuple[str, Modes], ...]
"""For each step of preprocessing, its kind and the modes along which its values differ."""
ReadFactors = Callable[[Run], list[Values]]
"""Reads the starting factors that `init` gives. Each is R x I, with NaN at the positions that it lacks."""
FirstStage = Callable[["Tensor", Run], "Tensor | None"]
"""A family's own first pass. The tensor that it returns knows its norm; `None` asks for the usual pass after all."""


@dataclass(frozen=True)
class ModelOutline:
    """What is known of a model without fitting it or reading its numbers."""

    name: str
    family: Family[Any, Any]
    dimensions: Dimensions
    """The dimensions of the array that it was fitted to."""
    ranks: Shape | None
    """`None` if the fit will choose them."""
    dtype: np.dtype[Any]
    recipe: Recipe = ()
    nonnegative: Modes = ()
    units: Any = None
    """The units of the source's values, before any preprocessing."""
    has_holes: bool = False
    """Whether the source is known to have holes. A fit finds that out only as it runs."""
    listed: int | None = None
    """How many cells were observed, if the model is known to keep a list of them."""
    loss_name: str = "gaussian"
    huber_delta: float | None = None
    constraints: AskedConstraints = ()
    weight_modes: Modes | None = None
    """The modes of the weights that it was fitted with, if any. It keeps them unless they have all the modes."""

    @property
    def loss(self) -> Loss:
        return self.family.loss_named(self.loss_name)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.dimensions)

    def schemas(self) -> dict[str, Schema]:
        if self.ranks is None:
            raise QueryError("a model whose ranks are chosen by error must be stored before its parts are read")
        parts = self.family.parts(self.dimensions, self.ranks)
        kinds = [kind for kind, _ in self.recipe]
        return self.family.schemas(parts, self.dtype, self.units, kinds)


@dataclass(frozen=True)
class ModelValue:
    """A fitted model: its numbers, the dimensions of its source, and its record, which is plain JSON data."""

    family: Family[Any, Any]
    numbers: Any
    dimensions: Dimensions
    record: Mapping[str, Any]
    holes: Pattern | None = None
    steps: tuple[Adjustment, ...] = ()
    """The preprocessing of its source, in order."""
    cell_weights: Adjustment | None = None
    """The weights that it was fitted with, unless they are as large as its source. New samples get the same."""

    @property
    def ranks(self) -> Shape:
        return self.family.ranks(self.numbers)

    @property
    def dtype(self) -> np.dtype[Any]:
        first: Values = self.numbers.arrays[0]
        return first.dtype

    @property
    def loss(self) -> Loss:
        return self.family.loss_named(loss_name_in(self.record))

    @cached_property
    def axes(self) -> dict[str, Sequence[Dimension]]:
        return self.family.parts(self.dimensions, self.ranks)

    @cached_property
    def parts(self) -> dict[str, Values]:
        return dict(zip(self.axes, self.family.to_parts(self.numbers), strict=True))

    @property
    def factors(self) -> dict[int, Values]:
        """The I x R matrix of each mode that has one, or a stack of them. Its part may hold it transposed."""
        return {
            mode: self.parts[name] if self.axes[name][-2] is self.dimensions[mode] else self.parts[name].T
            for mode, name in self.family.factor_names(self.dimensions).items()
        }

    @property
    def schemas(self) -> dict[str, Schema]:
        return self.family.schemas(self.axes, self.dtype, self.record.get("units"), [step.kind for step in self.steps])

    @property
    def named_steps(self) -> dict[str, Adjustment]:
        return {f"{step.kind}_{number}": step for number, step in enumerate(self.steps, 1)}

    def stored_parts(self) -> dict[str, tuple[Schema, CellArray]]:
        """The family's parts, followed by the preprocessing, the weights and the holes of the source."""
        parts: dict[str, tuple[Schema, CellArray]] = {
            name: (schema, Cells(MemoryArray(self.parts[name]))) for name, schema in self.schemas.items()
        }
        for name, step in (self.named_steps | ({CELL_WEIGHTS: self.cell_weights} if self.cell_weights else {})).items():
            parts[name] = derived_schema([self.dimensions[mode] for mode in step.modes], float), step.values
        if self.holes:
            parts[self.holes.form] = Schema.of(self.holes.data.shape, self.holes.data.dtype), Cells(self.holes.data)
        return parts

    def lasting(self, run: Run) -> ModelValue:
        """A copy that needs neither the run nor the database."""
        holes, steps = self.holes and self.holes.lasting(run), tuple(step.lasting(run) for step in self.steps)
        weights = self.cell_weights and self.cell_weights.lasting(run)
        return replace(self, numbers=self.numbers.astype(self.dtype), holes=holes, steps=steps, cell_weights=weights)


@dataclass(frozen=True)
class EarlierModel(Generic[Numbers]):
    """A model of the same family that a fit starts from, or whose order and signs it keeps.

    The array may have gained, lost or reordered positions since. The numbers are as they were stored, in float64, with
    NaN in the slices that had no values.
    """

    numbers: Numbers
    modes: Modes
    """For each of the array's modes, the earlier model's mode."""
    rows: Sequence[Values]
    """For each of the array's modes: the earlier position of each of its positions, or -1 for a new one."""
    record: Mapping[str, Any] = field(default_factory=dict)

    def moved(self, values: Values, axes: Mapping[int, int]) -> Values:
        """One of the earlier model's arrays at the array's positions, with NaN at the new ones.

        `axes` gives, for each axis of `values` that runs along a mode, that mode of the array.
        """
        for axis, mode in axes.items():
            values = values.take(self.rows[mode], axis)
            values.swapaxes(0, axis)[self.rows[mode] < 0] = np.nan
        return values


ReadEarlier = Callable[[Run], EarlierModel[Any]]
"""Reads the model that `init` gives."""


def loss_name_in(record: Mapping[str, Any]) -> str:
    return str(record.get("options", {}).get("loss", "gaussian"))


def _free() -> Constraints:
    from arraydb_operators.fitting.constraints import FREE  # Deferred for start-up time.

    return FREE


@dataclass(frozen=True)
class Problem(Generic[Options]):
    """A request for a fit, which the family has checked against the array's dimensions."""

    dimensions: Dimensions
    options: Options
    ranks: Shape | None
    """The ranks of the result, or `None` if the fit will choose them."""
    asked_ranks: Shape | None = None
    """The ranks as they were asked for, which starting factors must have. A short mode may lower the result's."""
    constraints: Constraints = field(default_factory=_free)
    nonnegative: Modes = ()
    """Unlike the constraints, this includes modes that are also fixed."""
    roles: Modes = ()
    """The modes that the options single out; see `Family.roles`."""

    @property
    def shape(self) -> Shape:
        return tuple(each.length for each in self.dimensions)

    @property
    def largest_rank(self) -> int:
        return max(self.asked_ranks or self.ranks or [1])


class Family(ABC, Generic[Numbers, Options]):
    """A kind of model. Only the abstract methods are required, and the model's reconstruction comes from `Numbers`."""

    name: str
    """In lower case: the operator, the Python function, and what a stored model records."""
    other_names: tuple[str, ...] = ()
    """Further names of the operator and of the Python function."""
    title: str
    """The name as it is written in a sentence."""
    meaning: str
    example: str
    options: type[Options]
    numbers: type[Numbers]
    shares_components = False
    """Whether there is one rank, and component r of one mode belongs with component r of every other."""
    is_multilinear = False
    """Whether slices and products of the reconstruction can be taken of the model's parts; see `changed_along`."""
    has_jackknife = False
    """Whether JACKKNIFE applies, which refits a CP model without each sample."""
    sums_over_nonzeros = False
    """Whether its sweeps over a sparse array are sums over the non-zeros, which a cluster can share out."""
    starts_from_model = False
    """Whether `init` may be a model of this family; see `warm_method`. If not, REFRESH MODEL fits afresh."""
    projects_by_fitting = False
    """Whether new samples are scored by a fit in which the other modes are `fixed`, and not by `project`."""
    loading_axes: tuple[str, ...] = ("component",)
    """The columns of LOADINGS that tell apart the numbers of one position."""
    mode_parts = "factors"
    """What EXPLAIN calls the parts that belong to one mode each."""
    what_is_held = "the model"
    """What an error about the memory limit calls the numbers."""
    strength = "weights", "weight"
    """The part that says how strong each component is, if the model has it, and its heading in pictures."""
    parts_in_units: tuple[str, ...] = ()
    """The parts that have the units of the data."""
    roles: Modes = ()
    """The modes that have a role of their own in one model, such as the samples of PCA, on which its parts depend.

    `problem` finds them. A model's family is then a copy that has them, so compare families by `name`.
    """

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.other_names

    def with_roles(self, roles: Sequence[int]) -> Self:
        if tuple(roles) == self.roles:
            return self
        family = copy(self)
        family.roles = tuple(roles)
        return family

    def moved_roles(self, modes: Modes) -> Modes:
        """The roles in an array whose mode n is the model's `modes[n]`."""
        return tuple(map(modes.index, self.roles))

    # Checks.

    def with_defaults(self, options: Mapping[str, Any], init: ModelOutline) -> Mapping[str, Any]:
        """The options as the user gave them, with those that follow from the model given as `init`."""
        return options

    @abstractmethod
    def problem(
        self, source: str, dimensions: Dimensions, options: Options, init: ModelOutline | None
    ) -> Problem[Options]:
        """Check the options against the dimensions of the array named `source`."""

    def check_memory(self, problem: Problem[Options], context: PlanningContext) -> None:
        """Refuse, before any work is done, options that the memory limit does not allow."""

    def loss_named(self, name: str) -> Loss:
        """Only a family that declares the option `loss` has other losses than the squared error."""
        from arraydb_operators.fitting.losses import SQUARED_ERROR  # Deferred for start-up time.

        return SQUARED_ERROR

    def lists_nonzeros(self, problem: Problem[Options]) -> bool:
        """Whether a dense array that is mostly zeros is worth reading once more, to fit it as a sparse one."""
        return False

    # Parts.

    @abstractmethod
    def parts(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        """The name and the axes of each array that a model consists of."""

    @abstractmethod
    def dimensions_and_ranks(self, parts: Mapping[str, Schema]) -> tuple[Dimensions, Shape]:
        """The inverse of `parts`, for a model that is read back."""

    def schemas(
        self, parts: Mapping[str, Sequence[Dimension]], dtype: np.dtype[Any], units: Any, steps: Sequence[str]
    ) -> dict[str, Schema]:
        """`units` are those of the source before the kinds of preprocessing in `steps`."""
        from arraydb_operators.relational.joins.centre_and_scale import SCALE  # Deferred for start-up time.

        schemas = {name: derived_schema(axes, dtype) for name, axes in parts.items()}
        for name in self.parts_in_units if units and SCALE not in steps else ():
            attribute = replace(schemas[name].attributes[0], metadata={"units": units})
            schemas[name] = replace(schemas[name], attributes=(attribute,))
        return schemas

    def to_parts(self, numbers: Numbers) -> list[Values]:
        """The model's arrays, in the order of `parts`."""
        return numbers.arrays

    def from_parts(self, parts: Sequence[Values]) -> Numbers:
        return self.numbers.from_arrays(parts)

    @abstractmethod
    def ranks(self, numbers: Numbers) -> Shape: ...

    def factor_names(self, dimensions: Dimensions) -> dict[int, str]:
        """The parts that are I x R factors, by mode. LOADINGS, the picture and the shell show these."""
        return {}

    def loading_arrays(self, model: ModelValue) -> dict[int, Values]:
        """The arrays whose cells LOADINGS lists, by mode. Each has that mode first, and then the `loading_axes`."""
        return model.factors

    def changed_along(self, numbers: Numbers, mode: int, change: Callable[[Values], Values]) -> Numbers:
        """The model of the reconstruction after a slice or a product along one mode, if the family `is_multilinear`.

        `change` does that slice or product to the last axis of an array.
        """
        raise NotImplementedError

    @property
    def stacked_across(self) -> int | None:
        """If one factor is a K x I x R stack, with a matrix for each slice of another mode: that other mode.

        Among the `loading_arrays`, that stack is I x K x R.
        """
        return None

    def rearranged(self, numbers: Numbers, modes: Modes, rows: Sequence[Values]) -> Numbers:
        """The model whose mode n is this model's `modes[n]`, at the positions `rows[n]`."""
        raise QueryError(f"a {self.title} model needs an array with its own dimensions and labels, in the same order")

    # The choice of method.

    def first_stage(self, problem: Problem[Options], context: PlanningContext) -> FirstStage | None:
        """A pass in place of the one that finds the norm and the holes, if the method needs a first pass anyway."""
        return None

    @abstractmethod
    def method(self, problem: Problem[Options], context: PlanningContext, given: ReadFactors | None) -> Method:
        """Choose how to fit. The result is both what runs and what EXPLAIN shows."""

    def warm_method(self, problem: Problem[Options], context: PlanningContext, earlier: ReadEarlier) -> Method:
        """Choose how to fit from a model of this family, which `init` or REFRESH MODEL gives.

        This is called in place of `method` if `starts_from_model` is set. `problem` has been given that model's
        outline, and must refuse ranks or modes that do not suit.
        """
        raise NotImplementedError

    def refreshes_from_model(self, options: Mapping[str, Any]) -> bool:
        """Whether REFRESH MODEL passes the old model as `init`, given the other options as the user wrote them."""
        return self.starts_from_model

    def aligned(self, numbers: Numbers, earlier: EarlierModel[Numbers], problem: Problem[Options]) -> Numbers:
        """The same model, with its components in the order, and with the signs, of those of an earlier model.

        REFRESH MODEL applies this to the finished model, whether or not the fit started from the earlier one. Either
        may hold NaN. `component_order.py` finds the order and the signs.
        """
        return numbers

    def model_bytes(self, problem: Problem[Options]) -> int:
        """The size of the model, or of as much of it as is known before the fit."""
        parts = self.parts(problem.dimensions, problem.ranks or (1,) * len(problem.dimensions))
        return 8 * sum(prod(axis.length for axis in axes) for axes in parts.values())

    def sparse_sweep_time(self, problem: Problem[Options], layout: Layout, trees: TreeSearch) -> float:
        """The nanoseconds of a sweep over the non-zeros, by which the planner chooses between sparse and dense."""
        rank = problem.largest_rank
        return trees.cp_time(layout, rank).per_sweep(trees.cp_tree(layout, rank, "flat", 0, False))

    def dense_sweep_time(self, problem: Problem[Options]) -> float | None:
        """The nanoseconds of a sweep over every cell, unless it is two products at the largest rank."""
        return None

    def result_width(self, problem: Problem[Options]) -> int:
        """How many numbers a pass yields for each position of a mode, which a cluster would have to send."""
        return problem.largest_rank

    # Samples, for SCORES and OUTLIERS.

    def sample_modes(self, dims: Sequence[str], asked: Modes) -> Modes:
        """Check the modes along which the user says that the samples lie, or choose them if there are none."""
        raise QueryError(f"a {self.title} model has no mode of samples")

    def modes_of_one_sample(self, samples: Modes) -> Modes:
        """The modes in which new samples need not have the model's positions."""
        return samples

    def scores(self, model: ModelValue, samples: Modes) -> Values:
        """The axes of the samples, and then the components."""
        scores: Values = model.factors[samples[0]] * model.parts.get("weights", 1)
        scores[model.record.get("underdetermined", [])] = np.nan
        return scores

    def project(
        self, trained: EarlierModel[Numbers], new: NewSamples, samples: Modes, nonnegative: Modes, run: Run
    ) -> Numbers:
        """The model with new samples in place of its own, unless the family `projects_by_fitting`."""
        raise NotImplementedError

    # Notices and the picture.

    def notices(self, result: Decomposition, options: Options) -> Iterable[str]:
        """Warnings about a fit, besides those that all families share."""
        return ()

    def unknowns(self, numbers: Numbers) -> int:
        """The model's degrees of freedom."""
        return sum(part.size for part in self.to_parts(numbers))

    def usual_map(self, dimensions: Dimensions) -> Modes:
        """Two modes over which the picture draws each component as an image, without being asked to."""
        return ()

    def map_count(self, model: ModelValue, modes: Modes) -> int:
        """How many images over two modes there are."""
        if not self.shares_components:
            raise QueryError(f"a {self.title} model has no maps; leave out map")
        return model.ranks[0]

    def image(self, model: ModelValue, modes: Modes, component: int, *positions: Values) -> tuple[Values, str]:
        """A component at some positions of two modes, and its title."""
        up, across = (model.factors[mode][at, component] for mode, at in zip(modes, positions, strict=True))
        return np.outer(up, across), f"component {component}"

    def panels(self, model: ModelValue) -> Iterable[Callable[[Any], object]]:
        """The panels of the picture besides those of the factors. Each draws on matplotlib axes."""
        return ()

    def shown_rank(self, ranks: Shape) -> int | list[int]:
        return ranks[0] if self.shares_components else list(ranks)

    # Conversions.

    def dataset_axes(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        """The parts' axes for an xarray Dataset, in which axes of the same name must be the same axis."""
        return self.parts(dimensions, ranks)

    def to_matlab(self, parts: Mapping[str, Values]) -> Mapping[str, Any]:
        """The fields of the struct that holds the model in a .mat file."""
        return parts

    def to_tensorly(self, tensorly: Any, parts: Sequence[Any]) -> Any:
        raise QueryError(f"TensorLy has no class for a {self.title} model; use the model's parts")

    def to_pyttb(self, pyttb: Any, parts: Sequence[Values]) -> Any:
        raise QueryError(f"pyttb has no class for a {self.title} model; use the model's parts")

    def from_library(self, value: Any) -> tuple[str, Numbers] | None:
        """If `value` is another library's model of this family: what to call it, and a copy of its numbers."""
        return None

    def __repr__(self) -> str:
        return self.name
