"""The operators TTM, TTV, MTTKRP and KHATRI_RAO: their options, and the checks of their arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arraydb_storage import QueryError

from ....modes import mode_name
from ....options import NoOptions, flag, one_or_list, option
from ....runtime.settings import Settings
from ....schemas import shape_text
from ...logical.plans import Plan
from ...logical.products import KhatriRaoProduct, Mttkrp, Multiply, Operand, components
from ...rules.rewriter import rewritten
from ..operands import as_array, find_mode
from .aligned import aligned


@dataclass(frozen=True)
class TtvOptions:
    mode: Any = option(one_or_list(mode_name), "the dimension to multiply, or a list of them")


@dataclass(frozen=True)
class TtmOptions(TtvOptions):
    transpose: bool = option(flag, "true if each matrix is I x J, like a factor", False)


@dataclass(frozen=True)
class MttkrpOptions:
    mode: str | int = option(mode_name, "the dimension to keep")


def bind_ttm(settings: Settings, options: TtmOptions, array: Any, matrices: Any) -> Plan:
    return _multiply("TTM", as_array(array), matrices, options.mode, 2, options.transpose)


def bind_ttv(settings: Settings, options: TtvOptions, array: Any, vectors: Any) -> Plan:
    return _multiply("TTV", as_array(array), vectors, options.mode, 1, False)


def _multiply(operator: str, source: Plan, given: Any, named: Any, order: int, transposed: bool) -> Plan:
    noun = "matrix" if order == 2 else "vector"
    names = named if isinstance(named, tuple) else [named]
    values = given if isinstance(named, tuple) and isinstance(given, list | tuple) else [given]
    if not names or len(values) != len(names):
        raise QueryError(f"each mode needs one {noun}, but there are {len(names)} mode(s) and {len(values)} of those")
    operands: dict[int, Operand] = {}
    for name, value in zip(names, values, strict=True):
        mode, plan = find_mode(source, name), as_array(value, f"the {noun}")
        dimension = source.schema.dimensions[mode]
        operand = Operand(plan, transposed)
        flipped = order == len(plan.shape) == 2 and operand.shape[0] == dimension.length != operand.shape[1]
        if len(plan.shape) == order and not flipped:
            operand = Operand(aligned(plan, 0 if transposed else order - 1, dimension), transposed)
        if mode in operands:
            raise QueryError(f"mode '{dimension.name}' is listed twice")
        if len(plan.shape) != order or operand.shape[1] != dimension.length:
            wanted = "cells" if order == 1 else "rows" if transposed else "columns"
            raise QueryError(
                f"mode '{dimension.name}' needs a {noun} of {dimension.length} {wanted}, but {plan.name} is "
                + shape_text(plan.shape)
                + (f"; try transpose => {str(not transposed).lower()}" if flipped else "")
            )
        operands[mode] = operand
    return rewritten(Multiply(source, operands, f"{operator}({source.name})"))


def _same_components(matrices: list[Plan]) -> list[Plan]:
    columns = components(matrices)
    return [aligned(each, 1, columns) for each in matrices]


def factor_plans(source: Plan, given: Any, ranks: Sequence[int] | None, skip: int | None = None) -> dict[int, Plan]:
    """Check that there is one I x R matrix for each mode.

    Without `ranks`, their ranks need only agree with each other.
    """
    dimensions = source.schema.dimensions
    if not isinstance(given, list | tuple) or len(given) != len(dimensions):
        raise QueryError(f"{source.name} has {len(dimensions)} modes, so it needs a list of {len(dimensions)} matrices")
    plans = {mode: as_array(value, "the matrix") for mode, value in enumerate(given) if mode != skip}
    for mode, plan in plans.items():
        plans[mode] = aligned(plan, 0, dimensions[mode]) if len(plan.shape) == 2 else plan
        wanted = (dimensions[mode].length, *([ranks[mode]] if ranks else next(iter(plans.values())).shape[1:2] or [1]))
        if plan.shape != wanted:
            name, found = dimensions[mode].name, shape_text(plan.shape)
            raise QueryError(f"the factor for '{name}' must be {shape_text(wanted)}, but {plan.name} is {found}")
    return plans


def bind_mttkrp(settings: Settings, options: MttkrpOptions, array: Any, factors: Any) -> Plan:
    source = as_array(array)
    if len(source.shape) < 2:
        raise QueryError(f"{source.name} needs at least two dimensions")
    mode = find_mode(source, options.mode)
    plans = factor_plans(source, factors, None, skip=mode)
    if not next(iter(plans.values())).shape[1]:
        raise QueryError("the factors have no columns")
    return Mttkrp(source, dict(zip(plans, _same_components(list(plans.values())), strict=True)), mode)


def bind_khatri_rao(settings: Settings, options: NoOptions, matrices: Any) -> Plan:
    plans = [as_array(value, "the matrix") for value in matrices] if isinstance(matrices, list | tuple) else []
    if not plans or any(len(plan.shape) != 2 or plan.shape[1:] != plans[0].shape[1:] for plan in plans):
        found = f", not {', '.join(shape_text(plan.shape) for plan in plans)}" if plans else ""
        raise QueryError(f"it needs a list of matrices with the same number of columns{found}")
    return KhatriRaoProduct(_same_components(plans))
