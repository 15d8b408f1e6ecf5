"""The tensor train family: a core for each mode, joined to its neighbours by bonds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.tt.cores import as_columns, as_rows, core_cells, feasible_ranks
from arraydb_operators.tt.model import TtModel
from arraydb_storage import DataError, Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...formats.objects.convert import is_instance
from ...options import number, one_of, one_or_list, option, positive
from ...schemas import Names, shape_text
from ..component_order import best_order
from ..exchange.libraries import tensorly_arrays
from ..family import Dimensions, EarlierModel, Family, ModelOutline, ModelValue, Problem, ReadFactors
from ..method import Method
from ..options import FitOptions
from ..planning_context import PlanningContext
from .method import tt_method

_LEAST_ERROR = 1e-13


@dataclass(frozen=True, kw_only=True)
class TtOptions(FitOptions):
    rank: int | Shape | None = option(one_or_list(positive), "the rank of each bond, or one rank for all", None)
    error: float | None = option(
        number(lambda error: _LEAST_ERROR <= error < 1, f"of at least {_LEAST_ERROR} and below 1"),
        "instead of rank: the largest relative error",
        None,
    )
    method: str = option(one_of("auto", "svd", "als"), "the algorithm", "auto")

    @property
    def may_use_gpu(self) -> bool:
        return False


class TtFamily(Family[TtModel, TtOptions]):
    name, title, options, numbers = "tt", "tensor train", TtOptions, TtModel
    meaning = "Fit a tensor train, a chain of one core for each mode, given its ranks or the error to reach."
    example = "CREATE MODEL t AS TT(x, error => 0.01);"
    is_multilinear, mode_parts, what_is_held = True, "cores", "the cores"
    loading_axes = "left_bond", "right_bond"

    def problem(
        self, source: str, dimensions: Dimensions, options: TtOptions, init: ModelOutline | None
    ) -> Problem[TtOptions]:
        shape, given = tuple(each.length for each in dimensions), options.rank
        if len(shape) < 2:
            raise QueryError(f"a tensor train needs at least two dimensions, and {source} has one")
        if (given is None) == (options.error is None):
            raise QueryError("give either rank, the rank of each bond, or error, the largest relative error")
        if options.init or options.starts:
            raise QueryError("a tensor train chooses its own start, and needs only one; leave out init and starts")
        if given is None:
            if options.method == "als":
                raise QueryError("method 'als' needs rank, not error")
            return Problem(dimensions, options, None)
        ranks = (given,) * (len(shape) - 1) if isinstance(given, int) else given
        if len(ranks) != len(shape) - 1:
            raise QueryError(
                f"rank has {len(ranks)} entries, but the {len(shape)} modes of {source} have {len(shape) - 1} "
                "bond(s) between them; give one rank for each, without the 1 at either end"
            )
        return Problem(dimensions, options, feasible_ranks(ranks, shape))

    def parts(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        names = Names()
        for each in dimensions:
            names.free(each.name)
        bonds = [Dimension(names.free(f"bond_{at}"), rank) for at, rank in enumerate((1, *ranks, 1))]
        return {f"core_{each.name}": [bonds[mode], each, bonds[mode + 1]] for mode, each in enumerate(dimensions)}

    def dimensions_and_ranks(self, parts: Mapping[str, Schema]) -> tuple[Dimensions, Shape]:
        cores = list(parts.values())
        return tuple(each.dimensions[1] for each in cores), tuple(each.shape[0] for each in cores[1:])

    def ranks(self, numbers: TtModel) -> Shape:
        return numbers.ranks

    def loading_arrays(self, model: ModelValue) -> dict[int, Values]:
        return {mode: core.swapaxes(0, 1) for mode, core in enumerate(model.numbers.cores)}

    def changed_along(self, numbers: TtModel, mode: int, change: Callable[[Values], Values]) -> TtModel:
        cores = list(numbers.cores)
        cores[mode] = np.ascontiguousarray(change(cores[mode].swapaxes(1, 2)).swapaxes(1, 2))
        return TtModel(cores)

    def rearranged(self, numbers: TtModel, modes: Modes, rows: Sequence[Values]) -> TtModel:
        """A train can be read from either end, but its modes cannot be reordered otherwise."""
        is_reversed = modes == tuple(sorted(modes, reverse=True))
        if not (is_reversed or modes == tuple(sorted(modes))):
            raise QueryError("a tensor train needs an array with its dimensions in the model's order; transpose it")
        cores = (numbers.cores[mode].take(at, 1) for mode, at in zip(modes, rows, strict=True))
        return TtModel([np.ascontiguousarray(core.T) if is_reversed else core for core in cores])

    def method(self, problem: Problem[TtOptions], context: PlanningContext, given: ReadFactors | None) -> Method:
        return tt_method(problem.options.method, problem.ranks, problem.options.error or 0.0, context)

    def aligned(self, numbers: TtModel, earlier: EarlierModel[TtModel], problem: Problem[TtOptions]) -> TtModel:
        """Each bond is matched by the product of the cores before it, over the positions that both models have."""
        if earlier.modes != tuple(range(len(earlier.modes))):
            return numbers
        cores, overlap = list(numbers.cores), np.ones((1, 1))
        for mode, old in enumerate(earlier.numbers.cores[:-1]):
            old = np.nan_to_num(earlier.moved(old, {1: mode}))
            overlap = as_columns(old).T @ (overlap @ as_rows(cores[mode])).reshape(-1, cores[mode].shape[2])
            order = best_order(overlap)
            signs = np.ones(len(order), cores[mode].dtype)
            signs[np.flatnonzero(np.diagonal(overlap[:, order]) < 0)] = -1
            cores[mode], overlap = cores[mode][:, :, order] * signs, overlap[:, order] * signs
            cores[mode + 1] = cores[mode + 1][order] * signs[:, None, None]
        return TtModel(cores)

    def model_bytes(self, problem: Problem[TtOptions]) -> int:
        return 8 * core_cells(problem.ranks or (1,) * (len(problem.shape) - 1), problem.shape)

    def notices(self, result: Decomposition, options: TtOptions) -> Iterable[str]:
        size, cells = sum(core.size for core in result.model.cores), prod(result.model.shape)
        if options.error and size >= cells:
            yield (
                f"the cores hold {size:,} numbers and the array only {cells:,}, so nothing is compressed; allow a "
                "larger error, or put the dimensions that vary together next to each other"
            )

    def panels(self, model: ModelValue) -> Iterable[Callable[[Any], None]]:
        from .picture import panels  # Deferred for start-up time.

        return panels(model)

    def to_matlab(self, parts: Mapping[str, Values]) -> Mapping[str, Any]:
        """A cell array of cores, in the order of the modes."""
        return {"cores": np.fromiter(parts.values(), object)}

    def to_tensorly(self, tensorly: Any, parts: Sequence[Any]) -> Any:
        return tensorly.tt_tensor.TTTensor(list(parts))

    def from_library(self, value: Any) -> tuple[str, TtModel] | None:
        if not is_instance(value, "tensorly.tt_tensor", "TTTensor"):
            return None
        name, cores = "a TensorLy model", tensorly_arrays(*value.factors)
        if any(core.dtype.kind not in "biuf" or not np.isfinite(core).all() for core in cores):
            raise DataError(f"{name} must hold real, finite numbers")
        are_cores = len(cores) > 1 and all(core.ndim == 3 and core.size for core in cores)
        if not are_cores or [*map(len, cores), 1] != [1, *(core.shape[2] for core in cores)]:
            shapes = ", ".join(shape_text(core.shape) for core in cores)
            raise DataError(f"{name} needs two or more cores whose bonds agree and end in 1, but has {shapes}")
        dtype = np.float32 if all(core.dtype == np.float32 for core in cores) else np.float64
        return name, TtModel([np.array(core, dtype, order="C") for core in cores])
