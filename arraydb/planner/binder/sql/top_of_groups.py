"""QUALIFY row_number() OVER (PARTITION BY dimensions ORDER BY a number) <= k, which streams over an array."""

from collections.abc import Sequence

from arraydb_operators.expressions.casts import cast
from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.nodes import Along, Column, Constant, Expression, Random, Strict
from arraydb_operators.relational.aggregates.functions import aggregate
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_storage.schema.types import NUMBERS

from ....runtime.settings import Settings
from ...logical.cells import KeepContenders
from ...logical.plans import Plan
from ...logical.rows import FilterRows, ListCells, RunningTotals, Sort
from ..to_array import columns_of
from .ordered_windows import OrderedWindowCall, tells_apart
from .routing import NeedsDuckDbError
from .scope import Change, Scope


def row_number_in(condition: Expression) -> tuple[OrderedWindowCall, int]:
    """The call that a QUALIFY compares with a number, and the greatest row number that can pass."""
    match condition:
        case Strict(
            name="<=" | "<" | "=", operands=(OrderedWindowCall(name="row_number") as window, Constant("int64", bound))
        ) if bound is not None:
            return window, max(1, int(bound))
    raise NeedsDuckDbError("this QUALIFY runs only on DuckDB")


def top_of_groups(
    scope: Scope, condition: Expression, used: Sequence[Expression], settings: Settings
) -> tuple[Scope, Change]:
    """Plan the rows that pass, in the order of their groups and numbers. Ties stay in row-major order.

    Also return how the formulas in `used` change to be evaluated on those rows.
    """
    (window, count), source = row_number_in(condition), scope.source
    *keys, order = window.operands
    kept = sorted({key.only_mode for key in keys if key.only_mode is not None})
    is_random = any(isinstance(part, Random) for each in (*used, order) for part in each.walk())
    if not (isinstance(source, Plan) and order.type in NUMBERS[1:]) or is_random or window.nulls_first:
        raise NeedsDuckDbError("this QUALIFY runs only on DuckDB")
    if not all(key.only_mode is not None and tells_apart(source, key, settings) for key in keys):
        raise NeedsDuckDbError("this QUALIFY is not partitioned by dimensions")
    rough = cast(order, "float64")  # Rounding can only add ties, which stay.
    contenders = KeepContenders(source, call("neg", [rough]) if window.descending else rough, kept, count)
    leaves = list(dict.fromkeys(x for each in used for x in each.walk() if isinstance(x, Along | Column)))
    others = [mode for mode in range(len(source.shape)) if mode not in kept]
    sorting = [*(Along("int64", mode) for mode in kept), order, *(Along("int64", mode) for mode in others)]
    inputs = [*sorting, *leaves, Constant("bool", True)]
    names = [f"column{number}" for number in range(len(inputs) + 1)]
    directions = [SortKey(number, window.descending and number == len(kept)) for number in range(len(sorting))]
    rows = Sort(ListCells(contenders, names[:-1], inputs, ordered=False), directions)
    numbered = RunningTotals(rows, names, range(len(kept)), [(aggregate("count", []), len(inputs) - 1)])
    columns = columns_of(numbered)
    found: dict[Expression, Expression] = {
        **dict(zip(leaves, columns[len(sorting) :], strict=False)),
        window: columns[-1],
    }
    return Scope.of(FilterRows(numbered, condition.substitute(found.get))), found.get
