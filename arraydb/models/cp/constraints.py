"""Turning CP's options into constraints and penalties, and refusing the combinations that have no meaning."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from arraydb_operators.fitting.constraints import Constraint, Constraints
from arraydb_operators.fitting.penalties import Penalty
from arraydb_operators.fitting.shape_constraints import Orthogonal, Unimodal
from arraydb_storage import Dimension, QueryError

from ...options import option
from ..constraint_options import PENALTIES, SHAPES, asked_constraints, strengths
from ..family import ModelOutline, Problem
from ..initial_factors import paired_modes
from ..options import FactorOptions, all_or_modes


@dataclass(frozen=True, kw_only=True)
class ConstraintOptions(FactorOptions):
    unimodal: Any = option(all_or_modes, "true, or the modes in which each component has one peak", None)
    orthogonal: Any = option(all_or_modes, "true, or the modes in which the components are orthogonal", None)
    smooth: Any = option(strengths, "a penalty on second differences: a number, or such as {time: 0.1}", None)
    l1: Any = option(strengths, "a penalty on absolute values: a number, or such as {time: 0.01}", None)
    l2: Any = option(strengths, "a penalty on squares: a number, or such as {time: 0.001}", None)


Options = TypeVar("Options", bound=ConstraintOptions)


def constrained(problem: Problem[Options], source: str, init: ModelOutline | None) -> Problem[Options]:
    """Add these options' constraints to those of `nonnegative` and `fixed`.

    A fixed mode takes only the penalties, which still act on the components' weights.
    """
    dims, options, fixed = [each.name for each in problem.dimensions], problem.options, problem.constraints.fixed
    if fixed and init and init.constraints:
        options = replace(options, **_inherited(problem, init))
    asked = asked_constraints(source, dims, vars(options))
    # A record is JSON, whose keys are text, so it could not tell a position from a name.
    by_name = [name for name in PENALTIES if isinstance(getattr(options, name), dict)]
    named: dict[str, Any] = {name: {dims[m]: s for kind, m, s in asked if kind == name} for name in by_name}
    if not (asked or named):
        return problem
    by_mode, penalties = dict(problem.constraints.by_mode), {}
    for mode, dimension in enumerate(problem.dimensions):
        if own := {name: strength for name, at, strength in asked if at == mode}:
            if mode not in fixed and (shape := _shape(problem, dimension, set(own), mode in problem.nonnegative)):
                by_mode[mode] = shape
            if given := {name: own[name] for name in PENALTIES if name in own}:
                penalties[mode] = Penalty(**given)
    return replace(problem, options=replace(options, **named), constraints=Constraints(by_mode, penalties))


def _inherited(problem: Problem[Options], init: ModelOutline) -> dict[str, Any]:
    """A projection takes each option from its model, unless it is given."""
    pairs = zip(problem.dimensions, paired_modes(problem.dimensions, init, "init"), strict=True)
    names, found = {mode: dimension.name for dimension, mode in pairs}, dict[str, dict[str, float]]()
    for name, mode, strength in init.constraints:
        if getattr(problem.options, name) is None:
            found.setdefault(name, {})[names[mode]] = strength
    return {name: tuple(modes) if name in SHAPES else modes for name, modes in found.items()}


def _shape(problem: Problem[Any], dimension: Dimension, names: set[str], is_nonnegative: bool) -> Constraint | None:
    if "orthogonal" not in names:
        return Unimodal(is_nonnegative) if "unimodal" in names else None
    name, rank, is_projection = dimension.name, problem.largest_rank, bool(problem.constraints.fixed)
    if "unimodal" in names:
        raise QueryError(f"'{name}' cannot be both orthogonal and unimodal; choose one of them for that mode")
    if "smooth" in names and is_nonnegative:
        raise QueryError(
            f"'{name}' cannot be smooth as well as orthogonal and nonnegative, which give each position to a single "
            "component; leave that mode out of one of the three"
        )
    if "l1" in names and not is_nonnegative:
        raise QueryError(
            f"'{name}' cannot have l1 as well as orthogonal, unless it is nonnegative too; list the other modes in l1"
        )
    if dimension.length < rank and not (is_projection and is_nonnegative):
        way_out = "give orthogonal => false" if is_projection else "lower the rank"
        raise QueryError(
            f"'{name}' has {dimension.length} position(s), too few for {rank} orthogonal components; {way_out}"
        )
    return Orthogonal(is_nonnegative, is_projection)
