"""Dense linear algebra: `gemm` and `gesvd`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import cast
from arraydb_operators.runtime.run import working_bytes
from arraydb_operators.tensors.dense.full_svd import svd_bytes
from arraydb_storage import Dimension, LimitError, QueryError
from arraydb_storage.system.sizes import format_size

from ....language import syntax
from ....options import flag, number, option, read_options, shown
from ....schemas import COMPONENT, derived_schema, shape_text
from ...logical.plans import Plan
from ...logical.products import BlockProduct, Multiply, Operand, SingularFactor, WeightedSum, is_mostly_zero
from ...logical.reshaping import transposed
from ...logical.scans import Renamed
from ..sql.aligning import named_apart, reschemed, shared
from ..sql.scope import Scope
from .arguments import Arguments, with_attributes, written

_FACTORS = {"u": "u", "left": "u", "s": "sigma", "sigma": "sigma", "values": "sigma", "vt": "v", "right": "v"}
"""The attribute that each name of a factor gives."""


def _flag(value: Any) -> bool:
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else flag(value)


@dataclass(frozen=True)
class GemmOptions:
    transa: bool = option(_flag, "true to transpose the first matrix", False)
    transb: bool = option(_flag, "true to transpose the second matrix", False)
    alpha: float = option(number(lambda _: True, "that is finite"), "multiplies the product", 1.0)
    beta: float = option(number(lambda _: True, "that is finite"), "multiplies the third matrix", 1.0)


@written(
    "gemm(a, b [, c], transa => false, transb => false, alpha => 1, beta => 1)",
    "The matrix product alpha a b + beta c.",
    "gemm(a, a, transb => true);",
    GemmOptions,
)
def gemm(arguments: Arguments) -> Plan:
    arguments.expect(2, 4)
    count, given = len(arguments.nodes), arguments.binder.options(arguments.call.options)
    last = arguments.nodes[-1]
    if count == 4 or (count == 3 and isinstance(last, syntax.Literal) and "=" in str(last.value)):
        count, given = count - 1, _from_text(arguments, last) | given
    options = read_options(GemmOptions, given)
    left, right, *third = (_matrix(arguments, at) for at in range(count))
    left, right = (
        transposed(x, (1, 0)) if flip else x for x, flip in ((left, options.transa), (right, options.transb))
    )
    if left.shape[1] != right.shape[0]:
        raise QueryError(
            f"{shape_text(left.shape)} cannot be multiplied by {shape_text(right.shape)}; try transa or transb"
        )
    room = arguments.binder.engine.settings.memory_limit // 8
    plan = _product(*shared(left, right, [(1, 0)], whole=True)[:2], room)
    terms, dimensions = [(options.alpha, plan)], list(plan.schema.dimensions)
    if third:
        _, added, dimensions = shared(plan, third[0], [(0, 0), (1, 1)], whole=True)
        if options.beta and added.schema.cells and not added.outline.population and added.attribute.default is None:
            raise QueryError(f"{added.name} has no cells, so all would be NULL; leave it out, or declare it DEFAULT 0")
        terms += [(options.beta, added)] if options.beta else []
    elif "beta" in given:
        raise arguments.wrong("beta needs a third matrix")
    return _named(plan if terms == [(1, plan)] else WeightedSum(terms), dimensions)


def _product(left: Plan, right: Plan, room: int) -> Plan:
    """Plan a matrix product.

    If one matrix has at most `room` bytes, it is kept in memory and the other is read once.
    """
    dimensions, plan = [left.schema.dimensions[0], right.schema.dimensions[1]], None
    if 0 < 8 * right.schema.cells <= min(room, 8 * left.schema.cells):
        plan = Multiply(left, {1: Operand(_in_float64(right), transposed=True)}, left.name)
    elif 0 < 8 * left.schema.cells <= min(room, 8 * right.schema.cells):
        plan = Multiply(right, {0: Operand(_in_float64(left))}, left.name)
    elif is_mostly_zero(right) and not is_mostly_zero(left):
        return _named(
            transposed(_product(transposed(right, (1, 0)), transposed(left, (1, 0)), room), (1, 0)), dimensions
        )
    return _named(plan or BlockProduct(left, right), dimensions)


def _in_float64(matrix: Plan) -> Plan:
    scope = Scope.of(matrix)
    return (
        with_attributes(scope, ["v"], [cast(scope.attributes[0], "float64")]) if matrix.dtype == np.float32 else matrix
    )


def _named(product: Plan, dimensions: Sequence[Dimension]) -> Plan:
    attributes = (replace(product.attribute, name="gemm"),)
    bounded = [replace(each, unbounded=False) for each in dimensions]
    return reschemed(product, dimensions=named_apart(bounded, attributes), attributes=attributes)


def _from_text(arguments: Arguments, node: syntax.Expression) -> dict[str, Any]:
    """Read options in SciDB's older form, such as 'TRANSA=1;ALPHA=0.5'."""
    text = arguments.constant(node, "the text of options")
    with suppress(ValueError):
        if isinstance(text, str):
            pairs = (each.split("=") for each in re.split("[;,]", text) if each.strip())
            return {key.strip().lower(): float(value) for key, value in pairs}
    raise arguments.wrong(f"{shown(text)} is not options like 'TRANSA=1;ALPHA=0.5'")


def _matrix(arguments: Arguments, at: int) -> Plan:
    plan = arguments.array(at)
    if len(plan.shape) != 2:
        raise arguments.wrong(f"{plan.name} is {shape_text(plan.shape)}, not a matrix")
    _ = plan.attribute  # It refuses all but one numeric attribute.
    return plan


@written("gesvd(matrix, 'U' | 'S' | 'VT')", "One factor of the thin singular value decomposition.", "gesvd(a, 'S');")
def gesvd(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    source, name = _matrix(arguments, 0), arguments.constant(arguments.nodes[1], "the factor")
    if not isinstance(name, str) or (attribute := _FACTORS.get(name.lower())) is None:
        raise arguments.wrong(f"there is no factor {shown(name)}")
    limit, needed = arguments.binder.engine.settings.memory_limit, svd_bytes(min(source.shape))
    if needed > working_bytes(limit):
        enough = format_size(needed * limit // working_bytes(limit))
        raise LimitError(
            f"a matrix of {shape_text(source.shape)} needs a memory_limit of about {enough}; "
            "raise it, or use TUCKER for the leading vectors"
        )
    wide, (rows, columns) = source.shape[0] < source.shape[1], source.schema.dimensions
    factor = "values" if attribute == "sigma" else "left" if (attribute == "u") != wide else "right"
    plan: Plan = SingularFactor(transposed(source, (1, 0)) if wide else source, factor)
    plan = transposed(plan, (1, 0)) if wide and factor != "values" else plan
    rank = Dimension(COMPONENT, min(source.shape))
    dimensions = {"u": [rows, rank], "sigma": [rank], "v": [rank, columns]}[attribute]
    return Renamed(plan, derived_schema(dimensions, np.float64, attribute))
