"""Whether a tensor operator works on every cell of its source, or on the non-zeros alone."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from arraydb_operators.kernels.dense.costs import product_nanoseconds
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_storage import LimitError

from ..logical.plans import Plan, is_mostly_empty
from .plans import physical

MAX_FILLED_CELLS = 1 << 32
"""The most cells of a sparse array that are filled with a default other than 0."""
_FILL_NANOSECONDS, _SORT_NANOSECONDS, _PASS_NANOSECONDS = 2, 30, 60_000


class Ways(NamedTuple):
    """The predicted nanoseconds of the dense and of the sparse way."""

    dense: float
    sparse: float
    nonzeros: int

    @property
    def is_sparse(self) -> bool:
        return self.sparse < self.dense

    def explain(self) -> str:
        dense = f"dense, on every cell, predicted {self.dense / 1e9:.3g} s"
        sparse = f"sparse, on at most {self.nonzeros:,} non-zeros, predicted {self.sparse / 1e9:.3g} s"
        return f"way: {sparse}, rather than {dense}" if self.is_sparse else f"way: {dense}, rather than {sparse}"


def sparse_pass_nanoseconds(nonzeros: int, summed: int, width: int) -> float:
    """Predict a pass that sums `summed` modes, in which each non-zero gives `width` numbers."""
    return _PASS_NANOSECONDS + nonzeros * (0.6 * summed + 0.07 * width)


def ways(source: Plan, rank: int, passes: int, sparse: float, sorts: int = 1, *, holes: bool = False) -> Ways | None:
    """Predict the dense way, which makes `passes` at `rank`, and the sparse way, which sorts and then takes `sparse`
    nanoseconds. Return `None` if there is no sparse way.

    An operator that passes over `holes` has one for empty cells that are NULL, too.
    """
    if not (is_mostly_empty(source) and source.attribute.default in (0, *[None] * holes)):
        return None
    cells, nonzeros = source.schema.cells, source.outline.population
    dense = _FILL_NANOSECONDS * cells + passes * product_nanoseconds(cells, rank, cells)
    return Ways(dense, sorts * _SORT_NANOSECONDS * nonzeros + sparse, nonzeros)


def check_fillable(source: Plan, *, visits_zeros: bool = False) -> None:
    """Refuse a dense pass over a sparse array with so many cells that it would never end."""
    default, cells = source.attribute.default, source.schema.cells
    if is_mostly_empty(source) and (default != 0 or visits_zeros) and cells > MAX_FILLED_CELLS:
        remedies: dict[float | None, str] = {
            None: "give it DEFAULT 0 if they are zeros",
            0: "choose the Gaussian or the Poisson loss",
        }
        remedy = remedies.get(default, "subtract that, to leave DEFAULT 0")
        raise LimitError(
            f"the empty cells of {source.name} are {'NULL' if default is None else default}, so all {cells:,} count, "
            f"which passes the limit of {MAX_FILLED_CELLS:,}; {remedy}, or take a slice"
        )


def open_sparse(source: Plan, run: Run, cells: CellArray | None = None) -> AbstractContextManager[SparseTensor]:
    """Open the source's non-zeros. Pass its `cells` if those are open already."""
    from arraydb_operators.tensors.sparse.cells import nonzeros  # Deferred for start-up time.

    opened = nullcontext(cells) if cells else physical(source).cells(run)
    return nonzeros(opened, source.shape, source.dtype, run, zeros_too=source.attribute.default is None)
