"""What CP and Tucker have in common: a model that is one leading array and a factor for each mode.

Such a model can start a fit, be projected onto, and be sliced or multiplied through its factors.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.fitting.appended import FactorEquations
from arraydb_operators.fitting.constraints import Constraints
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..labels.geography import geographic_modes
from ..modes import mode_number
from ..schemas import COMPONENT, shape_text
from .appended_slices import after_appending
from .family import Dimensions, Family, ModelOutline, Problem, ReadEarlier
from .initial_factors import earlier_factors, paired_modes, scaled_factors
from .method import Method
from .options import FactorOptions
from .planning_context import PlanningContext

Options = TypeVar("Options", bound=FactorOptions)


class FactorFamily(Family[Any, Options]):
    """Its numbers hold each factor transposed, as R x I."""

    leading_name: str
    is_multilinear = starts_from_model = True

    @abstractmethod
    def leading_axes(self, dimensions: Dimensions, ranks: Shape) -> list[Dimension]: ...

    @abstractmethod
    def asked_ranks(
        self, source: str, dimensions: Dimensions, options: Options, init: ModelOutline | None
    ) -> Shape | None: ...

    @abstractmethod
    def row_map(self, new: Any, old: Any, mode: int) -> Values:
        """The matrix that takes a row of the projection `new`'s free factor to the scale of the model `old`."""

    def problem(
        self, source: str, dimensions: Dimensions, options: Options, init: ModelOutline | None
    ) -> Problem[Options]:
        dims = [each.name for each in dimensions]
        if options.fixed and init and init.nonnegative and options.nonnegative is None:
            # A projection is non-negative in the modes in which its model is.
            pairs = zip(dims, paired_modes(dimensions, init, "init"), strict=True)
            options = replace(options, nonnegative=tuple(name for name, mode in pairs if mode in init.nonnegative))
        ranks = self.asked_ranks(source, dimensions, options, init)
        nonnegative, fixed = (
            tuple(sorted({mode_number(source, dims, mode) for mode in (dims if given is True else given or ())}))
            for given in (options.nonnegative, options.fixed)
        )
        if fixed and not options.gives_factors:
            raise QueryError("fixed keeps modes as they are in init, so it needs a model or a list of matrices there")
        constraints = Constraints.of(tuple(mode for mode in nonnegative if mode not in fixed), fixed)
        return Problem(dimensions, options, ranks, ranks, constraints, nonnegative)

    def warm_method(self, problem: Problem[Options], context: PlanningContext, earlier: ReadEarlier) -> Method:
        def factors(run: Run) -> list[Values]:
            return scaled_factors(earlier_factors(earlier(run)), problem)

        usual, equations = self.method(problem, context, factors), self.factor_equations(problem)
        return after_appending(usual, self.method, equations, problem, context, earlier) if equations else usual

    def factor_equations(self, problem: Problem[Options]) -> FactorEquations[Any] | None:
        """If the fit is by least squares, the equations with which a refresh can make do with one pass."""
        return None

    def parts(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        named = zip(self.factor_names(dimensions).values(), dimensions, ranks, strict=True)
        factors = {name: [dimension, Dimension(COMPONENT, rank)] for name, dimension, rank in named}
        return {self.leading_name: self.leading_axes(dimensions, ranks), **factors}

    def factor_names(self, dimensions: Dimensions) -> dict[int, str]:
        return {mode: f"factor_{each.name}" for mode, each in enumerate(dimensions)}

    def dimensions_and_ranks(self, parts: Mapping[str, Schema]) -> tuple[Dimensions, Shape]:
        _, *factors = parts.values()
        return tuple(each.dimensions[0] for each in factors), tuple(each.shape[1] for each in factors)

    def to_parts(self, numbers: Any) -> list[Values]:
        leading, *factors = numbers.arrays
        return [leading, *(factor.T for factor in factors)]

    def from_parts(self, parts: Sequence[Values]) -> Any:
        return self.numbers.from_arrays([parts[0], *(factor.T for factor in parts[1:])])

    def ranks(self, numbers: Any) -> Shape:
        return tuple(map(len, numbers.factors))

    def changed_along(self, numbers: Any, mode: int, change: Callable[[Values], Values]) -> Any:
        leading, *factors = numbers.arrays
        factors[mode] = change(factors[mode])
        return numbers.from_arrays([leading, *factors])

    def rearranged(self, numbers: Any, modes: Modes, rows: Sequence[Values | slice]) -> Any:
        leading, *factors = numbers.arrays
        leading = leading if self.shares_components else np.ascontiguousarray(leading.transpose(modes))
        return numbers.from_arrays([leading, *(factors[mode][:, at] for mode, at in zip(modes, rows, strict=True))])

    def sample_modes(self, dims: Sequence[str], asked: Modes) -> Modes:
        modes = asked or usual_sample_modes(dims)
        if len(modes) != 1 or len(dims) < 2:
            raise QueryError(f"mode must name the one dimension of the samples, among two or more: {', '.join(dims)}")
        return modes

    def usual_map(self, dimensions: Dimensions) -> Modes:
        return geographic_modes(dimensions)

    def unknowns(self, numbers: Any) -> int:
        """Slices that have no values do not count. The result is 0 if no rank could be lower."""
        leading, *factors = numbers.arrays
        count = leading.size
        for factor in factors:
            # A shared component can only be rescaled in each mode, but other factors can be mixed by any matrix.
            redundant = 1 if self.shares_components else len(factor)
            count += len(factor) * max(0, int(np.count_nonzero(~np.isnan(factor[0]))) - redundant)
        return int(count) if leading.size > 1 else 0

    def with_given_factors(self, numbers: Any, given: Mapping[int, Values]) -> Any:
        """The same model, with some factors as they were given. The fit had scaled their components to norm 1."""
        leading, *factors = numbers.astype(float).arrays
        for mode, factor in given.items():
            factors[mode] = factor = factor[: len(factors[mode])]
            norms = np.hypot.reduce(np.nan_to_num(factor), axis=1, initial=0)
            leading.swapaxes(0 if self.shares_components else mode, -1)[...] /= np.where(norms > 0, norms, 1)
        restored = numbers.from_arrays([leading, *factors])
        sizes = [np.nanmax(np.abs(each), initial=0) for each in restored.arrays]
        in_range = all(not size or 1e-30 < size < 1e30 for size in sizes)
        return restored.astype(numbers.factors[0].dtype) if in_range else restored

    def copied(self, library: str, parts: Sequence[Any]) -> tuple[str, Any]:
        """For `from_library`. The numbers are copied as they are: neither scaled nor sorted."""
        name, parts = f"a {library} model", list(map(np.asarray, parts))
        if any(part.dtype.kind not in "biuf" or np.isinf(part).any() for part in parts):
            raise DataError(f"{name} must hold real, finite numbers")
        leading, *factors = parts
        ranks = leading.shape * len(factors) if self.shares_components else leading.shape
        columns = [factor.shape[1:] for factor in factors]
        if not factors or not all(part.size for part in parts) or columns != [(rank,) for rank in ranks]:
            shapes = ", ".join(shape_text(part.shape) for part in parts)
            raise DataError(f"{name} needs a matrix for each mode with a column for each component, but has {shapes}")
        dtype = np.float32 if all(part.dtype == np.float32 for part in parts) else np.float64
        arrays = [leading, *(factor.T for factor in factors)]
        return name, self.numbers.from_arrays([np.array(each, dtype, order="C") for each in arrays])


def factor_family(model: ModelOutline) -> FactorFamily[Any]:
    """The model's family, for an operation that needs a factor for each mode."""
    if not isinstance(model.family, FactorFamily):
        raise QueryError(f"this needs a factor for each mode, which a {model.family.title} model does not have")
    return model.family


def usual_sample_modes(dims: Sequence[str]) -> Modes:
    """The modes whose names say that they count samples or, failing that, trials."""
    for names in (("sample", "samples"), ("trial", "trials")):
        if modes := tuple(mode for mode, name in enumerate(dims) if name.casefold() in names):
            return modes
    return ()
