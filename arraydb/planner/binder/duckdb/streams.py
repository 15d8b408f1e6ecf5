"""The streams of rows that DuckDB reads: which columns each needs, and which conditions and formulas run before it.

A condition on one source runs on our side, where it skips chunks. So does a formula that DuckDB would get wrong or
could not compute, such as one of a time in a model calendar.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from arraydb_operators.expressions.casts import typed
from arraydb_operators.expressions.logic import condition, connect
from arraydb_operators.expressions.nodes import Constant, Expression
from arraydb_storage import DataError, QueryError
from arraydb_storage.schema.types import CALENDARS, DURATIONS, zone_of

from ....language.syntax import Name
from ...logical.plans import Plan, Relation, TablePlan
from ..sql.scope import Scope, ScopeField
from .tree import function_name, own_nodes, quoted

BindFormula = Callable[[exp.Expr, Scope], Expression | None]
"""Binds a formula with our own functions, or returns `None` if it cannot."""

_NEVER_MOVED = (exp.Window, exp.Query, exp.Star, exp.Columns, exp.Lambda)


@dataclass
class Source:
    """One of our relations, where it stands in a query."""

    table: exp.Table
    relation: Relation
    conditions: list[Expression] = field(default_factory=list)
    formulas: dict[Expression, str] = field(default_factory=dict)
    """The extra columns that are computed before the boundary."""

    def __post_init__(self) -> None:
        alias = self.table.args["alias"]
        self.scope = Scope.of(self.relation, alias.name, [Name(each.name) for each in alias.columns])
        self.query = self.table.find_ancestor(exp.Select)
        alias.set("columns", None)

    def column_for(self, formula: Expression) -> exp.Column:
        name = self.formulas.setdefault(formula, f"{self.table.name}, formula {len(self.formulas)}")
        return exp.Column(this=quoted(name), table=quoted(self.table.alias))

    def yield_to(self, outer: set[str]) -> None:
        """A column of an enclosing query comes before a hidden field of the same name."""
        fields = (each for each in self.scope.fields if each.shown or each.name.casefold() not in outer)
        self.scope = replace(self.scope, fields=tuple(fields))

    def fields(self, names: set[str]) -> list[ScopeField]:
        """Those that the query may use, given all the names in it."""
        takes_all = self.query is None or any(map(_stands_for_any_column, own_nodes(self.query)))
        takes_all |= self.table.alias.casefold() in names - {each.name.casefold() for each in self.scope.fields}
        return [each for each in self.scope.fields if each.name.casefold() in names or (takes_all and each.shown)]

    def shows_extra_columns(self) -> bool:
        """Whether the query takes the row as a whole or matches its names, so that `hide` cannot hide a column."""
        is_table = all(each.name.casefold() != self.table.alias.casefold() for each in self.scope.fields)
        return self.query is not None and any(
            (isinstance(x, exp.Columns) and not isinstance(x.this, exp.Star | exp.Array))
            or (is_table and isinstance(x, exp.Column) and x.name.casefold() == self.table.alias.casefold())
            for x in self.query.walk()
        )

    def stream(self, fields: Sequence[ScopeField], *, ordered: bool) -> TablePlan:
        names, outputs = (
            [*(each.name for each in fields), *self.formulas.values()],
            [*(each.expression for each in fields), *self.formulas],
        )
        self.hide([*(each.name for each in fields if not each.shown), *self.formulas.values()])
        scope = self.scope
        if self.conditions:
            scope, change = scope.filtered(connect(False, *self.conditions), ())
            outputs = [each.substitute(change) for each in outputs]
        return scope.rows(names or ["row"], list(map(typed, outputs)) or [Constant("bool", True)], ordered=ordered)

    def hide(self, names: Sequence[str]) -> None:
        """Leave some columns out of every star that covers this source."""
        for star in own_nodes(self.query) if self.query and names else ():
            if isinstance(star, exp.Star) and _stands_for_any_column(star):
                owner = star.parent.table if isinstance(star.parent, exp.Column) else ""
                if owner.casefold() in ("", self.table.alias.casefold()):
                    for name in names:
                        star.append(
                            "except_", exp.Column(this=quoted(name), table=None if owner else quoted(self.table.alias))
                        )


def _stands_for_any_column(node: exp.Expr) -> bool:
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    is_natural = isinstance(node, exp.Join) and node.method == "NATURAL"
    return is_natural or isinstance(node, exp.Columns | exp.Pivot | exp.PositionalColumn | exp.Summarize)


def names_in(tree: exp.Expr) -> set[str]:
    """Every name that may mean a column."""
    identifiers = (
        each for each in tree.find_all(exp.Identifier) if not isinstance(each.parent, exp.TableAlias | exp.Table)
    )
    return {each.name.casefold() for each in identifiers if not _is_qualifier(each) and each.arg_key != "alias"}


def _is_qualifier(name: exp.Identifier) -> bool:
    return isinstance(name.parent, exp.Column) and name.arg_key != "this"


def push_down(select: exp.Select, sources: Sequence[Source], bind: BindFormula) -> None:
    """Move conditions and formulas of one SELECT into its sources."""
    if any(isinstance(node, exp.Pivot) for node in own_nodes(select)):  # Its columns are not the sources'.
        return
    where = select.args.get("where")
    for part in list(_conjuncts(where.this)) if where and _keeps_rows_apart(select) else ():
        for source in sources:
            if isinstance(source.relation, Plan) and not _is_optional(source) and (bound := _bound(part, source, bind)):
                source.conditions.append(condition(bound))
                if len(sources) == 1 and not any(isinstance(node, exp.Join) for node in own_nodes(select)):
                    part.replace(exp.true())
    keys = _group_keys(select, sources)
    for node in list(own_nodes(select)):
        if _is_formula(node) and node.find_ancestor(exp.Select) is select:
            _compute_before(node, sources, bind, keys)


def with_pivot_keys(source: Source, bind: BindFormula) -> Source:
    """If it is the source of a PIVOT, compute those keys of ON that need our functions. They use up their columns."""
    if not isinstance(pivot := source.table.parent, exp.Pivot) or pivot.args.get("unpivot"):
        return source
    computed, used = dict[str, Expression](), set[str]()
    for key in [each.this if isinstance(each, exp.In | exp.Alias) else each for each in pivot.expressions]:
        if _is_formula(key) and (bound := _bound(key, source, bind)) and _needs_our_functions(key, bound):
            used |= names_in(key)
            computed[name := f"key {len(computed) + 1} of the pivot"] = bound
            key.replace(exp.Column(this=quoted(name)))
    if not computed:
        return source
    needed = names_in(pivot)
    kept = [
        x for x in source.scope.fields if x.name.casefold() in needed or (x.shown and x.name.casefold() not in used)
    ]
    columns = {each.name: each.expression for each in kept} | computed
    return Source(source.table, source.scope.rows(list(columns), list(columns.values())))


def _compute_before(node: exp.Expr, sources: Sequence[Source], bind: BindFormula, keys: Sequence[exp.Expr]) -> None:
    for source in sources:
        if (bound := _bound(node, source, bind)) and _needs_our_functions(node, bound):
            if source.shows_extra_columns():
                return
            # On the optional side of an outer join, the formula must be NULL where its columns are.
            if not _is_optional(source) or (
                not node.find(exp.Is, exp.Case, exp.If, exp.Connector, exp.NullSafeEQ, exp.NullSafeNEQ)
                and not any(function_name(each) in _ACCEPT_NULL for each in node.walk())
            ):
                column = source.column_for(bound)
                if source.query and keys and node not in keys and _is_fixed_by(node, keys):
                    source.query.args["group"].append("expressions", column.copy())
                node.replace(column)
            return


def _group_keys(select: exp.Select, sources: Sequence[Source]) -> list[exp.Expr]:
    """Copies of the keys of GROUP BY, with formulas in place of positions and aliases."""
    items, keys = select.expressions, []
    fields = {each.name.casefold() for source in sources for each in source.scope.fields}
    named = {item.alias.casefold(): item for item in items if item.alias.casefold() not in fields}
    for key in select.args["group"].expressions if select.args.get("group") else ():
        if key.is_int and 0 < key.to_py() <= len(items):
            key = items[key.to_py() - 1]
        elif isinstance(key, exp.Column) and not key.table:
            key = named.get(key.name.casefold(), key)
        keys.append(key.unalias().copy())
    return keys


def _is_fixed_by(formula: exp.Expr, keys: Sequence[exp.Expr]) -> bool:
    """Whether it is a function of the keys, so that it can be a key too without dividing a group."""
    if formula in keys:
        return True
    return not isinstance(formula, exp.Column) and all(_is_fixed_by(each, keys) for each in formula.iter_expressions())


_ACCEPT_NULL = frozenset({"coalesce", "ifnull", "iif", "is_null", "isnan", "concat", "least", "greatest"})


def _is_formula(node: exp.Expr) -> bool:
    return isinstance(node, exp.Binary | exp.Unary | exp.Func | exp.Predicate) and not isinstance(node, exp.Paren)


def _needs_our_functions(node: exp.Expr, bound: Expression) -> bool:
    types = {each.type for each in bound.walk()}
    is_special = any(type in CALENDARS or type in DURATIONS or zone_of(type) for type in types)
    return is_special or any(function_name(each) == "index" for each in node.walk())


def _bound(node: exp.Expr, source: Source, bind: BindFormula) -> Expression | None:
    if node.find(*_NEVER_MOVED) or any(function_name(each) == "random" for each in node.walk()):
        return None
    try:
        return bind(node, source.scope)
    except (QueryError, DataError):
        return None


def _conjuncts(node: exp.Expr) -> Iterator[exp.Expr]:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.And):
        for each in node.flatten(unnest=False):
            yield from _conjuncts(each)
    else:
        yield node


def _keeps_rows_apart(select: exp.Select) -> bool:
    """Whether dropping a source's row drops only the result's rows that hold it."""
    return not any(
        isinstance(node, exp.TableSample) or (isinstance(node, exp.Join) and node.method in ("ASOF", "POSITIONAL"))
        for node in own_nodes(select)
    )


def _is_optional(source: Source) -> bool:
    """Whether a join may put NULLs in place of the source's row, or use it only to test another's."""
    joins = [node for node in own_nodes(source.query) if isinstance(node, exp.Join)] if source.query else []
    if any(join.side in ("RIGHT", "FULL") or join.method == "POSITIONAL" for join in joins):
        return True
    above = source.table.parent
    while above is not None and above is not source.query:
        if isinstance(above, exp.Join) and (above.side or above.kind in ("SEMI", "ANTI")):
            return True
        above = above.parent
    return False
