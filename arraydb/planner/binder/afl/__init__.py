"""The operators that read their own arguments, which may be formulas: SciDB's AFL, `read` and `to_array`."""

from typing import NoReturn

from arraydb_storage import QueryError

from ....language.afl_statements import STATEMENTS
from ....options import NoOptions
from . import aggregating, algebra, combining, creating, redimension, reshaping, selecting
from .arguments import AflOperator, Arguments, written


def _misplaced(arguments: Arguments) -> NoReturn:
    raise QueryError(
        f"it is a statement, and cannot stand inside an operator, a query or EXPLAIN; run {arguments.usage} on its own"
    )


AFL: dict[str, AflOperator] = {
    "aggregate": aggregating.aggregate,
    "apply": selecting.apply,
    "between": selecting.between,
    "build": creating.build,
    "concat": combining.concat,
    "cross_join": combining.cross_join,
    "cumulate": aggregating.cumulate,
    "filter": selecting.filter_,
    "gemm": algebra.gemm,
    "gesvd": algebra.gesvd,
    "join": combining.join,
    "merge": combining.merge,
    "project": selecting.project,
    "read": creating.read,
    "redimension": redimension.redimension,
    "regrid": aggregating.regrid,
    "repart": reshaping.repart,
    "reshape": reshaping.reshape,
    "scan": selecting.scan,
    "slice": selecting.slice_,
    "sort": reshaping.sort,
    "subarray": selecting.subarray,
    "to_array": creating.table_to_array,
    "transpose": reshaping.transpose,
    "window": aggregating.window,
    **{name: written(*usage, NoOptions)(_misplaced) for name, usage in STATEMENTS.items()},
}
